"""Saving and loading values. A small one is part of what names it, and a large one has an entry of its own."""

from __future__ import annotations

import uuid
from collections.abc import Iterable
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from msgspec import to_builtins

from taskstate import AsyncTask, Entry, NotFound, PreconditionFailed
from taskstate.integrations.langgraph.stored import DeletedMeanwhile, Value, named_by, parse
from taskstate.protocol.limits import KIB, NEVER

_INLINE_BYTES = 16 * KIB
_TRANSACTION_BYTES = 512 * KIB
"""The large values that fit in a save's own commit, as base64 and beside two more rows. The rest are files."""


class Saving:
    """The save of one record or one list of writes, with the values that it names.

    It commits only if the oldest entry that it rests on is still there. A thread is deleted whole, so a reader never
    meets half a checkpoint, even if the thread was deleted while one was being saved.
    """

    def __init__(self, task: AsyncTask, serde: SerializerProtocol, rests_on: str | None = None) -> None:
        self.rests_on = rests_on
        self._task = task
        self._serde = serde
        self._large: dict[str, bytes] = {}

    async def add(self, value: Any) -> Value:
        kind, serialized = self._serde.dumps_typed(value)
        if len(data := bytes(serialized)) <= _INLINE_BYTES:
            return Value(kind, data)
        state_id = f"values::{uuid.uuid4().hex}"
        if len(data) + sum(map(len, self._large.values())) <= _TRANSACTION_BYTES:
            self._large[state_id] = data
            return Value(kind, entry=state_id)
        await self._task.upload(state_id, data, ttl=NEVER)
        self.rests_on = self.rests_on or state_id
        return Value(kind, blob=state_id)

    async def commit(
        self, state_id: str, item: object, *, create_only: bool, tags: dict[str, str] | None = None
    ) -> Entry:
        if not (self.rests_on or self._large):
            return await self._task.save(state_id, to_builtins(item), ttl=NEVER, tags=tags, create_only=create_only)
        transaction = self._task.transaction()
        if self.rests_on:
            transaction.check(self.rests_on)
        for value_id, data in self._large.items():
            transaction.save(value_id, to_builtins(data), ttl=NEVER)
        transaction.save(state_id, to_builtins(item), ttl=NEVER, tags=tags, create_only=create_only)
        try:
            *_, saved = await transaction.commit()
        except PreconditionFailed as refusal:
            if self.rests_on and refusal.operation_index == 0:
                raise DeletedMeanwhile from refusal
            raise
        assert saved.entry is not None
        return saved.entry


class Loading:
    """Loads the values of one checkpoint after another, and fetches those that neighbours share only once."""

    def __init__(self, task: AsyncTask, serde: SerializerProtocol) -> None:
        self._task = task
        self._serde = serde
        self._entries: dict[str, bytes] = {}
        self._files: dict[str, bytes] = {}

    async def prefetch(self, values: Iterable[Value]) -> None:
        """Reads those that are value entries, together."""
        if missing := [*{value.entry for value in values if value.entry} - self._entries.keys()]:
            for state_id, result in zip(missing, await self._task.get_many(missing, consistency="strong"), strict=True):
                if result.entry:
                    self._entries[state_id] = parse(result.entry, bytes)
                elif result.error and not isinstance(result.error, NotFound):
                    raise result.error

    async def load(self, values: list[Value]) -> list[Any]:
        """Raises `NotFound` if the entry of one is gone."""
        if named := named_by(values):
            await self.prefetch(values)
            self._files = {state_id: data for state_id, data in self._files.items() if state_id in named}
        return [self._serde.loads_typed((value.type, value.data or await self._data(value))) for value in values]

    async def _data(self, value: Value) -> bytes:
        if value.entry and value.entry not in self._entries:
            raise NotFound(f"A checkpoint's value is missing from the entry {value.entry}.")
        if value.blob and value.blob not in self._files:
            self._files[value.blob] = await self._task.download_bytes(value.blob)
        return self._entries[value.entry] if value.entry else self._files[value.blob] if value.blob else value.data
