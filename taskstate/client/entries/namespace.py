"""The operations on a store's generic state, or on one task's."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping
from types import UnionType
from typing import Any, TypeVar, Unpack, overload

from taskstate.client.admin.restore import AsyncRestoring
from taskstate.client.arguments import (
    BulkSaveOptions,
    ConsistencyName,
    Number,
    PatchOptions,
    SaveOptions,
    Seconds,
    given,
    patch_fields,
    save_fields,
)
from taskstate.client.encoding import to_json
from taskstate.client.entries import bulk, value_urls
from taskstate.client.entries.handle import EntryId, EntrySource
from taskstate.client.entries.listing import AsyncListing
from taskstate.client.entries.transaction import AsyncTransaction
from taskstate.client.entries.updating import REQUIRED, UpdateOptions, update
from taskstate.client.entries.value_writes import write_entry
from taskstate.client.entries.waiting import AsyncWaiting
from taskstate.client.files.files import AsyncFiles
from taskstate.client.http.write_names import WriteName
from taskstate.client.ids import Id
from taskstate.client.results import Entry, Result
from taskstate.protocol import jsontext, urls, views
from taskstate.protocol.errors import InvalidRequest, NotFound

M = TypeVar("M")
D = TypeVar("D")


class AsyncNamespace(AsyncFiles, AsyncListing, AsyncWaiting, AsyncRestoring):
    """`create_only` and `consistency` take the store's defaults when they are left out.

    No write is applied twice, however often the client has to send it. An `idempotency_key` extends that to a
    repeat of the whole call, also from another process, for 24 hours.
    """

    async def get(self, state_id: EntrySource, *, consistency: ConsistencyName | None = None) -> Entry:
        """The entry with its value. Raises `NotFound`.

        With `consistency="eventual"`, a read costs half as much on Cosmos, and may be behind.
        """
        query = None if consistency is None else {"consistency": consistency}
        return await value_urls.read(self._session, Entry, self._source(state_id), query)

    @overload
    async def value(self, state_id: EntrySource, *, model: type[M]) -> M: ...
    @overload
    async def value(self, state_id: EntrySource, default: D, *, model: type[M]) -> M | D: ...
    @overload
    async def value(self, state_id: EntrySource, default: Any = ..., *, model: Any = None) -> Any: ...
    async def value(self, state_id: EntrySource, default: Any = REQUIRED, *, model: Any = None) -> Any:
        """The value alone, as `model` if one is given, or `default` if there is no entry."""
        entry = await (self.get(state_id) if default is REQUIRED else self.find(state_id))
        if entry is None:
            return default
        return entry.value if model is None else entry.parse(model)

    async def find(self, state_id: EntrySource, *, consistency: ConsistencyName | None = None) -> Entry | None:
        """The entry with its value, or None if there is none."""
        try:
            return await self.get(state_id, consistency=consistency)
        except NotFound:
            return None

    async def save(
        self,
        state_id: EntryId,
        value: Any,
        *,
        idempotency_key: Id | None = None,
        **options: Unpack[SaveOptions],
    ) -> Entry:
        """Replaces the whole entry, but `sensitive` and `keep_after_task` stay unless they are given.

        - `ttl` is how long the entry lasts, and -1 is for ever. Without it, the store's default applies.
        - `tags` maps names to text. A name has no colon, and tags are never secret.
        - `sensitive=True` lets only tokens with the scope sensitive:read read the content.
        - `keep_after_task=True` spares the entry at its task's cleanup. Past the deadline, a save has to pass it again.
        - `etag` saves only over that version, and `create_only=True` only if there is no entry. Otherwise the save
          raises `PreconditionFailed`.
        - `idempotency_key` makes a repeat of the call return the first outcome for 24 hours, a failed condition too.
          Another call with that key in the same partition raises `IdempotencyKeyReused`.

        A tuple, a set or a numpy array is saved as an array, a date or a time as ISO 8601 text, a `Decimal` with all
        its digits, and a key such as 7 as the text "7". Bytes, NaN and infinity are refused.
        """
        fields = save_fields(options) | {"value": to_json(value)}
        return await write_entry(self, self._session, "PUT", self._id(state_id), fields, idempotency_key)

    async def patch(
        self,
        state_id: EntryId,
        *,
        idempotency_key: Id | None = None,
        **options: Unpack[PatchOptions],
    ) -> Entry:
        """Changes what it names, atomically, and leaves the rest.

        The value changes by at most one of `merge` (a JSON merge patch, RFC 7396), `increment`, `min` and `max`. The
        last three create a missing entry, with `ttl_on_create` as its TTL. Any other patch of a missing entry raises
        `NotFound`. `ttl`, `tags`, `keep_after_task`, `etag` and `idempotency_key` are those of `save`.

        The client itself finishes a merge into a value that is too large for the server to load, which needs the scope
        state:read. If other writers keep coming first for the client's whole `timeout`, it raises `Throttled`.
        """
        fields = patch_fields(options)
        return await write_entry(self, self._session, "PATCH", self._id(state_id), fields, idempotency_key)

    async def increment(
        self,
        state_id: EntryId,
        by: Number = 1,
        *,
        ttl_on_create: Seconds | None = None,
        idempotency_key: Id | None = None,
    ) -> Any:
        """Returns the sum. An absent entry counts as 0.

        The sum is exact. With `ttl_on_create=60`, the entry counts for a minute, and then starts again.
        """
        if by is None:
            raise InvalidRequest("An increment is a number, not None.")
        entry = await self.patch(state_id, increment=by, ttl_on_create=ttl_on_create, idempotency_key=idempotency_key)
        return entry.value

    @overload
    async def update(
        self,
        state_id: EntryId,
        change: Callable[[M], M | Awaitable[M]],
        *,
        model: type[M],
        default: M | Mapping[str, Any] = ...,
        **options: Unpack[UpdateOptions],
    ) -> Entry: ...
    @overload
    async def update(
        self,
        state_id: EntryId,
        change: Callable[[M | None], M | Awaitable[M]],
        *,
        model: type[M],
        default: None,
        **options: Unpack[UpdateOptions],
    ) -> Entry: ...
    @overload
    async def update(
        self,
        state_id: EntryId,
        change: Callable[[Any], Any],
        *,
        model: UnionType | None = None,
        default: Any = ...,
        **options: Unpack[UpdateOptions],
    ) -> Entry: ...
    async def update(
        self,
        state_id: EntryId,
        change: Callable[[Any], Any],
        *,
        model: Any = None,
        default: Any = REQUIRED,
        **options: Unpack[UpdateOptions],
    ) -> Entry:
        """Compare-and-swap: stores `change(value)`, and calls it again if another writer came first, until `timeout`.

        The entry keeps the options that are not given, and the members that `model` does not declare. Where there is
        no entry, one is made from `change(default)`.

        The options are `ttl`, `tags`, `keep_after_task` and `timeout`. That is 120 seconds by default, and ends in
        `PreconditionFailed`.

        A key that is not text is refused unless `model` types it, because the next `change` would not find it.
        Undeclared members in a list stay with their item, so change items in place. The update is refused if it is
        unclear whose they are, or if `model` writes a field under a name that it does not read. pydantic rounds a
        `float` field.
        """
        return await update(self, state_id, change, default, model, options)

    async def delete(self, state_id: EntryId, *, etag: str | None = None, idempotency_key: Id | None = None) -> bool:
        """Returns whether there was an entry.

        With `etag`, it raises `PreconditionFailed` unless the entry has that version.
        """
        headers, write_name = given(**{"if-match": etag}), WriteName(idempotency_key, by_entry=True)
        response = await self._session.call("DELETE", self._entry(state_id), headers=headers, write_name=write_name)
        return response.headers.get("x-deleted") == "true"

    def url(self, state_id: EntryId | None = None) -> str:
        """The entry's `taskstate://` URL, or with no id that of the directory of all entries here. It sends no request.

        The URL names neither the app nor the tenant, which are the file system's options.
        """
        return urls.url(self._place.store, self._place.task_id, None if state_id is None else self._id(state_id))

    def transaction(self, *, idempotency_key: Id | None = None) -> AsyncTransaction:
        """Gathers operations on one partition, and applies them all together or not at all."""
        return AsyncTransaction(self, idempotency_key)

    async def get_many(
        self, state_ids: Iterable[EntryId], *, consistency: ConsistencyName | None = None
    ) -> list[Result]:
        """A result for each id, in order. A missing entry is a result with the status 404.

        The results are no snapshot. For one, use the gets of a transaction.
        """
        ids = [to_json(state_id) for state_id in bulk.id_list(self, state_ids)]
        return await bulk.read_in_parts(self._session, f"{self._path}/bulk/get", ids, {"consistency": consistency})

    async def save_many(
        self,
        values: Mapping[Any, Any],
        *,
        etags: Mapping[Any, str] | None = None,
        raise_on_error: bool = True,
        idempotency_key: Id | None = None,
        **options: Unpack[BulkSaveOptions],
    ) -> list[Result]:
        """Saves each value by itself. Once all have been tried, it raises the first error, unless told not to.

        `etags` maps ids to the versions that they must have. With `raise_on_error=False`, the errors are in the
        results. The other options are those of `save`.
        """
        fields = save_fields(options, BulkSaveOptions)
        texts = {state_id: to_json(value) for state_id, value in bulk.by_id(self, values, "values").items()}
        for text in texts.values():
            jsontext.within_limits(bytes(text))  # one too large for any request must not fail the call half-way
        items = [item | fields | {"value": texts[item["id"]]} for item in bulk.with_etags(self, texts, etags)]
        results = await bulk.write_in_parts(
            self, self._session, "save", items, WriteName(idempotency_key, by_entry=True)
        )
        return bulk.checked(results) if raise_on_error else results

    async def delete_many(
        self,
        state_ids: Iterable[EntryId],
        *,
        etags: Mapping[Any, str] | None = None,
        raise_on_error: bool = True,
        idempotency_key: Id | None = None,
    ) -> list[Result]:
        """Deletes each entry by itself. Once all have been tried, it raises the first error, unless told not to.

        `etags` maps ids to the versions that they must have. With `raise_on_error=False`, the errors are in the
        results.
        """
        ids = bulk.id_list(self, state_ids)
        items = bulk.with_etags(self, ids, etags)
        write_name = WriteName(idempotency_key, by_entry=len(set(ids)) == len(ids))
        results = await bulk.write_in_parts(self, self._session, "delete", items, write_name)
        return bulk.checked(results) if raise_on_error else results

    async def delete_prefix(self, prefix: EntryId, *, progress: Callable[[int], object] | None = None) -> int:
        """Deletes the entry `prefix` and all under it, by whole segments. Returns how many.

        A prefix that ends in `::` spares the entry itself. `progress` is called with the count so far.
        """
        session, body, total = self._session, {"prefix": self._id(prefix, "prefix")}, 0
        while True:
            step = await session.fetch(
                views.PrefixDeleted, "POST", f"{self._path}/bulk/delete-prefix", json=body, write_name=WriteName()
            )
            total += step.deleted
            if progress is not None:
                progress(total)
            if step.done:
                return total

    async def count_prefix(self, prefix: EntryId) -> views.PrefixDeleted:
        """What `delete_prefix` would delete. Unless it is `done`, there are more."""
        body = {"prefix": self._id(prefix, "prefix"), "dryRun": True}
        return await self._session.fetch(
            views.PrefixDeleted, "POST", f"{self._path}/bulk/delete-prefix", json=body, reads=True
        )
