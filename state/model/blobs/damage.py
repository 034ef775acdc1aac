"""What it means for an entry when its blob was changed from outside the app."""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from state.model.records import StoredEntry

OUTSIDE = "(outside)"
"""The `modified_by` of an entry whose blob was changed from outside."""


class Seen(Struct, frozen=True):
    """A blob as storage has it now."""

    etag: str
    size: int
    content_type: str | None
    sha256: str | None = None
    """The hash of the blob's bytes, or None if they were not read."""


def touched_outside(entry: StoredEntry, seen: Seen) -> bool:
    assert entry.blob is not None
    return entry.blob.missing or seen.etag != entry.blob.etag


def only_a_hash_can_tell(entry: StoredEntry, seen: Seen) -> bool:
    assert entry.blob is not None
    return entry.blob.sha256 is not None and seen.size == _written_size(entry)


def following(entry: StoredEntry, seen: Seen | None, now: int, fresh_etag: str) -> StoredEntry:
    """Returns the entry, updated to agree with its blob as `seen`, which is None if the blob is gone.

    The same bytes under another ETag change nothing that a caller sees.
    """
    blob = entry.blob
    assert blob is not None
    if seen is None:
        return replace(entry, blob=replace(blob, missing=True))
    if seen.sha256 is None and not touched_outside(entry, seen):
        return entry
    unverified = only_a_hash_can_tell(entry, seen) and seen.sha256 is None
    # Without the hash that would decide, the earlier verdict on the damage stands.
    if unverified:
        damaged = blob.damaged
    else:
        damaged = seen.size != _written_size(entry) or blob.sha256 not in (None, seen.sha256)
    # A damaged value counts as missing, because its bytes may not even be JSON.
    if damaged and not entry.is_file:
        return replace(entry, blob=replace(blob, missing=True))

    retyped = entry.is_file and touched_outside(entry, seen) and seen.content_type not in (None, entry.content_type)
    written_size = _written_size(entry) if damaged else None
    after = replace(blob, etag=seen.etag, missing=False, written_size=written_size, unverified=unverified)
    if not retyped and (seen.size, damaged) == (entry.size, blob.damaged):
        return replace(entry, blob=after)
    content_type = seen.content_type if retyped else entry.content_type
    return replace(
        entry, etag=fresh_etag, modified=now, modified_by=OUTSIDE, size=seen.size, content_type=content_type, blob=after
    )


def _written_size(entry: StoredEntry) -> int:
    return entry.size if entry.blob is None or entry.blob.written_size is None else entry.blob.written_size
