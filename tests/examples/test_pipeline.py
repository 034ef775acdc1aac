"""examples/pipeline on Azurite's queue, with workers that are killed, paused and hung."""

import json
import os
import signal
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest
from azure.storage.queue import QueueClient, TextBase64EncodePolicy

from tests.support import emulators
from tests.support.processes import ROOT, environment, eventually
from tests.support.server import serve

EXAMPLE = ROOT / "examples/pipeline/function_app.py"
PAGES = [f"p{n}" for n in range(20)]
TROUBLE = "send:p7:kill render:p3:kill render:p5:pause render:p9:hang render:stuck:hang"


class Pipeline:
    def __init__(self, server, connection, stack):
        self.server, self.client, self.folder = server, stack.enter_context(server.client()), server.folder
        self.queues = {}
        for name in ("documents", "pages"):
            queue = QueueClient.from_connection_string(connection, name, message_encode_policy=TextBase64EncodePolicy())
            self.queues[name] = stack.enter_context(queue)
            queue.create_queue()
        env = environment(TASKSTATE_URL=server.url, TASKSTATE_TOKEN=server.token(), QUEUES=connection, TROUBLE=TROUBLE)
        for name in 3 * ["documents"] + 5 * ["pages"]:
            command = [sys.executable, Path(__file__).with_name("queue_worker.py"), EXAMPLE, name]
            stack.callback(stack.enter_context(subprocess.Popen(command, cwd=self.folder, env=env)).kill)

    def send(self, queue, **fields):
        self.queues[queue].send_message(json.dumps(fields))

    def troubled(self, mark):
        """The id of the process that met this trouble, once one has."""
        path = self.folder / mark
        return int(eventually(lambda: path.exists() and path.read_text(), mark))

    def cleaned_up(self, task_id):
        return self.client.wait_task(task_id, until=lambda task: task.cleanup.status == "done", timeout=120)

    def is_drained(self):
        return not any(queue.get_queue_properties().approximate_message_count for queue in self.queues.values())


@pytest.fixture
def pipeline(tmp_path):
    with serve(tmp_path) as server, emulators.azurite_queue(tmp_path) as connection, ExitStack() as stack:
        yield Pipeline(server, connection, stack)


def test_the_example_is_short():
    assert len(EXAMPLE.read_text().splitlines()) <= 60


def test_only_the_report_is_left_after_kills_a_pause_a_hang_duplicates_and_a_cancel(pipeline):
    client = pipeline.client
    pipeline.send("documents", task="book", text="\f".join(PAGES))
    pipeline.send("documents", task="unwanted", text="stuck\fother")
    pipeline.troubled("hang-stuck")
    client.cancel_task("unwanted")

    paused, _ = pipeline.troubled("pause-p5"), pipeline.troubled("hang-p9")
    pipeline.send("documents", task="book", text="\f".join(PAGES))
    pipeline.send("pages", task="book::subtask::page-9", page="p9")
    book = pipeline.cleaned_up("book")
    assert pipeline.cleaned_up("unwanted").status == "canceled"

    pipeline.send("documents", task="book", text="a duplicate that comes after the cleanup")
    (pipeline.folder / "resume").touch()
    os.kill(paused, signal.SIGCONT)
    eventually(pipeline.is_drained, "every message to be acknowledged")

    assert (book.status, book.subtasks.succeeded, len(book.attempts) >= 3) == ("succeeded", 20, True)
    assert [entry.id for entry in client.store().list(kind="all")] == ["task::book::state::step::report"]
    assert client.store().task("book").download_bytes("step::report") == "".join(PAGES).upper().encode()
    eventually(lambda: len(pipeline.server.blob_files()) == 1, "the other blobs to go")
    calls = Counter((pipeline.folder / "calls").read_text().splitlines())
    assert [calls[f"render {page}"] for page in ("p0", "p3", "p5", "p9")] == [1, 2, 2, 2]
    assert [calls[f"send {page}"] for page in ("p0", "p7")] == [1, 2]
