"""Lets the processes of one server take turns at writing to their data folder.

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


class Turns:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._thread = WorkerThread("sqlite-turn")
        self._held: int | None = None

    async def take(self) -> None:
        with suppress(OSError):  # a TimeoutError is one
            descriptor = os.open(self._folder, os.O_RDONLY)
            try:
                await self._lock(descriptor)
            except BaseException:
                self._thread.run(lambda: os.close(descriptor))  # after the wait, which cannot be interrupted
                raise
            self._held = descriptor

    def end(self) -> None:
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
