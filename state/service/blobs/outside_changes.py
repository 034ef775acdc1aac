"""Makes a record agree with a blob that may have been changed, removed or added from outside."""

from __future__ import annotations

import logging
import secrets
from contextlib import suppress

from msgspec.structs import replace

from state.model.blobs.blob_rules import with_rewritten, with_stray
from state.model.blobs.damage import Seen, following, only_a_hash_can_tell, touched_outside
from state.model.records import EMPTY, Record, StoredEntry
from state.model.writes.rules import NeedsIO
from state.ports import BlobChanged, BlobInfo
from state.service.blobs.deleted_uploads import find_retired
from state.service.blobs.deleting import try_deleting_retired_blobs
from state.service.blobs.hashing import hash_of_blob
from state.service.commit.record_table import Changes
from state.service.outbox import BLOB_MISSING
from state.service.stores.store import Store
from state.telemetry import log
from taskstate.protocol import limits
from taskstate.protocol.errors import Throttled, quoted
from taskstate.protocol.keys import Key

_MOST_HASHES = 5


class _NeedsHash(NeedsIO):
    def __init__(self, info: BlobInfo) -> None:
        super().__init__()
        self.info = info


async def follow_blob(
    store: Store, key: Key, blob_id: str, *, verify: bool = False, hashes: dict[str, str] | None = None
) -> Record:
    """Reads the key's record and then the blob, and updates the record where they differ. Returns the record.

    The blob is hashed if its ETag has changed, or with `verify` even if it has not. `hashes` holds the hashes that the
    caller already knows, by ETag.
    """
    partition, name, hashes = store.partition(key), store.blob_name(key.full, blob_id), dict(hashes or {})

    async def followed(entry: StoredEntry, info: BlobInfo | None) -> StoredEntry:
        seen = as_seen(info, hashes)
        if info and seen and seen.sha256 is None and info.size <= limits.HASHED_BYTES:
            doubtful = verify or touched_outside(entry, seen)
            if doubtful and only_a_hash_can_tell(entry, seen):
                raise _NeedsHash(info)  # hashing runs outside the commit loop, which has a time limit
        after = following(entry, seen, store.clock.now(), secrets.token_hex(12))
        assert entry.blob is not None and after.blob is not None
        if after.blob.missing and not entry.blob.missing:
            await _announce_loss(store, key, entry)
        if after.blob.damaged and not entry.blob.damaged:
            log(logging.ERROR, "blob_damaged", store=store.config.name, key=key.full)
        return after

    async def decide(records: dict[str, Record | None]) -> tuple[Changes[Record], Record]:
        before = after = records[key.full] or EMPTY
        if before.find_pending(blob_id) is None:
            info = await store.blobs.stat(name)
            if before.entry is not None and before.entry.blob is not None and before.entry.blob.id == blob_id:
                after = replace(before, entry=await followed(before.entry, info))
            elif info is not None:
                known, now = await find_retired(store, partition, key.full, before, blob_id), store.clock.now()
                after = with_rewritten(before, known, now) if known else with_stray(before, blob_id, info.size, now)
        return ({} if after == before else {key.full: after}), after

    for _ in range(_MOST_HASHES):
        try:
            record, slots = await store.records.update(partition, (key.full,), decide, repeatable=True)
        except _NeedsHash as need:
            with suppress(BlobChanged):
                hashes[need.info.etag] = await hash_of_blob(store.blobs, need.info)
        else:
            await try_deleting_retired_blobs(store, partition, slots)
            return record
    raise Throttled(f"Something outside the app keeps changing the blob of {quoted(key.state_id)}.", retry_after=1)


def as_seen(info: BlobInfo | None, hashes: dict[str, str]) -> Seen | None:
    return None if info is None else Seen(info.etag, info.size, info.content_type, hashes.get(info.etag))


async def _announce_loss(store: Store, key: Key, entry: StoredEntry) -> None:
    assert entry.blob is not None
    # The blob may be gone only because the entry was replaced since the first read, and an event cannot be recalled.
    record = await store.records.get(store.partition(key), key.full)
    if record is not None and record.blob == entry.blob:
        log(logging.ERROR, "blob_missing", store=store.config.name, key=key.full)
        data = {"stateStoreName": store.config.name, "id": key.full, "etag": entry.etag}
        await store.outbox.add(BLOB_MISSING, f"{store.config.name}/{key.full}", entry.blob.id, data)
