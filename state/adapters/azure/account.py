"""A Cosmos account and a storage account that belong together."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from state.adapters.azure.cosmos import CosmosDocuments, CosmosTable
from state.adapters.azure.cosmos_account import CosmosAccount
from state.adapters.azure.credentials import Identity
from state.adapters.azure.deferred_blobs import DeferredBlobs
from state.config.settings import Connection
from state.ports import Blobs, Clock

if TYPE_CHECKING:
    from state.adapters.azure.blob import BlobAccount


class AzureAccount:
    def __init__(
        self, cosmos: Connection, blob: Connection, identity: Identity, clock: Clock, *, defer_blobs: bool = False
    ) -> None:
        self._defer_blobs = defer_blobs
        self._cosmos = CosmosAccount(cosmos, identity, clock)
        self._blob_connection = blob
        self._blob: BlobAccount | None = None
        self._identity = identity
        self._clock = clock

    def table(self, container: str) -> CosmosTable:
        return CosmosTable(self._cosmos, container, self._clock)

    def documents(self, container: str) -> CosmosDocuments:
        return CosmosDocuments(self._cosmos, container)

    def blobs(self, container: str) -> Blobs:
        def make() -> Blobs:
            from state.adapters.azure.blob import AzureBlobs, BlobAccount

            self._blob = self._blob or BlobAccount(self._blob_connection, self._identity, self._clock)
            return AzureBlobs(self._blob, container)

        return cast(Blobs, DeferredBlobs(make)) if self._defer_blobs else make()

    async def close(self) -> None:
        await self._cosmos.close()
        if self._blob is not None:
            await self._blob.service.close()
