"""The simulation of sub-tasks can fail: it catches each of their safeguards being switched off."""

import asyncio

import pytest
from msgspec.structs import replace

from state.lifecycle import task_events
from state.model.tasks.records import TaskRecord
from state.model.tasks.subtask_record import Subtasks
from state.service.commit import codecs
from state.service.stores.store import Store
from state.service.tasks import records
from tests.proofs.simulation import simulate


def comparing_with_the_parent_on_a_write(patch):
    async def own_record_alone(tasks, namespace, generation=0, attempt=0):
        return [None] * (namespace.parent is not None) + [(await tasks._recent.read(namespace)).record]

    patch(records.Tasks, "_lineage", own_record_alone)


def writing_a_stop_into_the_subtasks(patch):
    patch(task_events, "stop_subtasks", lambda *_: asyncio.sleep(0))


def counting_a_cancel_in_the_parent(patch):
    stopped = Subtasks.stopped
    patch(Subtasks, "stopped", lambda before, now: replace(stopped(before, now), counts=before.counts))


def refusing_a_subtask_that_was_not_made(patch):
    patch(records, "_require_made", lambda *_: None)


def the_parents_guard(patch):
    context = Store.write_context
    patch(
        Store,
        "write_context",
        lambda store, task, actor, found: context(store, task, replace(actor, guard=None), found),
    )


def the_limit_on_attempts(patch):
    patch(TaskRecord, "attempts_left", None)


def the_index_in_the_records_commit(patch):
    writes = codecs.TaskCodec.index_writes
    patch(codecs.TaskCodec, "index_writes", lambda *given: [write for write in writes(*given) if write.row])


@pytest.mark.parametrize(
    "switch_off",
    [
        comparing_with_the_parent_on_a_write,
        writing_a_stop_into_the_subtasks,
        counting_a_cancel_in_the_parent,
        refusing_a_subtask_that_was_not_made,
        the_parents_guard,
        the_limit_on_attempts,
        the_index_in_the_records_commit,
    ],
    ids=lambda value: value.__name__,
)
def test_the_simulation_fails_without_a_safeguard(switch_off, monkeypatch):
    switch_off(monkeypatch.setattr)
    with pytest.raises(AssertionError):
        for seed in range(500):
            simulate(seed, subtasks=True)
