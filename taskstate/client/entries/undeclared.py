"""Keeps the members that a model does not declare through an `update`. A newer program may have written them."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Container, Mapping
from contextlib import suppress
from typing import Any

from msgspec import Raw

from taskstate.client.encoding import from_json, parse, to_json
from taskstate.protocol.errors import InvalidRequest, quoted


class Undeclared:
    """The undeclared members of one part of a stored value, and of the parts inside it.

    It is made before the caller's function runs, since that may change the parsed value in place.
    """

    def __init__(self, parsed: Any, declared: Any, stored: Any) -> None:
        """`declared` is the JSON value that `parsed` would be saved as, and `stored` the one that it was read from."""
        self._parsed, self._declared = parsed, declared
        self._members: dict[str, Any] = {}
        self._inside: dict[Any, Undeclared] = {}
        parts = _parts(parsed, declared)
        if isinstance(declared, dict) and isinstance(stored, dict):
            fields = getattr(type(parsed), "model_fields", ())
            self._members = {name: item for name, item in stored.items() if name not in declared and name not in fields}
            places = [name for name in declared if name in stored]
        elif isinstance(declared, list) and isinstance(stored, list):
            places = list(range(len(stored))) if len(declared) == len(stored) and _keeps_order(parsed) else []
        else:
            places = []
        for place in places:
            if isinstance(stored[place], dict | list):
                self._inside[place] = Undeclared(parts.get(place), declared[place], stored[place])
        self.names: set[str] = set(self._members).union(*(part.names for part in self._inside.values()))

    @classmethod
    def of(cls, parsed: Any, text: Raw) -> Undeclared:
        return cls(parsed, from_json(to_json(parsed)), from_json(text))

    def restore(self, value: Any, text: Raw, model: Any) -> Raw:
        """`text`, which is the JSON of the new `value`, with the undeclared members put back."""
        if not self.names:
            return text

        def with_members(names: Container[str]) -> Raw:
            return to_json(self._added(value, from_json(text), names))

        restored, expected = with_members(self.names), _as_read(text, model)
        if _as_read(restored, model) == expected or _as_read(text, model) != expected:
            return restored
        # The model reads some of them after all, as an older name of a field. Their old values would undo the change.
        return with_members({name for name in self.names if _as_read(with_members({name}), model) == expected})

    def _added(self, value: Any, plain: Any, names: Container[str]) -> Any:
        if not self.names or type(plain) is not type(self._declared):
            return plain
        parts = _parts(value, plain)
        if isinstance(plain, list):
            earlier = self._earlier_items(parts, plain)
        else:
            earlier = {name: part for name, part in self._inside.items() if name in plain}
        for place, part in earlier.items():
            plain[place] = part._added(parts.get(place), plain[place], names)
        if isinstance(plain, list):
            return plain
        return plain | {name: item for name, item in self._members.items() if name in names and name not in plain}

    def _earlier_items(self, items: Mapping[int, Any], plain: list[Any]) -> dict[int, Undeclared]:
        """For each item of the new list, the stored item that it is: the same object, or else an equal one."""
        left = dict(self._inside)
        found: dict[int, Undeclared] = {}
        by_identity = {id(part._parsed): place for place, part in left.items() if part._parsed is not None}
        for index, item in items.items():
            if (place := by_identity.pop(id(item), None)) is not None:
                found[index] = left.pop(place)
        by_text = defaultdict(list)
        for place in reversed(left):
            by_text[bytes(to_json(left[place]._declared))].append(place)
        new = []
        for index, item in enumerate(plain):
            if index not in found and isinstance(item, dict | list):
                if equal := by_text[bytes(to_json(item))]:
                    found[index] = left.pop(equal.pop())
                else:
                    new.append(index)
        if len(new) == 1 and new == list(left):  # one item was replaced where it stood
            return found | left
        if new and (names := set().union(*(part.names for part in left.values()))):
            raise InvalidRequest(
                f"Items of a list have the member {quoted(min(names))}, which the model does not declare, and it is "
                "unclear which of the new items they became. Change the items in place, or declare the member."
            )
        return found


def _parts(value: Any, plain: Any) -> Mapping[Any, Any]:
    """The objects inside `value`, by their places in `plain`, which is its JSON value. Unknown ones are left out."""
    if getattr(value, "__pydantic_root_model__", False):
        return _parts(value.root, plain)
    if fields := getattr(type(value), "model_fields", None):
        return {field.serialization_alias or name: getattr(value, name, None) for name, field in fields.items()}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Collection) and isinstance(plain, dict | list) and len(value) == len(plain):
        return dict(zip(plain, value.values(), strict=True)) if isinstance(value, Mapping) else dict(enumerate(value))
    return {}


def _keeps_order(items: Any) -> bool:
    return not isinstance(items, set | frozenset)


def _as_read(text: Raw, model: Any) -> bytes | None:
    with suppress(ValueError):  # pydantic's refusal
        return bytes(to_json(parse(text, model)))
    return None
