"""Keeps the members that a model does not declare through an `update`. A newer program may have written them."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Container, Iterator, Mapping
from contextlib import suppress
from typing import Any

from msgspec import Raw

from taskstate.client.encoding import from_json, parse, to_json
from taskstate.protocol.errors import InvalidRequest, quoted


class _Part:
    """An object or an array in a stored value."""

    def __init__(self, parsed: Any, declared: Any, stored: Any) -> None:
        """`declared` is the JSON value that `parsed` would be saved as, and `stored` the one that it was read from."""
        self.parsed, self.declared = parsed, declared
        self.members: dict[str, Any] = {}
        """The undeclared members."""
        places: Collection[Any] = ()
        if isinstance(declared, dict) and isinstance(stored, dict):
            fields = {name for name, field in getattr(type(parsed), "model_fields", {}).items() if not field.exclude}
            self.members = {name: item for name, item in stored.items() if name not in declared and name not in fields}
            places = declared.keys() & stored.keys()
        elif isinstance(declared, list) and isinstance(stored, list) and not isinstance(parsed, set | frozenset):
            places = range(len(stored) if len(declared) == len(stored) else 0)
        objects = _objects_in(parsed, declared)
        self.inside = {
            place: _Part(objects.get(place), declared[place], stored[place])
            for place in places
            if isinstance(stored[place], dict | list)
        }
        self.names: set[str] = set(self.members).union(*(part.names for part in self.inside.values()))
        """The names of the undeclared members here and at any depth."""

    def walk(self) -> Iterator[_Part]:
        yield self
        for part in self.inside.values():
            yield from part.walk()


class Undeclared:
    """The undeclared members of a stored value. It is made before the caller's function can change `parsed` in place.

    An object of the new value gets the members of the same object of the old one, wherever it has moved to. A new
    object gets those of the one whose place it took: under the same name, or in a list, as an equal item.
    """

    def __init__(self, parsed: Any, text: Raw) -> None:
        self._whole = _Part(parsed, from_json(to_json(parsed)), from_json(text))
        self._by_identity: dict[int, _Part] = {}
        self._surviving: set[int] = set()
        """The identities of the old objects that are in the new value."""

    def restore(self, value: Any, text: Raw, model: Any) -> Raw:
        """`text`, which is the JSON of the new `value`, with the undeclared members put back."""
        if not (names := self._whole.names):
            return text
        self._by_identity = {id(part.parsed): part for part in self._whole.walk() if part.parsed is not None}
        self._surviving = {id(found) for found in _all_objects(value, from_json(text))} & self._by_identity.keys()

        def with_members(kept: Container[str]) -> Raw:
            return to_json(self._added(value, from_json(text), self._whole, kept))

        restored, expected = with_members(names), _as_read(text, model)
        if _as_read(restored, model) == expected or _as_read(text, model) != expected:
            return restored
        # The model reads some of them after all, as an older name of a field. Their old values would undo the change.
        return with_members({name for name in names if _as_read(with_members({name}), model) == expected})

    def _added(self, value: Any, plain: Any, replaced: _Part | None, kept: Container[str]) -> Any:
        """`plain`, the JSON value of `value`, with its members. `replaced` is the part whose place it has taken."""
        if not isinstance(plain, dict | list):
            return plain
        part, objects = self._by_identity.get(id(value), replaced), _objects_in(value, plain)
        if part is not None and type(part.declared) is not type(plain):
            part = None
        inside = {} if part is None else part.inside
        gone = {place: one for place, one in inside.items() if id(one.parsed) not in self._surviving}
        if isinstance(plain, list):
            new = {index: item for index, item in enumerate(plain) if id(objects.get(index)) not in self._surviving}
            equal = _equal_items(new, list(gone.values()))
            return [self._added(objects.get(at), item, equal.get(at), kept) for at, item in enumerate(plain)]
        members = {} if part is None else part.members
        return {name: self._added(objects.get(name), item, gone.get(name), kept) for name, item in plain.items()} | {
            name: item for name, item in members.items() if name in kept and name not in plain
        }


def _equal_items(new: Mapping[int, Any], gone: list[_Part]) -> dict[int, _Part]:
    """Pairs a list's new items with equal ones that are gone. Raises if members could belong to any other new item."""
    by_text = defaultdict(list)
    for part in reversed(gone):
        by_text[bytes(to_json(part.declared))].append(part)
    found, unpaired = {}, False
    for index, item in new.items() if gone else ():
        if equal := by_text[bytes(to_json(item))]:
            found[index] = equal.pop()
        else:
            unpaired |= isinstance(item, dict | list)
    if unpaired and (names := [name for parts in by_text.values() for part in parts for name in part.names]):
        raise InvalidRequest(
            f"An item that left a list has the member {quoted(min(names))}, which the model does not declare, and a "
            "new item may be its changed copy. Change items in place, or declare the member."
        )
    return found


def _objects_in(value: Any, plain: Any) -> Mapping[Any, Any]:
    """The objects inside `value`, by their places in `plain`, which is its JSON value. Unknown ones are left out."""
    if getattr(value, "__pydantic_root_model__", False):
        return _objects_in(value.root, plain)
    if fields := getattr(type(value), "model_fields", None):
        return {field.serialization_alias or name: getattr(value, name, None) for name, field in fields.items()}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Collection) and isinstance(plain, dict | list) and len(value) == len(plain):
        return dict(zip(plain, value.values(), strict=True)) if isinstance(value, Mapping) else dict(enumerate(value))
    return {}


def _all_objects(value: Any, plain: Any) -> Iterator[Any]:
    if isinstance(plain, dict | list):
        yield value
        objects = _objects_in(value, plain)
        for place, item in plain.items() if isinstance(plain, dict) else enumerate(plain):
            yield from _all_objects(objects.get(place), item)


def _as_read(text: Raw, model: Any) -> bytes | None:
    with suppress(ValueError):  # pydantic's refusal
        return bytes(to_json(parse(text, model)))
    return None
