"""A conditional removal takes nothing that its dry run did not count: with faults, slow writers and skewed clocks."""

import asyncio
import contextlib
import itertools
import random
from collections import Counter

import pytest

from state.model.tasks import conditional_removal
from state.model.tasks.attempts import Beginning
from state.model.tasks.records import Report
from state.model.writes.callers import IdempotencyKey
from state.service.entries import reads
from state.service.tasks.removal_notices import RemovalNotices
from taskstate.protocol.enums import Status
from taskstate.protocol.errors import PreconditionFailed, StateError
from taskstate.protocol.keys import Namespace, stored_key
from tests.proofs.removing import remove, version_of_tree
from tests.proofs.scale import SCALE
from tests.proofs.test_removal import FAULTS, TASK, require_only, save, task_records
from tests.proofs.world import Died, Fate, World, run_in_virtual_time

PART = Namespace("acme", "job::subtask::part")
DEEP = Namespace("acme", "job::subtask::part::subtask::deep")


async def fill(instance):
    """Returns the keys of the entries."""
    await instance.store()
    for task in (PART, DEEP):
        await instance.services.stores.tasks.make_subtask(task)
    return {await save(instance, task, "old", keep=task == TASK, file=True) for task in (TASK, DEEP)}


async def readable(world, keys):
    store = await world.instance().store()
    return {key for key in keys if await reads.visible(store, stored_key(key), world.records().get(key))}


async def with_fault(fault, nth, overtaken):
    """Sends the removal again under its key. Returns whether the first send made that many calls."""
    world = World([2.5, -2.5])
    keys = await fill(world.instance(1))
    version = await version_of_tree(world.instance(1), TASK)
    if overtaken:
        keys.add(await save(world.instance(1), DEEP, "new", keep=False, file=True))

    async def send(instance):
        stores = instance.services.stores
        await stores.ready()

        async def step(began):
            await remove(instance, TASK, began=began, if_version=version)
            return True

        await stores.steps.once(IdempotencyKey("key", "request"), bool, stores.clock.now(), step)

    calls = itertools.count()
    world.fate = lambda _: Fate(fault, before=3 if fault == "lands late" else 0.001) if next(calls) == nth else Fate()
    with contextlib.suppress(StateError, Died):
        await send(world.instance(0))
    reached, world.fate = next(calls) > nth, lambda _: Fate()
    with pytest.raises(PreconditionFailed) if overtaken else contextlib.nullcontext():
        await send(world.instance(1))
    if overtaken:
        keys.add(await save(world.instance(0), TASK, "later", keep=False, file=False))
    await world.settle()
    require_only(world, keys if overtaken else set())
    assert len(task_records(world)) == (3 if overtaken else 0)
    return reached


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("overtaken", [False, True], ids=["unchanged", "overtaken"])
def test_after_a_fault_at_any_call_a_resend_removes_all_or_nothing(fault, overtaken):
    nth = 0
    while run_in_virtual_time(with_fault(fault, nth, overtaken)):
        nth += 1
    assert nth > 10


async def with_a_rival(seed):
    """One addition races the removal. Returns what became of the two."""
    chance = random.Random(seed)
    world = World([-2.5, 0, 2.5])
    remover, rival = (world.instance(index) for index in chance.sample(range(3), 2))
    old = await fill(rival)
    version = await version_of_tree(remover, TASK)
    tasks, task = rival.services.stores.tasks, chance.choice([TASK, PART, DEEP])
    new = Namespace("acme", f"{task.task_id}::subtask::new")
    kind = chance.choice(["entry", "entry", "overwrite", "attempt", "sub-task"])
    name, slowest = "old" if kind == "overwrite" else "new", chance.choice([0.01, 0.9, 6])

    def fate(call):
        is_rivals_commit = call == "commit" and asyncio.current_task().get_name() == "rival"
        delay = chance.uniform(0, slowest if is_rivals_commit else 0.1)
        return Fate(chance.choice(FAULTS[:4]) if chance.random() < 0.01 else None, delay)

    async def add():
        await asyncio.sleep(chance.uniform(0, 4))
        await tasks.view(task)  # what the instance remembers may be up to a second old
        await asyncio.sleep(chance.uniform(0, 1))
        if kind == "attempt":
            await tasks.begin_attempt(task, Beginning(Report(Status.RUNNING), 5000))
        elif kind == "sub-task":
            await tasks.make_subtask(new)
        else:
            await save(rival, task, name, keep=chance.random() < 0.5, file=chance.random() < 0.2)

    async def remove_soon():
        await asyncio.sleep(2)
        await remove(remover, TASK, if_version=version)

    world.fate = fate
    added, removed = await asyncio.gather(
        asyncio.create_task(add(), name="rival"), remove_soon(), return_exceptions=True
    )
    assert all(outcome is None or isinstance(outcome, StateError) for outcome in (added, removed))
    await world.settle()
    assert not world.violations, world.violations[0]
    if isinstance(removed, PreconditionFailed):
        assert await readable(world, old) == old, "a refused removal lost an entry"
    if added is None:
        record = await tasks.current(new if kind == "sub-task" else task)
        if kind in ("entry", "overwrite"):
            stays = await readable(world, {task.key(name).full})
        else:
            stays = record and not record.removed and (kind == "sub-task" or record.attempt)
        assert stays, f"an acknowledged addition was removed: seed {seed}, {kind}"
    return type(added).__name__, type(removed).__name__


def test_no_acknowledged_addition_is_removed_however_it_races_the_removal():
    met = Counter(run_in_virtual_time(with_a_rival(seed)) for seed in range(200 * SCALE))
    assert met["NoneType", "PreconditionFailed"] and met["OutcomeUnknown", "NoneType"], met


async def nothing(*_):
    pass


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (RemovalNotices, "make_way", nothing),
        (RemovalNotices, "confirm", nothing),
        (conditional_removal, "NOTICE_DELAY", 0),
    ],
    ids=["make_way", "confirm", "NOTICE_DELAY"],
)
def test_the_race_fails_without_each_safeguard(monkeypatch, owner, name, value):
    monkeypatch.setattr(owner, name, value)
    with pytest.raises(AssertionError, match="acknowledged addition was removed"):
        for seed in range(200):
            run_in_virtual_time(with_a_rival(seed))
