"""Runs another program, passes signals on to it, and can stop it together with its children."""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Self

from taskstate.protocol.errors import InvalidRequest, quoted

SIGNAL_NOTES = """
SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1 and SIGUSR2 are passed on to the program's process group, and Ctrl-Z suspends
it. If the program ends by a signal, or after one of the first four, the rest of its group is stopped before this
command goes on. A child that starts a process group of its own is not reached.

If the signal N ends the program, the exit code is 128 + N. So it is after SIGINT, SIGTERM or SIGHUP before the program
has started.
"""
"""For the help of the commands that use `run_program`."""

_ENDING = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM")
_OTHERS = ("SIGUSR1", "SIGUSR2", "SIGTSTP", "SIGWINCH")
_POLL_SECONDS = 0.05
_FIRST_POLL_SECONDS = 0.001
"""The pauses grow from this, so that a short program's end is seen soon."""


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
    command: Sequence[str],
    environment: Mapping[str, str],
    must_stop: Callable[[], bool],
    grace: float,
    if_killed: Sequence[str] = (),
) -> int | None:
    """The program's return code, negative for a signal, or None if `must_stop` ended it.

    It gets a session of its own, so that one signal reaches all its children, and a terminal's reaches it only once.
    If this process is killed, the program is killed too, and then the command `if_killed` runs in its environment.
    """
    with (
        _Relay() as relay,
        _watchdog(if_killed, environment) as enlist,
        subprocess.Popen(command, env=environment, start_new_session=True, preexec_fn=enlist) as process,
    ):
        try:
            relay.pass_to(process.pid)
            pause = _FIRST_POLL_SECONDS
            while process.poll() is None:
                if must_stop():
                    _stop(process, grace)
                    return None
                time.sleep(pause)
                pause = min(1.5 * pause, _POLL_SECONDS)
            # A child can outlive the signal that ended the program: a shell's background jobs ignore Ctrl-C.
            if process.returncode < 0 or relay.asked_to_end:
                _stop(process, grace)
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


class _Relay:
    """Passes this process's signals on to a process group. Those that come before the group exists wait for it."""

    def __init__(self) -> None:
        self.asked_to_end = False
        self._group: int | None = None
        self._early: list[int] = []
        self._restore = ExitStack()

    def __enter__(self) -> Self:
        for number in (getattr(signal, name) for name in (*_ENDING, *_OTHERS)):
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                self._restore.callback(signal.signal, number, signal.signal(number, self._pass_on))
        return self

    def __exit__(self, *_: object) -> None:
        self._restore.close()

    def pass_to(self, group: int) -> None:
        self._group = group
        for number in self._early:
            self._pass_on(number)

    def _pass_on(self, number: int, _: object = None) -> None:
        self.asked_to_end |= signal.Signals(number).name in _ENDING
        if self._group is None:
            self._early.append(number)
        elif number == signal.SIGTSTP:  # without us the lease runs out, so the program must not go on alone
            _signal_group(self._group, signal.SIGSTOP)
            os.kill(os.getpid(), signal.SIGSTOP)
            _signal_group(self._group, signal.SIGCONT)
        else:
            _signal_group(self._group, number)


@contextmanager
def _watchdog(if_killed: Sequence[str], environment: Mapping[str, str]) -> Iterator[Callable[[], object]]:
    """Kills the program if this process is killed, since a SIGKILL cannot be passed on.

    A shell reads the program's group from a pipe. If the pipe closes without a second line, the shell kills that group
    and runs `if_killed`. The forked child writes the first line itself, by the function given here, before it becomes
    the program. So there is no moment at which the program runs and the shell does not know of it.
    """
    script = 'read group && { read ended || { kill -s KILL -- "-$group"; exec "$@"; }; }'
    command, quiet = ["/bin/sh", "-c", script, "watchdog", *if_killed], subprocess.DEVNULL
    with subprocess.Popen(
        command, env=environment, bufsize=0, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    ) as shell:
        assert shell.stdin is not None
        pipe = shell.stdin.fileno()
        yield lambda: os.write(pipe, b"%d\n" % os.getpid())
        shell.communicate(b"\n")
