"""Compares a store's records with its blobs. It is safe while the app runs, as each mismatch is read a second time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

from state.model import times
from state.model.blobs.damage import following, only_a_hash_can_tell, touched_outside
from state.model.blobs.names import parse_blob_name
from state.model.blobs.stages import Blob, RetiredState
from state.model.records import EMPTY, Record
from state.ports import BlobChanged, BlobInfo
from state.service.blobs.hashing import hash_of_blob
from state.service.blobs.outside_changes import as_seen, follow_blob
from state.service.paging import batches
from state.service.runtime.concurrency import each
from state.service.stores.markers import MARKER_KEY
from state.service.stores.store import Store
from taskstate.protocol.errors import Misconfigured
from taskstate.protocol.keys import SEPARATOR, Key, stored_key

_BLOBS_AT_ONCE = 4
_MOST_LOOKS = 3


@dataclass
class Held:
    """A blob that no record named. It can be recovered from storage until it is deleted."""

    name: str
    key: str
    until: datetime


@dataclass
class Findings:
    """The report of a check of one store."""

    store: str
    records: int = 0
    blobs: int = 0
    hashed: int = 0
    unhashed: int = 0
    """How many of the blobs that were to be hashed have no recorded hash to compare with."""
    foreign: int = 0
    """How many blobs in the container are outside the store's prefix. They are not checked."""
    missing: list[str] = field(default_factory=list)
    """Keys whose blob is gone."""
    damaged: list[str] = field(default_factory=list)
    """Keys whose blob has another size or hash than was written, or changed each time that it was read."""
    unreadable: list[str] = field(default_factory=list)
    """Keys whose record cannot be decoded. Their blobs are left alone."""
    unaccounted: list[str] = field(default_factory=list)
    """Names of blobs that no record names."""
    changed: list[str] = field(default_factory=list)
    """Keys whose blob has the right bytes under another ETag, as after a copy of the data folder."""
    unrecognized: list[str] = field(default_factory=list)
    """Names under the store's prefix that the app cannot have made. They are left alone."""
    held: list[Held] = field(default_factory=list)
    repaired: int = 0

    @property
    def sound(self) -> bool:
        return not (self.missing or self.damaged or self.unreadable or self.unaccounted)


async def check(
    store: Store, *, repair: bool = False, hashes: bool = False, progress: Callable[[int], object] = lambda _: None
) -> Findings:
    """Checks a store.

    `repair` brings entries up to date with their blobs, and has unaccounted blobs deleted in a week.
    """
    return await _Check(store, repair, hashes, progress).run()


class _Check:
    def __init__(self, store: Store, repair: bool, hashes: bool, progress: Callable[[int], object]) -> None:
        self._store = store
        self._repair = repair
        self._hashes = hashes
        self._progress = progress
        self._findings = Findings(store.config.name)
        self._named: set[tuple[str, str]] = set()
        self._suspects: dict[tuple[str, str], Blob] = {}
        """The entries' blobs that need a closer look, by key and blob id.

        The listing of blobs removes the sound ones.
        """

    async def run(self) -> Findings:
        await self._scan_records()
        await self._list_blobs()
        await each(self._suspects, self._look_at_entry, _BLOBS_AT_ONCE)
        for keys in (self._findings.missing, self._findings.damaged, self._findings.changed):
            keys.sort()
        return self._findings

    async def _scan_records(self) -> None:
        async for rows in batches(self._store.records.table, [""], "", first=1000):
            for found in rows:
                if (key := found.row.key) == MARKER_KEY:
                    continue
                try:
                    record = self._store.records.record(found)
                except Misconfigured:
                    self._findings.unreadable.append(key)
                    continue
                # Locks, receipts and deleted uploads have rows too, under ids that begin with an empty segment.
                self._findings.records += not stored_key(key).state_id.startswith(SEPARATOR)
                self._named |= {(record.owner or key, blob_id) for blob_id in record.blob_ids}
                self._note_held(key, record)
                if record.blob is not None:
                    self._suspects[key, record.blob.id] = record.blob
            self._report()

    async def _list_blobs(self) -> None:
        store, findings, unreadable = self._store, self._findings, set(self._findings.unreadable)
        async for info in store.blobs.list():
            self._report()
            if not info.name.startswith(f"{store.id}/"):
                findings.foreign += 1
                continue
            findings.blobs += 1
            if (parsed := parse_blob_name(store.id, info.name)) is None:
                findings.unrecognized.append(info.name)
                continue
            key, blob_id = parsed
            if (blob := self._suspects.get((key.full, blob_id))) is not None:
                if blob.etag == info.etag and not (self._hashes or blob.missing or blob.damaged or blob.unverified):
                    del self._suspects[key.full, blob_id]
            elif (key.full, blob_id) not in self._named and key.full not in unreadable:
                await self._look_at_stray(key, blob_id, info)

    async def _look_at_stray(self, key: Key, blob_id: str, info: BlobInfo) -> None:
        # The record is read before the blob. A blob is deleted before its name leaves the record, so one that still
        # exists after that read is truly unaccounted for.
        if blob_id in (await self._record(key)).blob_ids or await self._store.blobs.stat(info.name) is None:
            return
        if self._repair:
            self._note_held(key.full, await follow_blob(self._store, key, blob_id), blob_id)
            self._findings.repaired += 1
        else:
            self._findings.unaccounted.append(info.name)

    async def _look_at_entry(self, suspect: tuple[str, str], looks_left: int = _MOST_LOOKS) -> None:
        store, findings, key, blob_id = self._store, self._findings, stored_key(suspect[0]), suspect[1]
        info = await store.blobs.stat(store.blob_name(key.full, blob_id))
        entry = (await self._record(key)).entry
        if entry is None or entry.blob is None or entry.blob.id != blob_id:
            return None
        hashes: dict[str, str] = {}
        seen = as_seen(info, hashes)
        if info and seen and only_a_hash_can_tell(entry, seen):
            try:
                hashes[info.etag] = await hash_of_blob(store.blobs, info)
            except BlobChanged:
                if looks_left > 1:
                    return await self._look_at_entry(suspect, looks_left - 1)
                findings.damaged.append(key.full)
                return None
            seen = as_seen(info, hashes)
            findings.hashed += 1
            self._report()
        findings.unhashed += self._hashes and entry.blob.sha256 is None

        blob = following(entry, seen, store.clock.now(), entry.etag).blob
        assert blob is not None
        faulty, touched = blob.missing or blob.damaged, seen is None or touched_outside(entry, seen)
        # Damage that only a hash reveals is recorded even without `repair`, because readers could not detect it.
        if blob != entry.blob and (self._repair or not touched or (faulty and hashes)):
            await follow_blob(store, key, blob_id, hashes=hashes)
            findings.repaired += self._repair and not faulty
        elif touched and not faulty:
            findings.changed.append(key.full)
        if faulty:
            (findings.missing if info is None else findings.damaged).append(key.full)
        return None

    async def _record(self, key: Key) -> Record:
        return await self._store.records.get(self._store.partition(key), key.full) or EMPTY

    def _note_held(self, key: str, record: Record, only: str | None = None) -> None:
        self._findings.held += [
            Held(self._store.blob_name(key, retired.id), key, times.to_datetime(retired.due_at))
            for retired in record.retired
            if retired.state is RetiredState.STRAY and only in (None, retired.id)
        ]

    def _report(self) -> None:
        self._progress(self._findings.records + self._findings.blobs + self._findings.hashed)
