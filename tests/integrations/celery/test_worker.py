"""The manual's app under a real prefork worker."""

import importlib.util
import os
import re
import signal
import sys

import pytest
from celery import chord, exceptions, group

from taskstate import TaskCanceled
from taskstate.integrations.celery.sends import Send
from tests.integrations.celery.queued import Queued
from tests.integrations.services import running
from tests.support.manual import example
from tests.support.processes import eventually

MORE = """
import os, signal, time
from pathlib import Path
from taskstate import Superseded

app.conf.update(result_expires=int(os.environ["EXPIRES"]), result_chord_expires=9999, task_track_started=True)
app.conf.result_chord_retry_interval = 0.1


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


@app.task(base=TaskStateTask, bind=True)
def resumable(self, name, end=None):
    found = [self.job.value("name", default=name), self.job.step_key("send")]
    self.job.save("name", name)
    if end == "raise":
        raise ValueError(name)
    if end == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    return found


def wait_for_file(name):
    while not os.path.exists(name):
        time.sleep(0.02)


class HeldBack(TaskStateTask.Request):
    def on_timeout(self, *args, **options):  # a time limit takes effect only when the test says so
        wait_for_file("limit")
        super().on_timeout(*args, **options)

    def on_failure(self, *args, **options):
        wait_for_file("limit")
        super().on_failure(*args, **options)


@app.task(base=TaskStateTask, bind=True, Request=HeldBack)
def hanging(self):
    self.job.save("process", os.getpid())
    wait_for_file("never")


@app.task(bind=True)
def reporting(self):
    for page in (1, 2):
        self.update_state(state="PROGRESS", meta={"page": page})
        wait_for_file(f"{self.request.id}-{page}")
    return "done"
"""
SLOW = 300

# Each test loads the module again.
pytestmark = pytest.mark.filterwarnings("ignore:Task name .* is already registered")


@pytest.fixture
def expires():
    return 999


@pytest.fixture
def server(request):
    return request.getfixturevalue(getattr(request, "param", "taskstate_client"))


@pytest.fixture
def exports(server, redis_port, tmp_path, monkeypatch, expires):
    monkeypatch.setenv("CELERY_BROKER_URL", f"redis://127.0.0.1:{redis_port}")
    monkeypatch.setenv("EXPIRES", str(expires))
    (tmp_path / "exports.py").write_text(example("guides/celery.md") + MORE)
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
    command.append("--without-mingle")
    with running(command, module.log, lambda: "ready." in module.log.read_text(), cwd=tmp_path) as worker:
        yield module
        os.killpg(worker.pid, signal.SIGKILL)  # a warm shutdown takes seconds
    module.app.close()


def job_of(client, task, result):
    return client.store().task(task.state_task_id(result.id))


def test_a_killed_childs_delivery_is_resumed(exports, taskstate_client, tmp_path):
    result = exports.export.delay(5)
    assert result.get(SLOW) == 5
    assert (tmp_path / "pages").read_text().split() == ["0", "1", "2", "2", "3", "4"]
    task = taskstate_client.get_task(exports.export.state_task_id(result.id))
    assert (task.status, (task.cleanup.deadline - task.completed_at).total_seconds()) == ("succeeded", 999)

    result.forget()  # as if the worker had died before it stored the result, and the message came again
    run = {"taskstate_run": re.search(r"run=(\w+)", task.worker)[1]}
    assert exports.export.apply_async([5], task_id=result.id, headers=run).get(SLOW) == 5
    assert len((tmp_path / "pages").read_text().split()) == 6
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


def test_waiting_does_not_poll(taskstate_client, requests_made):
    app = Queued(taskstate_client).app
    never = app.AsyncResult("never")
    for waited in (never, app.GroupResult("g", [never, app.AsyncResult("nor this")])):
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
    assert delay(exports.flaky.delay(2000)) == 30 * 24 * 3600 + 2000


def test_a_new_run_after_forget_starts_afresh(exports, taskstate_client):
    """The cases share a test, since each waits some seconds for a cleanup."""
    ends = [None, "raise", "die"]
    old = [exports.resumable.delay("old", end) for end in ends]
    _, old_key = old[0].get(SLOW)
    for result in old:
        result.get(SLOW, propagate=False)
    assert [result.state for result in old] == ["SUCCESS", "FAILURE", "FAILURE"]

    exports.resumable.apply_async(["old"], task_id=old[0].id)  # while its result is there, it goes on
    task_id = exports.resumable.state_task_id(old[0].id)
    taskstate_client.wait_task(task_id, until=lambda task: len(task.attempts) == 2, timeout=SLOW)
    eventually(lambda: exports.log.read_text().count(" succeeded in ") == 2, "the second sending")
    assert exports.log.read_text().count(old_key) == 2

    for result in old:
        result.forget()
    new = [exports.resumable.apply_async(["new"], task_id=result.id) for result in old]
    assert [result.get(SLOW)[0] for result in new] == ["new"] * 3
    assert new[0].get()[1] != old_key


def test_a_chord_outlasts_its_parts_results(exports, taskstate_client, tmp_path):
    def ignored(*arguments):
        return exports.repeat.si(*arguments).set(ignore_result=True)

    forgotten = exports.repeat.s("f", 100_000).set(task_id="forgotten")
    parts = [ignored("i", 1), ignored("a", 1) | ignored("c", 2), forgotten, exports.reporting.s().set(task_id="slow")]
    joined = chord(parts)(exports.lengths.s())
    eventually(lambda: exports.log.read_text().count(" succeeded in ") == 4, "all but the slow part")
    exports.app.AsyncResult("forgotten").forget()
    assert [part.state for part in joined.parent[:3]] == ["PENDING"] * 3
    copies = [entry for entry in taskstate_client.store().list() if "chord-unlock" in entry.state_id]
    assert [entry.ttl for entry in copies] == [30 * 24 * 3600] * 5  # with the plan and the count
    for page in (1, 2):
        (tmp_path / f"slow-{page}").touch()
    assert joined.get(SLOW) == [1, 2, 100_000, 4]
    eventually(lambda: not any(map(taskstate_client.store().find, copies)), "the copies to be deleted")

    for failing in (ignored("x", "y"), ignored("x", "y") | ignored("x", 1)):
        with pytest.raises(exceptions.ChordError, match="multiply"):
            chord([ignored("x", 1), failing])(exports.lengths.s()).get(SLOW)


def test_a_chord_does_not_take_an_earlier_runs_result_for_its_parts(exports, tmp_path):
    def again(task_id, times):
        exports.repeat.apply_async(("x", times), task_id=task_id).get(SLOW, propagate=False)
        return chord([exports.reporting.s().set(task_id=task_id), exports.repeat.s("y", 2)])(exports.lengths.s())

    def looks():
        return exports.log.read_text().count("] retry: ")

    for task_id, times in [("success", 1), ("failure", "not a number")]:
        joined, enough = again(task_id, times), looks() + 4
        eventually(lambda joined=joined, enough=enough: joined.ready() or looks() >= enough, "some looks at the parts")
        for page in (1, 2):
            (tmp_path / f"{task_id}-{page}").touch()
        assert joined.get(SLOW) == [4, 2]


def test_on_message_tells_each_state_once(exports, tmp_path):
    def on_message(meta):
        told.setdefault(meta["task_id"], []).append(meta["result"])
        if meta["status"] == "PROGRESS":
            (tmp_path / f"{meta['task_id']}-{meta['result']['page']}").touch()
        elif meta["status"] == "STARTED":
            told[meta["task_id"]].pop()

    def part():
        return exports.reporting.si()

    for canvas, tasks, expected in [
        (part(), 1, "done"),
        (part() | part(), 2, "done"),
        (group(part(), part()), 2, ["done", "done"]),
        (chord([part(), part()], part()), 3, "done"),
    ]:
        told = {}
        assert canvas.delay().get(SLOW, on_message=on_message, interval=0.05) == expected
        assert list(told.values()) == [[{"page": 1}, {"page": 2}, "done"]] * tasks

    told = {}
    nested = exports.app.GroupResult("outer", [part().delay(), group(part()).delay()])
    assert nested.get(SLOW, on_message=on_message, interval=0.05) == ["done", ["done"]]
    with pytest.raises(TypeError):
        (exports.repeat.s("x", "y") | exports.lengths.s())().get(SLOW, on_message=on_message)
    with pytest.raises(exceptions.TimeoutError):
        exports.app.AsyncResult("never").get(0.1, on_message=on_message)


@pytest.mark.parametrize("time_limit", [0.1, None], ids=["time limit", "kill"])
def test_an_old_delivery_that_is_killed_records_nothing(exports, taskstate_client, tmp_path, time_limit):
    result = exports.hanging.apply_async(time_limit=time_limit)
    job = job_of(taskstate_client, exports.hanging, result)
    process = job.wait_for("process", timeout=SLOW).value
    taskstate_client.begin_attempt(job.id)  # the newer delivery
    (tmp_path / "limit").touch()
    if time_limit is None:
        os.kill(process, signal.SIGKILL)
    eventually(lambda: "lost and ignored" in exports.log.read_text(), "the older delivery to end")
    assert exports.repeat.delay("x", 1).get(SLOW) == "x"  # so the worker has done all that it does about the loss
    assert (result.state, taskstate_client.get_task(job.id).status) == ("STARTED", "running")


def test_the_only_deliverys_time_limit_fails_the_task(exports, taskstate_client, tmp_path):
    result = exports.hanging.apply_async(time_limit=0.1)
    job_of(taskstate_client, exports.hanging, result).wait_for("process", timeout=SLOW)
    (tmp_path / "limit").touch()
    with pytest.raises(exceptions.TimeLimitExceeded):
        result.get(SLOW)
    task = taskstate_client.get_task(exports.hanging.state_task_id(result.id))
    assert (task.failure, (task.cleanup.deadline - task.completed_at).total_seconds()) == ("TimeLimitExceeded", 999)


def test_revoking_ends_the_run_also_after_a_chords_copy_was_dropped(exports, taskstate_client, tmp_path):
    def send_as_body(send_id):
        send = Send(taskstate_client.store(), "celery::chord", "run", send_id)
        send.keep_claims()
        with send.marking():
            return exports.hanging.apply_async(task_id="body")

    (tmp_path / "limit").touch()
    result = send_as_body("first")
    job = job_of(taskstate_client, exports.hanging, result)
    job.wait_for("process", timeout=SLOW)
    send_as_body("second")
    assert exports.repeat.delay("x", 1).get(SLOW) == "x"  # in the only free process, which the copy would have taken
    assert (result.state, len(taskstate_client.get_task(job.id).attempts)) == ("STARTED", 1)
    result.revoke(terminate=True, signal="KILL")
    assert taskstate_client.wait_task(job.id, until=lambda task: task.final, timeout=SLOW).failure == "TaskRevokedError"


@pytest.mark.parametrize("server", ["rehearsal"], indirect=True)
def test_the_manual_in_the_rehearsal(exports, server, tmp_path):
    result = exports.export.delay(5)
    assert result.get(SLOW) == 5
    assert (tmp_path / "pages").read_text().split() == ["0", "1", "2", "2", "3", "4"]
    assert server.get_task(exports.export.state_task_id(result.id)).status == "succeeded"
    sizes = [1, 3_000_000]
    assert chord(exports.repeat.s("x", size) for size in sizes)(exports.lengths.s()).get(SLOW) == sizes
