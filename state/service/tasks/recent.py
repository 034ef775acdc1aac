"""The task records that an instance has read in the last second. Requests that arrive together share one read."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Awaitable, Callable

from state.model import times
from state.model.tasks.records import TaskRecord
from state.ports import Clock
from state.service.commit.record_table import RecordTable, Slot
from state.service.runtime.concurrency import SharedResult


class RecentTasks:
    def __init__(self, records: RecordTable[TaskRecord], clock: Clock) -> None:
        self._records = records
        self._clock = clock
        self._readings: OrderedDict[str, tuple[int, SharedResult[Slot[TaskRecord]]]] = OrderedDict()

    def get(self, key: str) -> Awaitable[Slot[TaskRecord]] | None:
        began, reading = self._readings.get(key, (0, None))
        return reading.get() if reading is not None and self._clock.monotonic() - began < times.TASK_MEMORY else None

    def read(self, key: str) -> Awaitable[Slot[TaskRecord]]:
        async def read_one() -> Slot[TaskRecord]:
            return (await self._records.read(key, (key,)))[key]

        now = self._clock.monotonic()
        self.forget(key)
        while self._readings and now - next(iter(self._readings.values()))[0] >= times.TASK_MEMORY:
            self._readings.popitem(last=False)
        self._readings[key] = now, SharedResult(read_one)
        return self._readings[key][1].get()

    def forget(self, key: str) -> None:
        self._readings.pop(key, None)

    def updater(self, key: str) -> Callable[[Slot[TaskRecord]], None]:
        """For a writer, to save the next reader a call. It has no effect if the reading was replaced meanwhile."""
        held = self._readings.get(key)

        def remember(slot: Slot[TaskRecord]) -> None:
            async def known() -> Slot[TaskRecord]:
                return slot

            if held is not None and self._readings.get(key) is held:
                self._readings[key] = held[0], SharedResult(known)

        return remember
