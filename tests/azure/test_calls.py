"""What each operation costs in Cosmos calls, counted at the wire."""

import asyncio
import json
import re
from contextlib import suppress
from types import SimpleNamespace

import pytest
from aiohttp import web

from state.config import containers
from taskstate import AsyncStateClient, TaskFailed
from tests.support.app import ORIGIN, STATE, STORE, TASK, ok
from tests.support.loopback import serving


@pytest.fixture
def calls(cosmos):
    async def count(work):
        cosmos.sent.clear()
        result = await work
        assert getattr(result, "is_success", True), result.text
        return len(cosmos.sent)

    return count


def items(count, prefix="k"):
    return {"items": [{"id": f"{prefix}{n}", "value": "x" * 100} for n in range(count)]}


async def test_single_keys(api, direct, calls):
    for name in "bcd":
        await direct.api.save(name, 1)
    assert await calls(api.save("a", 1)) == 1, "a new key"
    assert await calls(api.save("a", 2)) == 1, "one just written"
    assert await calls(api.delete(f"{STATE}/a")) == 1
    assert await calls(api.save("a", 3)) == 1, "one just deleted"
    assert await calls(api.get(f"{STATE}/b")) == 1
    assert await calls(api.save("b", 2)) == 1, "one just read"
    assert await calls(api.save("c", 2)) == 3, "one never seen"
    assert await calls(api.delete(f"{STATE}/d")) == 2
    await direct.api.save("b", 3)
    assert await calls(api.delete(f"{STATE}/b")) == 3, "one remembered wrongly"
    assert await calls(api.save_blob("file")) == 3


async def test_task_state_adds_one_read_of_the_task_a_second(app, api, calls):
    await api.report("running")
    assert await calls(api.save("a", 1, TASK)) == 2
    assert [
        await calls(work)
        for work in (api.save("b", 1, TASK), api.get(f"{TASK}/state/a"), api.delete(f"{TASK}/state/a"))
    ] == [1, 1, 1]
    app.clock.advance(1)
    assert await calls(api.get(f"{TASK}/state/b")) == 2


async def test_a_closed_task_is_read_once_for_a_batch_of_its_entries(api, calls):
    await api.post(f"{TASK}/bulk/save", json=items(100, "p::"))
    await api.report("succeeded", 0)
    assert await calls(api.get(f"{TASK}/state")) == 2
    assert await calls(api.post(f"{TASK}/bulk/get", json={"ids": [f"p::{n}" for n in range(100)]})) == 2
    assert await calls(api.post(f"{TASK}/bulk/delete-prefix", json={"prefix": "p::", "dryRun": True})) == 2


async def test_bulk_saves_and_transactions(api, direct, calls):
    assert await calls(api.post(f"{STORE}/bulk/save", json=items(1000, "p::1::k"))) == 10
    await direct.api.save("p::1::k0", "changed")
    operations = [{"op": "save", "id": f"p::1::k{n}", "value": 1} for n in range(99)] + [
        {"op": "check", "id": "p::1::k99"}
    ]
    assert await calls(api.transact(*operations)) == 2


async def test_a_partitions_small_files_share_their_calls(api, calls, blob):
    def files(prefix):
        return {"items": [{"id": f"{prefix}{n}", "file": {"base64": "aGk="}} for n in range(100)]}

    await api.save_blob("earlier")  # the instance opens its container
    blob.sent.clear()
    assert await calls(api.post(f"{STORE}/bulk/save", json=files("p::1::k"))) == 3
    assert len(blob.sent) == 100


async def test_cleaning_up_ten_thousand_entries(app, api, direct, calls):
    for thousand in range(10):
        ok(await direct.api.post(f"{TASK}/bulk/save", json=items(1000, f"k{thousand}-")))
    await api.report("succeeded", 0)
    both_passes = await calls(app.feed()) + await calls(app.sweep(after=120))
    assert ok(await api.get("/tasks/job"))["cleanup"]["entries"] == 10_000
    assert both_passes == 148 and await app.row_keys() == []


async def test_a_cleanup_deletes_blobs_in_batches(app, api, direct, blob):
    for n in range(20):
        await direct.api.save_blob(f"k{n}", scope=TASK)
    await api.report("succeeded", 0)
    blob.sent.clear()
    await app.feed()
    assert ["comp=batch" in request.path for request in blob.sent] == [True]
    assert await app.blob_names() == []


async def test_a_sweep_with_nothing_due(app, api, calls, blob):
    await api.post(f"{TASK}/bulk/save", json=items(1000))
    await api.save_blob("file", ttl=600)
    await api.report("failed", 600)
    await app.sweep()
    await app.sweep()  # the first marked the task's document, maybe in a later second, which moves the bookmark again
    blob.sent.clear()
    assert (await calls(app.sweep()), blob.sent) == (3, [])


async def test_the_index_policy_covers_exactly_what_is_queried(app, api, cosmos, emulators):
    await api.transact({"op": "save", "id": "a", "value": 1}, {"op": "save", "id": "b", "value": 1}, scope=TASK)
    await api.ids(tag="a:b", hasBlob="true", kind="all")
    await api.report("succeeded", 0)
    await api.get("/tasks")
    await app.sweep()
    queried = {}
    for request in cosmos.sent:
        if "x-ms-documentdb-isquery" in request.headers:
            fields = re.findall(r"c\.(\w+)", json.loads(request.body)["query"].partition("WHERE")[2])
            fields += ["pk"] * ("x-ms-documentdb-partitionkey" in request.headers)
            queried.setdefault(request.path.split("/")[4], set()).update(set(fields) - {"id", "_ts"})
    assert queried["defaultstatestore"] == set(containers.table("any").indexed) >= queried["control"]
    assert queried["tasks"] == set(containers.documents("tasks").indexed)
    created = [json.loads(request.body) for request in cosmos.sent if request.path.rstrip("/").endswith("/colls")]
    assert containers.table("defaultstatestore").definition() in created


async def test_only_a_callers_read_is_ever_eventual(app, cosmos):
    api = app.another("stateStores: {DefaultStateStore: {consistency: eventual}}").api

    async def levels(work):
        cosmos.sent.clear()
        ok(await work)
        return {request.headers.get("x-ms-consistency-level") for request in cosmos.sent if "/docs" in request.path}

    await app.api.save("a", 1)
    assert "Eventual" not in await levels(api.patch(f"{STATE}/a", json={"increment": 1}))
    assert "Eventual" not in await levels(api.get(f"{STATE}/a?consistency=strong")) | await levels(app.api.get(STATE))
    assert (
        await levels(api.get(f"{STATE}/a"))
        == await levels(app.api.get(f"{STATE}?consistency=eventual"))
        == {"Eventual"}
    )


async def test_a_task_that_uses_none_of_it_pays_one_call_a_minute(app, api, cosmos):
    cosmos.sent.clear()
    for _ in range(180):
        await api.save("a", 1, TASK)
        app.clock.advance(1)
    task_calls = [request for request in cosmos.sent if "/colls/control/" in request.path and request.writes]
    assert len(task_calls) == 3


async def test_a_heartbeat_is_two_calls_and_wakes_no_trigger(app, api, direct, calls):
    attempt = {"x-attempt": str(ok(await direct.api.post("/tasks/job/attempts"))["attempt"])}
    app.clock.advance(20)
    assert await calls(api.post("/tasks/job/heartbeat", json={"progress": 0.5}, headers=attempt)) == 2
    assert app.instance.feed.take() == []


async def test_an_attempt_a_lock_a_key_and_a_write_id_add_no_call_to_a_write(api, calls):
    attempt = {"x-attempt": str(ok(await api.post("/tasks/job/attempts"))["attempt"])}
    fence = ok(await api.put(f"{TASK}/locks/a", json={"holder": "me"}))["fence"]
    guards = attempt | {"x-lock": "a", "x-fence": str(fence), "idempotency-key": "k"}
    assert await calls(api.patch(f"{TASK}/state/n", json={"increment": 1}, headers=guards)) == 1
    assert await calls(api.put(f"{STATE}/a", json={"value": 1}, headers={"x-write-id": "writer-1.1"})) == 1
    assert await calls(api.transact({"op": "get", "id": "a"}, {"op": "get", "id": "n"}, scope=TASK)) == 2


async def test_a_writer_that_a_record_has_no_room_for_adds_no_call(api, calls):
    def add(writer, number):
        return api.patch(f"{STATE}/n", json={"increment": 1}, headers={"x-write-id": f"writer-{writer}.{number}"})

    for writer in range(8):
        ok(await add(writer, 1))
    assert [await calls(add(8, number)) for number in (1, 2)] == [1, 1]


async def test_the_latest_failure_is_one_query_and_one_read(app, api, direct, calls, cosmos):
    for n in range(20):
        app.clock.advance(1)
        await direct.api.report("failed" if n % 2 else "succeeded", task=f"t{n}")
    await api.get("/tasks")
    assert await calls(api.get("/tasks?status=failed&newestFirst=true&limit=1")) == 2
    assert "TOP 2 " in json.loads(cosmos.sent[0].body)["query"]


async def test_a_subtask_costs_the_same_however_many_there_are(app, api, direct, calls):
    for n in range(20):
        await direct.api.put(f"/tasks/job/subtasks/{n}")
    await api.get("/tasks/job/subtask-summary")
    assert await calls(api.put("/tasks/job/subtasks/new")) == await calls(api.put("/tasks/job/subtasks/next")) == 1
    assert await calls(api.get("/tasks/job/subtask-summary")) == 1
    assert await calls(api.report("canceled")) == await calls(api.report("canceled", task="alone"))


@pytest.fixture
async def client(app):
    """The Python client, and the `requests` that it has sent."""
    requests = []

    async def forward(request):
        requests.append(request)
        answer = await app.anonymous.request(
            request.method, ORIGIN + request.raw_path, headers=request.headers.items(), content=await request.read()
        )
        return web.Response(status=answer.status_code, headers=answer.headers, body=answer.content)

    async with serving(forward) as url, AsyncStateClient(url, app.token()) as client:
        yield SimpleNamespace(task=client.store().task, requests=requests)


async def test_an_empty_running_block_is_five_calls_and_wakes_the_trigger_once(app, client, cosmos):
    async with client.task("earlier").running():  # the instance opens its containers
        pass
    app.instance.feed.take()
    cosmos.sent.clear()
    async with client.task("job").running():
        assert [request.writes for request in cosmos.sent] == [False, True]
        assert app.instance.feed.take() == []
    assert [request.writes for request in cosmos.sent] == [False, True, False, True, True]
    assert app.instance.feed.take() == ["task::job"]


async def test_a_report_to_an_instance_that_knows_the_task_less_well(api, direct, calls):
    async def begin(on, task):
        return {"x-attempt": str(ok(await on.post(f"/tasks/{task}/attempts"))["attempt"])}

    attempt = await begin(direct.api, "unseen")
    assert await calls(api.put("/tasks/unseen", json={"status": "succeeded"}, headers=attempt)) == 4
    attempt = await begin(api, "changed")
    ok(await direct.api.post("/tasks/changed/heartbeat", json={"progress": 0.5}, headers=attempt))
    assert await calls(api.put("/tasks/changed", json={"status": "failed"}, headers=attempt)) == 5
    assert await calls(api.post("/tasks/changed/attempts")) == 6, "a retry"


async def test_a_new_step_is_one_request_and_a_thousand_replay_in_two(client):
    with suppress(TaskFailed):
        async with client.task("job").running() as job:
            await job.step("n0", abs, 0)
            client.requests.clear()
            await job.step("n1", abs, 1)
            assert len(client.requests) == 1
            await job.save_many({f"step::n{n}": n for n in range(2, 1000)})
            raise TaskFailed("to be retried")
    async with client.task("job").running() as job:
        client.requests.clear()
        assert [await job.step(f"n{n}", lambda n: None, n) for n in range(1000)] == list(range(1000))
        assert len(client.requests) == 2


async def test_a_subtasks_empty_block_is_five_calls_too(client, cosmos):
    async with client.task("job").running() as job:
        subtask = await job.subtask("part")
        cosmos.sent.clear()
        async with subtask.running():
            pass
        assert len(cosmos.sent) == 5


async def test_a_page_of_values_reads_one_row_more_than_it_lists(api, direct, cosmos):
    for part in "ab":
        ok(await direct.api.post(f"{TASK}/bulk/save", json=items(400, part)))
    cosmos.sent.clear()
    assert len(ok(await api.get(f"{TASK}/state?values=true&limit=600"))["items"]) == 600
    assert re.findall(rb"TOP (\d+)", b"".join(request.body for request in cosmos.sent)) == [b"250", b"250", b"101"]


async def test_a_bulk_get_reads_a_partitions_batches_at_once(app, api, direct, monkeypatch):
    ok(await direct.api.post(f"{TASK}/bulk/save", json=items(300)))
    table, all_begun = (await app.store()).records.table, asyncio.Barrier(3)
    read = table.read

    async def read_together(*arguments, **options):
        await asyncio.wait_for(all_begun.wait(), 30)
        return await read(*arguments, **options)

    monkeypatch.setattr(table, "read", read_together)
    results = ok(await api.post(f"{TASK}/bulk/get", json={"ids": [f"k{n}" for n in range(300)]}))["results"]
    assert [result["entry"]["stateId"] for result in results] == [f"k{n}" for n in range(300)]


async def test_a_bulk_get_stops_reading_once_its_response_is_full(app, direct, calls):
    api = app.another(settings={"TASKSTATE_BODY_LIMIT_BYTES": "65536"}).api
    ids = [f"p::1::{n}" for n in range(1000)]
    ok(await direct.api.post(f"{STORE}/bulk/save", json={"items": [{"id": one, "value": "x" * 1000} for one in ids]}))
    await api.ids()
    assert await calls(api.post(f"{STORE}/bulk/get", json={"ids": ids})) <= 8, "of ten batches, two at a time"


async def test_a_file_is_read_with_its_entry_in_one_call(api, direct, calls):
    await direct.api.save_blob("file")
    assert await calls(api.get(f"{STATE}/file/download")) == 1
