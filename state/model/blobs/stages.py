"""How a record names a blob.

A blob's name moves only forward: pending (noted before its first byte is written), current, retired. It leaves the
record when the blob has been deleted and nothing can write it again. That is why no crash can orphan a blob.
"""

from __future__ import annotations

from msgspec.structs import replace

from state.model import times
from state.model.stored import Stored
from state.model.writes.callers import LockGuard
from state.model.writes.options import Condition, SaveOptions

COMMITTED, SUPERSEDED, ABORTED, EXPIRED = "committed", "superseded", "aborted", "expired"


class Blob(Stored, frozen=True):
    id: str
    """The unique part of the blob's name."""
    etag: str
    """The blob store's, by which a change from outside is noticed."""
    sha256: str | None = None
    """As written, whatever has happened to the blob since."""
    writable_until: int = 0
    missing: bool = False
    written_size: int | None = None
    """Set while the blob is known to differ from what was written. The entry's size then follows the blob's."""
    unverified: bool = False
    """Its ETag changed, and it was too large to hash on the spot."""

    @property
    def damaged(self) -> bool:
        return self.written_size is not None


class CopySource(Stored, frozen=True):
    blob: Blob
    size: int


class Upload(Stored, frozen=True):
    """The save that a direct upload, or a copy, will make."""

    options: SaveOptions
    condition: Condition
    content_type: str
    begun: int
    begun_by: str
    look_at: int | None = None
    """When the sweep next looks whether the blob has arrived. None unless its arrival is to commit it."""
    attempt: int = 0
    lock: LockGuard | None = None
    """The attempt and the lock that it was begun under guard its commit, whoever completes it."""
    spelling: str | None = None
    token_ids: tuple[str, ...] = ()
    """Of the token that began it, and of those that it was minted from."""
    superseded: bool = False
    """It was to complete itself, but a later write came first."""
    source: CopySource | None = None


class Pending(Stored, frozen=True):
    id: str
    expires_at: int
    writable_until: int
    generation: int = 0
    keep_after_task: bool = False
    upload: Upload | None = None

    @property
    def completes_itself(self) -> bool:
        return self.upload is not None and self.upload.look_at is not None

    @property
    def due_at(self) -> int:
        return min(self.expires_at, (self.upload and self.upload.look_at) or self.expires_at)

    def outcome(self, ending: str) -> str | None:
        """To be kept with its name, if it ends in this way."""
        return None if self.upload is None else SUPERSEDED if self.upload.superseded else ending

    def outlived(self, generation: int) -> bool:
        return self.generation < generation and not self.keep_after_task


class Retired(Stored, frozen=True):
    id: str
    due_at: int
    writable_until: int = 0
    size: int = 0
    """0 once the blob has been deleted, and when it is not known."""
    in_grace: bool = False
    outcome: str | None = None
    """What became of the upload that wrote it: COMMITTED, SUPERSEDED, ABORTED, EXPIRED, or a refusal's error code."""
    stray: bool = False
    """It was found with no record naming it, and is kept until `due_at` in case someone wants it back."""

    @property
    def spent(self) -> bool:
        """All that is left to do is to delete it once more, when its upload URL can no longer write it."""
        return self.due_at == self.writable_until and not self.in_grace


def out_of_grace(retired: Retired, now: int) -> Retired:
    return replace(retired, due_at=now, in_grace=False) if retired.in_grace else retired


def looked_for(pending: Pending, now: int) -> Pending:
    upload = pending.upload
    if upload is None or upload.look_at is None or upload.look_at > now:
        return pending
    # Doubling keeps an hour's wait to a dozen looks.
    return replace(pending, upload=replace(upload, look_at=now + max(now - upload.begun, times.SECOND)))


def superseding(pending: tuple[Pending, ...]) -> tuple[Pending, ...]:
    """Ends the right of these uploads to complete themselves. They stay pending until their bytes arrive."""
    return tuple(
        replace(one, upload=replace(one.upload, superseded=True)) if one.upload and one.completes_itself else one
        for one in pending
    )
