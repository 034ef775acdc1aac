"""run, lock and the task commands, with real programs."""

import json
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

from taskstate import StateClient
from taskstate.cli.commands import locks
from tests.support.commands import failure, in_process, out
from tests.support.processes import TASKSTATE, environment, eventually
from tests.support.server import serve

# It ignores SIGTERM, and so does its child. It writes the child's id once a signal has come back through its parent.
STUBBORN = """trap "" TERM; trap ready=1 WINCH; sleep 600 &
until [ "$ready" ]; do kill -s WINCH $PPID; sleep 0.05; done
trap "" WINCH; echo "$TASKSTATE_TOKEN" > "$0.token"; echo $! > "$0.part"; mv "$0.part" "$0"; wait"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("running")) as server, server.client() as server.api:
        server.command = partial(in_process, server)
        yield server


@contextmanager
def started(server, tmp_path, *arguments, script=STUBBORN, **settings):
    """Gives the command's process once its program runs, with the id of the program's child."""
    mark = tmp_path / "child"
    command = [*TASKSTATE, *arguments, "--", "sh", "-c", script, mark]
    with subprocess.Popen(command, cwd=server.folder, env=environment(**settings), stderr=subprocess.PIPE) as process:
        try:
            eventually(lambda: mark.exists() or process.poll() is not None, "the program")
            process.child = int(mark.read_text())
            yield process
        finally:
            process.kill()


def wait_until_gone(pid):
    def is_gone():
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
        except (FileNotFoundError, ProcessLookupError):
            return True

    eventually(is_gone, "the program's child to end")


def test_a_program_works_as_the_attempt_and_its_exit_code_is_reported(server):
    command = shlex.join(TASKSTATE)
    script = f'{command} set page 4 && {command} task progress 40% "page 4" && echo "$TASKSTATE_TOKEN" > token; exit 3'
    assert server.run("run", "-t", "Job 1", "--isolation", "Acme", "--worker", "w", "sh", "-c", script).returncode == 3
    shown = dict(
        line.split("\t") for line in out(server.command("task", "show", "job 1", "--isolation", "Acme")).splitlines()
    )
    expected = {
        "status": "failed",
        "failure": "The program exited with code 3.",
        "worker": "w",
        "progress": "40% page 4",
    }
    assert expected.items() <= shown.items()

    assert out(server.run("run", "-t", "Job 1", "--isolation", "Acme", "--", *TASKSTATE, "get", "page")) == "4\n"
    assert out(server.command("task", "ls", "job", "--all-tenants")).startswith("Acme\tjob 1\tsucceeded\t")
    old = {"TASKSTATE_TOKEN": (server.folder / "token").read_text()}
    for line in ("set page 5 -t", "get page -t", "task reopen"):
        code, message = failure(server.command(*line.split(), "job 1", **old))
        assert code == 5 and "revoked" in message
    assert out(server.command("task", "wait", "job 1", "--isolation", "Acme")).startswith("status\tsucceeded")


def test_a_run_that_cannot_work_begins_no_attempt(server, tmp_path):
    assert failure(server.command("run", "-t", "never", "--", "no-such-program"))[0] == 2
    for text, said in [(b"#!/usr/bin/env sh\r\n", "line endings"), (b"#!/no/sh\n", "'/no/sh'"), (b"true\n", "with #!")]:
        (tmp_path / "script").write_bytes(text)
        (tmp_path / "script").chmod(0o700)
        assert said in failure(server.command("run", "-t", "never", tmp_path / "script"))[1]
    assert failure(server.command("run", "-t", "never", "--store", "Typo", "true"))[0] == 3
    assert "A lease is from 1 to" in failure(server.command("run", "-t", "never", "--lease", "0", "true"))[1]
    narrow = server.token(["tasks:write", "state:write"])
    assert "tokens:create" in failure(server.command("run", "-t", "never", "true", TASKSTATE_TOKEN=narrow))[1]
    for action in ("show", "complete", "cancel", "reopen"):
        assert failure(server.command("task", action, "never"))[0] == 3
    assert out(server.command("task", "cancel", "never", "--create", "--reason", "why")).startswith("status\tcanceled")
    code, message = failure(server.command("run", "-t", "never", "true"))
    assert code == 9 and "--reopen" in message
    assert server.command("task", "wait", "never").returncode == 9


@pytest.mark.parametrize(("ending", "code", "status"), [("cancel", 9, "canceled"), ("take over", 10, "succeeded")])
def test_a_canceled_or_superseded_program_is_stopped_with_its_children(server, tmp_path, ending, code, status):
    with started(server, tmp_path, "run", "-t", ending, "--grace", "0") as process:
        assert failure(server.command("run", "-t", ending, "--no-take-over", "true"))[0] == 4
        assert failure(server.command("task", "wait", ending, "--timeout", "0"))[0] == 8
        # A run that begins its program needs a process of its own, since its watching thread ends only with that.
        out(server.command("task", "cancel", ending) if code == 9 else server.run("run", "-t", ending, "true"))
        assert process.wait() == code
        wait_until_gone(process.child)
    assert server.api.get_task(ending).status == status


def test_a_program_is_stopped_once_the_token_is_revoked(server, tmp_path):
    token = server.token()
    with started(server, tmp_path, "run", "-t", "revoked", "--grace", "0", TASKSTATE_TOKEN=token) as process:
        server.api.revoke_token(token)
        server.api.cancel_task("revoked")
        assert process.wait() == 5 and b"So the program was stopped" in process.stderr.read()
        wait_until_gone(process.child)


def test_a_signal_is_passed_on(server, tmp_path):
    with started(server, tmp_path, "run", "-t", "signalled", script=STUBBORN.replace('trap "" TERM;', "")) as process:
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 128 + signal.SIGTERM
        wait_until_gone(process.child)
    assert server.api.get_task("signalled").failure == "The program was ended by signal 15."


@pytest.mark.parametrize("command", ["run -t outlived", "lock outlived"])
def test_a_child_that_ignores_the_signal_does_not_outlive_the_program(server, tmp_path, command):
    script = STUBBORN.replace("sleep 600 &", 'sleep 600 & trap "exit 7" TERM')
    with started(server, tmp_path, *command.split(), "--grace", "0", script=script) as process:
        process.terminate()
        assert process.wait() == 7
        wait_until_gone(process.child)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_before_the_program_starts_ends_the_attempt_and_frees_the_lock(server, monkeypatch, number):
    def signalled(*_, **__):
        assert callable(signal.getsignal(number)), "the signal would end the tests"
        signal.raise_signal(number)

    monkeypatch.setattr(StateClient, "create_token", signalled)
    monkeypatch.setattr(locks, "run_program", signalled)
    previous = signal.signal(number, signal.SIG_DFL)  # nohup would have it ignored
    try:
        assert server.command("run", "-t", f"early {number}", "true").returncode == 128 + number
        assert server.command("lock", "early", "--", "true").returncode == 128 + number
    finally:
        signal.signal(number, previous)
    assert server.api.get_task(f"early {number}").status == "failed"
    assert "early" not in [held.name for held in server.api.store().locks()]


def test_a_kill_at_the_moment_that_the_program_starts_takes_it_along():
    program = """
import os, signal, subprocess
from taskstate.cli.program import run_program

class Popen(subprocess.Popen):
    def __init__(self, command, **options):
        super().__init__(command, **options)
        if command[0] == "sleep":
            print(self.pid, flush=True)
            os.kill(os.getpid(), signal.SIGKILL)

subprocess.Popen = Popen
run_program(["sleep", "600"], os.environ, lambda: False, 0)
"""
    with subprocess.Popen([sys.executable, "-c", program], env=environment(), stdout=subprocess.PIPE) as process:
        wait_until_gone(int(process.stdout.readline()))
    assert process.returncode == -signal.SIGKILL


@pytest.mark.parametrize("delay", ["0", "1d"])
@pytest.mark.parametrize(("programs_code", "code"), [(3, 3), (0, 1)])
def test_the_reason_that_the_program_gave_is_kept(server, programs_code, code, delay):
    task_id = f"reasoned-{code}-{delay}"
    report = shlex.join([*TASKSTATE, "task", "complete", task_id, "--status", "failed", "--reason", "disk full"])
    done = server.run("run", "-t", task_id, "--cleanup-after", delay, "sh", "-c", f"{report}; exit {programs_code}")
    said = b"" if programs_code else b"taskstate: The program exited with 0, but its task had failed: disk full\n"
    assert (done.returncode, done.stderr) == (code, said)
    task = server.api.get_task(task_id)
    assert (task.status, task.failure) == ("failed", "disk full")


def test_a_command_under_run_writes_as_the_attempt_with_any_token(server):
    assert server.command("run", "-t", "Wide", "false").returncode == 1
    number = str(server.api.get_task("Wide").attempt)
    out(server.command("run", "-t", "Wide", "true"))
    inside = {"TASKSTATE_TOKEN": server.token(), "TASKSTATE_TASK": "Wide", "TASKSTATE_ATTEMPT": number}
    for line in ("set a 1", "set a 1 -t wide", "upload a -", "rm a", "lock l -- true", "task progress 1"):
        assert failure(server.command(*line.split(), **inside | {"TASKSTATE_URL": server.url}))[0] == 10
    server.api.store().task("Wide").save("result", 1)
    for line in ("set a 1 -t other", "cp result published --to-generic", "cp result published --to-task other"):
        assert failure(server.command(*line.split(), **inside))[0] == 10
    assert failure(server.command("task", "complete", "Wide", **inside))[0] == 10
    program = ["env", f"TASKSTATE_TOKEN={server.token()}", *TASKSTATE, *"set a 1 -t other".split()]
    out(server.command("run", "-t", "Current", *program))
    assert "TASKSTATE_ATTEMPT" in failure(server.command("set", "a", "1", **inside | {"TASKSTATE_ATTEMPT": "x"}))[1]


def test_each_status_can_have_a_cleanup_delay_of_its_own(server):
    def delay(task_id):
        task = server.api.get_task(task_id)
        return task.cleanup.deadline and (task.cleanup.deadline - task.completed_at).total_seconds()

    delays = ("--cleanup-after", "succeeded=0,failed=1d")
    server.api.store().task("retried").save("input", 1)
    assert server.command("run", "-t", "retried", *delays, "false").returncode == 1
    assert delay("retried") == 86_400 and server.api.store().task("retried").value("input") == 1
    out(server.command("run", "-t", "retried", *delays, "true"))
    out(server.command("task", "complete", "by hand", "--create", "--status", "failed", *delays))
    out(server.command("task", "cancel", "called off", "--create", *delays, "--cleanup-after", " Cancelled = never"))
    out(server.command("task", "complete", "plain", "--create", "--cleanup-after", "1h"))
    assert [delay(task) for task in ("retried", "by hand", "called off", "plain")] == [0, 86_400, None, 3600]
    for command in ("run", "task complete", "task cancel"):
        assert "succeeded=0,failed=1d" in out(server.command(*command.split(), "--help"))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("success=0", "succeeded, failed or canceled, not as 'success'"),
        ("running=0", "not as 'running'"),
        ("failed=0,Failed=1d", "failed twice"),
        ("0,failed=1d", "'0' names no status"),
        ("failed=soon", "'soon' is not a duration"),
        ("", "is not a duration"),
    ],
)
def test_a_bad_cleanup_delay_is_named_and_begins_no_attempt(server, text, said):
    code, message = failure(server.command("run", "-t", "not begun", "--cleanup-after", text, "true"))
    assert code == 2 and "--cleanup-after" in message and said in message
    assert failure(server.command("task", "show", "not begun"))[0] == 3


def test_a_killed_run_takes_its_program_along_and_shows_as_stale(server, tmp_path):
    with started(server, tmp_path, "run", "-t", "killed", "--lease", "1s") as process:
        token = {"TASKSTATE_TOKEN": (tmp_path / "child.token").read_text()}
        out(server.command("set", "page", "1", "-t", "killed", **token))
        assert failure(server.command("get", "generic", **token))[0] == 5
        assert failure(server.command("cp", "page", "published", "-t", "killed", "--to-generic", **token))[0] == 5
        process.kill()
        wait_until_gone(process.child)
    eventually(lambda: b"revoked" in server.command("get", "page", "-t", "killed", **token).stderr, "the revocation")
    (line,) = eventually(lambda: out(server.command("task", "ls", "--stale")).splitlines(), "the lease to end")
    assert [line.split("\t")[column] for column in (0, 1, 5)] == ["killed", "running", "stale"]
    assert out(server.command("task", "ls", "--idle", "1h", "--all-tenants")) == ""


def test_a_program_under_a_lock_is_stopped_when_the_lock_is_broken(server, tmp_path):
    with started(server, tmp_path, "lock", "nightly", "--worker", "first", "--grace", "0", "--lease", "15s") as process:
        (held,) = json.loads(out(server.command("locks", "ls", "--json")))
        code, message = failure(server.command("lock", "nightly", "--timeout", "0", "--", "true"))
        assert code == 8 and "'first'" in message
        out(server.command("locks", "break", "nightly"))
        assert process.wait() == 10
        wait_until_gone(process.child)
    script = f'test "$TASKSTATE_FENCE" -gt {held["fence"]} && exit 42'
    assert server.command("lock", "nightly", "--", "sh", "-c", script).returncode == 42
    assert failure(server.command("locks", "break", "nightly"))[0] == 3
