"""Names a run's folder after its `run_after`, which a deleted run with the same id may have had too.

The folder is emptied as the run starts. If that fails, a Variable gives the run a name that no earlier one had. It is
committed with the run's start, so every task of the run sees it.
"""

from __future__ import annotations

from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING

from airflow.sdk import Variable

from taskstate.integrations.airflow.owner import stamp
from taskstate.integrations.common import digest

if TYPE_CHECKING:
    from airflow.models.dagrun import DagRun
    from airflow.sdk.types import DagRunProtocol
    from sqlalchemy.orm import Session

_KEY_PREFIX = "taskstate.folder."


def folder_name(run: DagRunProtocol) -> str:
    """For a task. The name stays when a run is cleared."""
    return _current_name(_key_prefix(run), stamp(run.run_after))


def forget_folder_names() -> None:
    _current_name.cache_clear()


def rename_folder(session: Session, run: DagRun) -> None:
    from airflow.models.variable import Variable as Row  # workers load this module too, and have no database

    key = f"{_key_prefix(run)}{stamp(run.run_after)}-{stamp(datetime.now(UTC))}"
    description = f"Tells the run {run.run_id} of {run.dag_id} where its files are. Keep it."
    session.add(Row(key=key, val="-", description=description))  # type: ignore[no-untyped-call]


def delete_unused_folder_names(session: Session) -> None:
    """Deletes the Variables of the runs that Airflow no longer has."""
    from airflow.models.dagrun import DagRun
    from airflow.models.variable import Variable as Row
    from sqlalchemy import delete, select

    for key in session.scalars(select(Row.key).where(Row.key.startswith(_KEY_PREFIX))).all():
        due = datetime.fromisoformat(key.partition(":")[2].partition("-")[0])
        runs = session.execute(select(DagRun.dag_id, DagRun.run_id, DagRun.run_after).filter_by(run_after=due))
        if not any(key.startswith(_key_prefix(run)) for run in runs):
            session.execute(delete(Row).where(Row.key == key))


@cache
def _current_name(key_prefix: str, usual: str) -> str:
    return max((key.removeprefix(key_prefix) for key in Variable.keys(key_prefix)), default=usual)


def _key_prefix(run: DagRun | DagRunProtocol) -> str:
    return f"{_KEY_PREFIX}{digest(f'{run.dag_id} {run.run_id} {stamp(run.run_after)}')}:"
