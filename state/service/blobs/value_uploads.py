"""Checks a value that a caller has sent straight to storage, before the write that names it commits."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

from state.model.blobs.stages import Blob
from state.model.records import EMPTY
from state.model.writes.operations import Content, Operation, Staged, Uploaded, uploaded_by
from state.ports import BlobChanged, BlobInfo
from state.service.blobs.deleting import Slots, abandon
from state.service.runtime.memory import RoomToRead
from state.service.runtime.time_slices import in_time_slices
from state.service.stores.store import Store
from taskstate.protocol import limits
from taskstate.protocol.errors import InvalidRequest, UploadIncomplete
from taskstate.protocol.jsonstream import StreamCheck
from taskstate.protocol.jsontext import trimmed
from taskstate.protocol.keys import Key

PART_BYTES = limits.MIB
"""How much of a value that is too large to load is read at a time."""


async def checked(store: Store, key: Key, uploaded: Uploaded) -> Content | Staged | None:
    """Returns the value as it is to be saved, or None if its upload has ended and the rules must look again."""
    try:
        if (info := await store.blobs.stat(store.blob_name(key.full, uploaded.upload_id))) is None:
            raise BlobChanged
        return await _read_through(store, info, uploaded)
    except BlobChanged:
        record = await store.records.get(store.partition(key), key.full) or EMPTY
        if record.find_pending(uploaded.upload_id) is None:
            return None
        raise UploadIncomplete(
            "The upload's URL has had no Put Blob or Put Block List yet. Send the bytes first."
        ) from None
    except (InvalidRequest, UploadIncomplete):
        await abandon(store, key, (uploaded.upload_id,), still_writable=True)
        raise


async def end_unused(store: Store, operations: Sequence[Operation], slots: Slots) -> None:
    """Deletes the uploads that a write named and did not save, because it was refused or was a repeat."""
    for operation in operations:
        if (uploaded := uploaded_by(operation)) is not None and (slot := slots.get(operation.key.full)) is not None:
            pending = (slot.record or EMPTY).find_pending(uploaded.upload_id)
            if pending is not None and pending.is_value_upload:
                await abandon(store, operation.key, (pending.id,), still_writable=True)


async def _read_through(store: Store, info: BlobInfo, uploaded: Uploaded) -> Content | Staged:
    if info.size != uploaded.size:
        raise _differs(info)
    check, digest, small = StreamCheck(), hashlib.sha256(), None
    for start in range(0, info.size, PART_BYTES):
        async with RoomToRead(length := min(PART_BYTES, info.size - start)):
            part = await store.blobs.get(info.name, info.etag, start, length)
            digest.update(part)
            await in_time_slices(check.add(part))
            small = part if info.size <= limits.INLINE_VALUE_BYTES else None
            del part  # or it would stay in memory while the next one waits for room
    if uploaded.sha256 not in (None, digest.hexdigest()):
        raise _differs(info)
    check.end()
    if small:
        return Content(trimmed(small))
    return Staged(Blob(uploaded.upload_id, info.etag, digest.hexdigest()), info.size, None)


def _differs(info: BlobInfo) -> UploadIncomplete:
    return UploadIncomplete(
        f"The {info.size:,} bytes that arrived do not have the declared size or sha256, so nothing was written. "
        "Begin another upload."
    )
