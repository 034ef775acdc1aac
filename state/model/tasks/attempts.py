"""Beginning an attempt, and keeping its lease.

An attempt is not a generation: a new one hides nothing, so a retry finds the earlier checkpoints.
"""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from state.model import times
from state.model.tasks.records import Attempt, Report, TaskRecord, reported, require_current
from taskstate.protocol.enums import Status
from taskstate.protocol.errors import AttemptRunning, TaskCanceled, quoted
from taskstate.protocol.views import CleanupAfter


class Beginning(Struct, frozen=True):
    """A request to begin an attempt."""

    report: Report
    lease: int
    worker: str | None = None
    take_over: bool = True
    """Whether to supersede an attempt whose lease has not ended."""


class Heartbeat(Struct, frozen=True):
    attempt: int
    fraction: float | None = None
    message: str | None = None


def begun(
    task: TaskRecord | None, beginning: Beginning, now: int, cleanup_after: CleanupAfter | None, fail_stale_after: int
) -> TaskRecord:
    """Returns the task with a new attempt running.

    `cleanup_after` and `fail_stale_after` are the configured defaults.
    """
    last = task.attempt if task else None
    if task is not None and task.status is Status.CANCELED and not beginning.report.reopen:
        raise TaskCanceled("The task was canceled. To run it again, send reopen: true.")
    if not beginning.take_over and last is not None and last.lease_end is not None and now < last.lease_end:
        by = f" on {quoted(last.worker)}" if last.worker else ""
        wait = (last.lease_end - now) / times.SECOND
        raise AttemptRunning(f"The attempt {last.number}{by} holds the task's lease.", retry_after=wait)
    task = reported(task, beginning.report, now, cleanup_after)
    attempt = Attempt(
        number=max(now, last.number + 1) if last else now,
        lease=beginning.lease,
        heartbeat=now,
        fail_stale_after=fail_stale_after if task.fail_stale_after is None else task.fail_stale_after,
        worker=beginning.worker,
    )
    return replace(task, attempt=attempt, failure=None, active_at=now)


def after_heartbeat(task: TaskRecord, heartbeat: Heartbeat, now: int) -> TaskRecord:
    """Renews the attempt's lease and records its progress. A late heartbeat leaves a completed task as it is."""
    require_current(heartbeat.attempt, task.view)
    attempt = task.attempt
    assert attempt is not None
    if task.status.completed:
        return task
    attempt = replace(attempt, heartbeat=max(now, attempt.heartbeat), leased=True)
    if heartbeat.fraction is not None or heartbeat.message is not None:
        fraction = attempt.fraction if heartbeat.fraction is None else heartbeat.fraction
        attempt = replace(attempt, fraction=fraction, message=heartbeat.message)
    return replace(task, attempt=attempt, active_at=max(now, task.active_at))
