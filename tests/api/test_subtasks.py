"""Sub-tasks: they are ordinary tasks that their parent counts, and that end with it."""

import asyncio

import pytest

from state.service.commit import record_table
from taskstate.protocol import limits
from tests.api.test_attempts import CANCELED, DAY, SUPERSEDED, begin, naming
from tests.support.app import ABSENT, STORE, App, ok, problem
from tests.support.clock import StoppedClock
from tests.support.waiting import until_asleep

A, B, DEEP = "job::subtask::a", "job::subtask::b", "job::subtask::a::subtask::deep"
CLOSED = (409, "task_closed")


def scope(task_id):
    return f"{STORE}/tasks/{task_id}"


async def make(api, *task_ids):
    for task_id in task_ids:
        parent, _, name = task_id.rpartition("::subtask::")
        made = ok(await api.put(f"/tasks/{parent}/subtasks/{name}"))
    return made


async def start(app, task_id, **fields):
    return naming(app, ok(await app.api.post(f"/tasks/{task_id}/attempts", json=fields))["attempt"])


async def get(api, task_id):
    return ok(await api.get(f"/tasks/{task_id}"))


async def counts(api, task_id="job"):
    return {status: count for status, count in (await get(api, task_id))["subtasks"].items() if count}


async def outcome(api):
    return ok(await api.get("/tasks/job/subtask-summary"))["outcome"]


async def test_a_name_gives_the_same_subtask_each_time_and_the_parent_counts_it(app, api):
    first = await api.put("/tasks/Job/subtasks/A")
    assert (first.status_code, (await api.put("/tasks/job/subtasks/a")).status_code) == (201, 200)
    assert [first.json()[name] for name in ("taskId", "spelling", "parent")] == [A, "Job::subtask::A", "job"]
    await make(api, B, DEEP)
    assert (await counts(api), await counts(api, A), await outcome(api)) == ({"created": 2}, {"created": 1}, "pending")

    ok(await (await start(app, A)).report("succeeded", task=A))
    ok(await (await start(app, B)).report("failed", task=B))
    assert (await counts(api), await outcome(api)) == ({"succeeded": 1, "failed": 1}, "pending")
    ok(await (await start(app, B)).report("succeeded", task=B))
    assert (await counts(api), await outcome(api)) == ({"succeeded": 2}, "succeeded")
    assert [task["taskId"] for task in ok(await api.get("/tasks/job/subtasks"))["items"]] == [A, B]


@pytest.mark.parametrize("name", ["state", "subtask", "task", "a:", "x~3A~3Ay~exact~"])
async def test_a_name_that_looks_like_part_of_a_key_is_only_a_name(api, name):
    outer = ok(await api.put(f"/tasks/job/subtasks/{name}"))["taskId"]
    inner = ok(await api.put(f"/tasks/{outer}/subtasks/{name}"))
    entry = await api.save("subtask::state::x", 1, scope(inner["taskId"]))
    assert (inner["parent"], entry["taskId"]) == (outer, inner["taskId"])
    assert ok(await api.get(f"{STORE}/references/{entry['id']}"))["stateId"] == "subtask::state::x"
    assert await api.ids(scope(outer)) == []


async def test_only_its_parent_makes_a_subtask(app, api):
    ok(await api.report("running"))
    assert problem(await api.post(f"/tasks/{A}/attempts")) == (404, "not_found")
    assert problem(await api.report("running", task=A)) == (404, "not_found")
    assert problem(await api.put(f"/tasks/{A}/subtasks/deep")) == (404, "not_found")
    assert problem(await api.put(f"{scope(A)}/state/x", json={"value": 1})) == CLOSED
    await app.orchestrate(f"task::{A}", status="running")
    await app.sweep()
    assert "its parent has not made it" in (await api.get(f"/tasks/{A}")).json()["detail"]
    assert problem(await api.put("/tasks/job/subtasks/a::b")) == (400, "invalid_key")


async def test_another_instance_takes_a_write_to_a_subtask_that_it_had_just_found_absent(app, api):
    other = app.another().api
    assert problem(await other.put(f"{scope(A)}/state/x", json={"value": 1})) == CLOSED
    await make(api, A)
    await other.save("x", 1, scope(A))


async def test_a_parents_retry_leaves_it_alone_and_the_superseded_parent_cannot_touch_it(app, api):
    old = await begin(app)
    await make(old, A)
    worker = await start(app, A)
    await make(await begin(app), A)
    await worker.save("x", 1, scope(A))

    guarded = app.caller(headers={"x-guard": f"{old.number}@job"})
    for request in (
        old.put("/tasks/job/subtasks/b"),
        guarded.put(f"{scope(A)}/state/x", json={"value": 2}),
        guarded.post(f"/tasks/{A}/attempts"),
        guarded.report("canceled", task=A),
        guarded.delete(f"/tasks/{A}"),
    ):
        assert problem(await request) == SUPERSEDED
    assert (await counts(api), await api.value("x", scope(A))) == ({"running": 1}, 1)


async def test_its_state_stays_until_its_roots_deadline_unless_it_has_an_earlier_one(make_app):
    app = make_app("cleanupStateAfterSeconds: 0")
    api = app.api
    await make(api, A, B, DEEP)
    for task_id in (A, B, DEEP):
        await api.save_blob("part", scope=scope(task_id))
        ok(await api.report("succeeded", 5 if task_id == B else None, task=task_id))
    await api.save("result", 1, scope(DEEP), keepAfterTask=True)
    await app.sweep(after=40 * DAY)
    await app.sweep(after=40 * DAY)
    await app.sweep(after=40 * DAY)
    assert await app.blob_keys() == [f"task::{A}::state::part", f"task::{DEEP}::state::part"]
    assert await counts(api) == {"succeeded": 2} and (await api.put("/tasks/job/subtasks/b")).status_code == 200

    deadline = ok(await api.report("succeeded", 60))["cleanup"]["deadline"]
    assert ok(await api.get(f"{scope(DEEP)}/state/part"))["expiresAt"] == deadline
    app.clock.advance(60)
    assert await api.ids(kind="task") == ["result"]
    await app.sweep()
    await app.sweep()
    assert await app.blob_keys() == [] and (await get(api, "job"))["cleanup"]["status"] == "done"

    for _ in range(3):
        await app.sweep(after=31 * DAY)
    assert ok(await api.get("/tasks"))["items"] == ok(await api.get("/tasks?newestFirst=true"))["items"] == []
    assert await api.ids(kind="task") == ["result"]


async def test_the_change_feed_alone_cleans_up_a_whole_tree(app, api):
    await make(api, A, DEEP)
    await api.save_blob("part", scope=scope(DEEP))
    ok(await api.report("succeeded", 0))
    await app.feed()
    assert await app.blob_keys() == [] and (await get(api, "job"))["cleanup"]["status"] == "done"


async def test_a_cancel_reaches_all_below_it_also_through_a_subtask_that_has_succeeded(app, api):
    await make(api, A, B, DEEP)
    deep = await start(app, DEEP)
    await deep.save("x", 1, scope(DEEP))
    ok(await api.report("succeeded", task=A))
    ok(await api.report("canceled"))

    assert problem(await deep.put(f"{scope(DEEP)}/state/x", json={"value": 2})) == CANCELED
    assert problem(await api.post(f"/tasks/{B}/attempts", json={"reopen": True})) == CANCELED
    assert problem(await api.put("/tasks/job/subtasks/c")) == CANCELED
    assert problem(await api.put(f"/tasks/{B}/subtasks/c")) == CANCELED
    assert (await counts(api), await counts(api, A)) == ({"succeeded": 1, "canceled": 1}, {"canceled": 1})
    assert (await api.value("x", scope(DEEP)), await outcome(api)) == (1, "canceled")


async def test_a_cancel_that_is_undone_at_once_still_stops_the_subtasks_until_they_are_reopened(app, api):
    await make(api, A)
    worker = await start(app, A)
    ok(await api.report("canceled"))
    ok(await api.report("running", reopen=True))
    assert problem(await worker.post(f"/tasks/{A}/heartbeat")) == CANCELED
    await start(app, A, reopen=True)
    await app.sweep()
    assert (await counts(api), (await get(api, A))["status"]) == ({"running": 1}, "running")


@pytest.mark.parametrize("swept", [False, True])
async def test_a_parent_that_starts_afresh_gets_fresh_subtasks(app, api, swept):
    await make(api, A, B, DEEP)
    old = await start(app, DEEP)
    await old.save_blob("part", scope=scope(DEEP))
    ok(await api.report("succeeded", task=B))
    ok(await api.report("failed", 0))
    if swept:
        await app.sweep()
    app.clock.advance(10)

    parent = await begin(app)
    assert await counts(api) == {} and ok(await api.get("/tasks/job/subtasks"))["items"] == []
    assert problem(await api.post(f"/tasks/{B}/attempts")) == (409, "task_completed")
    assert problem(await api.post(f"/tasks/{B}/attempts", json={"reopen": True})) == CANCELED
    await make(parent, A)
    fresh = await make(api, DEEP)
    assert (fresh["status"], fresh["attempts"], await api.ids(scope(DEEP))) == ("created", [], [])
    assert problem(await old.put(f"{scope(DEEP)}/state/x", json={"value": 1})) == SUPERSEDED
    await api.save_blob("new", scope=scope(DEEP))
    for _ in range(2):
        await app.sweep(after=130)
    assert await app.blob_keys() == [f"task::{DEEP}::state::new"]
    assert (await counts(api), await counts(api, A)) == ({"created": 1}, {"created": 1})


async def test_a_removal_takes_all_below_it_and_no_task_beside_it(app, api):
    await make(api, A, DEEP, "job2::subtask::a")
    worker = await start(app, DEEP)
    for task_id in ("job", A, DEEP, "job2::subtask::a"):
        await api.save_blob("kept", scope=scope(task_id), keepAfterTask=True)
    for dry_run in (True, False):
        removed = ok(await api.delete("/tasks/job", params={"dryRun": dry_run}))
        assert (removed["tasks"], removed["entries"], removed["cursor"]) == (3, 3, None)
    assert await app.blob_keys() == ["task::job2::subtask::a::state::kept"]
    assert problem(await worker.put(f"{scope(DEEP)}/state/x", json={"value": 1})) == SUPERSEDED
    assert problem(await api.put(f"{scope(DEEP)}/state/x", json={"value": 1})) == CLOSED
    for _ in range(3):
        await app.sweep(after=130)
    assert [row.row.key for row in await app.services.stores.control.scan("task::", limit=9)] == [
        "task::job2",
        "task::job2::subtask::a",
    ]


async def test_a_removal_takes_the_kept_entries_of_subtasks_that_have_been_forgotten(app, api):
    await make(api, A)
    await api.save("kept", 1, scope(A), keepAfterTask=True)
    ok(await api.report("succeeded", 0))
    for _ in range(4):
        await app.sweep(after=31 * DAY)
    assert (await api.get(f"/tasks/{A}")).status_code == 404 and await api.value("kept", scope(A)) == 1
    assert ok(await api.delete("/tasks/job"))["entries"] == 1
    assert await api.value("kept", scope(A)) == ABSENT


async def test_a_listing_of_all_has_the_entries_below_a_task_even_if_their_tasks_are_forgotten(app, api):
    await make(api, A, DEEP)
    for task in ("job", A, DEEP, "job2", "job-"):
        await api.save("kept", 1, scope(task), keepAfterTask=True)
    ok(await api.report("succeeded", 0))
    for _ in range(4):
        await app.sweep(after=31 * DAY)
    assert (await api.get(f"/tasks/{A}")).status_code == 404

    async def tasks_listed(task, **query):
        found, cursor = [], ""
        while cursor is not None:
            page = ok(await api.get(f"{scope(task)}/state", params={"limit": 1, "cursor": cursor, **query}))
            found, cursor = found + [item["taskId"] for item in page["items"]], page["cursor"]
        return found

    assert await tasks_listed("job") == ["job"]
    assert await tasks_listed("job", kind="all") == ["job", A, DEEP]
    assert await tasks_listed("job", kind="all", reverse=True) == [DEEP, A, "job"]
    assert await tasks_listed(A, kind="all") == [A, DEEP]


async def test_removing_one_subtask_lets_its_parent_make_it_again(app, api):
    await make(api, A, B)
    ok(await api.report("failed", task=A, retry=False))
    assert (await counts(api), await outcome(api)) == ({"created": 1, "failed": 1, "final": 1}, "failed")
    ok(await api.delete(f"/tasks/{A}"))
    for dry_run in (True, False):
        assert problem(await api.delete(f"/tasks/{B}", params={"dryRun": dry_run})) == (409, "subtask_unfinished")
    assert await counts(api) == {"created": 1}
    app.clock.advance(10)
    await make(api, A)
    assert await counts(api) == {"created": 2}


async def test_a_report_in_a_document_is_counted_too(app, api):
    await make(api, A)
    await app.orchestrate(f"task::{A}", status="succeeded")
    await app.sweep()
    assert await counts(api) == {"succeeded": 1}


async def test_siblings_that_finish_at_once_on_two_instances_are_all_counted(app, api):
    ids, apis = [f"job::subtask::{n}" for n in range(30)], [api, app.another().api]
    await asyncio.gather(*(make(apis[n % 2], task_id) for n, task_id in enumerate(ids)))
    for done in await asyncio.gather(*(apis[n % 2].report("succeeded", task=one) for n, one in enumerate(ids))):
        ok(done)
    assert await counts(api) == {"succeeded": 30}


async def test_the_limits_on_levels_and_on_their_number(api, monkeypatch):
    task_id = "job"
    for _ in range(limits.SUBTASK_LEVELS):
        task_id = (await make(api, f"{task_id}::subtask::n"))["taskId"]
    await api.save("x", 1, scope(task_id))
    assert "at most 10 levels" in (await api.put(f"/tasks/{task_id}/subtasks/n")).json()["detail"]
    monkeypatch.setattr(limits, "SUBTASKS", 1)
    assert problem(await api.put("/tasks/job/subtasks/more")) == (413, "too_large")
    ok(await api.report("canceled"))
    assert (await get(api, task_id))["status"] == "canceled"


async def test_one_request_waits_through_a_failure_that_may_be_retried(stopped_app):
    app, api = stopped_app, stopped_app.api
    parent = await begin(app)
    await make(parent, A, B)
    waiting = asyncio.create_task(parent.get("/tasks/job/subtask-summary?wait=30"))
    for task_id, status in ((A, "succeeded"), (B, "failed"), (B, "running"), (B, "succeeded")):
        await until_asleep(waiting)
        ok(await api.report(status, task=task_id))
    assert ok(await waiting)["outcome"] == "succeeded"

    await make(parent, "job::subtask::c")
    waiting = asyncio.create_task(parent.get("/tasks/job/subtask-summary?wait=30"))
    await until_asleep(waiting)
    await begin(app)
    assert problem(await waiting) == SUPERSEDED


@pytest.fixture
async def stopped_app(backend, tmp_path):
    app = App(tmp_path, backend, clock=StoppedClock())
    yield app
    await app.aclose()


async def test_a_parent_that_was_read_just_before_it_was_made_does_not_pass_for_a_forgotten_one(app, api, monkeypatch):
    await make(app.another().api, A)  # this instance has not seen the two, so it must read them
    records, tears = app.services.stores.tasks.records, []
    read = records.read

    async def torn_once(partition, keys, **options):
        slots = await read(partition, keys, **options)
        if len(keys) == 2 and not tears:
            tears.append(keys)
            return slots | {keys[1]: record_table.ABSENT}
        return slots

    monkeypatch.setattr(records, "read", torn_once)
    await start(app, A)
    assert tears and await counts(api) == {"running": 1}
