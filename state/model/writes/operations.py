"""What a caller can ask of one key, and what comes of it."""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from state.model.blobs.stages import Blob
from state.model.records import StoredEntry
from state.model.writes.options import Condition, SaveOptions
from taskstate.protocol import limits
from taskstate.protocol.keys import Key

ALWAYS = Condition()


class Content(Struct, frozen=True, gc=False):
    """Content that is in memory: a file's bytes, or a value's JSON text if there is no content type."""

    data: bytes
    content_type: str | None = None

    @property
    def needs_blob(self) -> bool:
        return self.content_type is not None or len(self.data) > limits.INLINE_VALUE_BYTES


class Staged(Struct, frozen=True, gc=False):
    """Content that has already been written to a pending blob."""

    blob: Blob
    size: int
    content_type: str | None


class Uploaded(Struct, frozen=True, gc=False):
    """A value that the caller has sent straight to storage, as the caller describes it."""

    upload_id: str
    size: int
    sha256: str | None = None


class Prepared(Struct, frozen=True, gc=False):
    """What the caller has done for an operation whose value the app does not load. It holds for one etag."""

    etag: str
    """The etag of the entry that the caller read, or empty if there was none."""
    merged: Uploaded | None = None
    """For a merge, its result."""


class Save(Struct, frozen=True, gc=False):
    key: Key
    content: Content | Staged | Uploaded
    options: SaveOptions = SaveOptions()
    condition: Condition = ALWAYS


class Patch(Struct, frozen=True, gc=False):
    key: Key
    condition: Condition = ALWAYS
    ttl: int | None = None
    tags: dict[str, str] | None = None
    keep_after_task: bool | None = None
    merge: bytes | None = None
    increment: bytes | None = None
    replacement: bytes | Uploaded | None = None
    minimum: bytes | None = None
    """The value becomes the lower of itself and this."""
    maximum: bytes | None = None
    ttl_on_create: int | None = None
    accepted: Blob | None = None
    """The entry's damaged blob with its present hash, when the caller accepts the blob as it is."""
    merge_sha256: str | None = None
    """In place of `merge`, the hash of a merge patch that is too large to send. The caller prepares its result."""
    prepared: Prepared | None = None

    @property
    def is_merge(self) -> bool:
        return self.merge is not None or self.merge_sha256 is not None

    @property
    def is_arithmetic(self) -> bool:
        """Whether the patch is an increment, a min or a max. Only such a patch can create its entry."""
        return self.increment is not None or self.minimum is not None or self.maximum is not None

    @property
    def changes_value(self) -> bool:
        return self.is_merge or self.replacement is not None or self.is_arithmetic


class Delete(Struct, frozen=True, gc=False):
    key: Key
    condition: Condition = ALWAYS


class Check(Struct, frozen=True, gc=False):
    key: Key
    condition: Condition


class Get(Struct, frozen=True, gc=False):
    key: Key
    prepared: Prepared | None = None


Operation = Save | Patch | Delete | Check | Get


def uploaded_by(operation: Operation) -> Uploaded | None:
    """Returns the uploaded value that the operation names, if it names one."""
    match operation:
        case (
            Save(content=Uploaded() as uploaded)
            | Patch(replacement=Uploaded() as uploaded)
            | Patch(prepared=Prepared(merged=Uploaded() as uploaded))
        ):
            return uploaded
    return None


class Found(Struct, frozen=True, gc=False):
    """An entry as an operation saw or left it."""

    key: Key
    entry: StoredEntry
    task_deadline: int | None = None
    value: bytes | None = None
    value_url: str | None = None
    """A signed URL in place of a value that is too large to load."""

    @property
    def expires_at(self) -> int | None:
        return self.entry.ends_at(self.task_deadline)

    def as_lost(self) -> Found:
        assert self.entry.blob is not None
        return replace(self, entry=replace(self.entry, blob=replace(self.entry.blob, missing=True)))


class Outcome(Struct, frozen=True, gc=False):
    """The result of an operation: whether the entry existed before it, and the entry after it."""

    existed: bool
    found: Found | None = None
