"""Who gets a lock that several are waiting for, and who no longer does."""

import asyncio

import pytest

from state.service.runtime.waiters import Waiters
from taskstate.protocol.coordination import HOSTED_WAIT_SECONDS
from tests.support.app import STORE, App, ok, problem
from tests.support.clock import StoppedClock
from tests.support.waiting import until_asleep

LOCK = f"{STORE}/locks/a"
HELD, LOST, FREE = (409, "lock_held"), (409, "lock_lost"), (404, "not_found")


@pytest.fixture
async def app(backend, tmp_path):
    app = App(tmp_path, backend, clock=StoppedClock())
    yield app
    await app.aclose()


def ask(api, holder, wait=0, **fields):
    return api.put(LOCK, params={"wait": wait}, json={"holder": holder, "worker": holder, "lease": 600, **fields})


async def waiting(api, holder, wait=60, **fields):
    request = asyncio.create_task(ask(api, holder, wait, **fields))
    await until_asleep(request)
    return request


async def release(api, holder, **fields):
    ok(await api.post(f"{LOCK}/release", json={"holder": holder, **fields}))


@pytest.mark.parametrize("final", [{}, {"final": True}])
@pytest.mark.parametrize("elsewhere", [False, True])
async def test_a_release_withdraws_its_holders_waiting_request(app, api, final, elsewhere):
    ok(await ask(api, "first"))
    abandoned = await waiting(api, "gone")
    await release(app.another().api if elsewhere else api, "gone", **final)
    await release(api, "first")
    assert problem(await abandoned) == LOST
    assert problem(await api.get(LOCK)) == FREE


@pytest.mark.parametrize("had_it", [False, True])
async def test_a_request_that_arrives_after_its_final_release_gets_nothing(app, api, had_it):
    fence = {"fence": ok(await ask(api, "gone"))["fence"]} if had_it else {}
    await release(api, "gone", final=True, **fence)
    await release(api, "next", fence=ok(await ask(api, "next"))["fence"], final=True)
    assert problem(await ask(app.another().api, "gone")) == LOST
    assert problem(await api.get(LOCK)) == FREE


async def test_a_holder_can_be_used_again_and_keeps_the_lease_that_it_was_told(app, api):
    ok(await ask(api, "first"))
    await release(api, "me")
    request = await waiting(api, "me")
    app.clock.advance(20)
    await release(api, "first")
    fence = ok(await request)["fence"]
    app.clock.advance(599)
    ok(await api.post(f"{LOCK}/renew", json={"holder": "me", "fence": fence}))
    await release(api, "me")
    ok(await ask(api, "me"))


async def test_only_a_grant_after_a_wait_has_the_short_lease(app, api):
    ok(await ask(api, "first", wait=60, leaseAfterWait=5))
    abandoned = await waiting(api, "gone", leaseAfterWait=5)
    app.clock.advance(20)
    assert ok(await api.get(LOCK))["worker"] == "first"
    await release(api, "first")
    ok(await abandoned)
    app.clock.advance(5)
    assert problem(await api.get(LOCK)) == FREE


async def test_a_duplicate_that_the_lock_has_forgotten_soon_lapses(app, api):
    for holder in map(str, range(20)):
        await release(api, holder, fence=ok(await ask(api, holder, leaseAfterWait=5))["fence"], final=True)
    ok(await ask(api, "0", leaseAfterWait=5))
    app.clock.advance(5)
    assert problem(await api.get(LOCK)) == FREE


async def test_an_instance_grants_a_lock_in_the_order_of_asking(api):
    ok(await ask(api, "0"))
    requests = [await waiting(api, str(n)) for n in range(1, 6)]
    for n, request in enumerate(requests):
        await release(api, str(n))
        assert problem(await ask(api, "newcomer")) == HELD
        assert ok(await request)["worker"] == str(n + 1)
        ok(await ask(api, str(n + 1)))  # a holder that asks again does not queue


async def test_a_waiter_that_asks_again_says_how_long_it_has_waited(api):
    ok(await ask(api, "first"))
    later, earlier = await waiting(api, "later"), await waiting(api, "earlier", waited=1)
    await release(api, "first")
    ok(await earlier)
    await release(api, "earlier")
    ok(await later)


@pytest.mark.parametrize("ending", ["returns", "dies", "gives up"])
async def test_a_caller_that_polls_keeps_its_place_while_it_lives(app, api, ending):
    no_waiters = app.another(settings={"TASKSTATE_MAX_WAITERS": "0"}).api
    ok(await ask(api, "first"))
    for _ in range(10):
        assert problem(await ask(no_waiters, "poller", wait=30)) == HELD
        app.clock.advance(1)
    await release(api, "first")
    refused = await ask(api, "newcomer")
    assert problem(refused) == HELD and "waited longer" in refused.text
    if ending == "returns":
        ok(await ask(no_waiters, "poller", wait=30))
    if ending == "dies":
        app.clock.advance(3)
    else:
        await release(api, "poller")
    ok(await ask(api, "newcomer"))


async def test_a_single_try_takes_no_place(app, api):
    ok(await ask(api, "first"))
    assert problem(await ask(api, "passer-by")) == HELD
    app.clock.advance(2)
    await release(api, "first")
    ok(await ask(api, "newcomer"))


@pytest.mark.parametrize("asks_again", [True, False])
async def test_a_host_that_cannot_see_a_caller_leave_offers_the_lock_for_seconds(app, api, asks_again):
    app.services.waiters = Waiters(9, app.clock, HOSTED_WAIT_SECONDS)
    ok(await ask(api, "first"))
    request = await waiting(api, "plain")
    await release(api, "first")
    assert problem(await request) == problem(await ask(api, "newcomer")) == HELD
    assert problem(await api.get(LOCK)) == FREE
    if asks_again:
        app.clock.advance(1)
        ok(await ask(api, "plain", wait=60))
    app.clock.advance(5)
    assert (await ask(api, "newcomer")).is_success != asks_again
