"""`taskstate://` for Airflow's object storage."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import fsspec
from airflow.sdk import Connection, ObjectStoragePath, get_current_context

from taskstate import exact
from taskstate.integrations.airflow.files import CHANGED, FILES, OwnedFileSystem
from taskstate.integrations.airflow.folder_names import folder_name
from taskstate.integrations.airflow.installation import Installation
from taskstate.integrations.airflow.owner import CLOCK_DIFFERENCE
from taskstate.integrations.airflow.runs import began_id, is_tested, may_predate_the_name, run_task_id, store_name
from taskstate.integrations.airflow.worker import published_installations, published_owner
from taskstate.integrations.common import environment_client
from taskstate.integrations.fsspec import TaskStateFileSystem

if TYPE_CHECKING:
    from airflow.sdk.types import DagRunProtocol

schemes = ["taskstate"]


class AirflowFileSystem(OwnedFileSystem):
    find_owner = staticmethod(published_owner)


# Paths with no connection, and the libraries that a task passes a URL to, take their file system from here.
fsspec.register_implementation("taskstate", AirflowFileSystem, clobber=True)


def get_fs(conn_id: str | None, storage_options: dict[str, Any] | None = None) -> TaskStateFileSystem:
    """A connection has the app's URL as its host and a token as its password. Its extra holds further options."""
    options = storage_options or {}
    if conn_id is not None:
        connection = Connection.get(conn_id)
        options = {"url": connection.host, "token": connection.password, **connection.extra_dejson, **options}
    return AirflowFileSystem(**options)


def run_folder() -> ObjectStoragePath:
    """For a running task: the folder whose files go with its DAG run."""
    folder = _folder_of(get_current_context()["dag_run"])
    folder.mkdir(parents=True, exist_ok=True)  # so that it can be listed before it has a file
    return folder


def _folder_of(run: DagRunProtocol) -> ObjectStoragePath:
    installations, shared = published_installations(), run_task_id(None, run.dag_id, run.run_id)
    if not installations or (run.run_after < installations[0].since and _has_files(shared, run.run_after)):
        return _files(shared)
    return _files(run_task_id(_home(run, installations), run.dag_id, run.run_id)) / folder_name(run)


def _home(run: DagRunProtocol, installations: list[Installation]) -> Installation:
    """The name that a run's files are under. It stays the same when the installation gets a new one."""
    if (run.clear_number or is_tested(run)) and may_predate_the_name(run, installations):
        for installation in reversed(installations):
            task = environment_client().store(store_name()).task(run_task_id(installation, run.dag_id, run.run_id))
            files = task.list(f"{exact(FILES)}::{exact(folder_name(run))}::")
            # A clone may have deleted all of the files, and then the run must not go on in an empty folder.
            if task.find(began_id(run.run_after)) or task.find(CHANGED) or any(True for _ in files):
                return installation
    if is_tested(run):
        return installations[-1]
    started = run.start_date or datetime.now(UTC)
    return max((each for each in installations if each.since <= started), default=installations[0])


def _files(task_id: str) -> ObjectStoragePath:
    return ObjectStoragePath(f"taskstate://{store_name()}/tasks/{task_id}/{FILES}")


def _has_files(task_id: str, since: datetime) -> bool:
    files = environment_client().store(store_name()).task(task_id).list(f"{exact(FILES)}::")
    return any(file.modified + CLOCK_DIFFERENCE > since for file in files)
