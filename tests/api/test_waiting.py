import asyncio
from unittest.mock import patch

import pytest

from tests.support.app import STATE, TASK, App, ok, problem
from tests.support.clock import StoppedClock
from tests.support.waiting import asleep, next_poll, until_asleep


@pytest.fixture
async def app(backend, tmp_path):
    app = App(tmp_path, backend, clock=StoppedClock())
    yield app
    await app.aclose()


async def waiting(app, path, held=None, api=None, **query):
    headers = {"if-none-match": held} if held else {}
    return await sent_to_sleep(app, (api or app.api).get(path, params={"wait": 60, **query}, headers=headers))


async def sent_to_sleep(app, sending):
    """A request that has looked, found no change, and gone to sleep."""
    before = len(app.services.waiters)
    request = asyncio.create_task(sending)
    await until_asleep(request)
    assert len(app.services.waiters) > before
    return request


async def etag(api, path, **query):
    return (await api.get(path, params=query)).headers["etag"]


def answer(request):
    return asyncio.wait_for(request, 60)


async def test_a_commit_wakes_those_who_wait_for_an_entry_to_come_change_and_go(app, api):
    request = await waiting(app, f"{STATE}/k")
    await api.save("k", 1)
    first = await answer(request)
    assert ok(first)["value"] == 1
    request = await waiting(app, f"{STATE}/k", first.headers["etag"])
    await api.save("k", 2)
    second = await answer(request)
    assert ok(second)["value"] == 2
    assert ok(await api.get(f"{STATE}/k?wait=60", headers={"if-none-match": first.headers["etag"]}))["value"] == 2
    request = await waiting(app, f"{STATE}/k", second.headers["etag"])
    await api.delete(f"{STATE}/k")
    assert problem(await answer(request)) == (404, "not_found")


async def test_a_wait_ends_with_the_answer_that_it_began_with(app, api):
    held = (await api.save("k", 1))["etag"]
    present, absent = await waiting(app, f"{STATE}/k", held), await waiting(app, f"{STATE}/other")
    app.clock.advance(60)
    assert [(await answer(request)).status_code for request in (present, absent)] == [304, 404]
    assert "retry-after" not in present.result().headers
    assert len(app.services.waiters) == 0
    assert problem(await api.get(f"{STATE}/k?wait=61")) == (400, "invalid_request")


async def test_an_expiry_is_a_change(app, api):
    request = await waiting(app, f"{STATE}/k", (await api.save("k", 1, ttl=5))["etag"])
    app.clock.advance(5)
    assert (await answer(request)).status_code == 404


async def test_another_instances_commit_is_found_by_the_poll(app):
    other = app.another().api
    held = (await other.save("k", 1))["etag"]
    await app.api.value("k")
    request = await waiting(app, f"{STATE}/k", held)
    await other.save("k", 2)
    app.clock.advance(1)
    assert ok(await answer(request))["value"] == 2


@pytest.mark.parametrize("elsewhere", [False, True])
async def test_a_tasks_close_is_a_change(app, api, elsewhere):
    request = await waiting(app, f"{TASK}/state/k", (await api.save("k", 1, TASK))["etag"])
    ok(await (app.another().api if elsewhere else api).report("succeeded", 0))
    app.clock.advance(elsewhere)
    assert (await answer(request)).status_code == 404


async def test_a_waiter_ends_with_its_token(app, api):
    request = await waiting(app, f"{STATE}/k", api=app.caller(minutes=0.5))
    app.clock.advance(31)
    assert problem(await answer(request)) == (401, "unauthorized")


@pytest.mark.parametrize("waits_for", ["an entry", "a listing", "a lock"])
@pytest.mark.parametrize("code", ["task_canceled", "superseded"])
async def test_a_waiter_ends_with_its_attempt(app, api, waits_for, code):
    worker = app.caller(headers={"x-attempt": str(ok(await api.post("/tasks/job/attempts", json={}))["attempt"])})
    if waits_for == "an entry":
        request = await waiting(app, f"{TASK}/state/k", api=worker)
    elif waits_for == "a listing":
        request = await waiting(app, f"{TASK}/state", await etag(api, f"{TASK}/state"), worker)
    else:
        ok(await api.put(f"{TASK}/locks/a", json={"holder": "another"}))
        request = await sent_to_sleep(app, worker.put(f"{TASK}/locks/a?wait=60", json={"holder": "me"}))
    ok(await (api.report("canceled", 60) if code == "task_canceled" else api.post("/tasks/job/attempts", json={})))
    assert problem(await answer(request)) == (409, code)


async def test_past_the_cap_and_at_a_stop_the_caller_is_told_to_poll(app):
    capped = app.another(settings={"TASKSTATE_MAX_WAITERS": "1"})
    held = (await capped.api.save("k", 1))["etag"]
    request = await waiting(capped, f"{STATE}/k", held)
    refused = await answer(capped.api.get(f"{STATE}/k?wait=60", headers={"if-none-match": held}))
    capped.services.waiters.stop()
    for response in (refused, await answer(request)):
        assert (response.status_code, response.headers["retry-after"]) == (304, "1")


async def test_a_waiter_ends_when_its_token_is_revoked_on_another_instance(app):
    token = app.token()
    request = await waiting(app, f"{STATE}/k", api=app.with_token(token))
    ok(await app.another().api.post("/tokens/revoke", json={"token": token}))
    app.clock.advance(30)
    assert problem(await answer(request)) == (401, "unauthorized")


@pytest.mark.parametrize("elsewhere", [False, True])
async def test_a_listing_waits_for_its_own_entries_to_come_expire_and_be_cleaned_up(app, api, elsewhere):
    writer, query = app.another().api if elsewhere else api, {"prefix": "part", "kind": "task"}

    async def after(change, seconds=0):
        request = await waiting(app, STATE, await etag(api, STATE, **query), **query)
        await change
        app.clock.advance(seconds or elsewhere)
        return [item["stateId"] for item in ok(await answer(request))["items"]]

    assert await after(writer.save("part::1", 1, TASK)) == ["part::1"]
    assert await after(writer.save("part::2", 1, TASK, ttl=10)) == ["part::1", "part::2"]
    assert await after(writer.save("other", 1, TASK), seconds=10) == ["part::1"]
    assert await after(writer.report("succeeded", 0)) == []


async def test_a_task_is_awaited_until_it_exists_and_until_its_lease_runs_out(app, api):
    request = await waiting(app, "/tasks/job")
    ok(await api.post("/tasks/job/attempts", json={"lease": 20}))
    assert ok(await answer(request))
    request = await waiting(app, "/tasks/job", await etag(api, "/tasks/job"))
    app.clock.advance(20)
    assert ok(await answer(request))["stale"]


async def test_many_waiters_on_a_key_share_one_read_a_second(app, api, monkeypatch):
    held = (await api.save("k", 1))["etag"]
    requests = [await waiting(app, f"{STATE}/k", held) for _ in range(20)]
    table, reads = (await app.store()).records.table, []
    read = table.read

    async def counted(*arguments, **options):
        reads.append(arguments)
        return await read(*arguments, **options)

    monkeypatch.setattr(table, "read", counted)
    polled = next_poll(monkeypatch)
    app.clock.advance(1)
    await answer(polled.wait())
    assert len(reads) == 1 and all(map(asleep, requests))
    app.services.waiters.stop()
    await asyncio.gather(*requests)


@pytest.mark.parametrize("ending", ["POST /purge", "DELETE /tenants/acme"])
async def test_a_wait_is_never_answered_with_the_next_tenants_value(app, ending):
    other = app.another()
    await app.caller(isolation="Acme").save("a", 1)
    request = await waiting(app, f"{STATE}/config", api=app.caller(isolation="Acme"))
    ok(await other.caller(isolation="*", headers={"x-isolation-key": "Acme"}).request(*ending.split()))
    with patch.object(app.clock, "_moved", asyncio.Event()):  # the waiter sleeps on
        app.clock.advance(36)
    await other.caller(isolation="ACME").put(f"{STATE}/config", json={"value": "ACME's"})
    app.clock.advance(60)
    assert (await request).status_code in (404, 409)
