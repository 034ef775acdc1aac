"""What a task's record holds of its newest attempt, and of the earlier ones."""

from __future__ import annotations

from state.model import times
from state.model.stored import Stored
from taskstate.protocol.enums import AttemptOutcome, AttemptState


class AttemptSummary(Stored, frozen=True, kw_only=True):
    """What the task's history keeps of one worker's run."""

    number: int
    """The time at which the attempt began. Unlike a count, it keeps growing after the task's record is forgotten."""
    ordinal: int = 1
    """The attempt's place among the task's attempts."""
    worker: str | None = None
    fraction: float | None = None
    message: str | None = None
    progress_at: int | None = None
    outcome: AttemptOutcome = AttemptOutcome.RUNNING
    ended_at: int | None = None
    failure: str | None = None


class Attempt(AttemptSummary, frozen=True, kw_only=True):
    """The task's newest attempt."""

    lease: int
    heartbeat: int
    fail_stale_after: int
    """How many seconds the task may be stale before it fails: the task's own setting, or else the configured one."""
    leased: bool = True
    """False from a report that ends the lease until the next heartbeat."""
    canceled: bool = False
    superseded: bool = False
    """The task was failed from outside or by a limit, failed and was cleaned up, or was reopened after its end."""
    ended: bool = False
    """The attempt's own latest report completed the task."""
    time_limit: int | None = None
    stall_after: int | None = None
    worked_at: int = 0
    """The time of recent progress, a write, or a change of a sub-task's status.

    Writes within `work_interval` after that time are not noted.
    """

    @property
    def lease_end(self) -> int | None:
        return self.heartbeat + self.lease if self.leased else None

    @property
    def state(self) -> AttemptState:
        if self.canceled:
            return AttemptState.CANCELED
        if self.superseded:
            return AttemptState.SUPERSEDED
        return AttemptState.ENDED if self.ended else AttemptState.CURRENT

    @property
    def work_interval(self) -> int:
        if self.stall_after is None:
            return times.ACTIVITY_INTERVAL
        return min(times.ACTIVITY_INTERVAL, self.stall_after // 10)

    @property
    def timeout(self) -> tuple[int, str] | None:
        """When the attempt fails by the earlier of its limits, and the reason that the task then gives."""
        limits = []
        if self.time_limit is not None:
            reason = f"The attempt ran past its time limit of {self.time_limit / times.SECOND:g} s."
            limits.append((self.number + self.time_limit, reason))
        if self.stall_after is not None:
            reason = f"The attempt made no progress and no write for {self.stall_after / times.SECOND:g} s."
            limits.append((self.worked_at + self.work_interval + self.stall_after, reason))
        return min(limits, default=None)
