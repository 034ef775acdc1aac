"""When a run last knew that its root checkpoint was stored, which can spare a save the check.

A check makes a transaction of a plain save, and the parallel nodes of a step then take turns at the checked row. It is
needless soon after a sighting: a task that is closed or removed refuses writes for six seconds, so a save that arrives
within them is either refused or deleted with the thread. One of the six goes to what an instance remembers of a task.
"""

from __future__ import annotations

import time
from dataclasses import dataclass

_SEND_WITHIN_SECONDS = 2
_ARRIVE_WITHIN_SECONDS = 3
"""The rest of the six seconds is left for the difference between the servers' clocks."""


@dataclass
class Sighting:
    state_id: str
    at: float
    """When the request that showed it was sent. This is `time.time()`, since the monotonic clock stops in a sleep."""

    def spares_check(self) -> bool:
        return 0 <= time.time() - self.at < _SEND_WITHIN_SECONDS

    def covers_answer(self) -> bool:
        """Whether a save that has just been answered must have arrived within the six seconds."""
        return 0 <= time.time() - self.at < _ARRIVE_WITHIN_SECONDS
