"""Reads an archive a part at a time. Whatever is wrong with it is an error that names the member."""

from __future__ import annotations

import hashlib
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeVar

import msgspec

from taskstate.archive import layout
from taskstate.protocol import limits
from taskstate.protocol.errors import InvalidRequest, quoted
from taskstate.protocol.jsontext import why_not_json

T = TypeVar("T")
L = TypeVar("L", layout.ArchivedEntry, layout.ArchivedTask)

# RuntimeError covers a member that is encrypted, or compressed by a method that Python lacks.
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


class _Version(msgspec.Struct):
    version: int


@contextmanager
def reading(path: Path) -> Iterator[ArchiveReader]:
    with path.open("rb") as file:
        if not file.seekable():
            raise InvalidRequest(
                f"An archive is checked before it is loaded, so it cannot come through a pipe such as {path}. "
                "Save it to a file first."
            )
        try:
            archive = zipfile.ZipFile(file)
        except _UNREADABLE:
            raise InvalidRequest(f"{path} is not a zip file, or its end is missing or damaged.") from None
        with archive:
            yield ArchiveReader(archive)


class ArchiveReader:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        text = self._read(layout.MANIFEST)
        with _blaming(layout.MANIFEST):
            version = _decoded(text, _Version).version
            if not 1 <= version <= layout.VERSION:
                raise InvalidRequest(
                    f"The archive's layout is version {version}; this reads up to {layout.VERSION}. Upgrade taskstate."
                )
            self.manifest = _decoded(text, layout.Manifest)

    @property
    def file_bytes(self) -> int:
        return sum(member.file_size for member in self._archive.infolist() if member.filename.endswith(".bin"))

    def tasks(self) -> Iterator[layout.ArchivedTask]:
        for part in self.manifest.tasks:
            yield from self._lines(part, layout.ArchivedTask)

    def entries(self) -> Iterator[tuple[layout.ArchivedEntry, FileReader | None]]:
        """A file can be read until the next entry is asked for."""
        for part in self.manifest.entries:
            entries = self._lines(part, layout.ArchivedEntry)
            if not any(entry.file for entry in entries):
                yield from ((entry, None) for entry in entries)
                continue
            name = part.files or layout.files_member(part.lines)
            with self._open(name) as member:
                for entry in entries:
                    yield entry, FileReader(member, name, entry.id, entry.file) if entry.file else None

    def _lines(self, part: layout.Part, shape: type[L]) -> list[L]:
        text = self._read(part.lines)
        with _blaming(part.lines):
            if hashlib.sha256(text).hexdigest() != part.sha256:
                raise ValueError("its SHA-256 is not the one in the manifest")
            void, lines = set(part.void), enumerate(text.splitlines())
            return [_decoded(line, shape) for number, line in lines if line.strip() and number not in void]

    def _read(self, name: str) -> bytes:
        with self._open(name) as member, _blaming(name):
            text = member.read(layout.MEMBER_BYTES + 1)
            if len(text) > layout.MEMBER_BYTES:
                raise ValueError(f"it holds more than {layout.MEMBER_BYTES:,} bytes")
            return text

    def _open(self, name: str) -> IO[bytes]:
        try:
            with _blaming(name):
                return self._archive.open(name)
        except KeyError:
            raise InvalidRequest(f"The archive is damaged, or is no export: it has no member {quoted(name)}.") from None


class FileReader:
    """One file's bytes. The read that reaches their end fails unless they are those that were exported."""

    def __init__(self, member: IO[bytes], name: str, state_id: str, file: layout.File) -> None:
        self._member = member
        self._name = name
        self._state_id = state_id
        self._file = file
        self._hash = hashlib.sha256()
        self.position = 0

    def read(self, size: int, /) -> bytes:
        size = min(size, self._file.size - self.position)
        with _blaming(self._name):
            if not self.position:
                self._member.seek(self._file.offset)
            data = self._member.read(size)
            self._hash.update(data)
            self.position += len(data)
            if len(data) < size or (self.position == self._file.size and self._hash.hexdigest() != self._file.sha256):
                raise ValueError(f"the bytes of {quoted(self._state_id)} do not match their size and SHA-256")
        return data

    def pieces(self) -> Iterator[bytes]:
        while piece := self.read(limits.MIB):
            yield piece


def _decoded(text: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=shape)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        raise ValueError(why_not_json(text)) from None


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (*_UNREADABLE, msgspec.DecodeError) as error:
        reason = str(error).rstrip(".") or "it ends too soon"
        raise InvalidRequest(f"The archive's member {quoted(name)} is damaged: {reason}.") from None
