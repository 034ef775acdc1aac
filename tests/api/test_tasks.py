import pytest

from state.model import times
from tests.support.app import ABSENT, LARGE, STATE, STORE, TASK, ok, problem

CLOSED = (409, "task_closed")


async def task(api, task_id="job"):
    return ok(await api.get(f"/tasks/{task_id}"))


async def test_the_main_job(app, api):
    await api.save("progress", {"page": 3}, TASK)
    await api.save("big", LARGE, TASK)
    await api.save_blob("part", scope=TASK)
    await api.save_blob("report", b"result", TASK, keepAfterTask=True)
    await api.save("summary", "kept", TASK, keepAfterTask=True)
    await api.save_blob("linked", tag="task:job")
    await api.save_blob("part", scope=f"{STORE}/tasks/job2")
    assert ok(await api.get("/tasks/job"))["status"] == "created"

    assert ok(await api.report("Succeeded", 0))["cleanup"]["status"] == "running"
    assert await api.ids(TASK) == ["report", "summary"]
    await app.feed()

    assert await app.blob_keys() == ["state::linked", "task::job2::state::part", "task::job::state::report"]
    assert len(await app.row_keys()) == 4
    assert ((await api.get(f"{TASK}/state/report/blob")).content, await api.value("summary", TASK)) == (
        b"result",
        "kept",
    )
    cleanup = (await task(api))["cleanup"]
    assert cleanup["status"] == "done"
    assert cleanup["stores"] == {"DefaultStateStore": {"entries": 3, "blobs": 2, "done": True, "error": None}}


async def test_two_tenants_with_one_task_id_do_not_touch_each_other(app):
    acme, zenith = app.caller(isolation="acme"), app.caller(isolation="zenith")
    for api in (acme, zenith, app.api):
        await api.save_blob("part", scope=TASK)
    await acme.report("succeeded", 0)
    await app.feed()
    assert await app.blob_keys() == ["isolation::zenith::task::job::state::part", "task::job::state::part"]
    listed = [ok(await api.get("/tasks"))["items"] for api in (acme, zenith, app.api)]
    assert [[task["status"] for task in tasks] for tasks in listed] == [["succeeded"], ["created"], ["created"]]


async def test_until_the_deadline_writes_share_it_and_after_it_they_are_refused(app, api):
    await api.save("early", 1, TASK)
    await api.save("short", 1, TASK, ttl=5)
    deadline = ok(await api.report("failed", 60))["cleanup"]["deadline"]
    assert ok(await api.get(f"{TASK}/state/short"))["expiresAt"] < deadline
    app.clock.advance(59.999)
    assert (await api.save("late", 1, TASK))["expiresAt"] == deadline
    assert (await api.save("kept", 1, TASK, keepAfterTask=True))["expiresAt"] is None
    app.clock.advance(0.001)
    assert await api.ids(TASK) == ["kept"]
    assert problem(await api.put(f"{TASK}/state/a", json={"value": 1})) == CLOSED
    assert problem(await api.put(f"{TASK}/state/a/blob", content=b"x")) == CLOSED
    assert problem(await api.post(f"{TASK}/state/a/uploads")) == CLOSED
    assert problem(await api.patch(f"{TASK}/state/kept", json={"keepAfterTask": False})) == CLOSED
    assert problem(await api.patch(f"{TASK}/state/early", json={"keepAfterTask": True})) == (404, "not_found")
    assert ok(await api.patch(f"{TASK}/state/kept", json={"increment": 1}))["value"] == 2
    assert (await api.delete(f"{TASK}/state/late")).headers["x-deleted"] == "false"
    await api.save("result", 1, TASK, keepAfterTask=True)
    await app.sweep(after=200)
    assert await app.row_keys() == ["task::job::state::kept", "task::job::state::result"]


async def test_the_delay_is_the_tasks_own_then_the_configured_one_then_thirty_days(make_app):
    app = make_app("cleanupStateAfterSeconds: {succeeded: 10, failed: 20}")
    await app.api.report("running", {"FAILED": 5}, task="map")
    await app.api.report("running", -1, task="never")
    cases = [
        ("a", "succeeded", 10),
        ("b", "failed", 20),
        ("c", "cancelled", 30 * 86400),
        ("map", "failed", 5),
        ("map", "succeeded", 10),
    ]
    for task_id, status, seconds in cases:
        deadline = ok(await app.api.report(status, task=task_id))["cleanup"]["deadline"]
        assert deadline == times.to_datetime(app.clock.now() + seconds * 1000).isoformat().replace("+00:00", "Z")
    assert ok(await app.api.report("succeeded", task="never"))["cleanup"]["status"] == "none"
    for after in (-2, {"running": 1}, "soon"):
        assert problem(await app.api.report("failed", after, task="bad")) == (400, "invalid_request")


async def test_the_same_completion_again_does_not_move_the_deadline(app, api):
    first = ok(await api.report("succeeded", 60))
    app.clock.advance(30)
    assert ok(await api.report("succeeded", 60)) == ok(await api.report("succeeded")) == first


@pytest.mark.parametrize(("status", "after"), [("running", None), ("failed", 1000), ("failed", -1)])
async def test_reopening_or_moving_the_deadline_in_time_keeps_everything(app, api, status, after):
    stale = app.another().api
    await api.save_blob("part", scope=TASK)
    await api.report("failed", 60)
    app.clock.advance(59.5)
    assert await stale.ids(TASK) == ["part"]
    ok(await api.report(status, after))
    app.clock.advance(0.6)
    assert await stale.ids(TASK) == ["part"]
    await app.feed()
    await app.sweep(after=500)
    assert (await api.get(f"{TASK}/state/part/blob")).content == b"bytes"


async def test_a_late_running_cancels_no_cleanup(api):
    await api.report("succeeded", 60)
    assert problem(await api.report("running")) == problem(await api.report("failed")) == (409, "task_completed")
    assert (await task(api))["cleanup"]["status"] == "scheduled"
    assert ok(await api.report("running", reopen=True))["cleanup"]["status"] == "none"


async def test_reopening_after_the_deadline_starts_afresh_and_the_old_cleanup_spares_the_new_state(app, api):
    await api.save("old", 1, TASK)
    await api.save_blob("same", b"old", TASK)
    upload = await api.begin("upload", TASK)
    await app.send(upload, b"begun before the close")
    await api.report("failed", 0)
    assert problem(await api.report("failed", 600)) == CLOSED
    refused = await api.report("running")
    assert problem(refused) == (409, "cleanup_in_progress")
    app.clock.advance(int(refused.headers["retry-after"]))
    ok(await api.report("running"))
    assert await api.ids(TASK) == []
    assert problem(await api.complete("upload", upload, TASK)) == CLOSED
    assert (await api.put(f"{TASK}/state/same/blob", content=b"new")).status_code == 201
    for wait in (0, 200):
        await app.sweep(after=wait)
    assert ((await api.get(f"{TASK}/state/same/blob")).content, await api.value("old", TASK)) == (b"new", ABSENT)
    assert await app.blob_keys() == ["task::job::state::same"]


async def test_another_instance_notices_a_completion_within_a_second_and_the_last_pass_takes_what_it_wrote(app, api):
    stale = app.another().api
    await stale.save("a", 1, TASK)
    await api.report("succeeded", 0)
    await app.feed()
    await stale.save_blob("in-flight", scope=TASK)
    app.clock.advance(1)
    assert problem(await stale.put(f"{TASK}/state/b", json={"value": 1})) == CLOSED
    assert await stale.ids(TASK) == []
    await app.sweep(after=120)
    assert await app.row_keys() == await app.blob_names() == []


async def test_a_closed_task_is_forgotten_in_the_end_and_its_id_can_be_used_again(app, api):
    await api.report("succeeded", 0)
    await api.save("result", 1, TASK, keepAfterTask=True)
    for wait in (0, 200, 30 * 86400):
        await app.sweep(after=wait)
    assert problem(await api.get("/tasks/job")) == (404, "not_found")
    assert await app.services.stores.tasks.reports.documents.read("task::job") is None
    await api.save("result", 2, TASK, keepAfterTask=False)
    assert await api.value("result", TASK) == 2
    await api.report("succeeded", 0)
    assert await api.ids(TASK) == []


async def test_tasks_are_listed_by_status_cleanup_and_age(app, api):
    await api.report("running", task="a")
    await api.report("failed", 10, task="b")
    app.clock.advance(1)
    between = times.to_datetime(app.clock.now()).isoformat()
    await api.report("succeeded", 0, task="c")
    await app.feed()
    app.clock.advance(400)

    async def listed(**query):
        return [(item["taskId"], item["overdue"]) for item in ok(await api.get("/tasks", params=query))["items"]]

    assert await listed() == [("a", False), ("b", True), ("c", False)]
    assert await listed(status="Running") == [("a", False)]
    assert await listed(cleanup="done") == [("c", False)]
    assert await listed(modifiedBefore=between, cursor=ok(await api.get("/tasks?limit=1"))["cursor"]) == [("b", True)]
    await api.save("generic", 1)
    assert ok(await api.get(f"{STATE}/generic"))["expiresAt"] is None


@pytest.mark.parametrize("document_id", ["task::job", "task::JOB"])
async def test_a_request_is_judged_after_a_report_that_the_feed_has_not_brought(app, api, document_id):
    await app.orchestrate(document_id, status="running")
    await app.feed()
    await app.orchestrate(document_id, status="canceled")
    assert problem(await api.post("/tasks/job/attempts")) == (409, "task_canceled")


async def test_an_orchestrator_who_edits_its_document_can_fail_a_retry_too(app, api):
    for _ in range(2):
        ok(await api.post("/tasks/job/attempts"))
        document = await app.services.stores.tasks.reports.documents.read("task::job")
        await app.orchestrate("task::job", **(document.fields if document else {}) | {"status": "failed"})
        assert (await task(api))["status"] == "failed"
