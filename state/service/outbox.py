"""Lifecycle events wait here for the sweep to publish them, so that a topic that is down holds up nothing else."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from typing import Any

import msgspec

from state.ports import Clock, Conflict, Event, EventSink, Row, Table, Uncertain, Versioned, Write
from taskstate.protocol.errors import Unavailable

CLEANUP_DONE = "taskstate.task.cleanupDone"
BLOB_MISSING = "taskstate.blob.missing"

_PARTITION = "events"


class Outbox:
    def __init__(self, table: Table, sink: EventSink | None, clock: Clock) -> None:
        self.table = table
        self.sink = sink
        self._clock = clock

    async def add(self, event_type: str, subject: str, occasion: object, data: dict[str, Any]) -> None:
        """Queues an event.

        Call it before committing what the event reports: a crash in between then repeats the event, and never loses it.
        Calls with the same type, subject and `occasion` give the same event id.
        """
        if self.sink is None:
            return
        now = self._clock.now()
        event_id = hashlib.sha256(f"{event_type} {subject} {occasion}".encode()).hexdigest()[:32]
        row = Row(
            event_id, _PARTITION, msgspec.json.encode(Event(event_id, event_type, subject, now, data)), due_at=now
        )
        try:
            with suppress(Conflict):
                await self.table.commit(_PARTITION, [Write(event_id, row, None)])
        except Uncertain:
            raise Unavailable("The event could not be queued.", retry_after=1) from None

    async def deliver(self, rows: list[Versioned]) -> None:
        assert self.sink is not None
        await self.sink.publish([msgspec.json.decode(found.row.body, type=Event) for found in rows])
        with suppress(Conflict, Uncertain):  # events whose rows stay are delivered again
            await self.table.commit(_PARTITION, [Write(found.row.key, None, found.revision) for found in rows])
