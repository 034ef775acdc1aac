"""Runs another program, passes signals on to it, and can stop it together with its children."""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from taskstate.protocol.errors import InvalidRequest, quoted

_PASSED_ON = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGTSTP", "SIGWINCH")
_POLL_SECONDS = 0.05


def require_runnable(command: Sequence[str]) -> None:
    """Refuses a command that cannot be run. This comes first, so that a typo supersedes no attempt."""
    name, path = quoted(command[0]), shutil.which(command[0])
    if path is None:
        raise InvalidRequest(f"There is no program {name} that can be run.")
    with suppress(PermissionError), open(path, "rb") as file:  # one may run a program that one may not read
        start = file.read(256)
        if start.startswith(b"#!"):
            interpreter = os.fsdecode(re.split(rb"[ \t\n]", start[2:].lstrip(b" \t"))[0])
            if b"\r" in start.partition(b"\n")[0]:
                raise InvalidRequest(f"The script {name} has Windows line endings. Save it with LF.")
            if not os.access(interpreter, os.X_OK):
                raise InvalidRequest(f"The #! line of {name} names {quoted(interpreter)}, which cannot be run.")
        elif b"\0" not in start:
            raise InvalidRequest(f"The script {name} does not begin with #!. Add such a line, or run it with sh.")


def run_program(
    command: Sequence[str], environment: Mapping[str, str], must_stop: Callable[[], bool], grace: float
) -> int | None:
    """The program's return code, negative for a signal, or None if `must_stop` ended it.

    It gets a session of its own, so that one signal reaches all its children, and a terminal's reaches it only once.
    """
    with (
        _watchdog() as guard,
        _passing_signals() as pass_to,
        subprocess.Popen(command, env=environment, start_new_session=True) as process,
    ):
        try:
            guard(process.pid)
            pass_to(process.pid)
            while process.poll() is None:
                if must_stop():
                    _stop(process, grace)
                    return None
                time.sleep(_POLL_SECONDS)
        except BaseException:
            _signal_group(process.pid, signal.SIGKILL)
            raise
    return process.returncode


def exit_code(return_code: int) -> int:
    """A program's return code as a shell reports it: 128 + N after the signal N."""
    return 128 - return_code if return_code < 0 else return_code


def _stop(process: subprocess.Popen[bytes], grace: float) -> None:
    _signal_group(process.pid, signal.SIGTERM)
    deadline = time.monotonic() + grace
    while process.poll() is None or _signal_group(process.pid, 0):
        if time.monotonic() >= deadline:
            _signal_group(process.pid, signal.SIGKILL)
            return
        time.sleep(_POLL_SECONDS)


def _signal_group(group: int, number: int) -> bool:
    """Returns whether any process was there to get it."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
        return True
    return False


@contextmanager
def _passing_signals() -> Iterator[Callable[[int], None]]:
    """Gives a function that names the process group. Signals that come before then wait for it."""
    group: int | None = None
    early: list[int] = []

    def pass_on(number: int, _: object = None) -> None:
        if group is None:
            early.append(number)
        elif number == signal.SIGTSTP:  # without us the lease runs out, so the program must not go on alone
            _signal_group(group, signal.SIGSTOP)
            os.kill(os.getpid(), signal.SIGSTOP)
            _signal_group(group, signal.SIGCONT)
        else:
            _signal_group(group, number)

    def pass_to(started: int) -> None:
        nonlocal group
        group = started
        for number in early:
            pass_on(number)

    previous = {
        number: signal.signal(number, pass_on)
        for number in (getattr(signal, name) for name in _PASSED_ON)
        if signal.getsignal(number) is not signal.SIG_IGN  # as under nohup
    }
    try:
        yield pass_to
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def _watchdog() -> Iterator[Callable[[int], object]]:
    """Kills the program if this process is killed, since a SIGKILL cannot be passed on.

    A shell waits on a pipe from this process, and kills the program's group if the pipe closes without a last line.
    """
    command = ["/bin/sh", "-c", 'read group && { read ended || kill -s KILL -- "-$group"; }']
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, bufsize=0, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    ) as shell:
        pipe = shell.stdin
        assert pipe is not None
        yield lambda group: pipe.write(b"%d\n" % group)
        shell.communicate(b"\n")
