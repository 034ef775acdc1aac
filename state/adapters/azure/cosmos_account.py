"""The connection to a Cosmos account, and the settings that it and its containers must have."""

from __future__ import annotations

import json
from collections import defaultdict
from contextlib import suppress
from typing import Any

from azure.cosmos import PartitionKey
from azure.cosmos.aio import CosmosClient
from azure.cosmos.exceptions import CosmosResourceExistsError, CosmosResourceNotFoundError

from state.adapters.azure import errors
from state.adapters.azure.cosmos_calls import COSMOS, ObservingTransport
from state.adapters.azure.cosmos_container import CosmosContainer
from state.adapters.azure.cosmos_pacing import Pacer
from state.adapters.azure.credentials import Identity
from state.config.containers import DATABASE, Container
from state.config.settings import Connection, is_emulator
from state.ports import Clock
from taskstate.protocol.errors import Misconfigured


class CosmosAccount:
    def __init__(self, connection: Connection, identity: Identity, clock: Clock) -> None:
        self._connection = connection
        self._identity = identity
        self._clock = clock
        self._clients: dict[bool, CosmosClient] = {}
        self._containers: dict[tuple[str, bool], CosmosContainer] = {}
        self._pacers: dict[str, Pacer] = defaultdict(lambda: Pacer(clock))
        self._known_strong = False

    def container(self, name: str, *, eventual: bool = False) -> CosmosContainer:
        if (name, eventual) not in self._containers:
            proxy = self._client(eventual).get_database_client(DATABASE).get_container_client(name)
            self._containers[name, eventual] = CosmosContainer(proxy, self._pacers[name])
        return self._containers[name, eventual]

    async def open(self, container: Container) -> None:
        async with errors.calling(COSMOS, 3 * errors.CALL_SECONDS):
            if not self._known_strong:
                await self._require_strong()
            try:
                found = await self.container(container.name).proxy.read()
            except CosmosResourceNotFoundError:
                await self._create(container)
                return
        if faults := list(container.faults(found)):
            raise Misconfigured(f"The Cosmos container {DATABASE}/{container.name} cannot be used. {' '.join(faults)}")

    async def exists(self, name: str) -> bool:
        async with errors.calling(COSMOS):
            try:
                await self.container(name).proxy.read()
            except CosmosResourceNotFoundError:
                return False
        return True

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()

    async def _require_strong(self) -> None:
        """A write can rest on a read: a delete that reads "absent" sends nothing. A request can only weaken reads."""
        level = await self._default_consistency()
        if level != "Strong":
            raise Misconfigured(
                f"The Cosmos account of {self._connection.setting} has {level} consistency, on which an acknowledged "
                "write could do nothing. Set its default consistency to Strong."
            )
        await self._client(False).__aenter__()
        self._known_strong = True

    async def _default_consistency(self) -> str | None:
        """The SDK has no public call for an account's settings. A new client reads them, and its hook sees that."""
        account: dict[str, Any] = {}

        def note(response: Any) -> None:
            if response.http_response.status_code == 200:
                account.update(json.loads(response.http_response.text()))

        client = self._new_client(enable_endpoint_discovery=False, raw_response_hook=note)
        try:
            await client.__aenter__()
        finally:
            await client.close()
        level: str | None = account.get("userConsistencyPolicy", {}).get("defaultConsistencyLevel")
        return level

    async def _create(self, container: Container) -> None:
        if self._connection.string is None:  # a data-plane role cannot
            raise Misconfigured(
                f"The Cosmos container {DATABASE}/{container.name} does not exist. Run taskstate deploy."
            )
        client, definition = self._client(False), container.definition()
        with suppress(CosmosResourceExistsError):
            await client.create_database(DATABASE)
        with suppress(CosmosResourceExistsError):  # another instance came first
            await client.get_database_client(DATABASE).create_container(
                container.name,
                PartitionKey(container.partition_path, version=definition["partitionKey"]["version"]),
                indexing_policy=definition["indexingPolicy"],
                default_ttl=container.default_ttl,
            )

    def _client(self, eventual: bool) -> CosmosClient:
        """Eventual reads have a client of their own: the SDK has no supported way to weaken one read."""
        if eventual not in self._clients:
            self._clients[eventual] = self._new_client(consistency_level="Eventual" if eventual else None)
        return self._clients[eventual]

    def _new_client(self, **options: Any) -> CosmosClient:
        endpoint, key = self._endpoint_and_key()
        options.setdefault("enable_endpoint_discovery", not is_emulator(endpoint))
        return CosmosClient(
            endpoint,
            key or self._identity.credential(self._connection.client_id),
            transport=ObservingTransport(self._clock),
            enable_compact_utf8_item_writes=True,
            retry_backoff_max=5,
            retry_connect=1,
            retry_read=1,
            retry_backoff_factor=0.2,
            **options,
        )

    def _endpoint_and_key(self) -> tuple[str, str | None]:
        if self._connection.string is None:
            return self._connection.endpoint or "", None
        pairs = (part.partition("=") for part in self._connection.string.split(";"))
        fields = {name.strip().lower(): value.strip() for name, _, value in pairs}
        if not fields.get("accountendpoint") or not fields.get("accountkey"):
            raise Misconfigured(f"{self._connection.setting} must look like AccountEndpoint=...;AccountKey=...;")
        return fields["accountendpoint"], fields["accountkey"]
