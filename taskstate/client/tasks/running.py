"""The `with` block that runs an attempt of a task, and reports how it ended."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from taskstate.client.entries.handle import task_path
from taskstate.client.http.session import Session
from taskstate.client.http.write_names import NamedWrite, WriteName
from taskstate.client.results import TaskInfo
from taskstate.client.tasks import blocks
from taskstate.client.tasks.attempts import Attempt, as_message
from taskstate.client.tasks.blocks import Block, TaskAddress
from taskstate.client.tasks.leases import LeasedBlock
from taskstate.protocol.errors import StateError, Superseded, TaskCanceled

T = TypeVar("T")


class TaskFailed(Exception):
    """Raise it in a `running` block to say why the task failed. Of any other exception, only the type is reported."""

    def __init__(self, reason: object) -> None:
        super().__init__(reason)
        self.reason = f"{type(reason).__name__}: {reason}" if isinstance(reason, BaseException) else str(reason)


class RunningBlock(LeasedBlock[T]):
    def __init__(
        self, session: Session, task_id: str, body: dict[str, Any], job: Callable[[Attempt, Block], T]
    ) -> None:
        """`body` begins the attempt, and `job` makes the handle that the block is given."""
        super().__init__(session)
        self._task_id = task_id
        self._path = task_path(task_id)
        self._body = body
        self._job = job
        self._reset()

    def _reset(self) -> None:
        self._beginning, self._ending = NamedWrite(WriteName()), NamedWrite(WriteName())
        self._attempt: Attempt | None = None
        self._block: Block | None = None
        self._report: dict[str, Any] | None = None
        self._succeeded = False

    async def _begin(self) -> T:
        self._reset()
        attempt = await self._request_attempt(self._session)
        self._block = Block(TaskAddress(self._session, self._task_id), attempt)
        blocks.enter(self._block)
        attempt.keep_alive()
        return self._job(attempt, self._block)

    async def _request_attempt(self, session: Session) -> Attempt:
        path = f"{self._path}/attempts"
        task = await session.fetch(TaskInfo, "POST", path, json=self._body, write_name=self._beginning)
        self._attempt = Attempt(self._session, self._path, task.attempt, self._body["lease"])
        return self._attempt

    async def _end(self, session: Session, failure: BaseException | None) -> None:
        if (attempt := self._attempt) is None:
            if not self._beginning.sent or isinstance(failure, StateError):
                return
            # The request was interrupted, and may have begun an attempt. Its repeat gives that attempt's number.
            attempt = await self._request_attempt(session)
        # An interrupted report is sent again as it was, so that it is recognised.
        self._report = self._report or _report_of(failure)
        await attempt.finish()
        try:
            await attempt.bound(session).call("PUT", self._path, json=self._report, write_name=self._ending)
        except (Superseded, TaskCanceled) as stopped:
            # An interrupt or a cancellation must go on as it is.
            if failure is None or (isinstance(failure, Exception) and not isinstance(failure, type(stopped))):
                raise stopped from failure
        except StateError as error:
            if failure is None:
                raise
            failure.add_note(f"The task could not be marked as failed: {error.detail}")
        else:
            self._succeeded = self._report["status"] == "succeeded"

    def _leave(self) -> None:
        if self._block is not None:
            blocks.leave(self._block, succeeded=self._succeeded)


def _report_of(failure: BaseException | None) -> dict[str, Any]:
    if failure is None:
        return {"status": "succeeded"}
    # An exception's message could hold a secret, and a task's failure is for anyone with tasks:read.
    reason = getattr(failure, "reason", None) if isinstance(failure, TaskFailed) else None
    return {"status": "failed", "failure": as_message(str(reason or type(failure).__name__))}
