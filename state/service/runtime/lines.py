"""The order in which this instance's requests wait for each lock."""

from __future__ import annotations

import itertools
from bisect import bisect_left, insort
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass(order=True)
class Spot:
    """A holder's position in a line. A request that is sent again shares it with the earlier send."""

    since: int
    arrival: int
    key: str = field(compare=False)
    wakers: list[Callable[[], None]] = field(compare=False, default_factory=list)

    def wake(self) -> None:
        for wake in self.wakers:
            wake()


class Lines:
    """A line for each key, with the longest waiter first. A request is woken when it becomes the first."""

    def __init__(self) -> None:
        self._lines: dict[str, list[Spot]] = {}
        self._spots: dict[tuple[str, str], Spot] = {}
        self._arrivals = itertools.count()

    @contextmanager
    def joined(self, key: str, holder: str, since: int, wake: Callable[[], None]) -> Iterator[Spot]:
        line = self._lines.setdefault(key, [])
        if (spot := self._spots.get((key, holder))) is None:
            spot = self._spots[key, holder] = Spot(since, next(self._arrivals), key)
            insort(line, spot)
        spot.wakers.append(wake)
        try:
            yield spot
        finally:
            spot.wakers.remove(wake)
            if not spot.wakers:
                index = bisect_left(line, spot)
                del line[index], self._spots[key, holder]
                if not line:
                    del self._lines[key]
                elif index == 0:
                    line[0].wake()

    def is_first(self, spot: Spot) -> bool:
        return self._lines[spot.key][0] is spot

    def move_up(self, spot: Spot, since: int) -> None:
        """Moves a spot forward, if its holder has waited longer than was known."""
        if since < spot.since:
            line = self._lines[spot.key]
            del line[bisect_left(line, spot)]
            spot.since = since
            insort(line, spot)
            spot.wake()

    def wake(self, key: str, holder: str) -> None:
        if (spot := self._spots.get((key, holder))) is not None:
            spot.wake()
