"""The arguments that several methods share, and their conversion to what the API takes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Literal, TypedDict

from taskstate.client.encoding import plain_scalar, to_json
from taskstate.protocol.enums import CleanupStatus, Consistency, Kind, Status
from taskstate.protocol.errors import InvalidRequest, quoted
from taskstate.protocol.limits import NEVER

Seconds = float | timedelta
Tags = Mapping[str, str]
Number = float | Decimal

CompletedStatus = Literal["succeeded", "failed", "canceled"]
StatusName = Literal["created", "running", CompletedStatus] | Status
CleanupName = Literal["none", "scheduled", "running", "done"] | CleanupStatus
ConsistencyName = Literal["strong", "eventual"] | Consistency
KindName = Literal["generic", "task", "all"] | Kind
CleanupAfter = Seconds | Mapping[CompletedStatus, Seconds]
"""The time from a task's completion to its cleanup: one duration, or one for each status. -1 is never."""


class BulkSaveOptions(TypedDict, total=False):
    ttl: Seconds | None
    """The time until the entry expires, or -1 for never. Left out, it is the store's default."""
    tags: Tags | None
    sensitive: bool | None
    """Whether reading the content needs the scope sensitive:read. Left out, it stays as it is."""
    keep_after_task: bool | None
    """Whether the entry outlives its task's cleanup. Left out, it stays as it is."""
    create_only: bool | None
    """Whether a save without an etag refuses an entry that exists. Left out, it is the store's default."""


class SaveOptions(BulkSaveOptions, total=False):
    """The options of every method that saves one entry."""

    etag: str | None
    """Save only if the entry still has this etag."""


class PatchOptions(TypedDict, total=False):
    """What a patch changes. It takes at most one of `merge`, `increment`, `min` and `max`."""

    merge: Any
    """A JSON merge patch (RFC 7396)."""
    increment: Number | None
    min: Number | None
    """The value becomes the lower of itself and this number."""
    max: Number | None
    """The value becomes the higher of itself and this number."""
    ttl: Seconds | None
    ttl_on_create: Seconds | None
    """A TTL that applies only if the patch creates the entry."""
    tags: Tags | None
    keep_after_task: bool | None
    etag: str | None
    """Patch only if the entry still has this etag."""


def exact_seconds(duration: Seconds) -> float:
    """A duration as seconds, which may be 0 and have a fraction."""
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
    """A duration as whole seconds, rounded up. Only the integer -1 is never, and no computed duration is."""
    if duration is None:
        return None
    if type(duration) is int and duration == NEVER:
        return NEVER
    return math.ceil(exact_seconds(duration))


def moment(when: datetime | None) -> str | None:
    """A time in ISO 8601. A naive time is local, as everywhere in Python, and a date stands for its midnight."""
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
    """The fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}


def save_fields(options: SaveOptions | BulkSaveOptions, shape: type = SaveOptions) -> dict[str, Any]:
    """A save's options as the API names them."""
    refuse_unknown(options, shape)
    create_only = options.get("create_only")
    return given(
        ttl=seconds(options.get("ttl")),
        tags=tag_fields(options.get("tags")),
        sensitive=options.get("sensitive"),
        keepAfterTask=options.get("keep_after_task"),
        etag=options.get("etag"),
        concurrency=None if create_only is None else "firstWrite" if create_only else "lastWrite",
    )


def patch_fields(options: PatchOptions) -> dict[str, Any]:
    """A patch's options as the API names them."""
    refuse_unknown(options, PatchOptions)
    changes = given(**{name: options.get(name) for name in ("merge", "increment", "min", "max")})
    return {name: to_json(change) for name, change in changes.items()} | given(
        ttl=seconds(options.get("ttl")),
        ttlOnCreate=seconds(options.get("ttl_on_create")),
        tags=tag_fields(options.get("tags")),
        keepAfterTask=options.get("keep_after_task"),
        etag=options.get("etag"),
    )


def report_fields(cleanup_after: CleanupAfter | None, fail_stale_after: Seconds | None, reopen: bool) -> dict[str, Any]:
    """The options of a report, or of a new attempt, as the API names them."""
    delay: object
    if isinstance(cleanup_after, Mapping):
        delay = {status: seconds(value) for status, value in cleanup_after.items()}
    else:
        delay = seconds(cleanup_after)
    return given(cleanupStateAfterSeconds=delay, failStaleAfterSeconds=seconds(fail_stale_after), reopen=reopen or None)


def refuse_unknown(options: Mapping[str, object], shape: type) -> None:
    """Python passes any keyword to `**options`, and a misspelt `etag` must not turn into an unconditional write."""
    for name in options.keys() - shape.__annotations__.keys():
        raise TypeError(
            f"Got an unexpected keyword argument {name!r}. The options are {', '.join(shape.__annotations__)}."
        )
