"""Finds the start of a run that `dag.test()` or `airflow dags test` has made, for which Airflow has no event."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from airflow.sdk import get_current_context

from taskstate.integrations.airflow.worker import runs_as_a_test

if TYPE_CHECKING:
    from airflow.sdk.types import DagRunProtocol


class TestedRuns:
    """Those that are under way in this process."""

    def __init__(self) -> None:
        self._begun: set[tuple[str, str]] = set()

    def add_current(self) -> DagRunProtocol | None:
        """Returns the current task's run, if it is a tested one that this process has not seen yet."""
        if not runs_as_a_test() or "AIRFLOW_TEST_MODE" in os.environ:  # `tasks test` sets it, and takes a run as it is
            return None
        run = get_current_context()["dag_run"]
        if run.triggering_user_name != "dag_test" or (run.dag_id, run.run_id) in self._begun:
            return None
        self._begun.add((run.dag_id, run.run_id))
        return run

    def discard(self, dag_id: str, run_id: str) -> None:
        self._begun.discard((dag_id, run_id))


def is_at_its_first_task(run: DagRunProtocol) -> bool:
    """A scheduler that is running takes up a tested run's tasks too, and one of those may have come first."""
    from airflow.models.taskinstance import TaskInstance  # workers load this module too, and have no database
    from airflow.utils.session import create_session
    from sqlalchemy import select

    processes = select(TaskInstance.pid).filter_by(dag_id=run.dag_id, run_id=run.run_id)
    with create_session(scoped=False) as session:
        return sum(pid is not None for pid in session.scalars(processes)) <= 1
