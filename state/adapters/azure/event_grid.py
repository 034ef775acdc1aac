"""Lifecycle events, as CloudEvents to an Event Grid topic."""

from __future__ import annotations

from collections.abc import Sequence

from azure.core.credentials import AzureKeyCredential
from azure.core.messaging import CloudEvent
from azure.eventgrid.aio import EventGridPublisherClient

from state.adapters.azure.credentials import Identity
from state.adapters.azure.errors import calling
from state.model import times
from state.ports import Event

SOURCE = "/taskstate"


class EventGridSink:
    def __init__(self, endpoint: str, key: str | None, identity: Identity, client_id: str | None = None) -> None:
        credential = identity.credential(client_id) if key is None else AzureKeyCredential(key)
        self._client = EventGridPublisherClient(endpoint, credential, retry_total=0)  # the outbox retries

    async def publish(self, events: Sequence[Event]) -> None:
        batch = [
            CloudEvent(
                SOURCE,
                event.type,
                id=event.id,
                subject=event.subject,
                time=times.to_datetime(event.time),
                data=event.data,
            )
            for event in events
        ]
        async with calling("Event Grid"):
            await self._client.send(batch)

    async def close(self) -> None:
        await self._client.close()
