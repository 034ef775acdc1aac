"""Queues an instance's writers of the same keys."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Collection
from typing import TypeVar

T = TypeVar("T")

_LONGEST_WAIT_SECONDS = 20


class KeyQueue:
    """Lines up this instance's writers of a key, so that they do not spend storage calls on beating each other.

    Safety never rests on it: every commit is conditional. So a writer that has waited long simply goes ahead.
    """

    def __init__(self) -> None:
        self._last: dict[str, list[asyncio.Future[None]]] = {}
        """For each key, those who wait for its last writer."""

    async def run(self, keys: Collection[str], work: Callable[[], Awaitable[T]]) -> T:
        # Joining every key's line in one step gives all writers one order, and so no deadlock.
        ahead: list[asyncio.Future[None]] = []
        behind: list[asyncio.Future[None]] = []
        for key in keys:
            if self._last.get(key, behind) is not behind:
                ahead.append(asyncio.get_running_loop().create_future())
                self._last[key].append(ahead[-1])
            self._last[key] = behind
        try:
            if ahead:
                await asyncio.wait(ahead, timeout=_LONGEST_WAIT_SECONDS)
            return await work()
        finally:
            for turn in behind:
                turn.set_result(None)
            for key in keys:
                if self._last.get(key) is behind:
                    del self._last[key]
