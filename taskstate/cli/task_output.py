"""Tasks as the command line prints them."""

from __future__ import annotations

from taskstate import TaskInfo
from taskstate.cli import output
from taskstate.protocol import views
from taskstate.protocol.keys import as_typed


def piped_cells(task: TaskInfo) -> list[object]:
    cells: list[object] = [task.task_id, task.status, task.modified, task.cleanup.status, task.cleanup.deadline]
    cells += [_trouble(task), task.last_activity, task.attempt, task.worker, _progress(task), task.failure]
    return [*cells, task.progress_at]


def cells_for_people(task: TaskInfo) -> list[object]:
    cleanup = task.cleanup.deadline if task.cleanup.status == "scheduled" else task.cleanup.status
    cells: list[object] = [as_typed(task.task_id, [task.spelling]), _status(task), _progress(task), task.progress_at]
    return [*cells, task.worker, task.last_activity, cleanup, _trouble(task) or task.failure]


def print_task(task: TaskInfo, as_json: bool) -> None:
    if as_json:
        output.print_json(task)
        return
    cleanup = task.cleanup
    fields = {
        "status": _status(task),
        "parent": task.parent,
        "sub-tasks": ", ".join(f"{count:,} {name}" for name, count in dict(task.subtasks).items() if count) or None,
        "failure": task.failure,
        "completed": task.completed_at,
        "attempt": task.attempts[-1].number if task.attempts and output.for_people() else task.attempt,
        "worker": task.worker,
        "progress": _progress(task),
        "progress at": task.progress_at,
        "times out": task.times_out_at,
        "attempts left": task.attempts_left,
        "last activity": task.last_activity,
        "last heartbeat": task.last_heartbeat,
        "lease ends": task.lease_expires_at,
        "cleanup": cleanup.status,
        "deadline": cleanup.deadline,
        "trouble": _trouble(task),
        "version": task.version,
    }
    rows: list[tuple[str, object]] = [(name, value) for name, value in fields.items() if value is not None]
    so_far = "" if cleanup.status == "done" else " so far"
    for name, part in cleanup.stores.items():
        if part.entries or part.blobs or not so_far:
            rows.append((name, f"removed entries: {part.entries:,}, blobs: {part.blobs:,}{so_far}"))
    output.print_rows(["task", as_typed(task.task_id, [task.spelling])], rows, "")


def print_attempts(task: TaskInfo) -> None:
    rows = (
        [one.number, one.outcome, one.worker, one.started, one.ended, _progress(one), one.failure]
        for one in task.attempts
    )
    output.print_rows(["ATTEMPT", "OUTCOME", "WORKER", "STARTED", "ENDED", "PROGRESS", "FAILURE"], rows, "No attempts.")


def _status(task: TaskInfo) -> str:
    return "failed for good" if task.final and output.for_people() else task.status


def _progress(task: TaskInfo | views.AttemptInfo) -> str | None:
    if task.progress is None:
        return None
    fraction = task.progress.fraction
    return " ".join(filter(None, (None if fraction is None else f"{fraction:.0%}", task.progress.message)))


def _trouble(task: TaskInfo) -> str | None:
    return task.last_error or ("overdue" if task.overdue else "stale" if task.stale else None)
