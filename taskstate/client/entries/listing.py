"""A namespace's methods for listing."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, TypeVar

from taskstate.client.arguments import Tags, moment, tag_fields, to_json
from taskstate.client.entries.handle import Handle
from taskstate.client.ids import Id, id_text
from taskstate.client.results import Entry, EntryPage
from taskstate.client.runtime.blocking_methods import iterating
from taskstate.protocol.errors import InvalidRequest, quoted

P = TypeVar("P", bound=EntryPage)
T = TypeVar("T")


class _ChildPage(EntryPage):
    prefixes: list[str]


class AsyncListing(Handle):
    def list(
        self,
        prefix: Id | None = None,
        *,
        start: Id | None = None,
        end: Id | None = None,
        reverse: bool = False,
        limit: int | None = None,
        where: Mapping[str, Any] | None = None,
        tags: Tags | None = None,
        has_blob: bool | None = None,
        modified_after: datetime | None = None,
        modified_before: datetime | None = None,
        values: bool = False,
        kind: str | None = None,
        consistency: str | None = None,
        page_size: int = 1000,
    ) -> AsyncIterator[Entry]:
        """Every matching entry, or the first `limit`, in key order. On a store, `kind` is generic, task or all.

        Ids run from `start` up to but not including `end`, with `reverse` too. `where` tests the value, as in
        `{"status": "open", "customer.tier": {"in": ["gold"]}, "total": {"gt": 100}}`.
        """
        query = _query(prefix, start, end, reverse, where, tags, has_blob, modified_after, modified_before)
        query |= {"values": values, "kind": kind, "consistency": consistency}
        return self._items(EntryPage, "state", query, limit, page_size, lambda page: page.items)

    def children(
        self,
        prefix: Id | None = None,
        *,
        start: Id | None = None,
        end: Id | None = None,
        reverse: bool = False,
        limit: int | None = None,
        where: Mapping[str, Any] | None = None,
        tags: Tags | None = None,
        has_blob: bool | None = None,
        modified_after: datetime | None = None,
        modified_before: datetime | None = None,
        values: bool = False,
        consistency: str | None = None,
        page_size: int = 1000,
    ) -> AsyncIterator[Entry | str]:
        """One level under a prefix of whole segments, in key order. The options are those of `list`.

        An `Entry` is directly under the prefix. A `str`, such as "order::7::", is a longer prefix that has entries.
        """

        def merged(page: _ChildPage) -> Iterable[Entry | str]:
            children: tuple[Entry | str, ...] = (*page.items, *page.prefixes)
            return sorted(
                children, key=lambda child: child if isinstance(child, str) else child.state_id, reverse=reverse
            )

        query = _query(prefix, start, end, reverse, where, tags, has_blob, modified_after, modified_before)
        query |= {"values": values, "consistency": consistency}
        return self._items(_ChildPage, "children", query, limit, page_size, merged)

    async def _items(
        self,
        shape: type[P],
        route: str,
        query: Mapping[str, Any],
        limit: int | None,
        page_size: int,
        items_of: Callable[[P], Iterable[T]],
    ) -> AsyncIterator[T]:
        if limit is not None and limit < 0:
            raise InvalidRequest(f"`limit` cannot be negative, as {limit} is. Leave it out to list everything.")
        cursor, count = None, 0
        while count != limit:
            size = page_size if limit is None else min(page_size, limit - count)
            page = await self._session.fetch(
                shape, "GET", f"{self._path}/{route}", query={**query, "limit": size, "cursor": cursor}
            )
            for item in items_of(page):
                count += 1
                yield item
            if (cursor := page.cursor) is None:
                return


class Listing:
    list = iterating(AsyncListing.list)
    children = iterating(AsyncListing.children)


def _query(
    prefix: Id | None,
    start: Id | None,
    end: Id | None,
    reverse: bool,
    where: Mapping[str, Any] | None,
    tags: Tags | None,
    has_blob: bool | None,
    modified_after: datetime | None,
    modified_before: datetime | None,
) -> dict[str, Any]:
    if where is not None and not isinstance(where, Mapping):
        raise InvalidRequest(f'`where` takes a dictionary such as {{"status": "open"}}, not {quoted(where)}.')
    tags = tag_fields(tags) or {}
    for name in tags:
        if ":" in name:  # the server would take the rest of it for the value
            raise InvalidRequest(f"A tag's name cannot have ':', as {quoted(name)} does.")
    ids = {"prefix": prefix, "start": start, "end": end}
    return {name: id_text(text, name) for name, text in ids.items() if text is not None} | {
        "reverse": reverse or None,
        "where": None if where is None else bytes(to_json(dict(where))).decode(),
        "tag": [f"{name}:{value}" for name, value in tags.items()],
        "hasBlob": has_blob,
        "modifiedAfter": moment(modified_after),
        "modifiedBefore": moment(modified_before),
    }
