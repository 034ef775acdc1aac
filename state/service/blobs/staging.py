"""Gets bytes into pending blobs ahead of the commit that makes them current."""

from __future__ import annotations

from state.model import times
from state.model.blobs.names import new_blob_id
from state.model.blobs.stages import Blob, Pending
from state.model.blobs.upload_rules import with_pending
from state.model.records import EMPTY, Record
from state.model.writes.operations import Content, Staged
from state.model.writes.rules import Actor
from state.service.blobs.deleting import Slots, abandon
from state.service.blobs.hashing import hash_of_bytes
from state.service.commit.record_table import Changes
from state.service.stores.store import Store
from taskstate.protocol.errors import Unavailable
from taskstate.protocol.keys import Key

JSON = "application/json"
"""The content type of a value's blob."""


async def note_pending(store: Store, actor: Actor, key: Key, pending: Pending) -> None:
    async def decide(records: dict[str, Record | None]) -> tuple[Changes[Record], None]:
        before = records[key.full] or EMPTY
        after = with_pending(before, pending, key, await store.write_context(key.namespace, actor, (before,)))
        await store.tasks.note_activity(key.namespace, restoring=actor.restoring)
        return ({} if after is before else {key.full: after}), None

    await store.records.update(store.partition(key), (key.full,), decide, repeatable=True, guess=True)


class Staging:
    """The pending blobs that one request has written, tracked so that those it does not commit can be deleted."""

    def __init__(self, store: Store, actor: Actor) -> None:
        self._store = store
        self._actor = actor
        self._noted: dict[str, Key] = {}
        self._written: set[str] = set()

    async def stage(self, key: Key, content: Content, keep_after_task: bool) -> Staged:
        store, blob_id = self._store, new_blob_id()
        began, expires_at = store.clock.monotonic(), store.clock.now() + times.STAGING
        await note_pending(store, self._actor, key, Pending(blob_id, expires_at, expires_at, 0, keep_after_task))
        self._noted[blob_id] = key
        if store.clock.monotonic() - began > times.COMMIT_WINDOW:  # the write must land while the record names it
            raise Unavailable("Storage was too slow, and nothing was written.", retry_after=1)
        name = store.blob_name(key.full, blob_id)
        info = await store.blobs.put(name, content.data, content.content_type or JSON, store.blob_metadata(key))
        self._written.add(blob_id)
        blob = Blob(blob_id, info.etag, await hash_of_bytes(content.data))
        return Staged(blob, info.size, content.content_type)

    async def abandon_unused(self, committed: Slots) -> None:
        for blob_id, key in self._noted.items():
            slot = committed.get(key.full)
            if slot is None or slot.record is None or slot.record.find_pending(blob_id):
                await abandon(self._store, key, (blob_id,), still_writable=blob_id not in self._written)
