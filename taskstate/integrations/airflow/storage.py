"""`taskstate://` for Airflow's object storage."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from airflow.sdk import Connection, ObjectStoragePath, get_current_context

from taskstate import exact
from taskstate.integrations.airflow.inheriting import inherit_files
from taskstate.integrations.airflow.installation import published_installations
from taskstate.integrations.airflow.runs import FILES, folder_name, run_task_id, store_name
from taskstate.integrations.common import environment_client
from taskstate.integrations.fsspec import TaskStateFileSystem

if TYPE_CHECKING:
    pass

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
    installations, shared = published_installations(), run_task_id(None, run.dag_id, run.run_id)
    if not installations or (run.run_after < installations[0].since and _has_files(shared, run.run_after)):
        return _files(shared)
    # A run keeps its folder when the name changes, unless it starts again or another database goes on with it.
    started = run.start_date or datetime.now(UTC)
    home = max((each for each in installations if each.since <= started or each.is_copy), default=installations[0])
    formers = [former for former, later in pairwise(installations) if run.run_after < later.since <= home.since]
    if formers:
        inherit_files(run, formers if run.clear_number or started < home.since else [], home)
    return _files(run_task_id(home, run.dag_id, run.run_id)) / folder_name(run.run_after)


def _files(task_id: str) -> ObjectStoragePath:
    return ObjectStoragePath(f"taskstate://{store_name()}/tasks/{task_id}/{FILES}")


def _has_files(task_id: str, since: datetime) -> bool:
    files = environment_client().store(store_name()).task(task_id).list(f"{exact(FILES)}::")
    return any(file.modified + _CLOCK_DIFFERENCE > since for file in files)
