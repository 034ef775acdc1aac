"""Copies an entry. A large one is copied block by block within storage, as an upload that the app sends itself."""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from state.model import times
from state.model.blobs.names import new_upload_id
from state.model.blobs.stages import CopySource, Pending, Upload, UploadOutcome
from state.model.writes.operations import Content, Found, Outcome, Save
from state.model.writes.options import Condition, SaveOptions
from state.model.writes.rules import Actor, require
from state.ports import BlobChanged
from state.service.blobs import uploads
from state.service.blobs.deleting import abandon
from state.service.blobs.repeats import earlier_outcome, requesting
from state.service.blobs.staging import JSON
from state.service.entries import reads
from state.service.entries.writes import write
from state.service.runtime.concurrency import each
from state.service.stores.store import Store
from taskstate.protocol import limits
from taskstate.protocol.errors import (
    BlobDamaged,
    BlobMissing,
    Forbidden,
    NotFound,
    PreconditionFailed,
    StorageFull,
    Unavailable,
    quoted,
)
from taskstate.protocol.keys import Key

BLOCK_BYTES = 64 * limits.MIB

_BLOCKS_AT_ONCE = 4


class Copy(Struct, frozen=True):
    """A request to copy the entry `source` to `key`."""

    source_store: Store
    source: Key
    source_etag: str | None
    store: Store
    key: Key
    options: SaveOptions
    condition: Condition
    keeps_tags: bool = True
    """The copy gets the source's tags, not those of `options`."""


class Unfinished(Struct, frozen=True):
    """The progress, in bytes, of a large copy that needs another request."""

    upload_id: str
    copied: int
    size: int


async def begin(copy: Copy, actor: Actor, token_ids: tuple[str, ...] = ()) -> Outcome | Unfinished:
    actor = _requesting(copy, actor)

    async def read(found: Found) -> tuple[Found, bytes | None]:
        entry = found.entry
        if not actor.may_read(entry):
            raise Forbidden(f"{quoted(copy.source.state_id)} is sensitive: copying it needs the scope sensitive:read.")
        require(Condition(copy.source_etag), entry, copy.source)
        if entry.blob is None:
            return found, found.value
        if entry.size > (limits.COPY_IN_MEMORY_BYTES if entry.is_file else copy.source_store.response_limit):
            await reads.require_unchanged(copy.source_store, copy.source, entry.blob)
            return found, None
        return found, await reads.fetch(copy.source_store, copy.source, entry, 0, entry.size)

    try:
        found, data = await reads.using(copy.source_store, copy.source, read)
    except (NotFound, PreconditionFailed, BlobMissing, BlobDamaged):
        # A repeat must succeed without its source, because a job that copies an entry often deletes it next.
        if (earlier := await earlier_outcome(copy.store, actor, copy.key)) is None:
            raise
        return earlier
    entry, options = found.entry, copy.options
    if entry.sensitive and options.sensitive is None:
        options = replace(options, sensitive=True)
    if copy.keeps_tags:
        options = replace(options, tags=entry.tags)
    if data is not None:
        return await write(
            copy.store, actor, Save(copy.key, Content(data, entry.content_type), options, copy.condition)
        )

    if (earlier := await earlier_outcome(copy.store, actor, copy.key)) is not None:
        return earlier
    assert entry.blob is not None
    now, source = copy.store.clock.now(), CopySource(entry.blob, entry.size)
    upload = Upload(options, copy.condition, entry.content_type, now, actor.name, token_ids=token_ids, source=source)
    pending = Pending(new_upload_id(now), now + times.COPY_PENDING, now + times.COPY_PENDING, upload=upload)
    return await _step(copy, actor, await uploads.note_upload(copy.store, actor, copy.key, pending), now)


async def resume(copy: Copy, actor: Actor, upload_id: str) -> Outcome | Unfinished:
    store, key, now, actor = copy.store, copy.key, copy.store.clock.now(), _requesting(copy, actor)
    record = await uploads.read_record(store, key)
    if record.find_pending(upload_id) is None and (earlier := await earlier_outcome(store, actor, key)):
        return earlier
    if found := await uploads.committed_entry(store, key, record, upload_id):
        return Outcome(True, found)
    pending, _ = await uploads.require_open(store, key, record, upload_id, copy=True)
    try:
        await uploads.extend(store, key, upload_id, now + times.COPY_PENDING, now + times.COPY_PENDING)
        return await _step(copy, actor, pending, now)
    except (NotFound, PreconditionFailed):
        # The request's first send may have committed the copy since the record was read.
        if (earlier := await earlier_outcome(store, actor, key)) is None:
            raise
        return earlier


async def _step(copy: Copy, actor: Actor, pending: Pending, began: int) -> Outcome | Unfinished:
    """Copies blocks as time allows, and commits the copy once it has them all.

    Storage knows which blocks it has, so any instance can go on with a copy.
    """
    store, upload = copy.store, pending.upload
    assert upload is not None and upload.source is not None
    name, source = store.blob_name(copy.key.full, pending.id), upload.source
    if (info := await store.blobs.stat(name)) is None:
        length = max(BLOCK_BYTES, source.size // limits.BLOB_BLOCKS + 1)
        blocks = {b"%06d" % (start // length): start for start in range(0, source.size, length)}
        try:
            copied = await _copy_blocks(copy, name, source, blocks, length, began)
            await reads.require_unchanged(copy.source_store, copy.source, source.blob)
        except (BlobChanged, StorageFull) as error:
            refusal = error if isinstance(error, StorageFull) else _source_gone(copy.source)
            await abandon(store, copy.key, (pending.id,), UploadOutcome.of_refusal(refusal.code), still_writable=True)
            raise refusal from None
        # A request that has run too long does not join the blocks: that write must land while the blob is pending.
        if copied < source.size or store.clock.now() - began > times.COPY_PENDING - times.STAGING:
            return Unfinished(pending.id, copied, source.size)
        await store.blobs.join_blocks(name, list(blocks), upload.content_type or JSON, store.blob_metadata(copy.key))
        if (info := await store.blobs.stat(name)) is None:
            raise Unavailable("The copy was given up just as it ended, and nothing was written.", retry_after=1)
    return await uploads.commit(store, actor, copy.key, pending, info, source.blob.sha256)


async def _copy_blocks(
    copy: Copy, name: str, source: CopySource, blocks: dict[bytes, int], length: int, began: int
) -> int:
    """Copies the missing blocks, as time allows. Returns how many bytes the copy then has."""
    store, origin = copy.store, copy.source_store
    sizes = await store.blobs.staged_blocks(name)
    missing = [block_id for block_id in blocks if block_id not in sizes]
    location = await origin.blobs.copy_source(
        origin.blob_name(copy.source.full, source.blob.id), began + times.COPY_PENDING
    )

    async def copy_block(block_id: bytes) -> None:
        if store.clock.now() - began <= times.COPY_STEP:
            size = min(length, source.size - blocks[block_id])
            await store.blobs.copy_block(name, block_id, location, blocks[block_id], size)
            sizes[block_id] = size

    await each(missing, copy_block, _BLOCKS_AT_ONCE)
    return sum(sizes.values())


def _requesting(copy: Copy, actor: Actor) -> Actor:
    request = (copy.source_store.id, copy.source.full, copy.source_etag, copy.options, copy.condition, copy.keeps_tags)
    return requesting(actor, copy.key, request)


def _source_gone(source: Key) -> PreconditionFailed:
    return PreconditionFailed(f"{quoted(source.state_id)} was deleted or changed during the copy. Nothing was saved.")
