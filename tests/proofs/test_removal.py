"""Removing a task and purging a tenant: with a fault at every storage call, and among writers on skewed clocks."""

import asyncio
import contextlib
import itertools
import random

import pytest
from msgspec.structs import replace

from state.lifecycle.task_cleanup import CleanupPass
from state.model.tasks.records import TaskView
from state.model.writes.callers import IdempotencyKey
from state.model.writes.operations import Content, Save
from state.model.writes.options import SaveOptions
from state.model.writes.rules import Actor
from state.service.entries import reads, writes
from taskstate.protocol.errors import CleanupInProgress, StateError
from taskstate.protocol.keys import Namespace, stored_key
from tests.proofs.removing import remove
from tests.proofs.scale import SCALE
from tests.proofs.world import Died, Fate, World, run_in_virtual_time, true_time

ACTOR = Actor("caller", True, True)
TENANT, TASK, BYSTANDER = Namespace("acme"), Namespace("acme", "job"), Namespace("acme-2", "job")
FAULTS = ["refused", "unanswered", "reply lost", "lands late", "death", "applied then death"]


async def save(instance, namespace, name, *, keep, file):
    key = namespace.key(name)
    content = Content(b"1", "a/b" if file else None)
    await writes.write(await instance.store(), ACTOR, Save(key, content, SaveOptions(keep_after_task=keep)))
    return key.full


def task_records(world):
    return {key for key in world.storage.table("control").rows if "::task::" in key}


def require_only(world, keys):
    assert not world.violations, world.violations[0]
    records = world.records()
    assert set(records) == keys
    assert world.blob_ids() == {record.blob.id for record in records.values() if record.blob}


async def with_fault(scope, fault, nth):
    """Returns whether the removal made that many calls."""
    world, saved = World([0, 0]), {}
    for namespace in (TENANT, TASK, BYSTANDER):
        kinds = enumerate([(False, True), (True, True), (True, False)])
        saved[namespace] = {await save(world.instance(1), namespace, str(n), keep=k, file=f) for n, (k, f) in kinds}
    calls, answered = itertools.count(), False
    world.fate = lambda _: Fate(fault, before=3 if fault == "lands late" else 0.001) if next(calls) == nth else Fate()
    with contextlib.suppress(StateError, Died):
        await remove(world.instance(0), scope)
        answered = True
    reached = next(calls) > nth
    await world.settle()

    # Without its caller, a task's removal is finished by the sweep, or it never began.
    left = saved[TASK] & set(world.records())
    assert left == (saved[TASK] if TASK.task_key in task_records(world) else set())
    if not answered:
        await remove(world.instance(0), scope)
        await world.settle()
    require_only(world, saved[BYSTANDER] | (set() if scope == TENANT else saved[TENANT]))
    assert task_records(world) == {BYSTANDER.task_key}
    return reached


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("scope", [TASK, TENANT], ids=["task", "tenant"])
def test_a_fault_at_any_call_leaves_a_removal_whole_or_repeatable(scope, fault):
    nth = 0
    while run_in_virtual_time(with_fault(scope, fault, nth)):
        nth += 1
    assert nth > 10


async def remove_under_a_key(instance, scope):
    """Sends a removal as the API runs it, with a receipt for its one step."""
    stores = instance.services.stores
    await stores.ready()

    async def step(began):
        await remove(instance, scope, began=began)
        return True

    await stores.steps.once(IdempotencyKey("key", "request"), bool, stores.clock.now(), step)


async def resent_after_a_later_run(scope, fault, nth, skews):
    """Returns whether the first send made that many calls."""
    world = World(skews)
    first = await save(world.instance(1), TASK, "first", keep=True, file=True)
    calls = itertools.count()
    world.fate = lambda _: Fate(fault, before=3 if fault == "lands late" else 0.001) if next(calls) == nth else Fate()
    with contextlib.suppress(StateError, Died):
        await remove_under_a_key(world.instance(0), scope)
    reached, world.fate = next(calls) > nth, lambda _: Fate()

    # The later run starts on the other instance as soon as the id is free, or joins the task if that is still there.
    later = None
    while later is None:
        await asyncio.sleep(0.5)
        await world.instance(1).services.triggers.sweep()
        with contextlib.suppress(CleanupInProgress):
            later = await save(world.instance(1), TASK, "later", keep=True, file=True)
    is_new_task = world.records().get(first) is None or world.records()[first].entry is None
    await remove_under_a_key(world.instance(1), scope)
    await world.settle()
    assert later in world.records() or not is_new_task, "a resend removed a later run"
    require_only(world, {later} if is_new_task else set())
    assert not any(key.startswith("step::") for key in world.storage.table("control").rows)
    return reached


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("skews", [[2.5, -2.5], [-2.5, 2.5]], ids=["ahead", "behind"])
@pytest.mark.parametrize("scope", [TASK, TENANT], ids=["task", "tenant"])
def test_after_a_fault_at_any_call_a_resend_finishes_the_removal_and_spares_a_later_run(scope, fault, skews):
    nth = 0
    while run_in_virtual_time(resent_after_a_later_run(scope, fault, nth, skews)):
        nth += 1
    assert nth > 10


def test_a_resend_removes_the_later_run_if_its_receipt_pins_nothing(monkeypatch):
    monkeypatch.setattr("state.lifecycle.removal.is_newer", lambda *_: False)
    with pytest.raises(AssertionError, match="removed a later run"):
        for nth in range(100):
            run_in_virtual_time(resent_after_a_later_run(TASK, "death", nth, [0, 0]))


async def among_writers(seed):
    """Returns how many writes of the old task landed after its removal was answered."""
    chance = random.Random(seed)
    world = World([-2.5, 0, 2.5])
    for index in range(3):
        await world.instance(index).store()
    began, acknowledged, span, plain, landed = {}, {}, [], set(), {}
    world.observers.append(lambda rows: [landed.setdefault(key, true_time()) for key in rows if rows[key].entry])

    def fate(call):
        if call == "commit" and chance.random() < 0.15:
            return Fate(chance.choice([None, "lands late"]), before=chance.uniform(0, 89))
        return Fate(chance.choice(FAULTS[:3]) if chance.random() < 0.03 else None, chance.uniform(0, 0.2))

    async def write(number):
        await asyncio.sleep(chance.choice([chance.uniform(0, 30), chance.uniform(0, 300)]))
        began[TASK.key(str(number)).full] = true_time()
        with contextlib.suppress(StateError):
            options = {"keep": chance.random() < 0.7, "file": chance.random() < 0.4}
            if not options["file"]:  # one commit, which is on its way within seconds
                plain.add(TASK.key(str(number)).full)
            key = await save(world.instance(number % 3), TASK, str(number), **options)
            acknowledged[key] = true_time()

    async def remove_once():
        await asyncio.sleep(20)
        span.append(true_time())
        while len(span) == 1:
            with contextlib.suppress(StateError):
                await remove(world.instance(chance.randrange(3)), TASK)
                span.append(true_time())

    async def sweep():
        for _ in range(30):
            await asyncio.sleep(20)
            with contextlib.suppress(StateError):
                await world.instance(chance.randrange(3)).services.triggers.sweep()

    async def read_again():
        """Once the removal is answered, no write of the removed task can be read, whenever it lands."""
        for _ in range(30):
            await asyncio.sleep(7)
            for key in [key for key in sorted(plain) if began[key] < span[0] - 5] if len(span) == 2 else ():
                if (record := world.records().get(key)) and true_time() > span[1] + 1:
                    with contextlib.suppress(StateError):
                        found = await reads.visible(await world.instance(0).store(), stored_key(key), record)
                        assert found is None, "a write of a removed task was read"

    world.fate = fate
    await asyncio.gather(remove_once(), sweep(), read_again(), *map(write, range(40)))
    await world.settle()
    left = set(world.records())
    landed_late = {key for key, at in landed.items() if began[key] < span[0] - 5 and at > span[1] and key in plain}
    require_only(world, {key for key in left if world.records()[key].entry})
    assert not left & {key for key, at in acknowledged.items() if at < span[0]}, "an earlier write outlived the removal"
    assert not left & landed_late, "a write that was in flight outlived the removal"
    assert not landed_late & set(acknowledged), "a write that landed in a removed task was acknowledged"
    assert {key for key in acknowledged if began[key] > span[1]} <= left, "a later write was lost"
    assert not left or TASK.task_key in task_records(world), "state is left without its task"
    return len(landed_late)


def test_a_removal_takes_earlier_writes_however_late_they_land_and_spares_later_ones():
    assert sum(run_in_virtual_time(among_writers(seed)) for seed in range(25 * SCALE)) > 0


async def with_a_busy_writer():
    world, old = World([0, 0]), []

    async def write():
        for number in range(100):
            await asyncio.sleep(0.05)
            with contextlib.suppress(CleanupInProgress):
                old.append(await save(world.instance(1), TASK, str(number), keep=True, file=False))

    writing = asyncio.create_task(write())
    await asyncio.sleep(1.1)
    before = len(old)
    await remove(world.instance(0), TASK)
    await writing
    assert len(old) > before + 5, "the other instance never wrote on what it remembered"
    assert not any(record.entry for record in world.records().values())


def test_what_another_instance_takes_while_it_remembers_the_task_is_gone_when_the_removal_is_answered():
    run_in_virtual_time(with_a_busy_writer())


def test_the_race_fails_if_only_the_first_pass_takes_kept_entries(monkeypatch):
    begin = CleanupPass.__init__

    def forgetful(self, stores, namespace, task, run):
        begin(self, stores, namespace, replace(task, removed_generation=0) if task.cleanup.finished_at else task, run)

    monkeypatch.setattr(CleanupPass, "__init__", forgetful)
    with pytest.raises(AssertionError, match="in flight outlived"):
        for seed in range(25):
            run_in_virtual_time(among_writers(seed))


def test_the_race_fails_if_a_removal_hides_no_kept_entries(monkeypatch):
    monkeypatch.setattr(TaskView, "has_ended", lambda task, written, kept: not kept and written < task.generation)
    with pytest.raises(AssertionError, match="removed task was read"):
        for seed in range(25):
            run_in_virtual_time(among_writers(seed))
