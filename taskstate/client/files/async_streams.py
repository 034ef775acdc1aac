"""The files that the asynchronous client's `open` gives. The blocking client wraps the binary ones."""

from __future__ import annotations

import codecs
import errno
import io
import os
import re
import sys
from collections.abc import Awaitable, Callable, Coroutine, Generator
from typing import Any, Generic, Self, TypeVar

from msgspec import Struct

from taskstate.client.files.file_version import FileVersion
from taskstate.client.files.sources import Bytes, byte_view
from taskstate.client.files.uploading import BLOCK_BYTES, Uploader
from taskstate.client.results import Entry
from taskstate.client.runtime import lazy_asyncio as asyncio
from taskstate.protocol import limits
from taskstate.protocol.errors import InvalidRequest, quoted

LEAST_FETCH_BYTES = 64 * limits.KIB


class TextOptions(Struct, frozen=True):
    encoding: str
    errors: str
    newline: str | None

    @property
    def charset(self) -> str:
        return codecs.lookup(self.encoding).name.removesuffix("-sig")


def parse_mode(
    mode: str, encoding: str | None, errors: str | None, newline: str | None
) -> tuple[str, TextOptions | None]:
    """Returns r, w or x, and for a text mode its options."""
    if mode not in [action + kind for action in "rwx" for kind in ("", "b", "t")]:
        raise InvalidRequest(f"The mode is r, w or x, then b or t; not {quoted(mode)}. A file is only written whole.")
    if mode.endswith("b"):
        if (encoding, errors, newline) != (None, None, None):
            raise InvalidRequest("A binary mode takes no encoding, errors or newline.")
        return mode[0], None
    options = TextOptions(encoding or "utf-8", errors or "strict", newline)
    try:
        io.TextIOWrapper(io.BytesIO(), options.encoding, options.errors, options.newline)
    except (LookupError, TypeError, ValueError) as error:
        raise InvalidRequest(f"The file cannot be opened as text: {error}.") from None
    return mode[0], options


class _AsyncFile:
    closed = False

    async def close(self) -> None:
        self.closed = True

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        await self.close()

    def _require_open(self) -> None:
        if self.closed:
            raise ValueError("I/O operation on closed file.")


F = TypeVar("F", bound=_AsyncFile)


class Opening(Generic[F]):
    """The result of `open`, which gives its file to `await` and to `async with` alike."""

    def __init__(self, open_file: Callable[[], Awaitable[F]]) -> None:
        self._open_file = open_file

    def __await__(self) -> Generator[Any, None, F]:
        return self._open_file().__await__()

    async def __aenter__(self) -> F:
        self._file = await self._open_file()
        return await self._file.__aenter__()

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        await self._file.__aexit__(failure)


class AsyncReader(_AsyncFile):
    """Fetches the ranges that are read, and reads further ahead the longer the reading goes on in order."""

    def __init__(self, version: FileVersion) -> None:
        self.entry, self.size = version.entry, version.size
        self._version = version
        self._position = 0
        self._buffer = b""
        self._buffer_start = 0
        self._fetch_bytes = LEAST_FETCH_BYTES // 2
        self._fetching = False

    def tell(self) -> int:
        return self._position

    async def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._require_open()
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}.get(whence)
        if origin is None or origin + offset < 0:
            raise OSError(
                errno.EINVAL, "A seek goes to a position of 0 or more, from the start, the position or the end"
            )
        self._position = origin + offset
        return self._position

    async def read(self, size: int | None = -1) -> bytes:
        self._require_open()
        start = self._position
        end = self.size if size is None or size < 0 else min(self.size, start + size)
        if start >= end:
            return b""
        data = self._buffered(start, end)
        if (missing := start + len(data)) < end:
            await self._fill(missing, end)
            data += self._buffered(missing, end)
        if len(self._buffer) > BLOCK_BYTES:  # one large read must not stay in memory
            self._buffer, self._buffer_start = self._buffered(end, self.size), end
        self._position = end
        return data

    async def readline(self) -> bytes:
        self._require_open()
        parts: list[bytes] = []
        while self._position < self.size and not (parts and parts[-1].endswith(b"\n")):
            if not self._buffered(self._position, self._position + 1):
                await self._fill(self._position, self._position + 1)
            offset = self._position - self._buffer_start
            parts.append(await self.read((self._buffer.find(b"\n", offset) + 1 or len(self._buffer)) - offset))
        return b"".join(parts)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if line := await self.readline():
            return line
        raise StopAsyncIteration

    def _require_open(self) -> None:
        super()._require_open()
        if self._fetching:  # both would get the same bytes
            raise InvalidRequest("Another task is reading this file, which has one position. Open one for each task.")

    def _buffered(self, start: int, end: int) -> bytes:
        offset = start - self._buffer_start
        return self._buffer[offset : offset + end - start] if offset >= 0 else b""

    async def _fill(self, start: int, end: int) -> None:
        parts: list[bytes] = []

        async def keep(data: bytes) -> None:
            parts.append(data)

        in_order = start == self._buffer_start + len(self._buffer)
        self._fetch_bytes = min(2 * self._fetch_bytes, BLOCK_BYTES) if in_order else LEAST_FETCH_BYTES
        # `io` splits a large read in two, and the margin keeps the second part from being a request of its own.
        end = max(end + io.DEFAULT_BUFFER_SIZE, start + self._fetch_bytes)
        self._fetching = True
        try:
            await self._version.read(start, min(self.size, end), keep)
        finally:
            self._fetching = False
        self._buffer, self._buffer_start = b"".join(parts), start


class AsyncWriter(_AsyncFile):
    """Streams to storage. `close` saves the file, and `entry` is then its entry."""

    def __init__(self, uploader: Uploader) -> None:
        self.entry: Entry | None = None
        self._process = os.getpid()
        self._uploader = uploader
        self._in_block = self._ended = False
        self._failure: BaseException | None = None
        self._writing = asyncio.Lock()
        """Held during a write, which pauses at the end of each block. Another write must not get between its parts."""
        self._unawaited = 0
        """Writes that were called and have not begun. A library such as pickle never awaits its own."""

    @property
    def inherited(self) -> bool:
        """Whether this is a forked child, which must neither save half of its parent's file nor discard it."""
        return os.getpid() != self._process

    def tell(self) -> int:
        return self._uploader.size

    def write(self, data: Bytes) -> Coroutine[Any, Any, int]:
        self._unawaited += 1
        return self._write(data)

    async def _write(self, data: Bytes) -> int:
        self._unawaited -= 1
        self._require_no_failure()
        self._require_open()
        if self.inherited:
            raise InvalidRequest("Only the process that opened a file can write it. Open another in this one.")
        view = byte_view(data)
        async with self._writing:
            self._require_no_failure()
            if self._ended:  # it was aborted while this write waited
                self._require_open()
            await self._or_abort(self._uploader.write(view))
        return len(view)

    async def close(self) -> None:
        """Inside a `with` block, saving waits for the block's end: a wrapper closes its file on an exception too."""
        self.closed = True
        if self._in_block or self.inherited:
            return
        async with self._writing:
            self._require_no_failure()
            if not self._ended:
                self.entry = await self._or_abort(self._finish())
                self._ended = True

    async def abort(self) -> None:
        """Discards what was written, and leaves the entry as it was."""
        ended, self._ended, self.closed, self._failure = self._ended, True, True, None
        if not ended and not self.inherited:
            await self._uploader.abort()

    async def __aenter__(self) -> Self:
        self._in_block = True
        return self

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._in_block, unsaved = False, not (self._ended or self.inherited)
        await (self.close() if failure is None else self.abort())
        if failure is GeneratorExit and unsaved:  # Python swallows this one, so nobody would learn of the loss
            raise InvalidRequest(
                "The file was not saved, because the generator that wrote it was closed before its end."
            )

    async def _finish(self) -> Entry:
        if self._unawaited:
            raise InvalidRequest(
                "A write to this file was never awaited, so the file was not saved. "
                "A library that takes an ordinary file needs one from StateClient, or an io.BytesIO."
            )
        return await self._uploader.finish()

    async def _or_abort(self, step: Awaitable[Any]) -> Any:
        try:
            return await step
        except BaseException as failure:
            await self.abort()
            self._failure = failure
            raise

    def _require_no_failure(self) -> None:
        """Raises an earlier write's error again, so that a caller who swallowed it cannot take the file for saved."""
        if self._failure is not None:
            raise self._failure


class AsyncTextReader(_AsyncFile):
    def __init__(self, binary: AsyncReader, options: TextOptions) -> None:
        self.entry = binary.entry
        self._binary = binary
        decoder: Any = codecs.getincrementaldecoder(options.encoding)(options.errors)
        # This one also holds back a last \r until it knows whether \n follows.
        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=options.newline is None)
        self._line_end = re.compile(options.newline or "\r\n?|\n")
        self._text, self._offset = "", 0

    async def read(self, size: int | None = -1) -> str:
        self._require_open()
        missing = sys.maxsize if size is None or size < 0 else size
        parts = [self._take(self._offset + missing)]
        while (missing := missing - len(parts[-1])) and await self._decode_more():
            parts.append(self._take(missing))
        return "".join(parts)

    async def readline(self) -> str:
        self._require_open()
        parts = []
        while True:
            end = self._line_end.search(self._text, self._offset)
            parts.append(self._take(end.end() if end else len(self._text)))
            if end or not await self._decode_more():
                return "".join(parts)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        if line := await self.readline():
            return line
        raise StopAsyncIteration

    def _take(self, end: int) -> str:
        taken = self._text[self._offset : end]
        self._offset += len(taken)
        return taken

    async def _decode_more(self) -> bool:
        data = await self._binary.read(LEAST_FETCH_BYTES)
        self._text, self._offset = self._decoder.decode(data, final=not data), 0
        return bool(data or self._text)


class AsyncTextWriter(_AsyncFile):
    def __init__(self, binary: AsyncWriter, options: TextOptions) -> None:
        self._binary = binary
        self.encoding = options.encoding
        self._encoder = codecs.getincrementalencoder(options.encoding)(options.errors)
        self._newline = options.newline or "\n"

    @property
    def entry(self) -> Entry | None:
        return self._binary.entry

    @property
    def inherited(self) -> bool:
        return self._binary.inherited

    def write(self, text: str) -> Coroutine[Any, Any, int]:
        if not isinstance(text, str):
            raise InvalidRequest(f"A file in a text mode takes str, not {type(text).__name__}.")
        writing = self._binary.write(self._encoder.encode(text.replace("\n", self._newline)))

        async def characters() -> int:
            await writing
            return len(text)

        return characters()

    async def close(self) -> None:
        self.closed = True
        await self._binary.close()

    async def abort(self) -> None:
        self.closed = True
        await self._binary.abort()

    async def __aenter__(self) -> Self:
        await self._binary.__aenter__()
        return self

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.closed = True
        await self._binary.__aexit__(failure)
