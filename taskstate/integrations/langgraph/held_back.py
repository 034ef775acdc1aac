"""What a run saves after its thread was deleted under it.

Pending writes and a subgraph's checkpoints are of no use without a checkpoint of the root graph. If they were stored in
a deleted thread, and the process were killed before that checkpoint, nothing would ever delete them. So they wait in
memory for it, and are dropped if the run ends without one.
"""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable

Save = Callable[[], Awaitable[None]]


class HeldBack:
    def __init__(self) -> None:
        self.releases = 0
        self._saves: list[Save] = []
        self._lock = threading.Lock()

    def add(self, save: Save, releases: int) -> bool:
        """Holds back a save that was tried after that many releases. Returns False if it has missed one since."""
        with self._lock:
            if is_held := releases == self.releases:
                self._saves.append(save)
            return is_held

    def release(self) -> list[Save]:
        """Returns the saves, in their order, now that a checkpoint of the root graph is stored."""
        with self._lock:
            saves, self._saves = self._saves, []
            self.releases += 1
            return saves
