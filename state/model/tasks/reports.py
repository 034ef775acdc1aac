"""How reports and time change a task's record."""

from __future__ import annotations

from msgspec.structs import replace

from state.model import times
from state.model.tasks.attempt_record import Attempt
from state.model.tasks.records import (
    NO_TASK,
    Cleanup,
    Report,
    TaskRecord,
    check_cleanup_after,
    existing_or_new,
    require_current,
    with_stale_clock,
)
from taskstate.protocol.enums import AttemptOutcome, AttemptState, Status
from taskstate.protocol.errors import (
    CleanupInProgress,
    NoMoreAttempts,
    StateError,
    TaskCanceled,
    TaskClosed,
    TaskCompleted,
)
from taskstate.protocol.limits import NEVER
from taskstate.protocol.views import CleanupAfter

DEFAULT_CLEANUP_SECONDS = 30 * 24 * 3600
LAST_WORKER_STOPPED = "The worker of its last attempt stopped without a report."


def reported(
    task: TaskRecord | None, report: Report, now: int, configured: CleanupAfter | None, attempt: int = 0
) -> TaskRecord:
    """Returns the task after a report from `attempt`, which is 0 for none. Repeating a report changes nothing more."""
    check_cleanup_after(report.cleanup_state_after_seconds)
    if task is not None and _repeats_its_end(task, report, attempt):
        return task
    require_current(attempt, task.view if task else NO_TASK)
    task = existing_or_new(task, now)
    _require_may_become(task, report)
    # A sub-task's state stays for its parent, so only a delay of its own gives it a deadline.
    after = _with_status(task, report, now, configured if task.parent is None else NEVER)
    own = task.fail_stale_after if report.fail_stale_after_seconds is None else report.fail_stale_after_seconds
    final = report.status is Status.FAILED and (task.final or not report.retry or task.attempts_left == 0)
    after = replace(after, fail_stale_after=own, failure=_failure(task, report, attempt), final=final)
    if report.status is Status.CANCELED and task.status is not Status.CANCELED:
        after = with_subtasks_stopped(after, now)
    if task.attempt is None:
        return with_stale_clock(after, now)
    if report.reopen and task.over and not after.over:
        after = replace(after, uncounted_attempts=task.attempt.ordinal)
    return replace(after, attempt=_attempt_after(task, after, now, is_own=bool(attempt)))


def _attempt_after(task: TaskRecord, after: TaskRecord, now: int, *, is_own: bool) -> Attempt:
    """Returns what becomes of the newest attempt when a report turns `task` into `after`."""
    attempt, status = task.attempts[-1], after.status
    assert isinstance(attempt, Attempt)
    # Another caller stops an attempt by failing the task under it, or by reopening the task after its end.
    if status.completed:
        is_stopped = status is Status.FAILED and not attempt.ended
    else:
        is_stopped = task.closed or task.status is Status.SUCCEEDED or attempt.ended
    attempt = replace(
        attempt,
        leased=attempt.leased and is_own and not status.completed,
        fail_stale_after=attempt.fail_stale_after if after.fail_stale_after is None else after.fail_stale_after,
        canceled=attempt.canceled or status is Status.CANCELED,
        superseded=attempt.superseded or (is_stopped and not is_own),
        ended=status.completed if is_own else attempt.ended,
    )
    if not status.completed and attempt.state is AttemptState.CURRENT:
        return replace(attempt, outcome=AttemptOutcome.RUNNING, ended_at=None, failure=None)
    if status.completed and (is_own or attempt.outcome is AttemptOutcome.RUNNING):
        ended_at = attempt.ended_at if status is task.status else None
        return replace(attempt, outcome=AttemptOutcome(status.value), ended_at=ended_at or now, failure=after.failure)
    return attempt


def _require_may_become(task: TaskRecord, report: Report) -> None:
    if report.status is task.status:
        return
    if task.status is Status.SUCCEEDED and not report.reopen:
        raise TaskCompleted("The task has succeeded. To run it again or change its status, reopen it.")
    if task.final and not report.status.completed and not report.reopen:
        raise no_more_attempts()
    if task.parent is not None and task.parent.detached:
        raise TaskCanceled("The sub-task's parent has been cleaned up, and only a new run of that can make it again.")
    if task.parent is not None and task.parent.canceled and report.status is not Status.CANCELED:
        raise TaskCanceled("The sub-task's parent is canceled. Reopen that first.")


def no_more_attempts() -> NoMoreAttempts:
    return NoMoreAttempts("The task has failed for good. To run it again, reopen it.")


def with_subtasks_stopped(task: TaskRecord, now: int) -> TaskRecord:
    return task if task.subtasks is None else replace(task, subtasks=task.subtasks.stopped(now))


def reported_by_bound_token(
    task: TaskRecord | None, report: Report, now: int, configured: CleanupAfter | None, attempt: int
) -> TaskRecord:
    """As `reported`, for a token that is bound to the attempt. Once the task is completed, it can change nothing."""
    view = task.view if task else NO_TASK
    if task is not None and view.completed and task.status is report.status:
        if not _repeats_its_end(task, report, attempt):
            require_current(attempt, view)
        return task
    require_current(attempt, view, bound=True)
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
    if own is None:
        own = task.cleanup_after
    after = replace(task, status=status, cleanup_after=own, deferred=None, refusal=None, modified=now)

    if not status.completed:
        if task.closed and now < task.reopens_at:
            wait = (task.reopens_at - now) / times.SECOND
            raise CleanupInProgress("The task has just closed, and can be reopened in a moment.", retry_after=wait)
        subtasks = task.subtasks.emptied() if task.closed and task.subtasks else task.subtasks
        return replace(after, completed_at=None, deadline=None, closed=False, subtasks=subtasks)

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
    """Applies what has fallen due by `now`: a deferred report, a failure by a limit or by staleness, or the close."""
    if task.deferred is not None and task.reopens_at <= now:
        return folded(replace(task, deferred=None), task.deferred, now, configured) or task
    if task.timeout is not None and task.must_time_out(now):
        task = reported(task, Report(Status.FAILED, failure=task.timeout[1]), now, configured)
    if task.must_fail(now):
        task = _failed_as_stale(task, now, configured)
    if task.must_close(now):
        task = closed(task, now)
    return replace(task, indexed=True) if task.status.completed else task


def _failed_as_stale(task: TaskRecord, now: int, configured: CleanupAfter | None) -> TaskRecord:
    cause = "Its worker stopped sending heartbeats" if task.attempt else "No attempt began"
    failure = f"{cause}, and nothing was written for failStaleAfterSeconds."
    if task.attempts_left == 0:
        failure = LAST_WORKER_STOPPED
    after = reported(task, Report(Status.FAILED, failure=failure), now, configured)
    if task.attempt is None or after.attempt is None or after.final:
        return after
    # A worker that was only slow may still finish, until the cleanup.
    return replace(after, attempt=replace(after.attempt, superseded=task.attempt.superseded))


def closed(task: TaskRecord, now: int) -> TaskRecord:
    """Ends the generation of a completed task, which makes its state absent and begins its cleanup."""
    if task.status is Status.FAILED and task.attempt is not None:
        # The failed task's worker may only have been paused, and must not go on from checkpoints that are gone.
        task = replace(task, attempt=replace(task.attempt, superseded=True))
    return replace(
        with_subtasks_stopped(task, now),
        closed=True,
        generation=max(now, task.generation + 1),
        cleanup=Cleanup(closed_at=now, due_at=now),
        restored_incarnation=None,
    )


def _delay(status: Status, *settings: CleanupAfter | None) -> int:
    """Returns the cleanup delay in seconds, from the first of the settings that has one for this status."""
    for setting in settings:
        delay = setting.get(status) if isinstance(setting, dict) else setting
        if delay is not None:
            return delay
    return DEFAULT_CLEANUP_SECONDS
