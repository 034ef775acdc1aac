import operator
from typing import Annotated, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt


class State(TypedDict, total=False):
    document: bytes
    log: Annotated[list, operator.add]


def extend(state, writes):
    return [*(state or []), *(item for write in writes for item in write)]


class DeltaState(TypedDict):
    log: Annotated[list, DeltaChannel(extend, snapshot_frequency=5)]


def thread(thread_id="t", **more):
    return {"configurable": {"thread_id": thread_id, **more}}


def say(word):
    return lambda state: {"log": [word]}


def ask(state):
    return {"log": [interrupt("Go on?")]}


def chain(*nodes, state=State):
    named = [(f"Step {index}", node) for index, node in enumerate(nodes)]
    return StateGraph(state).add_sequence(named).add_edge(START, "Step 0")
