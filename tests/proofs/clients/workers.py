"""Programs as users write them: they run attempts, hold locks, take over from each other, and are interrupted."""

import time
from contextlib import suppress
from functools import partial

from taskstate import LockLost, LockTimeout, Superseded, TaskCanceled, TaskFailed
from tests.proofs.callers import Said, Step
from tests.proofs.clients.calls import KEYS, NO_ANSWER, VALUES, Caller
from tests.proofs.linearizability import MEMORY, NEVER
from tests.proofs.workers import Holding

TASK, LOCK = "job", "p::1::lock"
LEASE = 1
"""The shortest lease, so that one which goes on renewing shows soon."""
_WAYS = ["job", "handle", "fresh", "pool", "copy", "guard"]
"""The ways to write from inside a block. Each must lead to the block's attempt."""


class Worker:
    """One thread or asyncio task of a process. `rival` is a client that stands for another process."""

    def __init__(self, journal, driver, chance, client, rival):
        self._journal, self._driver, self._chance = journal, driver, chance
        self._client, self._store, self._rival = client, client.store(), rival
        self._ended = []
        """The number, the `job` and the handle of each attempt whose block has been left."""
        self._interrupt_at_exit = 0
        self.interrupts = 0

    async def work(self, *actions):
        for action in actions:
            await self._driver.interruptible(self._armed(action))
            self.interrupts += self._driver.interrupted

    async def _armed(self, action):
        moment = self._chance.choice(["never", "never", "never", "entering", "leaving", "any"])
        point = self._chance.randint(1, self._driver.points_in_a_call * (6 if moment == "any" else 1))
        self._interrupt_at_exit = point if moment == "leaving" else 0
        if moment in ("entering", "any"):
            self._driver.arm(point)
        await action(self)

    def _leaving(self):
        if self._interrupt_at_exit:
            self._driver.arm(self._interrupt_at_exit)

    def _caller(self, handle, namespace, attempt=0, **options):
        return Caller(self._journal, self._driver, handle, namespace, attempt, **options)

    async def call(self):
        await self._caller(self._store, "generic").anything(self._chance)

    async def run_attempt(self):
        task, chance = self._store.task(TASK), self._chance

        async def body(job):
            self._ended.append((job.attempt, job, task))
            await self._write_as(job, task, chance.choice(_WAYS))
            if chance.random() < 0.3:
                with suppress(Superseded, TaskCanceled, *NO_ANSWER):
                    await self._driver.result(job.progress(0.5))
            if chance.random() < 0.5:
                await self._be_stopped()
                for way in chance.sample(_WAYS, len(_WAYS)):
                    await self._write_as(job, task, way)
            self._leaving()
            if chance.random() < 0.3:
                raise TaskFailed(ValueError("the work failed"))

        await self._attempt(task, body)

    async def write_after_a_block(self):
        """Work that a block left running."""
        if self._ended:
            number, job, task = self._chance.choice(self._ended)
            handle = self._chance.choice([job, task])
            await self._write(self._caller(handle, "task", number, may_be_ambiguous=handle is task))

    async def hold_lock(self):
        async def body(held, holding):
            await self._write_under(held, holding)
            if self._chance.random() < 0.4:
                await self._break_lock()
                await self._lock(self._rival.store(), self._write_under)
                await self._write_under(held, holding)
            self._leaving()

        await self._lock(self._store, body)

    async def _attempt(self, task, body):
        beginning, ending = Said(False, time.monotonic()), Said(True, NEVER, status="succeeded")

        async def noted(job):
            beginning.end, ending.attempt = time.monotonic(), job.attempt
            self._journal.attempts.append((beginning, job.attempt))
            await body(job)
            ending.start = time.monotonic()

        with suppress(TaskFailed, Superseded, TaskCanceled, *NO_ANSWER):
            await self._driver.within(partial(task.running, lease=LEASE, reopen=True, cleanup_after=-1), noted)
            ending.end = time.monotonic()
            self._journal.reports.append(ending)

    async def _write_as(self, job, task, way):
        if way == "copy":
            await self._caller(self._store, "generic", job.attempt).publish(job, self._chance.choice(VALUES))
        elif way == "guard":
            await self._write(self._caller(job.guard(self._store), "generic", job.attempt))
        elif way == "pool":
            caller = self._caller(self._store.task(TASK), "task", job.attempt, may_be_ambiguous=True)
            await self._driver.elsewhere(lambda: self._write(caller))
        else:
            handle = {"job": job, "handle": task, "fresh": self._store.task(TASK)}[way]
            await self._write(self._caller(handle, "task", job.attempt))

    async def _write(self, caller):
        if self._chance.random() < 0.5:
            return await caller.anything(self._chance)
        return await caller.do(Step("save", self._chance.choice(KEYS)))

    async def _be_stopped(self):
        async def retry(job):
            for key in VALUES:
                await self._caller(job, "task", job.attempt).do(Step("save", key))

        if self._chance.random() < 0.25:
            with suppress(*NO_ANSWER):
                await self._driver.result(self._rival.cancel_task(TASK, cleanup_after=-1))
        else:
            await self._attempt(self._rival.store().task(TASK), retry)
        if self._chance.random() < 0.1:  # past this pause, no write of the attempt is excused
            await self._driver.sleep(MEMORY + 0.05)

    async def _lock(self, store, body):
        asked, worker = time.monotonic(), f"worker {next(self._journal.versions)}"

        async def noted(held):
            holding = Holding("generic", held.fence, asked, time.monotonic(), asked + LEASE, worker)
            self._journal.holdings.append(holding)
            try:
                await body(held, holding)
            finally:
                holding.until = min(holding.until, time.monotonic())

        with suppress(LockLost, LockTimeout, *NO_ANSWER):
            await self._driver.within(partial(store.lock, LOCK, lease=LEASE, timeout=0.05, worker=worker), noted)

    async def _write_under(self, held, holding):
        call = await self._write(self._caller(held, "generic"))
        self._journal.fenced.append((call, holding.fence))
        if call.result is LockLost:
            holding.told_lost = min(holding.told_lost, call.end)

    async def _break_lock(self):
        self._journal.breaks.append(span := [time.monotonic(), NEVER])
        with suppress(*NO_ANSWER):
            await self._driver.result(self._rival.store().break_lock(LOCK))
            span[1] = time.monotonic()
