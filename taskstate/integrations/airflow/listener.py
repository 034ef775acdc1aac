"""Reports a DAG run's starts and ends to its task, and now and then cleans up after the runs that have ended."""

from __future__ import annotations

import logging
import math
import os
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from airflow.listeners import hookimpl
from airflow.sdk import get_current_context
from airflow.sdk.plugins_manager import AirflowPlugin

from taskstate import NotFound, StateClient, StateError
from taskstate.integrations.airflow import (
    scheduler,
    storage,  # noqa: F401 - it registers its file system, for a task that only pulls a path
)
from taskstate.integrations.airflow.cleanup import (
    delete_ended_runs,
    keep_cleared_runs,
    keep_shared_state,
)
from taskstate.integrations.airflow.folder_names import (
    delete_unused_folder_names,
    folder_name,
    forget_folder_names,
    rename_folder,
)
from taskstate.integrations.airflow.heartbeat import Heartbeat
from taskstate.integrations.airflow.installation import (
    Installation,
    own_name,
    publish_copy,
    publish_installation,
    recorded_installations,
)
from taskstate.integrations.airflow.owner import VARIABLE, Owner
from taskstate.integrations.airflow.reports import Status, begin_run, mark_run
from taskstate.integrations.airflow.runs import brief_client, is_configured, run_task_id, store_name
from taskstate.integrations.airflow.worker import published_installations
from taskstate.protocol.errors import OUTAGES

if TYPE_CHECKING:
    from airflow.models.dagrun import DagRun
    from sqlalchemy.orm import Session

log = logging.getLogger("taskstate.airflow")

_CLEAN_UP_EVERY_SECONDS = 3600
_CLEAN_UP_FOR_SECONDS = 2
"""Cleaning up holds up the scheduler, so what is left after this long waits for the next run's end."""
_QUIET_SECONDS = 120
"""After an outage has held up the scheduler, events are not reported for this long."""


class Listener:
    def __init__(self) -> None:
        self._cleaned_up = self._quiet_until = -math.inf
        self._heartbeat = Heartbeat()

    @hookimpl
    def on_starting(self, component: object) -> None:
        # The command line: a job has no type yet. The class: the scheduler's local workers call this too.
        if is_configured() and sys.argv[1:2] == ["scheduler"] and type(component).__name__ == "Job":
            scheduler.start(self._heartbeat)

    @hookimpl
    def on_dag_run_running(self, dag_run: DagRun, msg: str) -> None:
        self._handle(dag_run, "running")

    @hookimpl
    def on_dag_run_success(self, dag_run: DagRun, msg: str) -> None:
        self._handle(dag_run, "succeeded")

    @hookimpl
    def on_dag_run_failed(self, dag_run: DagRun, msg: str) -> None:
        self._handle(dag_run, "failed")

    @hookimpl
    def on_task_instance_running(self) -> None:
        """Looks up the names early, because Airflow refuses a blocking call while an async one is under way."""
        if is_configured():
            os.environ.setdefault(VARIABLE, "")
            forget_folder_names()  # `dag.test()` may have made the run again in this process
            # A task that needs them asks again, and gets the error.
            with suppress(Exception), brief_client() as client:
                published_installations(client)
                folder_name(get_current_context()["dag_run"])

    def _handle(self, run: DagRun, status: Status) -> None:
        if not is_configured():
            return
        session = _session_of(run)
        name, recorded = own_name(session), recorded_installations(session)
        # Only a scheduler starts runs. It leaves a name that it has had, or two with different URLs would take turns.
        if not recorded or (status == "running" and all(each.name != name for each in recorded)):
            publish_installation(session, run.start_date if status == "running" else None)
        if not self._try_to_report(session, run, status) and status == "running" and _is_new(run):
            rename_folder(session, run)

    def _try_to_report(self, session: Session, run: DagRun, status: Status) -> bool:
        label = f"{run.dag_id}:{run.run_id}"
        if time.monotonic() < self._quiet_until:
            log.warning("taskstate was out of reach a moment ago, so %s is not marked as %s.", label, status)
            return False
        try:
            with brief_client() as client:
                self._report(client, session, run, status)
        except StateError as error:  # raised, it would keep the event from other providers' listeners
            if isinstance(error, OUTAGES):
                self._quiet_until = time.monotonic() + _QUIET_SECONDS
            log.exception("The state of the DAG run %s could not be marked as %s.", label, status)
            return False
        return True

    def _report(self, client: StateClient, session: Session, run: DagRun, status: Status) -> None:
        store, recorded = client.store(store_name()), recorded_installations(session)
        latest = self._heartbeat.latest(store, session, recorded[-1])
        if latest.is_anothers:  # a copy whose scheduler has not named it yet
            if status != "running":
                return
            recorded.append(publish_copy(session, run.start_date))
        installation = recorded[-1]
        task_id = run_task_id(installation, run.dag_id, run.run_id)
        if status == "running" and run.run_after < recorded[0].since:
            keep_shared_state(client, run.dag_id, run.run_id)
        if installation.name != own_name(session):  # this may be a copy too, so it ends and deletes nothing
            with suppress(NotFound):
                if status == "running" and client.get_task(task_id).status.completed:
                    client.reopen_task(task_id)
                if status == "running" and _is_new(run):
                    rename_folder(session, run)
            return
        if status == "running" and _is_new(run):
            begin_run(client, run, recorded, Owner(installation.name, installation.origin, latest.resumed(), {}))
        else:
            mark_run(client, task_id, status)
        if status != "running":
            self._clean_up_if_due(client, session, installation)

    def _clean_up_if_due(self, client: StateClient, session: Session, installation: Installation) -> None:
        if self._cleaned_up + _CLEAN_UP_EVERY_SECONDS < time.monotonic():
            before, self._cleaned_up = self._cleaned_up, time.monotonic()
            keep_cleared_runs(client, session)
            delete_unused_folder_names(session)
            if not delete_ended_runs(client, session, installation, _CLEAN_UP_FOR_SECONDS):
                self._cleaned_up = before


def _session_of(run: DagRun) -> Session:
    """The caller's session. It commits the installation's name before any task starts, and may hold locks."""
    from airflow import settings  # workers load this module too, and have no database
    from sqlalchemy.orm import object_session

    # `airflow dags test` passes a run that has left its session.
    return object_session(run) or settings.get_session()()  # type: ignore[no-untyped-call]


def _is_new(run: DagRun) -> bool:
    return not run.clear_number and not any(instance.try_number for instance in run.task_instances)


def owner() -> str:
    """The macro `taskstate.owner`, for the environment of a program that Airflow does not pass the variable to."""
    published_installations()
    return os.environ[VARIABLE]


class TaskStatePlugin(AirflowPlugin):
    name = "taskstate"
    macros = [owner]
    listeners = [Listener()]
