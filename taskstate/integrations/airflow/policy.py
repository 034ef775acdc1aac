"""Adds the task's `Owner` to Airflow's context variables, which reach a command even if its operator has an `env`."""

from __future__ import annotations

import os
from collections.abc import Generator

from airflow.policies import hookimpl

from taskstate.integrations.airflow.owner import CONTEXT_KEY, VARIABLE


@hookimpl(wrapper=True)  # Airflow takes only the first policy's answer, and that may be the user's
def get_airflow_context_vars() -> Generator[None, dict[str, str], dict[str, str]]:
    others = yield
    return {**others, CONTEXT_KEY: os.environ[VARIABLE]} if VARIABLE in os.environ else others
