"""Saving and loading values. A small one is part of what names it, and a large one has an entry of its own.

A list of messages changes at each step, but mostly at its end. Such a value names the entry that it has grown from, and
holds only what differs, for as long as that is small.
"""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from msgspec import to_builtins

from taskstate import AsyncTask, AsyncTransaction, Entry, NotFound, PreconditionFailed, TaskClosed
from taskstate.integrations.langgraph.sighting import Sighting
from taskstate.integrations.langgraph.stored import DeletedMeanwhile, RootDeleted, Value, named_by, parse
from taskstate.protocol.limits import KIB, NEVER, TRANSACTION_OPERATIONS

_INLINE_BYTES = 16 * KIB
_HEAD_BYTES = 16
"""The start of a value, which has its length, and so changes as it grows. Stored values rely on this number."""
_TRANSACTION_BYTES = 448 * KIB
"""The large values that fit in a save's own commit, as base64 and beside its other rows. The rest are files."""
_FILES_PER_COMMIT = TRANSACTION_OPERATIONS - _TRANSACTION_BYTES // _INLINE_BYTES - 3
"""The operations that are left beside the large values, two checks and the save itself."""
_UPLOAD_TTL = timedelta(days=1)
"""How long a file stays if no commit names it. It must outlast the uploads of one save."""


class Saving:
    """The save of one record or one list of writes, with the values that it names.

    It commits only if the oldest entry that it rests on is still there. A thread is deleted whole, so a reader never
    meets half a checkpoint, even if the thread was deleted while one was being saved. With `root`, that root
    checkpoint must be there too. A file is uploaded with a TTL, which the commit lifts.
    """

    def __init__(
        self, task: AsyncTask, serde: SerializerProtocol, rests_on: str | None = None, *, root: Sighting | None = None
    ) -> None:
        self.rests_on = rests_on
        self.contents: dict[str, bytes] = {}
        """Of the entries and files that this save makes."""
        self._task = task
        self._serde = serde
        self._root = root
        self._large: dict[str, bytes] = {}
        self._files: list[Entry] = []

    async def add(self, value: Any, earlier: Value | None = None, contents: Mapping[str, bytes] = {}) -> Value:
        """`earlier` is the channel's last value. `contents` may have that of the entry or file which it names."""
        kind, serialized = self._serde.dumps_typed(value)
        if len(data := bytes(serialized)) <= _INLINE_BYTES:
            return Value(kind, data)
        if earlier and (rest := contents.get(earlier.state_id or "", b"")[_HEAD_BYTES:]):
            at = data.find(rest, 0, len(rest) + 2 * _HEAD_BYTES)
            if at >= 0 and len(data) - len(rest) <= _INLINE_BYTES:
                return Value(kind, data[:at] + data[at + len(rest) :], earlier.entry, earlier.blob, at)
        state_id = f"values::{uuid.uuid4().hex}"
        self.contents[state_id] = data
        if len(data) + sum(map(len, self._large.values())) <= _TRANSACTION_BYTES:
            self._large[state_id] = data
            return Value(kind, entry=state_id)
        self._files.append(await self._task.upload(state_id, data, ttl=_UPLOAD_TTL))
        return Value(kind, blob=state_id)

    async def commit(
        self, state_id: str, item: object, *, create_only: bool, tags: dict[str, str] | None = None
    ) -> Entry:
        root, sent_at = self._root, time.time()
        options: dict[str, Any] = {"ttl": NEVER, "tags": tags, "create_only": create_only}
        if self.rests_on or self.contents or (root and not root.spares_check()):
            saved = await self._commit_with_checks(state_id, item, options)
        else:
            saved = await self._task.save(state_id, to_builtins(item), **options)
            if root and not root.covers_answer() and not await self._task.find(root.state_id, consistency="strong"):
                await self._task.delete(state_id)
                raise RootDeleted
        if root:
            root.at = max(root.at, sent_at)
        return saved

    async def _commit_with_checks(self, state_id: str, item: object, options: dict[str, Any]) -> Entry:
        files = self._files
        while len(files) > _FILES_PER_COMMIT:
            await self._send(self._begin(files[-_FILES_PER_COMMIT:]), _FILES_PER_COMMIT)
            files = files[:-_FILES_PER_COMMIT]
        transaction = self._begin(files)
        for value_id, data in self._large.items():
            transaction.save(value_id, to_builtins(data), ttl=NEVER)
        transaction.save(state_id, to_builtins(item), **options)
        saved = await self._send(transaction, len(files))
        assert saved is not None
        return saved

    @property
    def _checked(self) -> list[str]:
        return [state_id for state_id in (self._root.state_id if self._root else None, self.rests_on) if state_id]

    def _begin(self, files: list[Entry]) -> AsyncTransaction:
        """A transaction that makes the checks, and lifts the TTL of the files."""
        transaction = self._task.transaction()
        for state_id in self._checked:
            transaction.check(state_id)
        for file in files:
            transaction.patch(file.state_id, ttl=NEVER, etag=file.etag)
        return transaction

    async def _send(self, transaction: AsyncTransaction, files: int) -> Entry | None:
        """Returns the entry of the last operation. After a refusal nothing names the files, so it deletes them."""
        try:
            return (await transaction.commit())[-1].entry
        except (PreconditionFailed, NotFound) as refusal:
            with suppress(TaskClosed):
                await self._task.delete_many([file.state_id for file in self._files])
            if self._root and refusal.operation_index == 0:
                raise RootDeleted from refusal
            if refusal.operation_index in range(len(self._checked) + files):
                raise DeletedMeanwhile from refusal
            raise


class Loading:
    """Loads the values of one checkpoint after another, and fetches those that neighbours share only once."""

    def __init__(self, task: AsyncTask, serde: SerializerProtocol) -> None:
        self._task = task
        self._serde = serde
        self._entries: dict[str, bytes] = {}
        self._files: dict[str, bytes] = {}

    @property
    def contents(self) -> dict[str, bytes]:
        return self._entries | self._files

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
        return [self._serde.loads_typed((value.type, await self._data(value))) for value in values]

    async def _data(self, value: Value) -> bytes:
        if value.entry:
            if (content := self._entries.get(value.entry)) is None:
                raise NotFound(f"A checkpoint's value is missing from the entry {value.entry}.")
        elif value.blob:
            if (content := self._files.get(value.blob)) is None:
                content = self._files[value.blob] = await self._task.download_bytes(value.blob)
        else:
            return value.data
        return content if value.at is None else value.data[: value.at] + content[_HEAD_BYTES:] + value.data[value.at :]
