"""Deletes retired blobs, and drops their names from records. No blob of a record is deleted anywhere else."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from state.model.blobs.blob_rules import after_deletion
from state.model.blobs.stages import UploadOutcome
from state.model.records import EMPTY, Record, StoredEntry, without_pending
from state.service.blobs.deleted_uploads import move_deleted_uploads
from state.service.commit.record_table import Changes, CommitTooLarge, Slot
from state.service.runtime.concurrency import chunks
from state.service.stores.store import Store
from state.telemetry import log
from taskstate.protocol import limits
from taskstate.protocol.errors import StateError, StorageFull
from taskstate.protocol.keys import Key

Slots = dict[str, Slot[Record]]


@dataclass
class Deletions:
    deleted: int = 0
    stuck: set[str] = field(default_factory=set)
    """The keys with a blob that could not be deleted."""


async def rewrite(
    store: Store, partition: str, slots: Slots, change: Callable[[str, Record], Record]
) -> tuple[list[StoredEntry], Slots]:
    """Applies a repeatable change to records that were just read, and removes those that are no longer needed.

    Returns the entries that the change removed, and the records after it.
    """

    async def decide(records: dict[str, Record | None]) -> tuple[Changes[Record], list[StoredEntry]]:
        changes: Changes[Record] = {}
        now, ended = store.clock.now(), []
        for key, before in records.items():
            after = change(key, before or EMPTY)
            if before is not None and before.entry is not None and after.entry is None:
                ended.append(before.entry)
            if (kept := None if after.removable(now) else after) != before:
                changes[key] = kept
        return changes, ended

    ended, after, refusal = [], {}, None
    waiting: list[Sequence[str]] = chunks(list(slots), limits.TRANSACTION_OPERATIONS)
    while waiting:
        keys = waiting.pop()
        try:
            entries, written = await store.records.update(partition, keys, decide, repeatable=True, known=slots)
        except (CommitTooLarge, StorageFull) as error:
            # Split the commit. A full partition may accept only removals, which then go ahead and make room.
            if len(keys) > 1:
                waiting += chunks(keys, (len(keys) + 1) // 2)
            else:
                refusal = error
        else:
            ended += entries
            after.update(written)
    if refusal is not None:
        raise refusal
    return ended, after


async def delete_retired_blobs(store: Store, partition: str, slots: Slots) -> Deletions:
    """Deletes the retired blobs that are due. A stale read is safe to act on: a retired name never comes back."""
    began = store.clock.now()
    due = {
        (key, retired.id): store.blob_name(slot.record.owner or key, retired.id)
        for key, slot in slots.items()
        if slot.record is not None
        for retired in slot.record.retired
        if retired.due_at <= began
    }
    if not due:
        return Deletions()
    left = await store.blobs.delete(list(dict.fromkeys(due.values())))
    deleted: dict[str, set[str]] = {}
    for (key, blob_id), name in due.items():
        if name not in left:
            deleted.setdefault(key, set()).add(blob_id)
    touched = {key: slots[key] for key in deleted}
    _, touched = await rewrite(store, partition, touched, lambda key, old: after_deletion(old, deleted[key], began))
    for key, slot in touched.items():
        await move_deleted_uploads(store, partition, key, slot)
    return Deletions(sum(map(len, deleted.values())), {key for (key, _), name in due.items() if name in left})


async def try_deleting_retired_blobs(store: Store, partition: str, slots: Slots) -> None:
    """Deletes the retired blobs that are due, without failing the request. What fails stays due for the sweep."""
    try:
        await delete_retired_blobs(store, partition, slots)
    except StateError as error:
        _leave_to_sweep(store, partition, error)


async def give_up(
    store: Store, key: Key, blob_ids: Collection[str], outcome: UploadOutcome, *, still_writable: bool
) -> None:
    """Retires and deletes those of the blobs that are still pending. A blob that a commit has made current stays."""
    await _give_up(store, dict.fromkeys(blob_ids, key), outcome, still_writable=still_writable)


async def _give_up(store: Store, blobs: Mapping[str, Key], outcome: UploadOutcome, *, still_writable: bool) -> None:
    partition, keys = _partition_of(store, blobs), list({key.full: None for key in blobs.values()})

    def change(_: str, record: Record) -> Record:
        return without_pending(record, blobs, store.clock.now(), outcome, still_writable=still_writable)

    _, slots = await rewrite(store, partition, await store.records.read(partition, keys), change)
    await try_deleting_retired_blobs(store, partition, slots)


async def abandon(
    store: Store,
    key: Key,
    blob_ids: Collection[str],
    outcome: UploadOutcome = UploadOutcome.ABORTED,
    *,
    still_writable: bool,
) -> None:
    """Does what `give_up` does, without failing the request. If it fails, the pending blobs expire later."""
    await abandon_all(store, dict.fromkeys(blob_ids, key), outcome, still_writable=still_writable)


async def abandon_all(
    store: Store, blobs: Mapping[str, Key], outcome: UploadOutcome = UploadOutcome.ABORTED, *, still_writable: bool
) -> None:
    """Abandons blobs of one partition, given as each one's key by its id."""
    try:
        await _give_up(store, blobs, outcome, still_writable=still_writable)
    except StateError as error:
        _leave_to_sweep(store, _partition_of(store, blobs), error)


def _partition_of(store: Store, blobs: Mapping[str, Key]) -> str:
    return store.partition(next(iter(blobs.values())))


def _leave_to_sweep(store: Store, partition: str, error: StateError) -> None:
    log(logging.WARNING, "left_to_sweep", store=store.config.name, partition=partition, reason=error.detail)
