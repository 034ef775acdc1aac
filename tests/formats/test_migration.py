"""The migration that lists format 1's tasks and tenants."""

import json
from unittest.mock import patch

import msgspec
import pytest
from msgspec.structs import replace

from state import migrations
from state.migrations import format_2
from state.ports import Row, Write
from taskstate.protocol.errors import Unavailable
from tests.support.app import STORE, ok, problem
from tests.support.paging import listed_tenants, remove, task_keys

TWO_STORES = "stateStores: {Video: {}}"
MIGRATING = (503, "unavailable")


async def write_as_format_1(app, namespace, state_id="a", store="DefaultStateStore", **flags):
    entry = {"etag": "e", "created": 1, "createdBy": "old", "modified": 2, "modifiedBy": "old", "size": 1, **flags}
    key = f"{namespace}::state::{state_id}"
    partition = namespace if "task::" in namespace else key
    row = Row(key, partition, msgspec.json.encode({"entry": entry, "written": 2}), b"1")
    await (await app.store(store)).records.table.commit(partition, [Write(key, row, None)])


async def upgraded(app, stores=None):
    """A new instance, which finds the hub's rows as a version without migrations left them."""
    control = app.services.stores.control
    for found in await control.scan("", limit=1000):
        if found.row.key == "hub" or found.row.key.startswith("store::"):
            fields = {name: value for name, value in json.loads(found.row.body).items() if name != "migration"}
            row = replace(found.row, body=json.dumps(fields).encode())
            await control.commit(row.partition, [Write(row.key, row, found.revision)])
    return app.another(stores)


async def test_a_new_hub_runs_no_migration_and_a_missing_task_queries_no_store(make_app, monkeypatch):
    monkeypatch.setattr(migrations, "STEPS", None)  # which fails any step
    app = make_app(TWO_STORES)
    for number in range(3):
        await app.caller(isolation=f"t{number}").save("a", 1)
    await app.sweep()
    cold = app.another()
    assert len(ok(await cold.caller(isolation="*").get("/tenants"))["items"]) == 3
    with patch.object(cold.services.stores, "open", side_effect=AssertionError):
        assert problem(await cold.api.get("/tasks/absent")) == (404, "not_found")
        assert await task_keys(cold.api) == []


async def test_requests_that_could_miss_something_wait_for_the_migration(app):
    for task_key in ("task::shown", "task::removed", "isolation::acme::task::listed"):
        await write_as_format_1(app, task_key)
    await write_as_format_1(app, "task::kept", keepAfterTask=True)
    await write_as_format_1(app, "task::expired", expiresAt=5)
    ok(await app.api.report("running", task="reported"))
    app = await upgraded(app)
    api, admin, acme = app.api, app.caller(isolation="*"), app.caller(isolation="acme")

    waiting = [await api.get(path) for path in ("/tasks", "/tasks/shown", "/reach")]
    waiting += [await admin.get("/tenants"), await admin.get("/tenants/acme"), await acme.post("/purge")]
    waiting += [await api.delete("/tasks/removed"), await api.post("/tasks/kept/restore", json={"status": "failed"})]
    assert [problem(response) for response in waiting] == [MIGRATING] * 8
    assert ok(await api.get("/tasks/reported"))["status"] == "running"
    assert await api.value("a", f"{STORE}/tasks/shown") == 1

    await app.sweep()
    assert ok(await api.get("/tasks/shown"))["status"] == "created"
    assert problem(await api.post("/tasks/kept/restore", json={"status": "failed"})) == (412, "precondition_failed")
    assert await remove(api, path="/tasks/removed") == (1, 1)
    everyone = ["isolation::acme::task::listed", "task::kept", "task::reported", "task::shown"]
    assert await task_keys(admin, allTenants=True, limit=1) == everyone
    assert await remove(acme, "POST", "/purge") == (1, 1)


@pytest.mark.parametrize("stop_after", range(1, 9))
async def test_another_instance_resumes_it_wherever_it_stopped(app, monkeypatch, stop_after):
    monkeypatch.setattr(format_2, "BATCH", 3)
    sizes = {"isolation::a": 7, "isolation::a0": 1, "task::a-b": 4, "task::a": 1, "task::b": 2, "task::d": 3}
    for namespace, size in sizes.items():
        for number in range(size):
            await write_as_format_1(app, namespace, str(number))
    for number in range(4):  # more than a batch of entries that call for no record, and then one that does
        await write_as_format_1(app, "task::e", str(number), expiresAt=5)
    await write_as_format_1(app, "task::e", "z")
    with patch.object(app.services.stores.tenants, "claim"):
        ok(await app.caller(isolation="bb").report("running"))
    first = await upgraded(app)
    stores, steps = first.services.stores, iter(range(stop_after))
    await stores.ready()
    await migrations.migrate(stores, stores.configs[0], lambda: next(steps, None) is None)

    second = app.another()
    await second.sweep()
    assert await task_keys(first.api) == ["task::a", "task::a-b", "task::b", "task::d", "task::e"]
    assert await listed_tenants(first) == [("a", False), ("a0", False), ("bb", False)]


async def test_a_store_that_is_put_back_is_migrated_then(make_app):
    app = make_app(TWO_STORES)
    await write_as_format_1(app, "isolation::acme::task::film", store="Video")
    without = await upgraded(app, stores="")
    await without.sweep()
    assert await listed_tenants(without) == []

    back = app.another()
    acme = back.caller(isolation="acme")
    assert problem(await acme.get("/tasks")) == MIGRATING
    await back.sweep()
    assert (await task_keys(acme), await listed_tenants(back)) == (["isolation::acme::task::film"], [("acme", False)])


async def test_a_store_that_this_hub_has_never_seen_is_migrated_before_an_export(make_app):
    app = make_app(TWO_STORES)
    await write_as_format_1(app, "task::film", store="Video")
    control = app.services.stores.control
    (found,) = (await control.read("store::video", ["store::video"])).values()
    await control.commit("store::video", [Write("store::video", None, found.revision)])
    other = app.another()
    assert problem(await other.api.get("/reach")) == MIGRATING
    await other.sweep()
    assert await task_keys(other.api) == ["task::film"]


async def test_a_store_that_is_down_holds_up_no_other_stores_migration(make_app):
    app = make_app(TWO_STORES)
    await write_as_format_1(app, "task::shown")
    await write_as_format_1(app, "task::film", store="Video")
    app = await upgraded(app)
    with patch.object((await app.store("Video")).records.table, "scan", side_effect=Unavailable("It is down.")):
        assert (await app.services.triggers.sweep()).failures
    assert ok(await app.api.get("/tasks/shown"))["status"] == "created"
    assert problem(await app.api.get("/tasks")) == MIGRATING
    await app.sweep()
    assert await task_keys(app.api) == ["task::film", "task::shown"]


async def test_an_earlier_task_that_never_started_fails_by_its_delay_counted_from_the_upgrade(app):
    await app.store()
    for name, fields in {"job": {}, "won": {"status": "succeeded"}, "zen": {"failStaleAfter": -1}}.items():
        record = {"status": "created", "created": 1, "modified": 1, "failStaleAfter": 600} | fields
        row = Row(f"task::{name}", f"task::{name}", msgspec.json.encode([2, record]))
        await app.services.stores.control.commit(row.key, [Write(row.key, row, None)])
    app = await upgraded(app)
    for after, status in ((0, "created"), (599, "created"), (1, "failed")):
        await app.sweep(after)
        assert [task["status"] for task in ok(await app.api.get("/tasks"))["items"]] == [status, "succeeded", "created"]
