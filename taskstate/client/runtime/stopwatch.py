"""Time that also counts while the machine sleeps."""

import time


class Stopwatch:
    """A lease runs on the server's clock. The monotonic clock stops while a laptop sleeps, and the wall clock can be
    set back, so whichever of the two has moved further counts."""

    __slots__ = ("_monotonic", "_wall")

    def __init__(self) -> None:
        self._monotonic, self._wall = time.monotonic(), time.time()

    @property
    def seconds(self) -> float:
        return max(time.monotonic() - self._monotonic, time.time() - self._wall)
