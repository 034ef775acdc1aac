"""A thread for calls that wait for the disk.

A `ThreadPoolExecutor` takes several locks for each call, and every one of them can hand the interpreter to and fro.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from queue import SimpleQueue


class WorkerThread:
    def __init__(self, name: str) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], object], asyncio.Future[None]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)

    def run(self, call: Callable[[], object]) -> asyncio.Future[None]:
        if self._thread.ident is None:
            self._thread.start()
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._calls.put((call, done))
        return done

    def close(self) -> None:
        """Returns once the calls made so far have ended."""
        if self._thread.is_alive():
            self._calls.put(None)
            self._thread.join()

    def _serve(self) -> None:
        for call, done in iter(self._calls.get, None):
            try:
                call()
            except Exception as error:
                done.get_loop().call_soon_threadsafe(_settle, done, error)
            else:
                done.get_loop().call_soon_threadsafe(_settle, done, None)


def _settle(done: asyncio.Future[None], error: Exception | None) -> None:
    if not done.cancelled():
        done.set_result(None) if error is None else done.set_exception(error)
