"""Instances of the real service over one storage in memory, in virtual time, with every storage call open to faults."""

import asyncio
import contextlib
import logging
import selectors
from dataclasses import dataclass
from unittest import mock

from state.config.settings import Settings
from state.config.stores import Config
from state.model.records import Record
from state.model.tasks.records import NO_TASK, TaskRecord
from state.ports import BlobChanged, Clock, Conflict, Uncertain
from state.service.blobs import copies
from state.service.commit.codecs import Codec
from state.service.runtime.concurrency import each
from state.wiring import Services
from taskstate.protocol import limits
from taskstate.protocol.errors import StateError, Throttled, Unavailable
from tests.proofs.history import History
from tests.support.memory import MemoryAccount

EPOCH = 1_800_000_000
TASK_KEY = "task::job"
SETTINGS = Settings.read({"TASKSTATE_UPLOAD_WINDOW_SECONDS": "60", "TASKSTATE_BLOB_GRACE_SECONDS": "20"})

_CODECS = {kind: Codec(kind) for kind in (Record, TaskRecord)}
_CONDITIONAL = {"commit", "write", "remove"}


class VirtualTime(selectors.SelectSelector):
    """Where an event loop would wait, time jumps instead."""

    seconds = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task is waiting for another"
        self.seconds += timeout
        return []


def run_in_virtual_time(main):
    def loop_factory():
        time = VirtualTime()
        loop = asyncio.SelectorEventLoop(time)
        loop.time = lambda: time.seconds
        loop.set_exception_handler(lambda *_: None)  # what a dead instance leaves unawaited
        return loop

    logging.disable(logging.CRITICAL)
    try:
        with (
            # So that a few small files take the paths of many large ones.
            mock.patch.object(limits, "COPY_IN_MEMORY_BYTES", 0),
            mock.patch.object(copies, "BLOCK_BYTES", 3),
            mock.patch.object(limits, "DELETED_UPLOADS", 2),
            mock.patch.object(limits, "OPEN_UPLOADS", 3),
            asyncio.Runner(loop_factory=loop_factory) as runner,
        ):
            return runner.run(main)
    finally:
        logging.disable(logging.NOTSET)


def true_time():
    return asyncio.get_running_loop().time()


class SkewedClock(Clock):
    def __init__(self, skew):
        self._skew = skew

    def now(self):
        return int((EPOCH + true_time() + self._skew) * 1000)

    def monotonic(self):
        return int(true_time() * 1000)


class Died(BaseException):
    """The instance's process is gone. No handler of the app's may catch that."""


@dataclass
class Fate:
    """What becomes of one storage call."""

    fault: str | None = None
    """refused, throttled, unanswered (and never applied), reply lost, lands late, death, or applied then death."""
    before: float = 0.001
    after: float = 0.001


class Instance:
    def __init__(self, world, skew):
        self.world, self.dead = world, False
        self.services = Services(
            Config(), SETTINGS, lambda _: _Account(self), SkewedClock(skew), self, default_waiters=9
        )

    async def store(self):
        return await self.services.stores.open(self.services.stores.configs[0])

    async def publish(self, events):
        async def receive():
            self.world.events += events

        await self.call("publish", receive)

    async def call(self, name, apply):
        if self.dead:
            raise Died
        fate = self.world.fate(name)
        unanswered = Uncertain() if name in _CONDITIONAL else Unavailable("no answer")
        if fate.fault == "lands late":
            self.world.later(fate.before, lambda: self.world.applied(apply))
            raise unanswered
        await asyncio.sleep(fate.before)
        if fate.fault in ("refused", "throttled", "unanswered", "death"):
            self.dead |= fate.fault == "death"
            errors = {"refused": Unavailable("refused"), "throttled": Throttled("throttled"), "death": Died()}
            raise errors.get(fate.fault, unanswered)
        try:
            return await self.world.applied(apply)
        finally:
            await asyncio.sleep(fate.after)
            self.dead |= fate.fault == "applied then death"
            if self.dead:
                raise Died
            if fate.fault == "reply lost":
                raise unanswered


class _Account:
    def __init__(self, instance):
        self._instance = instance

    def __getattr__(self, kind):
        return lambda container: _Port(self._instance, getattr(self._instance.world.storage, kind)(container))


class _Port:
    def __init__(self, instance, port):
        self._instance, self._port = instance, port

    def __getattr__(self, name):
        method = getattr(self._port, name)
        if name in ("unseen_or_recent", "list", "open"):
            return method
        if name == "read" and hasattr(self._port, "rows"):
            method = self._torn_read
        return lambda *arguments, **options: self._instance.call(name, lambda: method(*arguments, **options))

    async def put_all(self, blobs):
        """As on Azure, each blob is a call with a fate of its own."""
        return await each(blobs, lambda blob: self.put(blob.name, blob.data, blob.content_type, blob.metadata))

    async def _torn_read(self, partition, keys, **options):
        """Real tables read several keys one after another, in no promised order."""
        found = {}
        for index, key in enumerate(self._instance.world.read_order(keys)):
            if index:
                await asyncio.sleep(self._instance.world.tear())
            found |= await self._port.read(partition, [key], **options)
        return found


class World:
    def __init__(self, skews=(0,)):
        self.storage = MemoryAccount()
        self.table, self.blobs = self.storage.table("defaultstatestore"), self.storage.blobs("defaultstatestore")
        self.documents = self.storage.documents("tasks")
        self.fate = lambda call: Fate()
        self.skews = skews
        self._instances = [Instance(self, skew) for skew in skews]
        self.read_order, self.tear = list, lambda: 0
        self.events, self.history = [], History(EPOCH)
        self.violations, self.closed_spells = self.history.violations, self.history.closed_spells
        self.observers = []
        """Functions that get the records after every storage call."""
        self._background, self._decoded = set(), {}

    def instance(self, index=0):
        if self._instances[index].dead:
            self._instances[index] = Instance(self, self.skews[index])
        return self._instances[index]

    def later(self, seconds, work):
        async def run():
            await asyncio.sleep(seconds)
            try:
                with contextlib.suppress(StateError, Conflict, BlobChanged, Died):
                    await work()
            except Exception as error:
                self.violations.append(f"a handler crashed: {error!r}")

        task = asyncio.create_task(run())
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    async def settle(self):
        """Ends the faults, and gives the sweep the hours that it may need."""
        self.fate = lambda call: Fate()
        for wait in (130, 130, 300, 3700, 130, 86400):
            await asyncio.sleep(wait)
            assert (await self.instance().services.triggers.sweep()).failures == 0
        while self._background:
            await asyncio.wait(self._background)

    async def applied(self, apply):
        """Runs a storage call, and checks the promises that hold at every moment."""
        result = await apply()
        records = self.records()
        self.history.observe(true_time(), self.task(), records)
        for observe in self.observers:
            observe(records)
        current = {record.blob.id for record in records.values() if record.blob}
        named = {blob_id for record in records.values() for blob_id in record.blob_ids}
        if current - self.blob_ids():
            self.violations.append(f"at {true_time():.3f} an entry has no blob")
        if self.blob_ids() - named:
            self.violations.append(f"at {true_time():.3f} a blob has no record")
        return result

    def records(self):
        return {key: self.decode(found, Record) for key, found in self.table.rows.items() if key != "store"}

    def blob_ids(self):
        return {name.rpartition(".")[2] for name in self.blobs.blobs}

    def task(self):
        found = self.storage.table("control").rows.get(TASK_KEY)
        return found and self.decode(found, TaskRecord)

    def require_nothing_left_over(self):
        """Once settled, storage holds living entries and their blobs, and nothing else."""
        assert not self.violations, self.violations[0]
        now, task = SkewedClock(self.skews[0]).now(), self.task()
        for key, record in self.records().items():
            view = task.view if task and key.startswith(TASK_KEY) else NO_TASK
            assert record.visible(now, view) and not (record.pending or record.retired), f"{key} is left: {record}"
        assert self.blob_ids() == {record.blob.id for record in self.records().values() if record.blob}
        if task and task.closed:
            assert task.cleanup_status == "done" and any(event.subject == TASK_KEY for event in self.events)

    def decode(self, found, kind):
        if found.revision not in self._decoded:
            self._decoded[found.revision] = _CODECS[kind].decode(found.row)
        return self._decoded[found.revision]
