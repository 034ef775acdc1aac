"""Pending writes and a subgraph's checkpoints are stored while their run has a root checkpoint, and only then."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from taskstate import AsyncStateClient, AsyncTask, AsyncTransaction, TaskClosed
from taskstate.integrations.langgraph import TaskStateSaver
from taskstate.integrations.langgraph.thread import Thread
from tests.integrations.langgraph.graphs import DeltaState, State, ask, chain, say, thread
from tests.support.processes import eventually

FILE = 600_000
DURABILITIES = ["sync", "async", "exit"]


def entries(client, thread_id="t"):
    return list(client.store().task(TaskStateSaver(client).task_id(thread_id)).list())


def ids(client, thread_id="t"):
    return {entry.state_id for entry in entries(client, thread_id)}


def wait_until_it_takes_writes(client, thread_id="t"):
    def probe():
        with suppress(TaskClosed):
            return state.save("probe", 1) and state.delete("probe")

    state = client.store().task(TaskStateSaver(client).task_id(thread_id))
    eventually(probe, "the removed id to take writes")


def elsewhere(work):
    """In another thread, so that a graph does not count as a subgraph of the calling node."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


@pytest.mark.parametrize("how", ["removed", "reopened"])
def test_a_killed_process_leaves_nothing_in_a_deleted_thread(taskstate_client, how):
    def hear_from_all():
        silent = set(threads)
        while silent:
            line = process.stdout.readline()
            assert line
            silent.discard(line.strip())

    threads = [f"{shape}/{mode}" for shape in ("write", "file", "subgraph", "functional") for mode in ("sync", "async")]
    threads.append("subgraph/exit")
    saver, command = TaskStateSaver(taskstate_client), [sys.executable, Path(__file__).with_name("killed_run.py")]
    with subprocess.Popen([*command, *threads], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            hear_from_all()
            eventually(lambda: all(saver.get_tuple(thread(each)) for each in threads), "the root checkpoints")
            for each in threads:
                taskstate_client.remove_task(saver.task_id(each)) if how == "removed" else saver.delete_thread(each)
            for each in threads:
                if how == "removed":
                    wait_until_it_takes_writes(taskstate_client, each)
                else:
                    chain(say("another")).compile(saver).invoke({"log": []}, thread(each))
            before = {each: ids(taskstate_client, each) for each in threads}
            print(file=process.stdin, flush=True)
            hear_from_all()
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL
    assert {each: ids(taskstate_client, each) for each in threads} == before
    assert all(before.values()) if how == "reopened" else not any(before.values())


def test_a_run_does_not_rest_on_the_checkpoint_of_another_run_of_its_saver(taskstate_client):
    def reopen_and_ask(state):
        saver.delete_thread("t")
        elsewhere(lambda: chain(say("another")).compile(saver).invoke({"log": []}, thread()))
        before.update(ids(taskstate_client))
        ask(state)

    saver, before = TaskStateSaver(taskstate_client), set()
    graph = chain(reopen_and_ask).compile(saver)
    graph.invoke({"log": []}, thread(), durability="sync")
    assert ids(taskstate_client) == before


@pytest.mark.parametrize("removed", [True, False])
def test_a_write_that_is_slow_on_its_way_stays_only_with_its_checkpoint(taskstate_client, monkeypatch, removed):
    async def late_save(self, state_id, value, **options):
        if isinstance(value, list) and value[0]["channel"] == "__interrupt__":
            monkeypatch.setattr(AsyncTask, "save", save)
            if removed:
                taskstate_client.remove_task("langgraph:t")
                wait_until_it_takes_writes(taskstate_client)
            else:
                time.sleep(3.5)
        return await save(self, state_id, value, **options)

    save, graph = AsyncTask.save, chain(ask).compile(TaskStateSaver(taskstate_client))
    monkeypatch.setattr(AsyncTask, "save", late_save)
    graph.invoke({"log": []}, thread(), durability="sync")
    assert AsyncTask.save is save
    assert not ids(taskstate_client) if removed else graph.get_state(thread()).interrupts


def test_a_slow_node_adds_no_request(taskstate_client, requests_made):
    def requests(seconds):
        graph = chain(lambda state: time.sleep(seconds), ask).compile(TaskStateSaver(taskstate_client))
        before = requests_made()
        graph.invoke({"log": []}, thread(str(seconds)), durability="sync")
        return requests_made() - before

    assert requests(3.5) == requests(0)


def pausing(shape, saver, note):
    """A graph in which `note` runs three times beside a pause."""
    if shape == "functional":
        noted = task(note)
        return entrypoint(saver)(lambda _: [[each.result() for each in [noted({}) for _ in "abc"]], interrupt("?")])
    if shape == "subgraph":
        return chain(chain(note, chain(note, note, ask).compile()).compile()).compile(saver)
    builder = StateGraph(State).add_node("note", note).add_node(ask)
    return builder.add_conditional_edges(START, lambda _: [*[Send("note", {})] * 3, "ask"]).compile(saver)


@pytest.mark.parametrize("kind", ["invoke", "ainvoke", "async client"])
@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("shape", ["send", "subgraph", "functional"])
def test_saves_that_are_quicker_than_the_first_checkpoint_are_kept(
    taskstate_client, monkeypatch, shape, durability, kind
):
    async def slow_put(self, namespace, parent_id, *more):
        if not namespace and not parent_id:
            await asyncio.sleep(0.3) if kind == "async client" else time.sleep(0.3)
        await put(self, namespace, parent_id, *more)

    def note(state):
        calls.append(1)
        return {"log": ["a"]}

    async def with_async_client():
        async with AsyncStateClient() as client:
            await pausing(shape, TaskStateSaver(client), note).ainvoke({"log": []}, config, durability=durability)

    put, calls, config = Thread.put, [], thread() | {"max_concurrency": 20}
    monkeypatch.setattr(Thread, "put", slow_put)
    graph = pausing(shape, TaskStateSaver(taskstate_client), note)
    if kind == "invoke":
        graph.invoke({"log": []}, config, durability=durability)
    elif kind == "ainvoke":
        asyncio.run(graph.ainvoke({"log": []}, config, durability=durability))
    else:
        asyncio.run(with_async_client())
    assert graph.get_state(config).interrupts
    assert "__interrupt__" not in graph.invoke(Command(resume="yes"), config)
    assert len(calls) == 3


@pytest.mark.parametrize("durability", ["sync", "async"])
def test_a_write_is_stored_while_its_step_goes_on(taskstate_client, durability):
    def watch(state):
        def is_stored():
            latest = saver.get_tuple(thread())
            return latest and ("log", ["a"]) in [write[1:] for write in latest.pending_writes]

        eventually(is_stored, "the other node's write", seconds=15)

    saver = TaskStateSaver(taskstate_client)
    chain(say("a")).add_node(watch).add_edge(START, "watch").compile(saver).invoke({}, thread(), durability=durability)


@pytest.mark.parametrize("kind", ["invoke", "ainvoke"])
@pytest.mark.parametrize("state", [State, DeltaState])
def test_a_subgraph_goes_on_from_a_checkpoint_that_is_held_back(taskstate_client, state, kind):
    def invoke(turns):
        given = {"log": []}, thread() | {"recursion_limit": 99}
        if kind == "invoke":
            graph.invoke(*given, durability="exit")
        else:
            asyncio.run(graph.ainvoke(*given, durability="exit"))
        assert seen == [["a"] * turn for turn in range(1, turns + 1)]

    def call(_):
        seen.append([*(log := subgraph.invoke({"log": []})["log"])])
        log.append("changed in place")
        assert len(seen) > 7 or not ids(taskstate_client)

    seen, subgraph = [], chain(say("a"), state=state).compile(checkpointer=True)
    builder = chain(call).add_conditional_edges("Step 0", lambda _: "Step 0" if len(seen) < 7 else "__end__")
    graph = builder.compile(TaskStateSaver(taskstate_client))
    invoke(7)
    invoke(8)


def test_a_save_waits_for_those_that_were_held_back_before_it(taskstate_client, monkeypatch):
    async def ordered_put(self, namespace, parent_id, checkpoint, metadata, *more):
        if not namespace and not parent_id:
            assert held.wait(20)
        elif namespace and not parent_id:
            releasing.set()
            time.sleep(0.5)
        await put(self, namespace, parent_id, checkpoint, metadata, *more)

    def wait(state):
        time.sleep(0.2)
        held.set()
        assert releasing.wait(20)
        return {"log": ["b"]}

    put, held, releasing = Thread.put, threading.Event(), threading.Event()
    monkeypatch.setattr(Thread, "put", ordered_put)
    subgraph = chain(say("a"), wait, ask, state=DeltaState).compile()
    graph = chain(subgraph).compile(TaskStateSaver(taskstate_client))
    graph.invoke({"log": []}, thread() | {"max_concurrency": 20})
    assert graph.invoke(Command(resume="c"), thread()) == {"log": ["a", "b", "c"]}


@pytest.mark.parametrize("durability", DURABILITIES)
def test_a_nested_run_with_a_thread_of_its_own_is_stored(taskstate_client, durability):
    def call(state, config):
        nested.invoke({"log": []}, config | {"configurable": config["configurable"] | {"thread_id": "own"}})

    saver, nested = TaskStateSaver(taskstate_client), chain(chain(say("a")).compile(checkpointer=True)).compile()
    chain(call).compile(saver).invoke({"log": []}, thread(), durability=durability)
    assert {"log": ["a"]} in [found.checkpoint["channel_values"] for found in saver.list(thread("own"))]


def test_a_wrapper_may_read_with_a_copy_of_the_config(taskstate_client):
    class Wrapper(TaskStateSaver):
        def get_tuple(self, config):
            return super().get_tuple({"configurable": {**config["configurable"]}})

    graph, config = chain(chain(ask).compile()).compile(Wrapper(taskstate_client)), thread(uuid.uuid4())
    graph.invoke({"log": []}, config)
    assert graph.get_state(config, subgraphs=True).tasks[0].state.interrupts


def test_a_file_has_a_deadline_until_its_commit(taskstate_client, monkeypatch):
    async def look_then_commit(self):
        deadlines.extend(entry.expires_at for entry in entries(taskstate_client))
        return await commit(self)

    commit, deadlines = AsyncTransaction.commit, []
    monkeypatch.setattr(AsyncTransaction, "commit", look_then_commit)
    checkpoint = empty_checkpoint() | {"channel_values": {"document": os.urandom(FILE)}}
    TaskStateSaver(taskstate_client).put(thread(), checkpoint, {}, {})
    assert len(deadlines) == 1 and all(deadlines)
    assert [entry.expires_at for entry in entries(taskstate_client)] == [None, None]


def test_a_save_may_have_more_files_than_a_transaction_has_operations(taskstate_client):
    saver = TaskStateSaver(taskstate_client)
    config, values = saver.put(thread(), empty_checkpoint(), {}, {}), [os.urandom(16_400) for _ in range(180)]
    for _ in range(2):  # The second is refused, and its files go.
        saver.put_writes(config, [("log", value) for value in values], "node")
        assert [entry.expires_at for entry in entries(taskstate_client)] == [None] * 182
    assert [value for _, _, value in saver.get_tuple(config).pending_writes] == values
