"""Completes a DAG run's task when the run ends, and reopens it when the run is cleared and starts again."""

from __future__ import annotations

import logging
import math
import os
import time
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING

from airflow.listeners import hookimpl
from airflow.sdk.plugins_manager import AirflowPlugin

from taskstate import NotFound, StateClient, StateError
from taskstate.client.arguments import StatusName
from taskstate.integrations.airflow.runs import run_task_id, runs_prefix, setting
from taskstate.protocol.errors import OUTAGES
from taskstate.protocol.keys import normal_segment

if TYPE_CHECKING:
    from airflow.models.dagrun import DagRun

log = logging.getLogger("taskstate.airflow")

_CLEANUP_SECONDS = 30 * 24 * 3600
_CATCH_UP_SECONDS = 3600
_QUIET_SECONDS = 120
"""After an outage has held up the scheduler, events are left to the catch-up for this long."""


class Listener:
    def __init__(self) -> None:
        self._caught_up = self._quiet_until = -math.inf

    @hookimpl
    def on_dag_run_running(self, dag_run: DagRun, msg: str) -> None:
        self._report(dag_run, "running")

    @hookimpl
    def on_dag_run_success(self, dag_run: DagRun, msg: str) -> None:
        self._report(dag_run, "succeeded")

    @hookimpl
    def on_dag_run_failed(self, dag_run: DagRun, msg: str) -> None:
        self._report(dag_run, "failed")

    def _report(self, run: DagRun, status: StatusName) -> None:
        if not os.environ.get("TASKSTATE_URL"):  # Airflow loads a provider that is merely installed
            return
        task_id = run_task_id(run.dag_id, run.run_id)
        if time.monotonic() < self._quiet_until:
            log.warning("taskstate was out of reach a moment ago, so %s is not marked as %s.", task_id, status)
            return
        try:
            # This holds up the scheduler, so it does not wait long.
            with StateClient(retries=1, timeout=10) as client:
                with suppress(NotFound):  # a run that stored nothing needs no task
                    client.get_task(task_id)
                    client.report_task(task_id, status, cleanup_after=_cleanup_after(), reopen=True)
                if status != "running" and self._caught_up + _CATCH_UP_SECONDS < time.monotonic():
                    self._caught_up = time.monotonic()
                    reopen_cleared_runs(client)
                    complete_ended_runs(client)
        except StateError as error:  # raised, it would keep the event from other providers' listeners
            if isinstance(error, OUTAGES):
                self._quiet_until = time.monotonic() + _QUIET_SECONDS
            log.exception("The state of the DAG run %s could not be marked as %s.", task_id, status)


def reopen_cleared_runs(client: StateClient) -> None:
    """Airflow has no event for a run that was cleared and is waiting, as on a paused DAG."""
    for task_id in _unfinished_runs(only_cleared=True):
        with suppress(NotFound):
            if client.get_task(task_id).cleanup.status == "scheduled":
                client.reopen_task(task_id)


def complete_ended_runs(client: StateClient, idle: timedelta = timedelta(days=1)) -> None:
    """Catches up on the ends that the listener missed, as when taskstate was out of reach or a run was deleted."""
    tasks = [
        task for task in client.tasks(prefix=runs_prefix(), cleanup="none", idle=idle) if not task.status.completed
    ]
    if not tasks:
        return
    unfinished = {normal_segment(task_id, "task id") for task_id in _unfinished_runs()}
    for task in tasks:
        if task.task_id not in unfinished:
            client.complete_task(task.task_id, "canceled", cleanup_after=_cleanup_after())


def _unfinished_runs(*, only_cleared: bool = False) -> list[str]:
    """Their task ids."""
    # Workers load this module too, and have no database.
    from airflow.models.dagrun import DagRun
    from airflow.utils.session import create_session
    from airflow.utils.state import State
    from sqlalchemy import select

    runs = select(DagRun.dag_id, DagRun.run_id).where(DagRun.state.in_(State.unfinished_dr_states))
    with create_session(scoped=False) as session:
        rows = session.execute(runs.where(DagRun.clear_number > 0) if only_cleared else runs)
        return [run_task_id(dag_id, run_id) for dag_id, run_id in rows]


def _cleanup_after() -> int:
    return setting("cleanup_after_seconds", _CLEANUP_SECONDS)


class TaskStatePlugin(AirflowPlugin):
    name = "taskstate"
    listeners = [Listener()]
