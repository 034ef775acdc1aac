"""The listener and the XCom backend in this process, on Airflow's own tables."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from airflow.models import import_all_models
from airflow.models.base import Base
from airflow.models.dagrun import DagRun
from airflow.models.tasklog import LogTemplate
from airflow.models.variable import Variable
from sqlalchemy import create_engine, select
from sqlalchemy.orm import Session

from taskstate import StateClient, Unavailable, exact
from taskstate.integrations.airflow import xcom
from taskstate.integrations.airflow.cleanup import delete_ended_runs, keep_cleared_runs
from taskstate.integrations.airflow.installation import publish_installation, published_installation
from taskstate.integrations.airflow.listener import Listener
from taskstate.integrations.airflow.runs import run_task_id

DELAY = "AIRFLOW__TASKSTATE__CLEANUP_AFTER_SECONDS"


@pytest.fixture
def new_database():
    def new():
        engines.append(engine := create_engine("sqlite://"))
        Base.metadata.create_all(engine)
        sessions.append(session := Session(engine))
        session.add(LogTemplate(filename="", elasticsearch_id=""))
        session.flush()
        return session

    import_all_models()
    engines, sessions = [], []
    yield new
    for session, engine in zip(sessions, engines, strict=True):
        session.close()
        engine.dispose()


def add_run(session, run_id, state, **columns):
    run = DagRun("export", run_id, run_type="manual", state=state, run_after=datetime.now(UTC))
    for name, value in columns.items():
        setattr(run, name, value)
    session.add(run)
    session.flush()
    return run


def add_state(client, installation, run_id):
    task = client.store().task(run_task_id(installation, "export", run_id))
    task.save("x", 1)
    return task


def test_two_installations_delete_only_their_own(new_database, taskstate_client, monkeypatch):
    monkeypatch.setenv(DELAY, "0")
    one, other = new_database(), new_database()
    ours, deleted = (add_state(taskstate_client, publish_installation(one), name) for name in ("both", "deleted"))
    theirs = [add_state(taskstate_client, publish_installation(other), name) for name in ("both", "theirs")]
    shared = add_state(taskstate_client, None, "both")
    Listener().on_dag_run_success(add_run(one, "both", "success"), "")
    assert [task.value("x", None) for task in (ours, deleted, *theirs, shared)] == [None, None, 1, 1, 1]


def test_a_run_keeps_its_state_until_it_has_been_over_for_the_delay(new_database, taskstate_client, monkeypatch):
    session, now = new_database(), datetime.now(UTC)
    installation = publish_installation(session)
    add_run(session, "cleared", "queued", clear_number=1)
    add_run(session, "recent", "failed", end_date=now - timedelta(days=29))
    for name in ("due", "also-due"):
        add_run(session, name, "success", end_date=now - timedelta(days=31))
    tasks = [add_state(taskstate_client, installation, name) for name in ("cleared", "recent", "also-due", "due")]

    def kept():
        return [task.value("x", 0) for task in tasks]

    assert delete_ended_runs(taskstate_client, session, installation)
    assert kept() == [1, 1, 1, 1]  # they have just been written to

    listing = taskstate_client.tasks
    monkeypatch.setattr(StateClient, "tasks", lambda _, idle, **filters: listing(**filters))
    with monkeypatch.context() as never:
        never.setenv(DELAY, "-1")
        assert delete_ended_runs(taskstate_client, session, installation)
    assert not delete_ended_runs(taskstate_client, session, installation, seconds=0)
    assert kept() == [1, 1, 0, 1]
    assert delete_ended_runs(taskstate_client, session, installation)
    assert kept() == [1, 1, 0, 0]


def test_a_cleared_run_loses_the_deadline_of_an_earlier_version(new_database, taskstate_client):
    session, task = new_database(), add_state(taskstate_client, None, "cleared")
    taskstate_client.complete_task(task.id, cleanup_after=9999)
    add_run(session, "cleared", "queued", clear_number=1)
    keep_cleared_runs(taskstate_client, session)
    assert taskstate_client.get_task(task.id).cleanup.deadline is None


def test_an_imported_name_is_refused_and_then_removed(new_database, monkeypatch):
    session = new_database()
    own, imported = publish_installation(session), publish_installation(new_database())
    session.add(Variable(key=imported.key, val="-"))
    monkeypatch.setattr("airflow.sdk.Variable.keys", lambda _: session.scalars(select(Variable.key)).all())
    with pytest.raises(RuntimeError, match="imported"):
        published_installation.__wrapped__()
    assert publish_installation(session) == published_installation.__wrapped__() == own


def test_a_named_copy_of_a_database_leaves_the_originals_xcoms(new_database, taskstate_client, monkeypatch):
    session, value, backend = new_database(), "x" * 70_000, xcom.TaskStateXCom
    monkeypatch.setattr(xcom, "published_installation", lambda: publish_installation(session))
    pushed = SimpleNamespace(value=backend.serialize_value(value, key="k", task_id="t", dag_id="export", run_id="r"))
    monkeypatch.setenv("AIRFLOW__TASKSTATE__INSTALLATION", "staging")
    backend.purge(pushed)
    assert backend.deserialize_value(pushed) == value


def test_an_xcom_of_an_earlier_version_is_read(taskstate_client):
    task = taskstate_client.store().task(exact("airflow:export:run"))
    task.upload("xcom::extract::return_value::1f", b'["order"]')
    reference = {
        "__taskstate__": {"store": "DefaultStateStore", "task": task.id, "id": "xcom::extract::return_value::1f"}
    }
    assert xcom.TaskStateXCom.deserialize_value(SimpleNamespace(value=reference)) == ["order"]


def test_an_outage_holds_up_the_scheduler_once(new_database, taskstate_client, monkeypatch):
    def unreachable(*_):
        asked.append(1)
        raise Unavailable("It is down.")

    monkeypatch.setattr(StateClient, "get_task", unreachable)
    asked, listener, session = [], Listener(), new_database()
    for run_id in "abc":
        listener.on_dag_run_success(add_run(session, run_id, "success"), "")
    assert asked == [1]
    assert session.scalars(select(Variable.key)).one()  # workers get the installation's name all the same
