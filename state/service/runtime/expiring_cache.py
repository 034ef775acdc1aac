"""What an instance remembers for a fixed time, to save reading it again."""

from __future__ import annotations

from collections import OrderedDict
from typing import Generic, TypeVar

from state.ports import Clock

K = TypeVar("K")
V = TypeVar("V")


class ExpiringCache(Generic[K, V]):
    def __init__(self, clock: Clock, lifetime: int) -> None:
        self._clock = clock
        self._lifetime = lifetime
        self._items: OrderedDict[K, tuple[int, V]] = OrderedDict()
        """Each value with the moment at which it expires, in the order in which they were put."""

    def get(self, key: K) -> V | None:
        item = self._items.get(key)
        return item[1] if item is not None and self._clock.monotonic() < item[0] else None

    def put(self, key: K, value: V, *, read_at: int | None = None) -> V:
        """The lifetime counts from `read_at`, the moment at which the value's read began, or else from now."""
        now = self._clock.monotonic()
        self.forget(key)
        while self._items and next(iter(self._items.values()))[0] <= now:
            self._items.popitem(last=False)
        self._items[key] = (now if read_at is None else read_at) + self._lifetime, value
        return value

    def swap(self, key: K, old: V, new: V) -> bool:
        """Puts `new` in the place of `old` for the rest of its lifetime. False if `old` was replaced or forgotten."""
        if (item := self._items.get(key)) is None or item[1] is not old:
            return False
        self._items[key] = item[0], new
        return True

    def forget(self, key: K) -> None:
        self._items.pop(key, None)
