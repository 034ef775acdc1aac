"""The installation's names as a task learns them: from Variables, since a worker cannot reach Airflow's database."""

from __future__ import annotations

import time

from airflow.sdk import Variable

from taskstate import StateClient, Store
from taskstate.integrations.airflow import heartbeat, owner
from taskstate.integrations.airflow.installation import (
    KEY_PREFIX,
    Installation,
    in_order,
    publish_installation,
    recorded_installations,
)
from taskstate.integrations.airflow.owner import Owner
from taskstate.integrations.airflow.runs import store_name
from taskstate.integrations.airflow.scheduler import hold_name
from taskstate.integrations.common import environment_client

_confirmed: list[Installation] = []
_test_heartbeat = heartbeat.Heartbeat(is_a_test=True)


def published_installations(client: StateClient | None = None) -> list[Installation]:
    """The names, the current one last. There is none until a scheduler with the plugin has started."""
    if not _confirmed:
        store = (client or environment_client()).store(store_name())
        if _runs_as_a_test():
            name_without_a_scheduler(store)
        found, resumed = _confirm(store)
        formerly = {each.name: heartbeat.last_resumed(each, Variable.keys) for each in found[:-1]}
        owner.export(Owner(found[-1].name, found[-1].origin, resumed, formerly) if found else None)
        _confirmed[:] = found
    return _confirmed


def published_installation() -> Installation | None:
    return max(published_installations(), default=None)


def published_owner() -> Owner | None:
    published_installations()
    return owner.exported()


def _runs_as_a_test() -> bool:
    """Whether this is `airflow tasks test`, `airflow dags test` or `dag.test()`, whose tasks have the database."""
    from airflow.sdk.execution_time import supervisor, task_runner

    return isinstance(getattr(task_runner, "SUPERVISOR_COMMS", None), supervisor.InProcessSupervisorComms)


def name_without_a_scheduler(store: Store) -> tuple[list[Installation], Owner]:
    """Takes the name up as a starting scheduler does, since a `test` command may be in a clone that has none."""
    from airflow.utils.session import create_session

    _confirmed.clear()
    with create_session(scoped=False) as session:
        installation = publish_installation(session)
        session.commit()
        _test_heartbeat.wait_until_overdue(store, installation)
        hold_name(_test_heartbeat, store, session)
        *_, current = recorded = recorded_installations(session)
        resumed = _test_heartbeat.latest(store, session, current).resumed()
        return recorded, Owner(current.name, current.origin, resumed, {})


def _confirm(store: Store) -> tuple[list[Installation], str]:
    """Waits for a name that no other database has. A copy's scheduler may not have got through to the store yet.

    Returns the names, and when the current one was resumed.
    """
    deadline = time.monotonic() + heartbeat.OVERDUE_SECONDS
    while found := _fetch():
        if not (latest := heartbeat.find_latest(store, found[-1], _has_variable)).is_anothers:
            return found, latest.resumed()
        if time.monotonic() >= deadline:
            raise RuntimeError("This Airflow database is a copy. Start its scheduler, which gives it a name.")
        time.sleep(1)
    return [], ""


def _fetch() -> list[Installation]:
    found = in_order(Variable.keys(KEY_PREFIX))
    if len({installation.origin for installation in found}) > 1:
        raise RuntimeError(
            f"Another installation's {KEY_PREFIX}* Variable was imported. "
            "The scheduler removes it when a run starts or ends."
        )
    return found


def _has_variable(key: str) -> bool:
    return key in Variable.keys(key)
