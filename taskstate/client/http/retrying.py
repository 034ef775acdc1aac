"""How often, and after what pause, a request is sent again."""

from __future__ import annotations

import random

from taskstate.protocol.errors import CleanupInProgress, RequestTimeout, StateError, Throttled, Unavailable

NOTHING_WRITTEN = (Throttled, Unavailable, CleanupInProgress, RequestTimeout)

RETRIES = 8
_LONGEST_PAUSE_SECONDS = 60

jitter = random.SystemRandom()
"""Not the `random` module's own generator: a program may seed that, and all its workers would then retry in step."""


def backoff(failures: int) -> float:
    """The pause before a retry. It is short at first, for a cut connection, and then outlasts a server's restart."""
    return jitter.uniform(0.5, 1) * min(0.01 * 4.0 ** min(failures, 5), 5)


class Retries:
    """One call's allowance.

    A failure uses up one of `count`. A 429 does not: the server is well, and the caller's turn will come, however
    many are ahead. So those are waited out for `seconds`, unless `count` is 0.
    """

    def __init__(self, count: int, seconds: float) -> None:
        self._count = count
        self._seconds = seconds if count else 0
        self._failures = self._throttles = 0

    def pause_after(self, error: StateError, at_least: float = 0) -> float | None:
        """The seconds to pause before the next try, or None if the call should give up."""
        asked = max(error.retry_after or 0, at_least)
        if asked > _LONGEST_PAUSE_SECONDS:
            return None
        if isinstance(error, Throttled):
            # Spread out, so that those who were turned away together do not return together.
            pause = asked + min(backoff(self._throttles), max(asked, 1))
            self._throttles += 1
            self._seconds -= pause
            return pause if self._seconds >= 0 else None
        self._failures += 1
        return max(asked, backoff(self._failures - 1)) if self._failures <= self._count else None
