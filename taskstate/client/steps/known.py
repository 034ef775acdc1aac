"""What the process that runs an attempt knows of its task's steps. It lists them once, and never asks for each."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager

from taskstate.client.entries.namespace import AsyncNamespace
from taskstate.client.results import Entry
from taskstate.client.steps import stored
from taskstate.protocol import limits

_BYTES_AT_ONCE = 4 * limits.MIB


class KnownSteps:
    def __init__(self, lock: AbstractAsyncContextManager[None]) -> None:
        self.begun: dict[str, object] = {}
        """The state ids of the steps that this attempt is running or has finished, each with its call's own token."""
        self._lock = lock
        self._earlier: dict[str, Entry] | None = None
        """The steps that earlier attempts stored, and that this one has not replayed yet."""
        self._unread: dict[str, int] = {}
        """The sizes of the small values among those, until they have been fetched."""

    async def find(self, state: AsyncNamespace, state_id: str) -> Entry | None:
        """The step's entry, with its value if it has one."""
        async with self._lock:
            if self._earlier is None:
                entries = [entry async for entry in state.list(stored.PREFIX, consistency="strong")]
                self._unread = {entry.state_id: entry.size or 0 for entry in entries if _is_small_value(entry)}
                self._earlier = {entry.state_id: entry for entry in entries}
            if state_id in self._unread:
                await self._read_values(state, state_id, self._earlier)
            entry = self._earlier.get(state_id)
        if entry is None or entry.has_blob or entry.json:
            return entry
        return await state.find(state_id, consistency="strong")

    def drop(self, state_id: str) -> None:
        """Lets go of a result that has been replayed or forgotten."""
        if self._earlier is not None:
            self._earlier.pop(state_id, None)

    async def _read_values(self, state: AsyncNamespace, wanted: str, earlier: dict[str, Entry]) -> None:
        """Fetches the wanted value together with others, since a retry is likely to replay those too."""
        ids, size = [wanted], 0
        for state_id, one in self._unread.items():
            if len(ids) == limits.BULK_ITEMS or (size := size + one) > _BYTES_AT_ONCE:
                break
            if state_id != wanted:
                ids.append(state_id)
        for state_id, result in zip(ids, await state.get_many(ids, consistency="strong"), strict=True):
            del self._unread[state_id]
            if result.entry is not None and state_id in earlier:
                earlier[state_id] = result.entry


def _is_small_value(entry: Entry) -> bool:
    return not entry.has_blob and entry.size is not None and entry.size <= limits.INLINE_VALUE_BYTES
