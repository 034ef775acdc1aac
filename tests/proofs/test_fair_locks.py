"""Workers that compete for one lock on several instances, in virtual time: none starves, and a turn's cost is flat."""

import asyncio
import itertools
import random
from collections import Counter
from contextlib import suppress

import pytest

from state.model.writes import lock_waiters
from state.model.writes.locks import Acquisition
from state.service.entries import locks
from state.service.runtime.waiters import Waiters
from taskstate.protocol.errors import LockHeld
from tests.proofs.callers import ACTOR, NAMESPACES
from tests.proofs.scale import SCALE
from tests.proofs.world import Fate, World, run_in_virtual_time, true_time

NAME = NAMESPACES["generic"].key("contended")


class Contest:
    """`workers` has the number on each instance. The instances in `polling` have no room for waiters."""

    def __init__(self, workers, *, seed=0, hold=0.02, wait=30, polling=(), says_waited=True, seconds=30):
        self.turns, self.longest_wait, self.calls, self.order = Counter(), 0, 0, []
        self._chance, self._holders = random.Random(seed), map(str, itertools.count())
        self._hold, self._wait, self._says_waited, self._seconds = hold, wait, says_waited, seconds
        random.seed(seed)  # the service's own jitter
        run_in_virtual_time(self._run(workers, polling))

    async def _run(self, workers, polling):
        world, running = World([0] * len(workers)), []
        world.fate = self._fate
        for index, count in enumerate(workers):
            store = await world.instance(index).store()
            waiters = Waiters(0 if index in polling else 1000, store.clock)
            running += [self._work(store, waiters, (index, number)) for number in range(count)]
        await asyncio.gather(*running)
        assert not world.violations

    def _fate(self, _call):
        self.calls += 1
        return Fate(None, self._chance.uniform(0.001, 0.004), self._chance.uniform(0.001, 0.004))

    async def _work(self, store, waiters, worker):
        while (asked := true_time()) < self._seconds:
            holder = next(self._holders)
            fence = await self._acquire(store, waiters, holder, asked)
            self.longest_wait = max(self.longest_wait, true_time() - asked)
            self.turns[worker] += 1
            self.order.append(worker)
            await asyncio.sleep(self._hold)
            await locks.release(store, ACTOR, NAME, fence, holder, final=True)

    async def _acquire(self, store, waiters, holder, asked):
        while True:
            wanted = Acquisition(holder, 30_000, waited=self._says_waited * round((true_time() - asked) * 1000))
            with suppress(LockHeld), waiters.waiter(self._wait, (), lambda: asyncio.sleep(0)) as waiter:
                return (await locks.acquire(store, ACTOR, NAME, wanted, waiter)).fence
            if waiter.turned_away:
                await asyncio.sleep(self._chance.uniform(0.5, 1))


@pytest.mark.parametrize("seed", range(2 * SCALE))
@pytest.mark.parametrize(
    "options",
    [{}, {"wait": 1}, {"wait": 1, "says_waited": False}, {"polling": [1]}, {"polling": [1], "says_waited": False}],
    ids=str,
)
def test_a_waiter_on_a_quiet_instance_is_not_starved_by_a_busy_one(seed, options):
    assert Contest([3, 1], seed=seed, **options).longest_wait < 4


def test_it_is_starved_without_places_in_the_record(monkeypatch):
    monkeypatch.setattr(lock_waiters, "with_place", lambda record, *_: record)
    assert Contest([3, 1]).longest_wait > 8


@pytest.mark.parametrize("polling", [(), (0, 1, 2)], ids=["waiting", "polling"])
def test_more_waiters_than_places_all_get_their_turns(polling):
    contest = Contest([10, 10, 10], hold=0.2, wait=3, polling=polling, seconds=60)
    assert contest.longest_wait < 20 and len(contest.turns) == 30  # the holders alone take six seconds a round


def test_one_instance_serves_in_order_at_a_cost_that_does_not_grow_with_the_queue():
    few, many = (Contest([count], hold=0, seconds=10) for count in (3, 100))
    assert many.order[:100] == many.order[100:200] == [(0, number) for number in range(100)]
    assert many.calls / many.turns.total() < 1.3 * few.calls / few.turns.total()
