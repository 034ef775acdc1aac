"""The handle for one task's state."""

from __future__ import annotations

from collections.abc import AsyncIterator
from copy import copy
from dataclasses import replace
from typing import Any, Self, TypeVar, Unpack

from taskstate.client.arguments import StatusName, given
from taskstate.client.entries.handle import AsyncWrapper, Handle, Place, task_path
from taskstate.client.entries.waiting import Timeout
from taskstate.client.http.session import Session
from taskstate.client.ids import Id, id_text, segment_path
from taskstate.client.results import TaskInfo
from taskstate.client.steps.steps import AsyncSteps
from taskstate.client.tasks import subtasks
from taskstate.client.tasks.attempts import Attempt
from taskstate.client.tasks.attribution import Attribution, without_ancestors_guard
from taskstate.client.tasks.blocks import Block, TaskAddress, note_subtask
from taskstate.client.tasks.failures import AttemptError, kept_errors
from taskstate.client.tasks.locks import AsyncLocks
from taskstate.client.tasks.running import RunningBlock, RunningOptions
from taskstate.protocol.errors import InvalidRequest, StateError, Superseded, TaskCanceled
from taskstate.protocol.keys import exact

H = TypeVar("H", bound=Handle | AsyncWrapper)

_NAME = "sub-task's name"


class AsyncTask(AsyncSteps, AsyncLocks):
    """One task's state in one store."""

    def __init__(self, session: Session, store: str, task_id: str, attempt: int | None = None) -> None:
        if attempt is not None and (not isinstance(attempt, int) or attempt < 0):
            raise InvalidRequest(f"`attempt` is the number in `job.attempt`, or 0 for none, not {attempt!r}.")
        super().__init__(session, Place(store, task_id))
        self.id = task_id
        self._attribution = Attribution(task_id)
        self._bind(Attempt(session, task_path(task_id), attempt))

    def __reduce__(self) -> tuple[Any, ...]:
        """The other process knows nothing of this one's blocks, so it gets the attempt that a write here would have."""
        attempt = self._writing_attempt()
        return AsyncTask, (self._own_session, self._place.store, self.id, attempt.number), attempt.incarnation

    def __setstate__(self, incarnation: int) -> None:
        self._own_attempt.incarnation = incarnation

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    @property
    def attempt(self) -> int | None:
        """The number of the attempt that this handle writes as, if it writes as one."""
        return self._writing_attempt().number or None

    @property
    def canceled(self) -> bool:
        """Whether the attempt has been canceled. It never blocks; a loop that keeps asking knows within two seconds."""
        return isinstance(self._stopped_by(), TaskCanceled)

    @property
    def superseded(self) -> bool:
        """Whether a newer attempt has begun. Like `canceled`, it never blocks."""
        return isinstance(self._stopped_by(), Superseded)

    @property
    def storage_options(self) -> dict[str, Any]:
        """The options with which `taskstate://` URLs write as this attempt, in any process. They hold the token."""
        session = self._own_session
        tenant = session.isolation_key
        return given(
            endpoint_url=session.url,  # zarr and dask call fsspec's `url_to_fs(url, **options)`
            isolation_key=tenant and str(tenant),
            task_id=self.id,
            attempt=self._writing_attempt().number,
        ) | (session.bearer.arguments)

    async def progress(self, fraction: float | None = None, message: str | None = None) -> None:
        """Says how far the attempt is, from 0 to 1. Call it as often as you like: the latest goes out each second."""
        await self._writing_attempt().report_progress(fraction, message)

    def running(self, **options: Unpack[RunningOptions]) -> RunningBlock[AsyncTask]:
        """Runs a `with` block as a new attempt, with heartbeats, and reports success, or failure if the block raises.

        The handle that it gives is that attempt, always. The block ends in `Superseded` if a newer attempt has begun,
        and in `TaskCanceled` if the task was canceled.

        `RunningOptions` describes the options. It needs the scope tasks:write. Even `sys.exit(0)` is a failure, since a
        signal handler may call it in mid-work.
        """

        def job(attempt: Attempt, block: Block) -> AsyncTask:
            handle = copy(self)
            handle._own_session = without_ancestors_guard(self._own_session, self.id)
            handle._bind(attempt)
            self._attribution.last_run = block, attempt
            return handle

        return RunningBlock(self._own_session, self._place, options, job)

    async def subtask(self, name: Id) -> AsyncTask:
        """The sub-task of this name, which is made if there is none. Put its `id` in a message for another worker.

        The name is any text without control characters. Writes through the handle end with this handle's attempt.
        """
        path = f"{task_path(self.id)}/subtasks/{segment_path(exact(id_text(name, _NAME)), _NAME)}"
        info = await self._session.fetch(TaskInfo, "PUT", path, repeatable=True)
        note_subtask(TaskAddress(self._own_session, self.id), self.attempt, info.task_id)
        return self.guard(AsyncTask(self._own_session, self._place.store, info.task_id))

    def subtasks(self, *, status: StatusName | None = None) -> AsyncIterator[TaskInfo]:
        """The sub-tasks directly under this task, by id."""
        return subtasks.listed(self._session, self.id, status)

    async def wait_subtasks(self, *, timeout: Timeout = None) -> None:  # noqa: ASYNC109 - as in `waiting`
        """Returns once all sub-tasks have succeeded. Raises `SubtaskFailed` once one is canceled or fails for good.

        It waits through a failure that may be retried. After `timeout`, it raises `TimeoutError`.
        """
        await subtasks.wait(self._session, self.id, timeout)

    async def errors(self) -> list[AttemptError]:
        """The exceptions that ended the last attempts, oldest first. It needs the scope sensitive:read.

        Each has the first 2,000 characters of its message and the last 8,000 of its traceback.
        """
        return await kept_errors(self)

    def guard(self, target: H) -> H:
        """A copy of another store's or task's handle, whose writes are refused once this attempt has ended."""
        if isinstance(target, AsyncWrapper):
            wrapper = copy(target)
            wrapper._async = self.guard(target._async)
            return wrapper
        if not isinstance(target, Handle) or not self._shares_tenant(target):
            raise InvalidRequest("The target is a store or a task of the same client and tenant.")
        guarded = copy(target)
        guarded._own_session = self._guarding(target._own_session)
        if isinstance(guarded, AsyncTask):
            guarded._bind(guarded._own_attempt)
        return guarded

    @property
    def _session(self) -> Session:
        return self._bound_session.attributed()

    def _bind(self, attempt: Attempt) -> None:
        self._own_attempt, bindings = attempt, self._own_session.bearer.bindings
        token_has_attempt = bindings is not None and bindings.attempt and bindings.task == self._place.stored_task_id
        if attempt.number is not None or token_has_attempt:
            self._bound_session = attempt.bound(self._own_session)
        else:
            self._bound_session = replace(self._own_session, attribution=self._attribution)

    def _writing_attempt(self) -> Attempt:
        session = self._own_session
        if self._bound_session.attribution is None or (block := self._attribution.block(session)) is None:
            return self._own_attempt
        return block.attempt() or Attempt(session, task_path(self.id), block.number)

    def _stopped_by(self) -> StateError | None:
        attempt = self._writing_attempt()
        attempt.check_soon()
        return attempt.stopped_by
