"""`as_task` on the real Functions worker, and what it refuses at import."""

import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import azure.functions as func
import pytest

from rehearsal.worker import Worker, running_worker
from taskstate import AsyncStateClient
from taskstate.integrations.azure_functions import as_task
from tests.support.manual import example
from tests.support.processes import ROOT
from tests.support.server import serve

MORE_FUNCTIONS = """

@app.queue_trigger(arg_name="message", queue_name="orders", connection="QUEUES")
@as_task(max_attempts=3, time_limit=600)
def from_queue(message: func.QueueMessage, job: Task, context: func.Context) -> None:
    number = job.increment("runs")
    job.step("first", lambda: number)
    if (script := message.get_body().decode()) == "wait" and number == 1:
        job.wait_for("never")
    assert script != "fail"


@app.service_bus_topic_trigger(arg_name="message", topic_name="orders", subscription_name="a", connection="BUS")
@as_task(max_attempts=3, task_id=lambda message: f"from_bus-{message.message_id}")
async def from_bus(message: "func.ServiceBusMessage", job):
    number = await job.increment("runs")
    await job.step("first", lambda: number)
    if (script := message.get_body().decode()) == "wait" and number == 1:
        await job.wait_for("never")
    assert script != "fail"
"""


@pytest.fixture(scope="module")
def app(worker_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("app")
    (folder / "function_app.py").write_text(example("guides/queue-worker.md", 2) + MORE_FUNCTIONS)
    shutil.copytree(ROOT / "taskstate", folder / "taskstate", ignore=shutil.ignore_patterns("__pycache__"))
    with serve(folder) as server, server.client() as client:
        settings = {
            "TASKSTATE_URL": server.url,
            "TASKSTATE_TOKEN": server.token(),
            "PYTHON_THREADPOOL_THREAD_COUNT": "4",
        }
        with running_worker(worker_python, folder, folder / "worker.log", settings) as worker:

            def deliver(function, message_id, body=""):
                """Returns None if the message is acknowledged, or else the error's text."""
                head = {"function": function, "type": "string"}
                head["metadata"] = {"Id": message_id, "MessageId": message_id, "UserProperties": ""}
                with socket.create_connection(("127.0.0.1", urlsplit(worker.process.url).port)) as connection:
                    return Worker(worker.process, connection).ask(head, body.encode())[0].get("failed")

            yield deliver, client


def test_the_manuals_example_runs(app):
    deliver, client = app
    assert deliver("convert", "M1", "four") is None
    assert client.store().task("convert-M1~exact~").value("step::measure") == 4


@pytest.mark.parametrize("function", ["from_queue", "from_bus"])
def test_a_redelivery_resumes_and_one_after_the_end_is_not_run(app, function):
    deliver, client = app
    assert "AssertionError" in deliver(function, "a", "fail")
    assert [deliver(function, "a"), deliver(function, "a", "fail")] == [None, None]
    state = client.store().task(f"{function}-a")
    assert (state.value("runs"), state.value("step::first")) == (2, 1)

    client.cancel_task(f"{function}-b")
    assert deliver(function, "b", "fail") is None

    errors = [deliver(function, "c", "fail") for _ in range(4)]
    assert "NoMoreAttempts" in errors[-1] and client.store().task(f"{function}-c").value("runs") == 3


@pytest.mark.parametrize("function", ["from_queue", "from_bus"])
@pytest.mark.parametrize("end", ["a second delivery", "a cancel", "a failure from outside"])
def test_a_stopped_delivery_is_acknowledged_unless_its_task_needs_another(app, function, end):
    deliver, client = app
    task_id = f"{function}-{end}"
    with ThreadPoolExecutor(1) as thread:
        first = thread.submit(deliver, function, end, "wait")
        client.store().task(task_id).wait_for("step::first", timeout=60)
        if end == "a second delivery":
            assert deliver(function, end, "wait") is None
        else:
            client.complete_task(task_id, "canceled" if end == "a cancel" else "failed")
        assert ("Superseded" in first.result()) if end == "a failure from outside" else first.result() is None
    status = {"a second delivery": "succeeded", "a cancel": "canceled"}.get(end, "failed")
    assert client.get_task(task_id).status == status


def test_the_worker_does_not_load_a_function_whose_return_is_bound(worker_python, tmp_path):
    output = '@app.queue_output(arg_name="$return", queue_name="done", connection="QUEUES")\n@as_task'
    source = example("guides/queue-worker.md", 2).replace("@as_task", output).replace(" -> None", "")
    (tmp_path / "function_app.py").write_text(source)
    shutil.copytree(ROOT / "taskstate", tmp_path / "taskstate", ignore=shutil.ignore_patterns("__pycache__"))
    with (
        pytest.raises(Exception, match="does not match binding type"),
        running_worker(worker_python, tmp_path, tmp_path / "worker.log", {}),
    ):
        pass


def batch(messages: list[func.ServiceBusMessage], job): ...
def with_output(message: func.QueueMessage, job, out: func.Out[str]): ...
def with_bare_output(message: func.QueueMessage, job, out): ...
def returning(message: func.QueueMessage, job) -> str: ...
def of_a_timer(timer: func.TimerRequest, job): ...
def without_job(message: func.QueueMessage): ...
def plain(message: func.QueueMessage, job): ...
def generating(message: func.QueueMessage, job):
    yield


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (batch, {}, "batch"),
        (with_output, {}, "output binding"),
        (with_bare_output, {}, "Annotate"),
        (returning, {}, "output binding"),
        (of_a_timer, {}, "QueueMessage or"),
        (without_job, {}, "named job"),
        (generating, {}, "generator"),
        (plain, {"reopen": True}, "every duplicate"),
        (plain, {"time_limt": 5}, "time_limt"),
        (plain, {"task_id": "fixed"}, "takes the message"),
        (plain, {"client": AsyncStateClient("http://127.0.0.1:1", "token")}, "needs a StateClient"),
        (func.FunctionApp().queue_trigger("message", "q", "QUEUES")(plain), {}, "under the trigger"),
    ],
)
def test_what_cannot_be_made_safe_is_refused_at_import(function, options, cause):
    with pytest.raises(TypeError, match=cause):
        as_task(**options)(function)
