"""The sweep makes cleanup certain: it asks each table what is due, and never scans one."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from state import telemetry
from state.config.stores import StoreConfig
from state.lifecycle.bookmark import Bookmark
from state.lifecycle.due_records import process_due_records
from state.lifecycle.run import Run
from state.lifecycle.task_events import TaskAttendant
from state.migrations import migrate
from state.model import times
from state.ports import Conflict, Table, Uncertain, Versioned, Write
from state.service.access.tenants import is_claim
from state.service.runtime.concurrency import each
from state.service.step_receipts import is_step_receipt
from state.service.stores.registry import Stores
from state.service.tasks.documents import is_fresh
from taskstate.protocol import limits
from taskstate.protocol.keys import stored_task_key

Handler = Callable[[list[Versioned]], Awaitable[None]]

_RECORDS_AT_ONCE = 500
_TASKS_AT_ONCE = 8


class Sweep:
    def __init__(self, stores: Stores, attendant: TaskAttendant, bookmark: Bookmark, run: Run) -> None:
        self._stores = stores
        self._bookmark = bookmark
        self._attendant = attendant
        self._run = run

    async def go(self) -> None:
        """Sweeps all sources at once, so that a slow or unreachable source holds up no other."""
        sources: dict[str, Callable[[], Awaitable[None]]] = {"(reports)": self._reports, "(tasks)": self._tasks}
        sources |= {config.name: partial(self._store, config) for config in self._stores.configs}
        for config in (None, *self._stores.configs):
            name = f"(migration of {config.name if config else 'the hub'})"
            sources[name] = partial(migrate, self._stores, config, lambda: self._run.out_of_time)
        if self._stores.outbox.sink is not None:
            sources["(events)"] = self._events

        async def sweep(source: str) -> None:
            try:
                await sources[source]()
            except Exception as error:
                self._run.failed("sweep", error, source=source)

        await each(sources, sweep, len(sources))

    async def _reports(self) -> None:
        """Attends to the task documents that the change feed lost.

        Those have no `seen` mark, or an orchestrator has edited them since they were marked.
        """
        since = reached = await self._bookmark.get()
        none_missed = True
        try:
            async for document, position in self._stores.tasks.reports.documents.unseen_or_recent(since):
                try:
                    if is_fresh(document):
                        await self._attendant.document_changed(document.id, self._run)
                except Exception as error:
                    self._run.failed("report", error, document=document.id)
                    # The bookmark must not pass a marked document that failed. An unmarked one is found again anyway.
                    none_missed &= "seen" not in document.fields
                if none_missed:
                    reached = max(reached, position)
                if self._run.out_of_time:
                    break
        finally:
            if reached > since:
                await self._bookmark.advance(reached)

    async def _tasks(self) -> None:
        async def attend_one(found: Versioned) -> None:
            if is_claim(found.row):
                await self._stores.tenants.settle_purge(found.row.key)
            elif is_step_receipt(found.row):
                await self._stores.steps.forget_if_expired(found.row.key)
            elif not self._run.out_of_time:
                await self._attendant.record_due(stored_task_key(found.row.key), self._run)

        async def attend(rows: list[Versioned]) -> None:
            await each(rows, attend_one, _TASKS_AT_ONCE)  # a partition holds all the tasks under one root

        await self._drain("(tasks)", self._stores.control, attend, _RECORDS_AT_ONCE, _TASKS_AT_ONCE)

    async def _store(self, config: StoreConfig) -> None:
        store = await self._stores.open(config)
        await self._drain(config.name, store.records.table, partial(process_due_records, store), _RECORDS_AT_ONCE, 32)

    async def _events(self) -> None:
        outbox = self._stores.outbox
        await self._drain("(events)", outbox.table, outbox.deliver, limits.TRANSACTION_OPERATIONS, 1, one_by_one=False)

    async def _drain(
        self, source: str, table: Table, handle: Handler, limit: int, width: int, *, one_by_one: bool = True
    ) -> None:
        """Passes the table's due rows to `handle`, grouped by partition.

        With `one_by_one`, a group that fails is tried again a row at a time, so that only the failing rows are
        postponed.
        """

        async def attend(rows: list[Versioned]) -> None:
            if self._run.out_of_time:
                return
            try:
                await handle(rows)
            except Exception as error:
                if one_by_one and len(rows) > 1:
                    for found in rows:
                        await attend([found])
                else:
                    self._run.failed("item", error, source=source, key=rows[0].row.key)
                    await each(rows, partial(self._postpone, table))

        taken, backlog, previous = 0, 0, None
        while not self._run.out_of_time:
            now = self._stores.clock.now()
            due = await table.due(now, limit=limit)
            if due == previous:  # the last round changed none of these rows, so others are working on them
                break
            backlog = max([backlog, *(now - (found.row.due_at or now) for found in due)])
            groups: dict[str, list[Versioned]] = {}
            for found in due:
                groups.setdefault(found.row.partition, []).append(found)
            await each(groups.values(), attend, width)
            taken, previous = taken + len(due), due
            if len(due) < limit:
                break
        telemetry.sweep_items.add(taken, {"source": source})
        telemetry.sweep_backlog.set(backlog / times.SECOND, {"source": source})
        if taken:
            telemetry.log(logging.INFO, "swept", source=source, items=taken, backlogSeconds=backlog / times.SECOND)

    async def _postpone(self, table: Table, failed: Versioned) -> None:
        """Makes a row that failed due later, with backoff.

        This changes the row without decoding its record, because an unreadable record may be the cause of the failure.
        """
        key, partition, now = failed.row.key, failed.row.partition, self._stores.clock.now()
        found = (await table.read(partition, (key,))).get(key)
        if found is not None and found.row.due_at is not None and found.row.due_at <= now:
            row = replace(found.row, due_at=now + times.backoff(failed.row.failures), failures=failed.row.failures + 1)
            with suppress(Conflict, Uncertain):
                await table.commit(partition, [Write(key, row, found.revision)])
