"""When a thread's task has a deadline.

A finished thread's task is completed, a deleted thread's is closed, and any other's is open.

A run holds its thread when it begins, and again at each heartbeat. That cancels any deadline in good time, also one
that another process has set meanwhile. The time counts only once the run has ended.
"""

from __future__ import annotations

import math
from contextlib import suppress
from datetime import timedelta
from functools import partial

from taskstate import (
    AsyncStateClient,
    InvalidRequest,
    NoMoreAttempts,
    NotFound,
    PreconditionFailed,
    Seconds,
    TaskCanceled,
    TaskClosed,
    TaskCompleted,
    TaskInfo,
)
from taskstate.integrations.langgraph.thread import Thread
from taskstate.protocol.coordination import ATTEMPT_LEASE_SECONDS
from taskstate.protocol.limits import NEVER

_HEARTBEATS_PER_PERIOD = 3
_ENDED = (TaskCompleted, TaskCanceled, NoMoreAttempts)


class Expiry:
    def __init__(self, client: AsyncStateClient, finished_after: Seconds | None, paused_after: Seconds | None) -> None:
        self._client = client
        self._finished_after = _whole_seconds(finished_after)
        self._paused_after = _whole_seconds(paused_after)
        self.is_on = bool(self._finished_after or self._paused_after)
        shortest = min(filter(None, (self._finished_after, self._paused_after, ATTEMPT_LEASE_SECONDS)))
        self.heartbeat_seconds = shortest / _HEARTBEATS_PER_PERIOD

    async def hold(self, thread: Thread) -> None:
        """Opens the thread's task, even a deleted thread's, and counts the time for a paused thread from now."""
        if self._paused_after is None:
            await self._client.reopen_task(thread.task.id)
        else:
            await self._count_pause(thread, self._paused_after, ATTEMPT_LEASE_SECONDS, reopen=True)

    async def renew(self, thread: Thread, lease: int = ATTEMPT_LEASE_SECONDS) -> None:
        """As `hold`, but a thread that has been deleted stays so."""
        if self._paused_after is None:
            await self.cancel(thread)
            return
        count = partial(self._count_pause, thread, self._paused_after, lease, reopen=False)
        try:
            await count()
        except _ENDED:
            await self.cancel(thread)
            with suppress(*_ENDED):
                await count()

    async def cancel(self, thread: Thread) -> None:
        """Stops either time from counting, whichever saver began it. A thread that has been deleted stays so."""
        with suppress(NotFound):
            while _is_counting(task := await self._client.get_task(thread.task.id)):
                with suppress(PreconditionFailed):
                    await self._client.reopen_task(thread.task.id, if_version=task.version)
                    return

    async def delete(self, thread: Thread) -> None:
        """Closes the thread's task. A removed task would soon take writes again, and a closed one refuses them."""
        with suppress(TaskClosed):
            await self._client.report_task(thread.task.id, "canceled", cleanup_after={"canceled": 0}, reopen=True)

    async def release(self, thread: Thread) -> None:
        """Counts the time for a finished thread or for a paused one. One that may be either gets the longer."""
        if not self.is_on:
            return
        if (finished := await thread.has_finished()) is not False:
            periods = [self._finished_after] if finished else [self._finished_after, self._paused_after]
            longest = NEVER if None in periods else max(filter(None, periods))
            with suppress(TaskClosed):
                await self._client.complete_task(thread.task.id, cleanup_after=longest)
            if await thread.has_finished() is finished:  # another run may have begun and paused since the first look
                return
        await self.renew(thread, lease=1)  # the time counts from the lease's end

    async def _count_pause(self, thread: Thread, seconds: int, lease: int, *, reopen: bool) -> None:
        """Begins an attempt that is never renewed. The app fails its task once the thread has been idle that long."""
        await self._client.begin_attempt(
            thread.task.id,
            lease=min(seconds, lease),
            fail_stale_after=seconds,
            cleanup_after={"failed": 0},
            worker="langgraph",
            reopen=reopen,
        )


def _is_counting(task: TaskInfo) -> bool:
    return task.cleanup.status in ("none", "scheduled") if task.status.completed else bool(task.lease_expires_at)


def _whole_seconds(duration: Seconds | None) -> int | None:
    if duration is None:
        return None
    with suppress(TypeError):
        seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
        if not isinstance(seconds, bool) and 0 < seconds < math.inf:
            return math.ceil(seconds)
    raise InvalidRequest("expire_after and expire_paused_after are durations above 0, or None for never.")
