"""A report with `ifVersion` holds only for the task that its sender has seen."""

from tests.support.app import TASK, ok, problem

CHANGED = (412, "precondition_failed")


async def version(api, task="job"):
    return ok(await api.get(f"/tasks/{task}"))["version"]


async def test_heartbeats_writes_and_subtasks_leave_the_version_and_a_new_attempt_does_not(app, api):
    earlier = ok(await api.post("/tasks/job/attempts"))["version"]
    begun = ok(await app.another().api.post("/tasks/job/attempts"))
    assert problem(await api.report("canceled", ifVersion=earlier)) == CHANGED

    app.clock.advance(61)
    await api.save("checkpoint", 1, TASK)
    ok(await api.post("/tasks/job/heartbeat", json={"progress": 0.5}, headers={"x-attempt": str(begun["attempt"])}))
    ok(await api.put("/tasks/job/subtasks/a"))
    assert ok(await api.report("canceled", ifVersion=begun["version"]))["status"] == "canceled"


async def test_each_report_gives_a_new_version_also_one_that_restores_a_status(app, api):
    versions = []
    for status, delay in (("running", None), ("failed", 60), ("failed", 90), ("running", None)):
        app.clock.advance(1)
        versions.append(ok(await api.report(status, delay))["version"])
    assert len(set(versions)) == 4 and versions[-1] == await version(api)
    assert problem(await api.report("succeeded", ifVersion=versions[0])) == CHANGED
    assert await version(api) == versions[-1]


async def test_a_reopening_is_refused_once_the_deadline_has_passed_whoever_has_noticed(app, api):
    ok(await api.put("/tasks/job/subtasks/a"))
    part = ok(await api.report("failed", task="job::subtask::a"))["version"]
    whole = ok(await api.report("failed", 60))["version"]
    app.clock.advance(70)
    assert problem(await api.report("running", task="job::subtask::a", reopen=True, ifVersion=part)) == CHANGED
    refusal = await api.report("running", reopen=True, ifVersion=whole)
    assert problem(refusal) == CHANGED and "its state is gone" in refusal.json()["detail"]


async def test_an_orchestrators_document_counts_before_the_feed_has_brought_it(app, api):
    seen = ok(await api.report("running"))["version"]
    await app.orchestrate("task::job", status="failed")
    assert problem(await api.report("canceled", ifVersion=seen)) == CHANGED


async def test_a_repeat_under_its_key_gets_the_first_answer(api):
    body = {"status": "canceled", "ifVersion": ok(await api.report("running"))["version"]}
    for _ in range(2):
        assert ok(await api.put("/tasks/job", json=body, headers={"idempotency-key": "k"}))["status"] == "canceled"
    assert problem(await api.put("/tasks/job", json=body)) == CHANGED


async def test_a_condition_creates_no_task_and_an_empty_one_is_refused(api):
    assert problem(await api.report("canceled", ifVersion="0")) == CHANGED
    assert problem(await api.report("canceled", ifVersion="")) == (400, "invalid_request")
    assert problem(await api.get("/tasks/job")) == (404, "not_found")
