"""run, lock and the task commands, with real programs."""

import json
import shlex
import signal
import subprocess
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

from tests.support.commands import failure, in_process, out
from tests.support.processes import TASKSTATE, environment, eventually
from tests.support.server import serve

# It ignores SIGTERM, and so does its child. It writes the child's id once a signal has come back through its parent.
STUBBORN = """trap "" TERM; trap ready=1 WINCH; sleep 600 &
until [ "$ready" ]; do kill -s WINCH $PPID; sleep 0.05; done
trap "" WINCH; echo $! > "$0.part"; mv "$0.part" "$0"; wait"""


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
    assert failure(server.command("set", "page", "5", "-t", "job 1", **old))[0] == 10
    assert failure(server.command("get", "generic", **old))[0] == 5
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


def test_a_killed_run_takes_its_program_along_and_shows_as_stale(server, tmp_path):
    with started(server, tmp_path, "run", "-t", "killed", "--lease", "1s") as process:
        process.kill()
        wait_until_gone(process.child)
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
