"""Tells a DAG run's task that the run has started or ended."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Literal

from taskstate import NotFound, StateClient
from taskstate.integrations.airflow.cleanup import cleanup_seconds
from taskstate.integrations.airflow.files import FILES, OwnedFileSystem
from taskstate.integrations.airflow.installation import Installation
from taskstate.integrations.airflow.owner import Owner
from taskstate.integrations.airflow.runs import began_id, may_predate_the_name, run_task_id, store_name
from taskstate.protocol.limits import NEVER

if TYPE_CHECKING:
    from airflow.models.dagrun import DagRun

Status = Literal["running", "succeeded", "failed"]


def begin_run(client: StateClient, run: DagRun, installations: list[Installation], own: Owner) -> None:
    """Reports a run's first start, and gives it an empty folder under the current name."""
    task_id = run_task_id(installations[-1], run.dag_id, run.run_id)
    if mark_run(client, task_id, "running"):  # the files are those of a deleted run with this id
        _delete_files(client, task_id, own)
    if may_predate_the_name(run, installations):
        client.store(store_name()).task(task_id).save(began_id(run.run_after), True, ttl=NEVER, create_only=False)


def mark_run(client: StateClient, task_id: str, status: Status) -> bool:
    """Returns whether there is such a task. A run that stored nothing needs none."""
    with suppress(NotFound):
        client.get_task(task_id)
        client.report_task(task_id, status, cleanup_after=NEVER if cleanup_seconds() else 0, reopen=True)
        return True
    return False


def _delete_files(client: StateClient, task_id: str, own: Owner) -> None:
    files = OwnedFileSystem(client=client, skip_instance_cache=True)
    files.find_owner = lambda: own
    with suppress(FileNotFoundError):
        files.rm(f"{client.store(store_name()).task(task_id).url()}/{FILES}", recursive=True)
