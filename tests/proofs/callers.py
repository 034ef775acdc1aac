"""Callers of the real service, who write down what they asked, when, and what they were told."""

import asyncio
import contextlib
import itertools
from dataclasses import dataclass, field
from functools import partial
from unittest.mock import ANY

from msgspec.structs import replace

from state.model import times
from state.model.tasks.records import Report
from state.model.writes.callers import IdempotencyKey, WriteId
from state.model.writes.operations import Check, Content, Delete, Get, Patch, Prepared, Save, Uploaded
from state.model.writes.options import Condition, SaveOptions
from state.model.writes.rules import Actor
from state.ports import BlobChanged
from state.service.blobs import copies, uploads
from state.service.entries import bulk, reads, writes
from taskstate.protocol import limits
from taskstate.protocol.enums import Status
from taskstate.protocol.errors import (
    CleanupInProgress,
    LockLost,
    NotFound,
    OutcomeUnknown,
    PreconditionFailed,
    StateError,
    Superseded,
    TaskCanceled,
    TaskClosed,
    Throttled,
    Unavailable,
    UploadIncomplete,
    ValueTooLarge,
)
from taskstate.protocol.keys import Namespace
from tests.proofs.world import TASK_KEY, Died, true_time

ACTOR = Actor("caller", True, True)
NAMESPACES = {"generic": Namespace(), "task": Namespace(task_id="job")}
UNKNOWN, STALE, CLOSED, STOPPED = "unknown", "stale", "closed", "superseded or canceled"

_PADDING = b"." * limits.INLINE_VALUE_BYTES


@dataclass
class Step:
    """One operation on one key. Every write tags the entry with its own `version`, and holds that number too."""

    kind: str
    """get, save, increment, delete, check; and begin and arrive, the two halves of an upload that completes itself."""
    key: str
    form: str = "small"
    """small, large or file; for a value that goes straight to storage, "uploaded small" or "uploaded large".

    An increment that is "prepared" is a merge that the caller works out and uploads.
    """
    ttl: int | None = None
    keep: bool = False
    expects: int | str | None = None
    """A version, or "absent"."""
    version: int = 0


@dataclass
class Call:
    namespace: str
    steps: list
    start: float
    end: float = float("inf")
    result: object = UNKNOWN
    """UNKNOWN, a refusal, or for each step: what a get saw, an increment's sum, or whether the entry existed."""
    attempt: int = 0
    guard: int = 0
    """The attempt that guards a write outside its task."""
    gave_up: float = float("inf")
    """When its caller was left without an answer."""
    resent: bool = False


@dataclass
class Said:
    """A report of the task's status."""

    completed: bool
    start: float
    end: float = float("inf")
    direct: bool = False
    status: str = "running"
    attempt: int = 0


@dataclass
class Callers:
    world: object
    delay: int = 0
    """Seconds from a completion to its deadline."""
    calls: list = field(default_factory=list)
    reports: list = field(default_factory=list)
    etags: dict = field(default_factory=dict)
    aborted: set = field(default_factory=set)
    uploaded: dict = field(default_factory=dict)
    """By version, the `Uploaded` or `Prepared` that each send of a write names, until one is refused for it."""
    versions: object = field(default_factory=lambda: itertools.count(1000, 1000))

    async def do(self, instance, namespace, *steps, actor=ACTOR):
        """A get, a write, or with several steps a transaction."""
        return await self.recorded(
            instance, namespace, steps, lambda store: self._run(store, namespace, steps, actor), actor
        )

    async def do_once(self, instances, namespace, *steps, name, actor=ACTOR, twin_after=None):
        """As a client writes: under a key or a write id, and again on the next instance until there is an answer.

        `name` is "key", "made-up key" or "write id". A transaction takes no write id, and gets a made-up key instead.
        With `twin_after`, the first request arrives a second time, that many seconds later.
        """
        text, began = f"{next(self.versions):08}", true_time()
        by_entry = name == "write id" and len(steps) == 1 and steps[0].kind != "check"

        async def send(instance, again):
            age = round((true_time() - began) * 1000) if again else None
            if name != "key" and not by_entry and (age or 0) >= times.OLDEST_RESEND:  # the API refuses it
                raise OutcomeUnknown("too late")
            once = WriteId(text, 1, age) if by_entry else IdempotencyKey(text, text, made_up=name != "key")
            return await self._run(await instance.store(), namespace, steps, replace(actor, write_name=once))

        async def run(_):
            in_doubt = twin_after is not None
            if in_doubt:
                self.world.later(twin_after, lambda: send(instances(), False))
            for tries in range(6):
                try:
                    return await send(instances(), tries > 0)
                except (OutcomeUnknown, Died):
                    in_doubt = True
                except (Unavailable, Throttled):
                    pass
                except (Superseded, TaskCanceled, LockLost):  # these leave no receipt, so another send may yet land
                    if not in_doubt:
                        raise
                    break
            raise OutcomeUnknown("out of tries")

        call = await self.recorded(None, namespace, steps, run, actor)
        call.resent = True
        return call

    async def _run(self, store, namespace, steps, actor):
        if len(steps) == 1 and steps[0].kind == "get":
            return [await self._get(store, self.key(namespace, steps[0]))]
        for _ in range(3):
            operations = [await self._sendable(store, namespace, step, actor) for step in steps]
            try:
                if len(steps) == 1:
                    return [self._told(steps[0], await writes.write(store, actor, operations[0]))]
                return list(map(self._told, steps, await writes.transact(store, actor, operations)))
            except (UploadIncomplete, ValueTooLarge):
                for step in steps:
                    self.uploaded.pop(step.version, None)
        raise Unavailable("nothing was written")

    async def _sendable(self, store, namespace, step, actor):
        """The step's operation. As in the client, a value that is past the body limit goes to storage first."""
        operation = self._operation(namespace, step)
        if step.kind == "save" and step.form.startswith("uploaded"):
            if (uploaded := self.uploaded.get(step.version)) is None:
                uploaded = await self._upload_value(store, operation.key, operation.content.data, step, actor)
            self.uploaded[step.version] = uploaded
            return replace(operation, content=uploaded)
        if step.kind == "increment" and step.form == "prepared":
            if (prepared := self.uploaded.get(step.version)) is None:
                etag, text = "", b"1"
                with contextlib.suppress(NotFound):  # the write is sent all the same, since it may be a repeat
                    found = await reads.get(store, ACTOR, operation.key)
                    etag, text = found.entry.etag, b"%d" % (int(found.value) + 1)
                prepared = Prepared(etag, await self._upload_value(store, operation.key, text, step, actor))
            self.uploaded[step.version] = prepared
            return replace(operation, increment=None, merge_sha256="0" * 64, prepared=prepared)
        return operation

    async def _upload_value(self, store, key, text, step, actor):
        options, actor = SaveOptions(keep_after_task=step.keep), replace(actor, write_name=None)
        try:
            ticket = await uploads.begin(store, actor, key, options, Condition(), None, auto_complete=False)
        except (TaskClosed, Superseded, TaskCanceled):  # the write is sent all the same, since it may be a repeat
            return Uploaded("0" * 24, len(text))
        name = ticket.target.url.removeprefix("memory:")
        # A URL ends, so that a caller who was held up cannot write the blob after its name has been dropped.
        if store.clock.now() < ticket.expires_at:
            await self.world.applied(lambda: self.world.blobs.put(name, text, "application/json", {}))
        return Uploaded(ticket.upload_id, len(text))

    async def bulk(self, instance, namespace, *steps):
        """One call, and to the model as many."""
        work = asyncio.Future()

        async def run_all():
            store = await instance.store()
            operations = [await self._sendable(store, namespace, step, ACTOR) for step in steps]
            return await bulk.write_many(store, ACTOR, operations)

        def one(index):
            async def run(_store):
                nonlocal work
                if index == 0:
                    shared = asyncio.create_task(run_all())
                    shared.add_done_callback(lambda done: work.set_result(done))
                result = (await work).result()[index]
                if isinstance(result, Exception):
                    raise result
                return [self._told(steps[index], result)]

            return self.recorded(None, namespace, [steps[index]], run)

        await asyncio.gather(*map(one, range(len(steps))))

    async def upload(self, instance, namespace, step, ending, pause=0, actor=ACTOR):
        """`ending` is complete, auto, abandon, or abort, which races with completing itself."""
        key, step.version, step.form = self.key(namespace, step), next(self.versions), "file"
        ticket, auto = None, ending in ("auto", "abort")

        async def begin(store):
            nonlocal ticket
            options = self._options(step)
            ticket = await uploads.begin(store, actor, key, options, Condition(), "a/b", auto_complete=auto)
            return [None]

        await self.recorded(
            instance, namespace, [Step("begin", step.key, keep=step.keep, version=step.version)], begin, actor
        )
        if ticket is None:
            return
        await asyncio.sleep(pause)
        if auto:
            self.calls.append(
                Call(namespace, [Step(**vars(step) | {"kind": "arrive"})], true_time(), attempt=actor.attempt)
            )
        name = ticket.target.url.removeprefix("memory:")
        await self.world.applied(lambda: self.world.blobs.put(name, b"%d" % step.version, "a/b", {}))

        async def complete(store):
            self._note(await uploads.complete(store, ACTOR, key, ticket.upload_id, None))
            return [None]

        if ending == "complete":
            await self.recorded(instance, namespace, [Step(**vars(step) | {"kind": "complete"})], complete, actor)
        elif ending == "abort":
            with contextlib.suppress(StateError, Died):
                if await uploads.abort(await instance.store(), key, ticket.upload_id) == "aborted":
                    self.aborted.add(step.version)

    async def copy(self, instance, namespace, step):
        """By blocks, from a source of its own that the model does not see. Each request is a call."""
        key, step.version, step.form = self.key(namespace, step), next(self.versions), "file"
        source, last = NAMESPACES["generic"].key(f"source::{step.version}"), None
        try:
            await writes.write(await instance.store(), ACTOR, Save(source, Content(b"%d" % step.version, "a/b")))
        except (StateError, Died):
            return

        async def request(store):
            nonlocal last
            copy = copies.Copy(store, source, None, store, key, self._options(step), Condition(), keeps_tags=False)
            before, last = last, None
            result = await (copies.resume(copy, ACTOR, before.upload_id) if before else copies.begin(copy, ACTOR))
            if isinstance(result, copies.Unfinished):
                last = result
                raise Unavailable("nothing is written yet")
            self._note(result.found)
            return [None]

        while True:
            await self.recorded(instance, namespace, [Step(**vars(step) | {"kind": "complete"})], request)
            if last is None or instance.dead:
                return

    async def report(self, instance, status, direct=False, attempt=0, version=None):
        said = Said(status != "running", true_time(), direct=direct, status=status, attempt=attempt)

        async def write_document():
            fields = {"status": status, "cleanupStateAfterSeconds": self.delay, "reopen": True}
            self.world.documents.upsert(TASK_KEY, fields)

        report, tasks = Report(Status(status), self.delay, reopen=True), instance.services.stores.tasks
        send = partial(tasks.report, NAMESPACES["task"], report, attempt=attempt, if_version=version)
        return await self.say(said, write_document() if direct else send())

    async def say(self, said, work):
        self.reports.append(said)
        try:
            result = await work
        except (Unavailable, Throttled, CleanupInProgress, Superseded, TaskCanceled, PreconditionFailed):
            self.reports[:] = [other for other in self.reports if other is not said]
        except (OutcomeUnknown, Died):
            pass
        else:
            said.end = true_time()
            return result
        return None

    async def read_everything(self, keys):
        for namespace in NAMESPACES:
            for key in keys:
                assert (await self.do(self.world.instance(), namespace, Step("get", key))).result != UNKNOWN

    async def recorded(self, instance, namespace, steps, run, actor=ACTOR):
        for step in steps:
            step.version = step.version or next(self.versions)
            if actor.lock is not None:
                self.world.history.guards[step.version] = actor.lock.fence
        guard = actor.guard.attempt if actor.guard else 0
        self.calls.append(call := Call(namespace, list(steps), true_time(), attempt=actor.attempt, guard=guard))
        try:
            call.result = await run(instance and await instance.store())
        except (OutcomeUnknown, Died):
            call.gave_up = true_time()
            return call
        except (Superseded, TaskCanceled):
            call.result = STOPPED
        except PreconditionFailed:
            call.result = STALE
        except TaskClosed:
            call.result = CLOSED
        except (Unavailable, Throttled, NotFound, LockLost, UploadIncomplete):  # the model then expects no trace of it
            self.calls.remove(call)
        call.end = true_time()
        return call

    def key(self, namespace, step):
        return NAMESPACES[namespace].key(f"p::1::{step.key}")

    def _options(self, step):
        return SaveOptions(step.ttl, {"version": str(step.version)}, keep_after_task=step.keep)

    def _operation(self, namespace, step):
        key = self.key(namespace, step)
        condition = Condition(exists=False) if step.expects == "absent" else Condition(self.etags.get(step.expects))
        if step.kind == "save":
            text = b"%d" % step.version
            forms = {
                "small": Content(text),
                "large": Content(b'"%b%b"' % (text, _PADDING)),
                "file": Content(text, "a/b"),
            }
            return Save(key, forms[step.form.removeprefix("uploaded ")], self._options(step), condition)
        if step.kind == "increment":
            return Patch(key, condition, tags=self._options(step).tags, increment=b"1")
        if step.kind == "get":
            return Get(key)
        return {"delete": Delete, "check": Check}[step.kind](key, condition)

    def _told(self, step, outcome):
        if step.kind == "get":
            return outcome.found and (self._note(outcome.found), _number(outcome.found))
        if outcome.found is not None:
            self._note(outcome.found)
        if step.kind == "increment" and step.form == "prepared":  # the answer has no value, so later reads judge it
            return ANY
        return int(outcome.found.value) if step.kind == "increment" else outcome.existed

    async def content(self, store, found):
        if found.entry.blob is not None:
            found = replace(found, value=await reads.fetch(store, found.key, found.entry, 0, found.entry.size))
        return self._note(found), _number(found)

    async def _get(self, store, key):
        try:
            return await reads.using(store, key, lambda found: self.content(store, found))
        except NotFound:
            return None
        except BlobChanged:
            raise AssertionError("a reader was left without a blob") from None

    def _note(self, found):
        version = int(found.entry.tags["version"])
        assert self.etags.setdefault(version, found.entry.etag) == found.entry.etag, "an etag changed without a write"
        return version


def _number(found):
    """A transaction's get leaves out a file's bytes, which are its version."""
    return int(found.entry.tags["version"] if found.value is None else found.value.strip(b'".'))
