"""A blob container that is opened by the first call that needs it."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from state.adapters.azure.errors import BLOB, TRANSFER_SECONDS, calling
from state.ports import BlobInfo, Blobs


class DeferredBlobs:
    """So a new instance answers for values and tasks without loading the Blob SDK, or waiting for Blob Storage."""

    def __init__(self, make: Callable[[], Blobs]) -> None:
        self._make = make
        self._blobs: Blobs | None = None

    async def open(self) -> None:
        pass

    async def list(self) -> AsyncIterator[BlobInfo]:
        async for info in (await self._opened()).list():
            yield info

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        async def open_and_call(*arguments: Any, **options: Any) -> Any:
            # Opening counts against a write's time: see times.BLOB_WRITE.
            async with calling(BLOB, TRANSFER_SECONDS):
                return await getattr(await self._opened(), method)(*arguments, **options)

        return open_and_call if self._blobs is None else getattr(self._blobs, method)

    async def _opened(self) -> Blobs:
        if self._blobs is None:
            blobs = self._make()
            await blobs.open()
            self._blobs = blobs
        return self._blobs
