"""Building a transaction."""

from __future__ import annotations

import os
from contextlib import nullcontext
from typing import Any, Self, Unpack

from taskstate.client.arguments import (
    PatchOptions,
    SaveOptions,
    given,
    patch_fields,
    save_fields,
)
from taskstate.client.encoding import to_json
from taskstate.client.entries.handle import EntryId, Handle
from taskstate.client.entries.value_writes import Operation, Write
from taskstate.client.http.write_names import NamedWrite, WriteName
from taskstate.client.ids import Id
from taskstate.client.results import Result, Results
from taskstate.protocol.errors import InvalidRequest
from taskstate.protocol.keys import refuse_two_spellings


class TransactionBuilder:
    """Operations on one partition, applied in order, all together or not at all. The methods chain."""

    def __init__(self, handle: Handle, idempotency_key: Id | None) -> None:
        self._handle = handle
        self._session = handle._session
        self._idempotency_key = idempotency_key
        self._operations: list[dict[str, Any]] = []
        self._sent = False
        self._process = os.getpid()
        self.results: list[Result] = []

    def get(self, state_id: EntryId) -> Self:
        """Reads the entry as the operations before it left it. If there is none, its result has the status 404."""
        return self._add("get", state_id, {})

    def save(
        self,
        state_id: EntryId,
        value: Any,
        **options: Unpack[SaveOptions],
    ) -> Self:
        """Replaces the entry, with the options of a store's `save`."""
        fields = save_fields(options)
        return self._add("save", state_id, fields | {"value": to_json(value)})

    def patch(
        self,
        state_id: EntryId,
        **options: Unpack[PatchOptions],
    ) -> Self:
        """Changes what it names, with the options of a store's `patch`."""
        fields = patch_fields(options)
        return self._add("patch", state_id, fields)

    def delete(self, state_id: EntryId, *, etag: str | None = None) -> Self:
        """Deletes the entry, if there is one."""
        return self._add("delete", state_id, given(etag=etag))

    def check(self, state_id: EntryId, *, etag: str | None = None, exists: bool = True) -> Self:
        """Fails the transaction unless the entry exists, with `etag` if one is given, or else is absent as asked."""
        return self._add("check", state_id, given(etag=etag, exists=exists))

    def _add(self, op: str, state_id: EntryId, fields: dict[str, Any]) -> Self:
        self._require_unsent()
        self._operations.append({"op": op, "id": self._handle._id(state_id), **fields})
        return self

    async def _commit(self) -> list[Result]:
        self._require_unsent()
        self._sent = True
        operations = self._operations
        if not operations:
            return []
        refuse_two_spellings(operation["id"] for operation in operations)
        reads = self._idempotency_key is None and all(operation["op"] in ("get", "check") for operation in operations)
        handle, parts = self._handle, [Operation(fields["op"], fields["id"], fields) for fields in operations]
        with nullcontext() if reads else NamedWrite(WriteName(self._idempotency_key)) as name:
            path = f"{handle._path}/transaction"
            write = Write(self._session, "POST", path, parts, handle._entry, name, lambda sent: {"operations": sent})
            self.results = (await write.send(Results)).results
        return self.results

    def _require_unsent(self) -> None:
        if self._sent:
            raise InvalidRequest("This transaction has been sent. Begin another.")
        if os.getpid() != self._process:
            raise InvalidRequest("Only the process that began a transaction can go on with it. Begin another.")

    def _commits_at_exit(self, failure: type[BaseException] | None) -> bool:
        """A forked child that leaves the block must not apply its parent's operations a second time."""
        return failure is None and not self._sent and os.getpid() == self._process


class AsyncTransaction(TransactionBuilder):
    """Commits at the end of an `async with` block that did not raise, or at `commit`."""

    async def commit(self) -> list[Result]:
        """Sends the operations, and returns a result for each."""
        return await self._commit()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._commits_at_exit(failure):
            await self._commit()
