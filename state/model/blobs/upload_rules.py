"""The rules for blobs that are still to be written."""

from __future__ import annotations

from msgspec.structs import replace

from state.model import times
from state.model.blobs.stages import Pending
from state.model.records import Record
from state.model.writes.rules import NeedsIO, WriteContext, require, require_may_write, require_open
from taskstate.protocol import limits
from taskstate.protocol.errors import Throttled, quoted
from taskstate.protocol.keys import Key


class NeedsUploadEnded(NeedsIO):
    """The key has as many open uploads as it may. The one to end is a superseded one, or else the oldest."""

    def __init__(self, pending: Pending) -> None:
        super().__init__()
        self.pending = pending


def with_pending(record: Record, pending: Pending, key: Key, context: WriteContext) -> Record:
    """Notes a blob that is about to be written. Raises `NeedsUploadEnded`."""
    if pending.id in record.blob_ids:
        return record
    require_may_write(context)
    # A patch of a kept entry does not name the flag, so the upload of its new value takes the flag from the entry.
    if pending.is_value_upload and (entry := record.visible(context.now, context.task)) and entry.keep_after_task:
        pending = replace(pending, keep_after_task=True)
    require_open(key, context.task, pending.keep_after_task)
    if pending.upload is not None:
        # A repeated request must reach its receipt, although its first send may have made the condition false.
        if context.actor.write_name is None:
            require(pending.upload.condition, record.visible(context.now, context.task), key)
        if len(uploads := [other for other in record.pending if other.upload]) >= limits.OPEN_UPLOADS:
            superseded = (other for other in uploads if other.upload and other.upload.superseded)
            raise NeedsUploadEnded(next(superseded, uploads[0]))
    most = limits.BLOB_NAMES if pending.upload is None else limits.BLOB_NAMES_FOR_UPLOAD
    if len(record.pending) + len(record.retired) >= most:
        detail = f"{quoted(key.state_id)} has {most:,} earlier blobs that storage has not deleted yet."
        raise _crowded(record, context.now, detail)
    # The record must outlast this commit's other sends. If it were removed first, a late send that creates it would
    # note the blob again, after its name had been given up for deletion.
    noted = (*record.pending, replace(pending, generation=context.task.generation))
    return replace(record, pending=noted, written=context.now, was_kept=record.was_kept or pending.keep_after_task)


def extended(record: Record, blob_id: str, expires_at: int, writable_until: int) -> Record:
    """Gives a pending blob more time."""
    pending = tuple(
        replace(one, expires_at=max(one.expires_at, expires_at), writable_until=max(one.writable_until, writable_until))
        if one.id == blob_id
        else one
        for one in record.pending
    )
    return replace(record, pending=pending)


def _crowded(record: Record, now: int, detail: str) -> Throttled:
    return Throttled(detail, retry_after=max(1, ((record.due_at or now) - now) / times.SECOND))
