"""What a task keeps of its attempts, when it gives up, and listing tasks by their completion."""

import pytest

from tests.api.test_attempts import DAY, SUPERSEDED, begin, task
from tests.support.app import STATE, TASK, ok, problem

FINAL = (409, "no_more_attempts")


async def history(api, *fields):
    return [tuple(attempt[field] for field in fields) for attempt in (await task(api))["attempts"]]


async def test_a_task_keeps_each_attempts_worker_progress_and_outcome(app, api):
    first = await begin(app, worker="w1")
    ok(await first.post("/tasks/job/heartbeat", json={"progress": 0.5, "message": "half"}))
    progress_at = (await task(api))["progressAt"]
    app.clock.advance(5)
    ok(await first.post("/tasks/job/heartbeat"))
    ok(await first.report("failed", failure="No disk."))
    ok(await api.report("running"))
    await begin(app, worker="w2")
    app.clock.advance(5)
    ok(await (await begin(app, worker="w3")).report("succeeded"))

    assert await history(api, "number", "worker", "outcome", "failure", "progress", "progressAt") == [
        (1, "w1", "failed", "No disk.", {"fraction": 0.5, "message": "half"}, progress_at),
        (2, "w2", "superseded", None, None, None),
        (3, "w3", "succeeded", None, None, None),
    ]
    (started, ended), (_, superseded), (taken_over, _) = await history(api, "started", "ended")
    assert started == progress_at < ended < superseded == taken_over


async def test_worked_at_follows_progress_and_writes_but_not_heartbeats(app, api):
    ok(await api.report("running"))
    assert (await task(api))["workedAt"] is None
    worker = await begin(app, lease=3600)
    started = (await task(api))["attempts"][0]["started"]
    app.clock.advance(61)
    assert ok(await worker.post("/tasks/job/heartbeat"))["workedAt"] == started
    await worker.save("a", 1, TASK)
    written = (await task(api))["workedAt"]
    assert written > started
    app.clock.advance(30)
    await worker.save("a", 2, TASK)
    assert (await task(api))["workedAt"] == written  # writes are noted once a minute
    progressed = ok(await worker.post("/tasks/job/heartbeat", json={"progress": 0.5}))
    assert progressed["workedAt"] == progressed["progressAt"] > written


async def test_it_keeps_the_last_twenty(app, api):
    for _ in range(23):
        await begin(app)
    assert await history(api, "number") == [(number,) for number in range(4, 24)]


async def test_a_failure_from_outside_ends_the_attempt_and_a_retry_may_begin(app, api):
    worker = await begin(app)
    ok(await api.report("failed", failure="It hung."))
    refusal = await worker.put(f"{TASK}/state/a", json={"value": 1})
    assert problem(refusal) == problem(await worker.report("succeeded")) == SUPERSEDED
    assert "newerAttempt" not in refusal.json() and refusal.json()["detail"].endswith("It hung.")
    retry = await begin(app)
    assert (await worker.report("succeeded")).json()["newerAttempt"] == retry.number
    assert await history(api, "outcome", "failure") == [("failed", "It hung."), ("running", None)]


async def test_the_last_allowed_failure_is_final_and_a_reopening_counts_anew(app, api):
    for left in (1, 0):
        failed = ok(await (await begin(app, maxAttempts=2)).report("failed"))
        assert (failed["attemptsLeft"], failed["final"]) == (left, not left)
    assert problem(await api.post("/tasks/job/attempts", json={"maxAttempts": 9})) == FINAL
    assert problem(await api.report("running")) == FINAL
    await begin(app, reopen=True)
    assert [(await task(api))[name] for name in ("attemptsLeft", "final")] == [1, False]


async def test_a_worker_makes_a_failure_final_and_that_outlasts_the_cleanup(app, api):
    worker = await begin(app)
    assert problem(await worker.report("succeeded", retry=False)) == (400, "invalid_request")
    ok(await worker.report("failed", 0, retry=False))
    ok(await api.report("failed"))
    await app.sweep(after=200)
    assert problem(await api.post("/tasks/job/attempts")) == FINAL


async def test_attempts_that_die_count_and_a_duplicate_does_not_end_the_last_one(app, api):
    for _ in range(2):
        last = await begin(app, maxAttempts=2)
    assert problem(await api.post("/tasks/job/attempts")) == (409, "attempt_running")
    await last.save("a", 1, TASK)
    app.clock.advance(60)
    for _ in range(2):
        assert problem(await api.post("/tasks/job/attempts", headers={"idempotency-key": "k"})) == FINAL
    assert await history(api, "outcome") == [("superseded",), ("failed",)]
    assert problem(await last.report("succeeded")) == SUPERSEDED


@pytest.mark.parametrize(("max_attempts", "status"), [(1, "failed"), (2, "running")])
async def test_a_last_attempt_that_dies_fails_its_task_with_no_further_delivery(app, api, max_attempts, status):
    await begin(app, maxAttempts=max_attempts, lease=60)
    app.clock.advance(60 + 590)
    assert (await task(api))["status"] == "running"
    app.clock.advance(20)
    assert [(await task(api))[field] for field in ("status", "final")] == [status, status == "failed"]


@pytest.mark.parametrize("noticed_by", ["the sweep", "a write"])
async def test_a_time_limit_fails_the_attempt_whatever_it_does(app, api, noticed_by):
    worker = await begin(app, timeLimit=30, cleanupStateAfterSeconds=DAY)
    app.clock.advance(29.999)
    ok(await worker.post("/tasks/job/heartbeat", json={"progress": 0.9}))
    await worker.save("a", 1, TASK)
    app.clock.advance(0.001)
    if noticed_by == "the sweep":
        await app.sweep()
    else:
        assert problem(await worker.put(f"{TASK}/state/a", json={"value": 2})) == SUPERSEDED
    (failed,) = ok(await api.get("/tasks?status=failed"))["items"]
    assert (failed["failure"], failed["final"]) == ("The attempt ran past its time limit of 30 s.", False)
    await begin(app)
    assert ((await task(api))["timesOutAt"], await api.value("a", TASK)) == (None, 1)


async def test_an_attempt_stalls_without_progress_or_writes_though_its_heartbeats_go_on(app, api):
    worker = await begin(app, stallAfter=10, maxAttempts=1)
    guarded = app.caller(headers={"x-guard": f"{worker.number}@job"})
    for work in (
        lambda: worker.post("/tasks/job/heartbeat", json={"message": "reading"}),
        lambda: worker.put(f"{TASK}/state/a", json={"value": 1}),
        lambda: guarded.put(f"{STATE}/a", json={"value": 1}),
        lambda: worker.put("/tasks/job/subtasks/a"),
        lambda: api.report("succeeded", task="job::subtask::a"),
        lambda: worker.post("/tasks/job/heartbeat"),
    ):
        app.clock.advance(9.9)
        ok(await work())
    app.clock.advance(1.2)
    assert problem(await worker.post("/tasks/job/heartbeat")) == SUPERSEDED
    stalled = await task(api)
    assert (stalled["failure"], stalled["final"]) == ("The attempt made no progress and no write for 10 s.", True)


async def listed(api, **query):
    ids, cursor = [], ""
    while cursor is not None:
        page = ok(await api.get("/tasks", params={**query, "cursor": cursor}))
        ids, cursor = ids + [one["taskId"] for one in page["items"]], page["cursor"]
    return "".join(ids)


async def test_completions_are_listed_by_time(app, api):
    acme, everyone = app.caller(isolation="acme"), app.caller(isolation="*")
    times = {}
    for caller, name, status in zip(
        (api, acme, api, api, acme, api),
        "fbdaec",
        ["failed", "failed", "succeeded", "failed", "canceled", "running"],
        strict=True,
    ):
        app.clock.advance(1)
        times[name] = ok(await caller.report(status, task=name))["completedAt"]

    for limit in (1, 2, 100):
        assert await listed(api, newestFirst=True, limit=limit) == "adf"
        assert await listed(everyone, newestFirst=True, allTenants=True, limit=limit) == "eadbf"
        assert await listed(everyone, completedAfter=times["b"], allTenants=True, limit=limit) == "dae"
    assert await listed(acme, newestFirst=True) == "eb"
    assert await listed(api, newestFirst=True, status="failed") == "af"
    assert await listed(api, newestFirst=True, completedAfter=times["f"]) == "ad"
    assert problem(await api.get("/tasks?newestFirst=true&status=running")) == (400, "invalid_request")

    ok(await api.report("running", task="a"))
    ok(await api.report("succeeded", task="f"))
    ok(await acme.delete("/tasks/e"))
    assert await listed(everyone, newestFirst=True, allTenants=True) == "fdb"
    assert len(await app.services.stores.control.scan("completed::", limit=9)) == 4
