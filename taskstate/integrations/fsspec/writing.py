"""A file that is open for writing. It is saved whole when it is closed, or not at all."""

from __future__ import annotations

import codecs
import io
import warnings
from collections.abc import Callable
from typing import Any, Self

from fsspec import AbstractFileSystem
from fsspec.compression import compr
from fsspec.spec import AbstractBufferedFile

from taskstate import Entry, PreconditionFailed, Writer
from taskstate.integrations.fsspec import errors
from taskstate.integrations.fsspec.appending import Appender
from taskstate.integrations.fsspec.closing import Opened, not_saved


class WriteFile(AbstractBufferedFile):
    """Hands its bytes to `writer`, which buffers them, and whose `with` block it holds open until the end."""

    closed: bool

    def __init__(
        self,
        fs: AbstractFileSystem,
        path: str,
        mode: str,
        writer: Writer | Appender,
        block_size: int | None,
        compression: str | None,
        position: int,
    ) -> None:
        self._writer = writer.__enter__()
        # The compressor is inside this file, because some of fsspec's never close the file that they wrap.
        self._stream = self._writer if compression is None else compr[compression](self._writer, mode="w")
        self.on_saved: list[Callable[[], object]] = []
        self._opened = Opened()
        self._in_block = self._ended = self._wrapper_dropped = False
        super().__init__(fs, path, mode, block_size)
        self.loc = position

    @property
    def entry(self) -> Entry | None:
        return self._writer.entry

    def write(self, data: Any) -> int:
        if self.closed:
            raise ValueError("I/O operation on closed file.")
        size = memoryview(data).nbytes
        self._stream.write(data)
        self.loc += size
        return size

    def seekable(self) -> bool:
        """`seek` is refused. But `TextIOWrapper` places a byte order mark by `tell`, and only asks a seekable file."""
        return True

    def flush(self, force: bool = False) -> None:
        """Nothing is visible before the file is closed."""

    def close(self) -> None:
        if self._wrapper_dropped:
            self._wrapper_dropped = False
            return
        was_closed, self.closed = self.closed, True
        if was_closed or self._in_block:
            return
        if (interruption := self._opened.interruption()) is not None:
            self.discard()
            raise not_saved(self.full_name, interruption)
        self.commit()

    def _dealloc_warn(self, _wrapper: object) -> None:
        """A `TextIOWrapper` that was dropped calls this before it closes its file, which would save half of it."""
        self._wrapper_dropped = True

    def commit(self) -> None:
        if self._ended:
            return
        try:
            self._stream.close()
        except BaseException:
            self.discard()
            raise
        self.closed = self._ended = True
        try:
            self._writer.__exit__(None)
        except PreconditionFailed:
            if self.mode != "xb":
                raise
            raise errors.already_exists(self.path) from None
        for callback in self.on_saved:
            callback()

    def discard(self) -> None:
        ended, self.closed, self._ended = self._ended, True, True
        if not ended:
            try:
                self._stream.close()
            finally:
                self._writer.__exit__(BaseException)

    abort = discard

    def __enter__(self) -> Self:
        self._in_block = True
        return self

    def __exit__(self, _: object, failure: BaseException | None, __: object = None) -> None:
        if failure is None:
            self.commit()
        elif not self._ended:
            self.discard()
            if isinstance(failure, GeneratorExit):
                raise not_saved(self.full_name, failure)

    def __hash__(self) -> int:
        """fsspec's own would look the file up, in any mode but `w`."""
        return id(self)

    def __del__(self) -> None:
        """fsspec would close the file here, and so save half of it. The client's `Writer` gives its own warning."""
        if not self.closed and isinstance(self._writer, Appender):
            warnings.warn("A taskstate file was never closed, so it was not saved.", RuntimeWarning, stacklevel=2)


class TextWriteFile(io.TextIOBase):
    """Text for a `WriteFile`. A `TextIOWrapper` would not tell the file how its block ended."""

    def __init__(self, file: WriteFile, encoding: str, errors: str | None, newline: str | None) -> None:
        self._file = file
        self.mode = file.mode.removesuffix("b")
        self._encoding, self._newline = encoding, newline or "\n"
        self._encoder = codecs.getincrementalencoder(encoding)(errors or "strict")
        if file.tell():
            self._encoder.setstate(0)  # the file already has its mark

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self._encoding

    @property
    def closed(self) -> bool:
        return self._file.closed

    @property
    def entry(self) -> Entry | None:
        return self._file.entry

    def writable(self) -> bool:
        return True

    def write(self, text: str) -> int:
        self._file.write(self._encoder.encode(text.replace("\n", self._newline)))
        return len(text)

    def close(self) -> None:
        self._file.close()

    def abort(self) -> None:
        self._file.discard()

    def __enter__(self) -> Self:
        self._file.__enter__()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._file.__exit__(*failure)

    def __del__(self) -> None:
        """`io` would close the file here, and so save half of it."""
