"""One seeded run: three instances, callers, workers that pause, an orchestrator, and triggers that are unreliable."""

import asyncio
import random
from unittest import mock

from state.model.writes import write_ids
from tests.proofs import families
from tests.proofs.callers import ACTOR, Callers, Step
from tests.proofs.coordination import require_coordination
from tests.proofs.linearizability import require_promises
from tests.proofs.tenants import SPELLINGS, TASK, TENANT, Tenancy
from tests.proofs.workers import Workers
from tests.proofs.world import Fate, World, run_in_virtual_time

FAULTS = ["refused", "throttled", "unanswered", "reply lost", "reply lost", "lands late", "death", "applied then death"]
LATEST = 89.9
"""Storage may take 90 seconds."""
KEYS = "abn"
"""Only numbers are saved under n, so that it can be incremented."""
FORMS = ["small", "small", "large", "file", "file", "uploaded large"]


def simulate(seed, *, tenants=False, subtasks=False):
    """With `tenants`, the callers are two spellings of one isolation key, which purge it and take it over.

    With `subtasks`, they are the workers of a task and of the tasks below it.
    """
    kind = _TenantSimulation if tenants else _FamilySimulation if subtasks else _Simulation
    random.seed(seed)  # the service's own jitter

    async def run():
        # With less room for writers, the few writes of one run crowd a key.
        with mock.patch.object(write_ids, "WRITERS_IN_RECORD", (1, 2, write_ids.WRITERS_IN_RECORD)[seed % 3]):
            return await kind(random.Random(seed)).run()

    try:
        return run_in_virtual_time(run())
    except Exception as failure:
        failure.add_note(f"To run it again: PROOF_SEED={seed} scripts/test tests/proofs/test_simulation.py")
        raise


class _Simulation:
    def __init__(self, chance):
        self.chance = chance
        # Each seed has a character of its own, so that rare combinations are common in some.
        self.fault_rate = chance.choice([0, 0.03, 0.1, 0.2])
        self.stall_rate = chance.choice([0, 0.01, 0.05])
        self.pace = chance.choice([0.02, 0.5, 5])
        self.namespaces = chance.choice([["generic"], ["task"], ["task"], ["generic", "task"]])
        self.keys = chance.choice([KEYS, "n", "a", "bn"])
        self.batch_rate = chance.choice([0.2, 0.5]) if len(self.keys) > 1 else 0
        self.upload_rate = chance.choice([0.15, 0.15, 0.6])
        skew = chance.choice([0, 2.499])
        self.world = World([-skew, chance.uniform(-skew, skew), skew])
        self.callers = Callers(self.world, delay=chance.choice([0, 0, 3, 20, -1]))
        self.workers = Workers(self.callers, fail_stale_after=chance.choice([-1, 10]))
        self.attempts = "task" in self.namespaces and chance.random() < 0.4
        self.locks, self.waits = chance.random() < 0.3, chance.random() < 0.3
        self.resend_rate = chance.choice([0, 0.7])
        longest_tear = chance.choice([0, 0.02, 1]) if self.stall_rate else 0.02
        self.world.tear = lambda: chance.uniform(0, longest_tear)
        self.world.read_order = lambda keys: chance.sample(keys, len(keys))
        self.running = True

    async def _begin(self):
        world = self.world
        await asyncio.sleep(10)
        world.fate = self._fate
        world.documents.on_change = lambda name: self._deliver(lambda triggers: triggers.tasks_changed([name]))
        world.blobs.on_change = lambda name: self._deliver(
            lambda triggers: triggers.blob_changed("defaultstatestore", name)
        )
        world.later(0, self._timer)

    async def run(self):
        world = self.world
        await self._begin()
        await asyncio.gather(self._orchestrator(), *(self._caller() for _ in range(4)), self._waiter())
        self.running = False
        await world.settle()
        await self.callers.read_everything(self.keys)
        require_promises(world, self.callers)
        require_coordination(world, self.workers, calm=not self.fault_rate and not self.stall_rate)
        return self.workers

    def _instance(self):
        return self.world.instance(self.chance.randrange(3))

    def _fate(self, _call):
        chance = self.chance
        before, after = (
            chance.uniform(1, LATEST) if chance.random() < self.stall_rate else chance.uniform(0.001, 0.02)
            for _ in "ab"
        )
        fault = chance.choice(FAULTS) if chance.random() < self.fault_rate else None
        if fault == "reply lost":  # a cut connection, or a timeout
            after = chance.choice([after, 10])
        return Fate(fault, chance.choice([0.05, 3, 45, LATEST]) if fault == "lands late" else before, after)

    def _deliver(self, handle):
        """Never, once or twice; at once, soon or hours later."""
        for _ in range(self.chance.choice([0, 1, 1, 2])):
            delay = self.chance.choice([0.01, 0.01, 2, 90, 3 * 3600])
            self.world.later(delay * self.chance.random(), lambda: handle(self._instance().services.triggers))

    async def _timer(self):
        while self.running:
            self.world.later(0, lambda: self._instance().services.triggers.sweep())
            await asyncio.sleep(max(2, 4 * self.pace))

    async def _orchestrator(self):
        for _ in range(0 if "task" not in self.namespaces else 2 if self.attempts else 8):
            await asyncio.sleep(self.chance.uniform(0, 2 * self.pace) + 6 * (self.chance.random() < 0.1))
            status = self.chance.choice(["running", "running", "running", "failed", "succeeded", "canceled"])
            await self.callers.report(self._instance(), status, direct=self.chance.random() < 0.3)

    async def _pause(self):
        """Now and then a worker hangs for longer than any lease."""
        hangs = (self.attempts or self.locks) and self.chance.random() < 0.1
        await asyncio.sleep(self.chance.uniform(0, 2 * self.pace) + hangs * self.chance.choice([4, 12, 30]))

    async def _caller(self):
        """Two runs of a worker, each perhaps as an attempt, and perhaps under a lock."""
        chance, workers = self.chance, self.workers
        for _ in range(2):
            await self._pause()
            namespace, actor, holding = chance.choice(self.namespaces), ACTOR, None
            if self.attempts and namespace == "task" and chance.random() < 0.8:
                actor = await workers.begin_attempt(self._instance()) or ACTOR
            if self.locks and namespace == "generic" and chance.random() < 0.3:
                await workers.give_up(self._instance(), self._instance(), chance.choice([0, 3]), chance.uniform(0, 2))
            if self.locks:
                acquired = await workers.acquire(self._instance(), namespace, actor, wait=chance.choice([0, 8]))
                holding, actor = acquired or (None, actor)
            for _ in range(4):
                await self._pause()
                await self._operate(namespace, actor)
                if actor.attempt and chance.random() < 0.3:
                    await workers.heartbeat(self._instance(), actor)
                if holding and chance.random() < 0.5:
                    await workers.renew(self._instance(), holding)
                if self.locks and chance.random() < 0.05:
                    await workers.break_lock(self._instance(), namespace)
            if holding and chance.random() < 0.8:
                await workers.release(self._instance(), holding)
            if actor.attempt and chance.random() < 0.5:
                await self.callers.report(
                    self._instance(), chance.choice(["failed", "succeeded"]), attempt=actor.attempt
                )

    async def _waiter(self):
        for _ in range(3 * self.waits):
            await asyncio.sleep(self.chance.uniform(0, 4 * self.pace))
            namespace, key = self.chance.choice(self.namespaces), self.chance.choice(self.keys)
            if self.chance.random() < 0.5:  # only an entry that exists can be waited on
                await self.callers.do(self._instance(), namespace, Step("save", key))
            await self.workers.wait_for_change(self._instance(), namespace, key)

    async def _operate(self, namespace, actor):
        chance, callers = self.chance, self.callers
        key, roll = chance.choice(self.keys), chance.random()
        if roll < 0.3:
            keys = self.keys if chance.random() < 0.5 else key
            await callers.do(self._instance(), namespace, *(Step("get", key) for key in keys))
        elif roll < 0.3 + self.batch_rate:
            atomic = chance.random() < 0.8
            keys = chance.sample(self.keys, 2) + [key] * (atomic and chance.random() < 0.3)
            steps = [self._write(key, may_check=atomic) for key in keys]
            if not atomic and chance.random() < 0.5:  # as `upload_many` sends them
                steps = [step if step.key == "n" else Step(**vars(step) | {"form": "file"}) for step in steps]
            await (self._send(namespace, steps, actor) if atomic else callers.bulk(self._instance(), namespace, *steps))
        elif roll > 1 - self.upload_rate and key != "n":
            step = Step("save", key, ttl=chance.choice([None, 10]), keep=chance.random() < 0.3)
            ending, pause = (
                chance.choice(["complete", "auto", "auto", "abandon", "abort"]),
                chance.choice([0, 0, 5, 200]),
            )
            if chance.random() < 0.2:
                await callers.copy(self._instance(), namespace, step)
            else:
                await callers.upload(self._instance(), namespace, step, ending, pause, actor)
        else:
            step = self._write(key, may_check=False)
            if step.kind == "increment" and step.expects is None and chance.random() < 0.4:
                step.form = "prepared"
            await self._send(namespace, [step], actor)

    async def _send(self, namespace, steps, actor):
        # A receipt goes with its task, so a write is promised to be once only where the task never closes.
        if (namespace == "generic" or self.callers.delay < 0) and self.chance.random() < self.resend_rate:
            steps = [Step(**vars(step) | {"kind": "check"}) if step.kind == "get" else step for step in steps]
            twin_after = self.chance.choice([None, None, 0, 3])
            name = self.chance.choice(["key", "made-up key", "write id", "write id"])
            await self.callers.do_once(self._instance, namespace, *steps, name=name, actor=actor, twin_after=twin_after)
        else:
            await self.callers.do(self._instance(), namespace, *steps, actor=actor)

    def _write(self, key, may_check):
        chance = self.chance
        kind = chance.choice(
            ["save", "save", "delete"] + ["increment"] * 3 * (key == "n") + ["check", "check", "get"] * may_check
        )
        recent = list(self.callers.etags)[-3:]
        return Step(
            kind,
            key,
            form=chance.choice(["small", "small", "uploaded small"] if key == "n" else FORMS),
            ttl=chance.choice([None, None, None, 10]),
            keep=chance.random() < 0.25,
            expects=None
            if kind == "get"
            else chance.choice([None, None, None, "absent", chance.choice(recent or [None])]),
        )


class _TenantSimulation(_Simulation):
    async def run(self):
        self.tenancy, self.pace = Tenancy(self.world), self.chance.choice([5, 20])
        await self._begin()
        await asyncio.gather(*map(self._tenant, SPELLINGS))
        self.running = False
        await self.tenancy.require_a_purge_leaves_nothing()
        return self.tenancy

    async def _tenant(self, spelling):
        """Tries for the key, works, and is purged, often in the midst of its requests. Then it stays away a while."""
        chance, tenancy = self.chance, self.tenancy
        for _ in range(2):
            for _ in range(12):
                if not isinstance(await tenancy.save(self._instance(), spelling, TENANT.key("a")), str):
                    break
                await asyncio.sleep(20)
            requests = asyncio.gather(*(self._request(spelling) for _ in range(4)))
            await asyncio.sleep(chance.uniform(0, 3 * self.pace))
            await asyncio.gather(requests, tenancy.purge(self._instance(), spelling))
            await asyncio.sleep(chance.choice([0, 200, 300]))

    async def _request(self, spelling):
        chance, tenancy = self.chance, self.tenancy
        await asyncio.sleep(chance.uniform(0, self.pace))
        namespace, kind = (
            chance.choice([TENANT, TASK]),
            chance.choice(["save", "save", "upload", "get", "get", "delete"]),
        )
        options = {"linger": chance.choice([0] * 6 + [60, 200])}
        if kind == "save":
            options |= {"file": chance.random() < 0.3, "keep": namespace is TASK and chance.random() < 0.5}
        elif kind == "upload":
            options["arrives_after"] = chance.choice([0, 50, 200])
        await getattr(tenancy, kind)(self._instance(), spelling, namespace.key(chance.choice("ab")), **options)


class _FamilySimulation(_Simulation):
    async def run(self):
        self.family = families.Family(self.world)
        await self._begin()
        await asyncio.gather(self._operator(), *(self._worker(task) for task in 2 * families.TASKS))
        self.running = False
        await self.family.require_promises()
        return self.family

    async def _worker(self, task):
        """Three deliveries of the task's message. Another worker gets duplicates of them."""
        chance, family = self.chance, self.family
        children = [child for child in families.TASKS if child.parent == task]
        for _ in range(3):
            await asyncio.sleep(chance.uniform(0, 4 * self.pace) + chance.choice([0, 0, 8]))
            limit = chance.choice([None, None, 3000])
            if not (
                attempt := await family.begin(self._instance(), task, reopen=chance.random() < 0.4, time_limit=limit)
            ):
                continue
            for child in children:
                await family.make(self._instance(), child, attempt)
            for _ in range(3):
                await asyncio.sleep(chance.uniform(0, self.pace) + 2 * (chance.random() < 0.2))
                target = chance.choice([task, task, *children])
                await family.save(self._instance(), target, attempt, as_parent=target != task)
            if status := chance.choice(["succeeded", "failed", None]):
                await family.report(
                    self._instance(), task, status, attempt=attempt, delay=chance.choice([None] * 5 + [0, 3])
                )

    async def _operator(self):
        chance, family = self.chance, self.family
        for _ in range(chance.choice([0, 2, 4])):
            await asyncio.sleep(chance.uniform(0, 6 * self.pace) + chance.choice([0, 4]))
            task = chance.choice([families.ROOT, families.ROOT, families.A])
            if (order := chance.choice(["canceled", "canceled", "failed", "running", "remove"])) == "remove":
                await family.remove(self._instance(), task)
            else:
                await family.report(self._instance(), task, order, delay=chance.choice([None, 0]), reopen=True)
