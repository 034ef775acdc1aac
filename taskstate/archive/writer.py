"""Writes an archive, holding one part's lines in memory and no file."""

from __future__ import annotations

import hashlib
import os
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from taskstate.archive import layout
from taskstate.client.files.paths import Descriptor
from taskstate.protocol.errors import InvalidRequest


class Line(NamedTuple):
    """Where an entry or a task is in the archive. Both numbers count from 0."""

    part: int
    number: int


@contextmanager
def writing(path: Path) -> Iterator[ArchiveWriter]:
    """Opens an archive for writing. The path gets the whole archive, or stays as it was.

    Only the file's owner can read it, since it may hold secrets.
    """
    if Descriptor.named_by(str(path)) or (path.exists() and not path.is_file()):
        raise InvalidRequest(
            f"An archive is a file that gets its name once it is whole, so it cannot go to {path}. Name a file."
        )
    final = path.resolve()
    if not final.parent.is_dir():
        raise InvalidRequest(f"{path} is not a file in a folder that exists.")
    descriptor, draft = tempfile.mkstemp(prefix=".taskstate-", suffix=".part", dir=final.parent)
    try:
        with open(descriptor, "wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                writer = ArchiveWriter(archive)
                try:
                    yield writer
                finally:
                    writer.close_files()  # a zip cannot close while a member is open
                writer.finish()
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, final)
    finally:
        Path(draft).unlink(missing_ok=True)


class ArchiveWriter:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._created = datetime.now(UTC)
        self._entries = _Parts("entries")
        self._tasks = _Parts("tasks")
        self._files: IO[bytes] | None = None
        self._offset = 0

    def add_entry(self, entry: layout.ArchivedEntry) -> Line:
        line = Line(len(self._entries.ended), self._entries.lines)
        if self._entries.add(entry):
            self._end_entries()
        return line

    def void(self, line: Line) -> None:
        """Marks an entry as one that an import leaves out, since a zip cannot take it back."""
        self._end_entries()
        self._entries.ended[line.part].void.append(line.number)

    def void_task(self, line: Line) -> None:
        self._end_entries()
        self._end(self._tasks)
        self._tasks.ended[line.part].void.append(line.number)

    def add_task(self, task: layout.ArchivedTask) -> Line:
        line = Line(len(self._tasks.ended), self._tasks.lines)
        if self._tasks.add(task):
            self._end_entries()  # a zip is written a member at a time
            self._end(self._tasks)
        return line

    def begin_file(self) -> FileWriter:
        """Starts a file's bytes. Its entry must be the next thing added; bytes that get no entry are never read."""
        if self._files is None:
            name = layout.files_member(self._entries.name)
            self._files, self._offset = self._archive.open(self._member(name), "w", force_zip64=True), 0
        return FileWriter(self, self._offset)

    def append(self, data: bytes) -> None:
        assert self._files is not None
        self._offset += self._files.write(data)

    def close_files(self) -> None:
        if self._files is not None:
            self._files.close()

    def finish(self) -> None:
        self._end_entries()
        self._end(self._tasks)
        manifest = layout.Manifest(
            version=layout.VERSION, created=self._created, tasks=self._tasks.ended, entries=self._entries.ended
        )
        self._write(layout.MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)))

    def _end_entries(self) -> None:
        self.close_files()
        self._end(self._entries, files=None if self._files is None else layout.files_member(self._entries.name))
        self._files = None

    def _end(self, parts: _Parts, files: str | None = None) -> None:
        if parts.text or files:
            self._write(parts.name, parts.text)
            parts.ended.append(
                layout.Part(lines=parts.name, sha256=hashlib.sha256(parts.text).hexdigest(), files=files)
            )
            parts.text, parts.lines = bytearray(), 0

    def _write(self, name: str, text: bytes | bytearray) -> None:
        self._archive.writestr(self._member(name), text, zipfile.ZIP_DEFLATED, compresslevel=1)

    def _member(self, name: str) -> zipfile.ZipInfo:
        return zipfile.ZipInfo(name, self._created.astimezone().timetuple()[:6])


class FileWriter:
    def __init__(self, archive: ArchiveWriter, offset: int) -> None:
        self._archive = archive
        self._offset = offset
        self._hash = hashlib.sha256()
        self.size = 0

    def write(self, data: bytes) -> None:
        self._archive.append(data)
        self._hash.update(data)
        self.size += len(data)

    def written(self, content_type: str) -> layout.File:
        sha256 = self._hash.hexdigest()
        return layout.File(offset=self._offset, size=self.size, sha256=sha256, content_type=content_type)


class _Parts:
    """The parts in one folder of the archive."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.ended: list[layout.Part] = []
        self.text = bytearray()
        self.lines = 0

    @property
    def name(self) -> str:
        return f"{self._folder}/{len(self.ended) + 1:06}.jsonl"

    def add(self, line: layout.Archived) -> bool:
        """Returns whether the part is full."""
        self.text += msgspec.json.encode(line) + b"\n"
        self.lines += 1
        return self.lines == layout.PART_LINES or len(self.text) >= layout.PART_BYTES
