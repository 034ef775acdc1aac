"""Ids as callers pass them, and as they go into a request."""

from __future__ import annotations

from numbers import Integral
from uuid import UUID

from typing_extensions import TypedDict

from taskstate.protocol.errors import InvalidKey, quoted
from taskstate.protocol.keys import in_path, normal_id, normal_segment

Id = str | int | UUID


class Reference(TypedDict):
    """Names an entry for another process. It is a plain dictionary, so it goes wherever JSON goes."""

    stateStoreName: str
    id: str


class FullKey(str):
    """An entry's `id`. A method that takes a state id knows it by its type, and takes it for that entry."""

    store: str

    @classmethod
    def of(cls, text: str, store: str) -> FullKey:
        key = cls(text)
        key.store = store
        return key

    @property
    def reference(self) -> Reference:
        return {"stateStoreName": self.store, "id": str(self)}


class TaskKey(str):
    """A task's `id`. A method that takes a task id knows it by its type, and takes it for that task."""

    __slots__ = ()


def id_text(name: Id, what: str = "state id") -> str:
    """An id as the text for a body or a query. A float or a bool is refused, since its text is anyone's guess."""
    if type(name) is str:
        return name
    if isinstance(name, FullKey | TaskKey):
        whose = "an entry's" if isinstance(name, FullKey) else "a task's"
        raise InvalidKey(f"{quoted(name)} is {whose} `id`, which cannot be the {what}. For its text, use str().")
    if isinstance(name, str):
        return str.__str__(name)  # the text itself, where a subclass such as an enum would print its name
    if isinstance(name, UUID):
        return str(name)
    if isinstance(name, Integral) and not isinstance(name, bool):
        try:
            return str(int(name))
        except ValueError:
            raise InvalidKey(f"The {what} has too many digits.") from None
    raise InvalidKey(f"The {what} must be a str, an int or a UUID, not {type(name).__name__}.")


def id_path(state_id: Id) -> str:
    """A state id as a segment of a path."""
    text = id_text(state_id)
    normal_id(text)
    return in_path(text)


def segment_path(name: Id, what: str) -> str:
    """One segment, such as a task id, for a path or a header. `what` names it in errors."""
    text = id_text(name, what)
    normal_segment(text, what)
    return in_path(text)
