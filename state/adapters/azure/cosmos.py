"""Tables and task documents in Cosmos DB."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping, Sequence
from email.utils import parsedate_to_datetime
from typing import Any

from azure.core import MatchConditions

from state.adapters.azure.cosmos_account import CosmosAccount
from state.adapters.azure.cosmos_container import Item, Where
from state.adapters.azure.cosmos_items import ABOVE_ALL, WITHOUT_VALUE, from_item, item_id, sort_key, to_item
from state.adapters.azure.cosmos_merge import merged
from state.config import containers
from state.ports import Clock, Document, Versioned, Write

_SYSTEM_FIELDS = frozenset({"id", "_rid", "_self", "_etag", "_attachments", "_ts", "_lsn"})
_DOCUMENTS_AT_ONCE = 1000
_OVERLAP_SECONDS = 120
"""Each partition has its own clock, and stamps a write before a query can see it."""


class CosmosTable:
    def __init__(self, account: CosmosAccount, container: str, clock: Clock) -> None:
        self._account = account
        self._name = container
        self._clock = clock

    async def open(self) -> None:
        await self._account.open(containers.table(self._name))

    async def exists(self) -> bool:
        return await self._account.exists(self._name)

    async def read(self, partition: str, keys: Sequence[str], *, eventual: bool = False) -> dict[str, Versioned]:
        container = self._account.container(self._name, eventual=eventual)
        if len(keys) == 1:
            item = await container.read(item_id(keys[0]), partition)
            return {} if item is None else {keys[0]: from_item(item)}
        ids = {f"@id{index}": item_id(key) for index, key in enumerate(keys)}
        query = f"SELECT * FROM c WHERE c.id IN ({', '.join(ids)})"
        items = await container.some(query, ids, len(keys), {"partition_key": partition})
        return {item["fullKey"]: from_item(item) for item in items}

    async def scan(
        self,
        prefix: str,
        *,
        after: str = "",
        before: str | None = None,
        reverse: bool = False,
        limit: int,
        partition: str | None = None,
        listed_only: bool = False,
        values: bool = False,
        eventual: bool = False,
    ) -> list[Versioned]:
        container = self._account.container(self._name, eventual=eventual)
        low, high = sort_key(max(prefix, after)), sort_key(prefix) + ABOVE_ALL
        bounds = {"@low": low, "@high": high if before is None else min(high, sort_key(before))}

        # By key and not by continuation token: those do not work across partitions, or across SDK versions.
        async def read_page(where: Where, past: str | None, size: int) -> list[Item]:
            parameters = bounds if past is None else bounds | {"@high" if reverse else "@low": past}
            from_low = ">=" if after < prefix and (past is None or reverse) else ">"
            condition = f"c.sort {from_low} @low AND c.sort < @high{' AND c.listed = true' * listed_only}"
            fields = "*" if values else WITHOUT_VALUE
            return await container.first(fields, condition, parameters, size, where, order_by="sort", reverse=reverse)

        if partition is None:
            items = await merged(await container.physical_partitions(), read_page, limit, reverse=reverse)
        else:
            items = await read_page({"partition_key": partition}, None, limit)
        return [from_item(item) for item in items]

    async def due(self, now: int, *, limit: int, partition: str | None = None) -> list[Versioned]:
        # With no TOP or ORDER BY, the gateway itself goes from one partition to the next.
        query, where = (
            "SELECT * FROM c WHERE c.dueAt <= @now",
            {} if partition is None else {"partition_key": partition},
        )
        items = await self._account.container(self._name).some(query, {"@now": now}, limit, where)
        return [from_item(item) for item in items]

    async def commit(self, partition: str, writes: Sequence[Write]) -> list[str | None]:
        # A batch even for one write: it is a POST, and aiohttp sends a PUT or a DELETE again unseen.
        container = self._account.container(self._name)
        async with container.writing(len(writes)):
            now = self._clock.now()
            results = await container.proxy.execute_item_batch(
                [_operation(write, now) for write in writes], partition_key=partition
            )
        return [result["eTag"] if write.row else None for write, result in zip(writes, results, strict=True)]


class CosmosDocuments:
    def __init__(self, account: CosmosAccount, container: str) -> None:
        self._account = account
        self._name = container

    async def open(self) -> None:
        await self._account.open(containers.documents(self._name))

    async def read(self, document_id: str) -> Document | None:
        # Another SDK may have stored such an id. In a request's path it would name some other resource.
        if any(character in document_id for character in "/\\?#\t\r\n") or document_id.endswith(" "):
            return None
        item = await self._account.container(self._name).read(document_id, document_id)
        return None if item is None else _document(item)

    async def write(self, document: Document) -> None:
        container, item = self._account.container(self._name), document.fields | {"id": document.id}
        async with container.writing():
            if document.revision is None:
                await container.proxy.create_item(item)
            else:  # not an upsert, which creates an absent item whatever the etag
                await container.proxy.replace_item(
                    document.id, item, etag=document.revision, match_condition=MatchConditions.IfNotModified
                )

    async def remove(self, document: Document) -> None:
        container = self._account.container(self._name)
        async with container.writing():
            await container.proxy.delete_item(
                document.id, document.id, etag=document.revision, match_condition=MatchConditions.IfNotModified
            )

    async def unseen_or_recent(self, since: int) -> AsyncIterator[tuple[Document, int]]:
        """A position is a time on Cosmos's clock, in seconds."""
        container = self._account.container(self._name)
        condition = "(NOT IS_DEFINED(c.seen) OR c._ts >= @since) AND c._ts >= @start"
        answered_at: list[int] = []

        def note_time(headers: Mapping[str, str], _body: object) -> None:
            answered_at.append(int(parsedate_to_datetime(headers["date"]).timestamp()))

        start, size, is_last_page = 0, _DOCUMENTS_AT_ONCE, False
        while not is_last_page:
            parameters, items = {"@since": since, "@start": start}, []
            for where in await container.physical_partitions():
                items += await container.first(
                    "*", condition, parameters, size, where, order_by="_ts", on_response=note_time
                )
            items.sort(key=lambda item: item["_ts"])
            is_last_page = len(items) < size
            if not is_last_page:  # it may end partway through a second, which the next page then reads whole
                start = items[size - 1]["_ts"]
                items = [item for item in items if item["_ts"] < start]
                size = size if items else 2 * size
            for item in items:
                # The last position is the time itself, or the newest documents would stay recent for ever.
                settled = answered_at[0] - _OVERLAP_SECONDS
                yield _document(item), settled if is_last_page and item is items[-1] else min(item["_ts"], settled)


def _document(item: dict[str, Any]) -> Document:
    return Document(item["id"], {name: item[name] for name in item if name not in _SYSTEM_FIELDS}, item["_etag"])


def _operation(write: Write, now: int) -> tuple[str, tuple[Any, ...], dict[str, Any]]:
    """Built anew for each send: the SDK takes the conditions out of the list that it is given."""
    if write.row is None:
        return "delete", (item_id(write.key),), {} if write.revision is None else {"if_match_etag": write.revision}
    if write.revision is None:
        return "create", (to_item(write.row, now),), {}
    return "replace", (item_id(write.key), to_item(write.row, now)), {"if_match_etag": write.revision}
