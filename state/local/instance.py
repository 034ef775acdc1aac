"""The whole app put together on this machine, on the embedded backend or on the Azure one that the settings name."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path

from starlette.types import ASGIApp

from state.adapters.azure.credentials import Identity, managed_identity, signed_in_operator
from state.adapters.embedded.reserve import Reserve
from state.adapters.embedded.signed_urls import UrlSigner
from state.api.app import create_app
from state.api.auth.tokens import Keyring
from state.config.settings import Settings
from state.config.stores import Config, StoreConfig
from state.local.feed import Feed, FeedingAccount
from state.model import times
from state.ports import Clock
from state.service.runtime.concurrency import each
from state.telemetry import log
from state.wiring import Services, azure_accounts, embedded_accounts, event_sink
from taskstate.protocol.errors import Misconfigured, StateError

_TIME_SLICE = 2 * times.SECOND
"""How long the feed or the sweep works at a stretch, so that one large cleanup does not keep the rest waiting."""


class Instance:
    def __init__(
        self,
        config: Config,
        settings: Settings,
        data: Path,
        keys: Sequence[str],
        clock: Clock,
        *,
        reserve: Reserve | None = None,
        shared: bool = False,
        default_waiters: int = 1000,
    ) -> None:
        """`shared`: other processes are known to serve the same data folder."""
        self.feed = Feed()
        self._keys = keys
        self._identity = Identity(managed_identity if settings.managed_identity else signed_in_operator)
        self._signer = UrlSigner(keys, clock)
        if settings.names_azure:
            accounts = azure_accounts(settings, self._identity, clock)
        else:
            accounts = embedded_accounts(data, self._signer, reserve, shared=shared)
        sink = event_sink(settings, self._identity)
        self.services = Services(
            config,
            settings,
            lambda name: FeedingAccount(accounts(name), self.feed),
            clock,
            sink,
            default_waiters=default_waiters,
        )

    def app(self) -> ASGIApp:
        from state.local.storage_routes import StorageRoutes  # it needs POSIX, and `check` on Azure storage does not

        storage = [] if self.services.settings.names_azure else [StorageRoutes(self.services, self._signer).route()]
        return create_app(self.services, Keyring(self._keys), storage)

    async def open(self) -> None:
        """Raises if the hub cannot open or a store is misconfigured. One out of reach is tried again later."""

        async def open_store(config: StoreConfig) -> None:
            try:
                await self.services.stores.open(config)
            except Misconfigured:
                raise
            except StateError as error:
                log(logging.WARNING, "store_not_opened", store=config.name, reason=error.detail)

        await self.services.stores.ready()
        await each(self.services.stores.configs, open_store)

    async def play_triggers(self, *, sweeps: bool) -> None:
        """Until it is cancelled. The sweep goes first, for what fell due while the app was stopped."""
        triggers, pause = self.services.triggers, self.services.settings.sweep_seconds
        left_over = asyncio.Event()  # the feed ran out of time, and the sweep is to go on with its work at once

        async def feed() -> None:
            if (await triggers.tasks_changed(await self.feed.next_batch(), _TIME_SLICE)).out_of_time:
                left_over.set()

        async def timer() -> None:
            left_over.clear()
            if not (await triggers.sweep(_TIME_SLICE)).out_of_time:
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await left_over.wait()

        await asyncio.gather(_forever(feed, 0), *([_forever(timer, pause)] if sweeps else []))

    async def close(self) -> None:
        await self.services.close()
        await self._identity.close()


async def _forever(step: Callable[[], Awaitable[None]], pause_after_failure: float) -> None:
    while True:
        try:
            await step()
        except Exception as error:
            cause = None if isinstance(error, StateError) else error
            log(logging.ERROR, "trigger_failed", cause=cause, trigger=step.__name__, reason=str(error))
            await asyncio.sleep(pause_after_failure)
