"""Whether the hub and its stores have been migrated. `state.migrations` does the work."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from state.config.stores import StoreConfig
from state.ports import Clock, Table
from state.service.commit.record_table import Changes, RecordTable
from state.service.stores.markers import HUB_KEY, MIGRATED, PLACEMENTS, MarkerCodec, MigrationProgress, placement_key_of
from taskstate.protocol.errors import Unavailable

_RETRY_SECONDS = 2


def still_migrating() -> Unavailable:
    detail = "The stored data is being migrated after an upgrade, and this request has to wait for that."
    return Unavailable(detail, retry_after=_RETRY_SECONDS)


class MigrationStatus:
    """Reads and advances the stored progress of migrations. In each method, a `config` of None stands for the hub."""

    def __init__(self, control: Table, configs: Sequence[StoreConfig], clock: Clock) -> None:
        self._configs = configs
        self._hub = RecordTable(control, MarkerCodec(), clock)
        self._placements = RecordTable(control, PLACEMENTS, clock)
        self._migrated: set[str] = set()
        """The keys of the rows known to say that their migration has ended. Such a migration never begins again."""

    def note(self, config: StoreConfig | None, progress: MigrationProgress) -> None:
        """Takes the progress from a row that was read anyway, which saves reading it again."""
        if progress >= MIGRATED:
            self._migrated.add(self._row(config)[1])

    async def require_complete(self) -> None:
        """Refuses the request until all migrations have ended. Use it where an answer could otherwise be incomplete."""
        if not await self.is_complete():
            raise still_migrating()

    async def is_complete(self) -> bool:
        for config in (None, *self._configs):
            if (progress := await self.progress(config)) is not None and progress < MIGRATED:
                return False
        return True

    async def progress(self, config: StoreConfig | None) -> MigrationProgress | None:
        """Returns how far the migration is, or None for a store that has never been opened."""
        table, key = self._row(config)
        if key in self._migrated:
            return MIGRATED
        if (record := await table.get(key, key)) is None:
            return None
        progress: MigrationProgress = record.migration
        self.note(config, progress)
        return progress

    async def advance(self, config: StoreConfig | None, reached: MigrationProgress) -> MigrationProgress:
        """Stores the progress reached, unless another instance is further ahead. Returns the stored progress."""
        table, key = self._row(config)

        async def decide(records: dict[str, Any]) -> tuple[Changes[Any], MigrationProgress]:
            furthest = max(reached, records[key].migration)
            return {key: replace(records[key], migration=furthest)}, furthest

        progress, _ = await table.update(key, (key,), decide, repeatable=True)
        self.note(config, progress)
        return progress

    def _row(self, config: StoreConfig | None) -> tuple[RecordTable[Any], str]:
        return (self._hub, HUB_KEY) if config is None else (self._placements, placement_key_of(config))
