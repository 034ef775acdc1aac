"""Keeps a response of many entries within its limit, and loads the large values that fit."""

from __future__ import annotations

import msgspec

from state.model.writes.operations import Found
from state.model.writes.rules import Actor
from state.service.entries import reads
from state.service.stores.store import Store
from taskstate.protocol import limits
from taskstate.protocol.errors import StateError, detached

OTHER_FIELDS_BYTES = 800
"""The names of an entry's fields, and the fields whose length has a small bound."""
_URL_BYTES = 2500


class ResponseBudget:
    """The room left in a response. The first entry always fits, so that a caller who asks again makes progress.

    Values that come as URLs take little room. They count towards the largest response too, since the caller loads them.
    """

    def __init__(self, store: Store, actor: Actor, *, values: bool) -> None:
        self._limit = store.response_limit
        self._actor = actor
        self._values = values
        self._used = 0
        self._behind_urls = 0

    def takes(self, found: Found) -> bool:
        """Returns whether the entry fits, and counts it if so."""
        entry, used, behind_urls = found.entry, self._used, self._behind_urls
        texts = entry.created_by, entry.modified_by, entry.content_type, entry.spelling, entry.tags
        used += OTHER_FIELDS_BYTES + 12 * len(found.key.full.encode()) + len(msgspec.json.encode(texts))
        if self._values and self._actor.may_read_value(entry):
            if entry.size > self._limit:
                used, behind_urls = used + _URL_BYTES, behind_urls + entry.size
            else:
                used += entry.size
        if self._used and (used > self._limit or used + behind_urls > limits.VALUE_BYTES):
            return False
        self._used, self._behind_urls = used, behind_urls
        return True


async def loaded(store: Store, actor: Actor, found: Found) -> Found | StateError:
    """Reads the entry again with its large value, or returns the error. The entry may have changed, grown or gone."""
    try:
        return await reads.get(store, actor, found.key)
    except StateError as error:
        return detached(error)
