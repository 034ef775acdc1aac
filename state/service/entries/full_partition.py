"""Deletes entries in a full partition, where storage accepts nothing but removals.

A delete normally rewrites its record as a tombstone, and Cosmos may refuse even that in a partition that is full.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TypeVar

from state.model.records import Record
from state.service.commit.record_table import Changes, Decide, Slot
from state.service.stores.store import Store
from taskstate.protocol.errors import StateError, StorageFull

T = TypeVar("T")


async def delete_by_removing(
    store: Store, partition: str, keys: Sequence[str], decide: Decide[Record, T]
) -> tuple[T, dict[str, Slot[Record]]]:
    """Removes the records that `decide` would empty, then writes the tombstones and receipts if there is room."""
    to_follow: Changes[Record] = {}

    async def remove(records: dict[str, Record | None]) -> tuple[Changes[Record], T]:
        changes, result = await decide(records)
        if not all(_can_be_absent(records[key], after, store.clock.now()) for key, after in changes.items()):
            raise StorageFull(
                "Storage is full. Until there is room, only values that were not written in the last few minutes can "
                "be deleted: not files, and not under a lock."
            )
        to_follow.clear()
        to_follow.update(changes)
        return {key: None for key in changes if records[key] is not None}, result

    async def follow(records: dict[str, Record | None]) -> tuple[Changes[Record], None]:
        return {key: after for key, after in to_follow.items() if records[key] is None}, None

    outcome = await store.records.update(partition, keys, remove, repeatable=False)
    with suppress(StateError):
        await store.records.update(partition, keys, follow, repeatable=True)
    return outcome


def _can_be_absent(before: Record | None, after: Record | None, now: int) -> bool:
    """Whether a row can be removed instead of being written as `after`.

    It cannot if `after` has an entry, a lock or a blob, or while a writer whose reply was lost may still read it.
    """
    if after is not None and (after.entry is not None or after.lock is not None or after.names_blobs):
        return False
    return before is None or before.needed_until <= now
