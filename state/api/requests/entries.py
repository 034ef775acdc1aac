"""Writes of one entry."""

from __future__ import annotations

from typing import Annotated, ClassVar

from msgspec import Meta, Raw, field

from state.api.requests.base import (
    ExpiresAt,
    Number,
    Sha256,
    Shape,
    Tags,
    Ttl,
    TtlIsTaskDefault,
    Value,
    described,
)
from taskstate.protocol import limits
from taskstate.protocol.enums import Concurrency


class ValueUpload(Shape, kw_only=True):
    """A value that was sent to the URL from `POST .../value-uploads`, for the same entry."""

    upload_id: Annotated[str, Meta(pattern="^[0-9a-fA-F]{24}$", max_length=24)]
    size: Annotated[int, Meta(ge=0)]
    sha256: Sha256 | None = None
    """With it, an Idempotency-Key also recognises a repeat that has uploaded the same text again."""


class Saving(Shape, kw_only=True):
    ttl: Ttl | None = None
    """If it is left out, the store's default applies."""
    expires_at: ExpiresAt | None = None
    ttl_is_task_default: TtlIsTaskDefault = False
    tags: Tags = field(default_factory=Raw)
    """They replace the entry's tags. They keep their letter case, and a name has no colon."""
    sensitive: bool | None = None
    """Only tokens with the scope sensitive:read can read the content. If it is left out, the flag stays as it is."""
    keep_after_task: bool | None = None
    """The entry outlives its task's cleanup. If it is left out, the flag stays, but a save past the deadline needs it.
    """
    etag: str | None = None
    """The write holds only if the entry has this etag, or with `*`, if it exists. Otherwise it gets 412."""
    concurrency: Concurrency | None = None
    """With firstWrite, a save without an etag only creates. The default is the store's."""


class SaveBody(Saving, kw_only=True):
    """It has either `value`, or `valueUpload` for one that is past the body limit."""

    example: ClassVar[str] = '{"value": <any JSON>, "ttl": 3600}'
    most_bytes: ClassVar[int] = limits.BODY_BYTES

    value: Value = field(default_factory=Raw)
    value_upload: ValueUpload | None = None


class PatchBody(Shape, kw_only=True):
    """It changes the value in at most one way. Only `increment`, `min` and `max` create a missing entry."""

    example: ClassVar[str] = '{"merge": {"page": 3}} or {"increment": 1} or {"ttl": 3600}'
    most_bytes: ClassVar[int] = limits.BODY_BYTES

    ttl: Ttl | None = None
    tags: Tags = field(default_factory=Raw)
    keep_after_task: bool | None = None
    merge: Annotated[Raw, described("A JSON merge patch (RFC 7396).")] = field(default_factory=Raw)
    increment: Number = field(default_factory=Raw)
    min: Annotated[Raw, described("The value becomes the lower of itself and this.", type="number")] = field(
        default_factory=Raw
    )
    max: Annotated[Raw, described("The value becomes the higher of itself and this.", type="number")] = field(
        default_factory=Raw
    )
    ttl_on_create: Ttl | None = None
    """A TTL that applies only if this patch creates the entry."""
    replace: Annotated[Raw, described("A whole new value. Unlike a save, it keeps the expiry and tags.")] = field(
        default_factory=Raw
    )
    replace_upload: ValueUpload | None = None
    """Stands for `replace` where the new value is past the body limit."""
    merge_sha256: Annotated[Sha256 | None, Meta(description="Stands for a `merge` whose result X-Prepared names.")] = (
        None
    )
    etag: str | None = None
    """The write holds only if the entry has this etag, or with `*`, if it exists. Otherwise it gets 412."""
