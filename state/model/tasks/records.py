"""A task's record, and how reports and time change it.

Closing a task raises its generation. Entries carry the generation that they were written in, and one from an earlier
generation is absent from that moment on. So completing, closing and reopening are each one write at any size.
"""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from state.model import times
from state.model.stored import Stored
from taskstate.protocol.enums import AttemptState, CleanupStatus, Status
from taskstate.protocol.errors import (
    CleanupInProgress,
    InvalidRequest,
    StateError,
    Superseded,
    TaskCanceled,
    TaskClosed,
    TaskCompleted,
    quoted,
)
from taskstate.protocol.limits import NEVER
from taskstate.protocol.views import CleanupAfter

DEFAULT_CLEANUP_SECONDS = 30 * 24 * 3600
DEFAULT_FAIL_STALE_SECONDS = 30 * 24 * 3600

_FAR_FUTURE = 2**52


class Report(Stored, frozen=True):
    """What a caller or an orchestrator says about a task."""

    status: Status
    cleanup_state_after_seconds: CleanupAfter | None = None
    reopen: bool = False
    failure: str | None = None
    fail_stale_after_seconds: int | None = None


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


class Attempt(Stored, frozen=True):
    """One worker's run of the task. Only the newest is kept."""

    number: int
    """The time at which the attempt began. Unlike a count, it keeps growing after the task's record is forgotten."""
    lease: int
    heartbeat: int
    fail_stale_after: int
    """How many seconds the task may be stale before it fails: the task's own setting, or else the configured one."""
    leased: bool = True
    """False from a report that ends the lease until the next heartbeat."""
    worker: str | None = None
    fraction: float | None = None
    message: str | None = None
    canceled: bool = False
    superseded: bool = False
    """The task failed and was cleaned up, or another caller reopened it after its end."""
    ended: bool = False
    """The attempt's own latest report completed the task."""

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
        if self.removed:  # a write starts a new task under the id, once `with_activity` allows it
            return TaskView(self.generation, removed_generation=self.removed_generation)
        return TaskView(
            self.generation, self.closed, self.deadline, self.attempt, self.status.completed, self.removed_generation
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
        return max(self.lease_end, unnoted_until) + self.attempt.fail_stale_after * times.SECOND

    @property
    def cleanup_status(self) -> CleanupStatus:
        if self.closed and self.cleanup is not None:
            return CleanupStatus.RUNNING if self.cleanup.finished_at is None else CleanupStatus.DONE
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
    def forget_at(self) -> int | None:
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

    def stale(self, now: int) -> bool:
        return self.lease_end is not None and self.lease_end <= now

    def unsettled(self, now: int) -> bool:
        """Whether time alone has made the record out of date."""
        return self.must_close(now) or self.must_fail(now) or (self.deferred is not None and self.reopens_at <= now)

    def overdue(self, now: int) -> bool:
        waiting = self.cleanup_status in (CleanupStatus.SCHEDULED, CleanupStatus.RUNNING)
        return waiting and self.deadline is not None and self.deadline + 5 * times.MINUTE < now


def check_cleanup_after(setting: CleanupAfter | None) -> None:
    if isinstance(setting, dict) and (wrong := [status for status in setting if not status.completed]):
        raise InvalidRequest(f"cleanupStateAfterSeconds names '{wrong[0]}'; it takes succeeded, failed and canceled.")


def require_current(attempt: int, task: TaskView) -> None:
    """Refuses an attempt that may no longer write or report. The number 0 means no attempt, and is never refused."""
    if not attempt:
        return
    if task.attempt is None or task.attempt.number < attempt:
        raise Superseded(f"The task has no attempt {attempt}: it was removed, or the number is another task's.")
    if task.attempt.number > attempt:
        by = f" on {quoted(task.attempt.worker)}" if task.attempt.worker else ""
        raise Superseded(f"The attempt {attempt} was superseded by the attempt {task.attempt.number}{by}.")
    if task.attempt.canceled:
        raise TaskCanceled("The task was canceled.")
    if task.attempt.superseded:
        raise Superseded(f"The task was cleaned up or reopened after the attempt {attempt} began.")


def require_running(attempt: int, task: TaskView) -> None:
    """Refuses a token that is bound to the attempt, once that is no longer current or the task is completed."""
    require_current(attempt, task)
    if task.completed:
        raise Superseded(f"The attempt {attempt} has ended, and the token that is bound to it can no longer write.")


def existing_or_new(task: TaskRecord | None, now: int) -> TaskRecord:
    """Returns the task, or a new one if there is none or it was removed.

    A new task inherits a removed task's generation and cleanup, so that the last pass still runs.
    """
    if task is not None and not task.removed:
        return task
    new = TaskRecord(Status.CREATED, created=now, modified=now, active_at=now)
    if task is None:
        return new
    if now < task.reopens_at:
        wait = min(task.reopens_at - now, times.REOPEN_DELAY) / times.SECOND
        raise CleanupInProgress(
            "The task is being removed, and its id can be used again in a moment.", retry_after=wait
        )
    return replace(
        new,
        generation=task.generation,
        removed_generation=task.removed_generation,
        cleanup=task.cleanup,
        report_id=task.report_id,
        requests=task.requests,
    )


def with_activity(task: TaskRecord | None, now: int, restoring: bool = False) -> TaskRecord | None:
    """Returns the task record to commit before a write to the task's state, or None if the record needs no change.

    An import's write, which is `restoring`, needs its task to exist but is no activity of it.
    """
    if task is None or task.removed:
        return existing_or_new(task, now)
    if restoring or task.closed or now < task.active_at + task.activity_interval:
        return None
    return replace(task, active_at=now)


def with_stale_clock(task: TaskRecord, now: int) -> TaskRecord:
    """Makes the task's `fail_stale_after` count from now if the task awaits an attempt, unless it counts already."""
    started = replace(task, stale_from=task.stale_from or now)
    return task if started.time_to_start is None else started


def reported(
    task: TaskRecord | None, report: Report, now: int, configured: CleanupAfter | None, attempt: int = 0
) -> TaskRecord:
    """Returns the task after a report from `attempt`, which is 0 for none. Repeating a report changes nothing more."""
    check_cleanup_after(report.cleanup_state_after_seconds)
    if task is not None and _repeats_its_end(task, report, attempt):
        return task
    require_current(attempt, task.view if task else NO_TASK)
    task = existing_or_new(task, now)
    after = _with_status(task, report, now, configured)
    own = task.fail_stale_after if report.fail_stale_after_seconds is None else report.fail_stale_after_seconds
    after = replace(after, fail_stale_after=own, failure=_failure(task, report, attempt))
    if (current := task.attempt) is None:
        return with_stale_clock(after, now)
    # A report ends the lease if it completes the task or does not come from the attempt. Another caller's report that
    # reopens the task supersedes the attempt. A task that only an orchestrator has called failed is not yet over, since
    # that report may have been about an earlier attempt.
    was_over = task.closed or task.status is Status.SUCCEEDED or current.ended
    current = replace(
        current,
        leased=current.leased and bool(attempt) and not report.status.completed,
        fail_stale_after=current.fail_stale_after if own is None else own,
        canceled=current.canceled or report.status is Status.CANCELED,
        superseded=current.superseded or (was_over and not report.status.completed and not attempt),
        ended=report.status.completed if attempt else current.ended,
    )
    return replace(after, attempt=current)


def reported_by_bound_token(
    task: TaskRecord | None, report: Report, now: int, configured: CleanupAfter | None, attempt: int
) -> TaskRecord:
    """As `reported`, for a token that is bound to the attempt. Once the task is completed, it can change nothing."""
    view = task.view if task else NO_TASK
    if task is not None and view.completed and task.status is report.status:
        if not _repeats_its_end(task, report, attempt):
            require_current(attempt, view)
        return task
    require_running(attempt, view)
    return reported(task, report, now, configured, attempt)


def _failure(task: TaskRecord, report: Report, attempt: int) -> str | None:
    """Returns the task's reason after the report.

    An attempt's first reason stays, because a program knows more of its failure than the wrapper that reports next.
    """
    if report.status is not task.status:
        return report.failure or None
    if attempt and task.attempt is not None and task.attempt.ended:
        return task.failure or report.failure or None
    return report.failure or task.failure


def _repeats_its_end(task: TaskRecord, report: Report, attempt: int) -> bool:
    """Whether the report repeats the one by which the attempt stopped itself. Such a repeat must not be refused."""
    if task.attempt is None or task.attempt.number != attempt or task.status is not report.status:
        return False
    return task.status is Status.CANCELED or (task.status is Status.FAILED and task.closed)


def _with_status(task: TaskRecord, report: Report, now: int, configured: CleanupAfter | None) -> TaskRecord:
    status, own = report.status, report.cleanup_state_after_seconds
    if task.status is Status.SUCCEEDED and status is not Status.SUCCEEDED and not report.reopen:
        raise TaskCompleted(f"The task has succeeded. To make it {status} again, send reopen: true.")
    if own is None:
        own = task.cleanup_after
    after = replace(task, status=status, cleanup_after=own, deferred=None, refusal=None, modified=now)

    if not status.completed:
        if task.closed and now < task.reopens_at:
            wait = (task.reopens_at - now) / times.SECOND
            raise CleanupInProgress("The task has just closed, and can be reopened in a moment.", retry_after=wait)
        return replace(after, completed_at=None, deadline=None, closed=False)

    if status is task.status and own == task.cleanup_after:
        return replace(after, modified=task.modified)
    # A report that changes only the delay moves the deadline, which still counts from the first completion.
    completed_at = task.completed_at if status is task.status and task.completed_at is not None else now
    delay = _delay(status, own, configured)
    deadline = None if delay == NEVER else completed_at + delay * times.SECOND
    if not task.closed:
        return replace(after, completed_at=completed_at, deadline=deadline)
    if status is task.status and (deadline is None or deadline > now):
        raise TaskClosed("The task's deadline has passed and its state is gone, so the deadline cannot be moved.")
    return replace(after, completed_at=completed_at)


def folded(task: TaskRecord | None, report: Report, now: int, configured: CleanupAfter | None) -> TaskRecord | None:
    """Applies the report in an orchestrator's document, as `reported` does.

    There is no caller to raise an error to, so the record stores the refusal, or defers an early reopening.
    """
    try:
        return reported(task, report, now, configured)
    except CleanupInProgress:
        return task and replace(task, deferred=report)
    except StateError as refusal:
        return task and replace(task, refusal=refusal.detail)


def settled(task: TaskRecord, now: int, configured: CleanupAfter | None) -> TaskRecord:
    """Applies what has fallen due by `now`: a deferred report, the failure of a stale task, or the close."""
    if task.deferred is not None and task.reopens_at <= now:
        return folded(replace(task, deferred=None), task.deferred, now, configured) or task
    if task.must_fail(now):
        cause = "Its worker stopped sending heartbeats" if task.attempt else "No attempt began"
        failure = f"{cause}, and nothing was written for failStaleAfterSeconds."
        task = reported(task, Report(Status.FAILED, failure=failure), now, configured)
    if task.must_close(now):
        generation = max(now, task.generation + 1)
        if task.status is Status.FAILED and task.attempt is not None:
            # The failed task's worker may only have been paused, and must not go on from checkpoints that are gone.
            task = replace(task, attempt=replace(task.attempt, superseded=True))
        return replace(task, closed=True, generation=generation, cleanup=Cleanup(closed_at=now, due_at=now))
    return task


def _delay(status: Status, *settings: CleanupAfter | None) -> int:
    """Returns the cleanup delay in seconds, from the first of the settings that has one for this status."""
    for setting in settings:
        delay = setting.get(status) if isinstance(setting, dict) else setting
        if delay is not None:
            return delay
    return DEFAULT_CLEANUP_SECONDS
