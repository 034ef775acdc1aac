"""Entries, and the results of operations on them."""

from __future__ import annotations

from datetime import datetime

from msgspec import UNSET, Raw, UnsetType

from taskstate.protocol.views.base import Problem, View


class StateReference(View):
    state_store_name: str
    id: str


class EntryFields(View):
    """What any caller who may see an entry is told."""

    id: str
    state_id: str
    segments: list[str]
    """The parts of the state id, as first typed."""
    task_id: str | None
    isolation_key: str | None
    partition_key: str
    state_store_name: str
    etag: str
    created: datetime
    created_by: str
    modified: datetime
    modified_by: str
    ttl: int
    expires_at: datetime | None
    tags: dict[str, str]
    sensitive: bool
    keep_after_task: bool
    has_blob: bool
    content_type: str
    state_reference: StateReference


class EntryInfo(EntryFields):
    size: int | UnsetType = UNSET
    sha256: str | UnsetType | None = UNSET
    redacted: bool | UnsetType = UNSET
    blob_missing: bool | UnsetType = UNSET
    ttl_expires_at: datetime | UnsetType = UNSET
    """The end of the entry's own TTL, where its task's deadline comes first."""
    ttl_is_task_default: bool | UnsetType = UNSET
    blob_damaged: bool | UnsetType = UNSET
    written_size: int | UnsetType = UNSET
    value: Raw | UnsetType = UNSET
    value_url: str | UnsetType = UNSET
    """In place of a value that is too large for the response, a signed URL that gives its text."""
    value_sha256: str | UnsetType = UNSET


class EntryPage(View):
    items: list[EntryInfo]
    cursor: str | None


class Result(View):
    id: str
    status: int
    entry: EntryInfo | UnsetType = UNSET
    deleted: bool | UnsetType = UNSET
    error: Problem | UnsetType = UNSET


class Results(View):
    results: list[Result]


class PrefixDeleted(View):
    deleted: int
    done: bool
