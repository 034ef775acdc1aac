"""The bookmark says how far the sweep has read the task documents. An old bookmark only causes some rereading."""

from __future__ import annotations

from state.model.stored import Stored
from state.ports import Clock, Table
from state.service.commit.codecs import Codec
from state.service.commit.record_table import Changes, RecordTable

_KEY = "bookmark"


class Position(Stored, frozen=True):
    """The stored bookmark: a position from `Documents.unseen_or_recent`."""

    since: int = 0


class Bookmark:
    def __init__(self, control: Table, clock: Clock) -> None:
        self._table = RecordTable(control, Codec(Position), clock)
        self._known: Position | None = None

    async def get(self) -> int:
        self._known = self._known or await self._table.get(_KEY, _KEY) or Position()
        return self._known.since

    async def advance(self, since: int) -> None:
        async def decide(records: dict[str, Position | None]) -> tuple[Changes[Position], Position]:
            furthest = Position(max(since, (records[_KEY] or Position()).since))
            return {_KEY: furthest}, furthest

        self._known, _ = await self._table.update(_KEY, (_KEY,), decide, repeatable=True, guess=True)
