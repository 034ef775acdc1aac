"""Races too narrow for the simulation to meet often, scripted on the same world and judged by the same model."""

import asyncio
from functools import partial

from state.model import times
from state.model.tasks.versions import version_of
from tests.proofs.callers import Callers, Step
from tests.proofs.coordination import require_coordination
from tests.proofs.linearizability import require_promises
from tests.proofs.workers import Workers
from tests.proofs.world import Fate, World, run_in_virtual_time


def judged(script, skews=(0, 0)):
    async def run():
        world = World(skews)
        callers = Callers(world)
        callers.workers = Workers(callers, fail_stale_after=10)
        for index in range(2):
            await world.instance(index).store()
        await script(world, callers, world.instance(0), world.instance(1))
        await world.settle()
        await callers.read_everything("an")
        require_promises(world, callers)
        require_coordination(world, callers.workers, calm=True)

    return lambda: run_in_virtual_time(run())


async def start_with_a_lost_reply(world, work):
    """Its commit applies at once, and ten seconds later it hears nothing."""
    fates = [Fate("reply lost", after=10)]
    world.fate = lambda call: fates.pop() if call == "commit" and fates else Fate()
    started = asyncio.create_task(work)
    await asyncio.sleep(1)
    return started


@judged
async def a_create_is_deleted_while_its_writer_waits_for_a_reply(world, callers, slow, other):
    waiting = await start_with_a_lost_reply(world, callers.do(slow, "generic", Step("increment", "n")))
    await callers.do(other, "generic", Step("delete", "n"))
    await other.services.triggers.sweep()
    await waiting


@judged
async def a_kept_create_is_replaced_and_cleaned_up_while_its_writer_waits(world, callers, slow, other):
    await callers.report(other, "running")
    waiting = await start_with_a_lost_reply(world, callers.do(slow, "task", Step("save", "n", keep=True)))
    await callers.do(other, "task", Step("save", "n"))
    await callers.report(other, "succeeded")
    await other.services.triggers.sweep()
    await waiting


@judged
async def a_task_closes_and_reopens_while_an_instance_remembers_it_open(_world, callers, stale, other):
    await callers.do(stale, "task", Step("save", "n"))
    await callers.report(other, "failed")
    await callers.report(other, "running")
    await callers.do(stale, "task", Step("save", "n"))


@judged
async def a_checked_key_changes_before_its_transaction_commits(world, callers, slow, other):
    fates = [Fate(before=10)]
    world.fate = lambda call: fates.pop() if call == "commit" and fates else Fate()
    waiting = asyncio.create_task(callers.do(slow, "generic", Step("check", "a", expects="absent"), Step("save", "n")))
    await asyncio.sleep(1)
    await callers.do(other, "generic", Step("save", "a"))
    await callers.do(other, "generic", Step("get", "n"))
    await waiting


def next_calls(world, **fates):
    """The next call of each of these names meets that fate."""
    world.fate = lambda call: fates.pop(call, Fate())


async def sweep_each_second(instance, seconds):
    for _ in range(seconds):
        await instance.services.triggers.sweep()
        await asyncio.sleep(1)


@partial(judged, skews=(-2.5, 2.5))
async def a_write_lands_at_the_very_bound_after_a_close(world, callers, behind, ahead):
    await callers.do(behind, "task", Step("save", "a"))
    await asyncio.sleep(2)
    next_calls(world, read=Fate(after=times.COMMIT_WINDOW / 1000 - 0.1))  # of the task, which is still open
    writing = asyncio.create_task(callers.do(ahead, "task", Step("save", "n")))
    await asyncio.sleep(0.01)
    await callers.report(behind, "succeeded")
    await behind.services.triggers.sweep()
    await asyncio.sleep(5)
    next_calls(world, commit=Fate(before=89.9))
    await asyncio.sleep(times.COMMIT_WINDOW / 1000)
    await sweep_each_second(ahead, 100)
    await writing


async def close_late(world, callers, closer):
    """Returns just before the close lands."""
    await callers.report(closer, "running")  # so the closer guesses the record right, and its first commit is the close
    next_calls(world, commit=Fate(before=50))
    world.later(0, lambda: callers.report(closer, "failed"))
    await asyncio.sleep(49.9)


@judged
async def a_write_is_in_flight_when_a_close_lands_late(world, callers, closer, writer):
    await close_late(world, callers, closer)
    next_calls(world, commit=Fate(before=89))
    writing = asyncio.create_task(callers.do(writer, "task", Step("save", "n")))
    await asyncio.sleep(1)
    await sweep_each_second(closer, 100)
    await writing


@judged
async def a_task_reopens_just_after_its_close_landed_late(world, callers, closer, writer):
    await close_late(world, callers, closer)
    await callers.do(writer, "task", Step("save", "a"))
    await asyncio.sleep(0.2)
    await callers.report(closer, "running")
    await callers.do(writer, "task", Step("save", "n"))


@judged
async def an_old_attempt_writes_through_an_instance_that_has_not_heard_of_the_new_one(_world, callers, stale, other):
    workers = callers.workers
    old = await workers.begin_attempt(stale)
    await callers.do(stale, "task", Step("save", "n"), actor=old)
    await callers.do(other, "task", Step("save", "n", keep=True), actor=await workers.begin_attempt(other))
    await callers.do(stale, "task", Step("save", "n", keep=True), actor=old)


@judged
async def an_attempt_begins_before_a_conditional_report_commits(world, callers, slow, other):
    seen = version_of(await callers.report(slow, "running"))
    fates = [Fate(before=10)]
    world.fate = lambda call: fates.pop() if call == "commit" and fates else Fate()
    reporting = asyncio.create_task(callers.report(slow, "failed", version=seen))
    await asyncio.sleep(1)
    await callers.do(other, "task", Step("save", "n"), actor=await callers.workers.begin_attempt(other))
    assert await reporting is None, "a report held for a task that it had not seen"


@judged
async def a_transaction_commits_between_the_reads_of_two_keys(world, callers, reader, other):
    pauses = [5]
    world.tear = lambda: pauses.pop() if pauses else 0
    reading = asyncio.create_task(callers.do(reader, "generic", Step("get", "a"), Step("get", "n")))
    await asyncio.sleep(1)
    await callers.do(other, "generic", Step("save", "a"), Step("save", "n"))
    await reading


@judged
async def a_worker_without_heartbeats_keeps_writing(_world, callers, worker, other):
    actor = await callers.workers.begin_attempt(worker)
    for _ in range(10):
        await callers.do(worker, "task", Step("save", "n"), actor=actor)
        await sweep_each_second(other, 3)


@judged
async def an_entry_changes_on_another_instance_than_its_waiters(world, callers, waiter, other):
    await callers.do(other, "generic", Step("save", "n"))
    world.later(5, lambda: callers.do(other, "generic", Step("save", "n")))
    await callers.workers.wait_for_change(waiter, "generic", "n")
