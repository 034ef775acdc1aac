"""Runs each delivery of a Celery task as an attempt."""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from datetime import datetime
from typing import Any

import celery
from celery import states
from celery.backends.base import DisabledBackend
from celery.exceptions import Ignore, Reject, Retry

from taskstate import (
    CompletedStatus,
    NoMoreAttempts,
    RunningOptions,
    StateClient,
    StateError,
    Store,
    Superseded,
    Task,
    TaskCompleted,
)
from taskstate.integrations.celery.backend import TaskStateBackend
from taskstate.integrations.celery.deliveries import RUN, Delivery, continues, logger, new_mark, worker_label
from taskstate.integrations.celery.lifetimes import longest, queued_ttl, result_ttl
from taskstate.integrations.common import TASK_ID_BYTES, environment_client, segment, task_prefix
from taskstate.protocol.coordination import ATTEMPT_LEASE_SECONDS
from taskstate.protocol.errors import OUTAGES

_NO_RESULT: Any = object()

_job: ContextVar[Task] = ContextVar("job")


class TaskStateTask(celery.Task):
    """`self.job` holds the state that the deliveries of one run share. It lasts as long as the result.

    The task option `lease` is that of each delivery's attempt. A task that is sent again under an ended run's id starts
    afresh once that run's result is gone, which takes six seconds.
    """

    lease: float = ATTEMPT_LEASE_SECONDS

    Request = Delivery

    @property
    def state_client(self) -> StateClient:
        return self.backend.client if isinstance(self.backend, TaskStateBackend) else environment_client()

    def state_task_id(self, celery_id: str) -> str:
        """The id of the task that holds this Celery task's state. A long one is cut, and ends in a digest."""
        return segment(f"{task_prefix('celery', self._store().name)}{celery_id}", TASK_ID_BYTES)

    @property
    def job(self) -> Task:
        if (job := _job.get(None)) is None:
            raise AttributeError("`job` is there only while the task runs, on the thread that runs it.")
        return job

    def apply_async(self, *args: Any, **options: Any) -> Any:
        return super().apply_async(*args, **options | {"headers": {RUN: new_mark(), **(options.get("headers") or {})}})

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
                        self._keep_for_redelivery(job, getattr(again, "when", None))
                    raise
        except Superseded:
            if job is None or not job.superseded:
                raise
            # The newer delivery gives the result. A retry or a replacement may be that delivery, already under way.
            raise (signal if isinstance(signal, Retry | Ignore) else Ignore()) from None
        except Exception as error:
            if result is _NO_RESULT and signal is None:
                if job is not None:
                    self._fail_for_good(job)
                raise
            if not isinstance(error, OUTAGES):
                raise
            logger.warning("A task's end was not reported, so its state stays until it is stale: %s", error)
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
        options = RunningOptions(
            lease=self.lease, cleanup_after=self._cleanup_after(), worker=worker_label(self.request)
        )
        with ExitStack() as stack:
            try:
                job = stack.enter_context(task.running(**options))
            except (TaskCompleted, NoMoreAttempts):
                self._clear_unless_needed(task_id)
                options["reopen"] = True
                job = stack.enter_context(task.running(**options))
            stack.callback(_job.reset, _job.set(job))
            yield job

    def _clear_unless_needed(self, task_id: str) -> None:
        """Deletes the state of a run that has ended, if this is a new run and Celery has no result of the old one.

        A cleanup does it, and not a delete of the entries, so that the new run also gets step keys of its own.
        """
        ended = self.state_client.get_task(task_id)
        if ended.status.completed and not continues(self.request, ended) and not self._has_result():
            self.state_client.report_task(task_id, ended.status, cleanup_after=0, attempt=0)

    def _has_result(self) -> bool:
        backend = self.backend
        if self.request.is_eager or isinstance(backend, DisabledBackend) or not backend.persistent:
            return False
        return backend.get_task_meta(self.request.id, cache=False)["status"] in states.READY_STATES

    def _fail_for_good(self, job: Task) -> None:
        """Marks the failure as the run's end, so that the next attempt is refused until it has looked at the task."""
        with suppress(StateError):  # the task was canceled or is out of reach, and the run's own error matters more
            self.state_client.complete_task(job.id, "failed", retry=False, attempt=job.attempt)

    def _store(self) -> Store:
        return self.backend.store if isinstance(self.backend, TaskStateBackend) else self.state_client.store()

    def _cleanup_after(self) -> dict[CompletedStatus, int]:
        failed = result_ttl(self.app, states.FAILURE)
        return {"succeeded": result_ttl(self.app, states.SUCCESS), "failed": failed, "canceled": failed}

    def _keep_for_redelivery(self, job: Task, when: float | datetime | None) -> None:
        delays = self._cleanup_after()
        delays["failed"] = longest(delays["failed"], queued_ttl(when))
        # Sent as this attempt, so that it cannot touch the next one.
        self.state_client.report_task(job.id, "running", cleanup_after=delays, attempt=job.attempt)
