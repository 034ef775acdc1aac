"""Queues an instance's writers of the same keys."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Collection
from typing import TypeVar

T = TypeVar("T")

_LONGEST_WAIT_SECONDS = 20


class KeyQueue:
    """Queues this instance's writers of a key, so that they do not waste storage calls on conflicts with each other.

    Safety never rests on the queue, because every commit is conditional. So a writer that has waited long goes ahead.
    """

    def __init__(self) -> None:
        self._last: dict[str, list[asyncio.Future[None]]] = {}
        """For each key, the futures that its last queued writer resolves when it is done."""

    async def run(self, keys: Collection[str], work: Callable[[], Awaitable[T]]) -> T:
        # A writer joins the queues of all its keys in one step, so all writers have one order and cannot deadlock.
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
            for waiting in behind:
                waiting.set_result(None)
            for key in keys:
                if self._last.get(key) is behind:
                    del self._last[key]
