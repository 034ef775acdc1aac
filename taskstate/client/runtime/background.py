"""Work that goes on beside the caller's, such as heartbeats: on a thread for the blocking client, else as a task."""

from __future__ import annotations

import contextvars
import queue
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from taskstate.client.runtime import lazy_asyncio as asyncio

THREAD_NAME = "taskstate-lease"

Step = Callable[[], Coroutine[Any, Any, float | None]]
"""Returns the seconds until it is to run again, or None to end."""


def in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


class Repeater(Protocol):
    """It is made first and started afterwards, so that an interrupt in between never leaves one that nobody holds."""

    def start(self) -> None: ...

    def wake(self) -> bool:
        """Runs the step now. Returns False if the repeater has ended."""

    async def stop(self) -> None:
        """May be called again, and before `start`."""


class ThreadRepeater:
    """A daemon, so that it never keeps a process alive. A forked child has no such thread, and must not use this."""

    def __init__(self, step: Callable[[], float | None]) -> None:
        # An Event has a lock of its own, which an interrupt can leave held.
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._stopped = False
        run = partial(contextvars.copy_context().run, self._run, step)  # so that its requests are in the caller's trace
        self._thread = threading.Thread(target=run, name=THREAD_NAME, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> bool:
        if self._wakeups.empty():
            self._wakeups.put(None)
        return self._thread.is_alive()

    async def stop(self) -> None:
        """A request that is under way ends by itself."""
        self._stopped = True
        self._wakeups.put(None)

    def _run(self, step: Callable[[], float | None]) -> None:
        while not self._stopped and (seconds := step()) is not None:
            with suppress(queue.Empty):
                self._wakeups.get(timeout=seconds)


class TaskRepeater:
    def __init__(self, step: Step) -> None:
        self._step = step
        self._woken = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._task = asyncio.create_task(self._run())

    def wake(self) -> bool:
        if self._task is None or self._task.done():
            return False
        self._task.get_loop().call_soon_threadsafe(self._woken.set)
        return True

    async def stop(self) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _run(self) -> None:
        while (seconds := await self._step()) is not None:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._woken.wait()
            self._woken.clear()
