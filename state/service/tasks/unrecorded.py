"""Gives records to the tasks that format 1 left with state and none: it made one only when a status was reported."""

from __future__ import annotations

import logging

from msgspec.structs import replace

from state.model.stored import Stored
from state.model.tasks.records import TaskRecord
from state.ports import Versioned
from state.service.commit.codecs import Codec
from state.service.commit.record_table import Changes, RecordTable
from state.service.paging import BATCH, past_prefix
from state.service.runtime.concurrency import each
from state.service.stores.registry import Stores
from state.service.stores.store import Store
from state.telemetry import log
from taskstate.protocol.enums import Status
from taskstate.protocol.errors import Misconfigured, StateError, StorageFull
from taskstate.protocol.keys import Namespace, stored_key

_SURVEY_KEY = "task-survey"
_SCANS_AT_ONCE = 20
_PREFIXES = ("isolation::", "task::")


class Survey(Stored, frozen=True):
    after: dict[str, str | None] = {}
    """By store name: the key that its search goes on after, or None once it is complete."""


async def find_task(stores: Stores, namespace: Namespace) -> TaskRecord | None:
    """The task as it is now, or None if it does not exist."""
    task = await stores.tasks.settle(namespace)
    if task is not None:
        return None if task.gone else task
    for config in stores.configs:
        store = await stores.open(config)
        rows = await store.records.table.scan(
            namespace.prefix, limit=BATCH, partition=namespace.task_key, listed_only=True
        )
        if task := await _give_record(store, namespace, rows):
            return None if task.gone else task
    return None


async def survey(stores: Stores) -> bool:
    """Searches the stores a little further, and returns whether all are done. Each is searched only once, ever."""
    surveys = RecordTable(stores.control, Codec(Survey), stores.clock)
    known = (await surveys.get(_SURVEY_KEY, _SURVEY_KEY) or Survey()).after
    reached: dict[str, str | None] = {}
    for config in stores.configs:
        name = config.name.lower()
        try:
            if (after := known.get(name, "")) is not None:
                reached[name] = await _search(await stores.open(config), after)
        except StateError as error:  # one store must not make the tasks unlistable; its turn comes again
            log(logging.WARNING, "store_not_surveyed", store=config.name, reason=error.detail)

    async def decide(records: dict[str, Survey | None]) -> tuple[Changes[Survey], None]:
        before = records[_SURVEY_KEY] or Survey()
        done = {name: None for name, after in before.after.items() if after is None}
        return {_SURVEY_KEY: replace(before, after=before.after | reached | done)}, None

    try:
        if reached:
            await surveys.update(_SURVEY_KEY, (_SURVEY_KEY,), decide, repeatable=True)
    except (Misconfigured, StorageFull):  # no record can be made either, and an export needs the list most of all now
        return True
    return all(after is None for after in reached.values())


async def _search(store: Store, after: str) -> str | None:
    prefixes = list(_PREFIXES)
    for _ in range(_SCANS_AT_ONCE):
        rows = await store.records.table.scan(prefixes[0], after=after, limit=BATCH, listed_only=True)
        groups: dict[Namespace, list[Versioned]] = {}
        for found in rows:
            groups.setdefault(stored_key(found.row.key).namespace, []).append(found)
        await each(groups.items(), lambda group: _give_record(store, *group))
        if len(rows) == BATCH:
            # A namespace that fills a batch is skipped. One that it merely cuts off is read again from its start.
            *earlier, last = groups
            after = past_prefix((earlier[-1] if earlier else last).prefix)
        elif len(prefixes) == 1:
            return None
        else:
            del prefixes[0]
    return after


async def _give_record(store: Store, namespace: Namespace, rows: list[Versioned]) -> TaskRecord | None:
    """The task's record, which is made if these rows of its state call for one."""
    now = store.clock.now()
    # A kept entry in a later format belongs to a task that had a record, and was forgotten after its cleanup.
    entries = [
        entry
        for found in rows
        if (entry := store.records.record(found).visible(now, 0))
        and (not entry.keep_after_task or found.row.body.startswith(b"{"))
    ]
    if namespace.task_id is None or not entries:
        return None
    created, written = min(entry.created for entry in entries), max(entry.modified for entry in entries)

    async def decide(task: TaskRecord | None) -> tuple[TaskRecord | None, TaskRecord]:
        made = TaskRecord(Status.CREATED, created=created, modified=created, active_at=written)
        return (made, made) if task is None else (None, task)

    return await store.tasks.change(Namespace(namespace.isolation, namespace.task_id), decide, repeatable=True)
