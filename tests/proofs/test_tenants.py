"""The narrow races of a purged tenant's key: each is safe with its safeguard, and only with it."""

import asyncio

import pytest

from state.service.access import admission, tenants
from state.service.commit import record_table
from state.service.stores.registry import Stores
from tests.proofs.simulation import LATEST
from tests.proofs.tenants import TENANT, Tenancy
from tests.proofs.world import Fate, World, run_in_virtual_time

KEY, OTHER = TENANT.key("a"), TENANT.key("b")


def next_commits(world, *fates):
    waiting = list(fates)
    world.fate = lambda call: waiting.pop(0) if waiting and call == "commit" else Fate()


async def take_over(world, tenancy):
    for _ in range(200):
        if not isinstance(await tenancy.save(world.instance(0), "ACME", KEY), str):
            return
        await asyncio.sleep(2)


async def a_write_lands_late(world, tenancy):
    await tenancy.purge(world.instance(0), "Acme")
    await asyncio.sleep(28)
    next_commits(world, Fate(before=LATEST))
    await asyncio.gather(tenancy.save(world.instance(1), "Acme", OTHER), take_over(world, tenancy))


async def a_write_follows_a_mark_that_landed_late(world, tenancy):
    await tenancy.delete(world.instance(1), "Acme", KEY)
    next_commits(world, Fate(before=LATEST))
    purging = asyncio.create_task(tenancy.purge(world.instance(0), "Acme"))
    await asyncio.sleep(85)
    next_commits(world, Fate(before=LATEST))
    await asyncio.gather(purging, tenancy.save(world.instance(1), "Acme", OTHER), take_over(world, tenancy))


async def a_write_queues_for_long(world, tenancy):
    queued = asyncio.create_task(tenancy.save(world.instance(1), "Acme", OTHER, linger=200))
    await tenancy.purge(world.instance(0), "Acme")
    await asyncio.gather(queued, take_over(world, tenancy))


async def a_read_waits_for_long(world, tenancy):
    waiting = asyncio.create_task(tenancy.get(world.instance(1), "Acme", KEY, linger=200))
    await tenancy.purge(world.instance(0), "Acme")
    await asyncio.gather(waiting, take_over(world, tenancy))


async def an_upload_is_all_that_the_tenant_has(world, tenancy):
    await tenancy.purge(world.instance(0), "Acme")
    await tenancy.upload(world.instance(1), "Acme", OTHER, arrives_after=200)
    await take_over(world, tenancy)


async def a_tenant_comes_and_goes_during_a_read(world, tenancy):
    await tenancy.purge(world.instance(1), "Acme")
    await asyncio.sleep(160)
    reading = asyncio.create_task(tenancy.get(world.instance(1), "Acme", KEY, linger=10))
    await asyncio.sleep(1)
    await tenancy.save(world.instance(0), "ACME", KEY)
    slow = [Fate(after=LATEST), Fate(before=LATEST)]  # the read of the entry, and then that of the claim
    world.fate = lambda call: slow.pop(0) if slow and asyncio.current_task() is reading else Fate()
    await asyncio.sleep(10)
    await tenancy.purge(world.instance(0), "ACME")
    await reading


def waiting_for_writes_in_flight(patch):
    patch(tenants, "PURGE_WAIT", 35_000)


def timing_the_wait_from_the_landed_mark(patch):
    def from_the_purge(claim, now):
        return claim.purged_at is not None and claim.purged_at + tenants.PURGE_WAIT <= now

    patch(tenants.Claim, "is_free", from_the_purge)


def the_check_before_a_commit(patch):
    patch(record_table, "run_check", lambda: asyncio.sleep(0))


def the_check_before_an_answer(patch):
    async def check_first_only(stores, isolation, spelling, intent, work):
        if intent is not admission.Intent.READ:
            return await admission.admit(stores, isolation, spelling, intent, work)
        await stores.tenants.check(isolation, spelling)
        return await work()

    patch("tests.proofs.tenants.admit", check_first_only)


def refusing_a_read_that_outlasts_a_tenancy(patch):
    patch(admission, "_SHORTEST_TENANCY", 10**9)


def searching_the_rows_without_an_entry(patch):
    has_state = Stores._has_state
    patch(Stores, "_has_state", lambda stores, isolation, unlisted: has_state(stores, isolation, False))


async def run(race):
    world = World([0, 0])
    tenancy = Tenancy(world)
    await tenancy.save(world.instance(1), "Acme", KEY)
    await race(world, tenancy)
    await tenancy.require_a_purge_leaves_nothing()


@pytest.mark.parametrize(
    ("switch_off", "race"),
    [
        (waiting_for_writes_in_flight, a_write_lands_late),
        (timing_the_wait_from_the_landed_mark, a_write_follows_a_mark_that_landed_late),
        (the_check_before_a_commit, a_write_queues_for_long),
        (the_check_before_an_answer, a_read_waits_for_long),
        (refusing_a_read_that_outlasts_a_tenancy, a_tenant_comes_and_goes_during_a_read),
        (searching_the_rows_without_an_entry, an_upload_is_all_that_the_tenant_has),
    ],
    ids=lambda value: value.__name__,
)
def test_a_race_for_a_purged_key_is_safe_with_its_safeguard_and_only_with_it(switch_off, race, monkeypatch):
    run_in_virtual_time(run(race))
    switch_off(monkeypatch.setattr)
    with pytest.raises(AssertionError, match=r"without the key's claim|read another's"):
        run_in_virtual_time(run(race))
