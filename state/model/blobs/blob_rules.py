"""How writes and deletions change the stages of a record's blobs."""

from __future__ import annotations

from collections.abc import Collection

from msgspec.structs import replace

from state.model import times
from state.model.blobs.stages import Pending, Retired, RetiredState, UploadOutcome, out_of_grace, superseding
from state.model.records import Record, retire_current
from state.model.tasks.records import TaskView
from state.model.writes.operations import Staged, Uploaded
from taskstate.protocol import limits
from taskstate.protocol.errors import NotFound, TaskClosed, UploadIncomplete, quoted
from taskstate.protocol.keys import Key


def retired_by_overwrite(record: Record, now: int, grace: int, response_limit: int) -> tuple[Retired, ...]:
    """Returns the record's retired blobs after its current blob is replaced.

    Only a file, or a value that is too large for a response, gets a grace period, because only those have URLs.
    """
    if record.entry is None or record.entry.blob is None:
        return record.retired
    has_url = record.entry.is_file or record.entry.size > response_limit
    retired = record.retired + retire_current(record, now, grace if has_url else 0)
    # Only the newest BLOBS_IN_GRACE blobs keep their grace period, so that a busy key's record stays small.
    early = [old.id for old in retired if old.state is RetiredState.IN_GRACE][: -limits.BLOBS_IN_GRACE]
    return tuple(out_of_grace(old, now) if old.id in early else old for old in retired)


def with_stray(record: Record, blob_id: str, size: int, now: int) -> Record:
    """Adds a blob that no record named to the retired blobs.

    It can never become current, but is kept for a while because someone may want it after a restore.
    """
    stray = Retired(blob_id, now + times.STRAY_RETENTION, size=size, stray=True)
    return replace(record, retired=(*record.retired, stray))


def with_rewritten(record: Record, known: Retired, now: int) -> Record:
    """An upload URL wrote a retired blob again, so it is due for deletion again."""
    if known.state in (RetiredState.IN_GRACE, RetiredState.STRAY) or known.due_at <= now:
        return record
    others = tuple(retired for retired in record.retired if retired.id != known.id)
    return replace(record, retired=(*others, known.to_delete(now)))


def without_deleted_uploads(record: Record, full_key: str) -> tuple[Record, Record] | None:
    """Splits a record in two: the record without the names of its deleted uploads, and a record that holds them.

    Returns None if there are too few such names, or if the record is itself such a holder.
    """
    deleted = [retired for retired in record.retired if retired.state is RetiredState.DELETED]
    if len(deleted) < limits.DELETED_UPLOADS or record.owner is not None:
        return None
    last = max(retired.due_at for retired in deleted)  # so that one call deletes them all
    holder = Record(retired=tuple(replace(retired, due_at=last) for retired in deleted), owner=full_key)
    return replace(record, retired=tuple(retired for retired in record.retired if retired not in deleted)), holder


def after_deletion(record: Record, ids: Collection[str], began: int) -> Record:
    """Drops the names of the deleted blobs.

    A name that could still be written after the deletion `began` stays, and is due again when that time ends.
    """
    retired = tuple(
        Retired(old.id, old.writable_until, old.writable_until, outcome=old.outcome) if old.id in ids else old
        for old in record.retired
        if old.id not in ids or old.writable_until > began
    )
    return replace(record, retired=retired)


def pending_after_write(record: Record, blob_id: str | None = None) -> tuple[Pending, ...]:
    """Returns the record's pending blobs after a delete or a write of content, which may come from the blob `blob_id`.

    The write supersedes every upload that would complete itself. If the write is itself an upload, it supersedes only
    those that began before it.
    """
    for index, pending in enumerate(record.pending):  # they are in the order in which they began
        if pending.id == blob_id:
            later = record.pending[index + 1 :]
            return superseding(record.pending[:index]) + (later if pending.upload else superseding(later))
    return record.pending and superseding(record.pending)


def upload_not_open(blob_id: str, outcome: UploadOutcome | None = None) -> NotFound:
    reasons = {
        None: "it is unknown here, or it has ended",
        UploadOutcome.COMMITTED: "it was committed, and its entry has been replaced or deleted since",
        UploadOutcome.SUPERSEDED: "a write or an upload that began later came first",
        UploadOutcome.ABORTED: "it was aborted",
        UploadOutcome.EXPIRED: "it expired, or made way for newer uploads to its key",
        UploadOutcome.ATTEMPT_SUPERSEDED: "its attempt was superseded",
    }
    return NotFound(f"The upload {quoted(blob_id)} is not open: {reasons.get(outcome, f'it was refused ({outcome})')}.")


def usable(record: Record, staged: Staged, task: TaskView) -> bool:
    """Whether a blob that the app staged can still be committed: it is pending, and no task's close has ended it."""
    pending = record.find_pending(staged.blob.id)
    return pending is not None and not pending.outlived(task)


def require_value_upload(record: Record, uploaded: Uploaded, key: Key, task: TaskView, *, kept: bool) -> None:
    """Raises unless the value's upload is open. No receipt stores the refusal, so a new upload can follow it."""
    pending = record.find_pending(uploaded.upload_id)
    if pending is not None and pending.is_value_upload and not pending.outlived(task):
        return
    outcome = next((retired.outcome for retired in record.retired if retired.id == uploaded.upload_id), None)
    if not kept and (outcome is UploadOutcome.TASK_CLOSED or (pending is not None and pending.outlived(task))):
        raise _closed_since(key)
    raise UploadIncomplete(
        f"{quoted(uploaded.upload_id)} is no open upload of a value to {quoted(key.state_id)}, so nothing was written "
        "now. An upload ends with the first write that names it, or when it expires."
    )


def committable(record: Record, staged: Staged, key: Key, task: TaskView) -> Staged:
    """Returns the staged upload, or raises if it can no longer be committed.

    The result has the pending blob's `writable_until`, because the upload's URL may have been renewed since the caller
    read the record.
    """
    pending = record.find_pending(staged.blob.id)
    if pending is None:
        raise upload_not_open(staged.blob.id)
    if pending.upload is not None and pending.upload.superseded:
        raise upload_not_open(staged.blob.id, UploadOutcome.SUPERSEDED)
    if pending.outlived(task):
        raise _closed_since(key)
    return replace(staged, blob=replace(staged.blob, writable_until=pending.writable_until))


def _closed_since(key: Key) -> TaskClosed:
    return TaskClosed(f"The task {quoted(key.namespace.task_id)} closed after this upload began.")
