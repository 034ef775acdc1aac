"""Direct uploads: the caller writes a pending blob through a signed URL, and a save then makes it current."""

from __future__ import annotations

import re
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from state.model import times
from state.model.blobs.blob_rules import upload_not_open
from state.model.blobs.names import new_upload_id
from state.model.blobs.stages import Blob, Pending, Upload, UploadOutcome
from state.model.blobs.upload_rules import NeedsUploadEnded, extended
from state.model.records import EMPTY, Record
from state.model.tasks.records import require_current
from state.model.writes.operations import Found, Outcome, Save, Staged
from state.model.writes.options import Condition, SaveOptions
from state.model.writes.receipts import key_reused
from state.model.writes.rules import Actor
from state.ports import BlobChanged, BlobInfo, SignedUrl
from state.service.blobs.deleted_uploads import find_retired
from state.service.blobs.deleting import abandon, give_up
from state.service.blobs.hashing import hash_of_blob
from state.service.blobs.repeats import earlier_outcome, requesting
from state.service.blobs.staging import JSON, note_pending
from state.service.commit.record_table import Changes
from state.service.entries.partitions import require_guardable
from state.service.entries.reads import visible
from state.service.entries.writes import write
from state.service.stores.store import Store
from taskstate.protocol import limits
from taskstate.protocol.errors import (
    Forbidden,
    IdempotencyKeyReused,
    InvalidRequest,
    LockLost,
    NotFound,
    PreconditionFailed,
    Superseded,
    TaskCanceled,
    TaskClosed,
    Throttled,
    UploadIncomplete,
    quoted,
)
from taskstate.protocol.keys import Key

_FINAL_REFUSALS = (PreconditionFailed, TaskClosed, Superseded, TaskCanceled, LockLost, Forbidden, IdempotencyKeyReused)
"""The refusals of a commit after which the upload is given up and its blob deleted."""
_MOST_ENDED = 20
"""How many open uploads one request ends to make way for its own. Other requests may take each place that it frees."""
_UPLOAD_ID = re.compile("[0-9a-f]{24}")


class Ticket(Struct, frozen=True):
    """What a caller needs to send an upload's bytes: the upload's id, a signed URL, and the URL's end."""

    upload_id: str
    target: SignedUrl
    expires_at: int


async def begin(
    store: Store,
    actor: Actor,
    key: Key,
    options: SaveOptions,
    condition: Condition,
    content_type: str | None,
    *,
    auto_complete: bool,
    token_ids: tuple[str, ...] = (),
) -> Ticket:
    """Begins the upload of a file, or with no `content_type`, of a value."""
    now = store.clock.now()
    look_at = now + times.SECOND if auto_complete else None
    upload = Upload(options, condition, content_type, now, actor.name, look_at, token_ids=token_ids)
    ticket = await _ticket(store, key, new_upload_id(now), content_type)
    await note_upload(store, actor, key, Pending(ticket.upload_id, *_deadlines(store, ticket), upload=upload))
    return ticket


async def note_upload(store: Store, actor: Actor, key: Key, pending: Pending) -> Pending:
    """Adds the upload to the key's record, with the attempt and the guards that its commit will need."""
    assert pending.upload is not None
    if actor.lock is not None:
        require_guardable(store, actor.lock, key)
    upload = replace(pending.upload, attempt=actor.attempt, lock=actor.lock, guard=actor.guard, spelling=key.spelling)
    pending = replace(pending, keep_after_task=bool(upload.options.keep_after_task), upload=upload)
    for _ in range(_MOST_ENDED):
        try:
            refusals = await store.writers.run((key.full,), lambda: note_pending(store, actor, [(key, pending)]))
        except NeedsUploadEnded as need:
            in_the_way = need.pending
        else:
            if refusals:
                raise refusals.pop(pending.id)
            return pending
        if in_the_way.completes_itself:  # its bytes may have arrived, and their sender counts on the commit
            await complete_if_arrived(store, key, in_the_way)
        await give_up(store, key, (in_the_way.id,), UploadOutcome.EXPIRED, still_writable=True)
    raise Throttled(f"Other uploads to {quoted(key.state_id)} kept beginning, and this one did not.", retry_after=1)


async def renew(store: Store, key: Key, upload_id: str) -> Ticket:
    """Returns a new URL for an open upload. The blocks that have been sent stay."""
    _, upload = await require_open(store, key, await read_record(store, key), upload_id, copy=False)
    ticket = await _ticket(store, key, upload_id, upload.content_type)
    await extend(store, key, upload_id, *_deadlines(store, ticket))
    return ticket


async def extend(store: Store, key: Key, upload_id: str, expires_at: int, writable_until: int) -> None:
    async def decide(records: dict[str, Record | None]) -> tuple[Changes[Record], None]:
        before = records[key.full] or EMPTY
        if before.find_pending(upload_id) is None:
            raise upload_not_open(upload_id)
        after = extended(before, upload_id, expires_at, writable_until)
        return ({} if after == before else {key.full: after}), None

    await store.records.update(store.partition(key), (key.full,), decide, repeatable=True)


async def complete(
    store: Store, actor: Actor, key: Key, upload_id: str, sha256: str | None, size: int | None = None
) -> Found:
    """Commits the upload. Once it has ended, a repeat is answered from its receipt or else from its entry."""
    record = await read_record(store, key)
    if record.find_pending(upload_id) is None and (found := await _receipted(store, actor, key, sha256, size)):
        return found
    if found := await committed_entry(store, key, record, upload_id):
        return found
    pending, _ = await require_open(store, key, record, upload_id, copy=False)
    if pending.is_value_upload:
        raise InvalidRequest(
            "This upload holds a value. Name it in a save's `valueUpload` or a patch's `replaceUpload`."
        )
    info = await store.blobs.stat(store.blob_name(key.full, upload_id))
    if info is None:
        # The upload may have ended and its blob been deleted since the first read, which calls for another answer.
        if (record := await read_record(store, key)).find_pending(upload_id) is None:
            return await complete(store, actor, key, upload_id, sha256, size)
        await require_open(store, key, record, upload_id, copy=False)
        raise UploadIncomplete("The upload's URL has had no Put Blob or Put Block List yet. Send the bytes first.")
    # A declared hash is checked only if the blob is no larger than a request body. Otherwise it is trusted.
    actual = await _hash_if_small(store, info) if sha256 is None or info.size <= limits.BODY_BYTES else None
    if size not in (None, info.size) or (sha256 and actual and sha256 != actual):
        await abandon(store, key, (upload_id,), UploadOutcome.INVALID_REQUEST, still_writable=True)
        raise InvalidRequest(
            f"The {info.size:,} bytes that arrived do not have the declared size or sha256, so nothing was saved. "
            "Begin another upload."
        )
    sha256 = sha256 or actual
    assert pending.upload is not None
    request = (pending.upload.options, pending.upload.condition, pending.upload.content_type, info.size, sha256)
    outcome = await commit(store, requesting(actor, key, request), key, pending, info, sha256)
    assert outcome.found is not None
    return outcome.found


async def _receipted(store: Store, actor: Actor, key: Key, sha256: str | None, size: int | None) -> Found | None:
    """Returns the entry that an upload to this key saved under the actor's Idempotency-Key, if one did."""
    earlier = await earlier_outcome(store, actor, key, any_request=True)
    if earlier is None or (found := earlier.found) is None:
        return None
    saved = found.entry.blob.sha256 if found.entry.blob else None
    if size not in (None, found.entry.size) or (sha256 and saved and sha256 != saved):
        raise key_reused()
    return found


async def complete_if_arrived(store: Store, key: Key, pending: Pending) -> None:
    """Commits a self-completing upload if its blob has arrived, or deletes the blob if the upload was superseded."""
    assert pending.upload is not None
    info = await store.blobs.stat(store.blob_name(key.full, pending.id))
    if info is not None and pending.upload.superseded:
        await abandon(store, key, (pending.id,), UploadOutcome.SUPERSEDED, still_writable=True)
    elif info is not None:
        with suppress(*_FINAL_REFUSALS, NotFound):
            await commit(store, Actor(pending.upload.begun_by), key, pending, info, await _hash_if_small(store, info))


async def abort(store: Store, key: Key, upload_id: str) -> UploadOutcome:
    """Aborts the upload and returns its outcome, which is not `ABORTED` if it had already ended in another way."""
    await give_up(store, key, (upload_id,), UploadOutcome.ABORTED, still_writable=True)
    return await outcome_of(store, key, upload_id)


async def outcome_of(store: Store, key: Key, upload_id: str) -> UploadOutcome:
    record = await read_record(store, key)
    if (pending := record.find_pending(upload_id)) is not None and pending.completes_itself:
        await complete_if_arrived(store, key, pending)  # the blob's event may be late
        record = await read_record(store, key)
    if (outcome := await _outcome(store, key, record, upload_id)) is None:
        raise NotFound(f"There is no upload {quoted(upload_id)}. One is forgotten an hour after its URL's end.")
    return outcome


async def is_open(store: Store, key: Key, upload_id: str) -> bool:
    return (await read_record(store, key)).find_pending(upload_id) is not None


async def read_record(store: Store, key: Key) -> Record:
    return await store.records.get(store.partition(key), key.full) or EMPTY


async def committed_entry(store: Store, key: Key, record: Record, upload_id: str) -> Found | None:
    """Returns the entry if this upload is already its blob, which means that the request is a repeat."""
    return await visible(store, key, record) if record.blob is not None and record.blob.id == upload_id else None


async def require_open(store: Store, key: Key, record: Record, upload_id: str, *, copy: bool) -> tuple[Pending, Upload]:
    pending = record.find_pending(upload_id)
    if pending is None or pending.upload is None or pending.upload.superseded:
        if (await store.tasks.view(key.namespace)).closed:
            raise TaskClosed(f"The task {quoted(key.namespace.task_id)} closed, and the upload went with it.")
        raise upload_not_open(upload_id, await _outcome(store, key, record, upload_id))
    if (pending.upload.source is not None) != copy:
        raise upload_not_open(upload_id)
    return pending, pending.upload


async def commit(store: Store, actor: Actor, key: Key, pending: Pending, info: BlobInfo, sha256: str | None) -> Outcome:
    upload = pending.upload
    assert upload is not None
    staged = Staged(Blob(pending.id, info.etag, sha256), info.size, upload.content_type)
    save = Save(replace(key, spelling=upload.spelling), staged, upload.options, upload.condition)
    # The commit writes as the older of the two attempts, so it is refused if either has been superseded.
    attempt = min(filter(None, (upload.attempt, actor.attempt)), default=0)
    try:
        if upload.token_ids and await store.is_revoked(upload.token_ids):
            raise Forbidden("The token that began this upload has been revoked, so nothing was saved.")
        # A write has room for one guard, so the upload's own is checked here if the request has another.
        if upload.guard and actor.guard and upload.guard != actor.guard:
            require_current(
                upload.guard.attempt, await store.tasks.view_of_guard(key.namespace.isolation, upload.guard)
            )
        writer = replace(actor, attempt=attempt, lock=upload.lock or actor.lock, guard=actor.guard or upload.guard)
        outcome = await write(store, writer, save)
    except _FINAL_REFUSALS as refusal:
        await abandon(store, key, (pending.id,), UploadOutcome.of_refusal(refusal.code), still_writable=True)
        raise
    assert outcome.found is not None
    # If a receipt answered the save, this upload was a repeat and its blob is not needed.
    if (blob := outcome.found.entry.blob) is None or blob.id != pending.id:
        await abandon(store, key, (pending.id,), still_writable=True)
    return outcome


async def _outcome(store: Store, key: Key, record: Record, upload_id: str) -> UploadOutcome | None:
    if (pending := record.find_pending(upload_id)) is not None:
        closed = pending.outlived(await store.tasks.view(key.namespace))
        return pending.outcome(UploadOutcome.TASK_CLOSED if closed else UploadOutcome.OPEN)
    if record.blob is not None and record.blob.id == upload_id:
        return UploadOutcome.COMMITTED
    if not _UPLOAD_ID.fullmatch(upload_id):
        return None
    retired = await find_retired(store, store.partition(key), key.full, record, upload_id)
    return retired.outcome if retired else None


async def _ticket(store: Store, key: Key, upload_id: str, content_type: str | None) -> Ticket:
    name, url_end = store.blob_name(key.full, upload_id), store.clock.now() + store.upload_window
    return Ticket(
        upload_id, await store.blobs.upload_url(name, content_type or JSON, store.blob_metadata(key), url_end), url_end
    )


def _deadlines(store: Store, ticket: Ticket) -> tuple[int, int]:
    """When the upload expires, and until when its blob could be written."""
    return ticket.expires_at + min(
        store.upload_window, times.UPLOAD_COMPLETION
    ), ticket.expires_at + times.UPLOAD_OVERRUN


async def _hash_if_small(store: Store, info: BlobInfo) -> str | None:
    """Returns the blob's hash, or None if the blob is too large to read here or has changed.

    Without a hash, damage that keeps the size could never be told from the same bytes under another ETag.
    """
    if info.size <= limits.HASHED_BYTES:
        with suppress(BlobChanged):  # the upload was given up meanwhile, and its commit will say so
            return await hash_of_blob(store.blobs, info)
    return None
