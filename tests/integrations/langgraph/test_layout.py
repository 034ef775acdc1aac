"""How checkpoints, their writes and their values are stored, now and by version 0.2.0."""

import base64
import json
import os
import zlib
from pathlib import Path

import pytest
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint
from langgraph.types import Command, interrupt

from taskstate.integrations.langgraph import TaskStateSaver
from tests.integrations.langgraph.graphs import DeltaState, chain, say, thread


def put(saver, checkpoint_id, parent_id=None, **values):
    checkpoint = empty_checkpoint() | {"id": checkpoint_id, "channel_values": values}
    return saver.put(thread(checkpoint_ns="", checkpoint_id=parent_id), checkpoint, {}, dict.fromkeys(values, 1))


@pytest.mark.parametrize("thread_id", ["t", "copy"])
def test_a_thread_that_version_0_2_0_paused_goes_on(taskstate_client, thread_id):
    stored = json.loads(Path(__file__).with_name("thread-0.2.0.json").read_text())
    task, saver = taskstate_client.store().task("langgraph:t"), TaskStateSaver(taskstate_client)
    task.save_many(stored["values"])
    for state_id, packed in stored["files"].items():
        task.upload(state_id, zlib.decompress(base64.b64decode(packed)))
    saver.copy_thread("t", "copy")

    nodes = say("never again"), lambda state: {"log": [interrupt("1"), interrupt("2")]}
    graph, config = chain(*nodes, state=DeltaState).compile(saver), thread(thread_id)
    assert [len(found.pending_writes) for found in saver.list(config)] == [3, 2, 2]
    assert graph.get_state(config).interrupts[0].value == "2"
    assert graph.invoke(Command(resume="y"), config) == {"log": ["in", "a" * 17_000, "x", "y"]}
    assert graph.get_state(config).values == {"log": ["in", "a" * 17_000, "x", "y"]}

    saver.put(config, empty_checkpoint(), {}, {})
    saver.prune([thread_id])
    assert len(list(taskstate_client.store().task(saver.task_id(thread_id)).list())) == 1


def test_ids_that_begin_with_each_other_keep_their_own_writes(taskstate_client):
    saver, ids = TaskStateSaver(taskstate_client), ["1", "10", "100", "2"]
    for each in ids:
        for node in "abcde":
            saver.put_writes(put(saver, each), [("log", each)], node)
    saver.put_writes(thread(checkpoint_id="3"), [("log", "its checkpoint is not saved yet")], "a")

    def found(tuples):
        return [(one.checkpoint["id"], [value for _, _, value in one.pending_writes]) for one in tuples]

    expected = [(each, [each] * 5) for each in ids]
    assert found([saver.get_tuple(thread())]) == expected[-1:]
    assert found(saver.get_tuple(thread(checkpoint_id=each)) for each in ids) == expected
    for count, before in enumerate([*ids, "3"]):
        listed = saver.list(thread(checkpoint_ns=""), before=thread(checkpoint_id=before))
        assert found(listed) == expected[:count][::-1]
    assert len(list(saver.list(None))) == 4


def test_writes_that_are_saved_again_with_more_keep_the_first(taskstate_client):
    saver = TaskStateSaver(taskstate_client)
    config = put(saver, "1")
    for values in ("ab", "xyc", "z"):
        saver.put_writes(config, [("log", value) for value in values], "node")
    assert [value for _, _, value in saver.get_tuple(config).pending_writes] == ["a", "b", "c"]


def test_a_delta_history_is_langgraphs_own_across_forks_and_disordered_ids(taskstate_client):
    saver = TaskStateSaver(taskstate_client)
    parents = {"a": None, "b": "a", "c": "a", "g": "b", "d": "g", "e": "c", "f": "d", "h": "missing"}
    for each, parent in parents.items():
        config = put(saver, each, parent, **({"x": "seed" * 5000} if each == "b" else {}))
        saver.put_writes(config, [("x", each), ("y", each * 20_000), ("x", "again")], "node")
    for each in [*parents, "missing", None]:
        options = {"config": thread(checkpoint_id=each), "channels": ["x", "y"]}
        expected = BaseCheckpointSaver.get_delta_channel_history(saver, **options)
        assert saver.get_delta_channel_history(**options) == expected


@pytest.mark.parametrize("first", [20_000, 600_000], ids=["in a value", "in a file"])
def test_a_list_that_grows_is_not_stored_again_at_each_step(taskstate_client, first):
    saver, task = TaskStateSaver(taskstate_client), taskstate_client.store().task("langgraph:t")
    graph = chain(lambda state: {"log": [os.urandom(1000)]}).compile(saver)
    logs = [graph.invoke({"log": [os.urandom(first)] if turn == 0 else []}, thread())["log"] for turn in range(24)]
    assert [one.values["log"] for one in graph.get_state_history(thread()) if not one.next] == logs[::-1]
    assert len(list(task.list("values::"))) == 4  # the input, its write, and the list before and after 16 KB more

    saver.prune(["t"])
    saver.copy_thread("t", "copy")
    assert len(list(task.list("values::"))) == 1
    assert graph.get_state(thread()).values == graph.get_state(thread("copy")).values == {"log": logs[-1]}
