"""Where a DAG run's state is, and the settings in Airflow's `[taskstate]` section."""

from __future__ import annotations

from urllib.parse import quote

from airflow.sdk.configuration import conf

from taskstate.integrations.common import TASK_ID_BYTES, segment, task_prefix
from taskstate.protocol.keys import DEFAULT_STORE


def runs_prefix() -> str:
    return task_prefix("airflow", store_name())


def run_task_id(dag_id: str, run_id: str) -> str:
    """Quoted, so that it can be one name of a path."""
    return segment(f"{runs_prefix()}{dag_id}:{quote(run_id, safe=':+')}", TASK_ID_BYTES)


def store_name() -> str:
    return conf.get("taskstate", "store", fallback=None) or DEFAULT_STORE


def setting(name: str, default: int) -> int:
    return int(conf.getint("taskstate", name, fallback=default))
