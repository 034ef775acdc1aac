"""The configured stores, each opened on first use, so that one that cannot be reached holds up no other."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from state.config import containers
from state.config.settings import Settings
from state.config.stores import Config, StoreConfig
from state.model import times
from state.model.tasks.records import TaskRecord
from state.model.tasks.removal import holds_state
from state.model.writes.rules import WriteDefaults
from state.ports import Account, Clock, EventSink
from state.service.access.tenants import Tenants
from state.service.commit.codecs import RecordCodec
from state.service.commit.record_table import RecordTable
from state.service.outbox import Outbox
from state.service.paging import batches
from state.service.runtime.concurrency import SharedResult
from state.service.step_receipts import StepReceipts
from state.service.stores.former_keys import FormerKeys
from state.service.stores.markers import mark_hub, mark_store, open_if_exists, stores_ever_opened
from state.service.stores.migration_status import MigrationStatus, still_migrating
from state.service.stores.store import IsRevoked, Store
from state.service.tasks.documents import Reports
from state.service.tasks.records import Tasks
from taskstate.protocol import limits
from taskstate.protocol.errors import Misconfigured, StoreNotFound, quoted
from taskstate.protocol.keys import Namespace


class Stores:
    """The configured stores, and the hub's tasks, tenants, step receipts and outbox, which all of them share."""

    def __init__(
        self,
        config: Config,
        settings: Settings,
        account: Callable[[str | None], Account],
        sink: EventSink | None,
        clock: Clock,
        is_revoked: IsRevoked,
    ) -> None:
        self.configs = list(config.stores.values())
        self.clock = clock
        hub = account(None)
        self.control = hub.table(containers.CONTROL)
        self.migrations = MigrationStatus(self.control, self.configs, clock)
        self.tenants = Tenants(self.control, clock, self._has_state)
        self.tasks = Tasks(self.control, Reports(hub.documents(containers.TASKS)), config, clock)
        self.steps = StepReceipts(self.control, clock)
        self.outbox = Outbox(hub.table(containers.OUTBOX), sink, clock)
        self._by_name = config.stores
        self._settings = settings
        self._account = account
        self._is_revoked = is_revoked
        self._hub = SharedResult(self._open_hub)
        self._stores = {store.name: SharedResult(partial(self._open_store, store)) for store in self.configs}

    def config(self, name: str) -> StoreConfig:
        try:
            return self._by_name[name.lower()]
        except KeyError:
            raise StoreNotFound(f"There is no store {quoted(name)}.") from None

    async def ready(self) -> None:
        """Opens the hub: `control`, `tasks` and `outbox` may be used after this."""
        await self._hub.get()

    def open(self, config: StoreConfig) -> Awaitable[Store]:
        return self._stores[config.name].get()

    async def find_task(self, namespace: Namespace) -> TaskRecord | None:
        """The task as it is now, or None if it does not exist."""
        # The migration is checked before the read, because one that ends after the read may have just made the record.
        migrated = await self.migrations.is_complete()
        task = await self.tasks.settle(namespace)
        if task is None and not migrated:
            raise still_migrating()
        return None if task is None or task.gone else task

    async def stop_opening(self) -> None:
        for opening in self._stores.values():
            await opening.cancel()
        await self._hub.cancel()

    async def unconfigured_store_with(self, prefix: str) -> str | None:
        """Returns the name of a store that is no longer configured but has entries under the prefix, if any."""
        in_use = {(config.account, config.container) for config in self.configs}
        for name, place in (await stores_ever_opened(self.control)).items():
            if name not in self._by_name and (place.account, place.container) not in in_use:
                with suppress(Misconfigured):  # its account has gone too
                    table = await open_if_exists(self._account, place)
                    if table is not None and await table.scan(prefix, limit=1, listed_only=True):
                        return name
        return None

    async def _has_state(self, isolation: str, unlisted: bool) -> bool:
        """Whether the tenant has a task, or an entry in any store.

        With `unlisted`, all else that a purge would remove counts too, such as an open upload or a held lock.
        """
        prefix = Namespace(isolation).tenant_prefix
        for config in self.configs:
            records = (await self.open(config)).records
            async for rows in batches(records.table, [prefix], "", first=1, listed_only=not unlisted):
                if any(holds_state(records.record(found)) for found in rows):
                    return True
        async for rows in batches(self.control, [prefix], ""):
            if not all(self.tasks.records.record(found).removed for found in rows):
                return True
        return False

    async def _open_hub(self) -> None:
        await self.control.open()
        self.migrations.note(None, (await mark_hub(self.control, self.clock)).migration)
        await self.tasks.reports.documents.open()
        if self.outbox.sink is not None:
            await self.outbox.table.open()

    async def _open_store(self, config: StoreConfig) -> Store:
        await self._hub.get()
        account = self._account(config.account)
        table, blobs = account.table(config.container), account.blobs(config.container)
        await table.open()
        await blobs.open()
        grace = round(self._settings.blob_grace_seconds * times.SECOND)
        marker, placement = await mark_store(config, table, self.control, self._account, self.clock)
        self.migrations.note(config, placement.migration)
        records = RecordTable(table, RecordCodec(), self.clock)
        response_limit = limits.response_limit(self._settings.body_limit_bytes)
        return Store(
            id=placement.id,
            config=config,
            defaults=WriteDefaults(config.default_ttl, config.default_task_ttl, grace, response_limit),
            upload_window=round(self._settings.upload_window_seconds * times.SECOND),
            records=records,
            blobs=blobs,
            tasks=self.tasks,
            outbox=self.outbox,
            clock=self.clock,
            is_revoked=self._is_revoked,
            former_keys=FormerKeys(records, self.clock, marker.former_keys_until),
        )
