"""Keeps a response of many entries within the body limit, and loads the large values that fit."""

from __future__ import annotations

from state.model.writes.operations import Found
from state.model.writes.rules import Actor
from state.service.entries import reads
from state.service.stores.store import Store
from taskstate.protocol import limits
from taskstate.protocol.errors import StateError, detached

_OTHER_FIELDS_BYTES = 3000


class ResponseBudget:
    """The room left in a response. The first entry always fits, so that a caller who asks again makes progress."""

    def __init__(self, actor: Actor, *, values: bool, body_limit: int = limits.BODY_BYTES) -> None:
        self._most = min(limits.VALUE_BYTES, body_limit)
        self._actor = actor
        self._values = values
        self._used = 0

    def takes(self, found: Found) -> bool:
        """Returns whether the entry fits, and counts it if so."""
        entry = found.entry
        size = _OTHER_FIELDS_BYTES + 12 * len(found.key.full.encode()) + (limits.TAG_BYTES if entry.tags else 0)
        if self._values and not entry.is_file and self._actor.may_read(entry):
            size += entry.size
        if self._used and self._used + size > self._most:
            return False
        self._used += size
        return True


async def loaded(store: Store, actor: Actor, found: Found) -> Found | StateError:
    """Reads the entry again with its large value, or returns the error. The entry may have changed, grown or gone."""
    try:
        return await reads.get(store, actor, found.key)
    except StateError as error:
        return detached(error)
