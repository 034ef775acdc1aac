"""Filters on JSON values, such as `{"status": "open", "total": {"gt": 100}}`. Numbers compare exactly."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Raw

from taskstate.protocol.errors import InvalidRequest, quoted
from taskstate.protocol.jsonreader import WHOLE_BYTES, Reader
from taskstate.protocol.jsontext import Steps
from taskstate.protocol.where import LONGEST, parse_fields

MOST_LEVELS = 8
"""The most levels that a field's path may have. Each level may cost one more pass over a value."""

_RANGES = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
_OPERATORS = ("eq", "ne", *_RANGES, "in", "exists")
_DOT = re.compile(r"(?<!\\)\.")
_UNFIT_IN_NAME = re.compile(r'["\\\x00-\x1f\ud800-\udfff]')
_ABSENT = Raw()
_LONGEST_CHARACTER = len(rb"\ud83d\ude00")

_Test = Callable[[Raw], bool]
_decode = msgspec.json.Decoder(float_hook=Decimal).decode


class Where:
    """The tests on one field and on the fields inside it. A whole filter is the `Where` of the whole value."""

    def __init__(self) -> None:
        self._tests: list[_Test] = []
        self._inside: dict[str, Where] = {}

    @classmethod
    def parse(cls, text: str) -> Where | None:
        """Parses a filter. Returns None if it has no conditions."""
        fields = parse_fields(text)
        root = cls()
        for path, wanted in fields.items():
            node = root
            for name in _names(path):
                node = node._inside.setdefault(name, cls())
            if wanted == {}:
                raise InvalidRequest(
                    f'In `where`, {quoted(path)} has no operator. For an empty object: {{"eq": {{}}}}.'
                )
            operands = wanted if isinstance(wanted, dict) else {"eq": wanted}
            node._tests += [_test(path, name, operand) for name, operand in operands.items()]
        return root if fields else None

    def matches(self, value: bytes) -> bool:
        try:
            return self._holds(Raw(value.strip()))
        except (msgspec.DecodeError, UnicodeError):  # a large value's blob was overwritten from outside
            return False

    def matching(self, reader: Reader) -> Steps[bool]:
        """Does what `matches` does for the value at the reader's position, whose text may come in parts."""
        passed, inside = reader.mark(), {name: inner._holds(_ABSENT) for name, inner in self._inside.items()}
        if inside and reader.enter_object():
            while (part := (yield from reader.members())) is not None:
                if isinstance(part, dict):
                    inside |= {name: self._inside[name]._holds(part[name]) for name in inside.keys() & part.keys()}
                elif (name := _string_start(Raw(part))) in inside:
                    inside[name] = yield from self._inside[name].matching(reader)
                else:
                    yield from reader.value()
        else:
            yield from reader.value()
        return all(inside.values()) and all(test(Raw(passed())) for test in self._tests)

    def _holds(self, value: Raw) -> bool:
        if not all(test(value) for test in self._tests):
            return False
        if not self._inside:
            return True
        is_object = _first(value) == b"{"
        members = msgspec.structs.astuple(self._members(value)) if is_object else [_ABSENT] * len(self._inside)
        return all(inner._holds(member) for inner, member in zip(self._inside.values(), members, strict=True))

    @cached_property
    def _members(self) -> Callable[[Raw], msgspec.Struct]:
        """A decoder that keeps the tested members' text and skips the rest, building no objects for them."""
        names = {f"member{index}": name for index, name in enumerate(self._inside)}
        shape = msgspec.defstruct("Members", [(field, Raw, _ABSENT) for field in names], rename=names)
        return msgspec.json.Decoder(shape).decode


def _names(path: str) -> list[str]:
    names = [name.replace("\\.", ".") for name in _DOT.split(path)] if path else []
    if len(names) > MOST_LEVELS:
        raise InvalidRequest(f"In `where`, a field is at most {MOST_LEVELS} levels deep, and {quoted(path)} is deeper.")
    if any(not name or _UNFIT_IN_NAME.search(name) for name in names):
        raise InvalidRequest(
            f"In `where`, {quoted(path)} has a name that is empty, or has a quote, a backslash or a control character. "
            "A dot leads into an object, and \\. is a dot in a name."
        )
    return names


def _test(path: str, name: str, operand: Any) -> _Test:
    def refuse(takes: str) -> InvalidRequest:
        return InvalidRequest(f"In `where`, {quoted(name)} on {quoted(path)} takes {takes}.")

    if name == "exists":
        if not isinstance(operand, bool):
            raise refuse("true or false")
        return lambda value: bool(value) is operand
    if name == "in":
        if not isinstance(operand, list):
            raise refuse("an array")
        return _one_of(operand)
    if name == "eq":
        return _one_of([operand])
    if name == "ne":
        equal = _one_of([operand])
        return lambda value: bool(value) and not equal(value)
    if name in _RANGES:
        if isinstance(operand, bool) or not isinstance(operand, str | int | Decimal):
            raise refuse("a number or a string")
        starts, decode = (b'"', _string_start) if isinstance(operand, str) else (b"-0123456789", _decode)
        return lambda value: bool(value) and _first(value) in starts and _RANGES[name](decode(value), operand)
    raise InvalidRequest(
        f"In `where`, {quoted(name)} on {quoted(path)} is not one of {', '.join(_OPERATORS)}. "
        f"For a field inside it, write {quoted(f'{path}.{name}')}."
    )


def _one_of(operands: list[Any]) -> _Test:
    wanted = set(map(_comparable, operands))

    def test(value: Raw) -> bool:
        # A value that is many times as long as a filter may be equals no operand, and would be slow to decode.
        is_short = 0 < len(value) <= WHOLE_BYTES and bytes(value).count(b",") <= LONGEST
        return is_short and _comparable(_decode(value)) in wanted

    return test


def _comparable(value: Any) -> Any:
    """Returns a hashable form of a JSON value that compares as JSON does: 1 equals 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset((name, _comparable(member)) for name, member in value.items())
    if isinstance(value, list):
        return tuple(map(_comparable, value))
    return (bool, value) if isinstance(value, bool) else value


def _string_start(text: Raw) -> Any:
    """Decodes a string, or the start of a long one. That is longer than any filter, so it compares alike."""
    if len(text) > WHOLE_BYTES:
        for end in range(WHOLE_BYTES, WHOLE_BYTES - _LONGEST_CHARACTER, -1):
            with suppress(msgspec.DecodeError, UnicodeError):  # the cut went through a character
                return _decode(bytes(memoryview(text)[:end]) + b'"')
    return _decode(text)


def _first(value: Raw) -> bytes:
    return bytes(memoryview(value)[:1])
