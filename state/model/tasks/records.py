"""A task's record.

Closing a task raises its generation. Entries carry the generation that they were written in, and one from an earlier
generation is absent from that moment on. So completing, closing and reopening are each one write at any size.
"""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from state.model import times
from state.model.stored import Stored
from state.model.tasks.attempt_record import Attempt, AttemptSummary
from state.model.tasks.subtask_record import ParentLink, Subtasks
from taskstate.protocol.enums import AttemptOutcome, AttemptState, CleanupStatus, Status
from taskstate.protocol.errors import (
    CleanupInProgress,
    InvalidRequest,
    Superseded,
    TaskCanceled,
    quoted,
)
from taskstate.protocol.limits import NEVER
from taskstate.protocol.views import CleanupAfter

DEFAULT_FAIL_STALE_SECONDS = 30 * 24 * 3600
LAST_ATTEMPT_LEASES = 10
"""For how many leases the last allowed attempt may be stale before its task fails for good."""

_FAR_FUTURE = 2**52


class Report(Stored, frozen=True):
    """What a caller or an orchestrator says about a task."""

    status: Status
    cleanup_state_after_seconds: CleanupAfter | None = None
    reopen: bool = False
    failure: str | None = None
    fail_stale_after_seconds: int | None = None
    retry: bool = True
    """False makes a failure final."""


class StoreProgress(Stored, frozen=True):
    """One store's part of a cleanup.

    The counts add up over both passes; the other fields are about the current pass.
    """

    entries: int = 0
    blobs: int = 0
    cursor: str = ""
    done: bool = False
    stuck: bool = False
    """A blob before the cursor could not be deleted."""
    error: str | None = None
    size: int = 0
    """The bytes of the entries that are not sensitive."""
    sensitive_size: int = 0

    def counting(self, *parts: StoreProgress) -> StoreProgress:
        """Returns this progress with the sum of the parts' counts in place of its own."""
        return replace(
            self,
            entries=sum(part.entries for part in parts),
            blobs=sum(part.blobs for part in parts),
            size=sum(part.size for part in parts),
            sensitive_size=sum(part.sensitive_size for part in parts),
        )


class Cleanup(Stored, frozen=True):
    """A closed task's cleanup: one pass over every store at the close, and a last one for writes then in flight."""

    closed_at: int
    due_at: int | None
    """When the cleanup next has work to do, or None after the last pass."""
    finished_at: int | None = None
    """When the first pass ended."""
    stores: dict[str, StoreProgress] = {}
    failures: int = 0


class RecentRequest(Stored, frozen=True):
    """A request with an Idempotency-Key that reported a status, began an attempt or restored the task."""

    digest: str
    at: int
    attempt: int = 0
    """The task's attempt just after the request."""
    lasting: bool = False
    """The request is a completion that named no attempt, so only this memory keeps its repeat from ending a retry."""


class TaskView(Struct, frozen=True):
    """All that an operation on a task's state needs to know of the task."""

    generation: int = 0
    closed: bool = False
    deadline: int | None = None
    attempt: Attempt | None = None
    completed: bool = False
    removed_generation: int = 0
    near_removal: bool = False
    """A removal of the task, or of one above it, may be under way. An addition has to make way for itself."""

    def has_ended(self, generation: int, *, kept: bool) -> bool:
        """Whether what was written in that generation is over. What is kept outlasts a close, but not a removal."""
        return generation < (self.removed_generation if kept else self.generation)

    @property
    def attempt_number(self) -> int:
        return self.attempt.number if self.attempt else 0


NO_TASK = TaskView()


class TaskRecord(Stored, frozen=True):
    """All that is stored for a task. Only the app writes it, and it is the authority over the task's document."""

    status: Status
    created: int
    modified: int
    completed_at: int | None = None
    cleanup_after: CleanupAfter | None = None
    deadline: int | None = None
    """When the completed task closes and its state goes."""
    closed: bool = False
    generation: int = 0
    """The time of the last close. Unlike a count, it keeps growing after the record is forgotten."""
    cleanup: Cleanup | None = None
    deferred: Report | None = None
    """An orchestrator's report that reopens the task, but came too soon after the close. It applies at `reopens_at`."""
    report_id: str | None = None
    """The id of the orchestrator's document, where it spells the task's key another way."""
    refusal: str | None = None
    """Why the orchestrator's latest report had no effect."""
    attempt: Attempt | None = None
    fail_stale_after: int | None = None
    stale_from: int = 0
    """Since when `fail_stale_after` counts for a task that has had no attempt, or 0 if it does not."""
    failure: str | None = None
    active_at: int = 0
    """The time of a recent heartbeat or write to the task's state.

    Writes within `activity_interval` after that time are not noted.
    """
    request_id: str | None = None
    """The id of the last request that changed the status, so that a repeat of it changes nothing, however late."""
    requests: tuple[RecentRequest, ...] = ()
    """The latest such requests, oldest first. They outlast a removal, so that a repeat does not bring the task back."""
    restored_at: int = 0
    """When a restore made the task, whose `created` is then another server's."""
    spelling: str | None = None
    """The task id as first typed, where that is not its stored form."""
    removed_generation: int = 0
    """The generation that the task's last removal began. Even the kept entries of earlier ones are absent."""
    earlier_attempts: tuple[AttemptSummary, ...] = ()
    max_attempts: int | None = None
    uncounted_attempts: int = 0
    """How many attempts came before the task was last reopened. They do not count towards `max_attempts`."""
    final: bool = False
    """The task has failed for good."""
    restored_incarnation: int | None = None
    """The `incarnation` that the task had on another server, until its next close."""
    indexed: bool = False
    """The task's completion, whenever it has one, is in the index of completions. Format 2 had no such index."""
    parent: ParentLink | None = None
    subtasks: Subtasks | None = None
    """None if the task has never had one."""
    removal_notice: str | None = None
    """Set by a conditional removal, which closes the task only if no writer has withdrawn it."""

    @property
    def incarnation(self) -> int:
        """A number for this life of the task's state. `generation` alone is 0 again once a task has been forgotten."""
        return self.restored_incarnation or max(self.created, self.generation)

    @property
    def over(self) -> bool:
        """Whether a new attempt needs `reopen`."""
        return self.final or self.status in (Status.SUCCEEDED, Status.CANCELED)

    @property
    def attached(self) -> bool:
        """Whether this is a sub-task that its parent counts."""
        return self.parent is not None and not self.parent.detached

    @property
    def attempts(self) -> tuple[AttemptSummary, ...]:
        """The task's history, oldest first."""
        if (newest := self.attempt) is None:
            return ()
        if newest.outcome is AttemptOutcome.RUNNING and self.status.completed:  # format 2 stored no outcome
            outcome = AttemptOutcome(self.status.value)
            newest = replace(newest, outcome=outcome, ended_at=self.completed_at, failure=self.failure)
        return (*self.earlier_attempts, newest)

    @property
    def attempts_left(self) -> int | None:
        used = self.attempt.ordinal - self.uncounted_attempts if self.attempt else 0
        return None if self.max_attempts is None else max(0, self.max_attempts - used)

    @property
    def timeout(self) -> tuple[int, str] | None:
        """When and why the running attempt fails by one of its limits."""
        if self.attempt is None or self.status.completed or self.attempt.state is not AttemptState.CURRENT:
            return None
        return self.attempt.timeout

    @property
    def removed(self) -> bool:
        return self.closed and self.removed_generation == self.generation

    @property
    def gone(self) -> bool:
        """Whether the task is removed and its first cleanup pass has ended.

        To callers such a task does not exist. Its record stays for the last pass.
        """
        return self.removed and self.cleanup is not None and self.cleanup.finished_at is not None

    @property
    def view(self) -> TaskView:
        noticed = self.removal_notice is not None
        if self.removed:  # a write starts a new task under the id, once `with_activity` allows it
            return TaskView(self.generation, removed_generation=self.removed_generation, near_removal=noticed)
        completed = self.status.completed
        return TaskView(
            self.generation, self.closed, self.deadline, self.attempt, completed, self.removed_generation, noticed
        )

    @property
    def last_activity(self) -> int:
        return max(self.active_at, self.modified)

    @property
    def lease_end(self) -> int | None:
        return self.attempt.lease_end if self.attempt else None

    @property
    def time_to_start(self) -> int | None:
        """How long a task that has had no attempt may be idle. Only the task's own setting limits that."""
        if self.attempt or self.status.completed or not self.stale_from or self.fail_stale_after in (None, NEVER):
            return None
        return self.fail_stale_after * times.SECOND

    @property
    def activity_interval(self) -> int:
        patience = self.attempt.lease if self.attempt else self.time_to_start
        return (
            times.ACTIVITY_INTERVAL if patience is None else min(times.ACTIVITY_INTERVAL, max(patience, times.SECOND))
        )

    @property
    def fails_at(self) -> int | None:
        """When the task fails for being stale.

        The delay counts from the lease's end, or without an attempt from the last report. If a write may have gone
        unnoted later than that, it counts from then.
        """
        unnoted_until = self.active_at + self.activity_interval
        if (delay := self.time_to_start) is not None:
            return max(self.stale_from, self.modified, unnoted_until) + delay
        if self.attempt is None or self.lease_end is None or self.attempt.fail_stale_after == NEVER:
            return None
        delay = self.attempt.fail_stale_after * times.SECOND
        # No further delivery may come to find the last attempt dead, and a parent would wait for it.
        if self.attempts_left == 0:
            delay = min(delay, LAST_ATTEMPT_LEASES * self.attempt.lease)
        return max(self.lease_end, unnoted_until) + delay

    @property
    def cleanup_status(self) -> CleanupStatus:
        if self.closed and self.cleanup is not None:
            is_done = self.cleanup.finished_at is not None and self.subtasks_due_at is None
            return CleanupStatus.DONE if is_done else CleanupStatus.RUNNING
        return CleanupStatus.NONE if self.deadline is None else CleanupStatus.SCHEDULED

    @property
    def reopens_at(self) -> int:
        if self.cleanup is None:
            return 0
        # A removed task's id is free only once the first pass has ended, so that the removal can tell when it is done.
        if self.removed:
            return max(self.cleanup.finished_at or _FAR_FUTURE, self.cleanup.closed_at) + times.REOPEN_DELAY
        return self.cleanup.closed_at + times.REOPEN_DELAY

    @property
    def subtasks_due_at(self) -> int | None:
        return self.subtasks.due_at if self.subtasks else None

    @property
    def forget_at(self) -> int | None:
        # A sub-task stays while its parent counts it, and a parent until its sub-tasks have learnt of its end.
        if self.attached or self.subtasks_due_at is not None:
            return None
        if self.closed and self.cleanup is not None and self.cleanup.due_at is None and self.deferred is None:
            return max(self.modified, self.cleanup.closed_at) + (0 if self.removed else times.TASK_RETENTION)
        return None

    @property
    def due_at(self) -> int | None:
        moments = (
            None if self.closed else self.deadline,
            self.cleanup.due_at if self.cleanup else None,
            self.reopens_at if self.deferred else None,
            self.forget_at,
            self.fails_at,
            self.timeout[0] if self.timeout else None,
            self.subtasks_due_at,
        )
        return min((moment for moment in moments if moment is not None), default=None)

    def must_close(self, now: int) -> bool:
        return not self.closed and self.deadline is not None and self.deadline <= now

    def known_closed(self, now: int) -> bool:
        """Whether no instance can still remember the task as open.

        This counts from the end of the first pass and not from `closed_at`, because the close may have landed late.
        """
        seen_closed = self.cleanup.finished_at if self.cleanup else None
        return seen_closed is not None and seen_closed + times.REOPEN_DELAY <= now

    def must_fail(self, now: int) -> bool:
        return self.fails_at is not None and self.fails_at <= now

    def must_time_out(self, now: int) -> bool:
        return (timeout := self.timeout) is not None and timeout[0] <= now

    def stale(self, now: int) -> bool:
        return self.lease_end is not None and self.lease_end <= now

    def unsettled(self, now: int) -> bool:
        """Whether time alone has made the record out of date."""
        must_reopen = self.deferred is not None and self.reopens_at <= now
        return must_reopen or self.must_close(now) or self.must_fail(now) or self.must_time_out(now)

    def overdue(self, now: int) -> bool:
        waiting = self.cleanup_status in (CleanupStatus.SCHEDULED, CleanupStatus.RUNNING)
        return waiting and self.deadline is not None and self.deadline + 5 * times.MINUTE < now


def check_cleanup_after(setting: CleanupAfter | None) -> None:
    if isinstance(setting, dict) and (wrong := [status for status in setting if not status.completed]):
        raise InvalidRequest(f"cleanupStateAfterSeconds names '{wrong[0]}'; it takes succeeded, failed and canceled.")


def require_current(attempt: int, task: TaskView, *, bound: bool = False) -> None:
    """Refuses an attempt that may no longer write or report. The number 0 means no attempt, and is never refused.

    A token that is `bound` to the attempt is also refused once the task is completed.
    """
    if not attempt:
        return
    if task.attempt is None or task.attempt.number < attempt:
        raise Superseded(f"The task has no attempt {attempt}: it was removed, or the number is another task's.")
    if task.attempt.number > attempt:
        by = f" on {quoted(task.attempt.worker)}" if task.attempt.worker else ""
        detail = f"The attempt {attempt} was superseded by the attempt {task.attempt.number}{by}."
        raise Superseded(detail, newer_attempt=task.attempt.number)
    if task.attempt.canceled:
        raise TaskCanceled("The task was canceled.")
    if task.attempt.superseded:
        reason = f" {task.attempt.failure}" if task.attempt.failure else ""
        raise Superseded(f"The task was failed, cleaned up or reopened after the attempt {attempt} began.{reason}")
    if bound and task.completed:
        raise Superseded(f"The attempt {attempt} has ended, and the token that is bound to it can no longer write.")


def existing_or_new(task: TaskRecord | None, now: int) -> TaskRecord:
    """Returns the task, or a new one if there is none or it was removed."""
    if task is not None and not task.removed:
        return task
    if task is not None and now < task.reopens_at:
        wait = min(task.reopens_at - now, times.REOPEN_DELAY) / times.SECOND
        raise CleanupInProgress(
            "The task is being removed, and its id can be used again in a moment.", retry_after=wait
        )
    return new_task(task, now)


def new_task(task: TaskRecord | None, now: int) -> TaskRecord:
    """Returns a new task in the place of one that has closed, if any, with what that one's cleanup still needs."""
    new = TaskRecord(Status.CREATED, created=now, modified=now, active_at=now)
    if task is None:
        return new
    return replace(
        new,
        generation=task.generation,
        removed_generation=task.removed_generation,
        cleanup=task.cleanup,
        report_id=task.report_id,
        requests=task.requests,
        subtasks=task.subtasks and task.subtasks.emptied(),
    )


def with_activity(task: TaskRecord | None, now: int, restoring: bool = False) -> TaskRecord | None:
    """Returns the task record to commit before a write to the task's state, or None if the record needs no change.

    An import's write, which is `restoring`, needs its task to exist but is no activity of it.
    """
    if task is None or task.removed:
        return existing_or_new(task, now)
    if restoring or task.closed:
        return None
    if (attempt := task.attempt) and now >= attempt.worked_at + attempt.work_interval:
        return replace(with_work(task, now), active_at=max(now, task.active_at))
    return None if now < task.active_at + task.activity_interval else replace(task, active_at=now)


def with_work(task: TaskRecord, now: int) -> TaskRecord:
    """Notes that the attempt is getting on, which restarts the clock of its `stall_after`."""
    if task.attempt is None:
        return task
    return replace(task, attempt=replace(task.attempt, worked_at=max(now, task.attempt.worked_at)))


def with_stale_clock(task: TaskRecord, now: int) -> TaskRecord:
    """Makes the task's `fail_stale_after` count from now if the task awaits an attempt, unless it counts already."""
    started = replace(task, stale_from=task.stale_from or now)
    return task if started.time_to_start is None else started
