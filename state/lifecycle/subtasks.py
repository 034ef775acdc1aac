"""Writes a task's cancel, close or removal into the records of its sub-tasks, resuming where the last run stopped.

Callers do not wait for this, since they compare a sub-task with its parent. It makes the sub-tasks' cleanup fall due,
and wakes those who wait on them.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial

from msgspec.structs import replace

from state.lifecycle.run import Run
from state.model.tasks.records import TaskRecord
from state.model.tasks.subtasks import lags
from state.service.paging import BATCH
from state.service.runtime.concurrency import each
from state.service.tasks.listing import subtask_records
from state.service.tasks.records import Tasks
from taskstate.protocol.keys import Namespace

Attend = Callable[[Namespace, TaskRecord], Awaitable[None]]

_AT_ONCE = 16


async def stop_subtasks(tasks: Tasks, namespace: Namespace, task: TaskRecord, run: Run, attend: Attend) -> None:
    """Goes on while there is time. `attend` does what has then become due for one sub-task."""
    if task.subtasks is None or task.subtasks.due_at is None:
        return
    stopped_at = task.subtasks.stopped_at

    async def as_it_follows(subtask: TaskRecord | None) -> tuple[None, TaskRecord | None]:
        return None, subtask

    async def stop(one: Namespace) -> None:
        if (subtask := await tasks.change(one, as_it_follows, repeatable=True)) is not None:
            await attend(one, subtask)

    async def advance(cursor: str | None, current: TaskRecord | None) -> tuple[TaskRecord | None, bool]:
        subtasks = current.subtasks if current else None
        # After a later stop, the work begins again from the first sub-task.
        if current is None or subtasks is None or subtasks.due_at is None or subtasks.stopped_at != stopped_at:
            return None, False
        subtasks = replace(subtasks, cursor=cursor or "", due_at=None if cursor is None else subtasks.due_at)
        return replace(current, subtasks=subtasks), True

    cursor: str | None = task.subtasks.cursor
    while cursor is not None and not run.out_of_time:
        page, cursor = await subtask_records(tasks, namespace, cursor, BATCH)
        await each([one for one, subtask in page if lags(subtask, task)], stop, _AT_ONCE)
        if not await tasks.change(namespace, partial(advance, cursor), repeatable=True):
            return
