"""A request that arrives again after others have come between must not undo them."""

import json
from contextlib import nullcontext
from unittest.mock import patch

import pytest
from msgspec.structs import replace

from state.lifecycle import removal
from state.model import times
from state.model.tasks.requests import REMEMBERED_REQUESTS
from state.service.blobs import copies
from taskstate.protocol import limits
from taskstate.protocol.errors import StorageFull
from taskstate.protocol.keys import Namespace
from tests.support.app import ABSENT, STATE, STORE, TASK, ok, problem
from tests.support.interference import unreachable
from tests.support.paging import listed_tenants, remove

KEY = {"idempotency-key": "k"}
REUSED = (422, "idempotency_key_reused")
REOPEN, RETENTION = times.REOPEN_DELAY / 1000, times.RESEND_RETENTION / 1000
REMOVALS = [("DELETE", "/tasks/job"), ("POST", "/purge")]


@pytest.fixture(params=["answered", "unanswered"])
def first_send(request, app):
    """A context for the first send. In the second case, the instance never stores the step's answer."""
    return nullcontext() if request.param == "answered" else unreachable(app.services.stores.steps, "_answer")


async def step_receipts(app):
    return await app.services.stores.control.scan("step::", limit=100)


async def run_again(app, api):
    app.clock.advance(REOPEN)
    await api.save("result", "later", TASK, keepAfterTask=True)
    await api.save("generic", "later")
    ok(await api.report("succeeded"))


async def require_later_run(api):
    assert (await api.value("result", TASK), await api.value("generic")) == ("later", "later")
    assert ok(await api.get("/tasks/job"))["status"] == "succeeded"


@pytest.mark.parametrize(("method", "path"), REMOVALS)
@pytest.mark.parametrize("pause", [0, 300])
async def test_a_resent_removal_spares_a_later_run(app, first_send, method, path, pause):
    api = app.caller(isolation="acme")
    await api.save("result", "first", TASK, keepAfterTask=True)
    with first_send:
        first = ok(await api.request(method, path, headers=KEY))
    assert (first["tasks"], first["entries"], first["cursor"]) == (1, 1, None)
    for _ in range(2):  # with a pause, the removed task's record is forgotten
        await app.sweep(after=pause / 2)
    await run_again(app, api)

    again = ok(await app.another().caller(isolation="acme").request(method, path, headers=KEY))
    nothing = {"tasks": 0, "entries": 0, "stores": {}, "version": None, "cursor": None}
    assert again == (first if isinstance(first_send, nullcontext) else nothing)
    await app.sweep(after=times.IN_FLIGHT / 1000)
    await require_later_run(api)


@pytest.mark.parametrize(("method", "path"), REMOVALS)
@pytest.mark.parametrize("restored", [False, True])
async def test_a_later_step_spares_a_new_task_of_the_same_id(app, monkeypatch, method, path, restored):
    api = app.caller(isolation="acme")
    await api.save("result", "first", TASK, keepAfterTask=True)
    with monkeypatch.context() as small:
        small.setattr(removal, "_TIME_ALLOWED", 0)
        small.setattr("state.lifecycle.task_cleanup.PAGE_RECORDS", 1)
        cursor = ok(await api.request(method, path))["cursor"]
    assert cursor is not None
    await app.sweep(after=10)
    if restored:
        app.clock.advance(REOPEN)
        ok(await api.post("/tasks/job/restore", json={"status": "running", "created": "2020-01-01T00:00:00Z"}))
    await run_again(app, api)
    assert ok(await api.request(method, path, params={"cursor": cursor}))["cursor"] is None
    await require_later_run(api)
    assert (await remove(api, method, path))[0] == 1


@pytest.mark.parametrize("cursor", ["x", "1.Nowhere.", "1..x", f"{10**14}.."])
async def test_a_cursor_that_no_step_returned_is_refused(api, cursor):
    assert problem(await api.delete("/tasks/job", params={"cursor": cursor})) == (400, "invalid_request")


async def test_a_resent_delete_by_prefix_spares_later_entries(app, api, first_send):
    async def delete(prefix="a", **fields):
        return await api.post(f"{STORE}/bulk/delete-prefix", json={"prefix": prefix, **fields}, headers=KEY)

    for name in ("a", "a::1"):
        await api.save(name, "first")
    assert ok(await delete(dryRun=True))["deleted"] == 2
    with first_send:
        assert ok(await delete()) == {"deleted": 2, "done": True}
    answered = isinstance(first_send, nullcontext)
    app.clock.advance(0 if answered else REOPEN)
    for name in ("a", "a::1"):
        await api.save(name, "later")
    assert ok(await delete()) == {"deleted": 2 if answered else 0, "done": True}
    assert (problem(await delete("b")), await api.ids()) == (REUSED, ["a", "a::1"])


@pytest.mark.parametrize("was_held", [True, False])
async def test_a_resent_break_spares_the_next_holder(api, first_send, was_held):
    if was_held:
        ok(await api.put(f"{STORE}/locks/a", json={"holder": "first"}))
    with first_send:
        assert (await api.delete(f"{STORE}/locks/a", headers=KEY)).headers["x-deleted"] == str(was_held).lower()
    later = ok(await api.put(f"{STORE}/locks/a", json={"holder": "later"}))
    again = await api.delete(f"{STORE}/locks/a", headers=KEY)
    assert again.headers["x-deleted"] == str(was_held and isinstance(first_send, nullcontext)).lower()
    assert ok(await api.get(f"{STORE}/locks/a")) == later


async def test_a_resent_release_spares_the_next_spellings_claim(app, first_send):
    operator = app.caller(isolation="*")
    await app.caller(isolation="Acme").save("a", 1)
    with first_send:
        ok(await operator.delete("/tenants/acme", headers=KEY))
    await app.caller(isolation="ACME").save("a", 2)
    ok(await operator.delete("/tenants/acme", headers=KEY))
    assert await listed_tenants(app) == [("ACME", True)]


async def test_a_steps_key_belongs_to_one_target_and_is_swept(app):
    for tenant in ("acme", "zenith"):
        api = app.caller(isolation=tenant)
        for name in ("job", "other"):
            ok(await api.report("running", task=name))
            assert ok(await api.delete(f"/tasks/{name}", headers=KEY))["tasks"] == 1
    assert problem(await app.caller("state:delete", isolation="acme").delete("/tasks/job", headers=KEY))[0] == 403
    await app.sweep(after=RETENTION - 0.001)
    assert len(await step_receipts(app)) == 4
    await app.sweep(after=0.001)
    assert await step_receipts(app) == []


async def test_a_full_hub_holds_up_no_delete(app, api):
    await api.save("a", 1)
    with patch.object(app.services.stores.control, "commit", side_effect=StorageFull("It is full.")):
        ok(await api.post(f"{STORE}/bulk/delete-prefix", json={"prefix": "a"}, headers=KEY))
    assert await api.value("a") == ABSENT


async def report(api, status, key, **headers):
    return await api.put("/tasks/job", json={"status": status}, headers={"idempotency-key": key, **headers})


async def test_a_late_beginning_never_begins_another_attempt(app, api):
    first = ok(await api.post("/tasks/job/attempts", headers=KEY))["attempt"]
    ok(await report(api, "failed", "end", **{"x-attempt": str(first)}))
    again = ok(await api.post("/tasks/job/attempts", headers=KEY))
    assert (again["attempt"], again["status"]) == (first, "failed")

    second = ok(await api.post("/tasks/job/attempts"))["attempt"]
    assert problem(await app.another().api.post("/tasks/job/attempts", headers=KEY)) == (409, "superseded")
    assert ok(await api.get("/tasks/job"))["attempt"] == second
    app.clock.advance(RETENTION)
    assert ok(await api.post("/tasks/job/attempts", headers=KEY))["attempt"] > second


@pytest.mark.parametrize("changed_nothing", [False, True])
async def test_a_late_report_changes_no_later_state(app, api, changed_nothing):
    if changed_nothing:
        ok(await api.report("canceled"))
    ok(await report(api, "canceled", "k"))
    for number in range(REMEMBERED_REQUESTS - 1):
        ok(await report(api, "running", str(number)))
    app.clock.advance(RETENTION - 1)
    later = ok(await api.post("/tasks/job/attempts"))
    assert ok(await report(api, "canceled", "k")) == later == ok(await api.get("/tasks/job"))


@pytest.mark.parametrize("as_the_attempt", [False, True])
@pytest.mark.parametrize(("requests", "pause"), [(0, 0), (2 * REMEMBERED_REQUESTS, 0), (0, 23 * 3600)])
async def test_a_repeated_failure_never_fails_the_retry(app, api, as_the_attempt, requests, pause):
    first = str(ok(await api.post("/tasks/job/attempts"))["attempt"])
    headers = KEY | ({"x-attempt": first} if as_the_attempt else {})
    failure = {"json": {"status": "failed", "cleanupStateAfterSeconds": 0}, "headers": headers}
    ok(await api.put("/tasks/job", **failure))
    app.clock.advance(REOPEN)
    retry = {"x-attempt": str(ok(await api.post("/tasks/job/attempts"))["attempt"])}
    await api.save("checkpoint", 1, TASK)
    app.clock.advance(pause)
    for number in range(1 + requests):
        ok(await report(api, "running", str(number), **retry))

    again = await app.another().api.put("/tasks/job", **failure)
    assert again.status_code == 200 or (as_the_attempt and problem(again) == (409, "superseded"))
    await app.sweep()
    assert (ok(await api.get("/tasks/job"))["status"], await api.value("checkpoint", TASK)) == ("running", 1)


async def test_a_later_attempts_report_is_a_new_one_under_the_same_key(api):
    for _ in "12":
        attempt = {"x-attempt": str(ok(await api.post("/tasks/job/attempts"))["attempt"])}
        assert ok(await report(api, "failed", "k", **attempt))["status"] == "failed"


async def test_a_late_request_does_not_bring_a_removed_task_back(app, api):
    ok(await api.post("/tasks/job/attempts", headers=KEY))
    ok(await report(api, "canceled", "k"))
    await remove(api)
    app.clock.advance(REOPEN)
    ok(await report(api, "canceled", "k"))
    assert problem(await api.post("/tasks/job/attempts", headers=KEY)) == (409, "superseded")
    assert problem(await api.get("/tasks/job")) == (404, "not_found")
    ok(await api.report("running"))
    assert ok(await report(api, "canceled", "k"))["status"] == "running"


async def test_a_repeated_restore_succeeds_and_changes_nothing(api):
    async def restore(headers):
        return await api.post("/tasks/job/restore", json={"status": "running"}, headers=headers)

    ok(await restore(KEY))
    ok(await api.report("succeeded"))
    again = await restore(KEY)
    assert (again.status_code, again.json()["status"]) == (201, "succeeded")
    assert problem(await restore({"idempotency-key": "another"})) == (412, "precondition_failed")


@pytest.mark.parametrize("meanwhile", ["a patch", "a save", "a delete"])
async def test_a_repeated_completion_is_answered_from_its_receipt(app, api, meanwhile):
    keyed, tickets = app.caller(headers=KEY), []
    for _ in "12":  # the second is a redelivered job's
        tickets.append(await keyed.begin("a", tags={"k": "v"}))
        await app.send(tickets[-1], b"first")
    first = ok(await keyed.complete("a", tickets[0], size=5))
    assert ok(await keyed.complete("a", tickets[1], size=5)) == first
    method, body = {"a patch": ("PATCH", {"ttl": -1}), "a save": ("PUT", {"value": 1})}.get(meanwhile, ("DELETE", None))
    ok(await api.request(method, f"{STATE}/a", json=body))
    for pause in (0, 3 * 3600):
        await app.sweep(after=pause)
        before = (await api.get(f"{STATE}/a")).headers.get("etag")
        assert [ok(await keyed.complete("a", ticket, size=5)) for ticket in tickets] == [first, first]
        assert (await api.get(f"{STATE}/a")).headers.get("etag") == before
    assert problem(await keyed.complete("a", tickets[0], size=6)) == REUSED


async def test_a_completions_receipt_answers_with_its_refusal_and_only_for_its_key(app, api):
    keyed = app.caller(headers=KEY)
    ticket = await keyed.begin("a", TASK, concurrency="firstWrite")
    await app.send(ticket, b"bytes")
    await api.save("a", 1, TASK)
    assert [problem(await keyed.complete("a", ticket, TASK)) for _ in "12"] == [(412, "precondition_failed")] * 2
    assert problem(await keyed.complete("b", ticket, TASK)) == (404, "not_found")


async def test_a_repeated_copy_is_answered_from_its_receipt(app, api, monkeypatch):
    monkeypatch.setattr(limits, "COPY_IN_MEMORY_BYTES", 0)
    keyed = app.caller(headers=KEY)
    await api.save_blob("source", tag="k:v")
    with monkeypatch.context() as no_time:
        no_time.setattr(copies.times, "COPY_STEP", -1)
        upload_id = ok(await keyed.post(f"{STATE}/a/copy", json={"source": "source"}))["uploadId"]
    bodies = [{"source": "source", "uploadId": upload_id}, {"source": "source"}]
    first = ok(await keyed.post(f"{STATE}/a/copy", json=bodies[0]))
    await api.save("a", "later")
    for pause in (0, 3 * 3600):
        await app.sweep(after=pause)
        assert [ok(await keyed.post(f"{STATE}/a/copy", json=body)) for body in bodies] == [first, first]
        await api.delete(f"{STATE}/source")
    assert (first["tags"], await api.value("a")) == ({"k": "v"}, "later")


async def test_a_copys_step_that_its_first_send_overtakes_gets_the_same_answer(app, api, monkeypatch):
    monkeypatch.setattr(limits, "COPY_IN_MEMORY_BYTES", 0)
    keyed, extend, answers = app.caller(headers=KEY), copies.uploads.extend, []
    await api.save_blob("source")
    with monkeypatch.context() as no_time:
        no_time.setattr(copies.times, "COPY_STEP", -1)
        upload_id = ok(await keyed.post(f"{STATE}/a/copy", json={"source": "source"}))["uploadId"]

    async def send():
        answers.append(ok(await keyed.post(f"{STATE}/a/copy", json={"source": "source", "uploadId": upload_id})))

    async def overtaken(*arguments):
        monkeypatch.setattr(copies.uploads, "extend", extend)
        await send()
        await extend(*arguments)

    monkeypatch.setattr(copies.uploads, "extend", overtaken)
    await send()
    assert answers[0] == answers[1]


async def end_and_restart(app, api, removed):
    ok(await (api.delete("/tasks/job") if removed else api.report("failed", 0)))
    await app.feed()
    app.clock.advance(8)
    ok(await api.report("running"))
    await api.save("a", 100, TASK, keepAfterTask=removed)


@pytest.mark.parametrize("removed", [False, True])
async def test_a_slow_body_does_not_reach_the_tasks_next_run(app, api, removed):
    body = json.dumps({"value": "old", "keepAfterTask": removed}).encode()

    async def slowly():
        yield body[:5]
        app.clock.advance(1)
        await end_and_restart(app, api, removed)
        yield body[5:]

    await api.save("a", 1, TASK)
    late = await api.put(f"{TASK}/state/a", content=slowly(), headers={"content-length": str(len(body))})
    assert (problem(late), await api.value("a", TASK)) == ((409, "task_closed"), 100)


@pytest.mark.parametrize("removed", [False, True])
async def test_a_duplicate_does_not_reach_the_tasks_next_run(app, api, removed):
    def send():
        return [
            api.put(f"{TASK}/state/a", json={"value": 1}, headers={"x-write-id": "writer-1.1"}),
            api.patch(f"{TASK}/state/a", json={"increment": 1}, headers={"x-write-id": "writer-2.1"}),
        ]

    for request in send():
        ok(await request)
    await end_and_restart(app, api, removed)
    for request in send():
        await request
    assert await api.value("a", TASK) == 100


async def test_a_failure_that_format_2_remembered_does_not_end_the_retry(app, api):
    def report():
        return api.put("/tasks/job", json={"status": "failed"}, headers={"idempotency-key": "K"})

    async def as_format_2(task):
        return replace(task, requests=()), None

    ok(await report())
    await app.services.stores.tasks.change(Namespace(None, "job"), as_format_2, repeatable=True)
    ok(await api.post("/tasks/job/attempts"))
    assert ok(await report())["status"] == "running"
