"""JSON merge patches (RFC 7396) on well-formed text, in one pass. Members that a patch does not name keep their text.

It works on a window of text at a time, so that it can pause often, and the target is never in memory as objects.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from io import BytesIO
from typing import TypeAlias

import msgspec
from msgspec import Raw

from taskstate.protocol import jsontext, limits
from taskstate.protocol.errors import InvalidRequest, quoted
from taskstate.protocol.jsontext import Steps

_Changes: TypeAlias = "dict[str, _Change]"
_Change: TypeAlias = "_Changes | bytes | memoryview | None"
"""Changes to an object's members, a value's new text, or None to remove it."""

_WINDOW = 16 * limits.KIB
_STEP = 256
"""The walk through a deep value offers a pause after about this many bytes."""
_QUOTE = ord('"')
_SHALLOW = 4
"""The regular expressions match values nested up to this deep.

A deeper value is walked bracket by bracket, or each of its levels would scan it again.
"""

_IN_STRING = rb'(?>[^"\\]*+(?:\\.[^"\\]*+)*)'
_STRING = rb'"%s"' % _IN_STRING


def _balanced(depth: int) -> bytes:
    """Returns a pattern for JSON text whose brackets are balanced and nested at most `depth` deep."""
    nested = rb"|[\[{]%s[\]}]" % _balanced(depth - 1) if depth else b""
    return rb'(?>(?:[^"\[\]{}]++|%s%s)*)' % (_STRING, nested)


_SCALAR = rb'[^"\[\]{},\s]++'
_MEMBER = rb"\s*+%s\s*+:\s*+(?:%s|%s|[\[{]%s[\]}])\s*+(?:,|(?=}))" % (_STRING, _SCALAR, _STRING, _balanced(_SHALLOW))

_shallow_members = re.compile(rb"(?>(?:%s)*)" % _MEMBER)
_shallow_text = re.compile(_balanced(_SHALLOW))
_string_text = re.compile(_IN_STRING)
_scalar = re.compile(_SCALAR)
_separator = re.compile(rb"[\s:,]*+")
_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode
_encode = msgspec.json.Encoder().encode

_MERGED: _Changes = {}
"""Marks a member whose nested changes have been applied."""


def merge(target: bytes, patch: bytes) -> Steps[bytes]:
    """Applies a merge patch to `target`.

    The result is no deeper than the two inputs and has only their numbers, so its size is the only limit to check.
    """
    if not patch.startswith(b"{"):
        return patch
    changes = yield from _parse_patch(_Reader(patch))
    return jsontext.within_size((yield from _merged(target, changes)))


class _Reader:
    """A position in well-formed JSON text."""

    def __init__(self, text: bytes) -> None:
        self._text = text
        self._position = 0

    @property
    def at_object(self) -> bool:
        return self._text.startswith(b"{", self._position)

    def members(self) -> Iterator[dict[str, Raw] | str]:
        """Yields the members of the object at the position.

        Small members come many at a time, in a dict. A large or deep member comes as its name alone, and the caller
        must read its value before going on.
        """
        text = self._text
        self._position += 1
        while not text.startswith(b"}", start := self._pass(_separator)):
            if (end := self._pass(_shallow_members, _WINDOW)) > start:
                yield _decode_members(b"{%s}" % text[start:end].removesuffix(b","))
            else:
                name = msgspec.json.decode(jsontext.finished(self.value()))
                self._pass(_separator)
                yield name
        self._position += 1

    def value(self) -> Steps[memoryview]:
        """Moves past the value at the position, and returns its text."""
        text, start, depth = self._text, self._position, 0
        paused = start
        is_scalar = self._pass(_scalar) > start
        while not is_scalar:
            character = text[self._position]
            self._position += 1
            if character == _QUOTE:
                while text[self._pass(_string_text, _WINDOW)] != _QUOTE:
                    yield
                self._position += 1
            else:
                depth += (character in b"[{") - (character in b"]}")
            if not depth:
                break
            if self._pass(_shallow_text, _WINDOW) > paused + _STEP:
                paused = self._position
                yield
        return memoryview(text)[start : self._position]

    def _pass(self, pattern: re.Pattern[bytes], most: int = limits.BODY_BYTES) -> int:
        """Moves past what the pattern matches within the next `most` bytes, and returns the position."""
        if match := pattern.match(self._text, self._position, self._position + most):
            self._position = match.end()
        return self._position


def _parse_patch(reader: _Reader) -> Steps[_Changes]:
    changes: _Changes = {}
    for part in reader.members():
        if isinstance(part, dict):
            for name, raw in part.items():
                value = bytes(raw)
                changes[name] = (yield from _parse_patch(_Reader(value))) if value[:1] == b"{" else _unless_null(value)
        elif reader.at_object:
            changes[part] = yield from _parse_patch(reader)
        else:
            changes[part] = _unless_null((yield from reader.value()))
        yield
    return changes


def _unless_null(value: bytes | memoryview) -> _Change:
    return None if value == b"null" else value


def _merged(target: bytes, changes: _Changes) -> Steps[bytes]:
    out = BytesIO()
    yield from _write_merged(out, _Reader(target), changes)
    return out.getvalue()


def _write_merged(out: BytesIO, old: _Reader, changes: _Changes) -> Steps[None]:
    """Reads one value from `old` and writes it with the changes applied. This modifies `changes`."""
    out.write(b"{")
    empty = out.tell()
    if old.at_object:
        for part in old.members():
            if isinstance(part, dict):
                yield from _write_members(out, part, changes)
            else:
                change = _take(changes, part) if part in changes else (yield from old.value())
                yield from _write_member(out, part, change, old)
                # The old value of a member that was replaced or removed has not been read yet, so skip it.
                if part in changes and not isinstance(change, dict):
                    yield from old.value()
            yield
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


def _write_member(out: BytesIO, name: str, change: _Change, old: _Reader | None) -> Steps[None]:
    if isinstance(change, dict):
        out.write(_encode(name) + b":")
        yield from _write_merged(out, old or _Reader(b"null"), change)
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
