"""`taskstate://` for Airflow's object storage."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.sdk import Connection, ObjectStoragePath, get_current_context

from taskstate import exact
from taskstate.integrations.airflow.installation import published_installation
from taskstate.integrations.airflow.runs import FILES, run_task_id, store_name
from taskstate.integrations.common import environment_client
from taskstate.integrations.fsspec import TaskStateFileSystem

schemes = ["taskstate"]

_CLOCK_DIFFERENCE = timedelta(minutes=1)


def get_fs(conn_id: str | None, storage_options: dict[str, Any] | None = None) -> TaskStateFileSystem:
    """A connection has the app's URL as its host and a token as its password. Its extra holds further options."""
    options = storage_options or {}
    if conn_id is not None:
        connection = Connection.get(conn_id)
        options = {"url": connection.host, "token": connection.password, **connection.extra_dejson, **options}
    return TaskStateFileSystem(**options)


def run_folder() -> ObjectStoragePath:
    """For a running task: the folder whose files go with its DAG run."""
    run = get_current_context()["dag_run"]
    installation, shared = published_installation(), run_task_id(None, run.dag_id, run.run_id)
    if installation is None or (run.run_after < installation.since and _has_files(shared, run.run_after)):
        return _files(shared)
    # `run_after` stays when a run is cleared, and is new when one is triggered under a deleted run's id.
    due = run.run_after.astimezone(UTC).strftime("%Y%m%dT%H%M%S.%fZ")
    return _files(run_task_id(installation, run.dag_id, run.run_id)) / due


def _files(task_id: str) -> ObjectStoragePath:
    return ObjectStoragePath(f"taskstate://{store_name()}/tasks/{task_id}/{FILES}")


def _has_files(task_id: str, since: datetime) -> bool:
    files = environment_client().store(store_name()).task(task_id).list(f"{exact(FILES)}::")
    return any(file.modified + _CLOCK_DIFFERENCE > since for file in files)
