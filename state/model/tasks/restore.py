"""Makes a task's record from the snapshot that an import sends."""

from __future__ import annotations

from datetime import datetime

from msgspec.structs import replace

from state.model import times
from state.model.tasks.records import Attempt, TaskRecord, check_cleanup_after, existing_or_new, with_stale_clock
from taskstate.protocol import limits
from taskstate.protocol.coordination import ATTEMPT_LEASE_SECONDS, LONGEST_LEASE_SECONDS, SHORTEST_LEASE_SECONDS
from taskstate.protocol.enums import AttemptState, Status
from taskstate.protocol.errors import InvalidRequest, PreconditionFailed
from taskstate.protocol.views import TaskSnapshot


def restored(task: TaskRecord | None, snapshot: TaskSnapshot, now: int, fail_stale_after: int) -> TaskRecord:
    """Returns the record for the snapshot, or raises if the task exists.

    `fail_stale_after` is the configured default.
    """
    if task is not None and not task.removed:
        raise PreconditionFailed("The task exists, and a restore never changes one.")
    check_cleanup_after(snapshot.cleanup_state_after_seconds)
    if not snapshot.status.completed and (snapshot.deadline or snapshot.completed_at):
        raise InvalidRequest(f"A task that is {snapshot.status} has no `deadline` or `completedAt`.")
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
        attempt=_attempt(snapshot, now, fail_stale_after),
        restored_at=now,
    )
    return with_stale_clock(task, now)


def _attempt(snapshot: TaskSnapshot, now: int, fail_stale_after: int) -> Attempt | None:
    """Restores the attempt with its lease, so that a task whose worker never comes goes stale and is cleaned up."""
    if snapshot.attempt is None:
        return None
    heartbeat, lease_end = _past(snapshot.last_heartbeat, now), snapshot.lease_expires_at
    seconds = ATTEMPT_LEASE_SECONDS if lease_end is None else (_instant(lease_end, now) - heartbeat) / times.SECOND
    own = snapshot.fail_stale_after_seconds
    return Attempt(
        number=snapshot.attempt,
        lease=round(min(max(seconds, SHORTEST_LEASE_SECONDS), LONGEST_LEASE_SECONDS) * times.SECOND),
        heartbeat=heartbeat,
        fail_stale_after=fail_stale_after if own is None else own,
        leased=lease_end is not None and not snapshot.status.completed,
        worker=snapshot.worker,
        fraction=snapshot.progress.fraction if snapshot.progress else None,
        message=snapshot.progress.message if snapshot.progress else None,
        canceled=snapshot.status is Status.CANCELED or snapshot.attempt_state is AttemptState.CANCELED,
        superseded=snapshot.attempt_state is AttemptState.SUPERSEDED,
        ended=snapshot.attempt_state is AttemptState.ENDED,
    )


def _past(moment: datetime | None, now: int) -> int:
    """Returns the moment as an instant no later than `now`, since the exporting server's clock may be ahead."""
    return now if moment is None else min(_instant(moment, now), now)


def _instant(moment: datetime, now: int) -> int:
    instant = times.from_datetime(moment)
    if not 0 <= instant <= now + limits.SECONDS * times.SECOND + times.DAY:
        raise InvalidRequest(f"{moment.isoformat()} is before 1970, or more than 68 years ahead.")
    return instant
