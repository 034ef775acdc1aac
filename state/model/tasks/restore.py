"""Makes a task's record from the snapshot that an import sends."""

from __future__ import annotations

from datetime import datetime

from msgspec.structs import asdict, astuple, replace

from state.model import times
from state.model.tasks.attempt_record import Attempt, AttemptSummary
from state.model.tasks.attempts import as_earlier
from state.model.tasks.records import TaskRecord, check_cleanup_after, existing_or_new, with_stale_clock
from state.model.tasks.subtask_record import Counts, Subtasks
from taskstate.protocol import limits
from taskstate.protocol.coordination import ATTEMPT_LEASE_SECONDS, LONGEST_LEASE_SECONDS, SHORTEST_LEASE_SECONDS
from taskstate.protocol.enums import AttemptState, Status
from taskstate.protocol.errors import InvalidRequest, PreconditionFailed
from taskstate.protocol.views import AttemptInfo, SubtaskCounts, TaskSnapshot


def restored(task: TaskRecord | None, snapshot: TaskSnapshot, now: int, fail_stale_after: int) -> TaskRecord:
    """Returns the record for the snapshot, or raises if the task exists.

    `fail_stale_after` is the configured default.
    """
    if task is not None and not task.removed:
        raise PreconditionFailed("The task exists, and a restore never changes one.")
    check_cleanup_after(snapshot.cleanup_state_after_seconds)
    if not snapshot.status.completed and (snapshot.deadline or snapshot.completed_at):
        raise InvalidRequest(f"A task that is {snapshot.status} has no `deadline` or `completedAt`.")
    attempt = _attempt(snapshot, now, fail_stale_after)
    used = (snapshot.max_attempts or 0) - (snapshot.attempts_left or 0)
    task = replace(
        existing_or_new(task, now),
        status=snapshot.status,
        created=_past(snapshot.created, now),
        modified=_past(snapshot.modified, now),
        active_at=_past(snapshot.last_activity, now),
        completed_at=_past(snapshot.completed_at, now) if snapshot.status.completed else None,
        cleanup_after=snapshot.cleanup_state_after_seconds,
        deadline=None if snapshot.deadline is None else _instant(snapshot.deadline, now),
        fail_stale_after=snapshot.fail_stale_after_seconds,
        failure=snapshot.failure,
        attempt=attempt,
        earlier_attempts=tuple(as_earlier(_summary(info, now), now) for info in snapshot.attempts[:-1]),
        max_attempts=snapshot.max_attempts,
        uncounted_attempts=max(0, attempt.ordinal - used) if attempt and snapshot.max_attempts else 0,
        final=snapshot.final and snapshot.status is Status.FAILED,
        restored_incarnation=snapshot.incarnation,
        restored_at=now,
    )
    if task.deadline is not None and task.deadline <= now and snapshot.subtasks is not None:
        task = replace(task, subtasks=_last_counts(snapshot.subtasks))
    return with_stale_clock(task, now)


def _last_counts(view: SubtaskCounts) -> Subtasks | None:
    """The counts of a task that has closed, to which its restored sub-tasks no longer add."""
    counts = Counts(view.created, view.running, view.succeeded, view.failed - view.final, view.final, view.canceled)
    if min(astuple(counts)) < 0 or counts.total > limits.SUBTASKS:
        raise InvalidRequest(f"`subtasks` counts up to {limits.SUBTASKS:,} sub-tasks, and `final` is part of `failed`.")
    return Subtasks(counts) if counts.total else None


def _attempt(snapshot: TaskSnapshot, now: int, fail_stale_after: int) -> Attempt | None:
    """Restores the attempt with its lease, so that a task whose worker never comes goes stale and is cleaned up."""
    if snapshot.attempt is None:
        return None
    heartbeat, lease_end = _past(snapshot.last_heartbeat, now), snapshot.lease_expires_at
    seconds = ATTEMPT_LEASE_SECONDS if lease_end is None else (_instant(lease_end, now) - heartbeat) / times.SECOND
    own = snapshot.fail_stale_after_seconds
    newest = _summary(snapshot.attempts[-1], now) if snapshot.attempts else AttemptSummary(number=snapshot.attempt)
    newest = replace(
        newest,
        number=snapshot.attempt,
        worker=snapshot.worker,
        fraction=snapshot.progress.fraction if snapshot.progress else None,
        message=snapshot.progress.message if snapshot.progress else None,
    )
    return Attempt(
        **asdict(newest),
        lease=round(min(max(seconds, SHORTEST_LEASE_SECONDS), LONGEST_LEASE_SECONDS) * times.SECOND),
        heartbeat=heartbeat,
        fail_stale_after=fail_stale_after if own is None else own,
        leased=lease_end is not None and not snapshot.status.completed,
        canceled=snapshot.status is Status.CANCELED or snapshot.attempt_state is AttemptState.CANCELED,
        superseded=snapshot.attempt_state is AttemptState.SUPERSEDED,
        ended=snapshot.attempt_state is AttemptState.ENDED,
        time_limit=times.duration(snapshot.time_limit),
        stall_after=times.duration(snapshot.stall_after),
        worked_at=now,
    )


def _summary(info: AttemptInfo, now: int) -> AttemptSummary:
    return AttemptSummary(
        number=info.attempt,
        ordinal=info.number,
        worker=info.worker,
        fraction=info.progress.fraction if info.progress else None,
        message=info.progress.message if info.progress else None,
        progress_at=None if info.progress_at is None else _past(info.progress_at, now),
        outcome=info.outcome,
        ended_at=None if info.ended is None else _past(info.ended, now),
        failure=info.failure,
    )


def _past(moment: datetime | None, now: int) -> int:
    """Returns the moment as an instant no later than `now`, since the exporting server's clock may be ahead."""
    return now if moment is None else min(_instant(moment, now), now)


def _instant(moment: datetime, now: int) -> int:
    instant = times.from_datetime(moment)
    if not 0 <= instant <= now + limits.SECONDS * times.SECOND + times.DAY:
        raise InvalidRequest(f"{moment.isoformat()} is before 1970, or more than 68 years ahead.")
    return instant
