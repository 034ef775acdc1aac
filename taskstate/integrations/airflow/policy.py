"""The hooks that must be there before any plugin is. Airflow loads this as it starts, in every process."""

from __future__ import annotations

import os
from collections.abc import Generator
from typing import Any

from airflow.policies import hookimpl
from sqlalchemy import event
from sqlalchemy.orm import Session

from taskstate.integrations.airflow.owner import CONTEXT_KEY, VARIABLE


@hookimpl(wrapper=True)  # Airflow takes only the first policy's answer, and that may be the user's
def get_airflow_context_vars() -> Generator[None, dict[str, str], dict[str, str]]:
    """Adds the task's `Owner`. These variables reach a command even if its operator has an `env`."""
    others = yield
    return {**others, CONTEXT_KEY: os.environ[VARIABLE]} if VARIABLE in os.environ else others


@event.listens_for(Session, "before_attach")
def _on_new_row(session: Session, row: Any) -> None:
    """Finds the run that `dag.test()` makes, since Airflow tells no listener of its start."""
    if type(row).__name__ == "DagRun" and row.id is None:
        from airflow.utils.types import DagRunTriggeredByType  # Airflow is still starting when it loads this module

        from taskstate.integrations.airflow.tested_runs import begin_tested_run

        if row.triggered_by == DagRunTriggeredByType.TEST:
            begin_tested_run(session, row)
