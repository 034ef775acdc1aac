"""How a sub-task is made, follows its parent, and is counted by it.

A cancel, a close or a removal is one write of the parent's record, however many sub-tasks it has. Whoever reads a
sub-task compares it with its parent, and first applies what it has missed. All the records under one root are in one
partition, so a change of a sub-task's status commits together with its parent's counts.
"""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from state.model.tasks.records import NO_TASK, Report, TaskRecord, TaskView, existing_or_new, new_task, with_work
from state.model.tasks.removal import removed
from state.model.tasks.reports import closed, no_more_attempts, reported, with_subtasks_stopped
from state.model.tasks.subtask_record import ParentLink, Subtasks
from taskstate.protocol import limits
from taskstate.protocol.enums import Status
from taskstate.protocol.errors import NotFound, SubtaskUnfinished, TaskCanceled, TaskClosed, TaskCompleted, TooLarge

_NONE = Subtasks()


def made(task: TaskRecord | None, parent: TaskRecord | None, now: int) -> TaskRecord:
    """Returns the parent's sub-task as it is, or a new one if the parent has none under this id."""
    if task is not None and task.attached:
        return task
    if parent is None or parent.removed:
        raise no_subtask()
    if parent.status is Status.SUCCEEDED:
        raise TaskCompleted("The task has succeeded, and takes no new sub-task.")
    if parent.status is Status.CANCELED:
        raise TaskCanceled("The task was canceled, and takes no new sub-task.")
    if parent.final:
        raise no_more_attempts()
    if parent.closed:
        raise TaskClosed("The task is past its cleanup deadline, and takes no new sub-task. Reopen it.")
    if (parent.subtasks or _NONE).counts.total >= limits.SUBTASKS:
        raise TooLarge(f"A task has at most {limits.SUBTASKS:,} sub-tasks. Put further ones a level down.")
    new = existing_or_new(task, now) if task is None or task.removed else new_task(task, now)
    return replace(new, parent=_link(parent))


def adopted(task: TaskRecord, parent: TaskRecord | None, now: int, *, detached: bool) -> TaskRecord:
    """Links a restored sub-task to its parent, and ends it as that parent would have."""
    task = replace(task, parent=ParentLink())
    if parent is None or parent.closed or detached:
        return replace(_ended(task, now), parent=_link(parent, detached=True))
    return replace(_stopped(task, now) if parent.status is Status.CANCELED else task, parent=_link(parent))


def require_removable(task: TaskRecord | None) -> None:
    """Refuses to remove a sub-task that may yet succeed. Its parent would stop waiting, as if it had."""
    if task is not None and task.attached and not task.over:
        raise SubtaskUnfinished("The sub-task has not finished. Cancel it first, or remove its parent.")


def no_subtask() -> NotFound:
    return NotFound("There is no such sub-task: it was removed, or its parent has not made it.")


def lags(task: TaskRecord, parent: TaskRecord | None) -> bool:
    """Whether the parent has been canceled, closed or removed since the sub-task last followed it."""
    if task.parent is None or parent is None:
        return task.attached
    return task.parent.generation < parent.generation or task.parent.stopped_at < _link(parent).stopped_at


def following(task: TaskRecord, parent: TaskRecord | None, now: int) -> TaskRecord:
    """Returns the sub-task with all applied that has happened to its parent."""
    if (link := task.parent) is None:
        return task
    if not lags(task, parent):
        return replace(task, parent=replace(link, canceled=_link(parent).canceled))
    if parent is not None and link.generation < parent.removed_generation:
        return removed(task, now)
    detached = link.detached or parent is None or link.generation < parent.generation
    if not link.detached:
        task = _ended(task, now) if detached else _stopped(task, now)
    return replace(task, parent=_link(parent, detached=detached), indexed=True)


def recounted(parent: TaskRecord, before: TaskRecord | None, after: TaskRecord, now: int) -> TaskRecord | None:
    """Returns the parent with a sub-task's change in its counts, or None if they stay as they are.

    `before` must have followed the parent, whose counts already include its own cancel or close.
    """
    old, new = _counted_as(before), _counted_as(after)
    if old == new:
        return None
    subtasks = parent.subtasks or _NONE
    counts = {name: getattr(subtasks.counts, name) + step for name, step in ((old, -1), (new, 1)) if name}
    return with_work(replace(parent, subtasks=replace(subtasks, counts=replace(subtasks.counts, **counts))), now)


def view_of(lineage: Sequence[TaskRecord | None]) -> TaskView:
    """Returns the view of the last task in a line that begins at its root."""
    task = lineage[-1]
    view = task.view if task else NO_TASK
    if len(lineage) == 1:
        return view
    noticed = any(one and one.removal_notice for one in lineage)
    # A write cannot create a sub-task, since nothing would clean that up. So one that does not exist counts as closed.
    # It still takes kept entries, which a removal that has just begun could not tell from those that it counted.
    if task is None or task.removed:
        return replace(
            view, closed=True, near_removal=noticed or any(one and one.removed_generation for one in lineage)
        )
    deadlines = (one.deadline for one in lineage if one and one.deadline is not None)
    return replace(view, deadline=min(deadlines, default=None), near_removal=noticed)


def _stopped(task: TaskRecord, now: int) -> TaskRecord:
    """Cancels the task unless it is over, and in any case the tasks below it."""
    if task.over:
        return with_subtasks_stopped(task, now)
    return reported(task, Report(Status.CANCELED, failure="A task above it was canceled or cleaned up."), now, None)


def _ended(task: TaskRecord, now: int) -> TaskRecord:
    task = replace(_stopped(task, now), deferred=None)
    return task if task.closed else closed(replace(task, deadline=min(now, task.deadline or now)), now)


def _link(parent: TaskRecord | None, *, detached: bool = False) -> ParentLink:
    if parent is None:
        return ParentLink(detached=detached)
    stopped_at = (parent.subtasks or _NONE).stopped_at
    return ParentLink(parent.generation, stopped_at, parent.status is Status.CANCELED, detached)


def _counted_as(task: TaskRecord | None) -> str | None:
    """The field of `Counts` that the task adds to."""
    if task is None or not task.attached:
        return None
    return "final" if task.final else task.status.value
