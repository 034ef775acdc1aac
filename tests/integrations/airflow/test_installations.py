"""The listener and the XCom backend in this process, on Airflow's own tables."""

import os
import subprocess
import sys
import uuid
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import fsspec
import pytest
from airflow.jobs.job import Job
from airflow.models import import_all_models
from airflow.models.base import Base
from airflow.models.dagrun import DagRun
from airflow.models.tasklog import LogTemplate
from airflow.models.variable import Variable
from airflow.policies import hookimpl
from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk.execution_time.supervisor import InProcessSupervisorComms
from airflow.settings import get_policy_plugin_manager
from airflow.utils.types import DagRunTriggeredByType
from sqlalchemy import create_engine, delete, make_url, select, text
from sqlalchemy.exc import IntegrityError, ProgrammingError
from sqlalchemy.orm import Session

from taskstate import Forbidden, NotFound, StateClient, Store, Unavailable, exact
from taskstate.integrations.airflow import heartbeat, scheduler, storage, worker, xcom
from taskstate.integrations.airflow import installation as naming
from taskstate.integrations.airflow.cleanup import delete_ended_runs, keep_cleared_runs, keep_inherited_runs
from taskstate.integrations.airflow.folder_names import forget_folder_names
from taskstate.integrations.airflow.installation import (
    own_name,
    publish_installation,
    recorded_installations,
)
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
        worker._fetch()
    assert [publish_installation(session)] == worker._fetch() == [own]


def test_a_named_copy_of_a_database_leaves_the_originals_xcoms(new_database, taskstate_client, monkeypatch):
    session, value, backend = new_database(), "x" * 70_000, xcom.TaskStateXCom
    monkeypatch.setattr(xcom, "published_installation", lambda: publish_installation(session))
    monkeypatch.setattr(xcom, "published_owner", lambda: None)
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

    monkeypatch.setattr(heartbeat.Heartbeat, "latest", unreachable)  # the first request for each event
    asked, listener, session = [], Listener(), new_database()
    for run_id in "abc":
        listener.on_dag_run_success(add_run(session, run_id, "success"), "")
    assert asked == [1]
    assert session.scalars(select(Variable.key)).one()  # workers get the installation's name all the same


@pytest.fixture
def connect(tmp_path):
    """Opens a database file, which starts as a dump of another database if one is given."""

    def opened(path, dump_of=None):
        if dump_of:
            dump_of.commit()
            dump_of.execute(text("VACUUM INTO :path"), {"path": str(tmp_path / path)})
        sessions.append(session := Session(create_engine(f"sqlite:///{tmp_path / path}")))
        return session

    sessions = []
    yield opened
    for session in sessions:
        session.close()
        session.get_bind().dispose()


@pytest.fixture
def production(new_database, connect):
    session = connect("production", new_database())
    publish_installation(session)
    session.commit()
    return session


@pytest.fixture
def pooled(production, connect, tmp_path):
    """Production's database by another URL."""
    (tmp_path / "pooler").symlink_to(tmp_path)
    return connect("pooler/production")


@pytest.fixture
def work_for(monkeypatch):
    """Makes this process a new task of that database's installation."""

    def use(session):
        def keys(prefix):
            return session.scalars(select(Variable.key).where(Variable.key.startswith(prefix))).all()

        monkeypatch.setattr("airflow.sdk.Variable.keys", keys)
        monkeypatch.setattr(worker, "_confirmed", [])
        forget_folder_names()

    return use


@pytest.fixture
def folder(work_for, monkeypatch, taskstate_client):
    def of(session, run):
        work_for(session)
        monkeypatch.setattr(storage, "get_current_context", lambda: {"dag_run": run})
        return storage.run_folder()

    return of


@pytest.fixture
def start(monkeypatch):
    """Starts a command without its thread, and returns its process's heartbeats."""

    def command(session, name="scheduler", component=None):
        with monkeypatch.context() as patch:
            patch.setattr(scheduler, "_keep_holding", lambda _: None)
            patch.setattr(sys, "argv", ["airflow", name])
            patch.setattr("airflow.utils.session.create_session", lambda: nullcontext(session))
            (listener := Listener()).on_starting(component or Job.__new__(Job))
        session.commit()
        return listener._heartbeat

    monkeypatch.setattr(heartbeat, "OVERDUE_SECONDS", 0)
    return command


@pytest.fixture
def testing_in(monkeypatch, taskstate_client):
    """Makes this process's tasks those of a `test` command on that database."""

    def use(session, patch=monkeypatch):
        comms = InProcessSupervisorComms(supervisor=None)
        patch.setattr("airflow.sdk.execution_time.task_runner.SUPERVISOR_COMMS", comms, raising=False)
        patch.setattr("airflow.utils.session.create_session", lambda **_: nullcontext(session))
        patch.setattr(worker, "_test_heartbeat", heartbeat.Heartbeat(is_a_test=True))

    return use


def begin(session, run_id, **columns):
    run = add_run(session, run_id, "running", start_date=datetime.now(UTC), **columns)
    Listener().on_dag_run_running(run, "")
    session.commit()
    return run


def names(session):
    return [installation.name for installation in recorded_installations(session)]


def test_a_copy_reads_the_originals_xcoms_and_purges_only_its_own(
    production, connect, start, work_for, taskstate_client
):
    def push():
        return SimpleNamespace(value=backend.serialize_value(value, key="k", task_id="t", dag_id="export", run_id="r"))

    value, backend = "x" * 70_000, xcom.TaskStateXCom
    work_for(production)
    original = push()
    start(staging := connect("staging", production))
    work_for(staging)
    for pushed in (original, own := push()):
        backend.purge(pushed)
    assert backend.deserialize_value(original) == value
    with pytest.raises(NotFound):
        backend.deserialize_value(own)


@pytest.mark.parametrize("restarted", [True, False])
def test_a_copys_run_leaves_the_files_of_the_originals(production, connect, start, folder, restarted):
    staging = connect("staging", production)
    original = begin(production, "nightly")
    (file := folder(production, original) / "a.txt").write_text("orders")
    if restarted:
        start(staging)
    run = begin(staging, "nightly", run_after=original.run_after)
    own = folder(staging, run)
    assert own != file.parent
    run.clear_number = 1
    assert folder(staging, run) == own
    assert file.read_text() == "orders"


@pytest.mark.parametrize("named", [True, False])
def test_a_copy_ends_none_of_the_originals_tasks(production, connect, start, taskstate_client, monkeypatch, named):
    monkeypatch.setenv(DELAY, "0")
    tasks = [add_state(taskstate_client, publish_installation(production), name) for name in ("both", "later")]
    staging = connect("staging", production)
    if named:
        start(staging)
    Listener().on_dag_run_success(add_run(staging, "both", "success"), "")
    assert [task.value("x", None) for task in tasks] == [1, 1]
    assert not any(taskstate_client.get_task(task.id).status.completed for task in tasks)


def test_runs_keep_their_folders_when_the_database_moves(production, connect, start, folder):
    runs = empty, written = begin(production, "empty"), begin(production, "written")
    before = [folder(production, run) for run in runs]
    (before[1] / "a.txt").write_text("orders")
    session = production
    for place in ("second", "third"):
        start(session := connect(place, session))
        assert [folder(session, run) for run in runs] == before
    for run in runs:
        run.clear_number, run.start_date = 1, datetime.now(UTC)
    assert (folder(session, written) / "a.txt").read_text() == "orders"
    assert own_name(session) in str(folder(session, empty))


def test_the_option_keeps_a_name_through_a_move(production, connect, start, monkeypatch):
    [name] = names(production)
    monkeypatch.setenv("AIRFLOW__TASKSTATE__INSTALLATION", name)
    start(moved := connect("moved", production))
    assert names(moved) == [name]
    monkeypatch.setenv("AIRFLOW__TASKSTATE__INSTALLATION", "any text")
    assert own_name(moved) == own_name(production) != name


def test_a_database_that_moves_back_has_its_name_again(production, pooled, start):
    start(pooled)
    start(production)
    assert names(production) == [own_name(production), own_name(pooled), own_name(production)]


def test_only_a_scheduler_changes_the_name(production, pooled, start, taskstate_client):
    start(pooled, "triggerer")
    start(pooled, component=object())  # a task of the local executor
    Listener().on_dag_run_failed(add_run(pooled, "marked", "failed"), "")
    assert names(pooled) == [own_name(production)]


def test_schedulers_with_two_urls_do_not_take_turns(production, pooled, start, taskstate_client):
    start(pooled)
    cleared = add_state(taskstate_client, publish_installation(pooled), "0")
    taskstate_client.complete_task(cleared.id, cleanup_after=9999)
    for number, session in enumerate([production, pooled] * 2):
        begin(session, str(number))
    assert names(production) == [own_name(production), own_name(pooled)]
    assert taskstate_client.get_task(cleared.id).cleanup.deadline is None


def test_two_schedulers_publish_at_once(new_database, monkeypatch):
    session, now = new_database(), datetime.now(UTC)
    with monkeypatch.context() as unseen:
        unseen.setattr(naming, "recorded_installations", lambda _: [])  # neither sees the other's row
        one, other = publish_installation(session, now), publish_installation(session, now)
    assert recorded_installations(session) == [one] == [other]


def test_a_new_name_is_current_even_if_the_clock_is_behind(production, connect):
    staging = connect("staging", production)
    publish_installation(staging, datetime.now(UTC) - timedelta(days=1))
    assert names(staging) == [own_name(production), own_name(staging)]


def test_a_place_is_the_url_without_credentials_and_the_server(monkeypatch):
    def place(url, server="one"):
        monkeypatch.setattr(naming, "_server", lambda _: server)
        return naming._place.__wrapped__(SimpleNamespace(url=make_url(f"postgresql{url}")))

    assert place("://a:b@db/airflow") == place("+psycopg://c:d@db/airflow?sslmode=require")
    urls = ["db/airflow", "db/staging", "db:1/airflow", "other/airflow", "/airflow?host=/a", "/airflow?host=/b"]
    assert len({place(f"://{url}", server) for url in urls for server in ("one", "other")}) == 12


def test_a_server_that_refuses_to_give_its_id_is_known_by_its_url(production, monkeypatch):
    def refuse(*_):
        raise ProgrammingError("", None, PermissionError())

    monkeypatch.setitem(naming._SERVER_ID, "sqlite", "SELECT 1, 'airflow'")
    assert naming._server(production.get_bind()) == "1 airflow"
    monkeypatch.setattr("sqlalchemy.Connection.exec_driver_sql", refuse)
    assert naming._server(production.get_bind()) == ""


@pytest.fixture
def clone(production, connect, monkeypatch):
    """Clones production's disk. Every database is reached by the same URL."""
    monkeypatch.setattr(naming, "_place", lambda _: "the same place")
    return lambda path="clone": connect(path, production)


@pytest.fixture
def beat(taskstate_client):
    return lambda process, session: scheduler.hold_name(process, taskstate_client.store(), session)


def heartbeat_rows(session):
    return session.scalars(select(Variable.key).where(Variable.key.startswith("taskstate.heartbeat."))).all()


def test_a_clone_of_a_running_installation_leaves_all_of_its_state(
    production, clone, start, beat, folder, work_for, taskstate_client, monkeypatch
):
    original, run = start(production), begin(production, "nightly")
    name, ended = names(production)[-1], add_state(taskstate_client, publish_installation(production), "ended")
    (file := folder(production, run) / "a.txt").write_text("orders")
    value = xcom.TaskStateXCom.serialize_value("x" * 70_000, key="k", task_id="t", dag_id="export", run_id="nightly")
    staging = clone()
    beat(original, production)
    start(staging)

    assert (folder(staging, run) / "a.txt").read_text() == "orders"
    with pytest.raises(Forbidden):
        file.write_text("a test")
    xcom.TaskStateXCom.purge(SimpleNamespace(value=value))
    monkeypatch.setenv(DELAY, "0")
    Listener().on_dag_run_success(add_run(staging, "ended", "success"), "")
    beat(original, production)
    assert names(production)[-1] == name != names(staging)[-1]
    assert (file.read_text(), ended.value("x"), folder(production, run)) == ("orders", 1, file.parent)
    assert xcom.TaskStateXCom.deserialize_value(SimpleNamespace(value=value)) == "x" * 70_000


def test_a_clones_name_outlasts_restarts_and_differs_from_another_clones(production, clone, start, beat):
    original = start(production)
    one, other = clone("one"), clone("other")
    beat(original, production)
    for session in (one, other, one, production):
        start(session)
    assert names(one)[:-1] == names(other)[:-1] == names(production)
    assert names(one) != names(other)


def test_a_clone_without_a_scheduler_ends_nothing(production, clone, start, beat, taskstate_client, monkeypatch):
    monkeypatch.setenv(DELAY, "0")
    original = start(production)
    tasks = [add_state(taskstate_client, publish_installation(production), name) for name in ("marked", "tested")]
    staging = clone()
    beat(original, production)
    Listener().on_dag_run_failed(add_run(staging, "marked", "failed"), "")
    Listener().on_dag_run_success(begin(staging, "tested"), "")
    assert [task.value("x", None) for task in tasks] == [1, 1]
    assert len(names(staging)) == len(names(production)) + 1


def test_a_fresh_clone_lets_the_running_scheduler_go_first(production, clone, start, beat, monkeypatch):
    original = start(production)
    before, staging = names(production), clone()
    monkeypatch.setattr(heartbeat, "OVERDUE_SECONDS", 9999)
    monkeypatch.setattr(heartbeat, "time", SimpleNamespace(sleep=lambda delay: delay and beat(original, production)))
    start(staging)
    beat(original, production)
    assert names(production) == before == names(staging)[:-1]


def test_an_original_that_starts_after_its_clone_keeps_its_waiting_runs(production, clone, start, taskstate_client):
    start(production)
    add_run(production, "waiting", "queued", clear_number=1)
    add_run(production, "ended", "success", start_date=datetime.now(UTC))
    tasks = [add_state(taskstate_client, publish_installation(production), name) for name in ("waiting", "ended")]
    start(staging := clone())
    start(production)
    assert names(production)[:-1] == names(staging)
    keep_inherited_runs(taskstate_client, production)
    assert [task.value("needed-by", None) for task in tasks] == [names(production)[-1], None]


@pytest.mark.parametrize("cleared", [False, True])
def test_a_copy_changes_no_file_of_an_earlier_run_by_any_path(production, connect, start, folder, cleared):
    start(production)
    run = begin(production, "nightly")
    (file := folder(production, run) / "a.txt").write_text("orders")
    start(staging := connect("staging", production))  # while the original is stopped
    if cleared:
        run = SimpleNamespace(dag_id="export", run_id="nightly", run_after=run.run_after, clear_number=1)
        run.start_date, run.logical_date = datetime.now(UTC), None
    assert (folder(staging, run) / "a.txt").read_text() == "orders"
    fs, path = fsspec.url_to_fs(str(file))
    for change in (
        lambda: (file.parent / "new.txt").write_text("a test"),
        file.unlink,
        lambda: fs.pipe(path, b"a test"),
        lambda: fs.open(path, "ab"),
        lambda: fs.cp(path, f"{path}.bak"),
        lambda: fs.mv(path, "DefaultStateStore/state/moved"),
        lambda: fs.rm(file.parent.path, recursive=True),
    ):
        with pytest.raises(Forbidden, match=f"installation = {own_name(production)}"):
            change()
    start(production)
    assert len(names(production)) == 1
    assert {path.name: path.read_text() for path in folder(production, run).iterdir()} == {"a.txt": "orders"}
    file.write_text("more orders")


def test_the_option_makes_a_moved_databases_files_writable_again(production, connect, start, folder, monkeypatch):
    start(production)
    run = begin(production, "nightly")
    (file := folder(production, run) / "a.txt").write_text("orders")
    start(moved := connect("moved", production))
    monkeypatch.setenv("AIRFLOW__TASKSTATE__INSTALLATION", names(production)[-1])
    start(moved)
    (folder(moved, run) / "a.txt").write_text("more orders")
    assert file.read_text() == "more orders"


@pytest.fixture
def stopped(production, start, folder):
    """A run of a stopped installation, with two files and a large XCom."""
    start(production)
    run = begin(production, "nightly")
    files = folder(production, run)
    for name in ("a.txt", "long" * 200):
        (files / name).write_text("orders")
    value = xcom.TaskStateXCom.serialize_value("x" * 70_000, key="k", task_id="t", dag_id="export", run_id="nightly")
    return SimpleNamespace(run=run, files=files, xcom=SimpleNamespace(value=value))


def in_a_subprocess(code, url, env=None):
    program = f"import fsspec, sys; sys.modules['airflow'] = None; fs, path = fsspec.url_to_fs(sys.argv[1]); {code}"
    return subprocess.run([sys.executable, "-c", program, str(url)], capture_output=True, text=True, env=env)


def untold():
    """The environment of a container, or of a sensor with `env`."""
    return {name: os.environ[name] for name in ("TASKSTATE_URL", "TASKSTATE_TOKEN")}


def replaced(files):
    return {path.name: path.read_text() for path in (files.parent.parent / "replaced").glob("*/*/*")}


CHANGES = {
    "write": lambda file: [file.write_text(text) for text in ("a test", "another")],
    "append": lambda file: file.fs.open(file.path, "ab").close(),
    "delete": lambda file: file.unlink(),
    "move": lambda file: file.fs.mv(file.path, "DefaultStateStore/state/moved"),
    "subprocess": lambda file: in_a_subprocess("fs.pipe(path, b'a test')", file).check_returncode(),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", ["a.txt", "long" * 200], ids=["short", "long"])
def test_a_clone_of_a_stopped_installation_destroys_nothing(production, clone, stopped, start, folder, change, name):
    start(staging := clone())
    CHANGES[change](folder(staging, stopped.run) / name)
    xcom.TaskStateXCom.purge(stopped.xcom)

    start(production)
    with pytest.raises(Forbidden, match="replaced or deleted are in"):
        (folder(production, stopped.run) / "a.txt").read_text()
    assert "replaced or deleted are in" in in_a_subprocess("fs.ls(path)", stopped.files).stderr
    assert replaced(stopped.files) == {name: "orders"}
    assert xcom.TaskStateXCom.deserialize_value(stopped.xcom) == "x" * 70_000


def test_a_clones_added_file_is_not_taken_for_the_originals(production, clone, stopped, start, folder):
    start(staging := clone())
    (folder(staging, stopped.run) / "b.txt").write_text("a test")
    start(production)
    with pytest.raises(Forbidden, match="has changed its files"):
        list(folder(production, stopped.run).iterdir())


def test_a_folder_that_a_clone_has_emptied_is_not_taken_for_an_empty_one(production, clone, stopped, start, folder):
    start(staging := clone())
    for file in folder(staging, stopped.run).iterdir():
        file.unlink()
    start(production)
    stopped.run.clear_number, stopped.run.start_date = 1, datetime.now(UTC)
    with pytest.raises(Forbidden, match="has changed its files"):
        list(folder(production, stopped.run).glob("*"))


def test_a_clone_keeps_the_files_of_a_run_that_it_makes_again(production, clone, stopped, start):
    start(staging := clone())
    staging.execute(delete(DagRun))
    begin(staging, "nightly", run_after=stopped.run.run_after)
    assert not stopped.files.exists()
    assert replaced(stopped.files) == {"a.txt": "orders", "long" * 200: "orders"}


def test_a_clone_without_a_scheduler_destroys_nothing(production, clone, stopped, folder, monkeypatch):
    monkeypatch.setattr(heartbeat, "STOPPED_SECONDS", 0)
    (folder(clone(), stopped.run) / "a.txt").write_text("a test")
    assert replaced(stopped.files) == {"a.txt": "orders"}


def test_a_test_command_in_a_fresh_clone_destroys_nothing(production, clone, stopped, start, folder, testing_in):
    testing_in(staging := clone())
    (folder(staging, stopped.run) / "a.txt").write_text("a test")
    assert replaced(stopped.files) == {"a.txt": "orders"}
    testing_in(production)
    with pytest.raises(Forbidden, match="has changed its files"):
        (folder(production, stopped.run) / "a.txt").read_text()


def test_a_clone_destroys_nothing_where_only_test_commands_have_run(production, clone, folder, testing_in):
    testing_in(production)
    run = add_run(production, "tested", "success", start_date=(now := datetime.now(UTC)), logical_date=now)
    (files := folder(production, run)).joinpath("a.txt").write_text("orders")
    value = xcom.TaskStateXCom.serialize_value("x" * 70_000, key="k", task_id="t", dag_id="export", run_id="tested")
    testing_in(staging := clone())
    (folder(staging, run) / "a.txt").write_text("a test")
    xcom.TaskStateXCom.purge(SimpleNamespace(value=value))

    testing_in(production)
    with pytest.raises(Forbidden, match="has changed its files"):
        (folder(production, run) / "a.txt").read_text()
    assert replaced(files) == {"a.txt": "orders"}
    assert xcom.TaskStateXCom.deserialize_value(SimpleNamespace(value=value)) == "x" * 70_000


def test_a_test_command_waits_only_where_a_scheduler_has_run(production, start, work_for, testing_in, monkeypatch):
    def waits():
        delays = []
        with monkeypatch.context() as patch:
            patch.setattr(heartbeat, "OVERDUE_SECONDS", 9999)
            patch.setattr(heartbeat, "time", SimpleNamespace(sleep=delays.append))
            work_for(production)
            testing_in(production)
            worker.published_installations()
        return bool(delays)

    assert [waits(), waits(), waits()] == [False, False, False]
    start(production)
    assert [waits(), waits()] == [True, True]


@pytest.mark.parametrize("days", [-300, 0, 300, None])
def test_a_tested_run_has_its_folder_whatever_its_logical_date(production, connect, folder, testing_in, days):
    def tested(session, run_id):
        testing_in(session)
        now = datetime.now(UTC)
        date = None if days is None else now + timedelta(days=days)
        return add_run(session, run_id, "running", run_after=now, logical_date=date, start_date=date or now)

    earlier = tested(production, "earlier")
    (folder(production, earlier) / "a.txt").write_text("orders")
    later = tested(staging := connect("staging", production), "later")
    (folder(staging, later) / "a.txt").write_text("a test")
    assert [(folder(staging, run) / "a.txt").read_text() for run in (earlier, later)] == ["orders", "a test"]


@pytest.mark.parametrize("days", [-300, 300])
def test_a_tested_run_is_ready_before_any_task_whoever_runs_that(production, connect, folder, testing_in, days):
    def tested(session):
        with pytest.MonkeyPatch.context() as patch:
            testing_in(session, patch)
            session.execute(delete(DagRun))
            dates = dict.fromkeys(("run_after", "logical_date", "start_date"), date)
            return add_run(session, "tested", "running", triggered_by=DagRunTriggeredByType.TEST, **dates)

    date = datetime.now(UTC) + timedelta(days=days)
    for _ in range(2):
        files = folder(production, run := tested(production))
        assert list(files.iterdir()) == []
        (files / "a.txt").write_text("orders")
    staging = connect("staging", production)
    own = folder(staging, tested(staging))
    assert list(own.iterdir()) == []
    (own / "a.txt").write_text("a test")
    assert (folder(production, run) / "a.txt").read_text() == "orders"


def test_a_tested_run_that_airflow_refuses_for_its_id_leaves_the_files(production, folder, testing_in):
    (file := folder(production, begin(production, "nightly")) / "a.txt").write_text("orders")
    testing_in(production)
    with pytest.raises(IntegrityError):
        add_run(production, "nightly", "running", triggered_by=DagRunTriggeredByType.TEST)
    assert file.read_text() == "orders"


@pytest.mark.parametrize("starter", ["scheduler", "quiet scheduler", "test"])
def test_a_run_that_is_made_again_during_an_outage_finds_no_old_files(production, folder, testing_in, starter):
    def unreachable(*_, **__):
        raise Unavailable("It is down.")

    def made_again():
        production.execute(delete(DagRun))
        with pytest.MonkeyPatch.context() as outage:
            outage.setattr(StateClient, "get_task", unreachable)
            if starter == "test":
                testing_in(production, outage)
                return add_run(production, "nightly", "running", run_after=due, triggered_by=DagRunTriggeredByType.TEST)
            listener = Listener()
            if starter == "quiet scheduler":
                listener.on_dag_run_success(add_run(production, "other", "success"), "")
                outage.undo()
            listener.on_dag_run_running(run := add_run(production, "nightly", "running", run_after=due), "")
            return run

    def variables_after_cleanup():
        Listener().on_dag_run_success(add_run(production, uuid.uuid4().hex, "success", run_after=due), "")
        return production.scalars(select(Variable.key).where(Variable.key.startswith("taskstate.folder."))).all()

    due = datetime.now(UTC).replace(microsecond=0) - timedelta(days=1)
    run = begin(production, "nightly", run_after=due)
    assert variables_after_cleanup() == []
    for _ in range(2):
        (folder(production, run) / "old.txt").write_text("old")
        run = made_again()
        assert list(folder(production, run).iterdir()) == []
    (folder(production, run) / "a.txt").write_text("orders")
    run.clear_number, run.start_date = 1, datetime.now(UTC)
    assert variables_after_cleanup()
    assert [path.name for path in folder(production, run).iterdir()] == ["a.txt"]
    production.execute(delete(DagRun))
    assert variables_after_cleanup() == []


def test_a_run_that_a_scheduler_with_another_url_makes_again_finds_no_old_files(production, pooled, start, folder):
    start(pooled)
    old = begin(pooled, "nightly")
    (folder(pooled, old) / "old.txt").write_text("old")
    due = old.run_after
    pooled.execute(delete(DagRun))
    pooled.commit()
    assert list(folder(production, begin(production, "nightly", run_after=due)).iterdir()) == []


def test_an_empty_folder_can_be_listed_after_a_fork(production, folder):
    type(folder(production, begin(production, "before")).fs).clear_instance_cache()  # Airflow's own cache stays
    assert list(folder(production, begin(production, "after")).iterdir()) == []


@pytest.mark.parametrize("same_url", [False, True])
def test_a_run_that_was_tested_before_it_is_due_keeps_its_files(
    production, connect, request, folder, testing_in, same_url
):
    copy = request.getfixturevalue("clone") if same_url else lambda: connect("staging", production)
    testing_in(production)
    run = add_run(production, "early", "success", run_after=(due := datetime.now(UTC) + timedelta(1)), start_date=due)
    (files := folder(production, run)).joinpath("a.txt").write_text("orders")
    testing_in(staging := copy())
    file = folder(staging, run) / "a.txt"
    assert file.read_text() == "orders"
    with nullcontext() if same_url else pytest.raises(Forbidden, match="read-only"):
        file.unlink()
    assert (replaced(files)["a.txt"] if same_url else file.read_text()) == "orders"


def test_a_copy_reads_what_was_changed_before_it_was_made(production, connect, stopped, start, folder):
    start(production)
    (folder(production, stopped.run) / "a.txt").write_text("more orders")
    start(staging := connect("staging", production))
    assert (folder(staging, stopped.run) / "a.txt").read_text() == "more orders"


def test_nothing_is_kept_of_a_run_that_began_after_the_stop(production, stopped, start, folder):
    start(production)
    files = folder(production, begin(production, "later"))
    CHANGES["write"](files / "a.txt")
    assert [path.name for path in files.parent.parent.iterdir()] == ["files"]


def test_nothing_is_kept_while_a_scheduler_or_the_databases_server_runs_on(
    production, stopped, start, beat, folder, monkeypatch, taskstate_client
):
    monkeypatch.setattr(heartbeat, "server_start", lambda _: "Monday")
    process = start(production)
    run = begin(production, "later")
    (folder(production, run) / "a.txt").write_text("orders")
    monkeypatch.setattr(heartbeat, "server_start", lambda _: "Tuesday")
    beat(process, production)
    start(production)
    (files := folder(production, run)).joinpath("a.txt").write_text("more orders")
    assert [path.name for path in files.parent.parent.iterdir()] == ["files"]
    monkeypatch.setattr(heartbeat, "server_start", lambda _: "Wednesday")
    start(production)
    (folder(production, run) / "a.txt").unlink()
    assert replaced(files) == {"a.txt": "more orders"}


def test_a_subprocess_of_a_copy_changes_no_file_of_the_originals(production, connect, stopped, start, work_for):
    start(staging := connect("staging", production))
    work_for(staging)
    Listener().on_task_instance_running()
    assert "is read-only" in in_a_subprocess("fs.pipe(path, b'a test')", stopped.files / "a.txt").stderr
    assert in_a_subprocess("print(fs.read_text(path), end='')", stopped.files / "a.txt").stdout == "orders"


def test_a_command_with_an_environment_of_its_own_keeps_to_the_rules(production, connect, stopped, start, work_for):
    class UsersPolicy:
        @hookimpl
        def get_airflow_context_vars(self):
            return {"cluster": "blue"}

    start(staging := connect("staging", production))
    work_for(staging)
    Listener().on_task_instance_running()
    (policies := get_policy_plugin_manager()).register(users := UsersPolicy())
    try:
        env = BashOperator(task_id="command", bash_command="", env=untold()).get_env({})
    finally:
        policies.unregister(users)
    assert env["AIRFLOW_CTX_CLUSTER"] == "blue"
    assert "copied or moved" in in_a_subprocess("fs.rm(path)", stopped.files / "a.txt", env).stderr


@pytest.mark.parametrize(
    "change", ["fs.pipe(path, b'')", "fs.touch(path + '2')", "fs.rm(path)", "fs.mv(path, path + '2')"]
)
def test_a_program_that_is_not_told_its_owner_only_reads(stopped, change):
    assert "macros.taskstate.owner()" in in_a_subprocess(change, stopped.files / "a.txt", untold()).stderr
    assert in_a_subprocess("print(fs.read_text(path), end='')", stopped.files / "a.txt", untold()).stdout == "orders"
    assert len(list(stopped.files.iterdir())) == 2


def test_a_mistyped_owner_is_named(stopped):
    env = untold() | {"AIRFLOW_CTX_TASKSTATE_OWNER": "{{ macros.taskstate.owner() }}"}
    assert "is not what Airflow renders" in in_a_subprocess("fs.rm(path)", stopped.files / "a.txt", env).stderr


def test_no_path_deletes_what_is_kept_beside_a_runs_files(production, clone, stopped, start, folder):
    start(staging := clone())
    (files := folder(staging, stopped.run)).joinpath("a.txt").unlink()
    with pytest.raises(Forbidden, match="change only the files"):
        files.fs.rm(files.parent.parent.path, recursive=True)
    assert replaced(files)["a.txt"] == "orders"
    assert xcom.TaskStateXCom.deserialize_value(stopped.xcom) == "x" * 70_000


def test_a_subprocess_changes_no_run_if_its_task_has_no_name(production, stopped, work_for, monkeypatch):
    work_for(production)
    monkeypatch.delenv("AIRFLOW_CTX_TASKSTATE_OWNER")
    monkeypatch.setattr("airflow.sdk.Variable.keys", None)
    Listener().on_task_instance_running()
    assert "could not look up" in in_a_subprocess("fs.rm(path)", stopped.files / "a.txt").stderr
    in_a_subprocess("fs.touch(path)", "taskstate://DefaultStateStore/state/other").check_returncode()


def test_a_restored_database_takes_its_name_back(production, clone, start, beat, taskstate_client, monkeypatch):
    original, name, restored = start(production), names(production)[-1], clone()
    beat(original, production)
    start(restored)
    assert names(restored)[-1] != name
    taskstate_client.store().delete(f"airflow::heartbeat::{name}")
    monkeypatch.setenv("AIRFLOW__TASKSTATE__INSTALLATION", name)
    start(restored)
    assert names(restored)[-1] == name


def test_a_clone_with_the_originals_option_gets_one_new_name(production, clone, start, beat, monkeypatch):
    [name] = names(production)
    monkeypatch.setenv("AIRFLOW__TASKSTATE__INSTALLATION", name)
    original, staging = start(production), clone()
    beat(original, production)
    start(staging)
    start(staging)
    assert names(staging) == [name, own_name(staging)]


def test_a_task_of_a_clone_that_has_no_name_yet_writes_nothing(production, clone, start, beat, folder):
    original, run = start(production), begin(production, "nightly")
    staging = clone()
    beat(original, production)
    with pytest.raises(RuntimeError, match="Start its scheduler"):
        folder(staging, run)


@pytest.mark.parametrize("same_url", [False, True])
def test_the_test_command_names_a_copy(production, connect, request, start, beat, work_for, testing_in, same_url):
    copy = request.getfixturevalue("clone") if same_url else lambda: connect("staging", production)
    original, staging = start(production), copy()
    if same_url:
        beat(original, production)
    work_for(staging)
    testing_in(staging)
    assert worker.published_installation().name not in names(production)


def test_schedulers_of_one_database_take_none_of_each_others_heartbeats_for_a_copys(
    production, start, beat, taskstate_client, monkeypatch
):
    one, other, find = start(production), start(production), Store.find

    def overtaken(*arguments, **options):
        monkeypatch.setattr(Store, "find", find)
        found = find(*arguments, **options)
        beat(other, production)
        return found

    monkeypatch.setattr(Store, "find", overtaken)
    for process in (one, other, one):
        beat(process, production)
    assert len(names(production)) == len(heartbeat_rows(production)) == 1


def test_a_failover_that_loses_the_last_heartbeat_keeps_the_name(production, start, beat):
    process = start(production)
    production.execute(delete(Variable).where(Variable.key.in_(heartbeat_rows(production))))
    beat(process, production)
    assert len(names(production)) == len(heartbeat_rows(production)) == 1


def test_heartbeats_that_the_store_refuses_do_not_pile_up(production, start, beat, monkeypatch):
    def refuse(*_, **__):
        raise Unavailable("It is down.")

    process = start(production)
    with monkeypatch.context() as outage:
        outage.setattr(Store, "save", refuse)
        for _ in range(3):
            with pytest.raises(Unavailable):
                beat(process, production)
    assert len(heartbeat_rows(production)) == 2
    beat(process, production)
    assert len(names(production)) == len(heartbeat_rows(production)) == 1
