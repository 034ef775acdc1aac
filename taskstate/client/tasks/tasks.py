"""The handle for one task's state."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from typing import Any, Self, TypeVar

from taskstate.client.arguments import CleanupAfter, Seconds, exact_seconds, given, report_fields
from taskstate.client.entries.handle import AsyncWrapper, Handle, Place, task_path
from taskstate.client.entries.namespace import AsyncNamespace
from taskstate.client.http.session import Session
from taskstate.client.tasks import blocks
from taskstate.client.tasks.attempts import Attempt
from taskstate.client.tasks.blocks import Block, TaskAddress
from taskstate.client.tasks.leases import this_worker
from taskstate.client.tasks.locks import AsyncLocks
from taskstate.client.tasks.running import RunningBlock
from taskstate.protocol.coordination import ATTEMPT, ATTEMPT_LEASE_SECONDS
from taskstate.protocol.errors import InvalidRequest, StateError, Superseded, TaskCanceled, quoted

H = TypeVar("H", bound=Handle | AsyncWrapper)


class AsyncTask(AsyncNamespace, AsyncLocks):
    """One task's state in one store."""

    def __init__(self, session: Session, store: str, task_id: str, attempt: int | None = None) -> None:
        if attempt is not None and (not isinstance(attempt, int) or attempt <= 0):
            raise InvalidRequest(f"`attempt` is the number in `job.attempt`, not {attempt!r}.")
        super().__init__(session, Place(store, task_id))
        self.id = task_id
        self._last_run: tuple[Block, Attempt] | None = None
        """The last block that `running` began on this handle."""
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
        return self._writing_attempt().number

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
        return given(url=session.url, isolation_key=tenant and str(tenant), task_id=self.id, attempt=self.attempt) | (
            session.bearer.arguments
        )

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
            self._last_run = block, attempt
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
        if self._own_attempt.number is not None:
            return self._bound_session
        return session_in_blocks(self._bound_session, self.id, self._last_run and self._last_run[0])

    def _bind(self, attempt: Attempt) -> None:
        self._own_attempt, self._bound_session = attempt, attempt.bound(self._own_session)

    def _blocks(self) -> list[Block]:
        """The blocks of this process that a write through this handle could belong to."""
        if self._own_attempt.number is not None:
            return []
        return blocks_of(self._own_session, self.id, self._last_run and self._last_run[0])

    def _writing_attempt(self) -> Attempt:
        found = self._blocks()
        if len(found) > 1:
            raise InvalidRequest(ambiguous(self.id))
        if not found:
            return self._own_attempt
        return found[0].attempt() or Attempt(self._own_session, task_path(self.id), found[0].number)

    def _stopped_by(self) -> StateError | None:
        attempt = self._writing_attempt()
        attempt.check_soon()
        return attempt.stopped_by


def blocks_of(session: Session, task_id: str, own: Block | None = None) -> list[Block]:
    """A token that is bound to an attempt writes as that one, whatever blocks the process has."""
    bindings = session.bearer.bindings
    if (own is None and not blocks.any_known()) or (bindings is not None and bindings.attempt):
        return []
    return blocks.candidates(TaskAddress(session, task_id), own)


def session_in_blocks(session: Session, task_id: str, own: Block | None = None) -> Session:
    """The session for a call on the task that names no attempt. Its writes are those of the block it belongs to."""
    found = blocks_of(session, task_id, own)
    if not found:
        return session
    if len(found) > 1:
        return replace(session, write_refusal=ambiguous(task_id))
    (block,), attempt = found, found[0].attempt()
    if attempt is not None and block is own and block.is_open:
        return attempt.bound(session)  # its waits end with the attempt too
    headers = {**session.write_headers, ATTEMPT: str(block.number)}
    return replace(session, write_headers=headers, on_error=None if attempt is None else attempt.notice)


def ambiguous(task_id: str) -> str:
    return (
        f"This process has more than one `running()` block of the task {quoted(task_id)} that may be at work, so it is "
        "unclear whose write this is. Write through the block's `job`, or give a URL its `job.storage_options`."
    )
