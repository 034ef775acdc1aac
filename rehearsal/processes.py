"""Child processes that listen on loopback, and are always ended by their own handle."""

from __future__ import annotations

import re
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

ROOT = Path(__file__).parents[1]


class Failed(Exception):
    """A part of the rehearsal could not be installed or started, or has ended."""


class Listener(subprocess.Popen[bytes]):
    url: str
    log: Path

    def require_running(self) -> None:
        if self.poll() is not None:
            raise Failed(f"The process behind {self.log.name} ended with {self.returncode}:\n{self.log.read_text()}")


def eventually(probe: Callable[[], T | None], what: str, seconds: float = 120, every: float = 0.02) -> T:
    """Waits for another process. The limit is there to end a hang, and says nothing about speed."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise Failed(f"Gave up waiting for {what}.")
        time.sleep(every)
    return result


@contextmanager
def listening(command: Sequence[str | Path], log: Path, **options: Any) -> Iterator[Listener]:
    """Starts a server that prints its loopback URL, and gives the process with that as `url`."""
    options.setdefault("stdin", subprocess.DEVNULL)
    with log.open("wb") as output:
        process = Listener(command, stdout=output, stderr=output, **options)
    process.log = log

    def announced() -> re.Match[str] | None:
        process.require_running()
        return re.search(r"((?:https?|tcp)://127\.0\.0\.1:[1-9]\d*)\s", log.read_text())

    with process:
        try:
            process.url = eventually(announced, f"{command} to listen")[1]
            yield process
        finally:
            if process.stdin is not None:
                process.stdin.close()
            process.terminate()
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()


def dependent(command: Sequence[str | Path], log: Path, **options: Any) -> AbstractContextManager[Listener]:
    """Starts a server that ends when its input closes, so that it ends with this process even after a `kill -9`.

    It has a session of its own, so that Ctrl-C reaches only this process, which then ends its servers in order.
    """
    return listening(command, log, stdin=subprocess.PIPE, start_new_session=True, **options)
