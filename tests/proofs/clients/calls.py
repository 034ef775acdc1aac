"""Makes the model's steps through a real client, and writes down what was asked, when, and what the client said."""

import io
import itertools
import time
from contextlib import suppress
from unittest.mock import ANY

from taskstate import (
    InvalidRequest,
    LockLost,
    Misconfigured,
    OutcomeUnknown,
    PreconditionFailed,
    Superseded,
    TaskCanceled,
    Throttled,
    Unavailable,
)
from taskstate.protocol.errors import CleanupInProgress, NotFound
from tests.proofs.callers import STALE, STOPPED, Call, Step

VALUES, FILE = ("a", "b"), "file"
KEYS = (*VALUES, FILE)
NOTHING_HAPPENED = (Unavailable, Throttled, CleanupInProgress, Misconfigured)
NO_ANSWER = (OutcomeUnknown, *NOTHING_HAPPENED)


class Journal:
    """All that the callers of one run were told, in the shapes that the simulation's judges take."""

    def __init__(self):
        self.calls, self.attempts, self.reports, self.holdings, self.breaks = [], [], [], [], []
        self.fenced = []
        """Each call that was made through a lock, with the lock's fence."""
        self.etags = {}
        self.versions = itertools.count(1000, 1000)

    def note(self, entry):
        version = int(entry.tags["version"])
        assert self.etags.setdefault(version, entry.etag) == entry.etag, "an etag changed without a write"
        return version


class Caller:
    """Calls on one handle. `attempt` is the one that its writes must belong to, whatever the client believes."""

    def __init__(self, journal, driver, handle, namespace, attempt=0, *, may_be_ambiguous=False):
        self._journal, self._driver, self._handle = journal, driver, handle
        self._namespace, self._attempt, self._may_be_ambiguous = namespace, attempt, may_be_ambiguous

    async def anything(self, chance):
        """A random read or write. Returns its `Call`."""
        kind = chance.choice(["get", "get", "save", "increment", "update", "delete", "transaction", "file"])
        if kind == "transaction":
            kinds = ["get", "check", "save", "increment", "delete"]
            return await self.transact([self._step(chance, chance.choice(kinds), key) for key in VALUES])
        if kind == "update":
            return await self.update(chance.choice(VALUES))
        if kind == "file":
            return await self.do(self._step(chance, chance.choice(["get", "save"]), FILE))
        return await self.do(self._step(chance, kind, chance.choice(KEYS if kind == "delete" else VALUES)))

    async def do(self, step):
        return await self._recorded([step], lambda: self._one(step))

    async def read_everything(self):
        return [await self.do(Step("get", key)) for key in KEYS]

    async def update(self, key):
        step = Step("increment", key)

        async def run():
            updating = self._handle.update(_id(step), lambda number: number + 1, default=0, tags=_tags(step))
            return [self._seen(await self._driver.result(updating))[1]]

        return await self._recorded([step], run)

    async def transact(self, steps):
        async def run():
            transaction = self._handle.transaction()
            for step in steps:
                self._operation(transaction, step)
            results = await self._driver.result(transaction.commit())
            return [
                self._told(step, result.deleted if step.kind == "delete" else result.entry)
                for step, result in zip(steps, results, strict=True)
            ]

        return await self._recorded(steps, run)

    async def publish(self, job, key):
        """`job.copy` into this caller's store, from a source of its own that the model does not see."""
        step = Step("save", key, version=next(self._journal.versions))

        async def run():
            return [self._told(step, await self._driver.result(job.copy(source, _id(step), to=self._handle)))]

        with suppress(*NO_ANSWER):
            saving = self._handle.save(f"source::{step.version}", step.version, tags=_tags(step))
            source = await self._driver.result(saving)
            await self._recorded([step], run)

    def _step(self, chance, kind, key):
        step = Step(kind, key)
        earlier = [one for call in self._journal.calls if call.namespace == self._namespace for one in call.steps]
        versions = [one.version for one in earlier if one.key == key and one.version in self._journal.etags]
        if kind == "check" or (kind != "get" and chance.random() < 0.3):
            step.expects = chance.choice(versions[-1:] + (["absent"] if kind in ("check", "save") else [None]))
        return step

    async def _one(self, step):
        if step.kind == "get" and step.key == FILE:
            try:
                entry = await self._driver.result(self._handle.download(_id(step), content := io.BytesIO()))
            except NotFound:
                return [None]
            except PreconditionFailed as error:  # it was replaced at each of the client's tries
                raise Unavailable(error.detail) from None
            return [(self._journal.note(entry), int(content.getvalue()))]
        if step.kind == "get":
            return [self._told(step, await self._driver.result(self._handle.find(_id(step))))]
        return [self._told(step, await self._driver.result(self._operation(self._handle, step)))]

    def _operation(self, target, step):
        """A handle and a transaction have the same methods."""
        etag, absent = self._journal.etags.get(step.expects), step.expects == "absent"
        if step.kind == "get":
            return target.get(_id(step))
        if step.kind == "check":
            return target.check(_id(step), etag=etag, exists=not absent)
        if step.kind == "delete":
            return target.delete(_id(step), etag=etag)
        options = {"tags": _tags(step)} | ({"etag": etag} if etag else {})
        if step.kind == "increment":  # `increment` is this call without the tag that names the version
            return target.patch(_id(step), increment=1, **options)
        options |= ({"create_only": True} if absent else {}) | ({"keep_after_task": True} if step.keep else {})
        if step.key == FILE:
            return target.upload(_id(step), b"%d" % step.version, **options)
        return target.save(_id(step), step.version, **options)

    def _told(self, step, answer):
        if step.kind == "delete":
            return answer
        if step.kind == "get":
            return answer and self._seen(answer)
        if step.kind == "increment":
            return self._seen(answer)[1]
        if step.kind == "save":
            assert self._journal.note(answer) == step.version, "a save was given another's answer"
        return ANY  # the client does not say whether the entry existed

    def _seen(self, entry):
        # A resent transaction is answered from its receipt, where a get has its value only if the entry is unchanged.
        return self._journal.note(entry), entry.value if entry.json else ANY

    async def _recorded(self, steps, run):
        for step in steps:
            step.version = step.version or next(self._journal.versions)
        call = Call(self._namespace, steps, time.monotonic(), attempt=self._attempt)
        happened = True
        try:
            call.result = await run()
        except OutcomeUnknown:
            return call
        except (Superseded, TaskCanceled):
            call.result = STOPPED
        except PreconditionFailed:
            call.result = STALE
        except (*NOTHING_HAPPENED, LockLost) as refusal:  # the model then expects no trace of it
            call.result, happened = type(refusal), False
        except InvalidRequest as refusal:
            if not (self._may_be_ambiguous and "`job`" in refusal.detail):
                raise
            call.result, happened = InvalidRequest, False
        finally:
            call.gave_up = time.monotonic()
            if happened:
                self._journal.calls.append(call)
        call.end = call.gave_up
        return call


def _id(step):
    return f"p::1::{step.key}"


def _tags(step):
    return {"version": str(step.version)}
