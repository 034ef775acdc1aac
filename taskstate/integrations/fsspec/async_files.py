"""What `open_async` gives: a blocking file whose methods run on threads."""

from __future__ import annotations

import asyncio
from typing import Any, Self

from fsspec.asyn import AbstractAsyncStreamedFile

from taskstate import InvalidRequest
from taskstate.integrations.fsspec.closing import Opened, not_saved
from taskstate.integrations.fsspec.reading import ReadFile
from taskstate.integrations.fsspec.writing import WriteFile


class AsyncReadFile(AbstractAsyncStreamedFile):
    def __init__(self, file: ReadFile) -> None:
        self._file, self.entry, self.details = file, file.entry, file.details
        super().__init__(file.fs, file.path, "rb", cache_type="none")

    async def _fetch_range(self, start: int, end: int) -> bytes:
        return await asyncio.to_thread(self._file.read_range, start, end)

    async def close(self) -> None:
        await super().close()
        self._file.close()

    def __del__(self) -> None:
        """fsspec would call `close`, and not await it."""


class AsyncWriteFile:
    """It ends like a `WriteFile`. Whether it is whole is decided here, since no other thread sees the exception."""

    def __init__(self, file: WriteFile) -> None:
        self._file, self._opened = file, Opened()
        self._in_order = asyncio.Lock()
        self._whole = True
        """False from the start of a write to its end, and so for good if the write is cancelled or fails."""

    def __getattr__(self, name: str) -> Any:
        if name not in ("closed", "entry", "fs", "full_name", "mode", "path", "tell"):
            raise AttributeError(name)
        return getattr(self._file, name)

    async def write(self, data: Any) -> int:
        async with self._in_order:
            whole, self._whole = self._whole, False
            size = await asyncio.to_thread(self._file.write, data)
            self._whole = whole
        return size

    async def flush(self, force: bool = False) -> None:
        """Nothing is visible before the file is closed."""

    async def close(self) -> None:
        if self.closed:
            return
        if (interruption := self._opened.interruption()) is not None:
            await self.discard()
            raise not_saved(self.full_name, interruption)
        await self._commit()

    async def discard(self) -> None:
        await asyncio.to_thread(self._file.discard)

    async def _commit(self) -> None:
        async with self._in_order:
            if not (self._whole or self.closed):
                await self.discard()
                raise InvalidRequest(f"{self.full_name} was not saved, because a write to it did not end.")
            await asyncio.to_thread(self._file.commit)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, failure: BaseException | None, __: object) -> None:
        if failure is None:
            await self._commit()
        else:
            await asyncio.to_thread(self._file.__exit__, type(failure), failure)
