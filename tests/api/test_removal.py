"""Removing a task or a tenant, and restoring a task."""

import sqlite3
from contextlib import closing
from unittest.mock import patch

import pytest

from state.lifecycle import removal
from state.model import times
from taskstate.protocol.errors import Misconfigured, StateError, Unavailable
from tests.support.app import ABSENT, LARGE, STORE, TASK, ok, problem
from tests.support.interference import held_back
from tests.support.paging import remove, task_keys

TWO_STORES = "stateStores: {Video: {}}"
HOUR, IN_FLIGHT, RETENTION = 3600, times.IN_FLIGHT / 1000, times.TASK_RETENTION / 1000
VIDEO = "/stores/Video/tasks/job"


async def control_keys(app):
    rows = await app.services.stores.control.scan("", limit=1000)
    return [found.row.key for found in rows if "task::" in found.row.key or "acme" in found.row.key]


async def sweep_to_the_end(app):
    for after in (IN_FLIGHT, 0, 3 * HOUR, 0):
        await app.sweep(after)


async def test_a_removed_task_leaves_nothing_in_any_store(make_app):
    app = make_app(TWO_STORES)
    api = app.api
    attempt = {"x-attempt": str(ok(await api.post("/tasks/job/attempts"))["attempt"])}
    await api.save("page", 1, TASK)
    await api.save("result", LARGE, TASK, keepAfterTask=True)
    await api.save_blob("film", b"first", VIDEO, keepAfterTask=True)
    await api.save_blob("film", b"second", VIDEO)
    await app.send(await api.begin("late", VIDEO, keepAfterTask=True), b"bytes")
    ok(await api.put(f"{TASK}/locks/l", json={"holder": "h"}))
    count = {"increment": 1, "keepAfterTask": True}
    ok(await api.patch(f"{TASK}/state/n", json=count, headers={"idempotency-key": "k"}))
    await api.save("a", 1, f"{STORE}/tasks/job-2")
    await api.save("job", 2)

    counted = ok(await api.delete("/tasks/job?dryRun=true"))
    assert (counted["tasks"], counted["entries"], counted["stores"]["Video"]) == (1, 4, {"entries": 1, "bytes": 6})
    assert await remove(api) == (1, 4)
    assert problem(await api.get("/tasks/job")) == (404, "not_found")
    assert await task_keys(api) == ["task::job-2"]
    assert await api.ids(TASK) == await api.ids(VIDEO) == ok(await api.get(f"{TASK}/locks"))["items"] == []
    assert await app.blob_names() == await app.blob_names("Video") == []
    assert problem(await api.post("/tasks/job/heartbeat", headers=attempt)) == (409, "superseded")
    assert await remove(api) == (0, 0)

    await app.sweep(IN_FLIGHT - 1)
    assert "task::job" in await control_keys(app)
    await sweep_to_the_end(app)
    assert await control_keys(app) == ["task::job-2"]
    assert await app.services.stores.tasks.reports.documents.read("task::job") is None
    assert (await app.row_keys(), await app.row_keys("Video")) == (["state::job", "task::job-2::state::a"], [])


@pytest.mark.parametrize(("method", "path", "more"), [("DELETE", "/tasks/job", 0), ("POST", "/purge", 7)])
@pytest.mark.parametrize(("scopes", "size"), [(["sensitive:read", "state:read"], 15), (["state:read"], 10), ([], 0)])
async def test_a_removal_reports_the_bytes_that_its_dry_run_does(app, monkeypatch, method, path, more, scopes, size):
    monkeypatch.setattr("state.lifecycle.task_cleanup.PAGE_RECORDS", 2)
    api, remover = app.caller(isolation="acme"), app.caller("state:delete", "tasks:write", *scopes, isolation="acme")
    await api.save("page", 1234, TASK)
    await api.save_blob("film", b"second", TASK, keepAfterTask=True)
    await api.save_blob("secret", b"bytes", TASK, sensitive=True)
    await api.save_blob("generic", b"generic")
    counted, real = [ok(await remover.request(method, path, params={"dryRun": dry})) for dry in (True, False)]
    assert real == counted | {"version": None} and real["stores"]["DefaultStateStore"]["bytes"] == (
        size and size + more
    )


async def test_the_last_pass_takes_a_write_in_flight_and_spares_a_new_task_of_the_same_id(app, api):
    slow = app.another()
    await slow.api.save("page", 1, TASK)
    land = await held_back(await slow.store(), slow.api.save("old", 1, TASK, keepAfterTask=True))
    await remove(api)
    await land()

    assert problem(await api.put(f"{TASK}/state/new", json={"value": 2})) == (409, "cleanup_in_progress")
    assert problem(await api.report("running")) == (409, "cleanup_in_progress")
    app.clock.advance(times.REOPEN_DELAY / 1000)
    await api.save("new", 2, f"{STORE}/tasks/JOB", keepAfterTask=True)
    await api.save("page", 3, TASK)
    task = ok(await api.get("/tasks/job"))
    assert (task["status"], task["spelling"], task["cleanup"]["status"]) == ("created", "JOB", "none")
    await sweep_to_the_end(app)
    assert [await api.value(name, TASK) for name in ("old", "new", "page")] == [ABSENT, 2, 3]


async def test_a_new_task_never_reads_a_kept_write_that_landed_after_the_removal(app, api):
    slow, count = app.another(), {"json": {"increment": 1, "keepAfterTask": True}, "headers": {"idempotency-key": "k"}}
    await slow.api.save("page", 1, TASK)
    land_count = await held_back(await slow.store(), slow.api.patch(f"{TASK}/state/n", **count))
    land_upload = await held_back(await slow.store(), slow.api.begin("film", TASK, keepAfterTask=True))
    await remove(api)
    first, ticket = ok(await land_count()), await land_upload()
    await app.send(ticket, b"bytes")
    assert await api.value("n", TASK) == ABSENT

    app.clock.advance(times.REOPEN_DELAY / 1000)
    ok(await api.report("running"))
    assert (await api.value("n", TASK), await api.ids(TASK), await api.ids(kind="task")) == (ABSENT, [], [])
    assert problem(await api.complete("film", ticket, TASK)) == (409, "task_closed")
    again = ok(await api.patch(f"{TASK}/state/n", **count))
    assert again["value"] == 1 and again["etag"] != first["etag"]
    await sweep_to_the_end(app)
    assert await api.ids(TASK) == ["n"]


async def test_a_purge_takes_a_forgotten_tasks_kept_entries_although_its_id_is_reused_meanwhile(app):
    api, tasks_first = app.caller(isolation="acme"), removal.Removal._tasks
    await api.save("old", 1, TASK, keepAfterTask=True)
    ok(await api.report("succeeded", 0))
    for after in (0, IN_FLIGHT, RETENTION):
        await app.sweep(after)

    async def then_reuse(*arguments):
        last = await tasks_first(*arguments)
        app.clock.advance(times.REOPEN_DELAY / 1000)
        await api.save("new", 2, TASK, keepAfterTask=True)
        ok(await api.put(f"{TASK}/locks/l", json={"holder": "h"}))
        return last

    with patch.object(removal.Removal, "_tasks", then_reuse):
        assert await remove(api, "POST", "/purge") == (0, 1)
    assert await api.ids(TASK) == ["new"] and ok(await api.get(f"{TASK}/locks/l"))


async def test_the_sweep_finishes_a_removal_that_a_store_held_up(make_app):
    app = make_app(TWO_STORES)
    await app.api.save_blob("film", scope=VIDEO, keepAfterTask=True)
    blobs = (await app.store("Video")).blobs

    async def down(_):
        raise Unavailable("Blob storage is down.")

    blobs.delete = down
    assert problem(await app.api.delete("/tasks/job")) == (503, "unavailable")
    await app.orchestrate("task::job", status="running")
    app.clock.advance(HOUR)
    task = ok(await app.api.get("/tasks/job"))
    assert (task["cleanup"]["status"], task["lastError"]) == ("running", "Video: Blob storage is down.")
    assert problem(await app.api.post("/tasks/job/attempts")) == (409, "cleanup_in_progress")
    del blobs.delete
    await sweep_to_the_end(app)
    assert await app.blob_names("Video") == await app.row_keys("Video") == []
    assert ok(await app.api.get("/tasks/job"))["status"] == "running"  # the orchestrator's report had its turn


async def test_a_record_outlasts_a_store_that_is_out_of_the_configuration(make_app):
    app = make_app(TWO_STORES)
    await app.api.save("result", 1, VIDEO, keepAfterTask=True)
    without = app.another("")
    await remove(without.api)
    await sweep_to_the_end(without)
    assert await control_keys(app) == ["task::job"]
    await app.sweep(RETENTION)
    await sweep_to_the_end(app)
    assert await control_keys(app) == await app.row_keys("Video") == []


@pytest.mark.parametrize("in_small_steps", [False, True])
async def test_a_purge_takes_one_tenant_whole(make_app, monkeypatch, in_small_steps):
    if in_small_steps:
        monkeypatch.setattr(removal, "_TIME_ALLOWED", 0)
        monkeypatch.setattr(removal, "_TASKS_IN_A_PAGE", 1)
        monkeypatch.setattr(removal, "PAGE_RECORDS", 2)
    app = make_app(TWO_STORES)
    acme, neighbour = app.caller(isolation="Acme"), app.caller(isolation="acme-2")
    await acme.save("result", 1, f"{STORE}/tasks/forgotten", keepAfterTask=True)
    ok(await acme.report("succeeded", 0, task="forgotten"))
    for after in (0, IN_FLIGHT, RETENTION):
        await app.sweep(after)
    await acme.save("a", 1, f"{STORE}/tasks/unreported")
    ok(await acme.report("running", task="empty"))
    await acme.save_blob("film", scope=VIDEO, keepAfterTask=True)
    await acme.save_blob("logo", scope="/stores/Video")
    await app.send(await acme.begin("late"), b"bytes")
    for number in range(3):
        ok(await acme.patch(f"{STORE}/state/n::{number}", json={"increment": 1}, headers={"idempotency-key": "k"}))
    await neighbour.save("a", 1)
    await app.api.save("a", 1)

    assert problem(await app.api.post("/purge")) == (400, "invalid_request")
    assert problem(await app.caller(isolation="ACME").post("/purge")) == (409, "isolation_key_conflict")
    assert await remove(app.caller(isolation="acme-typo"), "POST", "/purge", dryRun=True) == (0, 0)
    assert await remove(acme, "POST", "/purge", dryRun=True) == await remove(acme, "POST", "/purge") == (3, 7)
    assert await acme.ids(kind="all") == await acme.ids("/stores/Video", kind="all") == await task_keys(acme) == []
    await app.feed()
    await sweep_to_the_end(app)
    assert await app.row_keys() == ["isolation::acme-2::state::a", "state::a"]
    assert await app.row_keys("Video") == await app.blob_names() == await app.blob_names("Video") == []
    assert await control_keys(app) == ["tenant::acme-2"]


async def test_a_purge_is_refused_while_a_store_with_the_tenants_entries_is_out_of_the_configuration(make_app):
    app = make_app(TWO_STORES)
    await app.caller(isolation="Acme").save("card", 1, "/stores/Video")
    await app.caller(isolation="Other").save("card", 1)
    without = app.another(stores="")
    refused = await without.caller(isolation="Acme").post("/purge")
    assert problem(refused) == (403, "forbidden") and "'video'" in refused.text
    assert await remove(without.caller(isolation="Other"), "POST", "/purge") == (0, 1)
    assert await remove(app.caller(isolation="Acme"), "POST", "/purge") == (0, 1)


async def test_a_store_whose_account_has_gone_holds_up_no_purge(make_app):
    app = make_app(TWO_STORES)
    await app.store("Video")
    without = app.another(stores="")
    await without.caller(isolation="Acme").save("card", 1)
    with patch.object(without.services.stores, "_account", side_effect=Misconfigured("It has no settings.")):
        assert await remove(without.caller(isolation="Acme"), "POST", "/purge") == (0, 1)


async def test_a_purge_does_not_create_a_retired_stores_container_again(make_app):
    app = make_app(TWO_STORES)
    await app.store("Video")
    if app.emulators:
        app.emulators.delete_container("video")
    else:
        with closing(sqlite3.connect(app.data / "state.db")) as database:
            database.execute('DROP TABLE "rows:video"')
    without = app.another(stores="")
    await without.caller(isolation="Acme").save("card", 1)
    assert await remove(without.caller(isolation="Acme"), "POST", "/purge") == (0, 1)
    with pytest.raises(StateError):
        await without.services.account(None).table("video").scan("", limit=1)


async def test_a_removal_takes_nothing_from_a_store_that_the_token_may_not_use(make_app):
    app = make_app("stateStores: {Video: {scopes: [Encoder]}}")
    encoder = app.caller(name="Encoder")
    await encoder.save("result", 1, VIDEO, keepAfterTask=True)
    assert await remove(app.api, dryRun=True) == (1, 0)
    assert problem(await app.api.delete("/tasks/job")) == (403, "forbidden")
    assert await remove(encoder) == (1, 1)


async def test_a_restored_task_keeps_its_deadline_and_its_lease(app, api):
    def moment(offset):
        return times.to_datetime(app.clock.now() + offset).isoformat()

    completed = {"status": "failed", "completedAt": moment(-times.DAY), "deadline": moment(times.HOUR)}
    deadline = ok(await api.post("/tasks/job/restore", json=completed))["cleanup"]["deadline"]
    assert problem(await api.post("/tasks/job/restore", json={"status": "running"})) == (412, "precondition_failed")
    assert (await api.save("a", 1, TASK))["expiresAt"] == deadline
    running = {"status": "running", "attempt": 7, "leaseExpiresAt": moment(5000), "failStaleAfterSeconds": 60}
    ok(await api.post("/tasks/left/restore", json=running))
    await app.sweep(HOUR)
    assert (await api.value("a", TASK), ok(await api.get("/tasks/left"))["status"]) == (ABSENT, "failed")
    for wrong in ({"deadline": moment(0)}, {"created": "0001-01-01T00:00:00+05:00"}, {"cleanup": {}}):
        refused = await api.post("/tasks/wrong/restore", json={"status": "running", **wrong})
        assert problem(refused) == (400, "invalid_request")


async def test_a_save_can_name_its_exact_expiry(app, api):
    end = times.to_datetime(app.clock.now() + 90_500).isoformat()
    ticket = await api.begin("direct", expiresAt=end)
    await app.send(ticket, b"bytes")
    app.clock.advance(0.5)
    entries = [await api.save("value", 1, expiresAt=end), await api.save_blob("file", expiresAt=end, ttl=600)]
    entries.append(ok(await api.complete("direct", ticket)))
    assert [entry["ttl"] for entry in entries] == [90, 600, 90]
    app.clock.advance(89.999)
    assert len(await api.ids()) == 3
    app.clock.advance(0.001)
    assert await api.ids() == []
    never = await api.put(f"{STORE}/state/a", json={"value": 1, "ttl": -1, "expiresAt": end})
    assert problem(never) == (400, "invalid_request")


async def test_only_a_token_that_reaches_everything_lists_all_tenants_tasks(app, api):
    for narrow in (api, app.caller(isolation="acme"), app.caller("tasks:read", isolation="*")):
        assert problem(await narrow.get("/tasks?allTenants=true")) == (403, "forbidden")


async def test_a_delete_does_not_bring_a_forgotten_task_back(app, api):
    await api.save("result", 1, TASK, keepAfterTask=True)
    ok(await api.report("succeeded", 0))
    for after in (0, IN_FLIGHT, RETENTION):
        await app.sweep(after)
    ok(await api.delete(f"{TASK}/state/result"))
    assert (await api.ids(TASK), await task_keys(api)) == ([], [])
