"""Reads and changes task records, so that a sub-task always follows its parent and is counted by it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from state.model import times
from state.model.tasks.records import TaskRecord
from state.model.tasks.subtasks import following, lags, recounted
from state.ports import Clock, Table
from state.service.commit.codecs import TaskCodec
from state.service.commit.record_table import Changes, RecordTable
from state.service.tasks.recent import RecentTasks
from taskstate.protocol.keys import Namespace

T = TypeVar("T")

Decide = Callable[[TaskRecord | None, TaskRecord | None], Awaitable[tuple[TaskRecord | None, T]]]
"""A function from a task's record and its parent's to the record to write, or None, and a result for the caller."""


class _TornRead(Exception):
    """A sub-task was read without its parent, which would pass for a parent that has been forgotten."""


class TaskTable:
    def __init__(self, table: Table, clock: Clock) -> None:
        self.records = RecordTable(table, TaskCodec(), clock)
        self.recent = RecentTasks(self.records, clock)
        self._clock = clock

    async def change(self, namespace: Namespace, decide: Decide[T], *, repeatable: bool, guess: bool = False) -> T:
        """Commits what `decide` makes of the task, together with its parent's counts if those change.

        `repeatable` and `guess` are as in `RecordTable.update`.
        """
        key, waited_for = namespace.task_key, 0
        parent_key = None if namespace.parent is None else namespace.parent.task_key
        changes: Changes[TaskRecord] = {}

        async def decide_both(records: dict[str, TaskRecord | None]) -> tuple[Changes[TaskRecord], T]:
            nonlocal waited_for, changes
            stored, parent = records[key], None if parent_key is None else records[parent_key]
            # The two are not read at one moment, so the parent may have been read just before both were made.
            is_orphan = parent is None and stored is not None and stored.attached
            if is_orphan and parent_key and await self.records.get(namespace.root_key, parent_key):
                raise _TornRead
            before = stored and following(stored, parent, self._clock.now())
            task, result = await decide(before, parent)
            if task is None and stored is not None and lags(stored, parent):
                task = before
            changes = {} if task is None else {key: task}
            if task is None:
                return changes, result
            if parent_key and parent and (counting := recounted(parent, before, task, self._clock.now())):
                changes[parent_key] = counting
            # Another instance may still remember the task as open in its old generation. A reopening waits that out,
            # once for each close.
            reopens = stored is not None and stored.closed and not task.closed
            if stored and reopens and waited_for != stored.generation and not stored.known_closed(self._clock.now()):
                waited_for = stored.generation
                await self._clock.sleep(times.TASK_MEMORY)
            return changes, result

        keys = (key,) if parent_key is None else (key, parent_key)
        # A parent is remembered as written, or each of its sub-tasks' changes would cost the next one a read.
        remember_parent = None if parent_key is None else self.recent.updater(parent_key)
        try:
            while True:
                with suppress(_TornRead):
                    result, slots = await self.records.update(
                        namespace.root_key, keys, decide_both, repeatable=repeatable, guess=guess
                    )
                    if remember_parent and parent_key in changes:
                        remember_parent(slots[parent_key])
                        del changes[parent_key]
                    return result
        finally:
            for changed in (key, *changes):
                self.recent.forget(changed)
