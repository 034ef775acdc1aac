"""Acquiring, renewing, releasing, breaking and listing locks."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack

from msgspec.structs import replace

from state.model import times
from state.model.coordination import Lock, Place, Withdrawal
from state.model.records import EMPTY, Record
from state.model.writes import lock_waiters, locks
from state.model.writes.callers import LockGuard
from state.model.writes.rules import Actor, WriteContext
from state.service.commit.record_table import Changes
from state.service.paging import batches
from state.service.runtime.lines import Spot
from state.service.runtime.waiters import Waiter
from state.service.stores.store import Store
from taskstate.protocol import limits
from taskstate.protocol.errors import LockHeld, LockLost, detached, quoted
from taskstate.protocol.keys import Key, Namespace


async def acquire(store: Store, actor: Actor, name: Key, wanted: locks.Acquisition, waiter: Waiter) -> Lock:
    since = store.clock.now() - wanted.waited
    with store.lock_lines.joined(_row_key(name), wanted.holder, since, waiter.watch.wake) as spot:
        return await _Acquiring(store, actor, name, wanted, waiter, spot).run()


class _Acquiring:
    """One request for a lock.

    Only the first of an instance's line watches the lock, so the cost of a turn does not grow with the line.
    """

    def __init__(
        self, store: Store, actor: Actor, name: Key, wanted: locks.Acquisition, waiter: Waiter, spot: Spot
    ) -> None:
        self._store = store
        self._actor = actor
        self._name = name
        self._wanted = wanted
        self._waiter = waiter
        self._spot = spot
        self._refusal: LockHeld | None = None
        """The outcome of the latest decision, unless that granted the lock."""
        self._is_offered = False
        """The latest decision found the lock free, and kept it for the caller's next request."""
        self._decided_at = 0
        self._has_looked = False
        self._earlier_withdrawal: Withdrawal | None = None
        """The holder's withdrawal at the first look. It ended an earlier request, and not this one."""

    async def run(self) -> Lock:
        store, waiter, watching = self._store, self._waiter, False
        with ExitStack() as subscription:
            while True:
                if not watching and waiter.left and store.lock_lines.is_first(self._spot):
                    watching = True
                    subject = store.records.watchers.key(store.partition(self._name), self._spot.key)
                    subscription.enter_context(subject(waiter.watch))
                lock = await _change(store, self._actor, self._name, self._decide)
                self._has_looked = True
                if self._refusal is None:
                    assert lock is not None
                    return lock
                if self._is_offered or not await waiter.look_again(
                    self._next_look(self._refusal) if watching else None
                ):
                    raise LockHeld(self._refusal.detail, retry_after=self._refusal.retry_after)

    def _decide(self, record: Record, context: WriteContext) -> Record | None:
        """Returns the record with the lock granted, or else with the request's place if that is to be written."""
        lines, spot, holder, now = self._store.lock_lines, self._spot, self._wanted.holder, context.now
        self._decided_at = now
        self._require_still_wanted(record)
        if (place := lock_waiters.place(record, holder, now)) is not None:
            lines.move_up(spot, place.since)
        standing, self._refusal = locks.Standing(spot.since, lines.is_first(spot)), None
        wanted = self._wanted
        if wanted.lease_after_wait and (self._has_looked or lock_waiters.may_have_forgotten(record, now)):
            wanted = replace(wanted, lease=wanted.lease_after_wait)
        self._is_offered = False
        try:
            granted = locks.acquired(record, self._name.state_id, wanted, standing, context)
        except LockHeld as refusal:
            self._refusal = detached(refusal)
        else:
            may_have_left = self._has_looked and self._waiter.may_be_abandoned
            return self._offer(record, now) if may_have_left and not wanted.lease_after_wait else granted
        # The first of a line takes a place once that would put it ahead of newcomers. Any request takes one as it
        # leaves the line, since the caller's next request may go to another instance.
        left = round(self._waiter.left)
        overdue = standing.first and spot.since + lock_waiters.HEAD_START <= now
        if not self._waiter.seconds or not (place or overdue or not left):
            return None
        after = lock_waiters.with_place(record, Place(holder, spot.since, now + left + lock_waiters.BETWEEN_POLLS), now)
        return None if after is record else after

    def _offer(self, record: Record, now: int) -> Record | None:
        """Keeps the free lock for a few seconds, for a caller that may have left and that takes no short lease.

        A grant would stay for its whole lease, and one that lapsed could end under a holder that is still at work.
        """
        detail = f"The lock {quoted(self._name.state_id)} is free now. Ask again at once, with the same holder."
        self._refusal, self._is_offered = LockHeld(detail, retry_after=1), True
        return lock_waiters.offered(record, self._wanted.holder, self._spot.since, now)

    def _require_still_wanted(self, record: Record) -> None:
        withdrawal = lock_waiters.withdrawal(record, self._wanted.holder)
        if not self._has_looked:
            self._earlier_withdrawal = withdrawal
        if withdrawal is not None and (withdrawal.final or withdrawal != self._earlier_withdrawal):
            raise LockLost(f"This holder has given up the lock {quoted(self._name.state_id)}. Ask with a new holder.")

    def _next_look(self, refusal: LockHeld) -> int:
        """When time alone could free the lock, or make the request due for a place."""
        free_at = self._decided_at + round((refusal.retry_after or 0) * times.SECOND)
        overdue_at = self._spot.since + lock_waiters.HEAD_START
        return min(free_at, overdue_at) if self._decided_at < overdue_at else free_at


async def renew(store: Store, actor: Actor, name: Key, fence: int, holder: str, lease: int) -> Lock:
    guard = LockGuard(name.state_id, fence)
    lock = await _change(
        store, actor, name, lambda record, context: locks.renewed(record, guard, holder, lease, context)
    )
    assert lock is not None
    return lock


async def release(
    store: Store, actor: Actor, name: Key, fence: int | None, holder: str, *, final: bool = False
) -> None:
    def change(record: Record, context: WriteContext) -> Record | None:
        return locks.released(record, name.state_id, fence, holder, context, final=final)

    await _change(store, actor, name, change)
    store.lock_lines.wake(_row_key(name), holder)


async def break_lock(store: Store, actor: Actor, name: Key, fence: int | None) -> bool:
    """Breaks the lock, and returns whether it was held. With a fence, it breaks that acquisition alone."""

    def change(record: Record, context: WriteContext) -> Record | None:
        return locks.broken(record, context) if record.lock and fence in (None, record.lock.fence) else None

    # A break is not repeatable: decided twice, it could break the next holder's lock too.
    return await _change(store, actor, name, change, repeatable=False) is not None


async def get(store: Store, name: Key) -> Lock | None:
    record = await store.records.get(store.partition(name), _row_key(name)) or EMPTY
    task = await store.tasks.view(name.namespace, record.generation)
    return locks.held(record, store.clock.now(), task.generation)


async def list_locks(
    store: Store, namespace: Namespace, *, after: str, limit: int
) -> tuple[list[tuple[str, Lock]], str | None]:
    """A page of the locks that are held, by name, and the key to go on after."""
    prefix, partition = locks.row_prefix(namespace), None if namespace.task_id is None else namespace.task_key
    page: list[tuple[str, Lock]] = []
    examined = 0
    async for rows in batches(store.records.table, [prefix], after, first=limit + 1, partition=partition):
        records = {found.row.key: store.records.record(found) for found in rows}
        task = await store.tasks.view(namespace, max(record.generation for record in records.values()))
        for key, record in records.items():
            if (lock := locks.held(record, store.clock.now(), task.generation)) is not None:
                if len(page) == limit:
                    return page, prefix + page[-1][0]
                page.append((key.removeprefix(prefix), lock))
        examined += len(rows)
        if examined >= limits.PAGE_EXAMINED:
            return page, rows[-1].row.key
    return page, None


async def _change(
    store: Store,
    actor: Actor,
    name: Key,
    change: Callable[[Record, WriteContext], Record | None],
    *,
    repeatable: bool = True,
) -> Lock | None:
    key = _row_key(name)

    async def decide(records: dict[str, Record | None]) -> tuple[Changes[Record], Lock | None]:
        before = records[key] or EMPTY
        after = change(before, await store.write_context(name.namespace, actor, records.values()))
        if after is None:
            return {}, None
        if after.lock is not before.lock and after.lock and after.lock.holder:
            await store.tasks.note_activity(name.namespace)
        return {key: after}, after.lock

    lock, _ = await store.writers.run(
        (key,), lambda: store.records.update(store.partition(name), (key,), decide, repeatable=repeatable, guess=True)
    )
    return lock


def _row_key(name: Key) -> str:
    return locks.row_prefix(name.namespace) + name.state_id
