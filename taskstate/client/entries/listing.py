"""A namespace's methods for listing."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, TypedDict, TypeVar, Unpack

from taskstate.client.arguments import ConsistencyName, KindName, Tags, moment, refuse_unknown, tag_fields
from taskstate.client.encoding import to_json
from taskstate.client.entries.handle import EntryId, Handle
from taskstate.client.entries.pages import Pages
from taskstate.client.results import Entry, EntryPage
from taskstate.protocol import limits
from taskstate.protocol.errors import InvalidRequest, quoted

P = TypeVar("P", bound=EntryPage)
T = TypeVar("T")


class ListOptions(TypedDict, total=False):
    start: EntryId | None
    """The lowest id to list, also with `reverse`."""
    end: EntryId | None
    """List only the ids below this one."""
    reverse: bool
    limit: int | None
    """The most entries to list in all."""
    where: Mapping[str, Any] | None
    """Tests of the value, by field."""
    tags: Tags | None
    has_blob: bool | None
    modified_after: datetime | None
    modified_before: datetime | None
    values: bool
    """Whether the entries come with their values."""
    consistency: ConsistencyName | None
    page_size: int


class _ChildPage(EntryPage):
    prefixes: list[str]


class AsyncListing(Handle):
    def list(
        self,
        prefix: EntryId | None = None,
        *,
        kind: KindName | None = None,
        **options: Unpack[ListOptions],
    ) -> AsyncIterator[Entry]:
        """Every matching entry, or the first `limit`, in key order.

        On a store, `kind` is generic, task or all. On a task, all adds the entries of the tasks below it.
        Ids run from `start` up to but not including `end`, with `reverse` too. `where` tests the value, as in
        `{"status": "open", "customer.tier": {"in": ["gold"]}, "total": {"gt": 100}}`.

        - `prefix` is plain text, so end it with `::` to match whole segments.
        - `tags` selects the entries that have all of these, and `has_blob` only files or only values.
        - `modified_after` and `modified_before` select by the time of the last write.
        - `values=True` fetches the values too.
        - `page_size` is how many entries one request asks for, up to the default of 1,000.

        A listing is no snapshot, but an entry that exists throughout is in it exactly once. `where` reads every value
        in the range. It never matches a file, or a sensitive value that the token may not read.
        """
        return self._items(
            EntryPage, "state", _query(self, prefix, options) | {"kind": kind}, options, lambda page: page.items
        )

    def children(
        self,
        prefix: EntryId | None = None,
        **options: Unpack[ListOptions],
    ) -> AsyncIterator[Entry | str]:
        """One level under a prefix of whole segments, in key order. The options are those of `list`.

        An `Entry` is directly under the prefix. A `str`, such as "order::7::", is a longer prefix that has entries.
        """

        def merged(page: _ChildPage) -> Iterable[Entry | str]:
            children: tuple[Entry | str, ...] = (*page.items, *page.prefixes)
            return sorted(
                children,
                key=lambda child: child if isinstance(child, str) else child.state_id,
                reverse=options.get("reverse", False),
            )

        return self._items(_ChildPage, "children", _query(self, prefix, options), options, merged)

    async def _items(
        self,
        shape: type[P],
        route: str,
        query: Mapping[str, Any],
        options: ListOptions,
        items_of: Callable[[P], Iterable[T]],
    ) -> AsyncIterator[T]:
        limit, page_size = options.get("limit"), options.get("page_size", limits.PAGE_ENTRIES)
        if limit is not None and limit < 0:
            raise InvalidRequest(f"`limit` cannot be negative, as {limit} is. Leave it out to list everything.")
        pages = Pages(self._session, shape, f"{self._path}/{route}", query)
        cursor, left = None, sys.maxsize if limit is None else limit
        try:
            while left:
                # Many callers stop within the first page, so only one who has gone past it is read ahead of.
                page = await pages.read(cursor, min(page_size, left), ahead=bool(cursor) and left >= 2 * page_size)
                for item in items_of(page):
                    left -= 1
                    yield item
                if (cursor := page.cursor) is None:
                    return
        finally:
            await pages.abandon()


def _query(handle: Handle, prefix: EntryId | None, options: ListOptions) -> dict[str, Any]:
    refuse_unknown(options, ListOptions)
    where = options.get("where")
    if where is not None and not isinstance(where, Mapping):
        raise InvalidRequest(f'`where` takes a dictionary such as {{"status": "open"}}, not {quoted(where)}.')
    tags = tag_fields(options.get("tags")) or {}
    for name in tags:
        if ":" in name:  # the server would take the rest of it for the value
            raise InvalidRequest(f"A tag's name cannot have ':', as {quoted(name)} does.")
    ids = {"prefix": prefix, "start": options.get("start"), "end": options.get("end")}
    return {name: handle._id(text, name) for name, text in ids.items() if text is not None} | {
        "reverse": options.get("reverse") or None,
        "where": None if where is None else bytes(to_json(dict(where))).decode(),
        "tag": [f"{name}:{value}" for name, value in tags.items()],
        "hasBlob": options.get("has_blob"),
        "modifiedAfter": moment(options.get("modified_after")),
        "modifiedBefore": moment(options.get("modified_before")),
        "values": options.get("values", False),
        "consistency": options.get("consistency"),
    }
