"""The one write primitive: read records, decide their next state, commit if none has changed, or decide again."""

from __future__ import annotations

import random
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

from msgspec import Struct

from state.model import times
from state.model.writes.rules import NeedsIO
from state.ports import Clock, Conflict, Row, Table, Uncertain, Versioned, Write
from state.service.commit.before_commit import run_check
from state.service.commit.codecs import Codec
from state.service.commit.row_cache import RowCache
from state.service.commit.watches import Watchers
from state.service.runtime.memory import count_inline_value
from taskstate.protocol import limits
from taskstate.protocol.errors import OutcomeUnknown, StateError, Throttled, TooLarge, Unavailable

R = TypeVar("R")
T = TypeVar("T")

_MOST_ATTEMPTS = 200
_MOST_RESENDS = 2
_MOST_SNAPSHOT_READS = 3
_READ_KEYS = 100


class Slot(Struct, Generic[R], frozen=True, gc=False):
    """A key's record, if it has one, at a revision."""

    record: R | None = None
    revision: str | None = None
    stamp: str = ""


ABSENT: Slot[Any] = Slot()

Changes = dict[str, R | None]
"""The next record of each key that changes. None removes it."""
Decide = Callable[[dict[str, R | None]], Awaitable[tuple[Changes[R], T]]]
"""A function from the keys' present records to their changes and a result for the caller."""


class CommitTooLarge(TooLarge):
    """Raised before anything is sent, so that work which need not be atomic can be split."""


class RecordTable(Generic[R]):
    """A table whose rows are read and written as records of one type."""

    def __init__(self, table: Table, codec: Codec[R], clock: Clock) -> None:
        self.table = table
        self._codec = codec
        self._clock = clock
        self._row_cache = RowCache()
        self._random = random.Random()
        self.watchers = Watchers(table, clock, self.read, self._row_cache.last_revision)

    def unique(self, size: int) -> str:
        """Returns `size` random bytes in hex, not fit for a secret. A system call for each would slow bulk saves."""
        return self._random.getrandbits(8 * size).to_bytes(size).hex()

    def slot(self, found: Versioned) -> Slot[R]:
        return Slot(self.record(found), found.revision, found.row.stamp)

    def record(self, found: Versioned) -> R:
        if found.row.value is not None:
            count_inline_value(len(found.row.value))
        return self._codec.decode(found.row)

    def records(self, rows: Sequence[Versioned]) -> list[R]:
        count_inline_value(sum([len(found.row.value or b"") for found in rows]))
        return [self._codec.decode(found.row) for found in rows]

    async def get(self, partition: str, key: str, *, eventual: bool = False) -> R | None:
        return (await self.read(partition, (key,), eventual=eventual))[key].record

    async def read(self, partition: str, keys: Sequence[str], *, eventual: bool = False) -> dict[str, Slot[R]]:
        """Reads the keys' records. If they need several calls, those are made one after another, in the keys' order."""
        rows = await self.table.read(partition, keys[:_READ_KEYS], eventual=eventual)
        for start in range(_READ_KEYS, len(keys), _READ_KEYS):
            rows |= await self.table.read(partition, keys[start : start + _READ_KEYS], eventual=eventual)
        slots: dict[str, Slot[R]] = {}
        for key in keys:
            found = rows.get(key)
            slots[key] = slot = ABSENT if found is None else self.slot(found)
            self._row_cache.remember(key, found)
            self.watchers.was_read(key, slot.revision)
        return slots

    async def snapshot(self, partition: str, keys: Sequence[str]) -> dict[str, Slot[R]] | None:
        """Returns the records as they all were at one moment, by reading until two reads agree. None if no two did."""
        began = self._clock.monotonic()
        slots = await self.read(partition, keys)
        if len(keys) == 1:
            return slots
        for _ in range(_MOST_SNAPSHOT_READS - 1):
            before, slots = slots, await self.read(partition, keys)
            # Past the window, a key that was absent both times could have had an entry and its tombstone meanwhile.
            in_time = self._clock.monotonic() - began <= times.COMMIT_WINDOW
            if in_time and all(before[key].revision == slots[key].revision for key in keys):
                return slots
        return None

    async def update(
        self,
        partition: str,
        keys: Sequence[str],
        decide: Decide[R, T],
        *,
        repeatable: bool,
        guess: bool = False,
        known: Mapping[str, Slot[R]] | None = None,
        extra_bytes: int = 0,
    ) -> tuple[T, dict[str, Slot[R]]]:
        """Commits what `decide` makes of the keys' records, and returns its result and the records that it left.

        `repeatable`: deciding twice does no harm, so a lost reply is just a reason to look again.
        `guess`: skip the first read, and take each key to be as this instance last saw it, or else absent,
            while such guesses are mostly right.
        `known`: skip the first read, because the caller has just read these records.
        `extra_bytes`: how far the commit may exceed its size limit.
        """
        began = self._clock.monotonic()
        guessed, hit_rate = self._row_cache.guess(keys) if guess and known is None else ({}, None)
        guess = hit_rate is not None and hit_rate.favourable
        if known is not None:
            slots = {key: known[key] for key in keys}
        elif guess:
            slots = dict.fromkeys(keys, ABSENT)
            for key, found in guessed.items():
                slots[key] = self.slot(found)
        else:
            slots = await self.read(partition, keys)

        for attempt in range(_MOST_ATTEMPTS):
            if hit_rate is not None and not guess:  # compare the guess with a real read, even if it was not used
                hit_rate.note(_as_guessed(slots, guessed))
                hit_rate = None
            # A guess counts only once a commit has checked it: it never refuses a write or answers without one.
            try:
                changes, result = await decide({key: slot.record for key, slot in slots.items()})
                writes = self._writes(partition, slots, changes, repeatable)
                if len(writes) > 1:
                    _refuse_oversize(writes, extra_bytes)
            except (StateError, NeedsIO):
                if not guess:
                    raise
            else:
                # A commit checks only the keys that it writes, so a guess is used only if every key is written.
                if not guess or len(changes) == len(slots):
                    try:
                        slots = slots | await self._commit(partition, writes, changes, began, repeatable)
                    except Conflict:
                        if attempt > 1:
                            await self._clock.sleep(random.uniform(0, min(2**attempt, 250)))
                    else:
                        if hit_rate is not None:
                            hit_rate.note(True)
                        return result, slots
            if self._clock.monotonic() - began > times.COMMIT_WINDOW:
                break
            guess = False
            slots = await self.read(partition, keys)
        raise Throttled("The keys kept changing, or storage was slow, and nothing was written.", retry_after=1)

    def _writes(self, partition: str, slots: dict[str, Slot[R]], changes: Changes[R], repeatable: bool) -> list[Write]:
        # Background work keeps the row's stamp, so that a caller who lost its reply can still recognise its write.
        stamp = "" if repeatable else self.unique(8)
        writes = []
        for key, record in changes.items():
            row = None if record is None else self._codec.encode(key, partition, record, stamp or slots[key].stamp)
            writes.append(Write(key, row, slots[key].revision))
        # Index rows come last and have no conditions of their own, since their record's condition guards them.
        for key, record in changes.items():
            writes += self._codec.index_writes(key, partition, slots[key].record, record)
        return writes

    async def _commit(
        self, partition: str, writes: list[Write], changes: Changes[R], began: int, repeatable: bool
    ) -> dict[str, Slot[R]]:
        if not writes:
            return {}
        await run_check()  # after `began`, so that the commit window also bounds the age of the check
        try:
            return self._written(writes, await self._send(partition, writes, began), changes)
        except Uncertain:
            if repeatable:
                raise Conflict from None
            return await self._resolve(partition, writes, changes, began)

    def _send(self, partition: str, writes: list[Write], began: int) -> Awaitable[list[str | None]]:
        # Tombstones and the last pass of a task's cleanup rely on this time limit: see times.IN_FLIGHT.
        if self._clock.monotonic() - began > times.COMMIT_WINDOW:
            raise Unavailable("Storage was too slow, and nothing was written.", retry_after=1)
        return self.table.commit(partition, writes)

    async def _resolve(
        self, partition: str, writes: list[Write], changes: Changes[R], began: int
    ) -> dict[str, Slot[R]]:
        """Finds out whether a commit without a reply applied.

        The commit may be sent again, but is not decided again.
        """
        own = writes[: len(changes)]
        with suppress(StateError):
            for resends_left in range(_MOST_RESENDS, -1, -1):
                slots = await self.read(partition, list(changes))
                if any(write.row and write.row.stamp == slots[write.key].stamp for write in own):
                    return slots
                if not resends_left or any(slots[write.key].revision != write.revision for write in own):
                    break
                with suppress(Uncertain, Conflict):  # the conflict may be with an earlier send, landing late
                    return self._written(writes, await self._send(partition, writes, began), changes)
        raise OutcomeUnknown("Storage did not say whether the write applied. Read before writing again.", retry_after=1)

    def _written(self, writes: list[Write], revisions: list[str | None], changes: Changes[R]) -> dict[str, Slot[R]]:
        slots: dict[str, Slot[R]] = {}
        for write, revision in zip(writes[: len(changes)], revisions, strict=False):
            key, row = write.key, write.row
            slots[key] = ABSENT if row is None else Slot(changes[key], revision, row.stamp)
            self._row_cache.remember(key, None if row is None or revision is None else Versioned(row, revision))
            self.watchers.was_committed(key, revision)
        return slots


def _as_guessed(slots: dict[str, Slot[R]], guessed: dict[str, Versioned]) -> bool:
    return all(slot.revision == (guessed[key].revision if key in guessed else None) for key, slot in slots.items())


def _refuse_oversize(writes: list[Write], extra_bytes: int) -> None:
    size = sum(_size_as_sent(write.row) for write in writes)
    if size > limits.COMMIT_BYTES + extra_bytes:
        raise CommitTooLarge(  # the message leaves out the size, which could reveal a sensitive value's
            f"A transaction's records may take {limits.COMMIT_BYTES:,} bytes as stored; these take more. "
            "That counts the entries that it checks or patches, but no value large enough to move to a blob."
        )


def _size_as_sent(row: Row | None) -> int:
    """Returns an upper bound on a row's size in a Cosmos batch.

    There the value is escaped as a JSON string, and the key appears in three forms.
    """
    if row is None:
        return 400
    value = row.value or b""
    escapes = len(value) - len(value.translate(None, b'"\\\t\r\n'))
    return 400 + 5 * len(row.key.encode()) + len(row.body) + len(value) + escapes
