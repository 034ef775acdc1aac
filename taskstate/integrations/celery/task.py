"""Runs each delivery of a Celery task as an attempt."""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import celery
from celery import states
from celery.exceptions import Ignore, Reject, Retry

from taskstate import Store, Superseded, Task, TaskCompleted
from taskstate.client.arguments import CompletedStatus, report_fields
from taskstate.client.entries.handle import task_path
from taskstate.client.http.write_names import WriteName
from taskstate.client.runtime.runtimes import run_now
from taskstate.client.tasks.leases import logger
from taskstate.integrations.celery.backend import TaskStateBackend, result_ttl
from taskstate.integrations.common import TASK_ID_BYTES, environment_client, segment, task_prefix
from taskstate.protocol.coordination import ATTEMPT_LEASE_SECONDS
from taskstate.protocol.errors import OUTAGES
from taskstate.protocol.limits import NEVER

_REDELIVERY_SECONDS = 30 * 24 * 3600
"""How long state waits for a retry, which may sit in a queue for far longer than results are kept."""

_NO_RESULT: Any = object()

_job: ContextVar[Task] = ContextVar("job")


class TaskStateTask(celery.Task):
    """`self.job` holds the state that the deliveries of one task id share. It lasts as long as the result."""

    lease: float = ATTEMPT_LEASE_SECONDS

    def state_task_id(self, celery_id: str) -> str:
        return segment(f"{task_prefix('celery', self._store().name)}{celery_id}", TASK_ID_BYTES)

    @property
    def job(self) -> Task:
        if (job := _job.get(None)) is None:
            raise AttributeError("`job` is there only while the task runs, on the thread that runs it.")
        return job

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        task_id = self.state_task_id(self.request.id or str(uuid.uuid4()))  # a direct call has no id
        if (outer := _job.get(None)) is not None and outer.id == task_id:
            return super().__call__(*args, **kwargs)  # it has called itself, or was replaced in an eager call
        job, signal, result = None, None, _NO_RESULT
        try:
            with self._attempt(task_id) as job:
                try:
                    result = super().__call__(*args, **kwargs)
                except Ignore as ignored:  # also how a task replaces itself; it is no failure
                    signal = ignored
                except (Retry, Reject) as again:
                    if isinstance(again, Retry) or again.requeue:
                        signal = again
                        self._keep_for_redelivery(job)
                    raise
        except Superseded:
            if job is None or not job.superseded:
                raise
            # The newer delivery gives the result. A retry or a replacement may be that delivery, already under way.
            raise (signal if isinstance(signal, Retry | Ignore) else Ignore()) from None
        except OUTAGES as outage:
            if result is _NO_RESULT and signal is None:
                raise
            logger.warning("A task's end was not reported, so its state stays until it is stale: %s", outage)
        if signal is not None:
            raise signal
        return result

    def retry(self, *args: Any, **kwargs: Any) -> Any:
        """`autoretry_for` may catch `Superseded`, and that retry would supersede the newer delivery in turn."""
        if (job := _job.get(None)) is not None and job.superseded:
            raise Ignore
        return super().retry(*args, **kwargs)

    @contextmanager
    def _attempt(self, task_id: str) -> Iterator[Task]:
        task = self._store().task(task_id)
        with ExitStack() as stack:
            try:
                job = stack.enter_context(task.running(lease=self.lease, cleanup_after=self._cleanup_after()))
            except TaskCompleted:  # the worker died after this attempt's end, and before Celery had the result
                job = stack.enter_context(
                    task.running(lease=self.lease, cleanup_after=self._cleanup_after(), reopen=True)
                )
            stack.callback(_job.reset, _job.set(job))
            yield job

    def _store(self) -> Store:
        return self.backend.store if isinstance(self.backend, TaskStateBackend) else environment_client().store()

    def _cleanup_after(self) -> dict[CompletedStatus, int]:
        failed = result_ttl(self.app, states.FAILURE)
        return {"succeeded": result_ttl(self.app, states.SUCCESS), "failed": failed, "canceled": failed}

    def _keep_for_redelivery(self, job: Task) -> None:
        delays = self._cleanup_after()
        if delays["failed"] != NEVER:
            delays["failed"] = max(delays["failed"], _REDELIVERY_SECONDS)
            # Sent as this attempt, so that it cannot touch the next one.
            body = {"status": "running", **report_fields(delays, None, reopen=False)}
            run_now(job._async._session.call("PUT", task_path(job.id), json=body, write_name=WriteName()))
