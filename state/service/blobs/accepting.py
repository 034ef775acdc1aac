"""Looks for damage to a file, and accepts a changed one, when a caller asks."""

from __future__ import annotations

from msgspec.structs import replace

from state.model.writes.operations import Found, Patch
from state.model.writes.options import Condition
from state.model.writes.rules import Actor, absent, require
from state.ports import BlobChanged, BlobInfo
from state.service.blobs.hashing import hash_of_blob
from state.service.blobs.outside_changes import follow_blob
from state.service.entries import reads
from state.service.entries.writes import write
from state.service.stores.store import Store
from taskstate.protocol import limits
from taskstate.protocol.errors import NotFound, PreconditionFailed, quoted
from taskstate.protocol.keys import Key


async def accept(store: Store, actor: Actor, key: Key, condition: Condition) -> Found:
    """Accepts a damaged file's present bytes as its content. An entry whose blob is sound stays as it is."""
    found = await verify(store, key)
    reads.require_file(found)
    entry, blob = found.entry, found.entry.blob
    assert blob is not None
    require(condition, entry, key)
    if blob.missing:
        raise reads.blob_missing(key, entry)
    if not blob.damaged:
        return found
    sha256 = None
    if entry.size <= limits.HASHED_BYTES:
        try:
            info = BlobInfo(store.blob_name(key.full, blob.id), entry.size, blob.etag)
            sha256 = await hash_of_blob(store.blobs, info)
        except BlobChanged:
            raise PreconditionFailed(
                f"The blob of {quoted(key.state_id)} changed again. Nothing was accepted."
            ) from None
    accepted = replace(blob, sha256=sha256, written_size=None, unverified=False)
    outcome = await write(store, actor, Patch(key, Condition(entry.etag), accepted=accepted))
    assert outcome.found is not None
    return outcome.found


async def verify(store: Store, key: Key) -> Found:
    """Compares a blob that callers read through a URL with what was written, and returns the updated entry."""

    async def look(found: Found) -> Found:
        if not found.entry.is_file and found.entry.size <= store.response_limit:
            raise NotFound(f"{quoted(key.state_id)} holds a value, not a file. If it is damaged, save it again.")
        assert found.entry.blob is not None
        after = await reads.visible(store, key, await follow_blob(store, key, found.entry.blob.id, verify=True))
        if after is None:
            raise absent(key)
        if found.entry.is_file:
            reads.require_file(after)
        return after

    return await reads.using(store, key, look)
