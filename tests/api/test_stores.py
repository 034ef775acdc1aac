from unittest.mock import patch

import pytest

from state.service.entries import usage
from taskstate.protocol.errors import Misconfigured
from tests.support.app import STORE, TASK, ok, problem
from tests.support.interference import unreachable

STORES = """
stateStores:
  Carts: {}
  Video:
    environment: [{name: accountName, value: media}, {name: containerName, value: film}]
    scopes: [Tester]
"""
NAMES = ["DefaultStateStore", "Carts", "Video"]


async def fill(app):
    for name in NAMES:
        await app.api.save_blob("part", name.encode(), f"/stores/{name}/tasks/job")


async def test_stores_are_apart_and_a_tasks_cleanup_covers_them_all(make_app):
    app = make_app(STORES)
    await fill(app)
    assert [(await app.api.get(f"/stores/{name}/tasks/job/state/part/blob")).text for name in NAMES] == NAMES
    await app.api.report("succeeded", 0)
    await app.feed()
    assert [await app.blob_names(name) for name in NAMES] == [[], [], []]
    for api, seen in ((app.api, NAMES), (app.caller(name="stranger"), NAMES[:2])):
        assert [store["name"] for store in ok(await api.get("/stores"))["items"]] == seen
        assert list(ok(await api.get("/tasks/job"))["cleanup"]["stores"]) == seen


async def test_an_unreachable_store_holds_up_no_other_and_is_cleaned_when_it_is_back(make_app):
    app = make_app(STORES)
    await fill(app)
    await app.api.save_blob("expiring", ttl=1)
    with unreachable((await app.store("Carts")).records.table, "scan", "due", "read"):
        await app.api.report("succeeded", 0)
        await app.feed()
        app.clock.advance(1)
        assert (await app.services.triggers.sweep()).failures == 1
        task = ok(await app.api.get("/tasks/job"))
    assert (task["cleanup"]["status"], task["lastError"]) == ("running", "Carts: It is down.")
    assert [len(await app.blob_names(name)) for name in NAMES] == [0, 1, 0]
    await app.sweep(after=10)
    task = ok(await app.api.get("/tasks/job"))
    assert (task["cleanup"]["status"], task["cleanup"]["blobs"], task["lastError"]) == ("done", 3, None)


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ("Carts: {partitionDepth: 1}", "partitionDepth must stay unset"),
        ("Carts: {environment: [{name: containerName, value: baskets}]}", "cannot move"),
        (
            "Carts: {environment: [{name: accountName, value: media}, {name: containerName, value: other}]}",
            "cannot move",
        ),
        ("Baskets: {environment: [{name: containerName, value: carts}]}", "data of the store carts"),
    ],
)
async def test_a_store_with_data_refuses_settings_that_would_hide_it(make_app, changed, cause):
    app = make_app(STORES)
    await app.api.save("a", 1, "/stores/Carts")
    changed_app = app.another(f"stateStores: {{{changed}}}")
    with pytest.raises(Misconfigured, match=cause):
        await changed_app.instance.open()
    health = await changed_app.anonymous.get("/health")
    assert problem(health) == (503, "misconfigured") and "carts" not in health.text.lower()
    assert await app.another().api.value("a", "/stores/Carts") == 1


async def test_an_empty_store_may_change_and_one_taken_out_keeps_its_data(make_app):
    app = make_app(STORES)
    await app.instance.open()
    await app.api.save("a", 1, "/stores/Video")
    changed = app.another("stateStores: {Carts: {partitionDepth: 1, environment: [{name: containerName, value: new}]}}")
    await changed.instance.open()
    await changed.sweep(after=1000)
    assert problem(await changed.api.get("/stores/Video/state/a")) == (404, "store_not_found")
    assert await app.another().api.value("a", "/stores/Video") == 1
    assert ok(await changed.anonymous.get("/health")) == {"status": "ok"}


async def test_a_store_that_was_out_during_a_cleanup_is_cleaned_later_and_nothing_comes_back(make_app):
    app = make_app(STORES)
    await fill(app)
    without = app.another("")
    await without.api.report("succeeded", 0)
    for wait in (0, 200, 31 * 86400, 0):
        await without.sweep(after=wait)
    assert ok(await app.api.get("/tasks/job"))["cleanup"]["stores"]["Video"]["done"] is False
    for wait in (0, 31 * 86400, 0):
        await app.sweep(after=wait)
        assert await app.api.ids("/stores/Video/tasks/job") == []
    assert (await app.blob_names("Video"), (await app.api.get("/tasks/job")).status_code) == ([], 404)


async def test_usage_goes_on_past_the_stores_own_record(app, monkeypatch):
    monkeypatch.setattr(usage, "_PAGE_RECORDS", 2)
    await app.api.save("a", 1)
    api = app.caller(isolation="*")
    cursor = ok(await api.get(f"{STORE}/usage"))["cursor"]
    assert ok(await api.get(f"{STORE}/usage", params={"cursor": cursor})) == {"items": [], "cursor": None}


async def test_usage_reads_the_tasks_under_one_root_together(app, api):
    for number in range(5):
        ok(await api.put(f"/tasks/job/subtasks/{number}"))
        await api.save("a", 1, f"{TASK}::subtask::{number}")
    await api.report("failed", task="job::subtask::3")
    table = (await app.store()).tasks.records.table
    with patch.object(table, "read", wraps=table.read) as read:
        statuses = [row["taskStatus"] for row in ok(await api.get(f"{STORE}/usage"))["items"]]
    assert statuses == ["created", "created", "created", "failed", "created"]
    assert [len(call.args[1]) for call in read.call_args_list if call.args[0] == "task::job"] == [5]


async def test_usage_says_what_is_stored_and_why(app, api):
    await api.save("forever", "abc")
    await api.save("soon", 1, ttl=100)
    await api.save("over", 12, ttl=1)
    await api.save_blob("file", b"old", TASK)
    await api.save_blob("file", b"newer", TASK)
    await api.report("running")
    await app.caller(isolation="acme").save("a", 1, TASK)
    await app.caller(isolation="acme").report("failed", 60)
    app.clock.advance(1)

    async def totals(caller):
        columns = ("expiring", "neverExpiring", "awaitingDeletion")
        return [
            (row["isolationKey"], row["taskId"], row["taskStatus"], *(tuple(row[name].values()) for name in columns))
            for row in ok(await caller.get(f"{STORE}/usage"))["items"]
        ]

    own = [(None, None, None, (1, 1), (1, 5), (1, 2)), (None, "job", "running", (0, 0), (1, 5), (0, 3))]
    acme = [("acme", "job", "failed", (1, 1), (0, 0), (0, 0))]
    assert (await totals(api), await totals(app.caller(isolation="acme"))) == (own, acme)
    assert await totals(app.caller(isolation="*")) == acme + own
