"""A task's version, by which a report can hold only for the task that its sender has seen."""

from __future__ import annotations

import hashlib

import msgspec

from state.model.tasks.records import TaskRecord
from taskstate.protocol.errors import PreconditionFailed


def version_of(task: TaskRecord) -> str:
    """Returns a text that changes with a report, a new attempt and a close.

    Heartbeats, writes and sub-tasks leave it as it is, or nobody could cancel a busy task under a condition.
    """
    reported = (task.modified, task.status, task.final, task.failure, task.cleanup_after, task.deadline)
    identity = (task.incarnation, task.closed, task.attempt.number if task.attempt else 0, *reported)
    return hashlib.blake2b(msgspec.json.encode(identity), digest_size=8).hexdigest()


def require_version(task: TaskRecord | None, version: str | None) -> None:
    """Refuses a task that does not have the version. None stands for no condition."""
    if version is None:
        return
    if task is None or task.removed:
        raise PreconditionFailed("The report names a version, and there is no such task.")
    if version_of(task) != version:
        cleaned = ", and its state is gone" if task.closed else ""
        raise PreconditionFailed(f"The task has changed since that version. Its status is now {task.status}{cleaned}.")
