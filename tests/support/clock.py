import asyncio

from state.ports import Clock


class ManualClock(Clock):
    """Moves only when told to. It starts at the real time, by which Azurite judges signed URLs."""

    def __init__(self):
        self._now = super().now()

    def now(self):
        return self._now

    def monotonic(self):
        return self._now

    async def sleep(self, duration):
        await asyncio.sleep(0)

    def advance(self, seconds):
        self._now += round(seconds * 1000)


class StoppedClock(ManualClock):
    """A sleep lasts until the test moves the clock, so nothing but a commit or `advance` can wake a waiter."""

    def __init__(self):
        super().__init__()
        self._moved = asyncio.Event()

    async def sleep(self, duration):
        end = self._now + duration
        while duration > 100 and self._now < end:
            await self._moved.wait()
        await asyncio.sleep(0)

    def advance(self, seconds):
        super().advance(seconds)
        self._moved.set()
        self._moved = asyncio.Event()
