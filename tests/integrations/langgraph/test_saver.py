import asyncio
import os
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.func import entrypoint
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send

from taskstate import AsyncStateClient, AsyncTask, InvalidRequest, NotFound, run_now
from taskstate.integrations.langgraph import TaskStateSaver
from taskstate.integrations.langgraph import saver as saver_module
from taskstate.integrations.langgraph.thread import Thread
from tests.integrations.langgraph.graphs import DeltaState, State, ask, chain, say, thread
from tests.support.manual import example
from tests.support.processes import eventually

FILE = 600_000
"""The size of a value that is uploaded before its checkpoint is saved."""


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_conformance(taskstate_client, kind):
    @checkpointer_test(name=kind)
    async def savers():
        async with AsyncStateClient() as client:
            yield (
                TaskStateSaver(taskstate_client, expire_after=999)
                if kind == "sync"
                else TaskStateSaver(client, store="Strict")
            )

    results = asyncio.run(validate(savers)).results.values()
    assert [failure for result in results for failure in result.failures] == []
    assert sum(result.tests_passed for result in results) == 81


def run_the_manual():
    """Returns its saver."""
    names = {}
    exec(example("guides/langgraph.md"), names)
    assert names["graph"].get_state(thread("chat-1")).values["messages"][-1].content == "Hello."
    return names["saver"]


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_the_manual_with_3_mb_interrupted_in_a_subgraph(taskstate_client, blobs, kind):
    def new_graph():
        saver = run_the_manual()
        return chain(say("a"), chain(ask).compile(), say("b")).compile(checkpointer=saver), saver

    def invoke(graph, *arguments):
        return graph.invoke(*arguments) if kind == "sync" else asyncio.run(graph.ainvoke(*arguments))

    document, config = os.urandom(3_000_000), thread("Chat::O'Brien\n" + "é" * 600)
    graph, saver = new_graph()
    task_id = saver.task_id(config["configurable"]["thread_id"])
    assert invoke(graph, {"document": document}, config)["__interrupt__"]
    assert taskstate_client.get_task(task_id).cleanup.deadline is None

    graph, saver = new_graph()
    result = invoke(graph, Command(resume="yes"), config)
    assert result == {"document": document, "log": ["a", "a", "yes", "b"]}
    task = taskstate_client.get_task(task_id)
    assert (task.cleanup.deadline - task.completed_at).days == 7
    assert {found.config["configurable"]["thread_id"] for found in saver.list(None)} == {
        "chat-1",  # the example's own
        config["configurable"]["thread_id"],
    }

    assert blobs.files()
    saver.delete_thread(config["configurable"]["thread_id"])
    blobs.assert_gone()


def fan_out():
    builder = StateGraph(State).add_node("ask", ask)
    return builder.add_conditional_edges(START, lambda state: [Send("ask", {})])


def joined(**options):
    builder = StateGraph(State).add_node("a", say("a")).add_node("b", say("b")).add_node("c", ask, **options)
    return builder.add_edge(START, "a").add_edge(START, "b").add_edge(["a", "b"], "c").add_edge("c", END)


PAUSING = {
    "interrupt": lambda saver: chain(say("a"), ask).compile(saver),
    "breakpoint": lambda saver: chain(say("a"), say("b")).compile(saver, interrupt_after=["Step 0"]),
    "send": lambda saver: fan_out().compile(saver),
    "join": lambda saver: joined().compile(saver),
    "deferred join": lambda saver: joined(defer=True).compile(saver),
    "entrypoint": lambda saver: entrypoint(checkpointer=saver)(ask),
}


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("shape", PAUSING)
def test_only_a_finished_thread_has_a_deadline(taskstate_client, shape, durability):
    saver = TaskStateSaver(taskstate_client, expire_after=999)
    graph = PAUSING[shape](saver)
    for _ in range(2):
        for step, paused in [({"log": []}, True), (None if shape == "breakpoint" else Command(resume="yes"), False)]:
            graph.invoke(step, thread(), durability=durability)
            assert bool(graph.get_state(thread()).next) == paused
            assert (taskstate_client.get_task("langgraph:t").cleanup.deadline is None) == paused


@pytest.mark.parametrize("defer", [False, True])
@pytest.mark.parametrize(("runs", "paused"), [(["a+1"], False), (["a+1", "b"], True)])
def test_a_join_is_due_only_once_all_its_nodes_have_run(taskstate_client, runs, paused, defer):
    builder = StateGraph(State).add_node("a+1", say("a")).add_node("b", say("b")).add_node("c", say("c"), defer=defer)
    builder.add_conditional_edges(START, lambda _: runs, ["a+1", "b"]).add_edge(["a+1", "b"], "c")
    graph = builder.compile(TaskStateSaver(taskstate_client, expire_after=999), interrupt_before=["c"])
    graph.invoke({"log": []}, thread())
    assert bool(graph.get_state(thread()).next) == paused
    assert (taskstate_client.get_task("langgraph:t").cleanup.deadline is None) == paused


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_command_that_sends_a_finished_thread_to_a_pause_cancels_its_deadline(taskstate_client, durability):
    builder = StateGraph(State).add_node("first", say("a")).add_node("ask", ask).add_edge(START, "first")
    builder.add_node("ask twice", lambda state: ask(state) and ask(state))
    graph = builder.compile(TaskStateSaver(taskstate_client, expire_after=999))
    for step, paused in [
        ({"log": []}, False),
        (Command(goto="first"), False),
        (Command(goto=END), False),
        (Command(goto="ask"), True),
        (Command(resume="yes"), False),
        (Command(resume="no one asked"), False),
        (Command(goto="ask twice"), True),
        (Command(resume="yes"), True),
        (Command(resume="yes"), False),
    ]:
        assert ("__interrupt__" in graph.invoke(step, thread(), durability=durability)) == paused
        assert (taskstate_client.get_task("langgraph:t").cleanup.deadline is None) == paused


def test_a_saver_without_expiry_cancels_an_earlier_deadline(taskstate_client):
    chain(say("a")).compile(TaskStateSaver(taskstate_client, expire_after=999)).invoke({"log": []}, thread())
    chain(ask).compile(TaskStateSaver(taskstate_client)).invoke({"log": []}, thread())
    assert taskstate_client.get_task("langgraph:t").cleanup.deadline is None


def test_idle_threads_expire_whole_and_their_ids_start_afresh(taskstate_client, blobs):
    saver = TaskStateSaver(taskstate_client, store="Strict", expire_after=1)
    graph = chain(say("a"), ask).compile(saver)
    graph.invoke({"log": []}, thread("Paused"))
    graph.invoke({"document": os.urandom(100_000)}, thread("paused"))
    graph.invoke(Command(resume="yes"), thread("paused"))
    assert blobs.files() or taskstate_client.get_task("langgraph@strict:paused").cleanup.blobs
    blobs.assert_gone()
    assert graph.invoke(Command(resume="late"), thread("Paused")) == {"log": ["a", "late"]}
    assert graph.invoke({"log": []}, thread("paused"))["log"] == ["a"]


def test_a_paused_threads_time_counts_from_its_runs_end(taskstate_client):
    chain(ask).compile(TaskStateSaver(taskstate_client, expire_paused_after=999)).invoke({"log": []}, thread())
    task = taskstate_client.get_task("langgraph:t")
    assert task.fail_stale_after_seconds == 999
    assert task.lease_expires_at <= datetime.now(UTC) + timedelta(seconds=1)


def test_paused_threads_expire_if_asked(taskstate_client, blobs):
    saver = TaskStateSaver(taskstate_client, expire_paused_after=2)
    chain(say("yes")).compile(saver).invoke({"log": []}, thread("finished"))
    graph = chain(ask).compile(saver)
    graph.invoke({"document": os.urandom(100_000)}, thread("paused"))
    eventually(lambda: taskstate_client.get_task("langgraph:paused").cleanup.blobs, "the thread to expire")
    blobs.assert_gone()
    assert graph.get_state(thread("finished")).values == {"log": ["yes"]}


@pytest.mark.parametrize("state", [State, DeltaState])
def test_a_thread_that_expires_during_a_run_is_saved_whole_or_not_at_all(taskstate_client, state):
    def expire(values):
        if values["log"] == ["first", "second"]:
            taskstate_client.complete_task("langgraph:t", cleanup_after=0)
        return {}

    graph = chain(expire, state=state).compile(TaskStateSaver(taskstate_client, expire_after=999))
    document = {"document": os.urandom(100_000)} if state is State else {}
    graph.invoke({"log": ["first"], **document}, thread())
    if state is State:
        graph.invoke({"log": ["second"]}, thread(), durability="exit")
        assert graph.get_state(thread()).values == {"log": ["first", "second"], **document}
    else:
        with pytest.raises(NotFound, match="expired or was deleted during this run"):
            graph.invoke({"log": ["second"]}, thread(), durability="exit")
        assert graph.get_state(thread()).values == {}


def test_a_long_history_costs_no_more_to_read_or_to_store(taskstate_client, blobs, requests_made):
    saver = TaskStateSaver(taskstate_client)
    graph = chain(say("a")).compile(saver)
    graph.invoke({"document": os.urandom(100_000)}, thread())

    def cost():
        before = requests_made()
        assert saver.get_tuple(thread())
        return requests_made() - before, len(blobs.files())

    first = cost()
    for _ in range(40):
        graph.invoke({"log": []}, thread())
    assert cost() == first
    assert first[0] == 2


def test_stores_keep_their_threads_apart(taskstate_client):
    savers = [TaskStateSaver(taskstate_client, store=store) for store in ("DefaultStateStore", "Strict")]
    for saver in savers:
        chain(say("a")).compile(saver).invoke({"log": []}, thread())
    savers[0].delete_thread("t")
    assert [bool(list(saver.list(None))) for saver in savers] == [False, True]


def test_forks_keep_their_own_values(taskstate_client):
    graph = chain(say("a")).compile(TaskStateSaver(taskstate_client))
    graph.invoke({"log": []}, thread())
    fork_point = graph.get_state(thread()).config
    forks = {letter * 50_000: None for letter in (b"x", b"y")}
    forks = {document: graph.update_state(fork_point, {"document": document}) for document in forks}
    assert all(graph.get_state(config).values["document"] == document for document, config in forks.items())


def test_pruning_copying_and_deleting_runs_keep_delta_channels(taskstate_client, blobs):
    saver, words = TaskStateSaver(taskstate_client), [letter * 70_000 for letter in "abcdefgh"]
    graph = chain(lambda state: {}, state=DeltaState).compile(saver)
    for word in words:
        graph.invoke({"log": [word]}, thread() | {"metadata": {"run_id": word[0]}})
    with pytest.raises(InvalidRequest, match="DeltaChannel"):
        saver.delete_for_runs(["g"])
    saver.delete_for_runs([words.pop()[0]])

    checkpoints, files = len(list(saver.list(thread()))), len(blobs.files())
    saver.prune(["t"])
    assert 1 < len(list(saver.list(thread()))) < checkpoints
    eventually(lambda: len(blobs.files()) < files, "the pruned values to go")
    saver.copy_thread("t", "copy")
    assert graph.get_state(thread()).values == {"log": words}
    saver.delete_thread("t")
    assert graph.invoke({"log": ["i"]}, thread("copy")) == {"log": [*words, "i"]}
    saver.prune(["copy"], strategy="delete")
    blobs.assert_gone()


def test_a_copy_whose_source_is_deleted_leaves_nothing(taskstate_client, blobs, monkeypatch):
    async def then_delete(self, *arguments):
        await save_record(self, *arguments)
        if len(saved := list(saver.list(thread("copy")))) == 2:
            saver.delete_thread("t")
        assert saved

    saver, save_record = TaskStateSaver(taskstate_client), Thread._save_record
    graph = chain(say("a")).compile(checkpointer=saver)
    for _ in range(3):
        graph.invoke({"document": os.urandom(FILE)}, thread())
    monkeypatch.setattr(Thread, "_save_record", then_delete)
    with pytest.raises(NotFound):
        saver.copy_thread("t", "copy")
    assert not list(taskstate_client.store().task(saver.task_id("copy")).list())
    blobs.assert_gone()


class Meddling(JsonPlusSerializer):
    """Calls `meddle` once, at the first value that is `wanted`. That fixes the timing of a race."""

    def __init__(self, wanted, meddle):
        super().__init__()
        self.wanted, self.pending = wanted, [meddle]

    def dumps_typed(self, value):
        return super().dumps_typed(self.seen(value))

    def loads_typed(self, data):
        return self.seen(super().loads_typed(data))

    def seen(self, value):
        if self.pending and self.wanted(value):
            self.pending.pop()()
        return value


def at_step(step):
    return lambda value: isinstance(value, dict) and value.get("step") == step


@pytest.mark.parametrize(
    ("step", "state", "size"),
    [(-1, State, FILE), (2, State, 40_000), (2, DeltaState, 0)],
    ids=["own value", "parent's value", "delta"],
)
def test_a_thread_that_is_deleted_during_a_save_stays_readable(taskstate_client, step, state, size):
    serde = Meddling(at_step(step), lambda: TaskStateSaver(taskstate_client).delete_thread("t"))
    graph = chain(say("a"), say("b"), state=state).compile(TaskStateSaver(taskstate_client, serde=serde))
    if state is State:
        result = graph.invoke({"document": os.urandom(size)}, thread(), durability="sync")
        assert result in [snapshot.values for snapshot in graph.get_state_history(thread())]
    else:
        with pytest.raises(NotFound, match="deleted during this run"):
            graph.invoke({"log": []}, thread(), durability="sync")
        assert graph.get_state(thread()).values == {}
    assert not serde.pending


def stored(client):
    return [entry.state_id for entry in client.store().task("langgraph:t").list()]


@pytest.mark.parametrize("how", ["deleted", "removed"])
@pytest.mark.parametrize("end", ["interrupt", "error", "sibling", "subgraph", "delta", "resume at exit"])
def test_a_thread_that_is_deleted_in_a_runs_last_step_leaves_nothing(taskstate_client, end, how):
    def delete(state):
        if how == "deleted":
            TaskStateSaver(taskstate_client).delete_thread("t")
        else:
            taskstate_client.remove_task("langgraph:t")
        return {"log": ["private" * 5000]}

    def delete_and_ask(state):
        delete(state)
        ask(state)

    def delete_and_fail(state):
        raise ZeroDivisionError(delete(state))

    saver = TaskStateSaver(taskstate_client)
    builder = {
        "interrupt": chain(delete_and_ask),
        "error": chain(delete_and_fail),
        "sibling": chain(delete).add_node(ask).add_edge(START, "ask"),
        "subgraph": chain(chain(delete, say("a"), ask).compile()),
        "delta": chain(say("a"), delete, state=DeltaState),
        "resume at exit": chain(delete_and_ask),
    }[end]
    graph = builder.compile(saver)
    with suppress(ZeroDivisionError, NotFound):
        graph.invoke({"log": []}, thread(), interrupt_before="*")  # so that the step's checkpoint is stored by now
        graph.invoke(None, thread(), durability="exit" if end == "resume at exit" else "sync")
    assert stored(taskstate_client) == []


@pytest.mark.parametrize("options", [{}, {"expire_after": 999}, {"expire_paused_after": 999}], ids=str)
def test_a_heartbeat_does_not_open_a_deleted_thread(taskstate_client, monkeypatch, options):
    def delete_and_ask(state):
        saver.delete_thread("t")
        run_now(heartbeats[0]())
        ask(state)

    heartbeats, saver = [], TaskStateSaver(taskstate_client, **options)
    monkeypatch.setattr(saver_module, "follow", lambda run, heartbeat, **_: heartbeats.append(heartbeat))  # and no end
    chain(delete_and_ask).compile(saver).invoke({"log": []}, thread(), durability="sync")
    assert stored(taskstate_client) == []


@pytest.mark.parametrize("deleted", ["before the run", "during the run"])
def test_writes_that_are_quicker_than_a_deleted_threads_next_checkpoint_are_kept(
    taskstate_client, monkeypatch, deleted
):
    async def put_after_the_writes(self, namespace, parent_id, checkpoint, metadata, new_versions):
        if metadata["step"] == (-1 if deleted == "before the run" else 1):
            assert deleted_now.wait(20) and asked.wait(20)
        await put(self, namespace, parent_id, checkpoint, metadata, new_versions)

    def delete(state):
        if deleted == "during the run":
            eventually(lambda: len(list(saver.list(thread()))) == 2, "the first checkpoints")
            saver.delete_thread("t")
        deleted_now.set()
        return {"log": ["a"]}

    class Saver(TaskStateSaver):
        def put_writes(self, config, writes, *more, **options):
            super().put_writes(config, writes, *more, **options)
            if writes[0][0] == "__interrupt__":
                asked.set()

    put, deleted_now, asked, saver = Thread.put, threading.Event(), threading.Event(), Saver(taskstate_client)
    if deleted == "before the run":
        saver.delete_thread("t")
    monkeypatch.setattr(Thread, "put", put_after_the_writes)
    graph = chain(delete, ask).compile(saver)
    graph.invoke({"log": []}, thread() | {"max_concurrency": 20}, durability="async")
    assert [one.value for one in graph.get_state(thread()).interrupts] == ["Go on?"]
    assert graph.invoke(Command(resume="yes"), thread()) == {"log": ["a", "yes"]}


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_runs_end_keeps_what_subgraphs_saved_in_a_thread_that_was_not_deleted(taskstate_client, durability):
    saver = TaskStateSaver(taskstate_client)
    graph = chain(say("a"), chain(say("b")).compile(checkpointer=True), chain(say("c"), ask).compile()).compile(saver)
    graph.invoke({"log": []}, thread(), durability=durability)
    assert len({found.config["configurable"]["checkpoint_ns"] for found in saver.list(thread())}) == 3
    assert graph.invoke(Command(resume="d"), thread())["log"][-2:] == ["c", "d"]


def test_a_write_never_names_a_value_that_was_deleted(taskstate_client, monkeypatch):
    async def upload_then_delete(task, *arguments, **options):
        monkeypatch.setattr(AsyncTask, "upload", upload)
        entry = await upload(task, *arguments, **options)
        await task.delete(entry)
        return entry

    saver, upload, document = TaskStateSaver(taskstate_client), AsyncTask.upload, os.urandom(FILE)
    config = saver.put(thread(), empty_checkpoint(), {}, {})
    monkeypatch.setattr(AsyncTask, "upload", upload_then_delete)
    for value in (document, os.urandom(FILE)):
        saver.put_writes(config, [("document", value)], "node")
    assert saver.get_tuple(config).pending_writes == [("node", "document", document)]


@pytest.mark.parametrize("read", [TaskStateSaver.get_tuple, lambda saver, config: list(saver.list(config))])
def test_a_thread_that_is_deleted_during_a_read_is_absent(taskstate_client, read):
    saver = TaskStateSaver(taskstate_client)
    chain(say("a")).compile(saver).invoke({"document": os.urandom(FILE)}, thread())
    serde = Meddling(lambda value: True, lambda: saver.delete_thread("t"))
    assert not read(TaskStateSaver(taskstate_client, serde=serde), thread())


@pytest.mark.parametrize("later_saver", [{"expire_after": 999}, {}], ids=str)
@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_run_ends_the_old_deadline_before_its_first_node_and_a_read_does_not(
    taskstate_client, durability, later_saver
):
    def deadline():
        return taskstate_client.get_task("langgraph:t").cleanup.deadline

    chain(say("a")).compile(TaskStateSaver(taskstate_client, expire_after=999)).invoke({"log": []}, thread())
    graph = chain(say("b"), lambda state: {"log": [deadline()]}).compile(
        TaskStateSaver(taskstate_client, **later_saver)
    )
    old = deadline()
    graph.get_state(thread())
    assert deadline() == old is not None
    assert graph.invoke({"log": []}, thread(), durability=durability)["log"] == ["a", "b", None]
    assert (deadline() is not None) == bool(later_saver)


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_going_on_from_a_pause_starts_its_time_again_before_the_first_node(taskstate_client, durability):
    def counted_from():
        return taskstate_client.get_task("langgraph:t").lease_expires_at

    saver = TaskStateSaver(taskstate_client, expire_paused_after=999)
    graph = chain(say("a"), lambda state: {"log": [counted_from()]}).compile(saver, interrupt_after=["Step 0"])
    graph.invoke({"log": []}, thread())
    paused = counted_from()
    assert graph.invoke(None, thread(), durability=durability)["log"][-1] > paused


def test_the_manual_in_the_rehearsal(rehearsal):
    saver, document = run_the_manual(), os.urandom(3_000_000)
    graph = chain(say("a" * 16_000), ask, say("b")).compile(checkpointer=saver)
    assert graph.invoke({"document": document}, thread())["__interrupt__"]
    saver.copy_thread("t", "copy")
    for config in (thread(), thread("copy")):
        result = asyncio.run(graph.ainvoke(Command(resume="yes"), config))
        assert result == graph.get_state(config).values == {"document": document, "log": ["a" * 16_000, "yes", "b"]}
    assert rehearsal.get_task(saver.task_id("t")).cleanup.deadline
    saver.delete_thread("t")
    assert graph.get_state(thread()).values == {}
