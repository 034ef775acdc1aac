"""Adds two things to task records that format 2 lacked.

Completed tasks enter the index of completions. The clock starts for tasks that have a `failStaleAfterSeconds` and no
attempt, which format 2 never failed.
"""

from __future__ import annotations

from msgspec.structs import replace

from state.model.tasks.records import TaskRecord, with_stale_clock
from state.service.paging import BATCH
from state.service.runtime.concurrency import each
from state.service.stores.registry import Stores
from state.service.stores.store import Store
from taskstate.protocol.keys import stored_task_key

_OF_TENANTS, _OF_NO_TENANT = "isolation::", "task::"


async def migrate_hub(stores: Stores, after: str) -> str | None:
    def migrated(task: TaskRecord | None) -> TaskRecord | None:
        if task is None:
            return None
        changed = replace(task, indexed=True) if task.status.completed else with_stale_clock(task, stores.clock.now())
        return None if changed == task else changed

    async def decide(task: TaskRecord | None) -> tuple[TaskRecord | None, None]:
        return migrated(task), None

    rows = await stores.control.scan(_OF_TENANTS, after=after, limit=BATCH)
    if len(rows) < BATCH:
        rows += await stores.control.scan(_OF_NO_TENANT, after=after, limit=BATCH - len(rows))
    keys = [found.row.key for found in rows if migrated(stores.tasks.records.record(found))]
    await each(keys, lambda key: stores.tasks.change(stored_task_key(key), decide, repeatable=True))
    return rows[-1].row.key if len(rows) == BATCH else None


async def migrate_store(stores: Stores, store: Store, after: str) -> str | None:
    return None
