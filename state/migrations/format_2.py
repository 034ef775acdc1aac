"""Lists the tenants and the tasks of format 1, which had no list of tenants and no record for an unreported task."""

from __future__ import annotations

from state.model.tasks.records import NO_TASK, TaskRecord
from state.ports import Table, Versioned
from state.service.paging import BATCH, past_prefix
from state.service.runtime.concurrency import each
from state.service.stores.registry import Stores
from state.service.stores.store import Store
from taskstate.protocol.enums import Status
from taskstate.protocol.keys import Namespace, stored_key, stored_task_key

_OF_TENANTS, _OF_TASKS = "isolation::", "task::"


async def migrate_hub(stores: Stores, after: str) -> str | None:
    """Lists the tenants that have a task."""
    rows = await stores.control.scan(_OF_TENANTS, after=after, limit=BATCH)
    # A removed task's record stays for two minutes, and must not bring a purged tenant back.
    tasks = [stored_task_key(found.row.key) for found in rows if not stores.tasks.records.record(found).removed]
    await _list_tenants(stores, tasks)
    return rows[-1].row.key if len(rows) == BATCH else None


async def migrate_store(stores: Stores, store: Store, after: str) -> str | None:
    """Lists the tenants that have entries, and gives a record to each task that has."""
    rows = await _next_rows(store.records.table, after)
    namespaces: dict[Namespace, list[Versioned]] = {}
    for found in rows:
        namespaces.setdefault(stored_key(found.row.key).namespace, []).append(found)
    await _list_tenants(stores, list(namespaces))
    recorded = await each(namespaces.items(), lambda pair: _record_task(store, *pair))
    if len(rows) < BATCH:
        return None
    # The rest of a namespace is skipped, unless its rows so far have not shown that its task needs a record.
    return past_prefix(list(namespaces)[-1].prefix) if recorded[-1] else rows[-1].row.key


async def _next_rows(table: Table, after: str) -> list[Versioned]:
    """Generic state of no tenant lies between the two prefixes, and needs nothing."""
    rows = await table.scan(_OF_TENANTS, after=after, limit=BATCH, listed_only=True)
    if len(rows) < BATCH:
        rows += await table.scan(_OF_TASKS, after=after, limit=BATCH - len(rows), listed_only=True)
    return rows


async def _list_tenants(stores: Stores, namespaces: list[Namespace]) -> None:
    tenants = {namespace.isolation for namespace in namespaces if namespace.isolation is not None}
    await each(tenants, lambda isolation: stores.tenants.claim(isolation, None))


async def _record_task(store: Store, namespace: Namespace, rows: list[Versioned]) -> bool:
    """Makes the task's record if these rows call for one. Returns whether the namespace now needs nothing more."""
    if namespace.task_id is None:
        return True
    now = store.clock.now()
    # Format 1's records are JSON objects. A kept entry in a later format belongs to a task that had a record, and was
    # forgotten after its cleanup.
    entries = [
        entry
        for found in rows
        if (entry := store.records.record(found).visible(now, NO_TASK))
        and (not entry.keep_after_task or found.row.body.startswith(b"{"))
    ]
    if not entries:
        return False
    created, written = min(entry.created for entry in entries), max(entry.modified for entry in entries)

    async def decide(task: TaskRecord | None) -> tuple[TaskRecord | None, None]:
        new = TaskRecord(Status.CREATED, created=created, modified=created, active_at=written)
        return (new if task is None else None), None

    await store.tasks.change(namespace, decide, repeatable=True)
    return True
