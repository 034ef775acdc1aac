"""Runs that never end, each in a thread named SHAPE/DURABILITY, for a test to kill.

Each prints its thread's id when its node begins, and again when it has saved. A line on stdin lets the nodes go on.
"""

import os
import sys
import threading

from graphs import State, chain, say, thread
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph

from taskstate import StateClient
from taskstate.integrations.langgraph import TaskStateSaver

go = threading.Event()


def report(config):
    os.write(1, f"{config['configurable']['thread_id']}\n".encode())


class Saver(TaskStateSaver):
    def put(self, config, *more):
        return self.reported(config, super().put(config, *more))

    def put_writes(self, config, writes, task_id, task_path=""):
        self.reported(config, super().put_writes(config, writes, task_id, task_path))

    def reported(self, config, result):
        if go.is_set():
            report(config)
        return result


def run(thread_id):
    def work(state):
        report(config)
        go.wait()
        return {"document": os.urandom(600_000 if shape == "file" else 10)}

    def hang(state):
        threading.Event().wait()

    (shape, durability), config, saver = thread_id.split("/"), thread(thread_id), Saver(StateClient())
    if shape == "functional":
        entrypoint(saver)(lambda state: hang(task(work)(state).result())).invoke({}, config, durability=durability)
    node = chain(work, say("a")).compile(checkpointer=True) if shape == "subgraph" else work
    builder = StateGraph(State).add_node("work", node).add_node(hang).add_edge(START, "work").add_edge(START, "hang")
    graph = builder.compile(saver)
    graph.invoke({"log": []}, config, interrupt_before="*")
    graph.invoke(None, config, durability=durability)


if __name__ == "__main__":
    for each in sys.argv[1:]:
        threading.Thread(target=run, args=[each], daemon=True).start()
    sys.stdin.readline()
    go.set()
    sys.stdin.read()
