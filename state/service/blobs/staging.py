"""Gets bytes into pending blobs ahead of the commit that makes them current."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from state.model import times
from state.model.blobs.names import new_blob_id
from state.model.blobs.stages import Blob, Pending
from state.model.blobs.upload_rules import with_pending
from state.model.records import EMPTY, Record
from state.model.writes.operations import Staged
from state.model.writes.rules import Actor, Fetched, NeedsBlob
from state.ports import NewBlob
from state.service.blobs.deleting import Slots, abandon_all
from state.service.blobs.hashing import hash_of_bytes
from state.service.commit.record_table import Changes, CommitTooLarge
from state.service.runtime.concurrency import chunks
from state.service.stores.store import Store
from taskstate.protocol.errors import StateError, Unavailable, detached
from taskstate.protocol.keys import Key

JSON = "application/json"
"""The content type of a value's blob."""

_AT_ONCE = 25
"""How many blobs go to the blob store together."""


async def note_pending(store: Store, actor: Actor, blobs: Sequence[tuple[Key, Pending]]) -> dict[str, StateError]:
    """Names blobs in the records of one partition. Returns the refusal of each that it did not name, by its id."""
    namespace, partition = blobs[0][0].namespace, store.partition(blobs[0][0])

    async def decide(records: dict[str, Record | None]) -> tuple[Changes[Record], dict[str, StateError]]:
        context = await store.write_context(namespace, actor, records.values())
        changes: Changes[Record] = {}
        refusals = {}
        for key, pending in blobs:
            before = changes.get(key.full) or records[key.full] or EMPTY
            try:
                if (after := with_pending(before, pending, key, context)) is not before:
                    changes[key.full] = after
            except StateError as refusal:
                refusals[pending.id] = detached(refusal)
        if len(refusals) < len(blobs):
            await store.tasks.note_activity(namespace, restoring=actor.restoring)
        return changes, refusals

    keys = list({key.full: None for key, _ in blobs})
    try:
        return (await store.records.update(partition, keys, decide, repeatable=True, guess=True))[0]
    except CommitTooLarge:  # the records still hold the values that the blobs are to replace
        half = len(blobs) // 2
        return await note_pending(store, actor, blobs[:half]) | await note_pending(store, actor, blobs[half:])


class ToStage(NamedTuple):
    """One operation's content, and the `Fetched` that takes its blob or the reason why it has none."""

    key: Key
    need: NeedsBlob
    fetched: Fetched


class Staging:
    """The pending blobs that one request has written, tracked so that those it does not commit can be deleted."""

    def __init__(self, store: Store, actor: Actor) -> None:
        self._store = store
        self._actor = actor
        self._noted: dict[str, Key] = {}
        self._written: set[str] = set()

    async def stage(self, wanted: Sequence[ToStage]) -> None:
        """Writes blobs for keys of one partition, after one commit that notes them all.

        If the blob store is slow, the last ones get neither a blob nor a failure, and their rules ask again.
        """
        store, by_id = self._store, {new_blob_id(): one for one in wanted}
        began, expires_at = store.clock.monotonic(), store.clock.now() + times.STAGING
        blobs = [
            (key, Pending(blob_id, expires_at, expires_at, keep_after_task=need.keep_after_task))
            for blob_id, (key, need, _) in by_id.items()
        ]
        failures = await note_pending(store, self._actor, blobs)
        noted = {pending.id: key for key, pending in blobs if pending.id not in failures}
        self._noted |= noted
        for turn, blob_ids in enumerate(chunks(list(noted), _AT_ONCE)):
            if store.clock.monotonic() - began > times.COMMIT_WINDOW:  # a write must land while its record names it
                if turn:
                    break
                raise Unavailable("Storage was too slow, and nothing was written.", retry_after=1)
            try:
                await self._write({blob_id: by_id[blob_id] for blob_id in blob_ids})
            except StateError as error:  # the blob store has failed, so the blobs that are left are not tried
                failures |= dict.fromkeys(noted.keys() - self._written, detached(error))
                break
        for blob_id, failure in failures.items():
            by_id[blob_id].fetched.not_staged = failure

    async def _write(self, by_id: dict[str, ToStage]) -> None:
        store, blobs = self._store, []
        for blob_id, (key, need, _) in by_id.items():
            name, content = store.blob_name(key.full, blob_id), need.content
            blobs.append(NewBlob(name, content.data, content.content_type or JSON, store.blob_metadata(key)))
        infos = await store.blobs.put_all(blobs)
        self._written.update(by_id)
        for (blob_id, one), info in zip(by_id.items(), infos, strict=True):
            content = one.need.content
            blob = Blob(blob_id, info.etag, await hash_of_bytes(content.data))
            one.fetched.staged = content, Staged(blob, info.size, content.content_type)

    async def abandon_unused(self, committed: Slots) -> None:
        def is_unused(blob_id: str, key: Key) -> bool:
            slot = committed.get(key.full)
            return slot is None or slot.record is None or slot.record.find_pending(blob_id) is not None

        unused = {blob_id: key for blob_id, key in self._noted.items() if is_unused(blob_id, key)}
        for written in (True, False):
            if blobs := {blob_id: key for blob_id, key in unused.items() if (blob_id in self._written) == written}:
                await abandon_all(self._store, blobs, still_writable=not written)
