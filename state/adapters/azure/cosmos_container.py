"""Reads of one Cosmos container."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

from azure.cosmos.aio import ContainerProxy
from azure.cosmos.exceptions import CosmosResourceNotFoundError

from state.adapters.azure.cosmos_calls import calling, is_absent
from state.adapters.azure.cosmos_pacing import Pacer

Item = dict[str, Any]
Where = dict[str, Any]
"""Where a query runs, as the SDK's options: in a `partition_key`, in a `feed_range`, or with neither, everywhere."""


class CosmosContainer:
    def __init__(self, proxy: ContainerProxy, pacer: Pacer) -> None:
        self.proxy = proxy
        self._pacer = pacer

    def writing(self, items: int = 1) -> AbstractAsyncContextManager[None]:
        return calling(self._pacer, items)

    async def read(self, item_id: str, partition: str) -> Item | None:
        async with calling(self._pacer):
            try:
                return await self.proxy.read_item(item_id, partition)
            except CosmosResourceNotFoundError as error:
                if not is_absent(error):
                    raise
                return None

    async def physical_partitions(self) -> list[Where]:
        """As the SDK last saw them. One that has split since still covers the same items."""
        async with calling(self._pacer):
            return [{"feed_range": feed_range} async for feed_range in self.proxy.read_feed_ranges()]

    async def some(self, query: str, parameters: Mapping[str, Any], limit: int, where: Where) -> list[Item]:
        """Up to `limit` items of a query that has no order."""
        items: list[Item] = []
        async with calling(self._pacer):
            async for item in self._items(query, parameters, limit, where):
                items.append(_taken(item))
                if len(items) == limit:
                    break
        return items

    async def first(
        self,
        fields: str,
        condition: str,
        parameters: Mapping[str, Any],
        limit: int,
        where: Where,
        *,
        order_by: str,
        reverse: bool = False,
        on_response: Callable[[Mapping[str, str], Any], None] | None = None,
    ) -> list[Item]:
        """The first `limit` items of a logical or physical partition. `fields` must hold `id` and `order_by`."""
        query = f"SELECT TOP {limit:d} {fields} FROM c WHERE {condition} ORDER BY c.{order_by}{' DESC' * reverse}"
        async with calling(self._pacer):
            items = self._items(query, parameters, limit, where | {"response_hook": on_response})
            # After a split the SDK gives the first of one half and then the first of the other, and may repeat some.
            distinct = {item["id"]: item for item in [_taken(item) async for item in items]}
        return sorted(distinct.values(), key=lambda item: item[order_by], reverse=reverse)[:limit]

    def _items(self, query: str, parameters: Mapping[str, Any], page: int, options: Where) -> AsyncIterator[Item]:
        named: list[dict[str, object]] = [{"name": name, "value": value} for name, value in parameters.items()]
        return self.proxy.query_items(query, parameters=named, max_item_count=page, **options)


def _taken(item: Item) -> Item:
    """Moves an item's fields out of the SDK's page, which stays in a reference cycle until a full collection."""
    fields = dict(item)
    item.clear()
    return fields
