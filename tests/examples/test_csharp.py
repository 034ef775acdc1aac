"""examples/csharp, built by the .NET SDK with no NuGet source, as a worker that is killed, taken over and misled."""

import hashlib
import io
import os
import random
import subprocess
import zipfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from rehearsal.running import rehearse
from taskstate import StateClient, TaskFailed, exact
from tests.proofs.clients.network import network_to
from tests.support.processes import ROOT, environment, eventually
from tests.support.server import serve

ACKNOWLEDGE, DEAD_LETTER, DELIVER_AGAIN = 0, 65, 75
ODD_ID = "Order::7/é ~3A%41😀"
ODD_NAME = 'é😀<&"\\\t\x1f\x7f\u2028.txt'
"""It has characters that JSON writers escape in different ways, because a path is hashed as a step's argument."""
TWO_BLOCKS = random.Random(0).randbytes(9 << 20).replace(b"\r", b"\0") + b"\n"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    tools = subprocess.run([ROOT / "scripts/tools", "dotnet"], stdout=subprocess.PIPE, text=True, check=True)
    dotnet = Path(tools.stdout.strip()).parent / "lib/dotnet/dotnet"
    home, no_packages = tmp_path_factory.mktemp("dotnet"), tmp_path_factory.mktemp("no-packages")
    settings = environment(
        HOME=str(home),
        DOTNET_CLI_HOME=str(home),
        DOTNET_CLI_TELEMETRY_OPTOUT="1",
        DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE="1",
        DOTNET_GENERATE_ASPNET_CERTIFICATE="false",
        DOTNET_SYSTEM_GLOBALIZATION_INVARIANT="1",
    )
    options = ["--disable-build-servers", "-warnaserror", "--source", no_packages, "--artifacts-path", home]
    subprocess.run([dotnet, "build", ROOT / "examples/csharp", *options, "-o", home / "out"], env=settings, check=True)
    return [dotnet, home / "out/Worker.dll"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("server")) as server:
        yield server


class Workers:
    """Runs the example on files of one folder, and reads what it stored through the Python client."""

    def __init__(self, program, folder, url, token, stack):
        self.program, self.folder, self.url, self.token, self.stack = program, folder, url, token, stack
        self.client = stack.enter_context(StateClient(url, token))

    def task(self, task_id):
        return self.client.store().task(exact(task_id))

    def write(self, files):
        for name, content in files.items():
            (self.folder / name).unlink(missing_ok=True)
            (self.folder / name).write_bytes(content)

    def start(self, task_id, names, url=None):
        # Diagnostics are off, because a killed runtime leaves their pipes behind.
        settings = {"LEASE_SECONDS": "1", "TMPDIR": str(self.folder), "DOTNET_EnableDiagnostics": "0"}
        env = environment(TASKSTATE_URL=url or self.url, TASKSTATE_TOKEN=self.token, **settings)
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
        worker = subprocess.Popen([*self.program, task_id, *names], cwd=self.folder, env=env, **output)
        self.stack.callback(self.stack.enter_context(worker).kill)
        return worker

    def finish(self, worker):
        """Its exit code, the steps that it ran, and its last line."""
        log = worker.communicate(timeout=120)[0]
        assert self.token not in log
        assert "http://" not in log
        lines, running = log.splitlines(), "Running the step "
        steps = [line.removeprefix(running).rstrip(".") for line in lines if line.startswith(running)]
        return worker.returncode, steps, lines[-1]

    def run(self, task_id, names):
        return self.finish(self.start(task_id, names))

    def start_endless(self, task_id):
        """A worker in the middle of its second file, and the pipe that stands for that file."""
        self.write({"first": b"1\n2\n"})
        os.mkfifo(self.folder / "second")
        worker = self.start(task_id, ["first", "second"])

        def open_pipe():
            assert worker.poll() is None, worker.stdout.read()
            with suppress(OSError):  # it has no reader yet
                return os.open(self.folder / "second", os.O_WRONLY | os.O_NONBLOCK)

        self.stack.callback(os.close, pipe := eventually(open_pipe, "the second step"))
        return worker, pipe

    def assert_exact(self, task_id, files):
        task = self.task(task_id)
        assert self.client.get_task(exact(task_id)).status == "succeeded"
        assert task.get("lines").value == sum(content.count(b"\n") for content in files.values())
        entry = task.get("archive.zip")
        task.download(entry, archive := io.BytesIO())
        assert entry.keep_after_task
        assert task.get("step::archive").value == entry.sha256 == hashlib.sha256(archive.getvalue()).hexdigest()
        with zipfile.ZipFile(archive) as members:
            assert {name: members.read(name) for name in members.namelist()} == files


@pytest.fixture
def workers(program, server, tmp_path):
    with ExitStack() as stack:
        yield Workers(program, tmp_path, server.url, server.token(), stack)


def not_again(*_):
    pytest.fail("A finished step ran again.")


def test_a_killed_worker_goes_on_after_its_last_step_and_a_duplicate_is_acknowledged(workers):
    worker, _ = workers.start_endless(ODD_ID)
    worker.kill()
    assert workers.finish(worker)[1] == ["count-1", "add-1", "count-2"]

    workers.write(files := {"first": b"1\n2\n", "second": TWO_BLOCKS})
    assert workers.run(ODD_ID, files)[:2] == (ACKNOWLEDGE, ["count-2", "add-2", "archive"])
    workers.assert_exact(ODD_ID, files)

    code, steps, reason = workers.run(ODD_ID, files)
    assert (code, steps) == (ACKNOWLEDGE, [])
    assert reason.startswith("task_completed")


@pytest.mark.parametrize("ending", ["superseded", "task_canceled"])
def test_a_heartbeat_stops_the_work_of_an_attempt_that_is_over(workers, ending):
    worker, pipe = workers.start_endless(ending)

    def has_stopped():
        with suppress(BrokenPipeError):
            os.write(pipe, b"more\n")
        return worker.poll() is not None

    with ExitStack() as stack:
        if ending == "superseded":
            stack.enter_context(workers.task(ending).running())
        else:
            workers.client.cancel_task(ending)
        eventually(has_stopped, "the worker's end")
    code, steps, reason = workers.finish(worker)
    assert (code, steps) == (ACKNOWLEDGE, ["count-1", "add-1", "count-2"])
    assert reason.startswith(ending)


def test_python_replays_the_steps_of_a_failed_attempt(workers):
    task_id = f"replayed {ODD_ID}"
    workers.write({ODD_NAME: b"1\n2\n3\n"})
    assert workers.run(task_id, [ODD_NAME, "missing"])[0] == DELIVER_AGAIN
    assert workers.client.get_task(exact(task_id)).failure == "FileNotFoundException"

    with workers.task(task_id).running() as job:
        assert all(step.started and "arguments" in step.entry.tags for step in job.steps())
        assert job.step("count-1", not_again, ODD_NAME) == 3
        assert job.step("add-1", not_again, 3) == 3


def test_it_replays_a_step_of_python_and_does_not_repeat_an_increment_whose_step_was_lost(workers):
    task_id = f"shared {ODD_ID}"
    workers.write(files := {"first": b"1\n2\n"})
    with suppress(TaskFailed), workers.task(task_id).running() as job:
        job.increment("lines", job.step("count-1", lambda _: 2, "first"), idempotency_key=job.step_key("add-1"))
        raise TaskFailed("before the step add-1 was stored")

    assert workers.run(task_id, ["other"]) == (
        DELIVER_AGAIN,
        [],
        "The attempt failed. The step count-1 was stored with other arguments.",
    )
    assert workers.run(task_id, files)[:2] == (ACKNOWLEDGE, ["add-1", "archive"])
    workers.assert_exact(task_id, files)


def test_a_task_that_has_failed_for_good_is_dead_lettered(workers):
    with suppress(TaskFailed), workers.task("hopeless").running(max_attempts=1):
        raise TaskFailed("its only attempt")
    assert workers.run("hopeless", ["first"])[:2] == (DEAD_LETTER, [])


def test_a_misbehaving_proxy_changes_no_result(workers):
    workers.write(files := {f"file-{number}": b"line\n" * number for number in range(5)} | {"large": TWO_BLOCKS})
    with network_to(workers.url, fault_rate=0.35) as network:
        started = {f"proxy-{seed}": workers.start(f"proxy-{seed}", files, network.open_port(seed)) for seed in range(3)}
        for worker in started.values():
            code, steps, reason = workers.finish(worker)
            assert (code, len(steps), reason) == (ACKNOWLEDGE, 2 * len(files) + 1, "The task has succeeded.")
        network.settle()

    assert network.faults["lose the reply"]
    blocks = [request for request in network.requests if "comp=block" in request.first_line]
    assert blocks
    assert not any("authorization" in request.headers for request in blocks)
    for task_id in started:
        workers.assert_exact(task_id, files)
        assert len(workers.client.get_task(task_id).attempts) == 1


def test_it_runs_through_the_rehearsal(program, tmp_path, tmp_path_factory):
    with rehearse(tmp_path_factory.mktemp("rehearsal")) as rehearsal, ExitStack() as stack:
        workers = Workers(program, tmp_path, rehearsal.url, rehearsal.admin_token(), stack)
        workers.write(files := {"first": b"1\n2\n", "large": TWO_BLOCKS})
        assert workers.run(ODD_ID, files)[::2] == (ACKNOWLEDGE, "The task has succeeded.")
        workers.assert_exact(ODD_ID, files)
