"""function_app.py, as published, in the real Functions worker, against the emulators."""

import re
from pathlib import Path

import httpx
import pytest

from state import console
from state.api.app import ENDPOINTS
from state.deploy.names import PYTHON_VERSION
from taskstate.protocol.deployment import CONSOLE_PATH
from tests.support.app import SIGNING_KEY, STATE, TASK, ok, problem

TIMER = {"IsPastDue": False, "ScheduleStatus": None, "Schedule": {}}


def blob_names(emulators):
    with emulators.blob_service() as service:
        return [blob.name for blob in service.get_container_client("defaultstatestore").list_blobs()]


def event(schema, subject, kind="BlobCreated"):
    common = {"id": "1", "subject": subject, "data": {}}
    if schema == "CloudEvents":
        return common | {
            "specversion": "1.0",
            "source": "/account",
            "type": f"Microsoft.Storage.{kind}",
            "time": "2026-01-01T00:00:00Z",
        }
    return common | {
        "topic": "/account",
        "eventType": f"Microsoft.Storage.{kind}",
        "eventTime": "2026-01-01T00:00:00Z",
        "dataVersion": "",
    }


def test_the_published_files_index_with_no_settings_and_load_no_sdk(start_worker, published):
    assert {path.name for path in published.iterdir()} - {"__pycache__"} == {
        "function_app.py",
        "host.json",
        "packages",
        "requirements.txt",
        "state",
        "taskstate",
    }
    worker = start_worker()
    assert worker.python == PYTHON_VERSION, "what is tested is what is deployed"
    kinds = {name: binding["type"] for name, binding in worker.functions.items()}
    assert kinds == dict.fromkeys(["api", "console"], "httpTrigger") | {
        "task_changed": "cosmosDBTrigger",
        "blob_changed": "eventGridTrigger",
        "sweep": "timerTrigger",
    }
    feed = worker.functions["task_changed"]
    assert (feed["connection"], feed["containerName"], len(feed["retryPauses"])) == ("TASKSTATE_COSMOS", "tasks", 4)
    assert not {"azure.cosmos", "azure.storage.blob", "azure.identity", "aiohttp", "sqlite3"} & set(worker.modules)

    for endpoint in ENDPOINTS:  # each reaches a function, and none falls back to SQLite
        response = worker.api.request(endpoint.method, re.sub("{.*?}", "x", endpoint.path))
        assert problem(response) == (503, "misconfigured") and "TASKSTATE_COSMOS" in response.text
    assert "TASKSTATE_COSMOS" in worker.trigger("sweep", TIMER)["failed"]


def test_a_bad_store_configuration_fails_health_and_is_named_only_in_the_log(start_worker):
    worker = start_worker(TASKSTATE_STORES='{"stateStores": {"Payroll": {"scopes": "Clerk"}}}')
    health = worker.api.get("/health")
    assert problem(health) == (503, "misconfigured") and "Payroll" not in health.text
    assert "Payroll: scopes" in worker.log.read_text()


def test_values_need_no_blob_storage_and_health_still_tries_it(start_worker, emulators):
    worker = start_worker(**emulators.settings | {"TASKSTATE_BLOB": "nonsense"}, TASKSTATE_SIGNING_KEYS=SIGNING_KEY)
    ok(worker.api.put(f"{STATE}/a", json={"value": 1}))
    assert ok(worker.api.get(f"{STATE}/a"))["value"] == 1
    refused = worker.api.put(f"{STATE}/b/blob", content=b"x")
    assert problem(refused) == (503, "misconfigured") and "TASKSTATE_BLOB" in refused.text
    assert problem(worker.api.get("/health")) == (503, "misconfigured")


def test_the_feed_trigger_cleans_up_a_completed_task_past_malformed_documents(worker, emulators):
    ok(worker.api.put(f"{TASK}/state/progress", json={"value": 636341866924868914}))
    ok(worker.api.put(f"{TASK}/state/part/blob", content=b"\xff\x00"))
    ok(worker.api.put(f"{TASK}/state/result/blob?keepAfterTask=true", content=b"\xff\x01"))
    assert ok(worker.api.get(f"{TASK}/state/progress"))["value"] == 636341866924868914
    ok(worker.api.put("/tasks/job", json={"status": "succeeded", "cleanupStateAfterSeconds": 0}))
    emulators.upsert("tasks", {"id": "task::odd", "status": 7})
    assert len(blob_names(emulators)) == 2

    assert (
        worker.trigger("task_changed", [None, {"no": "id"}, {"id": "x/y"}, {"id": "task::odd"}, {"id": "task::job"}])
        == {}
    )
    assert len(blob_names(emulators)) == 1
    assert ok(worker.api.get("/tasks/job"))["cleanup"]["status"] == "done"
    assert worker.api.get(f"{TASK}/state/result/blob", headers={"range": "bytes=1-"}).content == b"\x01"
    assert all(reason in worker.log.read_text() for reason in ("it has no id", "Expected `str`, got `int`", "x/y"))


@pytest.mark.parametrize("schema", ["Event Grid", "CloudEvents"])
def test_the_event_trigger_completes_an_upload_and_notices_a_deletion(worker, emulators, schema):
    ticket = ok(worker.api.post(f"{STATE}/é/uploads", json={"autoComplete": True}))
    httpx.put(ticket["url"], content=b"arrived", headers=ticket["headers"]).raise_for_status()
    (name,) = blob_names(emulators)
    subject = f"/blobServices/default/containers/defaultstatestore/blobs/{name}"
    for unrelated in (None, "/queues/q", subject.replace("defaultstatestore", "other"), subject + "x"):
        assert worker.trigger("blob_changed", event(schema, unrelated)) == {}
    assert worker.api.get(f"{STATE}/é").status_code == 404

    assert worker.trigger("blob_changed", event(schema, subject)) == {}
    assert ok(worker.api.get(f"{STATE}/é"))["size"] == 7
    with emulators.blob_service() as service:
        blob = service.get_blob_client("defaultstatestore", name)
        assert blob.get_blob_properties().metadata == {"store": "DefaultStateStore", "key": "state::%C3%A9"}
        blob.delete_blob()
    assert worker.trigger("blob_changed", event(schema, subject, "BlobDeleted")) == {}
    assert ok(worker.api.get(f"{STATE}/é"))["blobMissing"] is True
    log = worker.log.read_text()
    assert "its subject names no blob" in log and "sig=" not in log and worker.token not in log


def test_the_timer_takes_a_report_that_the_feed_lost(worker, emulators):
    ok(worker.api.put(f"{TASK}/state/part/blob", content=b"x"))
    emulators.upsert("tasks", {"id": "task::job", "status": "succeeded", "cleanupStateAfterSeconds": 0})
    assert worker.trigger("sweep", TIMER) == {}
    assert blob_names(emulators) == []


def test_the_console_is_served_and_a_wait_runs_its_course(start_worker, emulators):
    worker = start_worker(**emulators.settings, TASKSTATE_SIGNING_KEYS=SIGNING_KEY, TASKSTATE_MAX_WAITERS="1")
    static = Path(console.__file__).with_name("static")
    for file in (file for file in static.rglob("*") if file.suffix in (".html", ".js", ".css", ".svg")):
        assert worker.api.get(f"https://app.test{CONSOLE_PATH}{file.relative_to(static)}").content == file.read_bytes()
    assert worker.api.get(f"https://app.test{CONSOLE_PATH}").headers["content-type"].startswith("text/html")
    waited = worker.api.get(f"{STATE}/absent?wait=0.2")
    assert problem(waited) == (404, "not_found") and "retry-after" not in waited.headers


def test_dependencies_that_were_installed_beforehand_are_published_and_local_data_is_not(shipped, tmp_path):
    names = [".python_packages/lib/site-packages/msgspec/__init__.py", ".taskstate/signing.key", "local.settings.json"]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert shipped(tmp_path) == names[:1]
