"""What a scheduler does besides reporting runs: it takes the installation's name as it starts, and then holds it."""

from __future__ import annotations

import logging
import math
import threading
import time
from typing import TYPE_CHECKING

from taskstate import StateError, Store
from taskstate.integrations.airflow.cleanup import keep_inherited_runs
from taskstate.integrations.airflow.heartbeat import INTERVAL_SECONDS, Heartbeat
from taskstate.integrations.airflow.installation import (
    publish_copy,
    publish_installation,
    recorded_installations,
)
from taskstate.integrations.airflow.runs import brief_client, store_name

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

log = logging.getLogger("taskstate.airflow")

_KEEP_EVERY_SECONDS = 3600


def start(heartbeat: Heartbeat) -> None:
    """Names the installation before any task starts, and starts the thread that holds the name."""
    from airflow.utils.session import create_session

    try:
        with create_session() as session:
            installation = publish_installation(session)
            session.commit()  # so that it holds in an outage, and no lock is held during the wait
            with brief_client() as client:
                heartbeat.wait_until_overdue(store := client.store(store_name()), installation)
                hold_name(heartbeat, store, session)
    except StateError:
        log.exception("taskstate could not say whether this database is a copy. The scheduler will ask again.")
    finally:
        threading.Thread(target=_keep_holding, args=(heartbeat,), name="taskstate-heartbeat", daemon=True).start()


def hold_name(heartbeat: Heartbeat, store: Store, session: Session) -> None:
    """Sends a heartbeat under the current name, or takes a new name if another database has that one."""
    while not heartbeat.send(store, session, recorded_installations(session)[-1]):
        name = publish_copy(session).name
        session.commit()
        log.warning("Another database has gone on under this installation's name. This copy is now %s.", name)


def _keep_holding(heartbeat: Heartbeat) -> None:
    from airflow.utils.session import create_session

    kept = -math.inf
    while True:
        time.sleep(INTERVAL_SECONDS)
        try:
            with brief_client() as client, create_session(scoped=False) as session:
                hold_name(heartbeat, client.store(store_name()), session)
                if kept + _KEEP_EVERY_SECONDS < time.monotonic():
                    kept = time.monotonic()
                    keep_inherited_runs(client, session)
        except Exception as error:  # the thread must outlast an outage of the store or of the database
            log.warning("The installation's heartbeat failed: %s", error)
