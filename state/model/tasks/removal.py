"""Removing a task or a tenant's state, kept entries included.

A removal is a close: it raises the task's generation, and the two passes of the cleanup follow. They take kept entries
as well, and the record is forgotten right after the last.
"""

from __future__ import annotations

from msgspec.structs import replace

from state.model import times
from state.model.blobs.stages import RetiredState
from state.model.coordination import Lock
from state.model.records import Record, without_answers, without_entry, without_pending
from state.model.tasks.records import Cleanup, TaskRecord
from taskstate.protocol.enums import Status

EVERY_GENERATION = 2**53
"""A generation above all others. Passing it to `after_removal` removes generic state, which has no generations."""

FIRST_PASS_DELAY = times.TASK_MEMORY + times.SECOND // 4
"""How long a removal waits before its first pass.

Until then other instances may accept writes for the removed task, which would stay in storage until the last pass.
"""


def removed(task: TaskRecord | None, now: int) -> TaskRecord:
    """Returns the record of a task whose removal begins now. Of all that callers reported, only the status is kept."""
    task = task or TaskRecord(Status.CREATED, created=now, modified=now)
    generation = max(now, task.generation + 1)
    return TaskRecord(
        task.status if task.status.completed else Status.CANCELED,
        created=task.created,
        modified=now,
        completed_at=now,
        deadline=now,
        closed=True,
        generation=generation,
        cleanup=Cleanup(closed_at=now, due_at=now + FIRST_PASS_DELAY + times.CLOCK_SKEW),
        report_id=task.report_id,
        removed_generation=generation,
        requests=task.requests,
        subtasks=task.subtasks and task.subtasks.stopped(now).emptied(),
    )


def is_newer(task: TaskRecord, began: int) -> bool:
    """Whether the task was made after a removal began, whichever instances' clocks gave the two times.

    That holds for every task that reuses an id which the removal freed, since `REOPEN_DELAY` exceeds the clocks' skew.
    """
    return not task.removed and max(task.created, task.restored_at) > began + times.CLOCK_SKEW


def has_newer_entry(record: Record | None, began: int) -> bool:
    """Whether the record's entry was created after a removal began, whichever instances' clocks gave the two times."""
    return record is not None and record.entry is not None and record.entry.created > began + times.CLOCK_SKEW


def has_earlier_kept_entry(record: Record, began: int) -> bool:
    """Whether the record has a kept entry that was last written before a removal began."""
    return record.entry is not None and record.entry.keep_after_task and record.entry.modified <= began


def holds_state(record: Record) -> bool:
    """Whether the record has anything that a removal would take."""
    return after_removal(record, EVERY_GENERATION, 0) != record


def after_removal(record: Record, generation: int, now: int) -> Record:
    """Retires all that was written before this generation, kept entries included.

    The record stays without content, as a tombstone for a writer whose reply was lost and for a lock's next fence.
    """
    if record.generation < generation:
        if record.entry is not None:
            record = without_entry(record, now)
        if record.lock is not None and record.lock.holder:
            record = replace(record, lock=Lock(record.lock.fence, lost=record.lock.fence))
        retired = (old.to_delete(now) if old.state is RetiredState.STRAY else old for old in record.retired)
        record = replace(record, retired=tuple(retired))
    record = without_answers(record, generation)
    return without_pending(record, [pending.id for pending in record.pending if pending.generation < generation], now)
