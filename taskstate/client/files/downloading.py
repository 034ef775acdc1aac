"""Downloads of a whole file, to a path or a stream. Always verified."""

from __future__ import annotations

import errno
import io
import os
import secrets
import shutil
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import BinaryIO, Protocol

from taskstate.client.files.file_version import FileVersion
from taskstate.client.files.paths import Descriptor, names_folder
from taskstate.client.files.sources import checked_path
from taskstate.client.files.uploading import BLOCK_BYTES, Progress
from taskstate.client.http.session import Session
from taskstate.client.results import Entry
from taskstate.client.runtime.runtimes import Runtime
from taskstate.protocol.errors import InvalidRequest


class Writable(Protocol):
    def write(self, data: bytes, /) -> object: ...


Target = str | os.PathLike[str] | Writable


async def download(session: Session, path: str, target: Target, progress: Progress | None) -> Entry:
    async with _opened(target, session.runtime) as stream:
        version = await FileVersion.current(session, path, BLOCK_BYTES - 1)
        received = 0

        def write(data: bytes) -> None:
            # An unbuffered stream may take only a part.
            while isinstance(written := stream.write(data), int) and written < len(data):
                data = data[written:]

        async def deliver(data: bytes) -> None:
            nonlocal received
            await session.runtime.offload(lambda: write(data))
            received += len(data)
            if progress is not None:
                progress(received, version.size)

        await version.read(0, version.size, deliver)
    return version.entry


@asynccontextmanager
async def _opened(target: Target, runtime: Runtime) -> AsyncIterator[Writable]:
    """A path gets its content by one rename, once all of it is verified and on disk."""
    if not isinstance(target, str | os.PathLike):
        if isinstance(target, io.TextIOBase) or not hasattr(target, "write"):
            raise InvalidRequest(f"A download goes to a path or a binary stream, not to {type(target).__name__}.")
        if isinstance(target, io.IOBase) and (target.closed or not target.writable()):
            raise InvalidRequest("The stream is not open for writing.")
        yield target
        return
    path = checked_path(target)
    if (stream := await runtime.offload(lambda: _in_place(path))) is not None:
        with stream:
            yield stream
        return
    final = await runtime.offload(lambda: _final(path))
    draft = os.path.join(os.path.dirname(final), f".taskstate-{secrets.token_hex(6)}.part")
    try:
        with await runtime.offload(lambda: _create(draft)) as file:
            with suppress(FileNotFoundError):
                await runtime.offload(lambda: shutil.copymode(final, draft))
            yield _WriteBehind(file)
            file.flush()
            await runtime.offload(lambda: os.fsync(file.fileno()))
        await runtime.offload(lambda: os.replace(draft, final))
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise


class _WriteBehind:
    """A file whose bytes go to the disk during the download, so that the final sync has little left to wait for."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(self, data: bytes) -> None:
        self._file.write(data)
        if sys.platform == "linux":  # where this advice starts the writing, and does not wait for it
            os.posix_fadvise(self._file.fileno(), self._file.tell() - len(data), len(data), os.POSIX_FADV_DONTNEED)


def _in_place(path: str) -> BinaryIO | None:
    """Opens a descriptor, a pipe or a device, which are written to and never replaced. Returns None for a file."""
    if (descriptor := Descriptor.named_by(path)) is not None:
        return descriptor.open("wb")
    if names_folder(path):
        raise IsADirectoryError(errno.EISDIR, "This names a folder. Add the file's name", path)
    return open(path, "wb") if os.path.exists(path) and not os.path.isfile(path) else None


def _final(path: str) -> str:
    """The file that is to be replaced, which a link leads to. The path stays right if the working folder changes."""
    if os.path.islink(path):
        return os.path.realpath(path)
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def _create(draft: str) -> BinaryIO:
    try:
        return open(draft, "xb")
    except (FileNotFoundError, NotADirectoryError):
        raise FileNotFoundError(errno.ENOENT, "No such folder", os.path.dirname(draft)) from None
