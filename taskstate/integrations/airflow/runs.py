"""Where a DAG run's state is, and the settings in Airflow's `[taskstate]` section."""

from __future__ import annotations

import os
from datetime import datetime
from typing import TYPE_CHECKING
from urllib.parse import quote

from airflow.sdk.configuration import conf

from taskstate import StateClient, exact
from taskstate.integrations.airflow.installation import Installation
from taskstate.integrations.airflow.owner import stamp
from taskstate.integrations.common import TASK_ID_BYTES, segment, task_prefix
from taskstate.protocol.keys import DEFAULT_STORE

if TYPE_CHECKING:
    from airflow.models.dagrun import DagRun
    from airflow.sdk.types import DagRunProtocol


def runs_prefix(installation: Installation | None) -> str:
    """With no installation, the prefix is one that all of them share. None of them deletes the state under it."""
    return task_prefix(f"airflow-{installation.name}" if installation else "airflow", store_name())


def run_task_id(installation: Installation | None, dag_id: str, run_id: str) -> str:
    """Quoted, so that it can be one name of a path."""
    return segment(f"{runs_prefix(installation)}{dag_id}:{quote(run_id, safe=':+')}", TASK_ID_BYTES)


def began_id(run_after: datetime) -> str:
    """The entry that says that a run began under this name, so that files under a former one are another's."""
    return f"began::{exact(stamp(run_after))}"


def is_tested(run: DagRun | DagRunProtocol) -> bool:
    """Whether a `test` command has made the run. It gives one of these dates as the start, whenever that really was."""
    return run.start_date is not None and run.start_date in (run.logical_date, run.run_after)


def may_predate_the_name(run: DagRun | DagRunProtocol, installations: list[Installation]) -> bool:
    """Whether the run may have files under a former name. Only a `test` command starts a run before it is due."""
    return len(installations) > 1 and (run.run_after < installations[-1].since or is_tested(run))


def is_configured() -> bool:
    """Airflow loads a provider that is merely installed."""
    return bool(os.environ.get("TASKSTATE_URL"))


def brief_client() -> StateClient:
    """A client for calls that hold up the scheduler, so it does not wait long."""
    return StateClient(retries=1, timeout=10)


def store_name() -> str:
    return conf.get("taskstate", "store", fallback=None) or DEFAULT_STORE


def setting(name: str, default: int) -> int:
    return int(conf.getint("taskstate", name, fallback=default))
