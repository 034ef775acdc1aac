"""Many independent operations in one call: grouped by partition, a few partitions at a time, a result for each."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from state.model import times
from state.model.tasks.removal import has_newer_entry
from state.model.writes.batches import Result
from state.model.writes.callers import IdempotencyKey
from state.model.writes.operations import Delete, Found, Operation, Outcome, uploaded_by
from state.model.writes.rules import Actor, absent
from state.ports import Versioned
from state.service.commit.record_table import CommitTooLarge
from state.service.entries import reads
from state.service.entries.responses import OTHER_FIELDS_BYTES, ResponseBudget, loaded
from state.service.entries.writes import batch_size, write_each
from state.service.runtime.concurrency import chunks, each
from state.service.runtime.memory import RoomToRead
from state.service.stores.store import Store
from taskstate.protocol import limits
from taskstate.protocol.errors import IdempotencyKeyReused, StateError, TooLarge, Unavailable, detached
from taskstate.protocol.keys import SEPARATOR, Key, stored_key

T = TypeVar("T")

_TIME_ALLOWED = times.MINUTE
_MOST_COUNTED = 100_000


async def get_many(store: Store, actor: Actor, keys: Sequence[Key], *, eventual: bool) -> list[Found | StateError]:
    held = 0

    async def read(partition: str, indexes: Sequence[int]) -> list[Found | StateError]:
        async with RoomToRead.rows(len(indexes)):
            if held > store.response_limit:
                return [_response_full()] * len(indexes)
            slots = await store.records.read(partition, list({keys[i].full: None for i in indexes}), eventual=eventual)
            records = [(keys[index], slots[keys[index].full].record) for index in indexes]
            found = await reads.all_visible(store, records)
            return [kept(entry) if entry else absent(key) for entry, (key, _) in zip(found, records, strict=True)]

    def kept(found: Found) -> Found | StateError:
        """Keeps only a response's worth of entries, after which no more rows are read."""
        nonlocal held
        if held > store.response_limit:
            return _response_full()
        if not actor.may_read(found.entry):
            found = replace(found, value=None)
        held += OTHER_FIELDS_BYTES + len(found.value or b"")
        return found

    results = _fitted(store, await _by_partition(store, keys, read, _hundreds, in_order=False), actor)
    large = {
        i: found for i, found in enumerate(results) if isinstance(found, Found) and reads.needs_loading(found, actor)
    }
    if not large:
        return results
    fresh = dict(zip(large, await each(large.values(), lambda found: loaded(store, actor, found)), strict=True))
    return _fitted(store, [fresh.get(index, result) for index, result in enumerate(results)], actor)


async def write_many(store: Store, actor: Actor, operations: Sequence[Operation]) -> list[Result]:
    """Operations on the same key apply in their order."""

    size = batch_size(actor)
    positions: dict[int, int] = {}
    reused: dict[str, IdempotencyKeyReused] = {}

    async def commit(partition: str, indexes: Sequence[int]) -> list[Result]:
        # The Idempotency-Key was used for another request. If that one had fewer items, the later items of this one
        # would find no receipt to refuse them.
        if refusal := reused.get(partition) or reused.get(store.partition(operations[0].key)):
            return [refusal] * len(indexes)
        results = await write_each(store, actor, [operations[index] for index in indexes], positions[indexes[0]])
        if isinstance(results[0], IdempotencyKeyReused):
            reused[partition] = results[0]
        return results

    def batches(indexes: list[int]) -> list[Sequence[int]]:
        # An uploaded value is committed alone, so that a failure of its check fails only that item.
        found: list[Sequence[int]] = []
        start = 0
        for position, index in enumerate(indexes):
            positions[index] = position
            if uploaded_by(operations[index]):
                found += [*chunks(indexes[start:position], size), [index]]
                start = position + 1
        return found + chunks(indexes[start:], size)

    # A client splits a call by the body limit, so after a change of that limit, a repeat may have more items than its
    # first send. Their partitions hold no receipt to refuse them. So the first item's partition decides for all.
    keys = [operation.key for operation in operations]
    first_alone = isinstance(actor.write_name, IdempotencyKey) and not actor.write_name.made_up
    return await _by_partition(store, keys, commit, batches, first_alone=first_alone)


async def delete_prefix(store: Store, actor: Actor, root: Key, *, itself: bool, began: int) -> tuple[int, bool]:
    """Deletes up to 1,000 entries under `root`, and at the end `root` too if `itself` is set.

    It spares the entries that were created after `began`, the time of the request's first send. Returns how many
    entries it deleted, and whether no others are left.
    """
    rows = await _scan_under(store, root, "")
    done = len(rows) < limits.BULK_ITEMS
    keys = [stored_key(found.row.key) for found in rows if not has_newer_entry(store.records.record(found), began)]
    if done and itself and not has_newer_entry(await store.records.get(store.partition(root), root.full), began):
        keys.append(root)
    results = await write_many(store, actor, [Delete(key) for key in keys])
    errors = [result for result in results if isinstance(result, StateError)]
    deleted = sum(isinstance(result, Outcome) and result.existed for result in results)
    if errors and not deleted:
        raise errors[0]
    return deleted, done and not errors


async def count_prefix(store: Store, root: Key, *, itself: bool) -> tuple[int, bool]:
    """How many entries `delete_prefix` would delete in all, and whether the count reached their end."""
    record = await store.records.get(store.partition(root), root.full) if itself else None
    total, after = int(await reads.visible(store, root, record) is not None), ""
    for _ in range(_MOST_COUNTED // limits.BULK_ITEMS):
        rows = await _scan_under(store, root, after)
        records = [(stored_key(found.row.key), store.records.record(found)) for found in rows]
        total += sum(entry is not None for entry in await reads.all_visible(store, records))
        if len(rows) < limits.BULK_ITEMS:
            return total, True
        after = rows[-1].row.key
    return total, False


async def _scan_under(store: Store, root: Key, after: str) -> list[Versioned]:
    partition = root.namespace.partition_under(root.state_id + SEPARATOR, store.config.partition_depth)
    return await store.records.table.scan(
        root.full + SEPARATOR, after=after, limit=limits.BULK_ITEMS, partition=partition, listed_only=True
    )


async def _by_partition(
    store: Store,
    keys: Sequence[Key],
    run: Callable[[str, Sequence[int]], Awaitable[list[T | StateError]]],
    batches: Callable[[list[int]], list[Sequence[int]]],
    *,
    in_order: bool = True,
    first_alone: bool = False,
) -> list[T | StateError]:
    """Calls `run` on batches of each partition's keys, and returns a result for each key, in the keys' order.

    `in_order`: the batches of one partition go one after another.
    """
    groups: dict[str, list[int]] = {}
    for index, key in enumerate(keys):
        groups.setdefault(store.partition(key), []).append(index)
    results: dict[int, T | StateError] = {}
    deadline = store.clock.monotonic() + _TIME_ALLOWED

    async def run_series(series: tuple[str, list[Sequence[int]]]) -> None:
        # This loops rather than recurses: a closure that calls itself is a reference cycle, which would keep the
        # request in memory until a garbage collection.
        partition, waiting = series
        while waiting:
            indexes = waiting.pop(0)
            try:
                if store.clock.monotonic() > deadline:
                    raise Unavailable("The call ran out of time before this item. Send it again.", retry_after=1)
                results.update(zip(indexes, await run(partition, indexes), strict=True))
            except CommitTooLarge:
                waiting[:0] = chunks(indexes, (len(indexes) + 1) // 2)
            except StateError as error:
                results.update(dict.fromkeys(indexes, detached(error)))

    work = [(partition, batches(indexes)) for partition, indexes in groups.items()]
    if not in_order:
        work = [(partition, [batch]) for partition, series in work for batch in series]
    if first_alone and work:
        await run_series(work.pop(0))
    await each(work, run_series)
    return [results[index] for index in range(len(keys))]


def _hundreds(indexes: list[int]) -> list[Sequence[int]]:
    return chunks(indexes, limits.TRANSACTION_OPERATIONS)


def _fitted(store: Store, results: list[Found | StateError], actor: Actor) -> list[Found | StateError]:
    """Replaces each entry that does not fit in the response with an error."""
    budget = ResponseBudget(store, actor, values=True)
    response_full = _response_full()
    return [response_full if isinstance(result, Found) and not budget.takes(result) else result for result in results]


def _response_full() -> TooLarge:
    return TooLarge("The response is full. Ask for this id again.")
