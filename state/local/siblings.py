"""A server's further processes. Each is an instance of its own, with a listener on the same port."""

from __future__ import annotations

import asyncio
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from taskstate.protocol.errors import StateError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class FirstProcess:
    """As a sibling sees it."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe

    def tell_ready(self) -> None:
        _notify(self._pipe)

    def stopping(self) -> asyncio.Future[None]:
        """It is done also when the first process was killed, so no sibling outlives that."""
        return _readable(self._pipe.fileno())


class Siblings:
    def __init__(self) -> None:
        self.endings: list[asyncio.Future[None]] = []
        self._processes: list[BaseProcess] = []
        self._pipes: list[Connection] = []

    def start(self, serve: Callable[[FirstProcess], None]) -> asyncio.Future[None]:
        """The result is done once the new process is ready, or has ended."""
        context = multiprocessing.get_context("spawn")  # a fork would copy this process's SQLite connections
        ours, theirs = context.Pipe()
        with theirs:
            process = context.Process(target=serve, args=(FirstProcess(theirs),))
            with _spawning():
                process.start()
        self._processes.append(process)
        self._pipes.append(ours)
        self.endings.append(_readable(process.sentinel))
        return _readable(ours.fileno())

    def stop(self) -> None:
        for pipe in self._pipes:
            _notify(pipe)

    def kill(self) -> None:
        for process in self._processes:
            process.kill()
            process.join()

    def raise_failure(self) -> None:
        for process, ending in zip(self._processes, self.endings, strict=True):
            if ending.done():
                process.join()
                if status := process.exitcode:
                    how = f"signal {-status}" if status < 0 else f"status {status}"
                    raise StateError(f"One of the server's processes ended with {how}, so the others have stopped.")


@contextmanager
def _spawning() -> Iterator[None]:
    """The child begins with the stop signals held back, since it cannot handle them until it has started up."""
    os.environ["PYTHONSAFEPATH"] = "1"  # or it would import from the current folder before Python's own
    resource_tracker.ensure_running()  # starting it lets the signals through again
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _notify(pipe: Connection) -> None:
    with suppress(ConnectionError):
        pipe.send(None)


def _readable(descriptor: int) -> asyncio.Future[None]:
    loop = asyncio.get_running_loop()
    future: asyncio.Future[None] = loop.create_future()

    def ready() -> None:
        loop.remove_reader(descriptor)
        if not future.cancelled():
            future.set_result(None)

    loop.add_reader(descriptor, ready)
    return future
