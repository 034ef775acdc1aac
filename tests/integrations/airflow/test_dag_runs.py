"""A real scheduler, API server and LocalExecutor."""

import json
import os
import secrets
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from taskstate import StateClient, Unavailable, exact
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

CATCH_UP = """
from datetime import timedelta
from taskstate import StateClient
from taskstate.integrations.airflow.listener import complete_ended_runs, reopen_cleared_runs
reopen_cleared_runs(StateClient())
complete_ended_runs(StateClient(), idle=timedelta(0))
"""


class Airflow:
    def __init__(self, home, env, api):
        self.home, self.env, self._api = home, env, api

    def call(self, method, path, **body):
        response = self._api.request(method, path, json=body or None)
        assert response.is_success, response.text
        return response.json()

    def trigger(self, dag_id, run_id):
        self.call("POST", f"/dags/{dag_id}/dagRuns", dag_run_id=run_id, logical_date=None)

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


@pytest.fixture
def airflow(tmp_path, taskstate_server, taskstate_client):
    (tmp_path / "dags").mkdir()
    (tmp_path / "dags" / "export.py").write_text(example("Airflow", 1))
    (tmp_path / "dags" / "fragile.py").write_text(FRAGILE)
    port, (name, value) = free_port(), example("Airflow", 0).removeprefix("export ").strip().split("=")
    other = taskstate_client.create_token(name="connection").token
    env = os.environ | {
        name: value,
        "AIRFLOW_HOME": str(tmp_path),
        "AIRFLOW_CONN_OTHER": json.dumps({"conn_type": "generic", "host": taskstate_server.url, "password": other}),
        "AIRFLOW__TASKSTATE__CLEANUP_AFTER_SECONDS": "9999",
        "AIRFLOW__API__BASE_URL": f"http://127.0.0.1:{port}",
        "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(32),
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": str(SLOW),
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
        "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"http://127.0.0.1:{port}/execution/",
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__CORE__PARALLELISM": "1",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "True",
        "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "120",
        "OTEL_SDK_DISABLED": "true",
        "SCARF_ANALYTICS": "false",
    }
    for command in (["db", "migrate"], ["dags", "reserialize"]):
        subprocess.run([AIRFLOW, *command], env=env, check=True)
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
    for check in (the_manual, a_failure_and_reruns, missed_ends):
        check(airflow, taskstate_client, blobs)
        blobs.assert_gone()


def assert_completed(client, task_id, status):
    task = client.get_task(task_id)
    assert (task.status, (task.cleanup.deadline - task.completed_at).total_seconds()) == (status, 9999)


def the_manual(airflow, client, blobs):
    run_id = "Nightly__2026-03-04T00:00:00+00:00"
    airflow.trigger("export", run_id)
    assert airflow.outcome("export", run_id) == "success"
    xcoms = f"/dags/export/dagRuns/{run_id}/taskInstances/%s/xcomEntries/return_value"
    assert airflow.call("GET", xcoms % "load")["value"] == "400000 orders"
    assert len(json.dumps(airflow.call("GET", xcoms % "extract")["value"])) < 500
    assert sorted(os.path.getsize(path) for path in blobs.files()) == [6, 3_600_000]

    task_id = exact(f"airflow:export:{run_id}")
    assert_completed(client, task_id, "succeeded")
    assert '"level":"warning"' not in airflow.logs()
    client.complete_task(task_id, cleanup_after=0)


def a_failure_and_reruns(airflow, client, blobs):
    def rerun(task):
        airflow.clear(FRAGILE_ID, "run", task)
        return airflow.outcome(FRAGILE_ID, "run")

    airflow.trigger(FRAGILE_ID, "run")
    assert airflow.outcome(FRAGILE_ID, "run") == "failed"
    [task] = client.tasks(prefix="airflow:Fragile~exact~")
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
    assert client.get_task(task.task_id).cleanup.status == "scheduled"
    client.store().delete_prefix(exact("Out"))


def missed_ends(airflow, client, blobs):
    airflow.call("PATCH", "/dags/export", is_paused=True)
    airflow.trigger("export", "Waiting")
    waiting, deleted = exact("airflow:export:Waiting"), "airflow:export:deleted"
    for task_id in (waiting, deleted):
        client.store().task(task_id).save("x", 1)
    airflow.call("PATCH", f"/dags/{FRAGILE_ID}", is_paused=True)
    airflow.clear(FRAGILE_ID, "run", "load")
    [cleared] = client.tasks(prefix="airflow:Fragile~exact~", cleanup="scheduled")
    subprocess.run([sys.executable, "-c", CATCH_UP], env=airflow.env, check=True)
    assert client.get_task(cleared.task_id).cleanup.deadline is None
    assert client.get_task(waiting).cleanup.deadline is None
    assert_completed(client, deleted, "canceled")


def test_an_outage_holds_up_the_scheduler_once(monkeypatch, tmp_path):
    def unreachable(*_):
        asked.append(1)
        raise Unavailable("It is down.")

    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))
    monkeypatch.setenv("TASKSTATE_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("TASKSTATE_TOKEN", "unused")
    monkeypatch.setattr(StateClient, "get_task", unreachable)
    from taskstate.integrations.airflow.listener import Listener

    asked, listener = [], Listener()
    for run_id in "abc":
        listener.on_dag_run_success(SimpleNamespace(dag_id="export", run_id=run_id), "")
    assert asked == [1]
