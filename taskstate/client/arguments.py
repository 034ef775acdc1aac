"""The options that methods share, as the API takes them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from taskstate.client.encoding import from_json as from_json
from taskstate.client.encoding import plain_scalar
from taskstate.client.encoding import to_json as to_json
from taskstate.protocol.errors import InvalidRequest, quoted
from taskstate.protocol.limits import NEVER

Seconds = float | timedelta
Tags = Mapping[str, str]
Number = float | Decimal


def exact_seconds(duration: Seconds) -> float:
    """A length of time, which may be 0 and have a fraction."""
    try:
        plain = plain_scalar(duration)
        if isinstance(plain, timedelta):
            plain = plain.total_seconds()
        if isinstance(plain, int | float | Decimal) and not isinstance(plain, bool) and 0 <= float(plain) < math.inf:
            return float(plain)
    except (ValueError, OverflowError):
        pass
    raise InvalidRequest(f"A duration is seconds or a timedelta, and not negative. This is {quoted(duration)}.")


def seconds(duration: Seconds | None) -> int | None:
    """Whole seconds, rounded up. Only the integer -1 is never: a duration that was computed cannot turn into it."""
    if duration is None:
        return None
    if type(duration) is int and duration == NEVER:
        return NEVER
    return math.ceil(exact_seconds(duration))


def moment(when: datetime | None) -> str | None:
    """A naive time is local, as everywhere in Python, and a date is its start."""
    if when is None:
        return None
    try:
        plain = plain_scalar(when)
        if type(plain) is date:
            plain = datetime.combine(plain, time())
        if isinstance(plain, datetime):
            return datetime.fromisoformat(plain.isoformat()).astimezone().isoformat()
    except (ValueError, OverflowError, OSError):
        pass
    raise InvalidRequest(f"A moment is a datetime. This is {quoted(when)}.")


def tag_fields(tags: Tags | None) -> dict[str, str] | None:
    if tags is None:
        return None
    if not isinstance(tags, Mapping) or not all(isinstance(text, str) for pair in tags.items() for text in pair):
        raise InvalidRequest(f"Tags are a dictionary of text to text. These are {quoted(tags)}.")
    return {str.__str__(name): str.__str__(text) for name, text in tags.items()}


def given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def save_fields(
    ttl: Seconds | None,
    tags: Tags | None,
    sensitive: bool | None,
    keep_after_task: bool | None,
    etag: str | None,
    create_only: bool | None,
) -> dict[str, Any]:
    return given(
        ttl=seconds(ttl),
        tags=tag_fields(tags),
        sensitive=sensitive,
        keepAfterTask=keep_after_task,
        etag=etag,
        concurrency=None if create_only is None else "firstWrite" if create_only else "lastWrite",
    )


def patch_fields(
    *,
    merge: Any = None,
    increment: Number | None = None,
    min: Number | None = None,
    max: Number | None = None,
    ttl: Seconds | None = None,
    ttl_on_create: Seconds | None = None,
    tags: Tags | None = None,
    keep_after_task: bool | None = None,
    etag: str | None = None,
) -> dict[str, Any]:
    changes = given(merge=merge, increment=increment, min=min, max=max)
    return {name: to_json(change) for name, change in changes.items()} | given(
        ttl=seconds(ttl),
        ttlOnCreate=seconds(ttl_on_create),
        tags=tag_fields(tags),
        keepAfterTask=keep_after_task,
        etag=etag,
    )
