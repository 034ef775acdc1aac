"""Work that goes on beside the caller's, such as heartbeats: on a thread for the blocking client, else as a task."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Protocol

Step = Callable[[], Coroutine[Any, Any, float | None]]
"""Returns the seconds until it is to run again, or None to end."""


class Repeater(Protocol):
    def wake(self) -> bool:
        """Runs the step now. False if it has ended."""

    async def stop(self) -> None: ...


class ThreadRepeater:
    """A daemon, so that it never keeps a process alive. A forked child has no such thread, and must not use this."""

    def __init__(self, step: Callable[[], float | None]) -> None:
        self._woken = threading.Event()
        self._stopped = False
        self._thread = threading.Thread(target=self._run, args=(step,), name="taskstate-lease", daemon=True)
        self._thread.start()

    def wake(self) -> bool:
        self._woken.set()
        return self._thread.is_alive()

    async def stop(self) -> None:
        """A request that is under way ends by itself."""
        self._stopped = True
        self._woken.set()

    def _run(self, step: Callable[[], float | None]) -> None:
        while not self._stopped and (seconds := step()) is not None:
            self._woken.wait(seconds)
            self._woken.clear()


class TaskRepeater:
    def __init__(self, step: Step) -> None:
        self._woken = asyncio.Event()
        self._task = asyncio.create_task(self._run(step))

    def wake(self) -> bool:
        if alive := not self._task.done():
            self._task.get_loop().call_soon_threadsafe(self._woken.set)
        return alive

    async def stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _run(self, step: Step) -> None:
        while (seconds := await step()) is not None:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._woken.wait()
            self._woken.clear()
