import pytest

from tests.support.app import LARGE, STATE, TASK, ok, problem

DAY = 86400
SUPERSEDED, CANCELED = (409, "superseded"), (409, "task_canceled")


async def begin(app, **fields):
    """A caller that names a new attempt."""
    number = ok(await app.api.post("/tasks/job/attempts", json=fields))["attempt"]
    return naming(app, number)


def naming(app, number):
    api = app.caller(headers={"x-attempt": str(number)})
    api.number = number
    return api


async def task(api):
    return ok(await api.get("/tasks/job"))


def every_write(api):
    return [
        api.put(f"{TASK}/state/page", json={"value": 0}),
        api.put(f"{TASK}/state/new", json={"value": 0, "keepAfterTask": True}),
        api.put(f"{TASK}/state/page", json={"value": LARGE}),
        api.put(f"{TASK}/state/page/blob", content=b"late"),
        api.patch(f"{TASK}/state/page", json={"increment": 1}),
        api.delete(f"{TASK}/state/page"),
        api.post(f"{TASK}/state/page/uploads"),
        api.post(f"{TASK}/bulk/delete-prefix", json={"prefix": "page"}),
        api.transact({"op": "delete", "id": "page"}, scope=TASK),
        api.put(f"{TASK}/locks/a", json={"holder": "me"}),
        api.post("/tasks/job/heartbeat"),
        api.report("failed", 0),
        api.report("succeeded", 0),
    ]


async def test_a_superseded_attempt_changes_nothing_and_the_retry_sees_its_checkpoints(app):
    first = await begin(app, cleanupStateAfterSeconds=0)
    await first.save("page", 4, TASK)
    second = await begin(app, worker="host-2")
    assert second.number > first.number

    assert [problem(await write) for write in every_write(first)] == [SUPERSEDED] * 13
    bulk = ok(await first.post(f"{TASK}/bulk/save", json={"items": [{"id": "page", "value": 0}]}))
    assert "host-2" in bulk["results"][0]["error"]["detail"]
    assert (await second.value("page", TASK), await first.value("page", TASK), await second.ids(TASK)) == (
        4,
        4,
        ["page"],
    )
    assert [(await task(app.api))[field] for field in ("status", "attempt")] == ["running", second.number]
    assert await app.blob_keys() == []


async def test_an_instance_that_has_not_heard_of_the_takeover_still_spares_the_successors_writes(app):
    first, other = await begin(app), app.another()
    await first.save("page", 1, TASK)
    second = await begin(other)
    await second.save("result", "B", TASK, keepAfterTask=True)
    await second.delete(f"{TASK}/state/page")
    assert problem(await first.put(f"{TASK}/state/result", json={"value": "A"})) == SUPERSEDED
    assert problem(await first.put(f"{TASK}/state/page", json={"value": "A"})) == SUPERSEDED

    await begin(app)
    app.clock.advance(1)
    assert problem(await second.put(f"{TASK}/state/untouched", json={"value": "B"})) == SUPERSEDED


@pytest.mark.parametrize("by_itself", [False, True])
async def test_an_upload_belongs_to_the_attempt_that_began_it(app, api, by_itself):
    ticket = await (await begin(app)).begin("result", TASK, keepAfterTask=True, autoComplete=by_itself)
    await begin(app)
    await app.send(ticket, b"late")
    if not by_itself:
        assert problem(await api.complete("result", ticket, TASK)) == SUPERSEDED
    await app.sweep(after=5)
    assert (await api.ids(TASK), await app.blob_keys()) == ([], [])


async def test_without_taking_over_an_attempt_waits_for_the_lease(app, api):
    first = await begin(app, lease=10, worker="host-1")
    app.clock.advance(9)
    ok(await first.post("/tasks/job/heartbeat"))
    app.clock.advance(9)
    refused = await api.post("/tasks/job/attempts", json={"takeOver": False})
    assert (problem(refused), refused.headers["retry-after"]) == ((409, "attempt_running"), "1")
    assert "host-1" in refused.text
    app.clock.advance(1)
    await begin(app, takeOver=False)


async def test_beginning_again_under_one_key_is_one_attempt(api):
    tries = [
        await api.post("/tasks/job/attempts", json={"takeOver": False}, headers={"idempotency-key": "k"}) for _ in "12"
    ]
    assert ok(tries[0])["attempt"] == ok(tries[1])["attempt"]


async def test_cancelling_sticks(app, api):
    worker = await begin(app)
    await worker.save("page", 1, TASK)
    ok(await api.report("canceled"))
    assert [problem(await write) for write in every_write(worker)] == [CANCELED] * 13
    assert problem(await api.post("/tasks/job/attempts")) == CANCELED
    await api.save("note", "an orchestrator's write", TASK)

    ok(await api.report("running"))
    assert problem(await worker.report("succeeded")) == CANCELED
    ok(await api.report("canceled"))
    await (await begin(app, reopen=True)).save("page", 2, TASK)


async def test_an_attempt_does_not_outlive_a_fresh_start_or_its_tasks_record(app, api):
    worker = await begin(app)
    ok(await api.report("failed", 0))
    app.clock.advance(10)
    ok(await api.report("running"))
    assert problem(await worker.put(f"{TASK}/state/a", json={"value": 1})) == SUPERSEDED

    ok(await api.report("succeeded", 0))
    for wait in (0, 200, 30 * DAY):
        await app.sweep(after=wait)
    assert problem(await worker.report("running")) == SUPERSEDED
    assert (await begin(app)).number > worker.number


async def test_a_slow_worker_is_stale_and_carries_on(app, api):
    worker = await begin(app, lease=60, worker="host-1")
    ok(await worker.post("/tasks/job/heartbeat", json={"progress": 0.4, "message": "page 4 of 10"}))
    await app.sweep(after=60)
    seen = await task(api)
    assert (seen["status"], seen["stale"], seen["worker"]) == ("running", True, "host-1")
    assert seen["progress"] == {"fraction": 0.4, "message": "page 4 of 10"}
    await worker.save("page", 5, TASK)
    assert ok(await worker.post("/tasks/job/heartbeat"))["stale"] is False
    assert ok(await worker.report("succeeded"))["leaseExpiresAt"] is None


@pytest.mark.parametrize(
    ("stores", "own", "seconds"),
    [("", None, 30 * DAY), ("failStaleAfterSeconds: 500", None, 500), ("failStaleAfterSeconds: 500", 90, 90)],
)
async def test_a_dead_workers_task_fails_and_is_cleaned_up(make_app, stores, own, seconds):
    app = make_app(stores)
    worker = await begin(app, lease=60, cleanupStateAfterSeconds={"failed": 0}, failStaleAfterSeconds=own)
    await worker.save_blob("part", scope=TASK)
    await app.sweep(after=60 + seconds - 0.001)
    assert await app.api.ids(TASK) == ["part"]
    await app.sweep(after=0.001)
    assert await app.blob_keys() == []
    seen = await task(app.api)
    assert (seen["status"], seen["stale"]) == ("failed", False) and "heartbeats" in seen["failure"]


async def test_any_write_restarts_the_clock_of_a_stale_task(app, api):
    await begin(app, lease=10, failStaleAfterSeconds=100)
    for pause in (99, 9, 99, 99):  # the second write comes too soon to be noted
        await app.sweep(after=pause)
        await app.another().api.save("a", pause, TASK)
    await app.sweep(after=99)
    assert (await task(api))["status"] == "running"
    await app.sweep(after=11)
    assert (await task(api))["status"] == "failed"


async def test_a_task_without_a_lease_does_not_go_stale(app, api):
    await begin(app, lease=10, failStaleAfterSeconds=0)
    ok(await api.report("running"))
    ok(await api.report("running", task="unleased"))
    await app.sweep(after=60 * DAY)
    assert [(t["status"], t["stale"]) for t in ok(await api.get("/tasks"))["items"]] == [("running", False)] * 2


async def test_a_task_exists_from_its_first_write_but_not_from_a_refused_one(app, api):
    await api.delete(f"{TASK}/state/a")
    assert problem(await api.patch(f"{TASK}/state/a", json={"ttl": 5})) == (404, "not_found")
    ok(await api.transact({"op": "get", "id": "a"}, {"op": "check", "id": "b", "exists": False}, scope=TASK))
    assert ok(await api.get("/tasks"))["items"] == []
    first = await api.save("a", 1, TASK)
    assert [(await task(api))[field] for field in ("status", "lastActivity")] == ["created", first["modified"]]
    app.clock.advance(60)
    assert (await api.save("a", 2, TASK))["modified"] == (await task(api))["lastActivity"]


async def test_tasks_are_listed_by_staleness_idleness_and_id(app, api):
    await begin(app, lease=10)
    ok(await api.report("running", task="idle"))
    app.clock.advance(100)
    ok(await api.report("failed", task="just-now", failure="out of memory"))

    async def listed(**query):
        return [task["taskId"] for task in ok(await api.get("/tasks", params=query))["items"]]

    assert (await listed(stale=True), await listed(stale=False)) == (["job"], ["idle", "just-now"])
    assert (await listed(idle=100), await listed(idle=101), await listed(prefix="J")) == (
        ["idle", "job"],
        [],
        ["job", "just-now"],
    )
    assert ok(await api.get("/tasks/just-now"))["failure"] == "out of memory"


async def test_a_token_can_be_bound_to_an_attempt(app, api):
    number = (await begin(app)).number
    minted = ok(await api.post("/tokens", json={"taskId": "job", "attempt": number, "scopes": ["*"]}))
    bound = app.with_token(minted["token"])
    child = app.with_token(ok(await bound.post("/tokens"))["token"])
    await child.save("a", 1, TASK)
    ok(await bound.post("/tasks/job/heartbeat"))

    newer = (await begin(app)).number
    assert problem(await child.put(f"{TASK}/state/a", json={"value": 2})) == SUPERSEDED
    for escape in (
        bound.put(f"{TASK}/state/a", json={"value": 2}, headers={"x-attempt": str(newer)}),
        bound.post("/tasks/job/attempts"),
        bound.post("/tokens", json={"attempt": newer}),
    ):
        assert problem(await escape) == (403, "forbidden")
    assert problem(await api.post("/tokens", json={"attempt": newer})) == (400, "invalid_request")


async def test_a_guard_that_cannot_hold_is_refused(api):
    for response in (
        await api.put(f"{STATE}/a", json={"value": 1}, headers={"x-attempt": "7"}),
        await api.put(f"{TASK}/state/a", json={"value": 1}, headers={"x-attempt": "None"}),
        await api.put(f"{TASK}/state/a", json={"value": 1}, headers={"x-attempt": "0"}),
        await api.post("/tasks/job/heartbeat"),
    ):
        assert problem(response) == (400, "invalid_request") and "X-Attempt" in response.text


async def test_a_worker_that_wakes_after_its_stale_task_was_cleaned_up_cannot_succeed(app):
    worker = await begin(app, lease=1, failStaleAfterSeconds=1, cleanupStateAfterSeconds=0)
    await worker.save("part", 10, TASK)
    await app.sweep(after=3)
    assert problem(await worker.put(f"{TASK}/state/total", json={"value": 0, "keepAfterTask": True})) == SUPERSEDED
    assert problem(await worker.report("succeeded")) == SUPERSEDED


async def test_a_superseded_attempt_cannot_break_its_successors_lock(app):
    first, second = await begin(app), await begin(app)
    ok(await second.put(f"{TASK}/locks/a", json={"holder": "second"}))
    assert problem(await first.delete(f"{TASK}/locks/a")) == SUPERSEDED


@pytest.mark.parametrize(("status", "delay"), [("failed", 0), ("canceled", 60)])
async def test_the_report_that_stopped_an_attempt_can_be_repeated_and_changes_nothing(app, status, delay):
    worker = await begin(app)
    first = ok(await worker.report(status, delay, failure="first"))
    assert ok(await worker.report(status, 0, failure="second")) == first


async def test_a_task_that_never_starts_fails_by_its_own_delay_and_never_by_the_configured_one(make_app):
    app = make_app("failStaleAfterSeconds: 60")
    api = app.api

    async def statuses(after):
        await app.sweep(after)
        return [task["status"] for task in ok(await api.get("/tasks"))["items"]]

    ok(await api.report("created", 0, failStaleAfterSeconds=600))
    ok(await api.report("created", 0, task="unset"))
    ok(await api.report("succeeded", -1, task="won", failStaleAfterSeconds=600))
    ok(await api.report("created", 0, task="zen", failStaleAfterSeconds=-1))
    for pause in (500, 59):  # the second write is too soon to be noted
        app.clock.advance(pause)
        await api.save("input", 1, TASK)
    assert await statuses(600) == ["created", "created", "succeeded", "created"]
    assert await statuses(1) == await statuses(10**6) == ["failed", "created", "succeeded", "created"]
    assert await app.row_keys() == []
