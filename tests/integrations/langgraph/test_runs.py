"""No deadline deletes a thread while a run is under way, and each run's end lets the time count again."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.channels import LastValue
from langgraph.errors import EmptyInputError
from langgraph.pregel import NodeBuilder, Pregel
from langgraph.types import Command

from taskstate import AsyncStateClient
from taskstate.integrations.langgraph import TaskStateSaver
from taskstate.integrations.langgraph.thread import Thread
from tests.integrations.langgraph.graphs import DeltaState, ask, chain, say, thread
from tests.support.processes import eventually


def run(builder, client, kind, options, **more):
    """Through a saver of its own, as in another process."""

    async def with_async_client():
        async with AsyncStateClient() as own:
            return await builder.compile(TaskStateSaver(own, **options)).ainvoke({"log": []}, thread(), **more)

    if kind == "async client":
        return asyncio.run(with_async_client())
    graph = builder.compile(TaskStateSaver(client, **options))
    if kind == "ainvoke":
        return asyncio.run(graph.ainvoke({"log": []}, thread(), **more))
    return graph.invoke({"log": []}, thread(), **more)


def deadline(client):
    return client.get_task("langgraph:t").cleanup.deadline


def is_followed():
    return any(one.name == "taskstate-langgraph" for one in threading.enumerate())


@pytest.mark.parametrize(("kind", "durability"), [("invoke", "sync"), ("ainvoke", "exit"), ("async client", "async")])
def test_a_slow_run_cancels_the_deadline_that_another_runs_end_sets(taskstate_client, kind, durability):
    def overlap(state):
        run(chain(say("quick"), state=DeltaState), taskstate_client, "invoke", {"expire_after": 999})
        eventually(lambda: deadline(taskstate_client) is None, "a heartbeat", seconds=15)
        return {"log": ["slow"]}

    def slow(state):
        with ThreadPoolExecutor(1) as elsewhere:  # or the quick run would count as a subgraph
            return elsewhere.submit(overlap, state).result()

    builder = chain(say("a"), slow, state=DeltaState)
    assert run(builder, taskstate_client, kind, {"expire_after": 3}, durability=durability) == {"log": ["a", "slow"]}
    assert deadline(taskstate_client) and not is_followed()


def test_a_node_may_take_longer_than_a_paused_thread_is_kept(taskstate_client):
    def slow(state):
        time.sleep(7)
        return {"log": [taskstate_client.get_task("langgraph:t").status]}

    options = {"expire_paused_after": 2}
    run(chain(say("a"), state=DeltaState), taskstate_client, "invoke", options)
    result = run(chain(slow, ask, state=DeltaState), taskstate_client, "invoke", options, durability="exit")
    assert result["log"] == ["a", "running"]
    eventually(lambda: taskstate_client.get_task("langgraph:t").cleanup.entries, "the paused thread to expire")


def test_of_one_savers_runs_the_last_to_end_sets_the_deadline(taskstate_client):
    graph = chain(say("a"), say("b")).compile(TaskStateSaver(taskstate_client, expire_after=999))
    slow = graph.stream({"log": []}, thread())
    next(slow)
    graph.invoke({"log": []}, thread())
    assert deadline(taskstate_client) is None
    list(slow)
    assert deadline(taskstate_client)


def test_a_run_that_pauses_while_another_ends_keeps_the_thread(taskstate_client, monkeypatch):
    async def look_then_pause(looked_at):
        monkeypatch.setattr(Thread, "has_finished", has_finished)
        finished = await has_finished(looked_at)
        run(chain(ask), taskstate_client, "invoke", {"expire_after": 999})
        return finished

    has_finished = Thread.has_finished
    monkeypatch.setattr(Thread, "has_finished", look_then_pause)
    run(chain(say("a")), taskstate_client, "invoke", {"expire_after": 999})
    assert deadline(taskstate_client) is None


def test_every_end_of_a_run_is_noticed(taskstate_client):
    saver = TaskStateSaver(taskstate_client, expire_after=999)
    graph = chain(say("a"), say("b")).compile(saver, interrupt_before=["Step 1"])
    with pytest.raises(EmptyInputError):
        graph.invoke(None, thread())
    with pytest.raises(ZeroDivisionError):
        chain(lambda state: 1 / 0).compile(saver).invoke({"log": []}, thread())
    abandoned = graph.stream({"log": []}, thread())
    next(abandoned)
    assert is_followed()
    abandoned.close()
    graph.invoke({"log": []}, thread())
    assert deadline(taskstate_client) is None and not is_followed()
    graph.invoke(None, thread())
    assert deadline(taskstate_client)
    graph.invoke(Command(goto="Step 0"), thread())
    assert deadline(taskstate_client) is None
    graph.update_state(thread(), {"log": ["by hand"]}, as_node="Step 1")
    assert deadline(taskstate_client)


def test_a_thread_is_kept_if_its_runs_end_cannot_be_known(taskstate_client):
    class Wrapper(TaskStateSaver):
        def get_tuple(self, config):
            with ThreadPoolExecutor(1) as elsewhere:
                return elsewhere.submit(super().get_tuple, config).result()

    options = {"expire_after": 999, "expire_paused_after": 999}
    run(chain(say("a")), taskstate_client, "invoke", options)
    graph = chain(lambda state: {"log": [deadline(taskstate_client)]}).compile(Wrapper(taskstate_client, **options))
    assert graph.invoke({"log": []}, thread(), durability="exit") == {"log": ["a", None]}
    task = taskstate_client.get_task("langgraph:t")
    assert (task.status, task.lease_expires_at) == ("running", None)


@pytest.mark.parametrize(
    ("finished", "paused", "kept"), [(999, 5, 999), (5, 999, 999), (None, 5, None), (5, None, None)]
)
def test_a_graph_that_does_not_show_its_end_is_kept_for_the_longer_time(taskstate_client, finished, paused, kept):
    Pregel(
        nodes={"copy": NodeBuilder().subscribe_only("a").write_to("b")},
        channels={"a": LastValue(int), "b": LastValue(int)},
        input_channels="a",
        output_channels="b",
        checkpointer=TaskStateSaver(taskstate_client, expire_after=finished, expire_paused_after=paused),
    ).invoke(1, thread())
    task = taskstate_client.get_task("langgraph:t")
    assert task.lease_expires_at is None
    assert (task.cleanup.deadline and (task.cleanup.deadline - task.completed_at).total_seconds()) == kept
