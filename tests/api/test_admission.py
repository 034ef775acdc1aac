"""Large bodies, values and responses wait for room, and large computations let other requests by."""

import asyncio
import json

import pytest

from state.service.runtime import memory, time_slices
from state.service.runtime.memory import Pool
from taskstate.protocol import merging
from taskstate.protocol.limits import MIB
from tests.support.app import STATE, STORE, ok, problem
from tests.support.waiting import until

BIG = "x" * (2 * MIB)


async def test_a_pool_serves_in_order_and_lets_its_oldest_holder_grow():
    pool = Pool(10 * MIB)
    await pool.hold("first", 4 * MIB)
    await pool.hold("second", 4 * MIB)
    large, later = (asyncio.create_task(pool.hold(name, size * MIB)) for name, size in [("large", 6), ("later", 2)])
    await asyncio.sleep(0)
    assert pool.try_hold("medium", MIB) and not pool.try_hold("second", 8 * MIB)
    assert pool.try_hold("first", 20 * MIB) and pool.used == 25 * MIB
    pool.release("first")
    assert pool.used == 5 * MIB  # `later` would fit, but must not pass `large`
    large.cancel()
    await later
    assert pool.used == 7 * MIB


@pytest.mark.parametrize(
    ("pool", "method", "path", "body"),
    [
        ("bodies", "PUT", f"{STATE}/new", {"value": BIG}),
        ("values", "GET", f"{STATE}/large", None),
        ("values", "GET", f"{STATE}/file/blob", None),
        ("values", "PATCH", f"{STATE}/large", {"merge": {"b": 1}}),
        ("values", "GET", f"{STATE}?prefix=small&values=true", None),
        ("values", "POST", f"{STORE}/bulk/get", {"ids": [f"small::{n}" for n in range(4)]}),
    ],
)
async def test_a_large_request_waits_for_room_or_gets_429(app, api, monkeypatch, pool, method, path, body):
    await api.save("large", {"a": BIG})
    await api.save_blob("file", BIG.encode())
    for n in range(4):
        await api.save(f"small::{n}", "x" * 60_000)
    pool = getattr(app.services.memory, pool)
    pool.resize("others", 1000 * MIB, ("name", "tester"))
    with monkeypatch.context() as patch:
        patch.setattr(memory, "WAIT_SECONDS", 0)
        assert problem(await api.request(method, path, json=body)) == (429, "throttled")
    request = asyncio.create_task(api.request(method, path, json=body))
    await api.save("tiny", 1)
    assert (await api.value("tiny"), request.done()) == (1, False)
    pool.release("others")
    assert (await request).is_success
    assert (app.services.memory.bodies.used, app.services.memory.values.used) == (0, 0)


async def test_whatever_one_caller_holds_the_others_share_a_reserve():
    pool = Pool(6 * MIB, reserve=4 * MIB)
    for name in "ab":
        await pool.hold(name, 3 * MIB, "greedy")
    queued = asyncio.create_task(pool.hold("c", 2 * MIB, "greedy"))
    await asyncio.sleep(0)
    assert pool.try_hold("d", 2 * MIB, "modest") and not pool.try_hold("e", 3 * MIB, "third")
    earlier = asyncio.create_task(pool.hold("e", 3 * MIB, "third"))
    await asyncio.sleep(0)
    assert not pool.try_hold("f", 2 * MIB, "fourth")  # it would fit, but must not pass `earlier`
    pool.release("d")
    await earlier
    assert (pool.used, queued.done()) == (9 * MIB, False)
    queued.cancel()


@pytest.mark.parametrize(
    ("slow", "other"),
    [({"isolation": "a"}, {"isolation": "b"}), ({"name": "a"}, {"name": "b"})],
    ids=["tenants", "names"],
)
async def test_one_callers_slow_bodies_do_not_hold_up_anothers(make_app, monkeypatch, slow, other):
    app, go_on, begun = make_app(TASKSTATE_BODY_LIMIT_BYTES=str(2 * MIB)), asyncio.Event(), []
    slow, other, data = app.caller(**slow), app.caller(**other), b"x" * (2 * MIB)

    async def trickle():
        begun.append(1)
        await go_on.wait()
        yield data

    length = {"content-length": str(len(data))}
    held = [asyncio.create_task(slow.put(f"{STATE}/{n}/blob", content=trickle(), headers=length)) for n in range(3)]
    await until(lambda: len(begun) == 3)
    with monkeypatch.context() as patch:
        patch.setattr(memory, "WAIT_SECONDS", 0)
        answers = [await api.put(f"{STATE}/more/blob", content=data) for api in (slow, other)]
    go_on.set()
    assert [answer.status_code for answer in answers + await asyncio.gather(*held)] == [429, 201, 201, 201, 201]


async def test_a_deployments_body_limit_is_named(make_app):
    api = make_app(TASKSTATE_BODY_LIMIT_BYTES=str(MIB)).api
    refused = await api.put(f"{STATE}/a", json={"value": BIG})
    assert problem(refused) == (413, "too_large") and "(TASKSTATE_BODY_LIMIT_BYTES)" in refused.text
    assert "1,048,576" in refused.text and ok(await api.get("/stores"))["items"][0]["bodyLimit"] == MIB


async def test_a_large_merge_is_computed_once_and_pauses_for_others(api, monkeypatch):
    value = {f"k{n}": n for n in range(50_000)}
    await api.save("a", value)
    merge, turns = merging.merge, []

    def observed(target, patch):
        turns.append(0)
        steps = merge(target, patch)
        while True:
            asyncio.get_running_loop().call_soon(turns.append, 1)
            try:
                next(steps)
            except StopIteration as end:
                turns.append(2)
                return end.value
            yield

    monkeypatch.setattr(merging, "merge", observed)
    monkeypatch.setattr(time_slices, "_SLICE_SECONDS", 0)
    response = await api.patch(f"{STATE}/a", json={"merge": {"k7": "seven"}})
    assert json.loads(response.content)["value"] == value | {"k7": "seven"}
    assert turns.count(0) == 1 and turns.index(2) > 20
