"""The manual's app under a real prefork worker."""

import importlib.util
import sys

import pytest
from celery import chord, exceptions, group

from taskstate import TaskCanceled
from tests.integrations.services import running
from tests.support.manual import example
from tests.support.processes import eventually

MORE = """
import os, signal, time
from pathlib import Path
from taskstate import Superseded

app.conf.update(result_expires=int(os.environ["EXPIRES"]), result_chord_expires=9999, task_track_started=True)


def export_page(page):
    with open("pages", "a") as pages:
        print(page, file=pages)
    if page == 2 and not os.path.exists("killed"):
        Path("killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)


@app.task
def repeat(text, times):
    return text * times


@app.task
def lengths(texts):
    return [len(text) for text in texts]


@app.task(base=TaskStateTask)
def depth(n):
    return n and 1 + depth(n - 1)


@app.task(base=TaskStateTask, bind=True, autoretry_for=(Superseded,), default_retry_delay=0)
def gated(self):
    delivery = self.job.increment("deliveries")
    self.job.upload("scratch", b"x")
    self.job.wait_for(f"go::{delivery}")
    self.job.save("last", delivery)
    return delivery


@app.task(base=TaskStateTask, bind=True)
def flaky(self, countdown):
    if (tries := self.job.increment("tries")) < 3:
        raise self.retry(countdown=countdown)
    raise ValueError(tries)


@app.task(base=TaskStateTask, bind=True)
def replaced(self):
    return self.replace(flaky.s(0))
"""
SLOW = 300

# Each test loads the module again.
pytestmark = pytest.mark.filterwarnings("ignore:Task name .* is already registered")


@pytest.fixture
def expires():
    return 999


@pytest.fixture
def exports(taskstate_client, redis_port, tmp_path, monkeypatch, expires):
    monkeypatch.setenv("CELERY_BROKER_URL", f"redis://127.0.0.1:{redis_port}")
    monkeypatch.setenv("EXPIRES", str(expires))
    (tmp_path / "exports.py").write_text(example("Celery") + MORE)
    spec = importlib.util.spec_from_file_location("exports", tmp_path / "exports.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.log = tmp_path / "worker.log"
    command = [
        sys.executable,
        "-m",
        "celery",
        "-A",
        "exports",
        "worker",
        "--pool=prefork",
        "--concurrency=2",
        "-l",
        "info",
    ]
    with running([*command, "--without-mingle"], module.log, lambda: "ready." in module.log.read_text(), cwd=tmp_path):
        yield module
    module.app.close()


def job_of(client, task, result):
    return client.store().task(task.state_task_id(result.id))


def test_a_killed_childs_delivery_is_resumed(exports, taskstate_client, tmp_path):
    result = exports.export.delay(5)
    assert result.get(SLOW) == 5
    assert (tmp_path / "pages").read_text().split() == ["0", "1", "2", "2", "3", "4"]
    task = taskstate_client.get_task(exports.export.state_task_id(result.id))
    assert (task.status, (task.cleanup.deadline - task.completed_at).total_seconds()) == ("succeeded", 999)

    result.forget()  # as if the worker had died before it stored the result
    assert exports.export.apply_async([5], task_id=result.id).get(SLOW) == 5
    assert exports.export(0) == 0
    assert exports.depth.delay(3).get(SLOW) == 3


def test_large_results_groups_and_chords(exports, taskstate_client, blobs):
    large = exports.repeat.apply_async(["é", 20_000_000], task_id="Case")
    assert exports.repeat.apply_async(["a", 1], task_id="case").get(SLOW) == "a"
    assert large.get(SLOW) == "é" * 20_000_000
    sizes = [1, 100_000, 3]
    parts = group(exports.repeat.s("x", size) for size in sizes)()
    assert parts.get(SLOW) == ["x" * size for size in sizes]
    joined = chord(exports.repeat.s("x", size) for size in sizes)(exports.lengths.s())
    assert joined.get(SLOW) == sizes
    with pytest.raises(TypeError):
        (exports.repeat.s("x", "y") | exports.lengths.s())().get(SLOW)

    def ttl(result):
        return taskstate_client.store().get(f"celery::celery-task-meta-{result.id}").ttl

    assert ttl(joined) == 999
    eventually(lambda: ttl(joined.parent[0]) == 9999, "the chord's expiry")
    for result in (large, parts, joined.parent):
        result.forget()
    blobs.assert_gone()


@pytest.mark.parametrize("expires", [2])
def test_results_and_state_expire(exports, taskstate_client, blobs):
    result = exports.gated.delay()
    job = job_of(taskstate_client, exports.gated, result)
    job.wait_for("scratch", timeout=SLOW)
    job.save("go::1", True)
    large = exports.repeat.delay("x", 100_000)
    eventually(lambda: exports.log.read_text().count(" succeeded in ") == 2, "both tasks")
    blobs.assert_gone()
    eventually(lambda: result.state == large.state == "PENDING", "the results to expire")


def test_waiting_does_not_poll(exports, requests_made):
    never = exports.app.AsyncResult("never")
    for waited in (never, exports.app.GroupResult("g", [never, exports.app.AsyncResult("nor this")])):
        before = requests_made()
        with pytest.raises(exceptions.TimeoutError):
            waited.get(timeout=3, interval=0.01)
        assert 0 < requests_made() - before <= 6


def test_of_two_deliveries_the_newer_gives_the_result_and_a_cancel_fails_it(exports, taskstate_client):
    result = exports.gated.delay()
    job = job_of(taskstate_client, exports.gated, result)
    job.wait_for("scratch", timeout=SLOW)
    exports.gated.apply_async(task_id=result.id)
    job.wait_for("deliveries", until=lambda entry: entry.value == 2, timeout=SLOW)
    job.save("go::1", True)
    eventually(lambda: " ignored" in exports.log.read_text(), "the older delivery to end")
    assert result.state == "STARTED"
    job.save("go::2", True)
    assert result.get(SLOW) == job.value("last") == 2

    result = exports.gated.delay()
    job = job_of(taskstate_client, exports.gated, result)
    job.wait_for("scratch", timeout=SLOW)
    taskstate_client.cancel_task(job.id)
    job.save("go::1", True)
    with pytest.raises(TaskCanceled):
        result.get(SLOW)


def test_state_waits_for_retries_and_replacements(exports, taskstate_client):
    def delay(result):
        task = taskstate_client.wait_task(exports.flaky.state_task_id(result.id), timeout=SLOW)
        return (task.cleanup.deadline - task.completed_at).total_seconds()

    for result in (exports.flaky.delay(0), exports.replaced.delay()):
        with pytest.raises(ValueError, match="3"):
            result.get(SLOW)
        assert delay(result) == 999
    assert delay(exports.flaky.delay(2000)) == 30 * 24 * 3600
