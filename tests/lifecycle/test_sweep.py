import json

import pytest
from aiohttp import web
from msgspec.structs import replace

from state.lifecycle import sweep, task_cleanup
from state.ports import Write
from tests.support.app import STATE, TASK, ok
from tests.support.loopback import serving


async def test_expiry_and_cleanup_that_fell_due_while_the_app_was_stopped_happen_on_the_next(app, api):
    await api.save_blob("expiring", ttl=10)
    await api.save_blob("part", scope=TASK)
    await api.report("succeeded", 10)
    restarted = app.another()
    await restarted.sweep(after=9)
    assert len(await app.blob_names()) == 2
    await restarted.sweep(after=1)
    assert await app.blob_names() == []


async def test_what_is_left_of_values_is_purged_by_the_sweep_or_by_cosmos(app, api):
    await api.save("expiring", 1, ttl=120)
    await api.save("deleted", 1)
    await api.delete(f"{STATE}/deleted")
    await api.save("lasting", 1)
    await api.save_blob("file", ttl=10)
    if app.emulators:  # which have no TTL of their own
        ttls = {item["fullKey"]: item.get("ttl") for item in app.emulators.items("defaultstatestore")}
        assert ttls == {
            "store": None,
            "state::expiring": 180,
            "state::deleted": 180,
            "state::lasting": None,
            "state::file": None,
        }
    else:
        await app.sweep(after=120)
        assert await app.row_keys() == ["state::lasting"]


async def test_items_that_fail_back_off_and_block_no_others(app, api, monkeypatch):
    monkeypatch.setattr(sweep, "_RECORDS_AT_ONCE", 2)
    for name in "abcde":
        await api.save_blob(name, scope=TASK, ttl=1 if name < "d" else 2)
    store = await app.store()
    corrupt = (await store.records.table.scan("task::job::state::a", limit=1))[0]
    await store.records.table.commit(
        "task::job", [Write(corrupt.row.key, replace(corrupt.row, body=b'{"entry":1}'), corrupt.revision)]
    )
    held = {name for name, key in zip(await app.blob_names(), await app.blob_keys(), strict=True) if key[-1] in "bc"}
    delete = store.blobs.delete

    async def delete_all_but_held(names):
        return await delete(set(names) - held) | (set(names) & held)

    store.blobs.delete = delete_all_but_held
    failures = []
    for wait in (2, 9, 1, 19, 1):
        app.clock.advance(wait)
        failures.append((await app.services.triggers.sweep()).failures)
    assert failures == [3, 0, 3, 0, 3]
    assert len(await app.blob_names()) == 3
    held.clear()
    app.clock.advance(40)
    await app.services.triggers.sweep()
    assert await app.blob_keys() == ["task::job::state::a"]


async def test_a_large_cleanup_resumes_where_its_time_ran_out(app, api, monkeypatch):
    monkeypatch.setattr(task_cleanup, "PAGE_RECORDS", 10)
    items = [{"id": f"k{n:02}", "value": n, "keepAfterTask": n < 15} for n in range(35)]
    await api.post(f"{TASK}/bulk/save", json={"items": items})
    await api.report("succeeded", 0)
    table = (await app.store()).records.table
    scan = table.scan

    async def slow_scan(*arguments, **options):
        app.clock.advance(60)
        return await scan(*arguments, **options)

    table.scan = slow_scan
    progress = []
    for _ in range(4):
        await app.sweep()
        state = ok(await api.get("/tasks/job"))["cleanup"]
        progress.append((state["status"], state["entries"]))
    assert progress == [("running", 0), ("running", 5), ("running", 15), ("done", 20)]
    assert [await api.value(f"k{n:02}", TASK) for n in range(15)] == list(range(15))


async def test_a_kept_value_survives_the_cleanup_of_its_keys_upload(app, api):
    await api.save("result", "kept", TASK, keepAfterTask=True)
    await app.send(await api.begin("result", TASK), b"never completed")
    await api.report("succeeded", 0)
    await app.feed()
    assert (await api.value("result", TASK), await app.blob_names()) == ("kept", [])


@pytest.fixture
async def topic():
    received = []

    async def receive(request):
        assert (request.headers["aeg-sas-key"], request.content_type) == ("key", "application/cloudevents-batch+json")
        received.append((receive.status, json.loads(await request.read())))
        return web.Response(status=receive.status)

    receive.status, receive.received = 200, received
    async with serving(receive) as receive.url:
        yield receive


async def test_lifecycle_events_arrive_at_least_once_and_hold_up_no_cleanup(make_app, topic):
    app = make_app(TASKSTATE_EVENTS_ENDPOINT=f"{topic.url}/api/events", TASKSTATE_EVENTS_KEY="key")
    lost = await app.api.save_blob("lost")
    (name,) = await app.blob_names()
    await (await app.store()).blobs.delete([name])
    await app.api.save_blob("part", scope=TASK)
    topic.status = 503
    await app.api.report("succeeded", 0)
    await app.feed()
    for _ in range(2):
        await app.blob_event(name)
    assert (await app.services.triggers.sweep()).failures == 1
    assert (ok(await app.api.get("/tasks/job"))["cleanup"]["status"], await app.blob_names()) == ("done", [])

    topic.status = 200
    for _ in range(3):
        await app.another().sweep(after=200)
    (_, refused), (_, events) = topic.received
    assert {event["id"] for event in refused} == {event["id"] for event in events}
    assert {event["type"]: (event["specversion"], event["subject"], event["data"]) for event in events} == {
        "taskstate.task.cleanupDone": (
            "1.0",
            "task::job",
            {"taskId": "job", "isolationKey": None, "status": "succeeded", "entries": 1, "blobs": 1},
        ),
        "taskstate.blob.missing": (
            "1.0",
            "DefaultStateStore/state::lost",
            lost["stateReference"] | {"etag": lost["etag"]},
        ),
    }
