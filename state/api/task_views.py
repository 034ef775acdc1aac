"""Turns a task's record into its view."""

from __future__ import annotations

from datetime import datetime

from state.api.call import Call
from state.model.tasks.attempt_record import AttemptSummary
from state.model.tasks.records import StoreProgress, TaskRecord
from state.model.tasks.subtask_record import Counts
from state.model.tasks.versions import version_of
from state.model.times import SECOND, to_datetime
from taskstate.protocol import views
from taskstate.protocol.keys import Namespace, segments_of


def task_view(call: Call, namespace: Namespace, record: TaskRecord) -> views.TaskFields:
    """Returns a task's view, which names only the stores that the caller may use."""
    assert namespace.task_id is not None
    stores, now = filter(call.caller.may_use, call.services.stores.configs), call.services.clock.now()
    cleanup = record.cleanup if record.closed else None
    finished_at = cleanup.finished_at if cleanup else None
    progress = cleanup.stores if cleanup else {}
    parts = {}
    for store in stores if cleanup else ():
        part = progress.get(store.name.lower(), StoreProgress())
        done = part.done or (finished_at is not None and store.name.lower() in progress)
        parts[store.name] = views.StoreCleanup(part.entries, part.blobs, done, part.error)
    errors = [f"{name}: {part.error}" for name, part in parts.items() if part.error]
    if not errors and record.cleanup is not None and any(part.error for part in record.cleanup.stores.values()):
        errors = ["The cleanup is failing in a store. See the app's log."]
    attempt, parent = record.attempt, namespace.parent
    return views.TaskFields(
        id=namespace.task_key,
        task_id=namespace.task_id,
        spelling=record.spelling or (namespace.task_id if parent else segments_of(namespace.task_id)[0]),
        isolation_key=namespace.isolation,
        status=record.status,
        created=to_datetime(record.created),
        modified=to_datetime(record.modified),
        completed_at=_optional(record.completed_at),
        cleanup_state_after_seconds=record.cleanup_after,
        cleanup=views.Cleanup(
            status=record.cleanup_status,
            deadline=_optional(record.deadline),
            finished_at=_optional(finished_at),
            entries=sum(part.entries for part in parts.values()),
            blobs=sum(part.blobs for part in parts.values()),
            stores=parts,
        ),
        overdue=record.overdue(now),
        last_error=errors[0] if errors else record.refusal,
        last_activity=to_datetime(record.last_activity),
        attempt=attempt.number if attempt else None,
        worker=attempt.worker if attempt else None,
        progress=_progress(attempt) if attempt else None,
        last_heartbeat=to_datetime(attempt.heartbeat) if attempt else None,
        lease_expires_at=_optional(record.lease_end),
        stale=record.stale(now),
        fail_stale_after_seconds=attempt.fail_stale_after if attempt else record.fail_stale_after,
        failure=record.failure,
        attempt_state=attempt.state if attempt else None,
        progress_at=_optional(attempt.progress_at if attempt else None),
        attempts=[_attempt(one) for one in record.attempts],
        max_attempts=record.max_attempts,
        attempts_left=record.attempts_left,
        final=record.final,
        time_limit=_seconds(attempt.time_limit if attempt else None),
        stall_after=_seconds(attempt.stall_after if attempt else None),
        times_out_at=_optional(record.timeout[0] if record.timeout else None),
        incarnation=record.incarnation,
        parent=parent.task_id if parent else None,
        detached=parent is not None and not record.attached,
        subtasks=subtask_summary(record).counts,
        version=version_of(record),
    )


def subtask_summary(record: TaskRecord) -> views.SubtaskSummary:
    counts = record.subtasks.counts if record.subtasks else Counts()
    failed = counts.failed + counts.final
    view = views.SubtaskCounts(counts.created, counts.running, counts.succeeded, failed, counts.canceled, counts.final)
    return views.SubtaskSummary(counts.outcome, view)


def _attempt(attempt: AttemptSummary) -> views.AttemptInfo:
    return views.AttemptInfo(
        number=attempt.ordinal,
        attempt=attempt.number,
        worker=attempt.worker,
        started=to_datetime(attempt.number),
        ended=_optional(attempt.ended_at),
        progress=_progress(attempt),
        progress_at=_optional(attempt.progress_at),
        outcome=attempt.outcome,
        failure=attempt.failure,
    )


def _progress(attempt: AttemptSummary) -> views.TaskProgress | None:
    if attempt.fraction is None and attempt.message is None:
        return None
    return views.TaskProgress(attempt.fraction, attempt.message)


def _seconds(duration: int | None) -> float | None:
    return None if duration is None else duration / SECOND


def _optional(instant: int | None) -> datetime | None:
    return None if instant is None else to_datetime(instant)
