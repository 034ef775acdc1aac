"""Entries, and the results of operations on them."""

from __future__ import annotations

from datetime import datetime

from msgspec import UNSET, Raw, UnsetType

from taskstate.protocol.views.base import Problem, View


class StateReference(View):
    state_store_name: str
    id: str
    """The entry's full key."""


class EntryFields(View):
    """What any caller who may see an entry is told."""

    id: str
    """The full key, which includes the tenant and the task."""
    state_id: str
    """The id within its task or store. It is in lower case, except for its exact segments."""
    segments: list[str]
    """The parts of the state id, as first typed."""
    task_id: str | None
    isolation_key: str | None
    """The tenant as it is stored, which is not always the spelling to send."""
    partition_key: str
    """Entries with the same one can be in one transaction."""
    state_store_name: str
    etag: str
    """It changes whenever the entry does, and never comes back."""
    created: datetime
    created_by: str
    """The name of the token that created the entry."""
    modified: datetime
    modified_by: str
    ttl: int
    """The seconds that the entry was given to last. -1 is never."""
    expires_at: datetime | None
    """The end of the entry's TTL or its task's deadline, whichever is earlier."""
    tags: dict[str, str]
    sensitive: bool
    """Reading the content needs the scope sensitive:read."""
    keep_after_task: bool
    """The entry outlives its task's cleanup."""
    has_blob: bool
    """The entry holds a file, and not a value."""
    content_type: str
    state_reference: StateReference
    """Names the entry for the `references` routes, a copy or a token's `read`."""


class EntryInfo(EntryFields):
    size: int | UnsetType = UNSET
    """The bytes of the file, or of the value's text."""
    sha256: str | UnsetType | None = UNSET
    """A file's hash as it was written, if one is known."""
    redacted: bool | UnsetType = UNSET
    """The caller may not read the content, so the value, the size and the hash are left out."""
    blob_missing: bool | UnsetType = UNSET
    """Something other than taskstate has removed the blob."""
    ttl_expires_at: datetime | UnsetType = UNSET
    """The end of the entry's own TTL, where its task's deadline comes first."""
    ttl_is_task_default: bool | UnsetType = UNSET
    """The TTL is the store's `defaultTaskStateTtl`, which stops applying if the entry becomes kept."""
    blob_damaged: bool | UnsetType = UNSET
    """Something other than taskstate has changed the blob. `size` is then the blob's present size."""
    written_size: int | UnsetType = UNSET
    """The size that a damaged blob had when it was written."""
    value: Raw | UnsetType = UNSET
    value_url: str | UnsetType = UNSET
    """In place of a value that is too large for the response, a signed URL that gives its text."""
    value_sha256: str | UnsetType = UNSET
    """The hash of the text at `valueUrl`."""


class EntryPage(View):
    items: list[EntryInfo]
    cursor: str | None
    """Send it as `cursor` with the same request to go on. It is null at the end."""


class Result(View):
    id: str
    status: int
    """The HTTP status that this item would have had by itself."""
    entry: EntryInfo | UnsetType = UNSET
    deleted: bool | UnsetType = UNSET
    """For a delete, whether there was an entry."""
    error: Problem | UnsetType = UNSET


class Results(View):
    results: list[Result]


class PrefixDeleted(View):
    deleted: int
    """How many entries this request deleted, or in a dry run, counted."""
    done: bool
    """If it is false, there are more."""
