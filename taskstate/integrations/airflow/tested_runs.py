"""Does for a run of `dag.test()` or `airflow dags test` what a scheduler does as it starts, and as it starts a run."""

from __future__ import annotations

import logging

from airflow.models.dagrun import DagRun
from airflow.utils import session as database
from sqlalchemy import select
from sqlalchemy.orm import Session

from taskstate.integrations.airflow import worker
from taskstate.integrations.airflow.folder_names import rename_folder
from taskstate.integrations.airflow.reports import begin_run
from taskstate.integrations.airflow.runs import brief_client, is_configured, store_name

log = logging.getLogger("taskstate.airflow")


def begin_tested_run(session: Session, run: DagRun) -> None:
    """For a run that is not in the database yet, so that no executor or scheduler has started one of its tasks."""
    if not is_configured():
        return
    try:
        if _id_is_taken(run):  # Airflow will refuse the run, and the files are the other one's
            return
        with brief_client() as client:
            installations, owner = worker.name_without_a_scheduler(client.store(store_name()))
            begin_run(client, run, installations, owner)
    except Exception:  # the DAG may not use taskstate at all
        log.exception("The state of the DAG run %s:%s could not be marked as running.", run.dag_id, run.run_id)
        rename_folder(session, run)


def _id_is_taken(run: DagRun) -> bool:
    with database.create_session(scoped=False) as session:
        return session.scalar(select(DagRun.id).filter_by(dag_id=run.dag_id, run_id=run.run_id)) is not None
