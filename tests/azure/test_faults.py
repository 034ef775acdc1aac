"""The real SDKs, with 429s, 503s and cut connections between them and the emulators."""

import asyncio
import gc
import json
import random
import weakref

import azure.functions as func
import pytest

from state.adapters.azure import errors
from state.functions import host as functions
from state.lifecycle import triggers
from taskstate.protocol.errors import StateError
from tests.support.app import STATE, STORE, TASK, ok, problem
from tests.support.processes import ROOT

FAULTS = ["429", "503", "cut", "applied, then 503", "applied, then cut"]


@pytest.mark.parametrize("fault", FAULTS)
async def test_one_fault_costs_an_increment_nothing(api, cosmos, fault):
    await api.save("n", 0)
    cosmos.once(fault)
    assert ok(await api.patch(f"{STATE}/n", json={"increment": 1}))["value"] == await api.value("n") == 1


@pytest.mark.parametrize("fault", FAULTS[3:])
async def test_a_write_that_the_sdk_resends_after_it_applied_is_not_decided_again(api, direct, cosmos, fault):
    await api.save("n", 0)
    cosmos.once(fault)
    cosmos.after_applying = lambda: direct.api.patch(f"{STATE}/n", json={"increment": 10})
    assert problem(await api.patch(f"{STATE}/n", json={"increment": 1})) == (503, "outcome_unknown")
    assert await api.value("n") == 11


@pytest.mark.parametrize("fault", FAULTS[:3])
async def test_a_batch_that_is_sent_again_still_has_its_conditions(api, direct, cosmos, emulators, fault):
    etag = (await api.save("checked", 1, TASK))["etag"]

    def overtaken(request):
        if request.writes:
            (item,) = [item for item in emulators.items("defaultstatestore") if item["pk"] == "task::job"]
            item["record"][1]["entry"]["etag"] = "another writer's"
            emulators.upsert("defaultstatestore", item)
        return request.writes

    cosmos.once(fault, overtaken)
    response = await api.transact(
        {"op": "save", "id": "a", "value": 1}, {"op": "check", "id": "checked", "etag": etag}, scope=TASK
    )
    assert problem(response) == ((412, "precondition_failed") if fault == "429" else (503, "outcome_unknown"))
    assert await api.ids(TASK) == ["checked"]


async def test_lasting_throttling_is_a_429_with_retry_after(api, cosmos):
    cosmos.fault = lambda request: "429"
    response = await api.put(f"{STATE}/a", json={"value": 1})
    assert (problem(response), response.headers["retry-after"]) == ((429, "throttled"), "1")


async def test_a_storm_of_faults_loses_nothing_and_leaves_nothing(app, api, cosmos, blob, direct):
    chance = random.Random(1)
    cosmos.fault = blob.fault = lambda request: chance.choice(FAULTS) if chance.random() < 0.15 else None

    async def work(n):
        counted = await api.patch(f"{STATE}/n{n % 4}", json={"increment": 1})
        return counted, await api.put(f"{TASK}/state/k{n}/blob?keepAfterTask={n % 2 == 0}", content=b"%d" % n)

    results = await asyncio.gather(*map(work, range(24)))
    await api.report("succeeded", 0)
    await asyncio.gather(app.feed(), app.services.triggers.sweep(), return_exceptions=True)
    cosmos.fault = blob.fault = lambda request: None

    assert {response.status_code for pair in results for response in pair} <= {200, 201, 429, 503}
    sure = sum(counted.is_success for counted, _ in results)
    doubtful = sum(counted.json().get("code") == "outcome_unknown" for counted, _ in results)
    assert 0 < sure <= sum([await api.value(name) for name in await api.ids()]) <= sure + doubtful
    ok(await api.report("succeeded", 0))
    for _ in range(3):
        await app.sweep(after=300)
    for n, (_, saved) in enumerate(results):
        if saved.is_success and n % 2 == 0:
            assert (await api.get(f"{TASK}/state/k{n}/blob")).content == b"%d" % n
    assert await app.blob_keys() == await api.ids(TASK, "id") and all(
        int(name[1:]) % 2 == 0 for name in await api.ids(TASK)
    )


async def test_every_request_and_handler_ends_when_storage_hangs(app, api, cosmos, blob, monkeypatch):
    await api.save_blob("a")
    (name,) = await app.blob_names()
    monkeypatch.setattr(errors, "CALL_SECONDS", 0.2)
    blob.fault = lambda request: "hang"
    assert problem(await api.get(f"{STATE}/a/blob-url")) == (503, "unavailable")
    cosmos.fault = lambda request: "hang"
    assert problem(await api.get(f"{STATE}/a")) == (503, "unavailable")
    assert problem(await api.put(f"{STATE}/b", json={"value": 1})) == (503, "outcome_unknown")
    for handler in (app.blob_event(name), app.services.triggers.tasks_changed(["task::job"])):
        with pytest.raises(StateError):
            await handler
    assert (await app.services.triggers.sweep()).failures == 3


async def test_a_request_that_outlasts_its_limit_is_answered_before_the_platform_gives_up(app, cosmos, monkeypatch):
    hours, minutes, seconds = map(int, json.loads((ROOT / "host.json").read_text())["functionTimeout"].split(":"))
    assert triggers.TIME_ALLOWED / 1000 < functions.BACKGROUND_SECONDS < hours * 3600 + minutes * 60 + seconds
    assert functions.HTTP_SECONDS < 230 and functions.EVENT_SECONDS < 30
    monkeypatch.setattr(functions, "HTTP_SECONDS", 0.2)
    host = functions.Host()
    host._app = app.asgi
    cosmos.fault = lambda request: "hang"
    request = func.HttpRequest("DELETE", f"https://app.test/api/v1{STATE}/a", headers=dict(app.api.headers), body=b"")
    assert json.loads((await host.http(request)).get_body())["code"] == "outcome_unknown"


async def test_what_the_sdks_leave_in_cycles_is_collected_by_the_bytes_moved(app, monkeypatch):
    class Cycle:
        def __init__(self):
            self.itself = self

    monkeypatch.setattr(functions, "COLLECT_AFTER_BYTES", 25_000)
    host = functions.Host()
    host._app = app.asgi
    headers = dict(app.api.headers) | {"content-length": "10000"}
    request = func.HttpRequest("PUT", f"https://app.test/api/v1{STATE}/a/blob", headers=headers, body=b"x" * 10_000)
    gc.disable()
    try:
        left = weakref.ref(Cycle())
        for collected in (False, False, True):
            assert (await host.http(request)).status_code < 300
            assert (left() is None) == collected
    finally:
        gc.enable()


async def test_a_querys_page_is_freed_without_a_garbage_collection(direct):
    ids = [f"p::1::{number}" for number in range(10)]
    for state_id in ids:
        await direct.api.save(state_id, "x" * 60_000)

    def held_values():
        items = (found for holder in gc.get_objects() if type(holder) is list for found in holder)
        return sum(type(item) is dict and len(item.get("json") or "") > 60_000 for item in items)

    gc.collect()
    gc.disable()
    try:
        assert len(ok(await direct.api.get(f"{STATE}?values=true"))["items"]) == 10
        assert len(ok(await direct.api.post(f"{STORE}/bulk/get", json={"ids": ids}))["results"]) == 10
        assert held_values() == 0
    finally:
        gc.enable()
