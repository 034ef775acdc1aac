"""Finds out whether storage can be read and written, by trying."""

from __future__ import annotations

import asyncio
import logging
import secrets
from contextlib import suppress
from typing import Protocol, runtime_checkable

from state.config.stores import StoreConfig
from state.model import times
from state.ports import Conflict, Table, Uncertain, Write
from state.service.runtime.concurrency import SharedResult, each
from state.service.stores.markers import HUB_KEY, MARKER_KEY
from state.service.stores.registry import Stores
from state.service.stores.store import Store
from state.telemetry import log
from taskstate.protocol.errors import Misconfigured, StateError, Throttled, Unavailable, detached

_MEMORY = 2 * times.SECOND
"""How long a probe's result is reused. The health route needs no token, so a call must not always cost a probe."""
_BLOB_WRITE_MEMORY = times.MINUTE
"""How long probes go without writing a blob, which is their most expensive part and raises two events."""
_PROBE_SECONDS = 20


@runtime_checkable
class KnowsItsRoom(Protocol):
    """A table that, when it is full, still takes a write that adds nothing."""

    def require_room(self) -> None:
        """Raises `StorageFull` if a new value would be refused."""


class Health:
    def __init__(self, stores: Stores) -> None:
        self._stores = stores
        self._clock = stores.clock
        self._probe = SharedResult(self._probe_all)
        self._stale_at: float = float("inf")
        self._next_blob_write: dict[str, int] = {}

    async def failures(self) -> list[StateError | None]:
        """Returns for each store the error that keeps it from working, or None if it works."""
        if self._clock.monotonic() >= self._stale_at:
            self._probe, self._stale_at = SharedResult(self._probe_all), float("inf")
        return await self._probe.get()

    async def _probe_all(self) -> list[StateError | None]:
        hub, *stores = await each([None, *self._stores.configs], self._failure)
        self._stale_at = self._clock.monotonic() + _MEMORY
        return [failure or hub for failure in stores]

    async def _failure(self, config: StoreConfig | None) -> StateError | None:
        """Probes a store, or the hub if `config` is None, and returns the error if there is one."""
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                await self._stores.ready()
                if config is None:
                    await _probe_table(self._stores.control, HUB_KEY)
                else:
                    await self._probe_store(await self._stores.open(config))
        except (TimeoutError, Uncertain):
            failure: StateError = Unavailable("Storage did not answer.")
        except StateError as error:
            failure = detached(error)
        else:
            return None
        log(logging.ERROR, "storage_unhealthy", store=config and config.name, reason=failure.detail)
        return failure

    async def _probe_store(self, store: Store) -> None:
        await _probe_table(store.records.table, MARKER_KEY)
        name = f"health/{secrets.token_hex(8)}"  # outside the store's own prefix
        if self._clock.monotonic() < self._next_blob_write.get(store.id, 0):
            await store.blobs.stat(name)
            return
        try:
            await store.blobs.put(name, b"ok", "text/plain", {})
        finally:
            left = await store.blobs.delete([name])
        if left:
            raise Unavailable("A blob could not be deleted.")
        self._next_blob_write[store.id] = self._clock.monotonic() + _BLOB_WRITE_MEMORY


async def _probe_table(table: Table, marker_key: str) -> None:
    """Writes the table's marker back unchanged. Throttling or a conflict also shows that storage works."""
    with suppress(Conflict, Throttled):
        found = (await table.read(marker_key, [marker_key])).get(marker_key)
        if found is None:
            raise Misconfigured(f"The row '{marker_key}' is gone: the container was emptied or replaced.")
        await table.commit(marker_key, [Write(marker_key, found.row, found.revision)])
    if isinstance(table, KnowsItsRoom):
        table.require_room()
