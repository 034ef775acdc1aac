"""Deletes the state of the DAG runs that ended long enough ago.

Airflow has no event for a run that is cleared, so a deadline that was set at a run's end could pass while the run
waits to start again. A task gets its deadline only here, just after Airflow's database has shown that it is due.
"""

from __future__ import annotations

import math
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import product
from typing import TYPE_CHECKING

from taskstate import NotFound, StateClient, TaskClosed, exact
from taskstate.integrations.airflow.installation import Installation, recorded_installations
from taskstate.integrations.airflow.runs import run_task_id, runs_prefix, setting, store_name
from taskstate.protocol.keys import normal_segment
from taskstate.protocol.limits import NEVER

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

_CLEANUP_SECONDS = 30 * 24 * 3600


def cleanup_seconds() -> int:
    return setting("cleanup_after_seconds", _CLEANUP_SECONDS)


def delete_ended_runs(
    client: StateClient, session: Session, installation: Installation, seconds: float = math.inf
) -> bool:
    """Stops deleting after that many seconds. Returns whether it has deleted all that is due."""
    from airflow.models.dagrun import DagRun  # workers load this module too, and have no database
    from airflow.utils.state import State
    from sqlalchemy import or_, select

    if (delay := cleanup_seconds()) == NEVER:
        return True
    prefix = exact(runs_prefix(installation))
    if not (idle := list(client.tasks(prefix=prefix, cleanup="none", idle=delay))):
        return True
    recent = DagRun.end_date > datetime.now(UTC) - timedelta(seconds=delay)
    runs = select(DagRun.dag_id, DagRun.run_id).where(or_(DagRun.state.in_(State.unfinished_dr_states), recent))
    needed = {normal_segment(run_task_id(installation, *run), "task id") for run in session.execute(runs)}
    stop = time.monotonic() + seconds
    for task in idle:
        if task.task_id not in needed:
            # A task is still open if its run was deleted, or ended while taskstate was out of reach.
            client.complete_task(task.task_id, task.status if task.status.completed else "canceled", cleanup_after=0)
            if time.monotonic() >= stop:
                return False
    return True


def keep_inherited_runs(client: StateClient, session: Session) -> None:
    """Writes to the state that unfinished runs have under former names, whose holders delete only what is idle."""
    from airflow.models.dagrun import DagRun
    from airflow.utils.state import State
    from sqlalchemy import or_, select

    *formers, current = recorded_installations(session)
    runs = select(DagRun.dag_id, DagRun.run_id).where(DagRun.state.in_(State.unfinished_dr_states))
    begun = or_(DagRun.clear_number > 0, DagRun.start_date.is_not(None))
    for former, run in product(formers, session.execute(runs.where(begun, DagRun.run_after < current.since)).all()):
        with suppress(NotFound, TaskClosed):
            task = client.get_task(run_task_id(former, *run))
            client.store(store_name()).task(task.task_id).save("needed-by", current.name, ttl=NEVER, create_only=False)


def keep_cleared_runs(client: StateClient, session: Session) -> None:
    """Calls `keep_shared_state` for each run that was cleared and has not ended again."""
    from airflow.models.dagrun import DagRun
    from airflow.utils.state import State
    from sqlalchemy import select

    runs = select(DagRun.dag_id, DagRun.run_id).where(DagRun.state.in_(State.unfinished_dr_states))
    for dag_id, run_id in session.execute(runs.where(DagRun.clear_number > 0)).all():
        keep_shared_state(client, dag_id, run_id)


def keep_shared_state(client: StateClient, dag_id: str, run_id: str) -> None:
    """Lifts the deadline that an earlier version set on a run's state under the shared prefix."""
    task_id = run_task_id(None, dag_id, run_id)
    with suppress(NotFound):
        if client.get_task(task_id).cleanup.status == "scheduled":
            client.reopen_task(task_id)
