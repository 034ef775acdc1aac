"""Listing tasks, a bounded page at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from os.path import commonprefix

import msgspec
from msgspec import Struct

from state.model.tasks.completions import index_prefix, position, task_at
from state.model.tasks.records import TaskRecord
from state.model.tasks.subtasks import following
from state.service.paging import RESPONSES_PER_SCAN, batches
from state.service.runtime.concurrency import each
from state.service.tasks.records import Tasks
from taskstate.protocol import limits
from taskstate.protocol.enums import CleanupStatus, Status
from taskstate.protocol.keys import ANY_ISOLATION, SUBTASK, Namespace, stored_task_key

Page = tuple[list[tuple[Namespace, TaskRecord]], str | None]
"""Tasks with their records, and where the next page begins, or None after the last."""

_LARGEST_RECORD_BYTES = 64 * limits.KIB
_OTHER_FIELDS_BYTES = 600
"""What a task's view has beyond its keys and twice its record: above all the fields that the record leaves out."""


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


@dataclass
class Paging:
    """Where a page begins, and how much it may hold."""

    after: str
    limit: int
    room: int
    """The bytes that are left in the response. A task with a long history takes tens of thousands."""

    def __post_init__(self) -> None:
        self.tasks: list[tuple[Namespace, TaskRecord]] = []
        self.rows_at_once = RESPONSES_PER_SCAN * self.room // _LARGEST_RECORD_BYTES

    def takes(self, namespace: Namespace, task: TaskRecord) -> bool:
        """Returns whether the task fits, and adds it if so. The first always does."""
        self.room -= _OTHER_FIELDS_BYTES + 4 * len(namespace.task_key.encode()) + 2 * len(msgspec.json.encode(task))
        if self.tasks and (len(self.tasks) == self.limit or self.room < 0):
            return False
        self.tasks.append((namespace, task))
        return True


async def list_tasks(tasks: Tasks, tenant: Namespace | None, wanted: TaskFilter, page: Paging, now: int) -> Page:
    """Returns a page of tasks by id.

    If `tenant` is None, it lists every tenant's tasks, and then the tasks that have no isolation key.
    """

    def listed(namespace: Namespace, task: TaskRecord) -> TaskRecord | None:
        return task if wanted.matches(namespace.task_id or "", task, now) else None

    start = f"task::{commonprefix(wanted.prefixes)}"  # noqa: RUF071 - these are not paths
    return await _by_id(
        tasks, ["isolation::", start] if tenant is None else [tenant.tenant_prefix + start], page, listed
    )


async def list_subtasks(tasks: Tasks, parent: Namespace, wanted: TaskFilter, page: Paging, now: int) -> Page:
    """Returns a page of the task's sub-tasks, each with what it has missed of its parent applied.

    Those from before the task started afresh are left out.
    """
    record = await tasks.current(parent)

    def listed(namespace: Namespace, stored: TaskRecord) -> TaskRecord | None:
        if namespace.parent != parent:
            return None
        task = following(stored, record, now)
        is_listed = task.attached or (not task.removed and record is not None and record.closed)
        return task if is_listed and wanted.matches(namespace.task_id or "", task, now) else None

    return await _by_id(tasks, [parent.task_key + SUBTASK], page, listed, parent.root_key)


async def _by_id(
    tasks: Tasks,
    prefixes: list[str],
    page: Paging,
    listed: Callable[[Namespace, TaskRecord], TaskRecord | None],
    partition: str | None = None,
) -> Page:
    examined, table = 0, tasks.records.table
    async for rows in batches(
        table, prefixes, page.after, first=page.limit + 1, most=page.rows_at_once, partition=partition
    ):
        for found in rows:
            namespace = stored_task_key(found.row.key)
            if (task := listed(namespace, tasks.records.record(found))) and not page.takes(namespace, task):
                return page.tasks, page.tasks[-1][0].task_key
        examined += len(rows)
        if examined >= limits.PAGE_EXAMINED:
            return page.tasks, rows[-1].row.key
    return page.tasks, None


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
    page: Paging,
    now: int,
    *,
    newest_first: bool,
    completed_after: int | None,
) -> Page:
    """Returns a page of completed tasks in the order of their completion, and the position to go on after."""
    tenants = [None, ANY_ISOLATION] if tenant is None else [tenant.isolation]
    statuses = [status for status in Status if status.completed and wanted.status in (None, status)]
    after, limit = page.after, page.limit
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
    for start in range(0, min(limit, len(places)), page.rows_at_once):
        part = places[start : min(limit, start + page.rows_at_once)]
        for index, found in enumerate(await each(part, read), start):
            if found is not None and not page.takes(*found):
                return page.tasks, places[index - 1]
    return page.tasks, places[limit - 1] if len(places) > limit else None
