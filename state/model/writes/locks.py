"""A lock is an unlisted record in the partition of its name, so that a commit there can be conditional on it."""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from state.model import times
from state.model.coordination import Lock
from state.model.records import Record
from state.model.writes import lock_waiters
from state.model.writes.callers import LockGuard
from state.model.writes.rules import WriteContext, require_may_write
from taskstate.protocol.errors import LockHeld, LockLost, TaskClosed, quoted
from taskstate.protocol.keys import Namespace


class Acquisition(Struct, frozen=True):
    """A request to acquire a lock."""

    holder: str
    """A hash of the holder's secret."""
    lease: int
    worker: str | None = None
    waited: int = 0
    """How long the caller had waited before this request."""
    lease_after_wait: int | None = None
    """A shorter lease for a grant whose caller may have gone: after a wait, or if the request may be a duplicate."""


class Standing(Struct, frozen=True):
    """Where a request stands among those that wait for the lock."""

    since: int
    first: bool
    """No request on the same instance is ahead of it."""


def row_prefix(namespace: Namespace) -> str:
    """Returns the prefix of a namespace's lock rows. No entry has it, as no state id begins with an empty segment."""
    return f"{namespace.prefix}::lock::"


def held(record: Record, now: int, generation: int) -> Lock | None:
    """The lock, unless it was released, has run out, or its task has closed since it was acquired."""
    lock = record.lock
    return lock if lock and lock.holder and now < lock.expires_at and record.generation >= generation else None


def acquired(record: Record, name: str, wanted: Acquisition, standing: Standing, context: WriteContext) -> Record:
    """Returns the record with the lock acquired, or raises `LockHeld`.

    A holder that asks again keeps its fence, or a lost reply would leave it waiting for its own lock.
    """
    now, last = context.now, record.lock
    require_may_write(context)
    if context.task.closed:
        raise TaskClosed("The task is past its cleanup deadline, and its locks went with it. Reopen it.")
    if (current := held(record, now, context.task.generation)) is not None:
        if current.holder != wanted.holder:
            raise _held_by_another(name, current, now)
        return _with_lock(record, _extended(current, wanted.lease, now), context)
    # A lock that went with its task is kept for no one, since the record does not say when it became free.
    if record.generation >= context.task.generation:
        kept_for = lock_waiters.kept_until(record, wanted.holder, standing.since, now) - now
    else:
        kept_for = 0
    if kept_for > 0 or not standing.first:
        detail = f"The lock {quoted(name)} is passing to a caller that has waited longer."
        raise LockHeld(detail, retry_after=kept_for / times.SECOND if kept_for > 0 else 1)
    record = lock_waiters.after_grant(record, wanted.holder, standing.since)
    # A lock's record is removed only when every clock has passed its fence, so `now` is then a higher fence.
    fence = max(now, last.fence + 1) if last else now
    # `lost` is the highest fence that may have ended without a release. With no earlier lock on record, that could be
    # any lower fence. If the last lock still has a holder, it was never released. Otherwise `lost` is up to date.
    lost = fence - 1 if last is None else last.fence if last.holder else last.lost
    return _with_lock(record, Lock(fence, lost, wanted.holder, wanted.worker, now, now + wanted.lease), context)


def renewed(record: Record, guard: LockGuard, holder: str, lease: int, context: WriteContext) -> Record:
    require_may_write(context)
    lock = require_held(record, guard, context, holder)
    return _with_lock(record, _extended(lock, lease, context.now), context)


def released(
    record: Record, name: str, fence: int | None, holder: str, context: WriteContext, *, final: bool = False
) -> Record | None:
    """Returns the record with the lock released, or None if there is nothing left to change.

    A superseded attempt may still release its locks. A holder that gave up while it was acquiring knows no fence. It
    releases whatever it got, and otherwise withdraws its request, which may still be waiting or on its way.
    """
    last, now = record.lock, context.now
    if context.task.closed:
        return None
    # To a holder that has given up for good, a grant that ran out is the same as none.
    granted = held(record, now, context.task.generation) if final else last
    if fence is None and (granted is None or granted.holder != holder):
        after = lock_waiters.withdrawn(record, holder, now, final=final)
        return None if after is record else after
    # The caller's acquisition has ended if a later one exists, or if it is the last and has no holder. With a fence
    # above `lost` it ended by a release, so this request is a repeat and succeeds.
    if last and fence and last.lost < fence and (fence < last.fence or (fence == last.fence and not last.holder)):
        return None
    lock = require_held(record, LockGuard(name, fence or (last.fence if last else 0)), context, holder)
    record = lock_waiters.withdrawn(record, holder, now, final=True) if final else record
    return _with_lock(record, Lock(lock.fence, lock.lost, expires_at=now), context)


def broken(record: Record, context: WriteContext) -> Record | None:
    """Returns the record with the lock taken from its holder, or None if no one holds it."""
    require_may_write(context)
    lock = held(record, context.now, context.task.generation)
    return _with_lock(record, Lock(lock.fence, lost=lock.fence, expires_at=context.now), context) if lock else None


def require_held(record: Record, guard: LockGuard, context: WriteContext, holder: str | None = None) -> Lock:
    lock = held(record, context.now, context.task.generation)
    if lock is None or lock.fence != guard.fence or holder not in (None, lock.holder):
        now_held = "No one holds it now." if lock is None else f"Now {_holder(lock)} holds it."
        raise LockLost(
            f"The lock {quoted(guard.name)} is not this caller's: it ran out, or was released or broken. {now_held}"
        )
    return lock


def _extended(lock: Lock, lease: int, now: int) -> Lock:
    return replace(lock, expires_at=max(lock.expires_at, now + lease))


def _with_lock(record: Record, lock: Lock, context: WriteContext) -> Record:
    generation = max(record.generation, context.task.generation)
    attempt = max(record.attempt, context.task.attempt_number)
    return replace(record, lock=lock, written=context.now, generation=generation, attempt=attempt)


def _held_by_another(name: str, lock: Lock, now: int) -> LockHeld:
    since = times.to_datetime(lock.acquired).isoformat(timespec="seconds")
    detail = f"The lock {quoted(name)} has been held by {_holder(lock)} since {since}, with the fence {lock.fence}."
    return LockHeld(detail, retry_after=(lock.expires_at - now) / times.SECOND)


def _holder(lock: Lock) -> str:
    return quoted(lock.worker) if lock.worker else "another caller"
