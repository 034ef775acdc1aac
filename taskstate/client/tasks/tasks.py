"""One task's state, and running an attempt of the task."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from copy import copy
from typing import Any, Self

from taskstate.client.arguments import Seconds, exact_seconds, given, seconds
from taskstate.client.entries.namespace import AsyncNamespace
from taskstate.client.http.session import Session
from taskstate.client.http.write_names import WriteName
from taskstate.client.ids import Id, id_text, segment_path
from taskstate.client.tasks.attempts import Attempt
from taskstate.client.tasks.binding import Binding, Role, may_be_pooled
from taskstate.client.tasks.leases import this_worker
from taskstate.client.tasks.locks import AsyncLocks
from taskstate.protocol import views
from taskstate.protocol.coordination import ATTEMPT_LEASE_SECONDS, MESSAGE_LENGTH
from taskstate.protocol.enums import Status
from taskstate.protocol.errors import InvalidRequest, StateError, Superseded, TaskCanceled

CleanupAfter = Seconds | Mapping[str, Seconds]


class TaskFailed(Exception):
    """Raise it in a `running` block to say why the task failed. Of any other exception, only the type is reported."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class AsyncTask(AsyncNamespace, AsyncLocks):
    """One task's state in one store."""

    def __init__(self, session: Session, store_path: str, task_id: Id, attempt: int | None = None) -> None:
        if attempt is not None and (not isinstance(attempt, int) or attempt <= 0):
            raise InvalidRequest(f"`attempt` is the number in `job.attempt`, not {attempt!r}.")
        self._task_path = task_path(task_id)
        self._path = store_path + self._task_path
        self.id = id_text(task_id, "task id")
        self._unbound = session
        self._binding = Binding(_role(Attempt(session, self._task_path, attempt)))

    @property
    def _session(self) -> Session:  # type: ignore[override]  # only a binding changes it
        return self._binding.role.session

    @property
    def attempt(self) -> int | None:
        return self._binding.role.attempt.number

    @property
    def canceled(self) -> bool:
        """Whether the attempt has been canceled. It never blocks; a loop that keeps asking knows within two seconds."""
        return isinstance(self._stopped_by(), TaskCanceled)

    @property
    def superseded(self) -> bool:
        """Like `canceled`, for whether a newer attempt has begun."""
        return isinstance(self._stopped_by(), Superseded)

    async def progress(self, fraction: float | None = None, message: str | None = None) -> None:
        """Says how far the attempt is, from 0 to 1. Call it as often as you like: the latest goes out each second."""
        await self._binding.role.attempt.report_progress(fraction, message)

    @asynccontextmanager
    async def running(
        self,
        *,
        lease: Seconds = ATTEMPT_LEASE_SECONDS,
        take_over: bool = True,
        worker: str | None = None,
        cleanup_after: CleanupAfter | None = None,
        fail_stale_after: Seconds | None = None,
        reopen: bool = False,
    ) -> AsyncIterator[Self]:
        """Runs the block as a new attempt, with heartbeats, and reports success, or failure if the block raises.

        It ends in `Superseded` if a newer attempt has begun, and in `TaskCanceled` if the task was canceled.
        """
        body = given(lease=exact_seconds(lease), takeOver=take_over, worker=worker or this_worker())
        body |= report_fields(cleanup_after, fail_stale_after, reopen)
        task = await self._unbound.fetch(
            views.TaskInfo, "POST", f"{self._task_path}/attempts", json=body, write_name=WriteName()
        )
        attempt, process = Attempt(self._unbound, self._task_path, task.attempt, exact_seconds(lease)), os.getpid()
        role, job, runtime = _role(attempt), copy(self), self._unbound.runtime
        job._binding = Binding(role, of_block=True)
        self._binding.enter(role)
        attempt.keep_alive()
        ended: views.TaskInfo | None = None
        try:
            try:
                yield job
            except BaseException as failure:
                if os.getpid() == process:  # a forked child that leaves the block does not end its parent's attempt
                    ended = await runtime.clean_up(_report_failure(attempt, self._task_path, failure))
                raise
            if os.getpid() == process:
                ended = await runtime.clean_up(_report_end(attempt, self._task_path, {"status": "succeeded"}))
        finally:
            # Only an accepted report shows that the attempt was not superseded.
            after = Role(attempt, self._unbound, ended=True) if ended else None
            self._binding.leave(role, after)
            job._binding.leave(role, None if ended and _may_be_resumed(ended) and may_be_pooled() else after)

    def _stopped_by(self) -> StateError | None:
        role = self._binding.role
        if not role.ended:
            role.attempt.check_soon()
        return role.attempt.stopped_by


def _may_be_resumed(task: views.TaskInfo) -> bool:
    return task.status is Status.FAILED and task.cleanup.deadline != task.completed_at


def _role(attempt: Attempt) -> Role:
    return Role(attempt, attempt.session)


def task_path(task_id: Id) -> str:
    return f"/tasks/{segment_path(task_id, 'task id')}"


def report_fields(cleanup_after: CleanupAfter | None, fail_stale_after: Seconds | None, reopen: bool) -> dict[str, Any]:
    delay: object
    if isinstance(cleanup_after, Mapping):
        delay = {status: seconds(value) for status, value in cleanup_after.items()}
    else:
        delay = seconds(cleanup_after)
    return given(cleanupStateAfterSeconds=delay, failStaleAfterSeconds=seconds(fail_stale_after), reopen=reopen or None)


async def report(session: Session, path: str, body: dict[str, Any]) -> views.TaskInfo:
    return await session.fetch(views.TaskInfo, "PUT", path, json=body, write_name=WriteName())


async def _report_end(attempt: Attempt, path: str, body: dict[str, Any]) -> views.TaskInfo:
    await attempt.finish()
    return await report(attempt.session, path, body)


async def _report_failure(attempt: Attempt, path: str, failure: BaseException) -> views.TaskInfo | None:
    """Returns the task, if the report was accepted."""
    # An exception's message could hold a secret, and a task's failure is for anyone with tasks:read.
    reason = failure.reason if isinstance(failure, TaskFailed) else type(failure).__name__
    try:
        return await _report_end(attempt, path, {"status": "failed", "failure": reason[:MESSAGE_LENGTH]})
    except (Superseded, TaskCanceled) as stopped:
        # An interrupt or a cancellation must go on as it is.
        if isinstance(failure, Exception) and not isinstance(failure, type(stopped)):
            raise stopped from failure
    except StateError as error:  # the block's own exception is the one that matters
        failure.add_note(f"The task could not be marked as failed: {error.detail}")
    return None
