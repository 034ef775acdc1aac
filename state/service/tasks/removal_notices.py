"""The writer's side of a conditional removal: whoever adds an entry, an attempt or a sub-task calls the removal off."""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from state.model import times
from state.model.tasks.records import TaskRecord
from state.ports import Clock
from state.service.tasks.table import TaskTable
from taskstate.protocol.errors import CleanupInProgress, OutcomeUnknown, StateError
from taskstate.protocol.keys import Namespace


class Addition(Struct, frozen=True, gc=False):
    """A write that adds to a task, or to what is below it."""

    task: Namespace
    looked: int
    """The monotonic time just before the writer took its view of the task."""
    at: int
    """The time that the write bears."""


class RemovalNotices:
    def __init__(self, table: TaskTable, clock: Clock) -> None:
        self._table = table
        self._clock = clock

    async def make_way(self, addition: Addition) -> None:
        """Withdraws the notices. Call it before the commit, if the writer's view of the task says `near_removal`."""
        if await self._withdraw(addition.task, addition.at):
            wait = times.CLOCK_SKEW / times.SECOND
            raise CleanupInProgress("The task is being removed, and nothing was written.", retry_after=wait)

    async def confirm(self, addition: Addition) -> None:
        """Call it after the commit. A slow write may have missed a notice, and landed after that removal's check.

        Such a write withdraws the notice now, and is not acknowledged if it is too late for that.
        """
        if self._clock.monotonic() - addition.looked <= times.PROMPT_WRITE:
            return
        try:
            is_removed = await self._withdraw(addition.task, addition.at)
        except StateError as error:
            detail = "The write was slow, and storage did not say whether its task was removed meanwhile."
            raise OutcomeUnknown(detail, retry_after=1) from error
        if is_removed:
            raise OutcomeUnknown("The task was removed while this write was on its way.", retry_after=1)

    async def _withdraw(self, namespace: Namespace, at: int) -> bool:
        """Withdraws the notices from the root down to the task. Returns whether one may have been removed since."""

        async def decide(task: TaskRecord | None, _parent: TaskRecord | None) -> tuple[TaskRecord | None, bool]:
            if task is None:
                return None, False
            is_removed = at <= task.removed_generation + times.CLOCK_SKEW
            return (replace(task, removal_notice=None) if task.removal_notice else None), is_removed

        if namespace.parent is not None and await self._withdraw(namespace.parent, at):
            return True
        return await self._table.change(namespace, decide, repeatable=True)
