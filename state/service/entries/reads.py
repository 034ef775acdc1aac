"""Reading one entry, its value, or its blob."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from state.model import times
from state.model.blobs.stages import Blob
from state.model.records import Record, StoredEntry
from state.model.tasks.records import NO_TASK, TaskView
from state.model.writes.operations import Found
from state.model.writes.rules import Actor, absent
from state.ports import BlobChanged, SignedUrl
from state.service.blobs.hashing import hash_of_bytes
from state.service.blobs.outside_changes import follow_blob
from state.service.blobs.staging import JSON
from state.service.runtime.concurrency import each
from state.service.runtime.memory import make_room
from state.service.stores.store import Store
from taskstate.protocol.errors import BlobDamaged, BlobMissing, NotFound, StateError, Throttled, quoted
from taskstate.protocol.jsontext import trimmed
from taskstate.protocol.keys import Key, Namespace

T = TypeVar("T")

_MOST_ATTEMPTS = 20
_VALUE_DISPOSITION = 'attachment; filename="value.json"'


async def get(store: Store, actor: Actor, key: Key) -> Found:
    return await using(store, key, lambda found: with_value(store, actor, found))


async def with_value(store: Store, actor: Actor, found: Found) -> Found:
    """Returns the entry with its value from its blob, or a URL for one that is too large. Raises `BlobChanged`."""
    if not needs_loading(found, actor):
        return found
    if found.entry.size > store.response_limit:
        signed, _ = await download_url(store, found, _VALUE_DISPOSITION)
        return replace(found, value_url=signed.url)
    return replace(found, value=await fetch(store, found.key, found.entry, 0, found.entry.size))


async def with_url_if_left_out(store: Store, actor: Actor, found: Found) -> Found:
    """Adds a URL to a write's outcome that had no room for the value. It never fails, since the write has committed."""
    if found.value is None and needs_loading(found, actor):
        with suppress(StateError):
            return replace(found, value_url=(await _signed_url(store, found, _VALUE_DISPOSITION))[0].url)
    return found


async def using(store: Store, key: Key, use: Callable[[Found], Awaitable[T]], *, eventual: bool = False) -> T:
    """Reads the entry and runs `use` on it. If `use` finds that the blob has changed, both are done again."""
    for _ in range(_MOST_ATTEMPTS):
        found = await visible(store, key, await store.records.get(store.partition(key), key.full, eventual=eventual))
        if found is None:
            raise absent(key)
        try:
            return await use(found)
        except BlobChanged:
            await refuse_if_lost(store, key, found.entry)
            eventual = False
    raise Throttled(f"{quoted(key.state_id)} is being replaced faster than it can be read.", retry_after=1)


async def visible(store: Store, key: Key, record: Record | None) -> Found | None:
    if record is None:
        return None
    task = await _task(store, key.namespace, (record,)) if _is_task_state(key, record) else NO_TASK
    return _found(key, record, task, store.clock.now())


async def all_visible(store: Store, records: Sequence[tuple[Key, Record | None]]) -> list[Found | None]:
    """Does what `visible` does for many records. It asks once for each task, as a closed task is never cached."""
    by_task: dict[Namespace, list[Record]] = {}
    for key, record in records:
        if record and _is_task_state(key, record):
            by_task.setdefault(key.namespace, []).append(record)
    tasks = {}
    if by_task:
        views = await each(by_task, lambda namespace: _task(store, namespace, by_task[namespace]))
        tasks = dict(zip(by_task, views, strict=True))
    now = store.clock.now()
    return [
        _found(key, record, tasks.get(key.namespace, NO_TASK) if tasks else NO_TASK, now) if record else None
        for key, record in records
    ]


def _is_task_state(key: Key, record: Record) -> bool:
    return key.namespace.task_id is not None and record.entry is not None


def _task(store: Store, namespace: Namespace, records: Sequence[Record]) -> Awaitable[TaskView]:
    """Returns a view of the task by which the entries of these records can be judged."""
    generations = [record.generation for record in records if record.entry and not record.entry.keep_after_task]
    return store.tasks.view(namespace, max(generations)) if generations else store.tasks.view_for_kept(namespace)


def _found(key: Key, record: Record, task: TaskView, now: int) -> Found | None:
    entry = record.visible(now, task)
    return None if entry is None else Found(key, entry, task.deadline, record.value)


def needs_loading(found: Found, actor: Actor) -> bool:
    return found.entry.blob is not None and actor.may_read_value(found.entry)


def require_file(found: Found) -> None:
    if not found.entry.is_file:
        raise NotFound(f"{quoted(found.key.state_id)} holds a value, not a blob.")


async def fetch(store: Store, key: Key, entry: StoredEntry, start: int, length: int) -> bytes:
    """Reads a range of the entry's blob, and checks the hash if that is the whole blob. Raises `BlobChanged`."""
    blob = entry.blob
    assert blob is not None
    if blob.missing or blob.damaged:
        raise BlobChanged
    await make_room(length)
    data = await store.blobs.get(store.blob_name(key.full, blob.id), blob.etag, start, length)
    if length == entry.size and blob.sha256 is not None and (sha256 := await hash_of_bytes(data)) != blob.sha256:
        await follow_blob(store, key, blob.id, hashes={blob.etag: sha256})
        raise BlobChanged
    return data if entry.is_file else trimmed(data)


async def require_unchanged(store: Store, key: Key, blob: Blob) -> None:
    """Raises `BlobChanged` unless the blob is sound and has the recorded ETag.

    Use it where the app does not read the bytes itself, as with a signed URL or a copy within storage.
    """
    info = await store.blobs.stat(store.blob_name(key.full, blob.id))
    if blob.missing or blob.damaged or info is None or info.etag != blob.etag:
        raise BlobChanged


async def download_url(store: Store, found: Found, disposition: str) -> tuple[SignedUrl, int]:
    """A URL for the entry's blob, and its end. Raises `BlobChanged`."""
    assert found.entry.blob is not None
    await require_unchanged(store, found.key, found.entry.blob)
    return await _signed_url(store, found, disposition)


async def _signed_url(store: Store, found: Found, disposition: str) -> tuple[SignedUrl, int]:
    entry = found.entry
    assert entry.blob is not None
    expires_at = store.clock.now() + times.DOWNLOAD_URL
    expires_at = min(expires_at, found.expires_at or expires_at)
    name = store.blob_name(found.key.full, entry.blob.id)
    return await store.blobs.download_url(name, entry.content_type or JSON, disposition, expires_at), expires_at


async def refuse_if_lost(store: Store, key: Key, entry: StoredEntry) -> None:
    """Handles a `BlobChanged`: raises if the entry's blob is missing or damaged, and returns if a retry may succeed."""
    assert entry.blob is not None
    blob = (await follow_blob(store, key, entry.blob.id)).blob
    if blob is None or blob.id != entry.blob.id:
        return
    if blob.missing:
        raise blob_missing(key, entry)
    if blob.damaged:
        raise BlobDamaged(
            f"The blob of {quoted(key.state_id)} is not what was written: it changed in storage, and not by this app. "
            "Restore it, save the entry again, or take it as it is with `taskstate accept` (POST .../blob/accept)."
        )


def blob_missing(key: Key, entry: StoredEntry) -> BlobMissing:
    return BlobMissing(
        f"The blob of {quoted(key.state_id)} was {'removed from' if entry.is_file else 'removed or changed in'} "
        "storage, and not by this app. Restore it, or save or delete the entry."
    )
