"""A file that is open for reading."""

from __future__ import annotations

import io
import threading
from typing import IO, Any

from fsspec import AbstractFileSystem
from fsspec.caching import BaseCache
from fsspec.spec import AbstractBufferedFile

from taskstate import Entry, NotFound, PreconditionFailed
from taskstate.integrations.fsspec.paths import Location, info_of


def open_entry(file: Location) -> tuple[IO[bytes], Entry]:
    """The current version's bytes, and its entry. An entry that holds a value reads as its JSON."""
    try:
        reader = file.namespace.open(file.state_id, "rb")
    except NotFound:
        if not (entry := file.namespace.get(file.state_id)).json:
            raise
        return io.BytesIO(bytes(entry.json)), entry
    return reader, reader.entry


def read_whole(file: Location) -> bytes:
    try:
        return file.namespace.download_bytes(file.state_id)
    except NotFound:
        if not (text := file.namespace.get(file.state_id).json):
            raise
        return bytes(text)


def read_part(file: Location, part: slice) -> bytes:
    with open_entry(file)[0] as reader:
        start, end, _step = part.indices(reader.seek(0, io.SEEK_END))
        reader.seek(start)
        return reader.read(max(0, end - start))


class ReadFile(AbstractBufferedFile):
    """One version of a file. It has no cache of fsspec's by default, since the client reads ahead by itself."""

    def __init__(
        self,
        fs: AbstractFileSystem,
        file: Location,
        block_size: int | None = None,
        cache_type: str = "none",
        cache_options: dict[str, Any] | None = None,
        etag: str | None = None,
        **_: Any,
    ) -> None:
        self._reader, self.entry = open_entry(file)
        if etag not in (None, self.entry.etag):
            raise PreconditionFailed(f"{file.path} has changed since this file was opened and pickled.")
        self._reading = threading.Lock()
        """Some of fsspec's caches fetch on a thread of their own."""
        self.details = info_of(file.path, self.entry)
        # fsspec gives an unpickled file the same keywords, so `etag` keeps it from going on in another version.
        options = {"cache_type": cache_type, "cache_options": cache_options, "etag": self.entry.etag}
        super().__init__(fs, file.path, "rb", block_size, **options)

    def read1(self, size: int = -1) -> bytes:
        content: bytes = self.read(io.DEFAULT_BUFFER_SIZE if size < 0 else size)
        return content

    def readline(self, size: int | None = -1) -> bytes:
        """fsspec's own reads a whole block for each line, which only a cache makes affordable."""
        start, size = self.tell(), -1 if size is None else size
        if type(self.cache) is BaseCache:
            with self._reading:
                self._reader.seek(start)
                line = self._reader.readline(size)
        else:
            line = super().readline()[: None if size < 0 else size]
        self.seek(start + len(line))
        return line

    def close(self) -> None:
        super().close()
        if self.closed:  # fsspec keeps the file of an archive open
            self._reader.close()

    def read_range(self, start: int, end: int) -> bytes:
        with self._reading:
            self._reader.seek(start)
            return self._reader.read(max(0, end - start))

    _fetch_range = read_range
