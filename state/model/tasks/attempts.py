"""Beginning an attempt, and keeping its lease.

An attempt is not a generation: a new one hides nothing, so a retry finds the earlier checkpoints.
"""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from state.model import times
from state.model.tasks.attempt_record import Attempt, AttemptSummary
from state.model.tasks.records import Report, TaskRecord, require_current, with_work
from state.model.tasks.reports import LAST_WORKER_STOPPED, reported
from taskstate.protocol import limits
from taskstate.protocol.enums import AttemptOutcome, Status
from taskstate.protocol.errors import AttemptRunning, TaskCanceled, quoted
from taskstate.protocol.views import CleanupAfter

_KEPT_TEXT = 200
"""The history keeps only the start of an earlier attempt's texts, since every heartbeat writes the whole record."""


class Beginning(Struct, frozen=True):
    """A request to begin an attempt."""

    report: Report
    lease: int
    worker: str | None = None
    take_over: bool = True
    """Whether to supersede an attempt whose lease has not ended."""
    max_attempts: int | None = None
    time_limit: int | None = None
    stall_after: int | None = None


class Heartbeat(Struct, frozen=True):
    attempt: int
    fraction: float | None = None
    message: str | None = None


def begun(
    task: TaskRecord, beginning: Beginning, now: int, cleanup_after: CleanupAfter | None, fail_stale_after: int
) -> TaskRecord:
    """Returns the task with a new attempt running, or failed for good if it has used up its attempts.

    `cleanup_after` and `fail_stale_after` are the configured defaults.
    """
    last = task.attempt
    if task.status is Status.CANCELED and not beginning.report.reopen:
        raise TaskCanceled("The task was canceled. To run it again, reopen it.")
    task = replace(task, max_attempts=beginning.max_attempts or task.max_attempts)
    running = reported(task, beginning.report, now, cleanup_after)
    # The last attempt is never taken over, since a duplicate delivery must not fail a task that may yet succeed.
    may_take_over = beginning.take_over and running.attempts_left != 0
    if not may_take_over and last is not None and last.lease_end is not None and now < last.lease_end:
        by = f" on {quoted(last.worker)}" if last.worker else ""
        wait = (last.lease_end - now) / times.SECOND
        raise AttemptRunning(f"The attempt {last.number}{by} holds the task's lease.", retry_after=wait)
    if running.attempts_left == 0:
        failure = None if task.status is Status.FAILED else LAST_WORKER_STOPPED
        return reported(task, Report(Status.FAILED, failure=failure), now, cleanup_after)
    attempt = Attempt(
        number=max(now, last.number + 1) if last else now,
        ordinal=last.ordinal + 1 if last else 1,
        lease=beginning.lease,
        heartbeat=now,
        fail_stale_after=fail_stale_after if running.fail_stale_after is None else running.fail_stale_after,
        worker=beginning.worker,
        time_limit=beginning.time_limit,
        stall_after=beginning.stall_after,
    )
    earlier = tuple(as_earlier(one, now) for one in task.attempts[1 - limits.KEPT_ATTEMPTS :])
    return with_work(replace(running, attempt=attempt, earlier_attempts=earlier, failure=None, active_at=now), now)


def as_earlier(attempt: AttemptSummary, now: int) -> AttemptSummary:
    """Returns what the history keeps of an attempt once the next has begun."""
    return AttemptSummary(
        number=attempt.number,
        ordinal=attempt.ordinal,
        worker=attempt.worker,
        fraction=attempt.fraction,
        message=attempt.message and attempt.message[:_KEPT_TEXT],
        progress_at=attempt.progress_at,
        outcome=AttemptOutcome.SUPERSEDED if attempt.outcome is AttemptOutcome.RUNNING else attempt.outcome,
        ended_at=attempt.ended_at or now,
        failure=attempt.failure and attempt.failure[:_KEPT_TEXT],
    )


def after_heartbeat(task: TaskRecord, heartbeat: Heartbeat, now: int) -> TaskRecord:
    """Renews the attempt's lease and records its progress. A late heartbeat leaves a completed task as it is."""
    require_current(heartbeat.attempt, task.view)
    attempt = task.attempt
    assert attempt is not None
    if task.status.completed:
        return task
    attempt = replace(attempt, heartbeat=max(now, attempt.heartbeat), leased=True)
    task = replace(task, attempt=attempt, active_at=max(now, task.active_at))
    if heartbeat.fraction is None and heartbeat.message is None:
        return task
    fraction = attempt.fraction if heartbeat.fraction is None else heartbeat.fraction
    attempt = replace(attempt, fraction=fraction, message=heartbeat.message, progress_at=now)
    return with_work(replace(task, attempt=attempt), now)
