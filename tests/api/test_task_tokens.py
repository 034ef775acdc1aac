"""What a task's token reaches beside its own task: ancestors, descendants, and what `read` names."""

import pytest

from tests.api.test_attempts import SUPERSEDED, begin
from tests.api.test_subtasks import DEEP, A, B, make, scope
from tests.support.app import STATE, STORE, TASK, ok, problem

FORBIDDEN = (403, "forbidden")
STORES = "stateStores: {Other: {}}"


async def minted(app, parent=None, **fields):
    return app.with_token(ok(await (parent or app.api).post("/tokens", json={"scopes": ["*"], **fields}))["token"])


def reference(entry):
    return entry["stateReference"]


async def test_it_reads_its_ancestors_and_has_its_scopes_below(app, api):
    await make(api, A, B, DEEP)
    for task_id in ("job", B):
        await api.save_blob("input", scope=scope(task_id))
    worker = await minted(app, taskId=A)

    assert (await worker.get(f"{TASK}/state/input/blob")).content == b"bytes"
    assert await worker.ids(TASK) == ["input"] and ok(await worker.get("/tasks/job"))["subtasks"]["created"] == 2
    ok(await worker.post(f"{scope(A)}/state/mine/copy", json={"source": {"stateId": "input", "taskId": "job"}}))
    ok(await worker.transact({"op": "get", "id": "input"}, scope=TASK))
    await worker.save("x", 1, scope(DEEP))
    assert len(ok(await worker.get(f"{scope(A)}/state", params={"kind": "all"}))["items"]) == 2
    ok(await worker.report("succeeded", task=DEEP))

    for request in (
        worker.put(f"{TASK}/state/input", json={"value": 1}),
        worker.delete(f"{TASK}/state/input"),
        worker.transact({"op": "delete", "id": "input"}, scope=TASK),
        worker.put(f"{TASK}/locks/a", json={"holder": "me"}),
        worker.report("canceled"),
        worker.delete("/tasks/job"),
        worker.put("/tasks/job/subtasks/c"),
        worker.get("/tasks/job/subtasks"),
        worker.get(f"{TASK}/state", params={"kind": "all"}),
        worker.get(f"{scope(B)}/state/input"),
        worker.get(f"/tasks/{B}"),
        worker.post(f"{scope(A)}/state/x/copy", json={"source": {"stateId": "input", "taskId": B}}),
        worker.post("/tokens", json={"taskId": "job"}),
        worker.get(f"{STORE}/tasks/job::subtask::ab/state"),
    ):
        assert problem(await request) == FORBIDDEN


async def test_a_token_that_is_bound_to_an_attempt_touches_a_subtask_only_while_that_runs(app, api):
    bound = await minted(app, taskId="job", attempt=(await begin(app)).number)
    await make(bound, A)
    await bound.save("x", 1, scope(A))
    attempt = ok(await bound.post(f"/tasks/{A}/attempts"))["attempt"]
    assert problem(await bound.post("/tokens", json={"taskId": A})) == FORBIDDEN
    child = await minted(app, bound, taskId=A, attempt=attempt)
    assert await child.ids(TASK) == []

    await begin(app)
    for request in (
        bound.put(f"{scope(A)}/state/x", json={"value": 2}, headers={"x-guard": f"{attempt}@{A}"}),
        bound.put(f"{scope(A)}/state/x", json={"value": 2}),
        bound.post(f"/tasks/{A}/attempts"),
        bound.report("canceled", task=A),
        bound.delete(f"/tasks/{A}"),
        bound.put(f"/tasks/{A}/subtasks/deep"),
    ):
        assert problem(await request) == SUPERSEDED
    assert await bound.value("x", scope(A)) == 1
    await child.save("x", 3, scope(A))


@pytest.fixture
async def granted(make_app):
    app = make_app(STORES)
    for state_id in ("config", "config::a", "config2", "secret"):
        await app.api.save(state_id, 1)
    file = await app.api.save_blob("model", scope=f"{STORE}/tasks/training")
    await app.api.save("model", 1, "/stores/Other/tasks/training")
    return app, await minted(app, taskId="job", read=["Config", reference(file)]), file


async def test_read_adds_prefixes_by_whole_segments_and_single_entries(granted):
    _, worker, file = granted
    assert [await worker.value(name) for name in ("config", "config::a")] == [1, 1]
    assert await worker.ids(prefix="config::") == ["config::a"]
    ok(await worker.post(f"{STORE}/bulk/get", json={"ids": ["config", "config::a"]}))
    assert (await worker.get(f"{STORE}/references/{file['id']}/blob")).content == b"bytes"
    assert ok(await worker.get("/tokens/self"))["read"] == [
        "config",
        reference(file) | {"stateStoreName": "defaultstatestore"},
    ]

    for request in (
        worker.get(f"{STATE}/config2"),
        worker.get(STATE),
        worker.get(STATE, params={"prefix": "config"}),
        worker.get(STATE, params={"prefix": "config::", "kind": "all"}),
        worker.get(f"{STORE}/children"),
        worker.get(f"{STORE}/locks"),
        worker.get(f"{STORE}/usage"),
        worker.post(f"{STORE}/bulk/get", json={"ids": ["config", "secret"]}),
        worker.transact({"op": "get", "id": "secret"}),
        worker.put(f"{STATE}/config", json={"value": 2}),
        worker.delete(f"{STATE}/config::a"),
        worker.get(f"{STORE}/tasks/training/state"),
        worker.get(f"{STORE}/tasks/other/state/config::a"),
        worker.get(f"/stores/Other/references/{file['id']}"),
        worker.get("/tasks/training"),
    ):
        assert problem(await request) == FORBIDDEN


async def test_a_minted_token_reads_no_more_than_its_parent(granted):
    app, worker, file = granted
    assert await (await minted(app, worker)).value("config") == 1
    narrower = await minted(app, worker, read=["config::", reference(file)])
    assert problem(await narrower.get(f"{STATE}/config")) == FORBIDDEN
    for read in (["secret"], ["config"], [reference(file) | {"stateStoreName": "Other"}]):
        assert problem(await narrower.post("/tokens", json={"read": read})) == FORBIDDEN

    tenant = app.caller(isolation="acme")
    assert problem(await tenant.post("/tokens", json={"taskId": "job", "read": [reference(file)]})) == FORBIDDEN
    for body in ({"read": ["config"]}, {"taskId": "job", "read": [""]}, {"taskId": "job", "read": ["x" * 500] * 16}):
        assert problem(await app.api.post("/tokens", json=body)) == (400, "invalid_request")
