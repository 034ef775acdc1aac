"""Keeps a busy key's record small, by moving the names of its deleted uploads to rows of their own.

An upload URL can write its blob again after it was deleted, so the name must be kept for hours. Such a row is an
ordinary record with retired names and no entry, so the sweep and a task's cleanup treat it like any other.
"""

from __future__ import annotations

import hashlib

from state.model.blobs.blob_rules import without_deleted_uploads
from state.model.blobs.stages import Retired
from state.model.records import EMPTY, Record
from state.service.commit.record_table import ABSENT, Changes, Slot
from state.service.paging import batches
from state.service.stores.store import Store
from taskstate.protocol.keys import stored_key


async def move_deleted_uploads(store: Store, partition: str, key: str, slot: Slot[Record]) -> None:
    if (split := without_deleted_uploads(slot.record or EMPTY, key)) is None:
        return
    row_key = _row_key(key, split[1])

    async def decide(records: dict[str, Record | None]) -> tuple[Changes[Record], None]:
        split = without_deleted_uploads(records[key] or EMPTY, key)
        if split is None or records[row_key] is not None or _row_key(key, split[1]) != row_key:
            return {}, None  # the next deletion tries again
        return {key: split[0], row_key: split[1]}, None

    await store.records.update(partition, (key, row_key), decide, repeatable=True, known={key: slot, row_key: ABSENT})


async def find_retired(store: Store, partition: str, key: str, record: Record, blob_id: str) -> Retired | None:
    """Finds a retired blob in the key's record, or else in the rows that hold the key's deleted uploads."""
    if (retired := _named(record, blob_id)) is not None:
        return retired
    prefix = _prefix(key)
    # A row's key ends in its highest blob id, so no row that sorts before `blob_id` can name the blob.
    async for rows in batches(store.records.table, [prefix], prefix + blob_id[:-1], first=2, partition=partition):
        for found in rows:
            if (retired := _named(store.records.record(found), blob_id)) is not None:
                return retired
    return None


def _named(record: Record, blob_id: str) -> Retired | None:
    return next((retired for retired in record.retired if retired.id == blob_id), None)


def _prefix(key: str) -> str:
    """Returns the prefix of a key's rows of deleted uploads. No entry has it, as no state id begins with `::`."""
    return f"{stored_key(key).namespace.prefix}::uploads::{hashlib.sha256(key.encode()).hexdigest()[:32]}::"


def _row_key(key: str, holder: Record) -> str:
    return _prefix(key) + max(holder.blob_ids)
