"""What a sub-task's record holds of its parent, and a parent's of its sub-tasks."""

from __future__ import annotations

from msgspec.structs import replace

from state.model.stored import Stored
from taskstate.protocol.enums import SubtaskOutcome


class ParentLink(Stored, frozen=True):
    """What a sub-task has taken over from its parent's record. A later value there is a close or a cancel to follow."""

    generation: int = 0
    stopped_at: int = 0
    canceled: bool = False
    """The parent was canceled when this record was last changed."""
    detached: bool = False
    """The parent has closed since it made this sub-task, and no longer counts it."""


class Counts(Stored, frozen=True):
    """A task's sub-tasks by status. `failed` are those that may be retried, and `final` the other failures."""

    created: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    final: int = 0
    canceled: int = 0

    @property
    def unfinished(self) -> int:
        return self.created + self.running + self.failed

    @property
    def total(self) -> int:
        return self.unfinished + self.succeeded + self.final + self.canceled

    @property
    def outcome(self) -> SubtaskOutcome:
        if self.final:
            return SubtaskOutcome.FAILED
        if self.canceled:
            return SubtaskOutcome.CANCELED
        return SubtaskOutcome.PENDING if self.unfinished else SubtaskOutcome.SUCCEEDED


class Subtasks(Stored, frozen=True):
    counts: Counts = Counts()
    stopped_at: int = 0
    """When the unfinished sub-tasks were last stopped, by a cancel, a close or a removal. It only grows."""
    due_at: int | None = None
    """Set until that stop has been written into every sub-task's record."""
    cursor: str = ""
    """The key of the record after which that work goes on."""

    def stopped(self, now: int) -> Subtasks:
        """Counts the unfinished sub-tasks as canceled, which they are from now on, whenever their records say so."""
        counts = self.counts
        after = Counts(succeeded=counts.succeeded, final=counts.final, canceled=counts.canceled + counts.unfinished)
        return Subtasks(after, max(now, self.stopped_at + 1), due_at=now)

    def emptied(self) -> Subtasks:
        return replace(self, counts=Counts())
