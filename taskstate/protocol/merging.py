"""JSON merge patches (RFC 7396) on well-formed text, in one pass. Members that a patch does not name keep their text.

The app merges what it can hold, and the client the rest, so both use this.
"""

from __future__ import annotations

from io import BytesIO
from typing import TypeAlias

import msgspec
from msgspec import Raw

from taskstate.protocol import jsontext
from taskstate.protocol.errors import InvalidRequest, quoted
from taskstate.protocol.jsonreader import Reader
from taskstate.protocol.jsontext import Steps

_Changes: TypeAlias = "dict[str, _Change]"
_Change: TypeAlias = "_Changes | bytes | memoryview | None"
"""Changes to an object's members, a value's new text, or None to remove it."""

_decode_name = msgspec.json.Decoder(str).decode
_encode = msgspec.json.Encoder().encode

_MERGED: _Changes = {}
"""Marks a member whose nested changes have been applied."""


def merge(target: bytes, patch: bytes) -> Steps[bytes]:
    """Applies a merge patch to `target`.

    The result is no deeper than the two inputs and has only their numbers, so its size is the only limit to check.
    """
    if not (reader := Reader(patch)).enter_object():
        return patch
    changes = yield from _parse_patch(reader)
    return jsontext.within_size((yield from _merged(target, changes)))


def _parse_patch(reader: Reader) -> Steps[_Changes]:
    """Reads the members of the object that the reader has entered."""
    changes: _Changes = {}
    while (part := (yield from reader.members())) is not None:
        if isinstance(part, dict):
            for name, raw in part.items():
                value = bytes(raw)
                changes[name] = (yield from _parse_change(Reader(value))) if value[:1] == b"{" else _unless_null(value)
        else:
            changes[_decode_name(part)] = yield from _parse_change(reader)
    return changes


def _parse_change(reader: Reader) -> Steps[_Change]:
    return (yield from _parse_patch(reader)) if reader.enter_object() else _unless_null((yield from reader.value()))


def _unless_null(value: bytes | memoryview) -> _Change:
    return None if value == b"null" else value


def _merged(target: bytes, changes: _Changes) -> Steps[bytes]:
    out = BytesIO()
    yield from _write_merged(out, Reader(target), changes)
    return out.getvalue()


def _write_merged(out: BytesIO, old: Reader, changes: _Changes) -> Steps[None]:
    """Reads one value from `old` and writes it with the changes applied. This modifies `changes`."""
    out.write(b"{")
    empty = out.tell()
    if old.enter_object():
        while (part := (yield from old.members())) is not None:
            if isinstance(part, dict):
                yield from _write_members(out, part, changes)
            else:
                name = _decode_name(part)
                change = _take(changes, name) if name in changes else (yield from old.value())
                yield from _write_member(out, name, change, old)
                # The old value of a member that was replaced or removed has not been read yet, so skip it.
                if name in changes and not isinstance(change, dict):
                    yield from old.value()
    else:
        yield from old.value()
    for name, change in changes.items():
        if change is not _MERGED:
            yield from _write_member(out, name, change, None)
        yield
    out.seek(max(empty, out.tell() - 1))  # the brace overwrites the last comma
    out.write(b"}")


def _write_members(out: BytesIO, members: dict[str, Raw], changes: _Changes) -> Steps[None]:
    for name in members.keys() & changes.keys():
        if (change := _take(changes, name)) is None:
            del members[name]
        elif isinstance(change, dict):
            members[name] = Raw((yield from _merged(bytes(members[name]), change)))
        else:
            members[name] = Raw(change)
    if members:
        out.write(_encode(members)[1:-1] + b",")


def _write_member(out: BytesIO, name: str, change: _Change, old: Reader | None) -> Steps[None]:
    if isinstance(change, dict):
        out.write(_encode(name) + b":")
        yield from _write_merged(out, old or Reader(b"null"), change)
        out.write(b",")
    elif change is not None:
        out.writelines((_encode(name), b":", change, b","))


def _take(changes: _Changes, name: str) -> _Change:
    """Returns a member's change and marks it as used.

    If the object has the same name again, that second member is dropped, or refused if the change is a nested merge.
    """
    change = changes[name]
    if change is _MERGED:
        raise InvalidRequest(f"The value has the member {quoted(name)} twice, so it is unclear which to merge into.")
    changes[name] = _MERGED if isinstance(change, dict) else None
    return change
