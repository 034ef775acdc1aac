"""What a task's token may read outside its task: prefixes of generic state, and single entries."""

from __future__ import annotations

from msgspec import Struct

from taskstate.protocol import views
from taskstate.protocol.errors import InvalidRequest
from taskstate.protocol.keys import SEPARATOR, Key, normal_bound, parse_key, stored_key


class Readable(Struct, frozen=True, array_like=True, omit_defaults=True):
    id: str
    """An entry's full key, or with no `store`, whole segments at the start of generic state ids in any store."""
    store: str | None = None

    @classmethod
    def parse(cls, given: str | views.StateReference) -> Readable:
        if not isinstance(given, str):
            return cls(parse_key(given.id).full, given.state_store_name.lower())
        if not given:
            raise InvalidRequest("A prefix in `read` is empty, and would cover everything. Name at least one segment.")
        return cls(normal_bound(given))

    @property
    def view(self) -> str | views.StateReference:
        return self.id if self.store is None else views.StateReference(self.store, self.id)

    def covers(self, store: str, key: Key) -> bool:
        if self.store is not None:
            return (self.store, self.id) == (store.lower(), key.full)
        return key.namespace.task_id is None and (key.state_id == self.id or self.covers_prefix(key.state_id))

    def covers_prefix(self, prefix: str) -> bool:
        """Whether it covers every generic state id that starts with this text."""
        return self.store is None and prefix.startswith(self.id.removesuffix(SEPARATOR) + SEPARATOR)

    def includes(self, other: Readable) -> bool:
        if other.store is None:
            return self == other or self.covers_prefix(other.id)
        return self.covers(other.store, stored_key(other.id))
