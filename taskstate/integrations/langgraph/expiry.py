"""When a thread's task has a deadline. A finished thread's task is completed, and any other's is open."""

from __future__ import annotations

import math
from contextlib import suppress
from datetime import timedelta

from taskstate import AsyncStateClient, InvalidRequest, NotFound, Seconds
from taskstate.integrations.langgraph.thread import Record, Thread
from taskstate.protocol.coordination import ATTEMPT_LEASE_SECONDS
from taskstate.protocol.limits import NEVER


class Expiry:
    def __init__(self, client: AsyncStateClient, finished_after: Seconds | None, paused_after: Seconds | None) -> None:
        self._client = client
        self._finished_after = _whole_seconds(finished_after)
        self._paused_after = _whole_seconds(paused_after)
        self.is_on = bool(self._finished_after or self._paused_after)

    async def begin_run(self, thread: Thread, start: Record, *, saves_at_exit: bool) -> None:
        """Ends the thread's old deadline, if the run may call a node before it saves anything.

        Any other run's first write does that. A run that has nothing to do thus leaves the deadline as it was.
        """
        if saves_at_exit or (self._paused_after and not start.finished):
            await self.restart(thread)

    async def hold(self, thread: Thread) -> None:
        """Cancels the deadline of a finished thread, before a checkpoint comes to rest on what it holds."""
        if self.is_on:
            with suppress(NotFound):
                task = await self._client.get_task(thread.task.id)
                if task.status == "running" and bool(task.lease_expires_at) == bool(self._paused_after):
                    return
            await self.restart(thread)

    async def release(self, thread: Thread, latest: Record) -> None:
        """Sets the deadline, if the thread's graph has run to its end."""
        if self.is_on and latest.finished and not latest.namespace:
            await self._client.complete_task(thread.task.id, cleanup_after=self._finished_after or NEVER)

    async def restart(self, thread: Thread) -> None:
        """Opens the thread's task, and counts the time for a paused thread from now."""
        if self._paused_after is None:
            await self._client.reopen_task(thread.task.id)
            return
        # An attempt with no heartbeats: the app fails its task once the writes have stopped for long enough.
        await self._client.begin_attempt(
            thread.task.id,
            lease=min(self._paused_after, ATTEMPT_LEASE_SECONDS),
            fail_stale_after=self._paused_after,
            cleanup_after={"failed": 0},
            worker="langgraph",
            reopen=True,
        )


def _whole_seconds(duration: Seconds | None) -> int | None:
    if duration is None:
        return None
    with suppress(TypeError):
        seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
        if not isinstance(seconds, bool) and 0 < seconds < math.inf:
            return math.ceil(seconds)
    raise InvalidRequest("expire_after and expire_paused_after are durations above 0, or None for never.")
