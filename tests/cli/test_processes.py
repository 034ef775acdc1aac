"""`serve --processes`: they work as one server, and end as one."""

import asyncio
import fcntl
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from state.adapters.embedded import write_lock
from state.model import times
from state.ports import Clock
from state.service.commit import watches
from tests.support.app import STATE, STORE, App, ok
from tests.support.processes import TASKSTATE, environment, eventually, listening
from tests.support.server import serve, taskstate
from tests.support.waiting import next_poll, suspended_in, until, until_asleep

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


def has_ended(process_id):
    try:
        return Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def sockets_of(process_id):
    return sum("socket:" in str(link.resolve()) for link in Path(f"/proc/{process_id}/fd").iterdir())


@linux
def test_every_process_takes_connections_and_they_count_and_lock_as_one(tmp_path):
    with serve(tmp_path, "--processes", "3") as server, ExitStack() as stack:
        before = [sockets_of(process) for process in server.process_ids()]
        stores = [stack.enter_context(server.client()).store() for _ in range(48)]

        def count_twice(store):
            with store.lock("total") as held:
                held.save("total", held.value("total", 0) + 1)
            return store.increment("n")

        with ThreadPoolExecutor(12) as threads:
            assert sorted(threads.map(count_twice, stores)) == list(range(1, 49))
        assert {store.value("total") for store in stores} == {48}
        after = [sockets_of(process) for process in server.process_ids()]
        assert [now > then for now, then in zip(after, before, strict=True)] == [True] * 3

        for number, store in enumerate(stores[:12]):
            store.task(number).upload("file", b"x")
            stack.enter_context(server.client()).complete_task(number, cleanup_after=number % 2)
        eventually(lambda: not server.blob_files(), "the cleanups")
        refused = taskstate("serve", "--processes", 2, "--port", httpx.URL(server.url).port, cwd=tmp_path)
        assert (refused.returncode, b"Choose another with --port" in refused.stderr) == (1, True)


@linux
@pytest.mark.parametrize(
    ("whom", "number", "status", "said"),
    [
        ("first", signal.SIGTERM, 0, ""),
        ("all", signal.SIGINT, 0, ""),
        ("sibling", signal.SIGTERM, 0, ""),
        ("first", signal.SIGKILL, -9, ""),
        ("sibling", signal.SIGKILL, 1, "One of the server's processes ended with signal 9"),
    ],
)
def test_when_one_process_ends_all_do(tmp_path, whom, number, status, said):
    with serve(tmp_path, "--processes", "3") as server:
        processes = server.process_ids()
        eventually(lambda: "signed in" in server.process.log.read_text(), "the banner")
        for process in {"first": processes[:1], "sibling": processes[-1:], "all": processes}[whom]:
            os.kill(process, number)
        assert server.process.wait(60) == status
        eventually(lambda: all(map(has_ended, processes)), "every process to end")
    last_words = server.process.log.read_text().rpartition(" --data ")[2].partition("\n")[2].strip()
    assert said in last_words and last_words.count("\n") == 0 and bool(last_words) == bool(said)


def test_no_process_imports_from_the_current_folder(tmp_path):
    for name in ("signal", "socket", "pickle"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported from the current folder')")
    command = [Path(sys.executable).with_name("taskstate"), "serve", "--port", "0", "--processes", "2"]
    with listening(command, tmp_path / "log", cwd=tmp_path, env=environment()) as server:
        assert httpx.get(f"{server.url}/api/v1/health").is_success
    assert server.returncode == 0 and "imported" not in server.log.read_text()


@linux
@pytest.mark.parametrize(("when", "number"), [("opening", "SIGINT"), ("spawning", "SIGINT"), ("spawning", "SIGTERM")])
def test_a_stop_during_the_start_is_clean(tmp_path, when, number):
    command = [*TASKSTATE, "serve", "--port", "0", "--processes", "2"]
    options = {"cwd": tmp_path, "env": environment(), "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    # A test run that was started in the background ignores SIGINT, and its children would inherit that.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        children, database = Path(f"/proc/{process.pid}/task/{process.pid}/children"), tmp_path / ".taskstate/state.db"
        try:
            while not (database.exists() if when == "opening" else children.read_text().split()[1:]):
                assert process.poll() is None
            os.killpg(process.pid, signal.Signals[number])
            assert (process.communicate(timeout=120)[1], process.returncode) == (b"", 0)
        finally:
            process.kill()


@pytest.mark.parametrize("target", ["/key?wait=60", "?wait=60"])
async def test_a_waiter_hears_of_a_siblings_write_without_the_slow_poll(tmp_path, monkeypatch, target):
    monkeypatch.setattr(watches, "POLL", times.HOUR)
    one, other = (App(tmp_path, clock=Clock(), shared=True) for _ in range(2))
    ok(await one.api.post(f"{STORE}/bulk/save", json={"items": [{"id": f"z{n}", "value": 1} for n in range(300)]}))
    held = (await one.api.get(STATE + target.removesuffix("wait=60"))).headers.get("etag")
    polled = next_poll(monkeypatch)
    waiting = asyncio.create_task(one.api.get(STATE + target, headers={"if-none-match": held} if held else {}))
    await asyncio.wait_for(polled.wait(), 50)  # the first poll wakes a listing's waiter, whatever it finds
    await until_asleep(waiting)
    await other.api.save("key", 2)
    assert ok(await asyncio.wait_for(waiting, 50)) and '"stateId":"key"' in waiting.result().text
    await one.aclose()
    await other.aclose()


async def test_a_process_waits_for_its_turn_to_write_but_not_for_a_frozen_one(tmp_path, monkeypatch):
    app = App(tmp_path, shared=True)
    await app.api.save("opened", 1)
    sibling = os.open(tmp_path / "state.db-turns", os.O_RDONLY)
    fcntl.flock(sibling, fcntl.LOCK_EX | fcntl.LOCK_NB)  # which also shows that the turn was given back
    monkeypatch.setattr(write_lock, "_LONGEST_WAIT_SECONDS", 3600)
    saving = asyncio.create_task(app.api.save("key", 1))
    await until(lambda: saving.done() or any(suspended_in(task, "WriteLock._lock") for task in asyncio.all_tasks()))
    assert not saving.done()
    fcntl.flock(sibling, fcntl.LOCK_UN)
    await saving

    late_turn, flock = threading.Event(), fcntl.flock

    def announcing(descriptor, operation):
        flock(descriptor, operation)
        if descriptor != sibling and operation == fcntl.LOCK_EX:
            late_turn.set()

    monkeypatch.setattr(fcntl, "flock", announcing)
    fcntl.flock(sibling, fcntl.LOCK_EX | fcntl.LOCK_NB)
    monkeypatch.setattr(write_lock, "_LONGEST_WAIT_SECONDS", 0.01)
    await app.api.save("key", 2)
    monkeypatch.setattr(write_lock, "_LONGEST_WAIT_SECONDS", 3600)
    await asyncio.wait_for(app.api.save("key", 3), 60)  # it is not waited for a second time
    fcntl.flock(sibling, fcntl.LOCK_UN)
    await until(late_turn.is_set)
    await asyncio.wait_for(asyncio.to_thread(fcntl.flock, sibling, fcntl.LOCK_EX), 60)  # the late turn was not kept
    os.close(sibling)
    await app.aclose()
