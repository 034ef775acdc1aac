"""The files that the blocking client's `open` gives: ordinary `io` objects, which any library takes."""

from __future__ import annotations

import io
import os
import threading
import warnings
from collections import deque
from collections.abc import Awaitable
from typing import Any, Self

from taskstate.client.files.async_streams import AsyncReader, AsyncTextWriter, AsyncWriter, TextOptions
from taskstate.client.results import Entry
from taskstate.client.runtime.runtimes import run_now


class _RawReader(io.RawIOBase):
    def __init__(self, reader: AsyncReader) -> None:
        self._reader = reader

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return run_now(self._reader.seek(offset, whence))

    def tell(self) -> int:
        return self._reader.tell()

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
        self._writing, self._ending = threading.RLock(), threading.RLock()
        self._takes_writes = True
        self._wrapper_dropped = False
        self._queued: deque[Any] = deque()
        """The write that is under way, then those that interrupted it: a signal handler's, or a line of a log."""

    @property
    def entry(self) -> Entry | None:
        return self._writer.entry

    @property
    def closed(self) -> bool:
        return self._writer.closed

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if self._writer.inherited:  # which is refused; the locks may have been copied while they were held
            return run_now(self._writer.write(data))
        with self._writing:
            if not self._takes_writes:
                raise ValueError("I/O operation on closed file.")
            if self._queued:
                self._queued.append(data if isinstance(data, str) else bytes(data))
                return len(self._queued[-1])
            try:
                self._queued.append(data)
                size = run_now(self._writer.write(data))
                self._queued.popleft()
                while self._queued:
                    run_now(self._writer.write(self._queued[0]))
                    self._queued.popleft()
            except BaseException:
                self._queued.clear()
                raise
            return size

    def close(self) -> None:
        if self._wrapper_dropped:
            self._wrapper_dropped = False
        else:
            self._end(self._writer.close())

    def _dealloc_warn(self, _wrapper: object) -> None:
        """A `TextIOWrapper` that was dropped calls this before it closes its file, which would save half of it."""
        self._wrapper_dropped = True

    def abort(self) -> None:
        """Discards what was written, and leaves the entry as it was."""
        self._end(self._writer.abort())

    def __enter__(self) -> Self:
        run_now(self._writer.__aenter__())
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._end(self._writer.__aexit__(failure))

    def _end(self, step: Awaitable[None]) -> None:
        if self._writer.inherited:
            return run_now(step)
        # The step runs without `_writing`, because the threads that send the last blocks may log into this very file.
        with self._writing:
            self._takes_writes = False
        with self._ending:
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
