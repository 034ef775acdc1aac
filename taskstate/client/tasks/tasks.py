"""The handle for one task's state."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from typing import Any, Self, TypeVar

from taskstate.client.arguments import CleanupAfter, Seconds, exact_seconds, given, report_fields
from taskstate.client.entries.handle import AsyncWrapper, Handle, Place, task_path
from taskstate.client.entries.namespace import AsyncNamespace
from taskstate.client.http.session import Session
from taskstate.client.tasks.attempts import Attempt
from taskstate.client.tasks.attribution import Attribution
from taskstate.client.tasks.blocks import Block
from taskstate.client.tasks.leases import this_worker
from taskstate.client.tasks.locks import AsyncLocks
from taskstate.client.tasks.running import RunningBlock
from taskstate.protocol.coordination import ATTEMPT_LEASE_SECONDS
from taskstate.protocol.errors import InvalidRequest, StateError, Superseded, TaskCanceled

H = TypeVar("H", bound=Handle | AsyncWrapper)


class AsyncTask(AsyncNamespace, AsyncLocks):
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
        return AsyncTask, (self._own_session, self._place.store, self.id, self._writing_attempt().number)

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
            url=session.url,
            isolation_key=tenant and str(tenant),
            task_id=self.id,
            attempt=self._writing_attempt().number,
        ) | (session.bearer.arguments)

    async def progress(self, fraction: float | None = None, message: str | None = None) -> None:
        """Says how far the attempt is, from 0 to 1. Call it as often as you like: the latest goes out each second."""
        await self._writing_attempt().report_progress(fraction, message)

    def running(
        self,
        *,
        lease: Seconds = ATTEMPT_LEASE_SECONDS,
        take_over: bool = True,
        worker: str | None = None,
        cleanup_after: CleanupAfter | None = None,
        fail_stale_after: Seconds | None = None,
        reopen: bool = False,
    ) -> RunningBlock[AsyncTask]:
        """Runs a `with` block as a new attempt, with heartbeats, and reports success, or failure if the block raises.

        The handle that it gives is that attempt, always. The block ends in `Superseded` if a newer attempt has begun,
        and in `TaskCanceled` if the task was canceled.
        """

        def job(attempt: Attempt, block: Block) -> AsyncTask:
            handle = copy(self)
            handle._bind(attempt)
            self._attribution.last_run = block, attempt
            return handle

        body = given(lease=exact_seconds(lease), takeOver=take_over, worker=worker or this_worker())
        return RunningBlock(
            self._own_session, self.id, body | report_fields(cleanup_after, fail_stale_after, reopen), job
        )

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
        if attempt.number is not None or (bindings is not None and bindings.attempt):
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
