"""How a step is stored: its state id and its tags. docs/reference/protocol.md has the same for other languages."""

from __future__ import annotations

import hashlib
import re
from contextlib import suppress
from datetime import datetime

from taskstate.client.results import Entry
from taskstate.protocol import views
from taskstate.protocol.keys import exact, normal_id

PREFIX = "step::"

ARGUMENTS, ATTEMPT, FINISHED, INCARNATION, NAME, RESULT, STARTED = _TAGS = (
    "arguments",
    "attempt",
    "finished",
    "incarnation",
    "name",
    "result",
    "started",
)
JSON, BYTES, FILE = "json", "bytes", "file"
"""The values of the tag `RESULT`."""

_HASHED = f"{PREFIX}sha256::"
_LONGEST_NAME_BYTES = 128
_SHOWN_CHARACTERS = 250
_LISTED_HASH = re.compile(r"\[sha256:([0-9a-f]{64})\]\Z")
_NOT_IN_AN_ID = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class StepInfo(views.View, gc=True):
    """A step that has finished."""

    name: str
    """A name that is too long or odd for an id is given as its start and its hash, which `forget_step` takes too."""
    started: datetime | None
    finished: datetime
    size: int | None
    """The result's size in bytes, or None if the token may not read it."""
    keep_after_task: bool
    entry: Entry

    @classmethod
    def of(cls, entry: Entry) -> StepInfo:
        started, finished = _time(entry, STARTED), _time(entry, FINISHED) or entry.modified
        name = entry.segments[-1]
        if entry.state_id.startswith(_HASHED):
            name = f"{entry.tags.get(NAME, '')} [sha256:{name}]"
        return cls(name, started, finished, entry.size, entry.keep_after_task, entry)


def state_id(name: str) -> str:
    """The id of the step's entry. A name that would not fit in an id stands there as its hash."""
    if _fits_an_id(name):
        return normal_id(PREFIX + exact(name))
    return _HASHED + hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()


def _fits_an_id(name: str) -> bool:
    return not _NOT_IN_AN_ID.search(name) and 0 < len(name.encode()) <= _LONGEST_NAME_BYTES


def state_id_as_listed(name: str) -> str:
    """As `state_id`, but it also takes the `name` of a `StepInfo`."""
    listed = _LISTED_HASH.search(name)
    return _HASHED + listed[1] if listed else state_id(name)


def is_step(entry: Entry) -> bool:
    """A program may keep other state under `PREFIX`, in ids of more segments."""
    return len(entry.segments) == 2 or entry.state_id.startswith(_HASHED)


def tags_for_a_copy(entry: Entry) -> dict[str, str]:
    """An entry's tags. A step's also say when it finished, since the copy will have a `modified` of its own."""
    is_under_prefix = entry.task_id is not None and entry.state_id.startswith(PREFIX)
    if not (is_under_prefix and is_step(entry) and entry.tags and entry.tags.keys() <= set(_TAGS)):
        return entry.tags
    return {FINISHED: entry.modified.isoformat()} | entry.tags


def name_tag(name: str) -> dict[str, str]:
    """The start of the name for people to read, if the id does not show it."""
    if _fits_an_id(name):
        return {}
    return {NAME: _NOT_IN_AN_ID.sub(" ", name[:_SHOWN_CHARACTERS])}


def result_kind(entry: Entry) -> str:
    return entry.tags.get(RESULT, BYTES if entry.has_blob else JSON)


def _time(entry: Entry, tag: str) -> datetime | None:
    with suppress(KeyError, ValueError):  # every tag is optional
        return datetime.fromisoformat(entry.tags[tag])
    return None
