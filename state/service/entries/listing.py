"""Listing entries, a bounded page at a time."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field
from os.path import commonprefix

from msgspec import Struct
from msgspec.structs import replace

from state.model.records import StoredEntry
from state.model.values.where import Where
from state.model.writes.operations import Found
from state.model.writes.rules import Actor
from state.ports import Versioned
from state.service.entries import reads
from state.service.entries.filtering import matches_in_parts
from state.service.entries.responses import ResponseBudget, loaded
from state.service.paging import BATCH, RESPONSES_PER_SCAN, just_before, past_prefix
from state.service.runtime.concurrency import each
from state.service.runtime.memory import RoomToRead
from state.service.stores.store import Store
from taskstate.protocol import limits
from taskstate.protocol.enums import Kind
from taskstate.protocol.errors import BlobDamaged, BlobMissing, NotFound, StateError
from taskstate.protocol.keys import SEPARATOR, SUBTASK, Namespace, stored_key

PAGE_FILTERED_BYTES = 32 * limits.MIB
"""A page ends once its `where` filter has read this many bytes of values."""
_ROWS_PER_CALL = 20
"""Each storage call counts as at least this many of the rows that a page may examine."""
_ROWS_PER_CHILD = 8
"""How many rows a scan reads for each expected child, when one level is listed."""

Item = Found | str
"""An entry, or a sub-prefix as the start of a full key."""


class EntryFilter(Struct, frozen=True):
    kind: Kind = Kind.GENERIC
    prefixes: tuple[str, ...] = ("",)
    """The state id must start with one of these prefixes."""
    start: str = ""
    """The lowest state id that may match."""
    end: str | None = None
    """Only state ids below this one match."""
    tags: tuple[tuple[str, str], ...] = ()
    has_blob: bool | None = None
    modified_after: int | None = None
    modified_before: int | None = None
    where: Where | None = None

    def matches(self, state_id: str, entry: StoredEntry) -> bool:
        """Whether the entry meets every condition except `where`, which needs the value."""
        return (
            state_id.startswith(self.prefixes)
            and self.start <= state_id
            and (self.end is None or state_id < self.end)
            and (not self.tags or all(entry.tags.get(name) == value for name, value in self.tags))
            and (self.has_blob is None or self.has_blob == entry.is_file)
            and (self.modified_after is None or entry.modified > self.modified_after)
            and (self.modified_before is None or entry.modified < self.modified_before)
        )

    def includes_tasks_below(self, namespace: Namespace) -> bool:
        """Whether a store's listing has its tasks' entries, or a task's listing those of its sub-tasks."""
        return self.kind is not Kind.GENERIC if namespace.task_id is None else self.kind is Kind.ALL

    def ranges(self, namespace: Namespace) -> list[str]:
        """Returns the prefixes of the full keys to scan, in key order: `state::` sorts first."""
        own = [namespace.prefix + commonprefix(self.prefixes)]  # noqa: RUF071 - these are not paths
        if not self.includes_tasks_below(namespace):
            return own
        below = f"{namespace.tenant_prefix}task::" if namespace.task_id is None else namespace.task_key + SUBTASK
        return [*own, below] if self.kind is Kind.ALL else [below]


@dataclass
class Listing:
    """The work of listing one page. Each page needs its own `Listing`."""

    store: Store
    actor: Actor
    namespace: Namespace
    wanted: EntryFilter
    limit: int
    values: bool = False
    eventual: bool = False
    reverse: bool = False
    parent: str | None = None
    """If set, only the level under this prefix is listed. Deeper entries appear as their sub-prefix, once each."""

    _position: str = field(default="", init=False)
    """The last key or sub-prefix that has been dealt with."""
    _rows_examined: int = field(default=0, init=False)
    _bytes_filtered: int = field(default=0, init=False)

    async def page(self, cursor: str) -> tuple[list[Item], str | None]:
        """Returns the items after the cursor, and the next page's cursor, which is None after the last page."""
        self._position = cursor
        page: list[Item] = []
        budget, where = self._budget(), self.wanted.where
        async with aclosing(self._batches(page)) as batches:
            async for rows in batches:
                for key, found in zip([found.row.key for found in rows], await self._visible(rows), strict=True):
                    if self.parent is not None and self._is_passed(key):
                        continue
                    if found is not None and where is not None:
                        found = await self._filtered(found, where)
                    item = None if found is None else self._item(found)
                    if item is not None:
                        if len(page) == self.limit or (isinstance(item, Found) and not budget.takes(item)):
                            return await self._with_values(page, self._position)
                        page.append(item)
                    self._position = item if isinstance(item, str) else key
                    if self._bytes_filtered >= PAGE_FILTERED_BYTES:
                        return await self._with_values(page, self._position)
                if self._rows_examined >= limits.PAGE_EXAMINED:
                    return await self._with_values(page, self._position)
        return await self._with_values(page, None)

    async def _batches(self, page: list[Item]) -> AsyncGenerator[list[Versioned], None]:
        """Yields the rows in batches.

        Each scan begins at the position that the page has reached, which skips the remaining rows of a sub-prefix that
        has been listed.
        """
        values = self.values or self.wanted.where is not None
        size = self.limit + 1  # the extra row shows whether another page follows
        if self.parent is not None:
            size = min(size, _ROWS_PER_CHILD)
        most_with_values = min(BATCH, RESPONSES_PER_SCAN * self.store.response_limit // limits.INLINE_VALUE_BYTES)
        for prefix in sorted(self.wanted.ranges(self.namespace), reverse=self.reverse):
            while True:
                size = min(size, most_with_values) if values else size
                after, before = self._bounds(prefix)
                async with RoomToRead.rows(size, values=values):
                    rows = await self.store.records.table.scan(
                        prefix,
                        after=after,
                        before=before,
                        reverse=self.reverse,
                        limit=size,
                        partition=self._partition(prefix),
                        listed_only=True,
                        values=values,
                        eventual=self.eventual,
                    )
                if rows:
                    self._rows_examined += max(len(rows), _ROWS_PER_CALL)
                    yield rows
                if len(rows) < size:
                    break
                size = self._next_size(size, rows, len(page))

    def _partition(self, prefix: str) -> str | None:
        if not prefix.startswith(own := self.namespace.prefix):
            return None
        return self.namespace.partition_under(prefix.removeprefix(own), self.store.config.partition_depth)

    def _bounds(self, prefix: str) -> tuple[str, str | None]:
        """Returns the `after` and `before` of the next scan under the prefix."""
        lows, highs = [""], []
        # `start` and `end` bound a scan only within one namespace: across tasks, keys do not sort by state id.
        if prefix.startswith(own := self.namespace.prefix):
            lows += [just_before(own + self.wanted.start)] if self.wanted.start else []
            highs += [] if self.wanted.end is None else [own + self.wanted.end]
        if self._position and self.reverse:
            highs.append(self._position)
        elif self._position:
            lows.append(past_prefix(self._position) if self._is_at_sub_prefix() else self._position)
        return max(lows), min(highs, default=None)

    def _next_size(self, size: int, rows: list[Versioned], listed: int) -> int:
        if self.parent is None:
            # While every row has been listed, the rest of the page is likely to need no more rows than it has room for.
            return self.limit + 1 - listed if listed == self._rows_examined else max(size, BATCH)
        # One row is enough to list a sub-prefix, so scans stay small while they find few children. They double while
        # the page is inside a sub-prefix in which no entry has matched yet.
        children = {self._sub_prefix(found.row.key) or found.row.key for found in rows}
        is_searching = not self._is_at_sub_prefix() and self._sub_prefix(self._position) is not None
        return min(BATCH, 2 * size if is_searching else _ROWS_PER_CHILD * len(children))

    def _is_at_sub_prefix(self) -> bool:
        return self.parent is not None and self._position.endswith(SEPARATOR)

    def _is_passed(self, key: str) -> bool:
        return self._is_at_sub_prefix() and key.startswith(self._position)

    def _sub_prefix(self, key: str) -> str | None:
        if self.parent is None:
            return None
        end = key.find(SEPARATOR, len(self.namespace.prefix + self.parent))
        return None if end < 0 else key[: end + len(SEPARATOR)]

    async def _visible(self, rows: list[Versioned]) -> list[Found | None]:
        """Returns each row's entry, or None if it is not visible or fails a condition other than `where`."""
        records = zip([stored_key(found.row.key) for found in rows], self.store.records.records(rows), strict=True)
        return await reads.all_visible(
            self.store,
            [
                (key, record if record.entry and self.wanted.matches(key.state_id, record.entry) else None)
                for key, record in records
            ],
        )

    def _item(self, found: Found) -> Item:
        if self.parent is not None and (sub_prefix := self._sub_prefix(found.key.full)):
            return sub_prefix
        return found if self.values else replace(found, value=None, value_url=None)

    async def _filtered(self, found: Found, where: Where) -> Found | None:
        # A value that the caller may not read is not counted, or the place where a page ends would reveal its size.
        if found.entry.is_file or not self.actor.may_read(found.entry):
            return None
        self._bytes_filtered += found.entry.size
        if found.value is not None:
            await asyncio.sleep(0)  # SQLite's scans never yield, and a page of small values can take a second
            return found if where.matches(found.value) else None
        # A value in a blob counts as at least a hundredth of the page's bytes, so that a page loads at most a hundred.
        self._bytes_filtered += max(0, PAGE_FILTERED_BYTES * _ROWS_PER_CALL // limits.PAGE_EXAMINED - found.entry.size)

        async def tested(fresh: Found) -> Found | None:
            if not self.actor.may_read_value(fresh.entry) or not self.wanted.matches(fresh.key.state_id, fresh.entry):
                return None
            fresh = await reads.with_value(self.store, self.actor, fresh)
            if fresh.value is None:
                return fresh if await matches_in_parts(self.store, fresh, where) else None
            return fresh if await asyncio.to_thread(where.matches, fresh.value) else None

        try:
            return await reads.using(self.store, found.key, tested)
        except (NotFound, BlobMissing, BlobDamaged):
            return None

    async def _loaded(self, found: Found) -> Found | None:
        """Returns the entry with its large value, or without it if the blob is missing or damaged.

        Returns None if the entry has meanwhile gone, or no longer matches.
        """
        fresh = await loaded(self.store, self.actor, found)
        if isinstance(fresh, BlobMissing | BlobDamaged):  # one such value must not make the rest unlistable
            return found.as_lost() if isinstance(fresh, BlobMissing) else found
        if isinstance(fresh, NotFound):
            return None
        if isinstance(fresh, StateError):
            raise fresh
        if not self.actor.may_read(fresh.entry):
            fresh = replace(fresh, value=None)
        return fresh if self.wanted.matches(fresh.key.state_id, fresh.entry) else None

    async def _with_values(self, page: list[Item], last: str | None) -> tuple[list[Item], str | None]:
        """Loads the page's large values, and ends the page early if the loaded entries no longer fit."""

        def lacks_value(item: Item) -> bool:
            return (
                isinstance(item, Found) and not (item.value or item.value_url) and reads.needs_loading(item, self.actor)
            )

        async def load(item: Item) -> Item | None:
            return await self._loaded(item) if isinstance(item, Found) and lacks_value(item) else item

        if not self.values or not any(map(lacks_value, page)):
            return page, last
        full: list[Item] = []
        budget = self._budget()
        for item in filter(None, await each(page, load)):
            if isinstance(item, Found) and not budget.takes(item):
                return full, full[-1] if isinstance(full[-1], str) else full[-1].key.full
            full.append(item)
        return full, last

    def _budget(self) -> ResponseBudget:
        return ResponseBudget(self.store, self.actor, values=self.values)
