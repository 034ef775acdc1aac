"""Listing tasks, a bounded page at a time."""

from __future__ import annotations

from os.path import commonprefix

from msgspec import Struct

from state.model.tasks.records import TaskRecord
from state.service.paging import batches
from state.service.tasks.records import Tasks
from taskstate.protocol import limits
from taskstate.protocol.enums import CleanupStatus, Status
from taskstate.protocol.keys import Namespace, stored_task_key


class TaskFilter(Struct, frozen=True):
    status: Status | None = None
    cleanup: CleanupStatus | None = None
    modified_before: int | None = None
    stale: bool | None = None
    overdue: bool | None = None
    idle: int | None = None
    """The task must have had no activity for at least this long."""
    prefixes: tuple[str, ...] = ("",)
    """The task id must start with one of these prefixes."""

    def matches(self, task_id: str, task: TaskRecord, now: int) -> bool:
        return (
            not task.gone
            and task_id.startswith(self.prefixes)
            and self.status in (None, task.status)
            and self.stale in (None, task.stale(now))
            and self.overdue in (None, task.overdue(now))
            and (self.idle is None or task.last_activity + self.idle <= now)
            and self.cleanup in (None, task.cleanup_status)
            and (self.modified_before is None or task.modified < self.modified_before)
        )


async def list_tasks(
    tasks: Tasks, tenant: Namespace | None, wanted: TaskFilter, *, now: int, after: str, limit: int
) -> tuple[list[tuple[Namespace, TaskRecord]], str | None]:
    """Returns a page of tasks, and the key to go on after.

    If `tenant` is None, it lists every tenant's tasks, and then the tasks that have no isolation key.
    """
    page: list[tuple[Namespace, TaskRecord]] = []
    examined = 0
    start = f"task::{commonprefix(wanted.prefixes)}"  # noqa: RUF071 - these are not paths
    ranges = ["isolation::", start] if tenant is None else [tenant.tenant_prefix + start]
    async for rows in batches(tasks.records.table, ranges, after, first=limit + 1):
        for found in rows:
            namespace, task = stored_task_key(found.row.key), tasks.records.record(found)
            if wanted.matches(namespace.task_id or "", task, now):
                if len(page) == limit:
                    return page, page[-1][0].task_key
                page.append((namespace, task))
        examined += len(rows)
        if examined >= limits.PAGE_EXAMINED:
            return page, rows[-1].row.key
    return page, None
