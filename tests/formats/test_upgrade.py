"""A rollout from each commit that released a format: its real server runs beside this one, on the same storage."""

import os
import subprocess
import sys

import httpx
import pytest

from state.api.auth.tokens import issue_token
from state.ports import FORMAT
from tests.support.app import LARGE, SIGNING_KEY, STATE, STORE, TASK, ok, problem
from tests.support.processes import ROOT, environment, eventually, listening
from tests.support.server import serve

RELEASED = {1: ["88a981b", "state"], 2: ["9f62417", "state", "taskstate"]}
"""The commit that released each format, and its packages."""
FILE = bytes(range(256)) * 1000


@pytest.fixture(scope="session", params=RELEASED)
def old_format(request):
    return request.param


@pytest.fixture(scope="session")
def released(old_format, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "archive", *RELEASED[old_format]], cwd=ROOT, capture_output=True)
    if archive.returncode and not os.environ.get("CI"):
        pytest.skip("the released code is not in this clone's history; `git fetch --unshallow` brings it")
    assert archive.returncode == 0, f"this test needs the repository's history: {archive.stderr}"
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def connect(server, **binding):
    token = issue_token(SIGNING_KEY, name="tester", scopes=["*"], **binding)
    return httpx.Client(base_url=f"{server.url}/api/v1", headers={"authorization": f"Bearer {token}"}, timeout=120)


def listed(api):
    return ok(api.get(STATE, params={"kind": "all", "values": True}))["items"]


def test_its_data_opens_whole_and_it_fails_on_a_new_record_without_rewriting_it(
    old_format, released, backend, tmp_path
):
    settings = {"TASKSTATE_SIGNING_KEYS": SIGNING_KEY} | (backend.settings if backend else {})
    command = [sys.executable, "-m", "state", "serve", "--port", "0"]
    options = {"cwd": tmp_path, "env": environment(PYTHONPATH=str(released), **settings)}
    with listening(command, tmp_path / "old.log", **options) as old_server, connect(old_server) as old:
        ok(
            old.put(
                f"{STATE}/É::Exact", content=b'{"value": [0.10000000000000000001], "tags": {"k": "v"}, "ttl": 9999}'
            )
        )
        ok(old.put(f"{STATE}/large", json={"value": LARGE, "sensitive": True}))
        ok(old.put(f"{TASK}/state/part/blob", content=FILE))
        ok(old.put(f"{TASK}/state/result", json={"value": 1, "keepAfterTask": True}))
        ok(old.put(f"{STORE}/tasks/unreported/state/a", json={"value": 1}))
        ok(old.put("/tasks/job", json={"status": "running", "cleanupStateAfterSeconds": 0}))
        upload = ok(old.post(f"{STATE}/uploading/uploads"))
        assert httpx.put(upload["url"], content=FILE, headers=upload["headers"]).status_code == 201
        with connect(old_server, isolation="Acme") as tenant:
            ok(tenant.put(f"{STATE}/cart", json={"value": "acme's"}))
            tenants_token = tenant.headers
        before = listed(old)

        with serve(tmp_path, settings=settings) as server, connect(server) as new:
            assert [{name: now[name] for name in was} for was, now in zip(before, listed(new), strict=True)] == before
            assert (new.get(f"{TASK}/state/part/blob").content, len(before)) == (FILE, 5)
            assert ok(new.get(f"{STATE}/cart", headers=tenants_token))["value"] == "acme's"
            assert ok(new.post(f"{STATE}/uploading/uploads/{upload['uploadId']}/complete"))["size"] == len(FILE)

            eventually(lambda: new.get("/tasks").is_success, "the migration")
            assert [task["taskId"] for task in ok(new.get("/tasks"))["items"]] == ["job", "unreported"]

            attempt = ok(new.post("/tasks/job/attempts"))["attempt"]
            spelt = ok(new.put(f"{STATE}/MixedCase", json={"value": 1}))
            for response in (
                old.patch(f"{STATE}/mixedcase", json={"ttl": 60}),
                old.put(f"{STATE}/mixedcase", json={"value": 2}),
                old.put("/tasks/job", json={"status": "failed"}),
            ):
                assert problem(response) == (503, "misconfigured")
            assert ok(new.get(f"{STATE}/mixedcase")) == spelt | {"value": 1}

            ok(new.put("/tasks/job", json={"status": "succeeded"}, headers={"x-attempt": str(attempt)}))
            eventually(lambda: ok(new.get("/tasks/job"))["cleanup"]["status"] == "done", "the cleanup")
            assert [entry["stateId"] for entry in ok(new.get(f"{TASK}/state"))["items"]] == ["result"]
            assert server.run("check", "--hashes").returncode == 0

    again = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert again.returncode == 1 and f"stored format {FORMAT}; this version reads {old_format}" in again.stderr


@pytest.mark.parametrize("old_format", [2], indirect=True)
def test_a_redelivery_across_the_upgrade_is_recognised(old_format, released, backend, tmp_path):
    settings = {"TASKSTATE_SIGNING_KEYS": SIGNING_KEY} | (backend.settings if backend else {})
    command = [sys.executable, "-m", "state", "serve", "--port", "0"]
    options = {"cwd": tmp_path, "env": environment(PYTHONPATH=str(released), **settings)}
    source = {"stateStoreName": "DefaultStateStore", "stateId": "source"}

    def deliver(api, tokens):
        answers = []
        for number, token in enumerate(tokens):
            headers = {"authorization": token, "idempotency-key": f"order-{number}"}
            answers += [
                ok(api.patch(f"{STATE}/revenue", json={"increment": 100}, headers=headers))["value"],
                ok(api.post(f"{STATE}/copy/copy", json={"source": source}, headers=headers))["etag"],
                ok(api.post(f"/tasks/job-{number}/attempts", headers=headers))["attempt"],
            ]
        return answers

    with listening(command, tmp_path / "old.log", **options) as old_server, connect(old_server) as old:
        ok(old.put(f"{STATE}/source", json={"value": 1}))
        service = old.headers["authorization"]
        w1, w2, w3 = (
            "Bearer " + ok(old.post("/tokens", json={"name": name, "scopes": ["*"]}))["token"]
            for name in ("w1", "w2", "w3")
        )
        first = deliver(old, [service, w1, w2])
    with serve(tmp_path, settings=settings) as server, connect(server) as new:
        for tokens in ([service, w1, w2], [w1, w2, w3], [w3, service, w1]):
            assert deliver(new, tokens) == first
        assert ok(new.get(f"{STATE}/revenue"))["value"] == 300

        another_service = {"authorization": f"Bearer {issue_token(SIGNING_KEY, name='another')}"}
        headers = another_service | {"idempotency-key": "order-1"}
        assert ok(new.patch(f"{STATE}/revenue", json={"increment": 100}, headers=headers))["value"] == 400
