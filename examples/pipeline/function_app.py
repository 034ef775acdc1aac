"""A document is split into pages, each page is converted by whichever worker gets it, and one report is kept.

Workers may die or hang, and messages may come twice. The settings are TASKSTATE_URL, TASKSTATE_TOKEN, and QUEUES, the
connection string of a storage account or of Azurite, with the queues `documents` and `pages`.
"""

import json
import os

import azure.functions as func
from azure.storage.queue import QueueClient, TextBase64EncodePolicy

from taskstate import Step, Task, Writer
from taskstate.integrations.azure_functions import as_task

app = func.FunctionApp()


def task_of(message: func.QueueMessage) -> str:
    return str(message.get_json()["task"])


@app.queue_trigger(arg_name="message", queue_name="documents", connection="QUEUES")
@as_task(task_id=task_of, time_limit=600, max_attempts=5, cleanup_after={"succeeded": 0, "canceled": 0})
def convert(message: func.QueueMessage, job: Task) -> None:
    pages = job.step("split", split, message.get_json()["text"])
    parts = [job.subtask(f"page-{n}") for n in range(len(pages))]
    for part, page in zip(parts, pages, strict=True):
        job.step(f"send::{part.id}", send, part.id, page)
    job.wait_subtasks()
    job.step_file(Step("report", keep_after_task=True), lambda file: merge(file, parts))


@app.queue_trigger(arg_name="message", queue_name="pages", connection="QUEUES")
@as_task(task_id=task_of, time_limit=60, max_attempts=5)
def convert_page(message: func.QueueMessage, job: Task) -> None:
    job.step("render", render, message.get_json()["page"])


def split(text: str) -> list[str]:
    return text.split("\f")


def send(task_id: str, page: str) -> None:
    encoding = TextBase64EncodePolicy()  # which the Functions host expects
    with QueueClient.from_connection_string(os.environ["QUEUES"], "pages", message_encode_policy=encoding) as queue:
        queue.send_message(json.dumps({"task": task_id, "page": page}))


def render(page: str) -> bytes:
    return page.upper().encode()


def merge(file: Writer, parts: list[Task]) -> None:
    for part in parts:
        part.download("step::render", file)
