"""Logs, spans and metrics. The OpenTelemetry API does nothing until the host installs a provider."""

from __future__ import annotations

import asyncio
import json
import logging
from contextvars import ContextVar
from datetime import datetime

from msgspec import Struct
from opentelemetry import context, metrics, trace

logger = logging.getLogger("taskstate")
audit_logger = logger.getChild("audit")
audit_logger.setLevel(logging.INFO)
tracer = trace.get_tracer("taskstate")

_meter = metrics.get_meter("taskstate")
request_duration = _meter.create_histogram("taskstate.request.duration", "s", "Time to answer a request")
request_units = _meter.create_histogram("taskstate.request_units", "{RU}", "Cosmos charge of a request or a trigger")
cleanup_lag = _meter.create_histogram("taskstate.cleanup.lag", "s", "From a task's deadline until its state is gone")
sweep_items = _meter.create_counter("taskstate.sweep.items", "{item}", "Items that the sweep took on")
sweep_backlog = _meter.create_gauge("taskstate.sweep.backlog", "s", "Age of the oldest item seen due by the last sweep")
failures = _meter.create_counter("taskstate.failures", "{failure}", "Background work that failed and will be retried")

_FLUSH_SECONDS = 5


class Work(Struct, gc=False):
    """One request or one run of a trigger."""

    id: str
    request_units: float = 0.0
    background: bool = False
    """Nobody waits for it, so it gives way to callers."""


current_work: ContextVar[Work | None] = ContextVar("current_work", default=None)


def charge(units: float) -> None:
    if (work := current_work.get()) is not None:
        work.request_units += units


def in_background() -> bool:
    return (work := current_work.get()) is not None and work.background


def log(level: int, event: str, *, cause: BaseException | None = None, **fields: object) -> None:
    """One line of JSON, so that a caller's text cannot pass for a line or a field of its own."""
    if logger.isEnabledFor(level):
        work = current_work.get()
        line = {"event": event, "requestId": work.id if work else None, **fields}
        logger.log(level, json.dumps(line, default=str), exc_info=cause)


def audit(action: str, at: datetime, **fields: object) -> None:
    """One line of the audit log. It is written outside the request's trace, so that no sampler of traces drops it."""
    work = current_work.get()
    time, request_id = at.isoformat(timespec="milliseconds").replace("+00:00", "Z"), work.id if work else None
    line = {"event": "audit", "time": time, "action": action, **fields, "requestId": request_id}
    traced = context.attach(context.Context())
    try:
        audit_logger.info(json.dumps(line))
    finally:
        context.detach(traced)


async def flush_metrics() -> None:
    """Exports the metrics now. An exporter that fails or hangs is logged, and does not fail the caller's work."""
    # Only the SDK's provider has this method, and it blocks.
    if (flush := getattr(metrics.get_meter_provider(), "force_flush", None)) is None:
        return
    try:
        async with asyncio.timeout(_FLUSH_SECONDS):
            await asyncio.to_thread(flush, _FLUSH_SECONDS * 1000)
    except Exception as error:
        log(logging.WARNING, "metrics_not_flushed", reason=type(error).__name__)
