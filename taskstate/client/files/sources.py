"""What `upload` takes, as pieces of bytes."""

from __future__ import annotations

import inspect
import io
import mimetypes
import os
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Protocol

from taskstate.client.files.paths import Descriptor
from taskstate.client.runtime.runtimes import Runtime
from taskstate.protocol import limits
from taskstate.protocol.errors import InvalidRequest

_READ_BYTES = 8 * limits.MIB
_GATHERED_BYTES = limits.MIB
_AT_ITS_END = "The stream is already at its end, so the file would be empty. Call seek(0) first."
_USED_UP = "The iterator is used up, so the file would be empty. Make it anew, or pass b'' to save an empty file."


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


Bytes = bytes | bytearray | memoryview
Source = str | os.PathLike[str] | Bytes | Readable | Iterable[Bytes] | AsyncIterable[Bytes]


def guessed_type(source: Source) -> str | None:
    if not isinstance(source, str | os.PathLike):
        return None
    guessed, compression = mimetypes.guess_type(os.fsdecode(source))
    return None if compression else guessed


@contextmanager
def opened(source: Source, runtime: Runtime) -> Iterator[tuple[AsyncIterator[memoryview], int | None]]:
    """The pieces, and their total size if it is known."""
    if isinstance(source, str | os.PathLike):
        descriptor = Descriptor.named_by(path := checked_path(source))
        with descriptor.open("rb") if descriptor else open(path, "rb") as file:
            yield _offloaded(_read(file), runtime), None if descriptor else os.fstat(file.fileno()).st_size or None
    elif isinstance(source, Bytes):
        yield _whole(byte_view(source)), memoryview(source).nbytes
    elif inspect.iscoroutinefunction(getattr(source, "read", None)):
        yield _read_async(source), None
    elif isinstance(source, AsyncIterable):
        yield _iterated_async(source), None
    elif hasattr(source, "read"):
        yield _offloaded(_read(source), runtime), None
    elif isinstance(source, Iterable):
        yield _offloaded(_iterated(source), runtime), None
    else:
        kind = type(source).__name__
        raise InvalidRequest(f"An upload takes a path, bytes, a binary stream or an iterable of bytes, not {kind}.")


def rewinder(source: Source) -> Callable[[], object] | None:
    """A function after which the source gives the same bytes again, or None if it can be read only once."""
    if isinstance(source, io.IOBase) and not source.closed and source.seekable():
        return partial(source.seek, source.tell())
    if isinstance(source, str | os.PathLike):
        starts_afresh = os.path.isfile(path := checked_path(source)) and Descriptor.named_by(path) is None
    else:
        starts_afresh = isinstance(source, Sequence)  # as bytes are
    return (lambda: None) if starts_afresh else None


def checked_path(path: str | os.PathLike[str]) -> str:
    text = os.fsdecode(path)
    with suppress(UnicodeError):
        if b"\0" not in os.fsencode(text):
            return text
    raise InvalidRequest("A str names a file, and this one cannot be a path. To upload text, encode it.")


def byte_view(piece: Any) -> memoryview:
    try:
        view = memoryview(piece)
    except TypeError:
        hint = " Open it in binary mode, or encode the text." if isinstance(piece, str) else ""
        raise InvalidRequest(f"A file is made of bytes, not of {type(piece).__name__}.{hint}") from None
    return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())


def _read(stream: Any) -> Iterator[bytes]:
    if getattr(stream, "closed", False):
        raise InvalidRequest("The stream is closed.")
    try:
        piece = stream.read(_READ_BYTES)
    except io.UnsupportedOperation:
        raise InvalidRequest("The stream is not open for reading.") from None
    if piece == b"" and _position(stream):
        raise InvalidRequest(_AT_ITS_END)
    while piece != b"":  # a pipe gives what it has, so only an empty read is the end
        yield piece
        piece = stream.read(_READ_BYTES)


async def _read_async(stream: Any) -> AsyncIterator[memoryview]:
    piece = await stream.read(_READ_BYTES)
    if piece == b"" and (await position if inspect.isawaitable(position := _position(stream)) else position):
        raise InvalidRequest(_AT_ITS_END)
    while piece != b"":
        yield byte_view(piece)
        piece = await stream.read(_READ_BYTES)


def _iterated(source: Iterable[Bytes]) -> Iterator[Bytes]:
    needs_piece = _may_be_used_up(source)
    for piece in source:
        needs_piece = False
        yield piece
    if needs_piece:
        raise InvalidRequest(_USED_UP)


async def _iterated_async(source: AsyncIterable[Bytes]) -> AsyncIterator[memoryview]:
    needs_piece = _may_be_used_up(source)
    async for piece in source:
        needs_piece = False
        yield byte_view(piece)
    if needs_piece:
        raise InvalidRequest(_USED_UP)


def _may_be_used_up(source: object) -> bool:
    """A collection starts afresh each time, and a generator shows whether it has ended. Other iterators do not."""
    if inspect.isgenerator(source):
        return inspect.getgeneratorstate(source) != inspect.GEN_CREATED
    if inspect.isasyncgen(source):
        return source.ag_frame is None
    return isinstance(source, Iterator | AsyncIterator)


def _position(stream: Any) -> Any:
    with suppress(AttributeError, OSError):  # a pipe has none
        return stream.tell()
    return 0


async def _whole(data: memoryview) -> AsyncIterator[memoryview]:
    yield data


async def _offloaded(pieces: Iterator[Any], runtime: Runtime) -> AsyncIterator[memoryview]:
    """Gathers small pieces, so that an iterable of lines does not cost a change of thread for each."""

    def gather() -> memoryview:
        gathered = bytearray()
        for piece in map(byte_view, pieces):
            if not gathered and len(piece) >= _GATHERED_BYTES:
                return piece
            gathered += piece
            if len(gathered) >= _GATHERED_BYTES:
                break
        return memoryview(gathered)

    while data := await runtime.offload(gather):
        yield data
