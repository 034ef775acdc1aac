"""The graphs of benchmarks/langgraph.py. This runs in LangGraph's environment."""

from __future__ import annotations

import os
import random
import sys
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from psycopg_pool import ConnectionPool

from benchmarks.common import Figure, Size, medians, seconds
from benchmarks.environments import report
from taskstate import StateClient
from taskstate.integrations.langgraph import TaskStateSaver


class Counted(MessagesState):
    left: int


def loop(step: Callable[[], dict[str, Any]], state: type = Counted) -> StateGraph:
    """A graph that takes as many steps as its input's `left`."""
    builder = StateGraph(state).add_node("step", lambda now: {"left": now["left"] - 1, **step()}, input_schema=state)
    return builder.add_edge(START, "step").add_conditional_edges("step", lambda now: "step" if now["left"] else END)


def reply() -> dict[str, Any]:
    return {"messages": [AIMessage(random.randbytes(512).hex())]}


def new_thread() -> dict[str, Any]:
    return {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": 10_000}


def figures(savers: list[Any], size: Size) -> Iterator[Figure]:
    def compare(what: str, work: Callable[[Any], object], builder: StateGraph, rounds: int) -> Figure:
        contenders = [partial(seconds, partial(work, builder.compile(saver))) for saver in savers]
        ours, theirs = medians(size.pick(rounds, 1), contenders)
        return Figure(f"LangGraph, {what}, +5 ms / PostgreSQL", 1000 * ours, "ms", 1000 * theirs)

    steps, checkpoints, long = size.pick(50, 2), size.pick(1000, 4), new_thread()
    what = f"{steps} steps that each add a message of 1 KB"
    yield compare(what, lambda graph: graph.invoke({"left": steps}, new_thread()), loop(reply), 5)

    for saver in savers:
        loop(dict).compile(saver).invoke({"left": checkpoints - 2}, long, durability="sync")
    what = f"a history of {checkpoints:,} checkpoints"
    yield compare(what, lambda graph: list(graph.get_state_history(long)), loop(dict), 5)
    yield compare("get_state", lambda graph: graph.get_state(long), loop(dict), 21)


if __name__ == "__main__":
    os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")
    database, tiny = sys.argv[1:]
    options = {"autocommit": True, "prepare_threshold": 0}  # as LangGraph's manual has them
    with (
        StateClient() as client,
        ConnectionPool(f"postgresql://postgres@127.0.0.1:{database}/postgres", kwargs=options) as pool,
    ):
        PostgresSaver(pool).setup()
        report(figures([TaskStateSaver(client), PostgresSaver(pool)], Size(tiny == "1")))
