"""Lets the processes of one server take turns at writing to a database.

SQLite's own lock cannot be waited for, only tried again, and so a busy process would starve the others. Safety rests
on that lock and never on this one, so a process that has waited long simply goes ahead.
"""

from __future__ import annotations

import asyncio
import fcntl
import os
from contextlib import suppress
from pathlib import Path

from state.adapters.embedded.worker_thread import WorkerThread

_LONGEST_WAIT_SECONDS = 1


class WriteLock:
    def __init__(self, lock_file: Path) -> None:
        self._lock_file = lock_file
        self._thread = WorkerThread("sqlite-write-lock")
        self._held: int | None = None
        self._given_up: asyncio.Future[None] | None = None
        """The last wait that took too long. While it lasts, the turn's holder is stuck."""

    async def acquire(self) -> None:
        if self._given_up is not None and not self._given_up.done():
            return
        with suppress(OSError):  # a TimeoutError is one
            descriptor = os.open(self._lock_file, os.O_RDWR | os.O_CREAT, 0o600)
            try:
                await self._lock(descriptor)
            except BaseException:
                self._given_up = self._thread.run(lambda: os.close(descriptor))  # the wait cannot be interrupted
                raise
            self._held = descriptor

    def release(self) -> None:
        """From any thread, and whether the turn is held or not."""
        held, self._held = self._held, None
        if held is not None:
            os.close(held)

    async def _lock(self, descriptor: int) -> None:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            async with asyncio.timeout(_LONGEST_WAIT_SECONDS):
                await self._thread.run(lambda: fcntl.flock(descriptor, fcntl.LOCK_EX))
