"""The operations on a store's generic state, or on one task's."""

from __future__ import annotations

import inspect
import random
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Unpack

from msgspec import Raw

from taskstate.client.admin.restore import AsyncRestoring
from taskstate.client.arguments import (
    BulkSaveOptions,
    Number,
    PatchOptions,
    SaveOptions,
    Seconds,
    Tags,
    exact_seconds,
    given,
    patch_fields,
    save_fields,
)
from taskstate.client.encoding import from_json, parse, to_json, to_json_for
from taskstate.client.entries import bulk
from taskstate.client.entries.listing import AsyncListing
from taskstate.client.entries.transaction import AsyncTransaction
from taskstate.client.entries.waiting import AsyncWaiting
from taskstate.client.files.files import AsyncFiles
from taskstate.client.http.write_names import WriteName
from taskstate.client.ids import Id, id_text
from taskstate.client.results import Entry, Result
from taskstate.protocol import jsontext, views
from taskstate.protocol.errors import InvalidRequest, NotFound, PreconditionFailed, quoted

REQUIRED: Any = object()
UPDATE_SECONDS = 120
_MOST_TRIES_TO_SKIP = 100


class AsyncNamespace(AsyncFiles, AsyncListing, AsyncWaiting, AsyncRestoring):
    """`create_only` and `consistency` take the store's defaults when they are left out.

    No write is applied twice, however often the client has to send it. An `idempotency_key` extends that to a
    repeat of the whole call, also from another process, for 24 hours.
    """

    async def get(self, state_id: Id, *, consistency: str | None = None) -> Entry:
        """The entry with its value. Raises `NotFound`."""
        query = None if consistency is None else {"consistency": consistency}
        return await self._session.fetch(Entry, "GET", self._entry(state_id), query=query)

    async def value(self, state_id: Id, default: Any = REQUIRED, *, model: type | None = None) -> Any:
        """The value alone, as `model` if one is given, or `default` if there is no entry."""
        entry = await (self.get(state_id) if default is REQUIRED else self.find(state_id))
        if entry is None:
            return default
        return entry.value if model is None else entry.parse(model)

    async def find(self, state_id: Id, *, consistency: str | None = None) -> Entry | None:
        try:
            return await self.get(state_id, consistency=consistency)
        except NotFound:
            return None

    async def save(
        self,
        state_id: Id,
        value: Any,
        *,
        idempotency_key: Id | None = None,
        **options: Unpack[SaveOptions],
    ) -> Entry:
        """Replaces the whole entry, but `sensitive` and `keep_after_task` stay unless they are given."""
        fields, text = save_fields(options), to_json(value)
        write_name = WriteName.for_save(fields, idempotency_key)
        entry = await self._session.fetch(
            Entry, "PUT", self._entry(state_id), json=fields | {"value": text}, write_name=write_name
        )
        entry.json = text
        return entry

    async def patch(
        self,
        state_id: Id,
        *,
        idempotency_key: Id | None = None,
        **options: Unpack[PatchOptions],
    ) -> Entry:
        """Changes what it names, atomically, and leaves the rest."""
        body = patch_fields(options)
        return await self._session.fetch(
            Entry, "PATCH", self._entry(state_id), json=body, write_name=WriteName(idempotency_key)
        )

    async def increment(
        self, state_id: Id, by: Number = 1, *, ttl_on_create: Seconds | None = None, idempotency_key: Id | None = None
    ) -> Any:
        """Returns the sum. An absent entry counts as 0."""
        if by is None:
            raise InvalidRequest("An increment is a number, not None.")
        entry = await self.patch(state_id, increment=by, ttl_on_create=ttl_on_create, idempotency_key=idempotency_key)
        return entry.value

    async def update(
        self,
        state_id: Id,
        change: Callable[[Any], Any],
        *,
        default: Any = REQUIRED,
        model: type | None = None,
        ttl: Seconds | None = None,
        tags: Tags | None = None,
        keep_after_task: bool | None = None,
        timeout: Seconds = UPDATE_SECONDS,  # noqa: ASYNC109 - the blocking client has no asyncio.timeout
    ) -> Entry:
        """Compare-and-swap: stores `change(value)`, and calls it again if another writer came first, until `timeout`.

        The entry keeps the options that are not given. Where there is none, one is made from `change(default)`.
        """
        options = patch_fields({"ttl": ttl, "tags": tags, "keep_after_task": keep_after_task})
        deadline, longest_pause = time.monotonic() + exact_seconds(timeout), 0.0
        while True:
            began = time.monotonic()
            entry = await (self.get(state_id) if default is REQUIRED else self.find(state_id))
            text = await _changed(entry, change, default, model)
            if entry is None:
                method, body = "PUT", options | {"value": text, "concurrency": "firstWrite"}
            else:
                method, body = "PATCH", options | {"replace": text, "etag": entry.etag}
            try:
                entry = await self._session.fetch(
                    Entry, method, self._entry(state_id), json=body, write_name=WriteName()
                )
            except (PreconditionFailed, NotFound):
                if (now := time.monotonic()) >= deadline:
                    raise PreconditionFailed(
                        f"Other writers of {quoted(id_text(state_id))} came first for {exact_seconds(timeout):g} s."
                    ) from None
                # In units of a try, which takes longer the more writers there are and the further the server is.
                took = now - began
                longest_pause = min(
                    2 * max(longest_pause, took), _MOST_TRIES_TO_SKIP * took, (deadline - now) / 8 + took
                )
                await self._session.runtime.sleep(random.uniform(0, longest_pause))
            else:
                entry.json = text
                return entry

    async def delete(self, state_id: Id, *, etag: str | None = None, idempotency_key: Id | None = None) -> bool:
        """Returns whether there was an entry."""
        headers, write_name = given(**{"if-match": etag}), WriteName(idempotency_key)
        response = await self._session.call("DELETE", self._entry(state_id), headers=headers, write_name=write_name)
        return response.headers.get("x-deleted") == "true"

    def transaction(self, *, idempotency_key: Id | None = None) -> AsyncTransaction:
        return AsyncTransaction(self._session, f"{self._path}/transaction", idempotency_key)

    async def get_many(self, state_ids: Iterable[Id], *, consistency: str | None = None) -> list[Result]:
        """A result for each id, in order. A missing entry is a result with the status 404."""
        ids = [to_json(state_id) for state_id in bulk.id_list(state_ids)]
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
        """Saves each value by itself. Once all have been tried, it raises the first error, unless told not to."""
        fields = save_fields(options, BulkSaveOptions)
        texts = {state_id: to_json(value) for state_id, value in bulk.by_id(values, "values").items()}
        for text in texts.values():
            jsontext.within_limits(bytes(text))  # one too large for any request must not fail the call half-way
        items = [to_json(item | fields | {"value": texts[item["id"]]}) for item in bulk.with_etags(texts, etags)]
        write_name = WriteName(idempotency_key) if etags else WriteName.for_save(fields, idempotency_key)
        results = await bulk.write_in_parts(self._session, f"{self._path}/bulk/save", items, write_name)
        for result, text in zip(results, texts.values(), strict=True):
            if result.entry is not None:
                result.entry.json = text
        return bulk.checked(results) if raise_on_error else results

    async def delete_many(
        self,
        state_ids: Iterable[Id],
        *,
        etags: Mapping[Any, str] | None = None,
        raise_on_error: bool = True,
        idempotency_key: Id | None = None,
    ) -> list[Result]:
        items = [to_json(item) for item in bulk.with_etags(bulk.id_list(state_ids), etags)]
        results = await bulk.write_in_parts(
            self._session, f"{self._path}/bulk/delete", items, WriteName(idempotency_key)
        )
        return bulk.checked(results) if raise_on_error else results

    async def delete_prefix(self, prefix: Id, *, progress: Callable[[int], object] | None = None) -> int:
        """Deletes the entry `prefix` and all under it, by whole segments. Returns how many."""
        body, total = {"prefix": id_text(prefix, "prefix")}, 0
        while True:
            step = await self._session.fetch(
                views.PrefixDeleted, "POST", f"{self._path}/bulk/delete-prefix", json=body, repeatable=True
            )
            total += step.deleted
            if progress is not None:
                progress(total)
            if step.done:
                return total

    async def count_prefix(self, prefix: Id) -> views.PrefixDeleted:
        """What `delete_prefix` would delete. Unless it is `done`, there are more."""
        body = {"prefix": id_text(prefix, "prefix"), "dryRun": True}
        return await self._session.fetch(
            views.PrefixDeleted, "POST", f"{self._path}/bulk/delete-prefix", json=body, repeatable=True
        )


async def _changed(entry: Entry | None, change: Callable[[Any], Any], default: Any, model: type | None) -> Raw:
    # The default is copied through JSON too, since `change` may alter what it is given, and may be called again.
    text = to_json(default, text_keys=model is None) if entry is None else entry._required_json()
    before = from_json(text) if model is None or (entry is None and default is None) else parse(text, model)
    if inspect.isawaitable(after := change(before)):
        after = await after
    if after is None and before is not None:
        raise InvalidRequest("The function returned None. It must return the new value, also if it changed the old.")
    return to_json_for(after, model)
