"""The files that the blocking client's `open` gives: ordinary `io` objects, which any library takes."""

from __future__ import annotations

import io
import os
import threading
import warnings
from collections.abc import Awaitable
from contextlib import nullcontext
from typing import Any, Self, TypeVar

from taskstate.client.async_streams import AsyncReader, AsyncTextWriter, AsyncWriter, TextOptions
from taskstate.client.results import Entry
from taskstate.client.runtimes import run_now

T = TypeVar("T")


class _RawReader(io.RawIOBase):
    def __init__(self, reader: AsyncReader) -> None:
        self._reader = reader

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return run_now(self._reader.seek(offset, whence))

    def readinto(self, buffer: Any) -> int:
        data = run_now(self._reader.read(len(buffer)))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return run_now(self._reader.read())


class Reader(io.BufferedReader):
    """One version of a file. `entry` describes it."""

    mode = "rb"

    def __init__(self, reader: AsyncReader) -> None:
        super().__init__(_RawReader(reader), io.DEFAULT_BUFFER_SIZE)
        self.entry, self.size = reader.entry, reader.size


class TextReader(io.TextIOWrapper):
    mode = "r"

    def __init__(self, binary: Reader, options: TextOptions) -> None:
        super().__init__(binary, options.encoding, options.errors, options.newline)
        self.entry = binary.entry


class _Writing:
    """Streams to storage. `close` saves the file, and `entry` is then its entry."""

    def __init__(self, writer: AsyncWriter | AsyncTextWriter) -> None:
        self._writer = writer
        self._lock = threading.RLock()

    @property
    def entry(self) -> Entry | None:
        return self._writer.entry

    @property
    def closed(self) -> bool:
        return self._writer.closed

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return self._in_turn(self._writer.write(data))

    def close(self) -> None:
        self._in_turn(self._writer.close())

    def abort(self) -> None:
        """Discards what was written, and leaves the entry as it was."""
        self._in_turn(self._writer.abort())

    def __enter__(self) -> Self:
        self._in_turn(self._writer.__aenter__())
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._in_turn(self._writer.__aexit__(failure))

    def _in_turn(self, step: Awaitable[T]) -> T:
        """Threads may share a file. A forked child may have inherited the lock while it was held."""
        with nullcontext() if self._writer.inherited else self._lock:
            return run_now(step)

    def __del__(self) -> None:
        """`io` would close the file here, and so save half of it."""
        if not self.closed and not self._writer.inherited:
            warnings.warn("A taskstate file was never closed, so it was not saved.", RuntimeWarning, stacklevel=2)


class Writer(_Writing, io.BufferedIOBase):
    mode = "wb"
    _writer: AsyncWriter

    def tell(self) -> int:
        return self._writer.tell()


class TextWriter(_Writing, io.TextIOBase):
    mode = "w"
    _writer: AsyncTextWriter

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self._writer.encoding
