"""Listing tasks, a bounded page at a time."""

from __future__ import annotations

from itertools import chain
from os.path import commonprefix

from msgspec import Struct

from state.model.tasks.completions import index_prefix, position, task_at
from state.model.tasks.records import TaskRecord
from state.model.tasks.subtasks import following
from state.service.paging import batches
from state.service.runtime.concurrency import each
from state.service.tasks.records import Tasks
from taskstate.protocol import limits
from taskstate.protocol.enums import CleanupStatus, Status
from taskstate.protocol.keys import ANY_ISOLATION, SUBTASK, Namespace, stored_task_key

Page = tuple[list[tuple[Namespace, TaskRecord]], str | None]
"""Tasks with their records, and where the next page begins, or None after the last."""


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
) -> Page:
    """Returns a page of tasks by id.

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


async def list_subtasks(
    tasks: Tasks, parent: Namespace, wanted: TaskFilter, *, now: int, after: str, limit: int
) -> Page:
    """Returns a page of the task's sub-tasks, each with what it has missed of its parent applied.

    Those from before the task started afresh are left out.
    """
    record, page = await tasks.current(parent), []
    found, last = await subtask_records(tasks, parent, after, limit)
    for namespace, stored in found:
        task = following(stored, record, now)
        is_listed = task.attached or (not task.removed and record is not None and record.closed)
        if is_listed and wanted.matches(namespace.task_id or "", task, now):
            page.append((namespace, task))
    return page, last


async def subtask_records(tasks: Tasks, parent: Namespace, after: str, limit: int) -> Page:
    """Reads the next `limit` records below the task, and returns those directly under it as they are stored."""
    rows = await tasks.records.table.scan(
        parent.task_key + SUBTASK, after=after, limit=limit, partition=parent.root_key
    )
    found = ((stored_task_key(one.row.key), one) for one in rows)
    page = [(namespace, tasks.records.record(one)) for namespace, one in found if namespace.parent == parent]
    return page, rows[-1].row.key if len(rows) == limit else None


async def list_completions(
    tasks: Tasks,
    tenant: Namespace | None,
    wanted: TaskFilter,
    *,
    now: int,
    after: str,
    limit: int,
    newest_first: bool,
    completed_after: int | None,
) -> Page:
    """Returns a page of completed tasks in the order of their completion, and the position to go on after."""
    tenants = [None, ANY_ISOLATION] if tenant is None else [tenant.isolation]
    statuses = [status for status in Status if status.completed and wanted.status in (None, status)]
    lowest = "" if completed_after is None else position(max(0, completed_after + 1))

    async def scan(prefix: str) -> list[str]:
        rows = await tasks.records.table.scan(
            prefix,
            after=prefix + (lowest if newest_first else max(lowest, after)),
            before=prefix + after if newest_first and after else None,
            reverse=newest_first,
            limit=limit + 1,
        )
        return [found.row.key.removeprefix(prefix) for found in rows]

    async def read(place: str) -> tuple[Namespace, TaskRecord] | None:
        namespace = task_at(place)
        task = await tasks.records.get(namespace.root_key, namespace.task_key)
        # The task may have been reopened since the index was read.
        if task is None or task.completed_at is None or position(task.completed_at, namespace.task_key) != place:
            return None
        return (namespace, task) if wanted.matches(namespace.task_id or "", task, now) else None

    scans = await each([index_prefix(one, status) for one in tenants for status in statuses], scan)
    places = sorted(chain.from_iterable(scans), reverse=newest_first)
    page = list(filter(None, await each(places[:limit], read)))
    return page, places[limit - 1] if len(places) > limit else None
