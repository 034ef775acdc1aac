"""Finds what an export has to copy, from the stores' usage, while the export copies what has been found."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

from taskstate import Store
from taskstate.archive.work import Totals

Place = tuple[str, str | None]
"""A store's name, and the isolation key of a tenant that has entries in it."""


class Survey:
    def __init__(self) -> None:
        self.expected: Totals | None = None
        """What the stores hold, once all of it has been counted."""
        self._found: SimpleQueue[Place | None] = SimpleQueue()
        self._stopped = False

    def places(self, stores: Mapping[str, Store]) -> Generator[Place, None, None]:
        """Yields each place once, and then raises the count's failure, if any. Closing the iterator stops the count."""
        with ThreadPoolExecutor(1) as thread:
            try:
                counting = thread.submit(self._count, stores)
                counting.add_done_callback(lambda _: self._found.put(None))
                yield from iter(self._found.get, None)
                counting.result()
            finally:
                self._stopped = True

    def _count(self, stores: Mapping[str, Store]) -> None:
        totals, seen = Totals(), set()
        for name, store in stores.items():
            for usage in store.usage():
                if self._stopped:
                    return
                if (place := (name, usage.isolation_key)) not in seen:
                    seen.add(place)
                    self._found.put(place)
                totals.entries += usage.expiring.entries + usage.never_expiring.entries
                totals.bytes += usage.expiring.bytes + usage.never_expiring.bytes
        self.expected = totals
