"""What an archive holds. docs/internals/stored-format.md describes it for other programs.

A zip's index is held in memory, so entries are grouped into parts: a member for each would not scale.
"""

from __future__ import annotations

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from taskstate.protocol import limits, views

VERSION = 2
"""Version 2 added `Part.void` and a task's `attemptState`, so an archive of version 1 is read in the same way."""
MANIFEST = "manifest.json"

PART_LINES = 1000
PART_BYTES = 8 * limits.MIB
"""A part ends with the line that takes it to either limit."""
MEMBER_BYTES = PART_BYTES + 2 * limits.BODY_BYTES
"""The most that a member of lines can hold: escaping at most doubles its last value."""

Moment = Annotated[datetime, Meta(tz=True)]
Count = Annotated[int, Meta(ge=0)]


class Archived(Struct, kw_only=True, rename="camel", omit_defaults=True, forbid_unknown_fields=True):
    """The base of an archive's JSON objects.

    Their ids are as first typed, so saving under them restores the spelling.
    """


class File(Archived, kw_only=True):
    """A range of the part's `files` member."""

    offset: Count
    size: Count
    sha256: str
    content_type: str


class ArchivedEntry(Archived, kw_only=True):
    store: str
    isolation_key: str | None = None
    task_id: str | None = None
    id: str
    ttl: int
    ttl_is_task_default: bool = False
    expires_at: Moment | None = None
    """The end of its own TTL, whatever its task's deadline."""
    tags: dict[str, str] = {}
    sensitive: bool = False
    keep_after_task: bool = False
    json: str | None = None
    """A value's exact text."""
    file: File | None = None

    def __post_init__(self) -> None:
        if (self.json is None) == (self.file is None):
            raise ValueError("An entry has either `json` or `file`")

    @property
    def size(self) -> int:
        return self.file.size if self.file else len((self.json or "").encode())


class ArchivedTask(Archived, kw_only=True):
    isolation_key: str | None = None
    task_id: str
    task: views.TaskSnapshot


class Part(Archived, kw_only=True):
    lines: str
    """The name of a member with a JSON object on each line."""
    sha256: str
    files: str | None = None
    """The name of a member with the bytes of those lines' files, one after another."""
    void: list[Count] = []
    """The lines, counted from 0, whose entries or tasks went with a removal or a restart during the export."""


class Manifest(Archived, kw_only=True):
    version: int
    created: Moment
    tasks: list[Part]
    entries: list[Part]


def files_member(lines_member: str) -> str:
    return lines_member.removesuffix(".jsonl") + ".bin"
