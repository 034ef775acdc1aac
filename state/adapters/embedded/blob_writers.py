"""Writes whole blobs on threads. Small ones that have to wait for a thread share the next, and their folder's sync."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence

from state.ports import BlobInfo, NewBlob
from taskstate.protocol import limits

_THREADS = 4
_BATCH_BLOBS = 16
"""A batch's files are synced one after another, so a longer one would keep its first writer waiting."""
_SMALL_BYTES = 64 * limits.KIB
"""A larger write has a thread of its own, so that it neither delays the small ones nor fails them on a full disk."""


class BlobWriters:
    def __init__(self, write: Callable[[Sequence[NewBlob]], list[BlobInfo]]) -> None:
        self._write = write
        self._threads = asyncio.Semaphore(_THREADS)
        self._waiting: tuple[list[NewBlob], asyncio.Task[list[BlobInfo]]] | None = None
        """The batch that still takes blobs, and the task that will write it."""

    async def write(self, blobs: Sequence[NewBlob]) -> list[BlobInfo]:
        if sum(len(blob.data) for blob in blobs) > _SMALL_BYTES:
            return await asyncio.to_thread(self._write, blobs)
        if not self._threads.locked():
            return await self._in_turn(blobs)
        if self._waiting is None or len(self._waiting[0]) >= _BATCH_BLOBS:
            batch: list[NewBlob] = []
            self._waiting = batch, asyncio.create_task(self._in_turn(batch))
        batch, writing = self._waiting
        start = len(batch)
        batch += blobs
        return (await asyncio.shield(writing))[start : start + len(blobs)]

    async def _in_turn(self, blobs: Sequence[NewBlob]) -> list[BlobInfo]:
        async with self._threads:
            if self._waiting is not None and self._waiting[0] is blobs:
                self._waiting = None
            return await asyncio.to_thread(self._write, blobs)
