"""The rows that an instance last saw, from which a writer guesses its records and saves a read."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence

from state.ports import Versioned
from taskstate.protocol import limits

_MEMORY_BYTES = 16 * limits.MIB
_OBJECT_BYTES = 600


class HitRate:
    """How often a kind of guess has recently been right. A right guess saves a call, and a wrong guess costs one."""

    __slots__ = ("_right", "favourable")

    def __init__(self) -> None:
        self.favourable = True
        self._right = 1.0

    def note(self, was_right: bool) -> None:
        self._right += (was_right - self._right) / 16
        self.favourable = self._right > 0.5


class RowCache:
    """The rows that this instance last read or wrote.

    They are kept undecoded, because most are never asked for again, and a record is many more objects to keep and to
    free.
    """

    def __init__(self) -> None:
        self._seen: OrderedDict[str, tuple[Versioned, int]] = OrderedDict()
        """Each row with its size in memory, by key, the oldest first."""
        self._bytes = 0
        self._hit_rate_if_seen, self._hit_rate_if_unseen = HitRate(), HitRate()

    def last_revision(self, key: str) -> str | None:
        return self._seen[key][0].revision if key in self._seen else None

    def guess(self, keys: Sequence[str]) -> tuple[dict[str, Versioned], HitRate]:
        """Returns the cached rows of the keys, and the hit rate of such guesses. Other keys are guessed absent."""
        rows = {}
        for key in keys:
            if key in self._seen:
                rows[key] = self._seen[key][0]
        return rows, self._hit_rate_if_seen if rows else self._hit_rate_if_unseen

    def remember(self, key: str, found: Versioned | None) -> None:
        seen = self._seen
        if key in seen:
            self._bytes -= seen.pop(key)[1]
        if found is not None:
            size = _OBJECT_BYTES + 3 * len(key) + len(found.row.body) + len(found.row.value or b"")
            seen[key] = found, size
            self._bytes += size
            while self._bytes > _MEMORY_BYTES:
                self._bytes -= seen.popitem(False)[1][1]
