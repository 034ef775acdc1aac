"""The one place that wires adapters to services. An SDK is imported only when its backend is chosen."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from state.config.settings import Settings
from state.config.stores import Config
from state.lifecycle.triggers import Triggers
from state.ports import Account, Clock, EventSink
from state.service.access.revocations import Revocations
from state.service.health import Health
from state.service.runtime.memory import MemoryBudget
from state.service.runtime.waiters import Waiters
from state.service.stores.registry import Stores

if TYPE_CHECKING:
    from state.adapters.azure.credentials import Identity
    from state.adapters.embedded.reserve import Reserve
    from state.adapters.embedded.signed_urls import UrlSigner

OpenAccount = Callable[[str | None], Account]


class Services:
    def __init__(
        self,
        config: Config,
        settings: Settings,
        open_account: OpenAccount,
        clock: Clock,
        sink: EventSink | None = None,
        *,
        default_waiters: int = 0,
        longest_wait: float = math.inf,
    ) -> None:
        """By default no request waits: under the Functions host, it might take the instance's only slot."""
        self.settings = settings
        self.clock = clock
        self._open_account = open_account
        self._accounts: dict[str | None, Account] = {}
        self.stores = Stores(config, settings, self.account, sink, clock, self._is_revoked)
        self.revocations = Revocations(self.stores)
        self.triggers = Triggers(self.stores)
        self.health = Health(self.stores)
        self.memory = MemoryBudget(settings.body_limit_bytes)
        most_waiters = default_waiters if settings.max_waiters is None else settings.max_waiters
        self.waiters = Waiters(most_waiters, clock, longest_wait)

    def account(self, name: str | None) -> Account:
        if name not in self._accounts:
            self._accounts[name] = self._open_account(name)
        return self._accounts[name]

    async def close(self) -> None:
        await self.stores.stop_opening()
        for account in self._accounts.values():
            await account.close()
        if self.stores.outbox.sink is not None:
            await self.stores.outbox.sink.close()

    async def _is_revoked(self, token_ids: Sequence[str]) -> bool:
        return await self.revocations.covers(token_ids)


def azure_accounts(settings: Settings, identity: Identity, clock: Clock, *, defer_blobs: bool = False) -> OpenAccount:
    from state.adapters.azure.account import AzureAccount

    return lambda name: AzureAccount(
        settings.cosmos(name), settings.blob(name), identity, clock, defer_blobs=defer_blobs
    )


def embedded_accounts(
    folder: Path, signer: UrlSigner, reserve: Reserve | None = None, *, shared: bool = False
) -> OpenAccount:
    from state.adapters.embedded.account import EmbeddedAccount

    return lambda name: EmbeddedAccount(folder, name, signer, reserve, shared=shared)


def event_sink(settings: Settings, identity: Identity) -> EventSink | None:
    if settings.events_endpoint is None:
        return None
    from state.adapters.azure.event_grid import EventGridSink

    return EventGridSink(settings.events_endpoint, settings.events_key, identity, settings.client_id)
