"""The index of completions: rows whose keys sort completed tasks by time. They commit with the task's record."""

from __future__ import annotations

from state.model.tasks.records import TaskRecord
from taskstate.protocol.enums import Status
from taskstate.protocol.keys import ANY_ISOLATION, SEPARATOR, Namespace, stored_task_key


def index_prefix(isolation: str | None, status: Status) -> str:
    """Returns the prefix of one tenant's rows for a status. Under `ANY_ISOLATION` are those of all tenants."""
    return f"completed::{Namespace(isolation).tenant_prefix}{status}::"


def position(completed_at: int, task_key: str = "") -> str:
    """Returns what follows the prefix in a row's key."""
    return f"{completed_at:015d}{SEPARATOR}{task_key}"


def task_at(position: str) -> Namespace:
    return stored_task_key(position.partition(SEPARATOR)[2])


def index_keys(task_key: str, task: TaskRecord) -> set[str]:
    if not task.indexed or task.removed or task.completed_at is None:
        return set()
    isolation = stored_task_key(task_key).isolation
    tenants = [None] if isolation is None else [isolation, ANY_ISOLATION]
    return {index_prefix(tenant, task.status) + position(task.completed_at, task_key) for tenant in tenants}
