"""An open store, which holds everything that the operations on its entries and blobs work with."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from urllib.parse import quote

from state.config.stores import StoreConfig
from state.model.blobs.names import blob_name
from state.model.records import Record
from state.model.tasks.records import NO_TASK
from state.model.writes.callers import IdempotencyKey
from state.model.writes.rules import Actor, WriteContext, WriteDefaults
from state.ports import Blobs, Clock
from state.service.commit.key_queue import KeyQueue
from state.service.commit.record_table import RecordTable
from state.service.outbox import Outbox
from state.service.runtime.lines import Lines
from state.service.stores.former_keys import FormerKeys
from state.service.tasks.records import Tasks
from taskstate.protocol.keys import Key, Namespace

IsRevoked = Callable[[Sequence[str]], Awaitable[bool]]
"""Whether any of these token ids has been revoked."""


@dataclass(frozen=True)
class Store:
    id: str
    config: StoreConfig
    defaults: WriteDefaults
    upload_window: int
    """How long an upload URL is valid."""
    records: RecordTable[Record]
    blobs: Blobs
    tasks: Tasks
    outbox: Outbox
    clock: Clock
    is_revoked: IsRevoked
    former_keys: FormerKeys
    writers: KeyQueue = field(default_factory=KeyQueue)
    lock_lines: Lines = field(default_factory=Lines)
    large_patches: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def response_limit(self) -> int:
        """The most content that a response holds, in bytes."""
        return self.defaults.response_limit

    def partition(self, key: Key) -> str:
        return key.partition(self.config.partition_depth)

    async def former_key(self, actor: Actor, key: Key) -> IdempotencyKey | None:
        """Returns the other form of the actor's idempotency key under which its receipt may be, if there is one."""
        if not isinstance(name := actor.write_name, IdempotencyKey) or not name.formers:
            return None
        return await self.former_keys.used(name, key.namespace, self.partition(key))

    def blob_name(self, full_key: str, blob_id: str) -> str:
        return blob_name(self.id, full_key, blob_id)

    def blob_metadata(self, key: Key) -> dict[str, str]:
        """Returns metadata that tells a person whose blob this is. The key is percent-encoded, as metadata is ASCII."""
        return {"store": self.config.name, "key": quote(key.full, safe=":@+")}

    async def write_context(self, namespace: Namespace, actor: Actor, records: Iterable[Record | None]) -> WriteContext:
        """Returns the context for a write. Its view of the task is no older than the actor's and the records'."""
        task = NO_TASK
        if namespace.task_id is not None:
            generation, attempt = 0, actor.attempt
            for record in filter(None, records):
                generation, attempt = max(generation, record.generation), max(attempt, record.attempt)
            task = await self.tasks.view(namespace, generation, attempt)
        guard_task = (
            NO_TASK if actor.guard is None else await self.tasks.view_of_guard(namespace.isolation, actor.guard)
        )
        return WriteContext(self.clock.now(), actor, task, self.defaults, guard_task)
