"""The task records that an instance has read in the last second. Requests that arrive together share one read."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from state.model import times
from state.model.tasks.records import TaskRecord
from state.ports import Clock
from state.service.commit.record_table import RecordTable, Slot
from state.service.runtime.concurrency import SharedResult
from state.service.runtime.expiring_cache import ExpiringCache
from taskstate.protocol.keys import Namespace


class RecentTasks:
    def __init__(self, records: RecordTable[TaskRecord], clock: Clock) -> None:
        self._records = records
        self._readings: ExpiringCache[str, SharedResult[Slot[TaskRecord]]] = ExpiringCache(clock, times.TASK_MEMORY)

    def get(self, key: str) -> Awaitable[Slot[TaskRecord]] | None:
        reading = self._readings.get(key)
        return None if reading is None else reading.get()

    def read(self, namespace: Namespace) -> Awaitable[Slot[TaskRecord]]:
        key = namespace.task_key

        async def read_one() -> Slot[TaskRecord]:
            return (await self._records.read(namespace.root_key, (key,)))[key]

        return self._readings.put(key, SharedResult(read_one)).get()

    def forget(self, key: str) -> None:
        self._readings.forget(key)

    def updater(self, key: str) -> Callable[[Slot[TaskRecord]], None]:
        """Gives a writer a function that remembers the record it wrote, which saves the next reader a call.

        If the task was read again, written or forgotten meanwhile, either record may be the later, so it forgets both.
        """
        held = self._readings.get(key)

        def remember(slot: Slot[TaskRecord]) -> None:
            async def known() -> Slot[TaskRecord]:
                return slot

            if held is None or not self._readings.swap(key, held, SharedResult(known)):
                self.forget(key)

        return remember
