"""One invocation of a trigger: its time limit, and what it has learnt about unreachable stores."""

from __future__ import annotations

import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from state import telemetry
from state.ports import Clock
from taskstate.protocol.errors import StateError


class Run:
    def __init__(self, clock: Clock, time_allowed: int) -> None:
        self._clock = clock
        self._ends = clock.monotonic() + time_allowed
        self.unreachable: dict[str, str] = {}
        """The reason for each unreachable store, by its name. A run waits for a store once, not once for each task."""
        self.failures = 0

    @property
    def out_of_time(self) -> bool:
        return self._clock.monotonic() >= self._ends

    def failed(self, what: str, error: Exception, **where: object) -> str:
        """Records a failure that must not stop the rest of the run, and returns its reason."""
        self.failures += 1
        expected = isinstance(error, StateError)
        reason = error.detail if isinstance(error, StateError) else f"unexpected {type(error).__name__}"
        telemetry.failures.add(1, {"work": what})
        telemetry.log(logging.ERROR, f"{what}_failed", cause=None if expected else error, reason=reason, **where)
        return reason


@contextmanager
def traced(trigger: str, *, background: bool) -> Iterator[None]:
    work = telemetry.Work(secrets.token_hex(8), background=background)
    reset = telemetry.current_work.set(work)
    try:
        with telemetry.tracer.start_as_current_span(trigger) as span:
            yield
            span.set_attribute("taskstate.request_units", work.request_units)
    finally:
        telemetry.request_units.record(work.request_units, {"operation": trigger})
        telemetry.current_work.reset(reset)
