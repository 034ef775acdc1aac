"""For every write path and lifecycle handler: fail its Nth storage call, for every N, in every way."""

import asyncio
import contextlib
import itertools

import pytest
from msgspec.structs import replace

from state.model.tasks.attempts import Beginning
from state.model.tasks.records import Report
from state.model.tasks.versions import version_of
from state.model.writes import write_ids
from state.model.writes.callers import AttemptGuard, IdempotencyKey, WriteId
from state.model.writes.operations import Content, Delete, Patch, Save
from state.model.writes.options import Condition
from state.service.blobs import accepting
from state.service.entries import bulk, reads, writes
from taskstate.protocol import limits
from taskstate.protocol.enums import Status
from taskstate.protocol.errors import StateError, Superseded
from tests.proofs import families
from tests.proofs.callers import ACTOR, NAMESPACES, UNKNOWN, Call, Callers, Said, Step
from tests.proofs.coordination import require_coordination
from tests.proofs.linearizability import require_promises
from tests.proofs.tenants import TENANT, Tenancy
from tests.proofs.workers import Workers
from tests.proofs.world import TASK_KEY, Died, Fate, World, run_in_virtual_time, true_time

FAULTS = ["refused", "unanswered", "reply lost", "lands late", "death", "applied then death"]
KEYS = ["file", "large", "n", "kept", "new"]


def save(key, form="small", **options):
    return Step("save", key, form, **options)


async def fill(callers, instance):
    for namespace in NAMESPACES:
        for step in (save("file", "file"), save("large", "large"), save("n"), save("kept", "file", keep=True)):
            await callers.do(instance, namespace, step)


def writing(*steps):
    return lambda callers, instance: callers.do(instance, "task", *(Step(**vars(step)) for step in steps))


def uploading(ending):
    async def path(callers, instance):
        await callers.upload(instance, "task", save("file"), ending)
        await deliver_blob_events(callers, instance)

    return path


async def uploading_often(callers, instance):
    """The names of the deleted ones move to a row of their own."""
    for _ in range(2):
        await callers.upload(instance, "task", save("new"), "complete")
    await callers.do(instance, "task", Step("delete", "new"))


async def uploading_past_the_limit(callers, instance):
    """The oldest of the open uploads makes way."""
    for _ in range(limits.OPEN_UPLOADS):
        await callers.upload(instance, "task", save("new"), "abandon")
    await callers.upload(instance, "task", save("new"), "complete")


async def accepting_a_change(callers, instance):
    world, key = callers.world, NAMESPACES["task"].key("p::1::file")
    record = world.records()[key.full]
    (name,) = (name for name in world.blobs.blobs if name.endswith(record.blob.id))
    await world.blobs.put(name, b" " + world.blobs.blobs[name][1], "a/b", {})  # to the model, the same number
    del callers.etags[int(record.entry.tags["version"])]
    try:
        await accepting.accept(await instance.store(), ACTOR, key, Condition())
    finally:
        world.fate = lambda call: Fate()
        await asyncio.sleep(5)
        found = await accepting.accept(await world.instance(1).store(), ACTOR, key, Condition())
        assert (found.entry.size, found.entry.blob.damaged) == (record.entry.size + 1, False)


async def deliver_blob_events(callers, instance):
    for name in list(callers.world.blobs.blobs):
        await instance.services.triggers.blob_changed("defaultstatestore", name)


async def deleting_by_prefix(callers, instance):
    # To the model, each entry's delete may or may not have happened; once it says "done", they all have.
    deletes = [Call("generic", [Step("delete", key)], true_time()) for key in KEYS]
    callers.calls += deletes
    root, now = NAMESPACES["generic"].key("p"), instance.services.clock.now()
    _, done = await bulk.delete_prefix(await instance.store(), ACTOR, root, itself=True, began=now)
    if done:
        for call in deletes:
            call.end, call.result = true_time(), [call.steps[0].key != "new"]


def completing(direct):
    async def path(callers, instance):
        await callers.report(instance, "succeeded", direct)
        await instance.services.triggers.tasks_changed([TASK_KEY])

    return path


async def reopening(callers, instance):
    callers.delay = 30
    await callers.report(instance, "failed")
    await callers.report(instance, "running")


async def reporting_under_a_condition(callers, instance):
    if (task := await callers.report(instance, "running")) is None:
        return
    callers.delay = 30
    failed = await callers.report(instance, "failed", version=version_of(task))
    late = await callers.report(callers.world.instance(1), "succeeded", version=version_of(task))
    assert failed is None or late is None, "two reports held for one version"


async def sweeping(callers, instance):
    """With one of everything due."""
    fate, callers.world.fate = callers.world.fate, lambda call: Fate()
    await callers.do(instance, "generic", save("file", "file", ttl=5))
    await callers.do(instance, "generic", save("n", ttl=5))
    await callers.upload(instance, "generic", save("large"), "abandon")
    await callers.upload(instance, "generic", save("new"), "auto")
    await callers.report(instance, "succeeded", direct=True)
    await asyncio.sleep(130)
    callers.world.fate = fate
    for _ in ("the first pass", "the last pass and the event"):
        await instance.services.triggers.sweep()
        await asyncio.sleep(130)


def once(*steps, name="key"):
    async def path(callers, instance):
        instances = itertools.chain([instance], itertools.repeat(callers.world.instance(1))).__next__
        call = await callers.do_once(instances, "task", *(Step(**vars(step)) for step in steps), name=name)
        assert call.result != UNKNOWN, "one fault left a write that has a key or an id in doubt"

    return path


async def crowding(callers, instance):
    """The record has no room for one more writer."""
    fate, callers.world.fate = callers.world.fate, lambda call: Fate()
    for _ in range(write_ids.WRITERS_IN_RECORD):
        await once(Step("increment", "n"), name="write id")(callers, callers.world.instance(1))
    callers.world.fate = fate
    await once(Step("increment", "n"), name="write id")(callers, instance)


async def keeping_later(callers, instance):
    """An increment under a key, of an entry that then becomes kept, is repeated after the task's cleanup."""
    world, other = callers.world, await callers.world.instance(1).store()
    fate, world.fate = world.fate, lambda call: Fate()
    key, named = NAMESPACES["task"].key("total"), replace(ACTOR, write_name=IdempotencyKey("order", "request"))
    await writes.write(other, named, Patch(key, increment=b"1"))
    await writes.write(other, ACTOR, Patch(key, keep_after_task=True))
    world.fate = fate
    try:
        await completing(direct=False)(callers, instance)
        await asyncio.sleep(130)
        await instance.services.triggers.sweep()
    finally:
        world.fate = lambda call: Fate()
        await asyncio.sleep(130)
        await world.instance(1).services.triggers.sweep()
        assert (await writes.write(other, named, Patch(key, increment=b"1"))).found.value == b"1"
        await writes.write(other, ACTOR, Delete(key))


async def attempting(callers, instance):
    workers, other = callers.workers, callers.world.instance(1)
    first = await workers.begin_attempt(instance) or ACTOR
    await callers.do(instance, "task", save("n"), actor=first)
    if first.attempt:
        await workers.heartbeat(instance, first)
    await callers.do(other, "task", save("n"), actor=await workers.begin_attempt(other) or ACTOR)
    await callers.do(instance, "task", save("n"), actor=first)
    if first.attempt:
        await callers.report(instance, "running", attempt=first.attempt)


async def publishing(callers, instance):
    """A guarded write to generic state, before and after a takeover on another instance."""
    fate, other = callers.world.fate, callers.world.instance(1)
    if first := await callers.workers.begin_attempt(instance):
        guarded = replace(ACTOR, guard=AttemptGuard("job", first.attempt))
        await callers.do(instance, "generic", save("file", "file"), actor=guarded)
        callers.world.fate = lambda call: Fate()
        await callers.workers.begin_attempt(other)
        await asyncio.sleep(1)
        callers.world.fate = fate
        late = await callers.do(instance, "generic", save("file", "file"), actor=guarded)
        assert not isinstance(late.result, list), "a superseded attempt published"


async def beginning_again(callers, instance):
    """The request that began an attempt arrives again, before and after a takeover."""
    task, beginning = NAMESPACES["task"], Beginning(Report(Status.RUNNING, fail_stale_after_seconds=-1), 5000)
    first = None
    with contextlib.suppress(StateError, Died):
        first = await instance.services.stores.tasks.begin_attempt(task, beginning, "request")
    fate, callers.world.fate = callers.world.fate, lambda call: Fate()
    tasks = callers.world.instance(1).services.stores.tasks
    again = await tasks.begin_attempt(task, beginning, "request")
    assert first is None or first.attempt.number == again.attempt.number
    successor = await tasks.begin_attempt(task, beginning)
    with pytest.raises(Superseded):
        await tasks.begin_attempt(task, beginning, "request")
    await asyncio.sleep(5)
    assert callers.world.task().attempt.number == successor.attempt.number
    callers.world.fate = fate


async def going_stale(callers, instance):
    callers.workers.fail_stale_after = 10
    began = await callers.workers.begin_attempt(instance)
    await asyncio.sleep(20)
    if began:
        callers.reports.append(Said(True, true_time() - 10, true_time()))
    await instance.services.triggers.sweep()


async def locking(callers, instance):
    workers = callers.workers
    if acquired := await workers.acquire(instance, "task"):
        holding, actor = acquired
        await callers.do(instance, "task", save("file", "file"), actor=actor)
        await workers.renew(instance, holding)
        await workers.release(instance, holding)
        await workers.acquire(instance, "task")
        await workers.break_lock(instance, "task")
        await callers.do(instance, "task", save("n"), actor=actor)


async def giving_up_a_lock(callers, instance):
    await callers.workers.acquire(instance, "generic")
    await callers.workers.give_up(instance, instance, delay=0, patience=3)
    await callers.workers.acquire(instance, "generic", wait=8)


async def waiting(callers, instance):
    callers.world.later(1, lambda: callers.do(callers.world.instance(1), "task", save("n")))
    await callers.workers.wait_for_change(instance, "task", "n")


async def transacting_in_full(callers, instance):
    """A hundred keys leave its receipt no row of its own in the commit."""
    actor = replace(ACTOR, write_name=IdempotencyKey("key", "request"))
    operations = [Patch(NAMESPACES["task"].key(str(n)), ttl=600, increment=b"1") for n in range(100)]
    with contextlib.suppress(StateError, Died):
        await writes.transact(await instance.store(), actor, operations)
    fate, callers.world.fate = callers.world.fate, lambda call: Fate()
    outcomes = await writes.transact(await callers.world.instance(1).store(), actor, operations)
    assert {outcome.found.value for outcome in outcomes} == {b"1"}
    callers.world.fate = fate


def saving_files_once(write_name):
    """A bulk save of files that must be new is sent again, to another instance."""

    async def path(callers, instance):
        actor, other = replace(ACTOR, write_name=write_name), callers.world.instance(1)
        keys = [NAMESPACES["task"].key(name) for name in "xyz"]
        saves = [Save(key, Content(key.full.encode(), "a/b"), condition=Condition(exists=False)) for key in keys]
        with contextlib.suppress(StateError, Died):
            await bulk.write_many(await instance.store(), actor, saves)
        fate, callers.world.fate = callers.world.fate, lambda call: Fate()
        store = await other.store()
        for key, outcome in zip(keys, await bulk.write_many(store, actor, saves), strict=True):
            entry = outcome.found.entry
            assert not outcome.existed and await reads.fetch(store, key, entry, 0, entry.size) == key.full.encode()
        await bulk.write_many(store, ACTOR, [Delete(key) for key in keys])
        callers.world.fate = fate

    return path


async def claiming(callers, instance):
    """Two spellings write under a new isolation key at once."""
    tenancy, key = Tenancy(callers.world), TENANT.key("a")
    await asyncio.gather(tenancy.save(instance, "Acme", key), tenancy.save(callers.world.instance(1), "ACME", key))
    await tenancy.require_a_purge_leaves_nothing()


def purging(writes_again):
    """A purge, the sweep that settles it, and another spelling that tries for the key throughout."""

    async def path(callers, instance):
        world, tenancy = callers.world, Tenancy(callers.world)
        fate, world.fate = world.fate, lambda call: Fate()
        await tenancy.save(world.instance(1), "Acme", TENANT.key("a"))
        world.fate = fate
        await tenancy.purge(instance, "Acme")
        if writes_again:
            await tenancy.save(world.instance(1), "Acme", TENANT.key("a"))
        for pause in (36, 120):
            await asyncio.sleep(pause)
            with contextlib.suppress(StateError, Died):
                await world.instance(0).services.triggers.sweep()
            await tenancy.save(world.instance(0), "ACME", TENANT.key("b"))
            await tenancy.get(world.instance(1), "Acme", TENANT.key("b"))
        await tenancy.require_a_purge_leaves_nothing()

    return path


def in_a_family(work):
    """`work` runs under faults, on a root with two levels of running sub-tasks that each have a file."""

    async def path(callers, instance):
        world, family, attempts = callers.world, families.Family(callers.world), {}
        fate, world.fate = world.fate, lambda call: Fate()
        for task in (families.ROOT, families.A, families.DEEP):
            if task.parent is not None:
                await family.make(world.instance(1), task, attempts[task.parent])
            attempts[task] = await family.begin(world.instance(1), task, time_limit=60_000)
            await family.save(world.instance(1), task, attempts[task])
        world.fate = fate
        with contextlib.suppress(StateError, Died):
            await work(family, instance, attempts)
        world.fate = lambda call: Fate()
        await asyncio.sleep(1.1)
        await family.save(world.instance(1), families.DEEP, attempts[families.DEEP])
        await family.require_promises()

    return path


async def running_a_subtask(family, instance, attempts):
    await family.make(instance, families.B, attempts[families.ROOT])
    for status in ("failed", "succeeded"):
        await family.report(instance, families.B, status, attempt=await family.begin(instance, families.B))


def ending_a_root(status, delay):
    async def work(family, instance, _):
        await family.report(instance, families.ROOT, status, delay=delay)
        await instance.services.triggers.tasks_changed([families.ROOT.task_key])

    return work


async def calling_off_a_removal(family, instance, _):
    async def write():
        await asyncio.sleep(1.5)
        await family.save(instance, families.DEEP, 0)

    await asyncio.gather(family.remove(instance, families.ROOT, conditional=True), write())


async def timing_out(_family, instance, _attempts):
    await asyncio.sleep(60)
    await instance.services.triggers.sweep()


PATHS = {
    "save a new value": writing(save("new")),
    "save over a value": writing(save("n")),
    "save a large value over one": writing(save("large", "large")),
    "save a file over one": writing(save("file", "file")),
    "save a value over a file": writing(save("file")),
    "save a file that is refused": writing(save("file", "file", expects="absent")),
    "increment": writing(Step("increment", "n")),
    "increment an absent key": writing(Step("increment", "new")),
    "delete a file": writing(Step("delete", "file")),
    "transaction": writing(
        Step("increment", "n"),
        save("large", "large"),
        Step("delete", "file"),
        Step("check", "kept"),
        Step("delete", "new"),
    ),
    "bulk": lambda callers, instance: callers.bulk(
        instance, "task", save("n"), save("new", "large"), Step("delete", "file")
    ),
    "bulk of files": lambda callers, instance: callers.bulk(
        instance,
        "task",
        save("new", "file"),
        save("file", "file"),
        save("large", "file", expects="absent"),
        save("n"),
        save("kept", "file", keep=True),
    ),
    "bulk of files under a write id": saving_files_once(WriteId("writer", 1)),
    "bulk of files under a key": saving_files_once(IdempotencyKey("key", "request")),
    "save an uploaded value over one": writing(save("large", "uploaded large")),
    "save an uploaded value that fits its row": writing(save("large", "uploaded small")),
    "save an uploaded value that is refused": writing(save("large", "uploaded large", expects="absent")),
    "transaction with uploaded values": writing(
        save("large", "uploaded large"), save("n", "uploaded small"), Step("increment", "n"), Step("delete", "file")
    ),
    "bulk with an uploaded value": lambda callers, instance: callers.bulk(
        instance, "task", save("n"), save("new", "uploaded large")
    ),
    "uploaded value under a key": once(save("new", "uploaded large", expects="absent")),
    "uploaded value under a write id": once(save("large", "uploaded large"), name="write id"),
    "prepared merge under a key": once(Step("increment", "n", "prepared")),
    "prepared merge under a write id": once(Step("increment", "n", "prepared"), name="write id"),
    "delete by prefix": deleting_by_prefix,
    "direct upload": uploading("complete"),
    "upload that completes itself": uploading("auto"),
    "abandoned upload": uploading("abandon"),
    "aborted upload": uploading("abort"),
    "frequent uploads": uploading_often,
    "an upload too many": uploading_past_the_limit,
    "copy by blocks": lambda callers, instance: callers.copy(instance, "task", save("file")),
    "accept a change": accepting_a_change,
    "report and feed": completing(direct=False),
    "document and feed": completing(direct=True),
    "reopen": reopening,
    "conditional report": reporting_under_a_condition,
    "sweep": sweeping,
    "increment under a key": once(Step("increment", "n")),
    "create a file under a key": once(save("new", "file", expects="absent")),
    "transaction under a key": once(Step("increment", "n"), save("new"), Step("increment", "n")),
    "full transaction under a key": transacting_in_full,
    "save under a write id": once(save("large", "large"), name="write id"),
    "increment under a write id": once(Step("increment", "n"), name="write id"),
    "delete under a write id": once(Step("delete", "file"), name="write id"),
    "write id on a crowded key": crowding,
    "transaction under a made-up key": once(Step("increment", "n"), save("new"), name="made-up key"),
    "receipt of an entry that is kept later": keeping_later,
    "snapshot": writing(Step("get", "n"), Step("get", "large")),
    "takeover": attempting,
    "guarded write": publishing,
    "late beginning": beginning_again,
    "stale task": going_stale,
    "lock": locking,
    "a wait for a lock": giving_up_a_lock,
    "wait": waiting,
    "a sub-task's attempts": in_a_family(running_a_subtask),
    "cancel of a tree": in_a_family(ending_a_root("canceled", None)),
    "cleanup of a tree": in_a_family(ending_a_root("succeeded", 0)),
    "removal of a tree": in_a_family(lambda family, instance, _: family.remove(instance, families.ROOT)),
    "conditional removal of a tree": in_a_family(
        lambda family, instance, _: family.remove(instance, families.ROOT, conditional=True)
    ),
    "removal that a write calls off": in_a_family(calling_off_a_removal),
    "time limit": in_a_family(timing_out),
    "tenant's claim": claiming,
    "purge and takeover": purging(writes_again=False),
    "purge and return": purging(writes_again=True),
}


async def run_with_fault(path, fault, nth):
    """Returns whether the path made that many calls."""
    world = World([0, 0])
    callers = Callers(world)
    callers.workers = Workers(callers)
    await fill(callers, world.instance(1))
    calls = itertools.count()
    world.fate = lambda call: (
        Fate(fault, before=3 if fault == "lands late" else 0.001) if next(calls) == nth else Fate()
    )
    with contextlib.suppress(StateError, Died):
        await PATHS[path](callers, world.instance(0))  # a cold instance, so that opening the store is swept too
    reached = next(calls) > nth
    await world.settle()
    await callers.read_everything(KEYS)
    require_promises(world, callers)
    require_coordination(world, callers.workers, calm=not reached)

    last_read = {
        call.steps[0].key: call.result[0]
        for call in callers.calls
        if call.steps[0].kind == "get" and call.namespace == "task"
    }
    if any(said.completed and said.end < float("inf") for said in callers.reports) and path != "reopen":
        assert [key for key, seen in last_read.items() if seen] == ["kept"], "a completed task was not cleaned up"
    for call in callers.calls:
        if call.steps[0].kind == "arrive" and path != "aborted upload":
            assert call.steps[0].version in callers.etags, "an upload arrived and never completed itself"
    if not reached:
        assert all(call.result != UNKNOWN for call in callers.calls if call.steps[0].kind != "arrive")
    return reached


@pytest.mark.parametrize("path", PATHS)
def test_a_fault_at_any_call_breaks_no_promise(path):
    runs = 0
    for fault in FAULTS:
        for nth in itertools.count():
            try:
                if not run_in_virtual_time(run_with_fault(path, fault, nth)):
                    break
            except AssertionError as failure:
                failure.add_note(f"With the fault '{fault}' at call {nth}.")
                raise
            runs += 1
    print(f"{runs} faults")
    assert runs > 3 * len(FAULTS), "the path made no calls beyond the three that open its store"
