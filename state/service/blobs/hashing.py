"""SHA-256, without holding up other requests."""

from __future__ import annotations

import asyncio
import hashlib
from typing import Any

from state.ports import BlobInfo, Blobs
from state.service.runtime.memory import RoomToRead
from taskstate.protocol import limits

_READ_BYTES = 4 * limits.MIB


async def hash_of_bytes(data: bytes) -> str:
    digest = hashlib.sha256()
    await _update(digest, data)
    return digest.hexdigest()


async def hash_of_blob(blobs: Blobs, info: BlobInfo) -> str:
    """Reads the blob in parts and returns its SHA-256. Raises `BlobChanged`."""
    digest = hashlib.sha256()
    for start in range(0, info.size, _READ_BYTES):
        async with RoomToRead(length := min(_READ_BYTES, info.size - start)):
            await _update(digest, await blobs.get(info.name, info.etag, start, length))
    return digest.hexdigest()


async def _update(digest: Any, data: bytes) -> None:
    if len(data) <= limits.MIB:  # hashing this little is quicker than a change of thread
        digest.update(data)
    else:
        await asyncio.to_thread(digest.update, data)
