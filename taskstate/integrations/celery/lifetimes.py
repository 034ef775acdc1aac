"""How long results and state are kept, from Celery's settings. Each is in seconds, or `NEVER`."""

from __future__ import annotations

import math
import time
from datetime import datetime, timedelta

from celery import Celery, states

from taskstate.protocol.limits import NEVER

QUEUED_SECONDS = 30 * 24 * 3600
"""How long data waits for a message that is due, before that counts as lost. It may be longer than results are kept."""


def as_ttl(expires: float | timedelta | None) -> int:
    """To Celery, both None and 0 mean never."""
    return math.ceil(expires.total_seconds() if isinstance(expires, timedelta) else expires or 0) or NEVER


def result_ttl(app: Celery, state: str) -> int:
    own = app.conf.result_failure_expires if state == states.FAILURE else None
    return as_ttl(app.conf.result_expires if own is None else own)


def part_ttl(app: Celery, state: str) -> int:
    """For the result of a chord's part, which `result_chord_expires` may lengthen."""
    ttl, expires = result_ttl(app, state), app.conf.result_chord_expires
    return ttl if expires is None else longest(ttl, as_ttl(expires))


def queued_ttl(due: float | datetime | None) -> int:
    """For what a retry needs, which is due after a countdown, at a time, or now."""
    seconds = due.timestamp() - time.time() if isinstance(due, datetime) else due or 0
    return QUEUED_SECONDS + max(0, math.ceil(seconds))


def longest(*ttls: int) -> int:
    return NEVER if NEVER in ttls else max(ttls)
