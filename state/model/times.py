"""The durations that the promises rest on. All times are whole milliseconds; instants count from 1970, UTC."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

CLOCK_SKEW = 5 * SECOND
"""How far apart two instances' clocks may be."""
TASK_MEMORY = SECOND
"""How long an instance may act on a task's record without reading it again."""
PROMPT_WRITE = SECOND
"""A write to a task that takes longer than this reads the task again, in case it was removed meanwhile."""
STORAGE_DELAY = 90 * SECOND
"""A storage request lands within this long of being sent, or never."""
IN_FLIGHT = 2 * MINUTE
"""By this long after a write began, on any instance's clock, it has landed or never will.

Tombstones and the last cleanup pass wait for it.
"""
COMMIT_WINDOW = IN_FLIGHT - STORAGE_DELAY - CLOCK_SKEW - TASK_MEMORY
"""No commit is sent later than this after its write began."""
REOPEN_DELAY = TASK_MEMORY + CLOCK_SKEW
"""By this long after a close, no instance remembers the task as open."""
TASK_RETENTION = 30 * DAY
"""How long a closed task is remembered."""
ACTIVITY_INTERVAL = MINUTE
"""Writes to a task's state are noted in its record at most this often."""

RECEIPT_RETENTION = DAY
"""How long the receipt for a caller's own idempotency key is kept."""
WRITE_ID_RETENTION = 10 * MINUTE
"""How long a record remembers a writer. It is well over the client's timeout, after which a write is sent again."""
RESEND_RETENTION = WRITE_ID_RETENTION
"""How long a task remembers a request, and how long the receipt of a removal's step or of a made-up key is kept."""
OLDEST_RESEND = RESEND_RETENTION - IN_FLIGHT
"""A resend of this age may find its first send forgotten. The margin is for skew, and for the resend's own way."""

BLOB_WRITE = 2 * MINUTE
"""The longest that the app spends writing one blob."""
STAGING = BLOB_WRITE + IN_FLIGHT
"""How long a blob that the app writes itself may stay pending."""
UPLOAD_OVERRUN = HOUR
"""A request that began while an upload URL was valid may still land this long after its end."""
UPLOAD_COMPLETION = 5 * MINUTE
"""How long after its URL's end an upload may be completed, at most."""
COPY_STEP = 20 * SECOND
"""After a request has worked on a copy for this long, it starts no further block."""
COPY_PENDING = 10 * MINUTE
"""How long a copy stays open after a request for it began."""
STRAY_RETENTION = 7 * DAY
"""How long a blob that no record named is kept, in case it is the records that are wrong."""
DOWNLOAD_URL = 15 * MINUTE

REVOCATION_MEMORY = 30 * SECOND
"""How long an instance may accept a token without looking again whether it has been revoked."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@lru_cache(256)  # the entries of one response often share their times
def to_datetime(instant: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=instant)


def from_datetime(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(milliseconds=1)


def duration(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * SECOND)


def backoff(failures: int) -> int:
    """How long background work waits after failing this many times in a row."""
    return min(HOUR, 10 * SECOND << min(failures, 10))
