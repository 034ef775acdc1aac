"""A real scheduler, API server and LocalExecutor."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from taskstate import exact
from tests.integrations.services import accepts, free_port, running
from tests.support.manual import example
from tests.support.processes import eventually

AIRFLOW = Path(sys.executable).with_name("airflow")
SLOW = 900

FRAGILE = """
import datetime, os
from airflow.sdk import ObjectStoragePath, dag, task


@dag(dag_id="Fragile" + "x" * 240)
def fragile():
    @task
    def extract(ti):
        ti.xcom_push("lookalike", {"__taskstate__": 1})
        return [("x" * 1_500_000, datetime.date(2026, 1, day)) for day in (1, 2)]

    @task
    def load(row, ti):
        assert row[0] == "x" * 1_500_000 and row[1].year == 2026
        assert ti.xcom_pull("extract", key="lookalike") == {"__taskstate__": 1}
        assert os.path.exists(os.environ["AIRFLOW_HOME"] + "/repaired")
        folder = ObjectStoragePath("taskstate://other@DefaultStateStore/state/Out")
        (folder / f"{ti.map_index}.txt").write_text("done")
        assert f"{ti.map_index}.txt" in [path.name for path in folder.iterdir()]

    load.expand(row=extract())


fragile()
"""
FRAGILE_ID = "Fragile" + "x" * 240

FOLDERS = """
from airflow.sdk import dag, task

from taskstate.integrations.airflow.storage import run_folder


@dag
def folders():
    @task
    def look():
        found = [path.read_text() for path in run_folder().glob("*")]
        (run_folder() / "mark.txt").write_text("mark")
        return sorted(found)

    look()


folders()
"""

SENSING = """
import os, sys
from airflow.providers.standard.sensors.bash import BashSensor
from airflow.sdk import dag, task

from taskstate.integrations.airflow.storage import run_folder


@dag(render_template_as_native_obj=True)
def sensing():
    @task
    def locate():
        return f"{run_folder()}/mark.txt"

    @task
    def check():
        assert (run_folder() / "mark.txt").exists()

    env = {name: os.environ[name] for name in ("TASKSTATE_URL", "TASKSTATE_TOKEN")}
    env |= {"AIRFLOW_CTX_TASKSTATE_OWNER": "{{ macros.taskstate.owner() }}", "FILE": locate()}
    touch = f"{sys.executable} -c 'import fsspec, sys; fsspec.url_to_fs(sys.argv[1])[0].touch(sys.argv[1])' $FILE"
    BashSensor(task_id="touch", bash_command=touch, env=env, retry_exit_code=99) >> check()


sensing()
"""

TESTED = """
import datetime, os
from airflow.sdk import dag, task

from taskstate.integrations.airflow.storage import run_folder


@dag
def tested():
    @task
    def look(ti):
        with open(os.environ["AIRFLOW_HOME"] + "/found", "a") as found:
            print(ti.task_id, *sorted(path.name for path in run_folder().iterdir()), file=found)
        (run_folder() / ti.task_id).write_text("mark")

    look.override(task_id="first")() >> look.override(task_id="second")()


the_dag = tested()
if __name__ == "__main__":
    date = datetime.datetime(2026, 3, 4, tzinfo=datetime.UTC)
    for _ in range(2):
        assert the_dag.test(run_after=date, logical_date=date).state == "success"
"""

CLEAN_UP = """
from airflow.utils.session import create_session
from taskstate import StateClient
from taskstate.integrations.airflow.cleanup import delete_ended_runs
from taskstate.integrations.airflow.installation import publish_installation
with create_session() as session:
    installation = publish_installation(session)
    session.commit()
    assert delete_ended_runs(StateClient(), session, installation)
"""


class Airflow:
    def __init__(self, home, env, api):
        self.home, self.env, self._api = home, env, api
        self.looks = 0

    def call(self, method, path, **body):
        response = self._api.request(method, path, json=body or None)
        assert response.is_success, response.text
        return response.content and response.json()

    def trigger(self, dag_id, run_id, **fields):
        self.call("POST", f"/dags/{dag_id}/dagRuns", dag_run_id=run_id, logical_date=None, **fields)

    def clear(self, dag_id, run_id, task_id):
        body = {"dag_run_id": run_id, "task_ids": [task_id], "include_downstream": True}
        self.call("POST", f"/dags/{dag_id}/clearTaskInstances", dry_run=False, only_failed=False, **body)

    def outcome(self, dag_id, run_id):
        def ended():
            state = self.call("GET", f"/dags/{dag_id}/dagRuns/{run_id}")["state"]
            return state in ("success", "failed") and state

        return eventually(ended, "the run to end", SLOW, every=0.5)

    def logs(self):
        return "".join(path.read_text() for path in (self.home / "logs").rglob("attempt=*.log"))


def install(home):
    """Makes an installation with the manual's DAG, and returns its environment."""
    (home / "dags").mkdir()
    (home / "dags" / "export.py").write_text(example("guides/airflow.md", 1))
    name, value = example("guides/airflow.md", 0).removeprefix("export ").strip().split("=")
    env = os.environ | {
        name: value,
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": str(SLOW),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "OTEL_SDK_DISABLED": "true",
        "SCARF_ANALYTICS": "false",
    }
    subprocess.run([AIRFLOW, "db", "migrate"], env=env, check=True)
    return env


def clean_up(env, seconds=0):
    """The scheduler's hourly cleanup, as if `cleanup_after_seconds` had passed."""
    env = env | {"AIRFLOW__TASKSTATE__CLEANUP_AFTER_SECONDS": str(seconds)}
    subprocess.run([sys.executable, "-c", CLEAN_UP], env=env, check=True)


@pytest.fixture
def airflow(tmp_path, taskstate_server, taskstate_client):
    port, other = free_port(), taskstate_client.create_token(name="connection").token
    env = install(tmp_path) | {
        "AIRFLOW_CONN_OTHER": json.dumps({"conn_type": "generic", "host": taskstate_server.url, "password": other}),
        "AIRFLOW__TASKSTATE__CLEANUP_AFTER_SECONDS": "9999",
        "AIRFLOW__API__BASE_URL": f"http://127.0.0.1:{port}",
        "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(32),
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
        "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"http://127.0.0.1:{port}/execution/",
        "AIRFLOW__CORE__PARALLELISM": "1",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "True",
        "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "120",
    }
    (tmp_path / "dags" / "fragile.py").write_text(FRAGILE)
    (tmp_path / "dags" / "folders.py").write_text(FOLDERS)
    (tmp_path / "dags" / "sensing.py").write_text(SENSING)
    subprocess.run([AIRFLOW, "dags", "reserialize"], env=env, check=True)
    api_server = [AIRFLOW, "api-server", "--host", "127.0.0.1", "--port", port, "--workers", "1"]
    with (
        running([AIRFLOW, "scheduler", "--skip-serve-logs"], tmp_path / "scheduler.log", env=env),
        running(api_server, tmp_path / "api.log", lambda: accepts(port), env=env),
        httpx.Client(base_url=f"http://127.0.0.1:{port}/api/v2", timeout=SLOW, trust_env=False) as api,
    ):
        token = api.get(f"http://127.0.0.1:{port}/auth/token").json()["access_token"]
        api.headers["authorization"] = f"Bearer {token}"
        yield Airflow(tmp_path, env, api)


def test_dag_runs(airflow, taskstate_client, blobs):
    """One test, because Airflow is slow to start."""
    eventually(lambda: airflow.call("GET", "/variables")["variables"], "a name before any run", SLOW, every=0.5)
    for check in (the_manual, a_failure_and_reruns, ids_used_again, state_of_an_earlier_version, waiting_runs):
        check(airflow, taskstate_client, blobs)
        blobs.assert_gone()
    a_new_name(airflow, taskstate_client)
    airflow.trigger("sensing", "told")
    assert airflow.outcome("sensing", "told") == "success", airflow.logs()


def assert_completed(client, task_id, status):
    task = client.get_task(task_id)
    assert (task.status, task.cleanup.deadline) == (status, None)


def task_of(client, run):
    [task] = [task for task in client.tasks(prefix="airflow-~exact~") if f":{run}" in task.task_id]
    return task.task_id


def the_manual(airflow, client, blobs):
    run_id = "Nightly__2026-03-04T00:00:00+00:00"
    airflow.trigger("export", run_id)
    assert airflow.outcome("export", run_id) == "success"
    xcoms = f"/dags/export/dagRuns/{run_id}/taskInstances/%s/xcomEntries/return_value"
    assert airflow.call("GET", xcoms % "load")["value"] == "400000 orders"
    assert len(json.dumps(airflow.call("GET", xcoms % "extract")["value"])) < 500
    assert sorted(os.path.getsize(path) for path in blobs.files()) == [6, 3_600_000]

    task_id = task_of(client, f"export:{run_id}")
    assert_completed(client, task_id, "succeeded")
    assert '"level":"warning"' not in airflow.logs()
    client.complete_task(task_id, cleanup_after=0)


def a_failure_and_reruns(airflow, client, blobs):
    def rerun(task):
        airflow.clear(FRAGILE_ID, "run", task)
        return airflow.outcome(FRAGILE_ID, "run")

    airflow.trigger(FRAGILE_ID, "run")
    assert airflow.outcome(FRAGILE_ID, "run") == "failed"
    task = client.get_task(task_of(client, "Fragile"))
    assert_completed(client, task.task_id, "failed")

    (airflow.home / "repaired").touch()
    assert rerun("load") == "success"
    assert_completed(client, task.task_id, "succeeded")
    assert client.store().get(f"{exact('Out')}::1.txt").created_by.endswith("/connection")

    def xcoms():
        return {entry.id for entry in client.store().task(task.task_id).list()}

    before = xcoms()
    assert rerun("extract") == "success"
    assert len(xcoms() - before) == len(xcoms()) == 2

    client.complete_task(task.task_id, cleanup_after=0)
    assert rerun("load") == "failed"
    assert "Clear the task that pushed it too" in airflow.logs()
    assert_completed(client, task.task_id, "failed")
    client.store().delete_prefix(exact("Out"))


def found_by(airflow, run_id):
    def executor_has_reported():
        log = (airflow.home / "scheduler.log").read_text()
        return len(re.findall(r"Received executor event with state success .*task_id='look'", log)) == airflow.looks

    assert airflow.outcome("folders", run_id) == "success"
    # Airflow would take a late report of this task for one of a new run with the same id, and fail that run.
    airflow.looks += 1
    eventually(executor_has_reported, "the executor's report", SLOW)
    return airflow.call("GET", f"/dags/folders/dagRuns/{run_id}/taskInstances/look/xcomEntries/return_value")["value"]


def ids_used_again(airflow, client, blobs):
    due = "2026-03-04T00:00:00Z"  # a scheduled run that is made again is due at the same time
    airflow.trigger("folders", "again", run_after=due)
    assert found_by(airflow, "again") == []
    airflow.clear("folders", "again", "look")
    assert found_by(airflow, "again") == ["mark"]
    for fields in ({"run_after": due}, {}):
        airflow.call("DELETE", "/dags/folders/dagRuns/again")
        airflow.trigger("folders", "again", **fields)
        assert found_by(airflow, "again") == []
    client.complete_task(task_of(client, "folders:again"), cleanup_after=0)


def state_of_an_earlier_version(airflow, client, blobs):
    """It is under the prefix that all installations share, and has a deadline."""
    old = client.store().task(exact("airflow:folders:old"))
    old.upload("files::source.txt", b"orders")
    client.complete_task(old.id, cleanup_after=9999)
    airflow.trigger("folders", "old", run_after="2026-03-04T00:00:00Z")
    assert found_by(airflow, "old") == ["orders"]
    assert client.get_task(old.id).cleanup.deadline is None

    airflow.call("DELETE", "/dags/folders/dagRuns/old")
    airflow.trigger("folders", "old")
    assert found_by(airflow, "old") == []
    for task_id in (old.id, task_of(client, "folders:old")):
        client.complete_task(task_id, cleanup_after=0)


def waiting_runs(airflow, client, blobs):
    airflow.trigger("export", "Cleared")
    assert airflow.outcome("export", "Cleared") == "success"
    airflow.call("PATCH", "/dags/export", is_paused=True)
    airflow.clear("export", "Cleared", "load")
    cleared, ended = task_of(client, "export:Cleared"), task_of(client, "Fragile")
    deleted = cleared.replace("Cleared", "Deleted")
    client.store().task(deleted).save("x", 1)
    assert client.get_task(cleared).cleanup.deadline is None

    clean_up(airflow.env)
    assert client.get_task(cleared).cleanup.deadline is None
    assert client.get_task(ended).cleanup.deadline is not None
    assert client.get_task(deleted).status == "canceled"
    airflow.call("PATCH", "/dags/export", is_paused=False)
    assert airflow.outcome("export", "Cleared") == "success"
    client.complete_task(cleared, cleanup_after=0)


def a_new_name(airflow, client):
    def keys(kind):
        variables = airflow.call("GET", "/variables")["variables"]
        return [each["key"] for each in variables if each["key"].startswith(f"taskstate.{kind}.")]

    assert len(keys("installation")) == 1
    heartbeats = keys("heartbeat")
    eventually(lambda: not set(keys("heartbeat")) & set(heartbeats[:1]), "the next heartbeat", SLOW, every=1)
    airflow.trigger("folders", "moved")
    assert found_by(airflow, "moved") == []
    clean_up(airflow.env | {"AIRFLOW__TASKSTATE__INSTALLATION": "elsewhere"})
    assert len(keys("installation")) == 2
    airflow.clear("folders", "moved", "look")
    assert airflow.outcome("folders", "moved") == "failed"
    assert "mark.txt is read-only" in airflow.logs()

    name = min(keys("installation"), key=lambda key: key.split(".")[3]).split(".")[2]
    clean_up(airflow.env | {"AIRFLOW__TASKSTATE__INSTALLATION": name}, seconds=9999)
    airflow.clear("folders", "moved", "look")
    assert airflow.outcome("folders", "moved") == "success"
    xcom = airflow.call("GET", "/dags/folders/dagRuns/moved/taskInstances/look/xcomEntries/return_value")
    assert xcom["value"] == ["mark"]


def test_a_tested_run_begins_with_no_files_in_an_installation_and_in_its_copy(tmp_path, taskstate_client):
    def found_in(home, *command):
        (home / "found").write_text("")
        database = {"AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{home}/airflow.db"}
        subprocess.run(command, env=env | database | {"AIRFLOW_HOME": str(home)}, check=True)
        return (home / "found").read_text().splitlines()

    original, copy = tmp_path / "original", tmp_path / "copy"
    original.mkdir()
    env = install(original)
    (program := original / "dags" / "tested.py").write_text(TESTED)
    assert found_in(original, sys.executable, program) == ["first", "second first"] * 2
    shutil.copytree(original, copy, symlinks=True)
    assert found_in(copy, sys.executable, program) == ["first", "second first"] * 2
    assert found_in(original, AIRFLOW, "tasks", "test", "tested", "first", "2026-03-04") == ["first first second"]


def test_the_manual_in_the_rehearsal(tmp_path, rehearsal):
    env = install(tmp_path)
    subprocess.run([AIRFLOW, "dags", "test", "export"], env=env, check=True)
    [task] = rehearsal.tasks(prefix="airflow-~exact~")
    assert_completed(rehearsal, task.task_id, "succeeded")
    state = rehearsal.store().task(task.task_id)
    assert sorted(entry.size for entry in state.list()) == [6, 3_600_000]
    clean_up(env)
    eventually(lambda: not list(state.list()), "the run's state to be gone")
