"""Attends to records that are due: expired entries, abandoned uploads, retired blobs and old tombstones."""

from __future__ import annotations

from state.model.records import after_expiry
from state.ports import Versioned
from state.service.blobs.deleting import delete_retired_blobs, rewrite
from state.service.blobs.uploads import complete_if_arrived
from state.service.stores.store import Store
from taskstate.protocol.errors import Unavailable
from taskstate.protocol.keys import stored_key


async def process_due_records(store: Store, rows: list[Versioned]) -> None:
    """Does what is due for the rows. They must be of one partition, and have just been read with their values."""
    partition, now = rows[0].row.partition, store.clock.now()
    slots = {found.row.key: store.records.slot(found) for found in rows}
    # Storage is checked before an upload expires, so that one which arrived in time commits even if its event was lost.
    for key, slot in slots.items():
        for pending in slot.record.pending if slot.record else ():
            if pending.completes_itself and pending.due_at <= now:
                await complete_if_arrived(store, stored_key(key), pending)
    _, slots = await rewrite(store, partition, slots, lambda _, record: after_expiry(record, now))
    if (await delete_retired_blobs(store, partition, slots)).stuck:
        raise Unavailable("Blob storage refused to delete a blob.")
