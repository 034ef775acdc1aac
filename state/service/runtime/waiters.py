"""The requests that are waiting on this instance: how many may, for how long, and what ends their waits early."""

from __future__ import annotations

import asyncio
import contextvars
import math
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager

from state.model import times
from state.ports import Clock
from state.service.commit.watches import Subject, Watch
from taskstate.protocol.errors import StateError

Recheck = Callable[[], Awaitable[object]]
"""Raises if the request may no longer be answered, as when its token has been revoked."""


class Waiter:
    """One request's wait for a change."""

    def __init__(self, clock: Clock, watch: Watch, seconds: float, recheck: Recheck) -> None:
        self.recheck = recheck
        self.watch = watch
        self.seconds = seconds
        self.turned_away = False
        """The instance has no room for the wait, or is stopping. The caller should pause before it asks again."""
        self.shortened = False
        """The caller asked for a longer wait than the instance allows. It may ask again at once."""
        self.may_be_abandoned = False
        """The instance would not be told if the caller left."""
        self._clock = clock
        self._ends = clock.monotonic() + seconds * times.SECOND

    @property
    def left(self) -> float:
        """How many milliseconds the wait may still last."""
        return 0 if self.turned_away else max(0, self._ends - self._clock.monotonic())

    async def look_again(self, at: int | None = None) -> bool:
        """Waits until a subject may have changed, or until the instant `at`. Returns False when it is time to answer.

        The call during which the wait ends still returns True, so that the answer comes from one last look.
        """
        if not (left := self.left):
            return False
        await self.watch.changed(left if at is None else min(left, at - self._clock.now()))
        await self.recheck()
        return True


class Waiters:
    def __init__(self, most: int, clock: Clock, longest_seconds: float = math.inf) -> None:
        """`longest_seconds` is for a host that never says when a caller has left."""
        self._most = most
        self._longest_seconds = longest_seconds
        self._clock = clock
        self._waiting: dict[Waiter, None] = {}
        self._rechecking: asyncio.Task[None] | None = None

    def __len__(self) -> int:
        return len(self._waiting)

    @contextmanager
    def waiter(self, seconds: float, subjects: Iterable[Subject], recheck: Recheck) -> Iterator[Waiter]:
        """Registers a wait.

        Enter it before the first look, so that no change is missed between the look and the wait.
        """
        watch = Watch(self._clock, subjects)
        waiter = Waiter(self._clock, watch, min(seconds, self._longest_seconds), recheck)
        waiter.shortened, waiter.may_be_abandoned = waiter.seconds < seconds, self._longest_seconds != math.inf
        if not seconds or len(self._waiting) >= self._most:
            waiter.turned_away = bool(seconds)
            yield waiter
            return
        self._waiting[waiter] = None
        if self._rechecking is None:
            self._rechecking = asyncio.create_task(self._keep_rechecking(), context=contextvars.Context())
        try:
            with watch:
                yield waiter
        finally:
            del self._waiting[waiter]
            if not self._waiting:
                self._rechecking.cancel()
                self._rechecking = None

    def stop(self) -> None:
        """Answers every waiter now, and takes no more."""
        self._most = 0
        for waiter in self._waiting:
            waiter.turned_away = True
            waiter.watch.wake()

    async def _keep_rechecking(self) -> None:
        while True:
            await self._clock.sleep(times.SECOND)
            for waiter in list(self._waiting):
                try:
                    await waiter.recheck()
                except StateError:
                    waiter.watch.wake()
