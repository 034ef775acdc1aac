"""Callers that coordinate: they run attempts, hold locks and wait for changes, and write down what they were told."""

import asyncio
import itertools
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace
from unittest.mock import Mock

from msgspec.structs import replace
from starlette.responses import Response

from state.api import waiting
from state.model.tasks.attempts import Beginning, Heartbeat
from state.model.tasks.records import Report
from state.model.writes.callers import LockGuard
from state.model.writes.locks import Acquisition
from state.service.entries import locks
from taskstate.protocol.enums import Status
from taskstate.protocol.errors import LockLost, NotFound, StateError
from tests.proofs.callers import ACTOR, NAMESPACES, Said, Step
from tests.proofs.world import Died, true_time

LEASE = 5
WAIT = 60
REMEMBERED = 110
"""How long a lock surely remembers a withdrawal, on any clock."""
NEVER = float("inf")
TASK = NAMESPACES["task"]


@dataclass
class Holding:
    """One acquisition of a namespace's lock."""

    namespace: str
    fence: int
    asked: float
    acquired: float
    until: float
    """The holder may count on it until then, less the clocks' skew, unless it is broken or its task closes."""
    holder: str
    told_lost: float = NEVER


@dataclass
class Wait:
    version: int
    start: float
    end: float


class Workers:
    def __init__(self, callers, fail_stale_after=-1):
        self.callers, self.fail_stale_after = callers, fail_stale_after
        self.attempts, self.heartbeats, self.holdings, self.breaks, self.waits = [], [], [], [], []
        self._names = map(str, itertools.count())

    async def begin_attempt(self, instance):
        """An actor that writes as the new attempt, or None."""
        report = Report(Status.RUNNING, self.callers.delay, True, None, self.fail_stale_after)
        said = Said(False, true_time())
        task = await self.callers.say(
            said, instance.services.stores.tasks.begin_attempt(TASK, Beginning(report, LEASE * 1000))
        )
        if task is None:
            return None
        self.attempts.append((said, task.attempt.number))
        return replace(ACTOR, attempt=task.attempt.number)

    async def heartbeat(self, instance, actor):
        start = true_time()
        task = await _or_none(instance.services.stores.tasks.heartbeat(TASK, Heartbeat(actor.attempt)))
        if task is not None:
            self.heartbeats.append(Said(False, start, true_time(), attempt=actor.attempt))

    async def acquire(self, instance, namespace, actor=ACTOR, wait=0):
        """The holding and an actor whose writes it guards, or None."""
        holder, asked = next(self._names), true_time()

        async def run():
            store, name = await instance.store(), _lock(namespace)
            with instance.services.waiters.waiter(wait, (), _nothing) as waiter:
                return await locks.acquire(store, actor, name, Acquisition(holder, LEASE * 1000), waiter)

        if (lock := await _or_none(run())) is None:
            return None
        self.holdings.append(holding := Holding(namespace, lock.fence, asked, true_time(), asked + LEASE, holder))
        return holding, replace(actor, lock=LockGuard(_lock(namespace).state_id, lock.fence))

    async def give_up(self, asking, withdrawing, delay, patience):
        """Asks for the generic lock, with a request that is `delay` late, and withdraws after `patience`."""
        holder, name, world = next(self._names), _lock("generic"), self.callers.world

        async def ask():
            with asking.services.waiters.waiter(WAIT, (), _nothing) as waiter:
                await locks.acquire(await asking.store(), ACTOR, name, Acquisition(holder, LEASE * 1000), waiter)

        world.later(delay, ask)
        await asyncio.sleep(patience)
        start = true_time()
        with suppress(StateError, Died):
            await locks.release(await withdrawing.store(), ACTOR, name, None, holder, final=True)
            world.history.withdrawn[holder] = start + REMEMBERED

    async def renew(self, instance, holding):
        start = true_time()
        if await self._as_holder(instance, holding, locks.renew, LEASE * 1000) and holding.told_lost == NEVER:
            holding.until = start + LEASE

    async def release(self, instance, holding):
        holding.until = min(holding.until, true_time())
        await self._as_holder(instance, holding, locks.release)

    async def break_lock(self, instance, namespace):
        async def run():
            return await locks.break_lock(await instance.store(), ACTOR, _lock(namespace), None)

        self.breaks.append(span := [true_time(), NEVER])
        if await _or_none(run()) is not None:
            span[1] = true_time()

    async def wait_for_change(self, instance, namespace, key):
        """Gets the entry, and waits until it differs. To the model, the answer is one more get."""
        first = await self.callers.do(instance, namespace, Step("get", key))
        if not isinstance(first.result, list) or first.result[0] is None:
            return
        version, seen = first.result[0][0], None

        async def run(store):
            async def respond(found):
                nonlocal seen
                seen = await self.callers.content(store, found)
                return Response(status_code=304 if seen[0] == version else 200)

            request = SimpleNamespace(
                services=instance.services,
                store=store,
                namespace=NAMESPACES[namespace],
                key=self.callers.key(namespace, Step("get", key)),
                headers={"if-none-match": self.callers.etags[version]},
                caller=SimpleNamespace(actor=ACTOR),
                memory=Mock(),
                require_live_token=_nothing,
                disconnection=asyncio.Event().wait,
            )
            try:
                await waiting.entry(request, WAIT, respond, False)
            except NotFound:
                return [None]
            return [seen]

        call = await self.callers.recorded(instance, namespace, [Step("get", key)], run)
        if isinstance(call.result, list):
            self.waits.append(Wait(version, call.start, call.end))

    async def _as_holder(self, instance, holding, operation, *more):
        try:
            store = await instance.store()
            await operation(store, ACTOR, _lock(holding.namespace), holding.fence, holding.holder, *more)
        except LockLost:
            holding.told_lost = min(holding.told_lost, true_time())
        except (StateError, Died):
            pass
        else:
            return True
        return False


def _lock(namespace):
    return NAMESPACES[namespace].key("p::1::lock")


async def _or_none(work):
    try:
        return await work
    except (StateError, Died):
        return None


async def _nothing():
    pass
