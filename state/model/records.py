"""What is stored under a key: its entry, and every blob that belongs to the key."""

from __future__ import annotations

from collections.abc import Collection

from msgspec.structs import replace

from state.model import times
from state.model.blobs.stages import Blob, Pending, Retired, UploadOutcome, looked_for, out_of_grace
from state.model.coordination import Lock, Place, Withdrawal
from state.model.stored import Stored
from state.model.tasks.records import TaskView
from taskstate.protocol.errors import OutcomeUnknown
from taskstate.protocol.limits import NEVER


class StoredEntry(Stored, frozen=True):
    """An entry's metadata. Its content is in the record's `value`, or in `blob`."""

    etag: str
    created: int
    created_by: str
    modified: int
    modified_by: str
    size: int
    ttl: int = NEVER
    expires_at: int | None = None
    ttl_is_task_default: bool = False
    """The TTL is the store's default for task state, which stops applying when the entry becomes `keepAfterTask`."""
    tags: dict[str, str] = {}
    sensitive: bool = False
    keep_after_task: bool = False
    content_type: str | None = None
    """Set for a file. None for a JSON value, also for one so large that `blob` holds it."""
    blob: Blob | None = None
    spelling: str | None = None
    """The state id as first typed, where that is not its stored form."""
    generation: int = 0
    """The task's generation when the entry was created."""

    @property
    def is_file(self) -> bool:
        return self.content_type is not None

    def ends_at(self, task_deadline: int | None) -> int | None:
        """When the entry ends: at its own expiry, or at its task's deadline if that is earlier and it is not kept."""
        if task_deadline is None or self.keep_after_task:
            return self.expires_at
        return task_deadline if self.expires_at is None else min(self.expires_at, task_deadline)

    def expired(self, now: int) -> bool:
        return self.expires_at is not None and self.expires_at <= now


class Answer(Stored, frozen=True):
    """One operation's outcome as a receipt stores it, without the entry's content."""

    existed: bool = False
    entry: StoredEntry | None = None
    number: str | None = None
    """The result of an increment, a min or a max."""


class Refusal(Stored, frozen=True):
    """The error that a write was refused with, as a receipt stores it."""

    code: str
    detail: str
    operation_index: int | None = None


class Receipt(Stored, frozen=True):
    """The stored response to a write with an Idempotency-Key, from which a repeat of the request is answered."""

    key: str
    """The hash with which the key of the receipt's own row ends."""
    fingerprint: str
    expires_at: int
    generation: int = 0
    keep_after_task: bool = False
    answers: tuple[Answer, ...] = ()
    refusal: Refusal | None = None
    target: str = ""
    """For an upload or a copy, a hash of the key that it saved."""
    state_ids: tuple[str, ...] = ()
    """For a receipt that would go with its task, the write's ids. It stays if one of their entries does."""
    made_up: bool = False
    """A client made the key up for one call."""

    @property
    def issued_at(self) -> int:
        return self.expires_at - (times.RESEND_RETENTION if self.made_up else times.RECEIPT_RETENTION)

    def outlived(self, generation: int) -> bool:
        """Whether the task has closed since the write, and the receipt is not yet known to outlast that."""
        return self.generation < generation and not self.keep_after_task


class Writer(Stored, frozen=True, array_like=True):
    """The last write that one writer made of a key, kept to recognise a repeat of its write id."""

    id: str
    number: int
    at: int
    etag: str = ""
    """The etag that a save gave the entry. Empty for any other write."""
    existed: bool = False
    """The entry existed before the write."""
    resent: bool = False
    """Only format 2 sets this, and nothing reads it. It keeps its place because a writer is stored as an array."""
    answer: Answer | None = None
    """A patch's outcome, without the entry's tags."""
    refusal: Refusal | None = None
    of_attempt: bool = False
    """The write named an attempt, so its duplicate is refused once the task has been cleaned up."""


class Record(Stored, frozen=True):
    """All that is stored for one key. Locks, receipts and deleted uploads' names use records that have no entry."""

    entry: StoredEntry | None = None
    written: int = 0
    """When a caller last wrote here."""
    generation: int = 0
    """The task's generation when a caller last wrote here."""
    attempt: int = 0
    """The highest attempt of the task that any writer here knew of.

    An instance that remembers an earlier attempt learns from this that it must read the task again.
    """
    was_kept: bool = False
    """An entry or a pending blob here has had `keepAfterTask`."""
    pending: tuple[Pending, ...] = ()
    retired: tuple[Retired, ...] = ()
    owner: str | None = None
    """On a row that holds the names of another key's deleted uploads, this is that key."""
    lock: Lock | None = None
    places: tuple[Place, ...] = ()
    withdrawals: tuple[Withdrawal, ...] = ()
    receipts: tuple[Receipt, ...] = ()
    writers: tuple[Writer, ...] = ()
    writer_forgotten: int = 0
    """The time of the latest save among the writers that format 2 dropped from `writers` to make room."""
    crowded_until: int = 0
    """Until this time, a writer that `writers` had no room for may be remembered in a row of its own."""
    value: bytes | None = None
    """The entry's JSON text, when it is small. Stored beside the record, so that a scan can leave it out."""

    def visible(self, now: int, task: TaskView) -> StoredEntry | None:
        """The entry, unless its TTL is over or its task has ended it since it was written."""
        entry = self.entry
        if entry is None or entry.expired(now) or task.has_ended(self.generation, kept=entry.keep_after_task):
            return None
        return entry

    @property
    def blob(self) -> Blob | None:
        return self.entry.blob if self.entry else None

    @property
    def names_blobs(self) -> bool:
        return bool(self.pending or self.retired or self.blob)

    @property
    def blob_ids(self) -> set[str]:
        return {p.id for p in self.pending} | {r.id for r in self.retired} | ({self.blob.id} if self.blob else set())

    def find_pending(self, blob_id: str) -> Pending | None:
        return next((pending for pending in self.pending if pending.id == blob_id), None)

    @property
    def needed_until(self) -> int:
        """Until when the record must stay even without an entry: as a tombstone, or for its lock, writers or receipts.

        A tombstone lets a writer whose reply was lost tell "never written" from "written, then deleted".
        """
        until = max(self.written + times.IN_FLIGHT, self.crowded_until)
        if self.lock is not None:
            until = max(until, max(self.lock.fence, self.lock.expires_at) + times.IN_FLIGHT)
        if self.writers:
            until = max(until, self.writers[-1].at + times.WRITE_ID_RETENTION + times.CLOCK_SKEW)
        return max(until, *(receipt.expires_at for receipt in self.receipts)) if self.receipts else until

    @property
    def due_at(self) -> int | None:
        """When the record next needs attention."""
        entry = self.entry
        if not self.names_blobs:
            return self.needed_until if entry is None else entry.expires_at
        moments = [pending.due_at for pending in self.pending] + [retired.due_at for retired in self.retired]
        if entry is not None and entry.expires_at is not None:
            moments.append(entry.expires_at)
        return min(moments, default=None)

    @property
    def disposable(self) -> bool:
        """Whether the whole record can simply be dropped once it is due.

        A record that must outlast its entry cannot. The sweep takes that entry out, so that listings do not walk it.
        """
        expires_at = self.entry and self.entry.expires_at
        return not self.names_blobs and (not expires_at or self.needed_until <= expires_at)

    def removable(self, now: int) -> bool:
        """Whether the record can be removed."""
        return self.entry is None and not self.names_blobs and self.needed_until <= now


EMPTY = Record()
REMOVED = Refusal(
    OutcomeUnknown.code, "This write's state has been removed since its first send. It was not applied now."
)


def without_entry(record: Record, now: int) -> Record:
    """Removes the entry.

    Its blob, and the replaced blobs that are in their grace period, are due for deletion at once.
    """
    retired = tuple(out_of_grace(retired, now) for retired in record.retired) + retire_current(record, now, 0)
    return replace(record, entry=None, value=None, retired=retired)


def without_pending(
    record: Record,
    ids: Collection[str],
    now: int,
    outcome: UploadOutcome = UploadOutcome.ABORTED,
    *,
    still_writable: bool = True,
) -> Record:
    """Retires these pending blobs, after which no commit can make them current."""
    given_up = tuple(
        Retired(pending.id, now, pending.writable_until if still_writable else 0, outcome=pending.outcome(outcome))
        for pending in record.pending
        if pending.id in ids
    )
    if not given_up:
        return record
    kept = tuple(pending for pending in record.pending if pending.id not in ids)
    return replace(record, pending=kept, retired=record.retired + given_up)


def after_expiry(record: Record, now: int) -> Record:
    """Retires the entry and the pending blobs that have expired.

    The caller must first look in storage for every self-completing upload that is due at `now`.
    """
    if record.entry is not None and record.entry.expired(now):
        record = without_entry(record, now)
    record = without_pending(record, [p.id for p in record.pending if p.expires_at <= now], now, UploadOutcome.EXPIRED)
    return replace(record, pending=tuple(looked_for(pending, now) for pending in record.pending))


def after_close(record: Record, generation: int, now: int) -> Record:
    """Retires what belongs to the task's generations before this one."""
    if record.entry is not None and record.generation < generation and not record.entry.keep_after_task:
        # A late write of a closed generation stays hidden. So a tombstone is needed only for a key that had a kept
        # entry, or to keep the duplicate of a write that named no attempt out of the task's next run.
        record = without_entry(record, now)
        if record.was_kept or now < record.crowded_until or not all(writer.of_attempt for writer in record.writers):
            record = replace(record, writers=_without_answers(record.writers))
        else:
            record = replace(record, written=0, writers=(), crowded_until=0)
    if record.lock is not None and record.lock.holder and record.generation < generation:
        record = replace(record, lock=Lock(record.lock.fence, lost=record.lock.fence))
    ended = [pending.id for pending in record.pending if pending.outlived(TaskView(generation))]
    return without_pending(record, ended, now, UploadOutcome.TASK_CLOSED)


def without_answers(record: Record, generation: int) -> Record:
    """Removes what receipts and writers hold of the entries that were written before this generation.

    A client may still resend a write under a write id or a made-up key, so those stay, and answer `outcome_unknown`.
    """
    if not record.receipts and not record.writers:
        return record
    receipts = tuple(
        replace(receipt, answers=(), refusal=REMOVED) if receipt.generation < generation else receipt
        for receipt in record.receipts
        if receipt.made_up or receipt.generation >= generation
    )
    writers = _without_answers(record.writers) if record.generation < generation else record.writers
    return replace(record, receipts=receipts, writers=writers)


def _without_answers(writers: tuple[Writer, ...]) -> tuple[Writer, ...]:
    return tuple(replace(writer, answer=None, refusal=REMOVED) if writer.answer else writer for writer in writers)


def retire_current(record: Record, now: int, grace: int) -> tuple[Retired, ...]:
    """Returns the entry's blob as a retired blob that is due after `grace`, or nothing if there is no blob."""
    entry = record.entry
    if entry is None or entry.blob is None:
        return ()
    # Only a blob from an upload or a copy has a `writable_until`.
    outcome = UploadOutcome.COMMITTED if entry.blob.writable_until else None
    return (Retired(entry.blob.id, now + grace, entry.blob.writable_until, entry.size, grace > 0, outcome),)
