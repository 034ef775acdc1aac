"""One attempt of a task, as its worker sees it: heartbeats, progress, and whether it has been stopped."""

from __future__ import annotations

import math
import os
import time
from copy import copy
from dataclasses import replace
from numbers import Real
from typing import Any

from taskstate.client.arguments import given
from taskstate.client.http.session import Session
from taskstate.client.runtime.background import Repeater
from taskstate.client.runtime.stopwatch import Stopwatch
from taskstate.client.steps.known import KnownSteps
from taskstate.client.tasks.leases import RENEWALS_PER_LEASE, RETRY_SECONDS, impatient, logger, with_headers
from taskstate.protocol.coordination import ATTEMPT, ATTEMPT_LEASE_SECONDS, MESSAGE_LENGTH
from taskstate.protocol.errors import (
    OUTAGES,
    InvalidRequest,
    StateError,
    Superseded,
    TaskCanceled,
)

_SHORTEST_PAUSE = 1.0
"""The least time between the extra heartbeats that `progress` or `canceled` asks for."""
_BURST = 5
"""How many reports of progress are sent at once, before the later ones are spaced out."""


def as_message(text: str) -> str:
    """The text as the app takes it for progress or a failure: cut to its limit, and valid UTF-8."""
    return text[:MESSAGE_LENGTH].encode(errors="replace").decode()


class Attempt:
    def __init__(
        self,
        session: Session,
        task_path: str,
        number: int | None,
        lease: float | None = None,
        incarnation: int | None = None,
    ) -> None:
        """Only the process that began the attempt knows its `lease`, and keeps it.

        With no `number`, or with 0, it is the attempt that the token is bound to, if any.
        """
        self.number = number
        self.incarnation = incarnation
        self.stopped_by: Superseded | TaskCanceled | None = None
        self.began_in = os.getpid() if lease else None
        """The process that began the attempt."""
        self.steps: dict[str, KnownSteps] = {}
        """What that process knows of the task's steps, by store."""
        self._unbound = session
        self._path = task_path
        self._lease = lease
        self._repeater: tuple[int, Repeater] | None = None
        self._progress: dict[str, Any] = {}
        self._check_wanted = False
        self._next_check = -math.inf
        self._since_sent = Stopwatch() if lease else None
        self._failed = False
        self._burst_from = -math.inf

    def __reduce__(self) -> tuple[Any, ...]:
        return Attempt, (self._unbound, self._path, self.number, None, self.incarnation)

    @property
    def session(self) -> Session:
        return self.bound(self._unbound)

    def bound(self, session: Session) -> Session:
        """A copy of the session whose requests are this attempt's."""
        headers = {ATTEMPT: str(self.number)} if self.number else {}
        return replace(with_headers(session, headers), on_error=self.notice)

    def notice(self, error: StateError) -> None:
        if isinstance(error, Superseded | TaskCanceled):
            self.stopped_by = copy(error)

    def raise_if_stopped(self) -> None:
        if self.stopped_by is not None:
            raise copy(self.stopped_by)

    def keep_alive(self) -> None:
        self._repeater = os.getpid(), self._unbound.runtime.repeater(self._step)
        self._repeater[1].start()

    async def finish(self) -> None:
        """Ends the heartbeats, after one for progress that is still unsent."""
        self._lease, self._check_wanted = None, False
        if (repeater := self._own_repeater()) is not None:
            await repeater.stop()
            self._repeater = None
        if self._progress and self.stopped_by is None:
            await self._send_quietly()

    async def report_progress(self, fraction: float | None, message: str | None) -> None:
        # A sum of shares may miss 0 or 1 by a rounding error.
        if fraction is not None and not (isinstance(fraction, Real) and -1e-9 <= float(fraction) <= 1 + 1e-9):
            raise InvalidRequest(f"Progress is a fraction from 0 to 1, not {fraction!r}.")
        if message is not None and not isinstance(message, str):
            raise InvalidRequest(f"A progress message is text, not {type(message).__name__}.")
        self.raise_if_stopped()
        earlier = self._progress.get("progress")
        self._progress = given(
            progress=earlier if fraction is None else min(max(float(fraction), 0.0), 1.0),
            message=message and as_message(message),
        )
        now = time.monotonic()
        self._burst_from = max(self._burst_from, now - _BURST * _SHORTEST_PAUSE)
        if self._burst_from + _SHORTEST_PAUSE > now:
            self._wake()
            return
        self._burst_from += _SHORTEST_PAUSE
        try:
            await self._send()
        except OUTAGES:  # no reason to fail the work; a heartbeat carries it later
            self._wake()

    def check_soon(self) -> None:
        """Sends a heartbeat soon, so that a loop which asks whether to stop need not wait for the regular one."""
        if self.stopped_by is None and (now := time.monotonic()) >= self._next_check:
            self._check_wanted, self._next_check = True, now + _SHORTEST_PAUSE
            self._wake()

    def _own_repeater(self) -> Repeater | None:
        return self._repeater[1] if self._repeater is not None and self._repeater[0] == os.getpid() else None

    def _wake(self) -> None:
        if (repeater := self._own_repeater()) is None or not repeater.wake():
            self._lease = None  # in a forked child, the lease is the parent's to keep
            self.keep_alive()

    async def _step(self) -> float | None:
        if self._due_in() == 0:
            await self._send_quietly()
        return self._due_in()

    def _due_in(self) -> float | None:
        """The seconds until the next heartbeat, or None if there is to be none."""
        if (pause := self._pause()) is None:
            return None
        return 0 if self._since_sent is None else max(0.0, pause - self._since_sent.seconds)

    def _pause(self) -> float | None:
        """The seconds from the last heartbeat to the next, or None if there is to be none."""
        if self.stopped_by is not None:
            return None
        pauses = [self._lease / RENEWALS_PER_LEASE] if self._lease else []
        if self._lease and self._failed:
            pauses.append(RETRY_SECONDS)
        if self._check_wanted or (self._progress and (self._lease or not self._failed)):
            pauses.append(_SHORTEST_PAUSE)
        return min(pauses, default=None)

    async def _send_quietly(self) -> None:
        was_failing = self._failed
        try:
            await self._send()
        except Exception as error:
            if self.stopped_by is None and not was_failing:
                logger.warning("A heartbeat failed: %s", error)

    async def _send(self) -> None:
        body, self._since_sent, self._check_wanted = self._progress, Stopwatch(), False
        session = impatient(self.session, self._lease or ATTEMPT_LEASE_SECONDS)
        try:
            await session.call("POST", f"{self._path}/heartbeat", json=body, repeatable=True)
        except Exception:
            self._failed = True
            raise
        self._failed = False
        if self._progress is body:
            self._progress = {}
