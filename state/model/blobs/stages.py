"""How a record names a blob.

A blob's name moves only forward: pending (noted before its first byte is written), current, retired. It leaves the
record when the blob has been deleted and nothing can write it again. That is why no crash can orphan a blob.
"""

from __future__ import annotations

from enum import Enum, StrEnum, auto

from msgspec.structs import replace

from state.model import times
from state.model.stored import Stored
from state.model.tasks.records import TaskView
from state.model.writes.callers import AttemptGuard, LockGuard
from state.model.writes.options import Condition, SaveOptions
from taskstate.protocol.errors import Superseded


class UploadOutcome(StrEnum):
    """What became of an upload. The outcomes after `EXPIRED` are refusals, each with the `code` of its error."""

    OPEN = "open"
    COMMITTED = "committed"
    SUPERSEDED = "superseded"
    ABORTED = "aborted"
    EXPIRED = "expired"
    PRECONDITION_FAILED = "precondition_failed"
    TASK_CLOSED = "task_closed"
    TASK_CANCELED = "task_canceled"
    LOCK_LOST = "lock_lost"
    FORBIDDEN = "forbidden"
    IDEMPOTENCY_KEY_REUSED = "idempotency_key_reused"
    INVALID_REQUEST = "invalid_request"
    STORAGE_FULL = "storage_full"
    ATTEMPT_SUPERSEDED = "attempt_superseded"
    """Its error's code is `superseded`, which as an outcome means that a later write came first."""

    @classmethod
    def of_refusal(cls, code: str) -> UploadOutcome:
        return cls.ATTEMPT_SUPERSEDED if code == Superseded.code else cls(code)

    @property
    def code(self) -> str:
        return Superseded.code if self is UploadOutcome.ATTEMPT_SUPERSEDED else self.value


class RetiredState(Enum):
    """Why a record still names a blob that is not its entry's."""

    IN_GRACE = auto()
    """The blob was replaced, and stays for callers who hold a URL to it."""
    STRAY = auto()
    """The blob was found with no record naming it, and stays in case someone wants it back."""
    TO_DELETE = auto()
    """Nothing needs the blob."""
    DELETED = auto()
    """The blob is gone, but its upload URL could still write it. It is deleted once more when that URL has ended."""


class Blob(Stored, frozen=True):
    """The current blob of an entry."""

    id: str
    """The unique part of the blob's name."""
    etag: str
    """The blob store's ETag, by which a change from outside is noticed."""
    sha256: str | None = None
    """The hash of the bytes as they were written, whatever has happened to the blob since."""
    writable_until: int = 0
    """Until when an upload URL or a copy could still write the blob. It is 0 for any other blob."""
    missing: bool = False
    written_size: int | None = None
    """The size that was written, set only while the blob is damaged. The entry's size then follows the blob's."""
    unverified: bool = False
    """The blob's ETag changed, and the blob was too large to hash at the time."""

    @property
    def damaged(self) -> bool:
        return self.written_size is not None


class CopySource(Stored, frozen=True):
    """The blob that a large copy reads from."""

    blob: Blob
    size: int


class Upload(Stored, frozen=True):
    """The save that a direct upload, or a copy, will make."""

    options: SaveOptions
    condition: Condition
    content_type: str | None
    """None for a value. A value's upload is saved by the write that names it, which has its own options and guards."""
    begun: int
    begun_by: str
    look_at: int | None = None
    """When the sweep next looks whether the blob has arrived. None unless its arrival is to commit it."""
    attempt: int = 0
    lock: LockGuard | None = None
    """The lock and the attempt under which the upload began guard its commit, whoever completes it."""
    spelling: str | None = None
    token_ids: tuple[str, ...] = ()
    """The ids of the token that began the upload and of the tokens that it was minted from."""
    superseded: bool = False
    """The upload was to complete itself, but a later write came first."""
    source: CopySource | None = None
    """Set for a copy, and None for a direct upload."""
    guard: AttemptGuard | None = None
    """The guard under which the upload began. It too guards the commit."""


class Pending(Stored, frozen=True):
    """A blob that is being written. The record names it before its first byte is sent."""

    id: str
    expires_at: int
    writable_until: int
    generation: int = 0
    keep_after_task: bool = False
    upload: Upload | None = None
    """Set for a direct upload or a copy, and None for a blob that the app writes within one request."""

    @property
    def completes_itself(self) -> bool:
        return self.upload is not None and self.upload.look_at is not None

    @property
    def is_value_upload(self) -> bool:
        return self.upload is not None and self.upload.content_type is None and self.upload.source is None

    @property
    def due_at(self) -> int:
        return min(self.expires_at, (self.upload and self.upload.look_at) or self.expires_at)

    def outcome(self, ending: UploadOutcome) -> UploadOutcome | None:
        """The outcome to store when the blob ends in this way. A blob that is not an upload's has none."""
        if self.upload is None:
            return None
        return UploadOutcome.SUPERSEDED if self.upload.superseded else ending

    def outlived(self, task: TaskView) -> bool:
        """Whether the blob's task has ended it since the blob was noted, by a close or a removal."""
        return task.has_ended(self.generation, kept=self.keep_after_task)


class Retired(Stored, frozen=True):
    """A blob that is to be deleted at `due_at`. Read `state`, and not the two flags in which it is stored."""

    id: str
    due_at: int
    writable_until: int = 0
    size: int = 0
    """0 once the blob has been deleted, and when it is not known."""
    in_grace: bool = False
    outcome: UploadOutcome | None = None
    """What became of the upload that wrote the blob."""
    stray: bool = False

    @property
    def state(self) -> RetiredState:
        if self.in_grace:
            return RetiredState.IN_GRACE
        if self.stray:
            return RetiredState.STRAY
        return RetiredState.DELETED if self.due_at == self.writable_until else RetiredState.TO_DELETE

    def to_delete(self, now: int) -> Retired:
        return replace(self, due_at=now, in_grace=False, stray=False)


def out_of_grace(retired: Retired, now: int) -> Retired:
    return retired.to_delete(now) if retired.state is RetiredState.IN_GRACE else retired


def looked_for(pending: Pending, now: int) -> Pending:
    """Schedules the sweep's next look for a self-completing upload, if a look was due."""
    upload = pending.upload
    if upload is None or upload.look_at is None or upload.look_at > now:
        return pending
    # Each look doubles the upload's age, so an hour's wait takes only a dozen looks.
    return replace(pending, upload=replace(upload, look_at=now + max(now - upload.begun, times.SECOND)))


def superseding(pending: tuple[Pending, ...]) -> tuple[Pending, ...]:
    """Marks the self-completing uploads as superseded. They stay pending until their bytes arrive or they expire."""
    return tuple(
        replace(one, upload=replace(one.upload, superseded=True)) if one.upload and one.completes_itself else one
        for one in pending
    )
