"""What a hub and a store record about themselves, so that neither opens under settings that would hide its data."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from state.config.stores import StoreConfig
from state.model import times
from state.model.blobs.names import new_store_id
from state.model.stored import Stored
from state.ports import FORMAT, Account, Clock, Row, Table
from state.service.commit.codecs import Codec, require_readable
from state.service.commit.record_table import Changes, RecordTable
from state.service.paging import batches
from taskstate.protocol.errors import Misconfigured

MARKER_KEY = "store"
HUB_KEY = "hub"
_PLACEMENT = "store::"

R = TypeVar("R")


class MigrationProgress(Stored, frozen=True, order=True):
    """How far the data of the hub, or of one store, has been migrated. The hub holds it for both."""

    format: int = 1
    """The last format whose migration step has finished."""
    after: str = ""
    """The key after which the next step goes on."""


MIGRATED = MigrationProgress(FORMAT)


class Marker(Stored, frozen=True):
    """The row in which a store, or the hub, says what it is. The hub's has no id, name or partition depth."""

    format: int
    """The newest format that may be in the table. A version that reads only older formats refuses to open it."""
    id: str = ""
    name: str = ""
    partition_depth: int | None = None
    migration: MigrationProgress = MigrationProgress()
    """Only the hub's marker has this. A store's is in its `Placement`, where it is known without opening the store."""
    former_keys_until: int = 0
    """In a store that had format 2, until when a receipt may be under the hash of a minted token's whole name."""


class _Format(Struct):
    """The one field of a marker that every format has."""

    format: int


class MarkerCodec(Codec[Marker]):
    """Checks a marker's format before decoding the rest, since a newer format's fields would give an unclear error."""

    def __init__(self) -> None:
        super().__init__(Marker)
        self._format = Codec(_Format)

    def decode(self, row: Row) -> Marker:
        require_readable(self._format.decode(row).format, "The hub" if row.key == HUB_KEY else "The store")
        return super().decode(row)


class Placement(Stored, frozen=True):
    """The hub's record of where a store was last opened, and of how far its data has been migrated."""

    id: str
    container: str
    account: str | None = None
    migration: MigrationProgress = MigrationProgress()

    def __str__(self) -> str:
        return f"the container '{self.container}' of " + (
            f"the account '{self.account}'" if self.account else "the hub"
        )


PLACEMENTS = Codec(Placement)


async def mark_hub(control: Table, clock: Clock) -> Marker:
    async def decide(marker: Marker | None) -> Marker:
        return Marker(FORMAT, migration=MIGRATED) if marker is None else replace(marker, format=FORMAT)

    return await _settle(RecordTable(control, MarkerCodec(), clock), HUB_KEY, decide)


async def mark_store(
    config: StoreConfig, table: Table, control: Table, account: Callable[[str | None], Account], clock: Clock
) -> tuple[Marker, Placement]:
    """Writes the store's marker and its placement in the hub, and returns both.

    A store's name, place and partition depth may change only while it is empty.
    """
    markers, placements = RecordTable(table, MarkerCodec(), clock), RecordTable(control, PLACEMENTS, clock)
    placement_key = placement_key_of(config)
    here = Placement("", config.container, config.account)
    was = await placements.get(placement_key, placement_key)
    moved = was is not None and (was.container, was.account) != (here.container, here.account)
    if was is not None and moved:
        old_table = await open_if_exists(account, was)
        if old_table is not None and await _holds_data(old_table):
            raise Misconfigured(f"{config.name} holds data in {was}, and cannot move to {here}.")

    async def decide(marker: Marker | None) -> Marker:
        if marker is None:
            if was is not None and not moved:
                raise Misconfigured(
                    f"{config.name} was in {here}, which is now empty: do the settings name another account? "
                    f"To start it afresh, remove the row '{placement_key}' from the hub's control container."
                )
            return Marker(FORMAT, new_store_id(), config.name.lower(), config.partition_depth)
        wanted = replace(marker, format=FORMAT, name=config.name.lower(), partition_depth=config.partition_depth)
        if wanted != replace(marker, format=FORMAT) and await _holds_data(table):
            if wanted.name != marker.name:
                raise Misconfigured(
                    f"{config.name} cannot use {here}, which holds the data of the store {marker.name}."
                )
            depth = marker.partition_depth or "unset"
            raise Misconfigured(f"{config.name} holds data, so its partitionDepth must stay {depth}.")
        # The time is doubled for the instances of format 2 that go on writing receipts during a rollout.
        until = clock.now() + 2 * times.RECEIPT_RETENTION
        return replace(wanted, former_keys_until=until) if marker.format == 2 else wanted

    marker = await _settle(markers, MARKER_KEY, decide)

    async def place(placement: Placement | None) -> Placement:
        if placement is not None and placement.id == marker.id:
            return replace(here, id=marker.id, migration=placement.migration)
        # Data that this hub has not seen before may be in any format.
        return replace(here, id=marker.id, migration=MigrationProgress() if await _holds_data(table) else MIGRATED)

    if was is None or moved or was.id != marker.id:
        return marker, await _settle(placements, placement_key, place)
    return marker, was


async def open_if_exists(account: Callable[[str | None], Account], place: Placement) -> Table | None:
    """Opens the table in which a store once was. Opening one that has been deleted would create it again."""
    table = account(place.account).table(place.container)
    if not await table.exists():
        return None
    await table.open()
    return table


def placement_key_of(config: StoreConfig) -> str:
    return _PLACEMENT + config.name.lower()


async def stores_ever_opened(control: Table) -> dict[str, Placement]:
    """Returns the placement of every store that was ever opened, configured or not, by its lower-cased name."""
    return {
        found.row.key.removeprefix(_PLACEMENT): PLACEMENTS.decode(found.row)
        async for rows in batches(control, [_PLACEMENT], "")
        for found in rows
    }


async def _holds_data(table: Table) -> bool:
    return any(found.row.key != MARKER_KEY for found in await table.scan("", limit=2))


async def _settle(table: RecordTable[R], key: str, decide: Callable[[R | None], Awaitable[R]]) -> R:
    async def decide_one(records: dict[str, R | None]) -> tuple[Changes[R], R]:
        wanted = await decide(records[key])
        return ({} if wanted == records[key] else {key: wanted}), wanted

    return (await table.update(key, (key,), decide_one, repeatable=True))[0]
