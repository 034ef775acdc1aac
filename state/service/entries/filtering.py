"""Tests a value that is too large to load against a filter, a part at a time."""

from __future__ import annotations

import hashlib
from collections.abc import AsyncGenerator
from contextlib import aclosing

import msgspec

from state.model.values.where import Where
from state.model.writes.operations import Found
from state.ports import BlobChanged
from state.service.blobs.outside_changes import follow_blob
from state.service.blobs.value_uploads import PART_BYTES
from state.service.runtime.memory import make_room
from state.service.runtime.time_slices import in_time_slices
from state.service.stores.store import Store
from taskstate.protocol.jsonreader import Reader


async def matches_in_parts(store: Store, found: Found, where: Where) -> bool:
    """Whether the value in the entry's blob matches. Raises `BlobChanged`."""
    await make_room(PART_BYTES)
    reader = Reader()
    async with aclosing(_parts(store, found)) as parts:

        async def feed() -> None:
            while reader.wants_more and (part := await anext(parts, None)):
                reader.add(part)

        try:
            await in_time_slices(reader.to_value(), feed)
            matches = await in_time_slices(where.matching(reader), feed)
        except (msgspec.DecodeError, UnicodeError, IndexError):  # the blob is damaged, as its hash is about to show
            matches = False
        async for _ in parts:
            pass
    return matches


async def _parts(store: Store, found: Found) -> AsyncGenerator[bytes, None]:
    """Yields the blob's bytes. The last part comes only if they all have the recorded hash."""
    size, blob, digest = found.entry.size, found.entry.blob, hashlib.sha256()
    assert blob is not None
    name = store.blob_name(found.key.full, blob.id)
    for start in range(0, size, PART_BYTES):
        part = await store.blobs.get(name, blob.etag, start, min(PART_BYTES, size - start))
        digest.update(part)
        if start + len(part) == size and blob.sha256 not in (None, digest.hexdigest()):
            await follow_blob(store, found.key, blob.id, hashes={blob.etag: digest.hexdigest()})
            raise BlobChanged
        yield part
