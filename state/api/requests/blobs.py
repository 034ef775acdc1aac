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
    expires_at: ExpiresAt | None = None
    ttl_is_task_default: TtlIsTaskDefault = False
    tag: TagTexts = []
    sensitive: bool | None = None
    keep_after_task: bool | None = None
    concurrency: Concurrency | None = None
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
    size: Annotated[int, Meta(ge=0)] | None = None


class CopySource(Shape, kw_only=True):
    """A reference, or a `stateId` with its `taskId` if it is a task's. The store is the target's unless named."""

    state_store_name: str | None = None
    id: str | None = None
    state_id: str | None = None
    task_id: str | None = None


class CopyBody(Saving, kw_only=True):
    example: ClassVar[str] = '{"source": "draft"} or {"source": {"taskId": "export-7", "stateId": "report"}}'

    source: Annotated[str | CopySource, Meta(description="Text is a state id in the target's namespace.")]
    source_etag: str | None = None
    upload_id: Annotated[str | None, Meta(description="From a 202, to go on with that copy.")] = None
