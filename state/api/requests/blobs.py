"""Files, direct uploads and copies."""

from __future__ import annotations

from typing import Annotated, ClassVar

from msgspec import Meta

from state.api.requests.base import (
    ExpiresAt,
    ReadQuery,
    Sha256,
    Shape,
    TagTexts,
    Ttl,
    TtlIsTaskDefault,
)
from state.api.requests.entries import Saving
from taskstate.protocol import limits
from taskstate.protocol.enums import Concurrency


class SaveBlobQuery(Shape, kw_only=True):
    ttl: Ttl | None = None
    """If it is left out, the store's default applies."""
    expires_at: ExpiresAt | None = None
    ttl_is_task_default: TtlIsTaskDefault = False
    tag: TagTexts = []
    sensitive: bool | None = None
    """Only tokens with the scope sensitive:read can read the content. If it is left out, the flag stays as it is."""
    keep_after_task: bool | None = None
    """The entry outlives its task's cleanup. If it is left out, the flag stays, but a save past the deadline needs it.
    """
    concurrency: Concurrency | None = None
    """With firstWrite, a save without an etag only creates. The default is the store's."""
    prefixed: Annotated[bool, Meta(description="The body begins with a byte 0x1E, which is no part of the file.")] = (
        False
    )


class DownloadQuery(ReadQuery, kw_only=True):
    up_to: Annotated[int, Meta(ge=0, description="A file of more bytes than this comes as a URL.")] = limits.MIB


class BeginUploadBody(Saving, kw_only=True):
    example: ClassVar[str] = '{"contentType": "video/mp4", "autoComplete": true}'
    optional: ClassVar[bool] = True

    content_type: str | None = None
    auto_complete: bool = False
    """The blob's arrival saves the entry, with no further request. It does not if, since the upload began, the entry's
    content was written, the entry was deleted, or an upload that began later has committed.
    """


class BeginValueUploadBody(Shape, kw_only=True):
    """The flags of the write that will name the upload. They already apply to the upload's bytes."""

    example: ClassVar[str] = '{"keepAfterTask": true}'
    optional: ClassVar[bool] = True

    sensitive: bool | None = None
    keep_after_task: bool | None = None


class CompleteUploadBody(Shape, kw_only=True):
    example: ClassVar[str] = '{"sha256": "<64 hex digits>"}'
    optional: ClassVar[bool] = True

    sha256: Sha256 | None = None
    """The server checks it for a blob of up to 32 MiB, and records a larger one's for downloads to check. If it is left
    out, the server hashes a blob of up to 256 MiB, and a larger one has no hash.
    """
    size: Annotated[int, Meta(ge=0)] | None = None
    """In bytes. A blob of another size gets 409 `upload_incomplete`."""


class CopySource(Shape, kw_only=True):
    """A reference, or a `stateId` with its `taskId` if it is a task's. The store is the target's unless named."""

    state_store_name: str | None = None
    id: str | None = None
    """A full key."""
    state_id: str | None = None
    task_id: str | None = None


class CopyBody(Saving, kw_only=True):
    example: ClassVar[str] = '{"source": "draft"} or {"source": {"taskId": "export-7", "stateId": "report"}}'

    source: Annotated[str | CopySource, Meta(description="Text is a state id in the target's namespace.")]
    source_etag: str | None = None
    """The copy is made only if the source has this etag."""
    upload_id: Annotated[str | None, Meta(description="From a 202, to go on with that copy.")] = None
