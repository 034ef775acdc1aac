"""Acquiring, renewing, releasing, breaking and listing locks."""

from __future__ import annotations

from collections.abc import Callable

from state.model import times
from state.model.coordination import Lock
from state.model.records import EMPTY, Record
from state.model.writes import lock_waiters, locks
from state.model.writes.callers import LockGuard
from state.model.writes.rules import Actor, WriteContext
from state.service.commit.record_table import Changes
from state.service.commit.watches import Subject
from state.service.paging import batches
from state.service.runtime.waiters import Waiter
from state.service.stores.store import Store
from taskstate.protocol import limits
from taskstate.protocol.errors import LockHeld, LockLost, quoted
from taskstate.protocol.keys import Key, Namespace


def subjects(store: Store, name: Key) -> list[Subject]:
    """What to watch while waiting for the lock."""
    return [store.records.watchers.key(store.partition(name), _row_key(name))]


async def acquire(
    store: Store, actor: Actor, name: Key, wanted: locks.Acquisition, waiter: Waiter | None = None
) -> Lock:
    waiting, earlier_withdrawal = False, None

    def change(record: Record, context: WriteContext) -> Record:
        nonlocal earlier_withdrawal
        withdrawal = lock_waiters.withdrawal(record, wanted.holder)
        if not waiting:
            earlier_withdrawal = withdrawal
        if withdrawal is not None and (withdrawal.final or withdrawal != earlier_withdrawal):
            raise LockLost(f"This holder has given up the lock {quoted(name.state_id)}. Ask with a new holder.")
        return locks.acquired(record, name.state_id, wanted, context)

    while True:
        try:
            lock = await _change(store, actor, name, change)
        except LockHeld as held:
            waiting = True
            lease_end = store.clock.now() + round((held.retry_after or 0) * times.SECOND)
            if waiter is None or not await waiter.look_again(lease_end):
                raise
        else:
            assert lock is not None
            return lock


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
