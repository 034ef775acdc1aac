"""What the client's methods return."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from functools import cached_property
from typing import Any, TypeVar

from msgspec import Raw, field

from taskstate.client import encoding
from taskstate.client.errors import from_problem
from taskstate.client.ids import FullKey, Reference, TaskKey
from taskstate.protocol import views
from taskstate.protocol.errors import BlobMissing, Forbidden, InvalidRequest, StateError, quoted

T = TypeVar("T")


class Entry(views.EntryFields, dict=True, gc=True):
    """What is stored under a key: a value or a file, with its etag, tags and expiry."""

    size: int | None = None
    sha256: str | None = None
    redacted: bool = False
    blob_missing: bool = False
    blob_damaged: bool = False
    written_size: int | None = None
    ttl_expires_at: datetime | None = None
    ttl_is_task_default: bool = False
    json: Raw = field(default_factory=Raw, name="value")
    """The value's exact text. Empty where the response has no value."""

    @property
    def reference(self) -> Reference:
        """A plain dictionary that names the entry for another process."""
        return FullKey.of(self.id, self.state_store_name).reference

    def keys(self) -> list[str]:
        """The names of the entry's fields in the HTTP API. "value" is among them only if the entry came with it."""
        return [name for name in super().keys() if name != "value" or self.json]  # noqa: SIM118 - it is no dict

    def __getitem__(self, name: str) -> Any:
        return self.value if name == "value" and self.json else super().__getitem__(name)

    @cached_property
    def value(self) -> Any:
        """Plain Python. A number with more digits than a float has is a float that keeps them for saving."""
        return encoding.from_json(self._required_json())

    def parse(self, model: type[T]) -> T:
        """The value as a pydantic model, or as any other type that pydantic can validate."""
        return encoding.parse(self._required_json(), model)

    def __repr__(self) -> str:
        return f"<Entry {self.id} etag={self.etag} size={self.size}>"  # the value may be sensitive, or huge

    def _required_json(self) -> Raw:
        if self.json:
            return self.json
        name = quoted(self.state_id)
        if self.redacted:
            raise Forbidden(f"The value of {name} is redacted: the token lacks state:read or sensitive:read.")
        if self.has_blob:
            raise InvalidRequest(f"{name} holds a blob, not a value. Download it.")
        if self.blob_missing:
            raise BlobMissing(f"The value of {name} was removed from storage, and not by the app.")
        raise InvalidRequest(f"This response leaves out the value of {name}. Get the entry, or list with values=True.")


class TaskInfo(views.TaskFields):
    """A task's status, its newest attempt, and its cleanup."""


def _typed_id(kind: type[views.View], typed: Callable[[Any, str], str]) -> None:
    """Makes `id` give a subclass of `str`. The field itself stays plain text, since msgspec writes no subclass."""
    plain = getattr(kind, "id")  # noqa: B009 - the field's descriptor, which a type checker takes for its value

    def typed_id(view: views.View) -> str:
        """The full key. Any method that takes an id knows it by its type."""
        return typed(view, plain.__get__(view))

    setattr(kind, "id", property(typed_id, plain.__set__))  # noqa: B010


_typed_id(Entry, lambda entry, text: FullKey.of(text, entry.state_store_name))
_typed_id(TaskInfo, lambda _, text: TaskKey(text))


class Result(views.View, gc=True):
    """One item of a bulk call or a transaction."""

    id: str
    status: int
    entry: Entry | None = None
    deleted: bool = False
    problem: views.Problem | None = field(default=None, name="error")

    @property
    def ok(self) -> bool:
        """Whether the item succeeded."""
        return self.problem is None

    @property
    def error(self) -> StateError | None:
        """Why the item failed, or None."""
        return None if self.problem is None else from_problem(self.problem)


class Results(views.View, gc=True):
    results: list[Result]


class EntryPage(views.View, gc=True):
    items: list[Entry]
    cursor: str | None


class TaskPage(views.View, gc=True):
    items: list[TaskInfo]
    cursor: str | None
