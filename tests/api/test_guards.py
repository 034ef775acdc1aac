"""X-Guard, and what an attempt may still do after its end."""

import re

import pytest

from state.api.app import ENDPOINTS
from taskstate.protocol.keys import in_path
from tests.api.test_attempts import CANCELED, SUPERSEDED, begin, every_write, task
from tests.support.app import ABSENT, LARGE, STATE, STORE, TASK, ok, problem
from tests.support.paging import remove

OTHER = f"{STORE}/tasks/other"


def guarded(app, number, task_id="job", **binding):
    return app.caller(headers={"x-guard": f"{number}@{task_id}"}, **binding)


async def publish(api, value=1, **options):
    return await api.put(f"{STATE}/result", json={"value": value}, **options)


async def bound_to(app, number):
    return app.with_token(
        ok(await app.api.post("/tokens", json={"taskId": "job", "attempt": number, "scopes": ["*"]}))["token"]
    )


def writes_elsewhere(api):
    for scope in (STORE, OTHER):
        yield api.put(f"{scope}/state/a", json={"value": 0})
        yield api.put(f"{scope}/state/a", json={"value": LARGE})
        yield api.put(f"{scope}/state/a/blob", content=b"late")
        yield api.patch(f"{scope}/state/a", json={"increment": 1})
        yield api.delete(f"{scope}/state/a")
        yield api.post(f"{scope}/state/a/uploads")
        yield api.post(f"{scope}/state/a/copy", json={"source": {"taskId": "job", "stateId": "draft"}})
        yield api.post(f"{scope}/bulk/delete-prefix", json={"prefix": "a"})
        yield api.transact({"op": "delete", "id": "a"}, scope=scope)
        yield api.put(f"{scope}/locks/a", json={"holder": "me"})
    yield api.report("failed", 0, task="other")
    yield api.post("/tasks/other/attempts")
    yield api.post("/tasks/new/restore", json={"status": "running"})
    yield api.delete("/tasks/other")
    yield api.post("/tokens")


@pytest.mark.parametrize("refusal", [SUPERSEDED, CANCELED])
async def test_a_guarded_write_is_refused_whatever_its_target(app, api, refusal):
    worker = guarded(app, (await begin(app)).number)
    await worker.save("draft", 0, TASK)
    for scope in (STORE, OTHER):
        await worker.save("a", 7, scope)
    other = app.another()
    await begin(other) if refusal == SUPERSEDED else ok(await other.api.report("canceled"))
    app.clock.advance(1)

    assert [problem(await write) for write in writes_elsewhere(worker)] == [refusal] * 25
    bulk = ok(await worker.post(f"{STORE}/bulk/save", json={"items": [{"id": "a", "value": 0}]}))
    assert bulk["results"][0]["error"]["code"] == refusal[1]
    assert [await worker.value("a", scope) for scope in (STORE, OTHER)] == [7, 7]
    assert ok(await worker.post(f"{STORE}/bulk/get", json={"ids": ["a"]}))["results"][0]["status"] == 200
    assert (ok(await api.get("/tasks/other"))["status"], await app.blob_keys()) == ("created", [])


async def test_an_instance_that_remembers_the_earlier_attempt_accepts_the_new_ones_guard(app):
    ok(await publish(guarded(app, (await begin(app)).number)))
    ok(await publish(guarded(app, (await begin(app.another())).number)))


@pytest.mark.parametrize("then", ["reopened", "removed"])
@pytest.mark.parametrize("delay", [0, 600])
async def test_an_attempt_that_succeeded_may_publish_until_its_task_is_reopened_or_removed(app, api, then, delay):
    attempt = await begin(app)
    ok(await attempt.report("succeeded", delay))
    await app.sweep(after=10)
    ok(await publish(worker := guarded(app, attempt.number)))
    await remove(api) if then == "removed" else ok(await api.report("running", reopen=True))
    assert (problem(await publish(worker, 2)), await api.value("result")) == (SUPERSEDED, 1)


@pytest.mark.parametrize("own", [True, False])
async def test_a_failure_ends_the_attempt_for_good_when_the_task_runs_again(app, api, own):
    attempt = await begin(app)
    ok(await (attempt if own else api).report("failed", 600))
    ok(await api.report("running"))
    assert problem(await publish(guarded(app, attempt.number))) == SUPERSEDED


async def test_a_superseded_worker_gets_the_answer_to_a_repeat_and_can_give_things_up(app, api):
    worker, key = guarded(app, (await begin(app)).number), {"idempotency-key": "k"}
    first, ticket = ok(await publish(worker, headers=key)), await worker.begin("file")
    ok(await worker.put(f"{STORE}/locks/a", json={"holder": "me"}))
    await begin(app)
    await api.save("result", 2)
    assert (ok(await publish(worker, headers=key)), await api.value("result")) == (first, 2)
    assert problem(await worker.delete(f"{STORE}/locks/a")) == SUPERSEDED
    ok(await worker.post(f"{STORE}/locks/a/release", json={"holder": "me"}))
    assert ok(await worker.delete(f"{STATE}/file/uploads/{ticket['uploadId']}"))["status"] == "aborted"


@pytest.mark.parametrize("completer", ["itself", "no attempt", "the successor"])
async def test_an_upload_keeps_the_guard_that_it_began_under(app, api, completer):
    ticket = await guarded(app, (await begin(app)).number).begin("result", autoComplete=completer == "itself")
    successor = guarded(app, (await begin(app)).number)
    await app.send(ticket, b"late")
    if completer != "itself":
        assert problem(await (api if completer == "no attempt" else successor).complete("result", ticket)) == SUPERSEDED
    await app.sweep(after=5)
    assert (await api.ids(), await app.blob_keys()) == ([], [])


async def test_a_guard_beside_the_same_attempt_lets_it_repeat_its_last_report(app):
    number = (await begin(app)).number
    worker = app.caller(headers={"x-attempt": str(number), "x-guard": f"{number}@JOB"})
    assert ok(await worker.report("failed", 0)) == ok(await worker.report("failed", 0))


async def test_a_guard_names_a_task_of_the_requests_tenant_that_the_token_reaches(app):
    name = in_path("Eu/é@1")
    acme = app.caller(isolation="Acme")
    number = ok(await acme.post(f"/tasks/{name}/attempts"))["attempt"]
    ok(await publish(guarded(app, number, name, isolation="Acme")))
    assert problem(await publish(guarded(app, number, name, isolation="zenith"))) == SUPERSEDED
    refused = await guarded(app, number - 1, name, isolation="ACME").report("running")
    assert problem(refused) == (409, "isolation_key_conflict")
    refused = await guarded(app, number, name, isolation="Acme", task="job").put(f"{TASK}/state/a", json={"value": 1})
    assert problem(refused) == (403, "forbidden")


@pytest.mark.parametrize("text", ["", "7", "7@", "@job", "0@job", "None@job", "job@7"])
async def test_a_malformed_guard_is_refused(api, text):
    refused = await publish(api, headers={"x-guard": text})
    assert problem(refused) == (400, "invalid_request") and "X-Guard" in refused.text
    assert await api.value("result") == ABSENT


async def test_every_route_but_a_get_documents_the_guard(api):
    paths = ok(await api.get("/openapi.json"))["paths"]
    for endpoint in ENDPOINTS:
        names = [one["name"] for one in paths[f"/api/v1{endpoint.path}"][endpoint.method.lower()]["parameters"]]
        assert ("X-Guard" in names) == (endpoint.method != "GET"), endpoint


@pytest.mark.parametrize("status", ["succeeded", "failed"])
async def test_a_bound_token_changes_nothing_once_its_attempt_has_ended(app, api, status):
    bound = await bound_to(app, (await begin(app)).number)
    await bound.save("page", 1, TASK)
    ended = ok(await bound.report(status, 600))

    answers = [await write for write in every_write(bound)]
    refused = [problem(answer) for answer in answers if not answer.is_success]
    accepted = [re.sub(".*/v1", "", str(answer.url)) for answer in answers if answer.is_success]
    assert (refused, accepted) == ([SUPERSEDED] * 11, ["/tasks/job/heartbeat", "/tasks/job"])
    assert problem(await bound.report("running", reopen=True)) == SUPERSEDED
    assert (await task(api), await bound.value("page", TASK)) == (ended, 1)

    ok(await api.report("running", reopen=True))
    assert problem(await bound.put(f"{TASK}/state/page", json={"value": 2})) == SUPERSEDED
    await remove(api)
    app.clock.advance(10)
    assert problem(await bound.post("/tasks/job/restore", json={"status": "running"})) == (403, "forbidden")


async def test_an_attempts_first_reason_for_failing_stays(app, api):
    wrapper = await begin(app)
    ok(await (await bound_to(app, wrapper.number)).report("failed", failure="No input."))
    assert ok(await wrapper.report("failed", 60, failure="It exited with code 1."))["failure"] == "No input."
    assert ok(await api.report("failed", failure="Given up."))["failure"] == "Given up."

    retry = await begin(app)
    ok(await api.report("failed", failure="It timed out."))
    assert problem(await retry.report("failed", failure="No disk.")) == SUPERSEDED
    assert ok(await api.get("/tasks/job"))["failure"] == "It timed out."
