"""The checkpointer's interface, and when a thread's task is open. Each operation is written once, as a coroutine."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
    get_serializable_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from taskstate import AsyncStateClient, InvalidRequest, NotFound, StateClient, TaskClosed
from taskstate.client.arguments import Seconds, report_fields, seconds
from taskstate.client.client import Operations, open_store
from taskstate.client.entries.handle import task_path
from taskstate.client.http.write_names import WriteName
from taskstate.client.runtime.runtimes import run_now
from taskstate.integrations.common import TASK_ID_BYTES, digest, segment, task_prefix
from taskstate.integrations.langgraph.thread import CHECKPOINTS, RUN_TAG, Record, Thread, starts_node
from taskstate.protocol.coordination import ATTEMPT_LEASE_SECONDS
from taskstate.protocol.keys import DEFAULT_STORE
from taskstate.protocol.limits import NEVER

T = TypeVar("T")

_NO_NODE = "00000000-0000-0000-0000-000000000000"
"""The task id under which LangGraph saves a caller's `Command`."""


class TaskStateSaver(BaseCheckpointSaver[int]):
    """With a `StateClient` it serves sync and async graphs; with an `AsyncStateClient`, async ones.

    A thread stays until it is deleted, or until nothing was written to it for `expire_after` since its graph finished,
    or for `expire_paused_after` while it had not.
    """

    def __init__(
        self,
        client: StateClient | AsyncStateClient,
        *,
        store: str = DEFAULT_STORE,
        expire_after: Seconds | None = None,
        expire_paused_after: Seconds | None = None,
        serde: SerializerProtocol | None = None,
    ) -> None:
        super().__init__(serde=serde)
        self._blocking = isinstance(client, StateClient)
        self._session = client._session
        self._tasks = Operations(self._session)
        self._store = open_store(self._session, store, None)
        self._task_prefix = task_prefix("langgraph", store)
        self._expire_after = seconds(expire_after)
        self._expire_paused_after = seconds(expire_paused_after)
        limits = [limit for limit in (self._expire_after, self._expire_paused_after) if limit is not None]
        if any(limit <= 0 for limit in limits):
            raise InvalidRequest("expire_after and expire_paused_after are above 0, or None for never.")
        self._expiring = bool(limits)

    def task_id(self, thread_id: str) -> str:
        return segment(f"{self._task_prefix}{thread_id}", TASK_ID_BYTES)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._now(lambda: self._get_tuple(config))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self._soon(lambda: self._get_tuple(config))

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        found = self._list(config, filter or {}, before, limit)
        while item := self._now(lambda: anext(found, None)):
            yield item

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        found = self._list(config, filter or {}, before, limit)
        while item := await self._soon(lambda: anext(found, None)):
            yield item

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return self._now(lambda: self._put(config, checkpoint, metadata, new_versions))

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await self._soon(lambda: self._put(config, checkpoint, metadata, new_versions))

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self._now(lambda: self._put_writes(config, writes, task_id, task_path))

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await self._soon(lambda: self._put_writes(config, writes, task_id, task_path))

    def delete_thread(self, thread_id: str) -> None:
        self._now(lambda: self._tasks.remove_task(self.task_id(thread_id)))

    async def adelete_thread(self, thread_id: str) -> None:
        await self._soon(lambda: self._tasks.remove_task(self.task_id(thread_id)))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        self._now(lambda: self._delete_for_runs(run_ids))

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await self._soon(lambda: self._delete_for_runs(run_ids))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        self._now(lambda: self._copy_thread(source_thread_id, target_thread_id))

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await self._soon(lambda: self._copy_thread(source_thread_id, target_thread_id))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        self._now(lambda: self._prune(thread_ids, strategy))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await self._soon(lambda: self._prune(thread_ids, strategy))

    def _now(self, operation: Callable[[], Awaitable[T]]) -> T:
        if not self._blocking:
            raise TypeError("This saver has an AsyncStateClient. Call the async method, or give it a StateClient.")
        return run_now(operation())

    async def _soon(self, operation: Callable[[], Awaitable[T]]) -> T:
        return await (asyncio.to_thread(self._now, operation) if self._blocking else operation())

    def _thread(self, thread_id: str) -> Thread:
        return Thread(str(thread_id), self._store.task(self.task_id(thread_id)), self.serde)

    def _locate(self, config: RunnableConfig) -> tuple[Thread, str, str | None]:
        named = config["configurable"]
        return self._thread(named["thread_id"]), named.get("checkpoint_ns") or "", get_checkpoint_id(config) or None

    async def _get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread, namespace, checkpoint_id = self._locate(config)
        record = await thread.find(namespace, checkpoint_id)
        return None if record is None else await thread.load(record)

    async def _list(
        self, config: RunnableConfig | None, wanted: dict[str, Any], before: RunnableConfig | None, limit: int | None
    ) -> AsyncIterator[CheckpointTuple]:
        if limit is not None and limit <= 0:
            return
        before_id, count = get_checkpoint_id(before) if before else None, 0
        page_size = 100 if wanted or limit is None else min(limit, 100)
        async for record in self._records(config, before_id or None, page_size):
            if before_id and record.id >= before_id:
                continue
            thread = self._thread(record.thread_id)
            metadata = await thread.metadata(record) if wanted else {}
            if all(metadata.get(name) == value for name, value in wanted.items()):
                yield await thread.load(record)
                if (count := count + 1) == limit:
                    return

    async def _records(
        self, config: RunnableConfig | None, before: str | None, page_size: int
    ) -> AsyncIterator[Record]:
        named = (config or {}).get("configurable", {})
        namespace, checkpoint_id = named.get("checkpoint_ns"), named.get("checkpoint_id")
        for thread in [self._thread(named["thread_id"])] if "thread_id" in named else await self._threads():
            if namespace is None:
                for record in await thread.records():
                    if checkpoint_id in (None, record.id):
                        yield record
            elif checkpoint_id is None:
                async for record in thread.history(namespace, before, page_size):
                    yield record
            elif found := await thread.find(namespace, checkpoint_id):
                yield found

    async def _threads(self, tags: dict[str, str] | None = None) -> Sequence[Thread]:
        """Those with a checkpoint that has the tags. This scans the store."""
        threads: dict[str, Thread] = {}
        async for entry in self._store.list(CHECKPOINTS, kind="task", tags=tags):
            if (task_id := entry.task_id or "").startswith(self._task_prefix) and task_id not in threads:
                with suppress(NotFound):
                    record = await self._store.task(task_id).value(entry.state_id)
                    threads[task_id] = self._thread(record["thread_id"])
        return [*threads.values()]

    async def _put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread, namespace, parent_id = self._locate(config)
        metadata = get_serializable_checkpoint_metadata(config, metadata)
        await self._hold(thread)
        record, entry = await self._writing(
            thread, lambda: thread.put(namespace, parent_id, checkpoint, metadata, new_versions)
        )
        if entry.expires_at and not self._expiring:  # a saver with other settings left a deadline
            await self._open(thread)
        await self._release(thread, record)
        return thread.config(namespace, record.id)

    async def _put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
    ) -> None:
        thread, namespace, _ = self._locate(config)
        checkpoint_id = config["configurable"]["checkpoint_id"]
        # `Command(goto=...)` begins a run with no checkpoint, and its node may pause before there is one.
        begins_run = self._expiring and task_id == _NO_NODE and any(starts_node(*write) for write in writes)
        if begins_run:
            await self._hold(thread)
        await self._writing(thread, lambda: thread.put_writes(namespace, checkpoint_id, writes, task_id, task_path))
        if begins_run and (latest := await thread.find("", None)) and latest.id != checkpoint_id:
            await self._release(thread, latest)  # writes are saved in the background, and the run may be over

    async def _delete_for_runs(self, run_ids: Sequence[str]) -> None:
        runs = {digest(str(run_id)) for run_id in run_ids}
        threads = {thread.id: thread for run in runs for thread in await self._threads({RUN_TAG: run})}
        for thread in threads.values():
            await thread.delete_where(lambda record: record.run in runs)

    async def _copy_thread(self, source_id: str, target_id: str) -> None:
        source, target = self._thread(source_id), self._thread(target_id)
        if records := await source.records():
            await self._hold(target)
            await self._writing(target, lambda: source.copy_to(target, records))
            if latest := await target.find("", None):
                await self._release(target, latest)

    async def _prune(self, thread_ids: Sequence[str], strategy: str) -> None:
        if strategy not in ("keep_latest", "delete"):
            raise InvalidRequest(f"The strategy is keep_latest or delete, not {strategy!r}.")
        for thread in map(self._thread, thread_ids):
            await (self._tasks.remove_task(thread.task.id) if strategy == "delete" else thread.prune())

    async def _hold(self, thread: Thread) -> None:
        """Cancels the deadline of a finished thread, before a checkpoint comes to rest on what it holds."""
        if self._expiring:
            with suppress(NotFound):
                task = await self._tasks.get_task(thread.task.id)
                if task.status == "running" and bool(task.lease_expires_at) == bool(self._expire_paused_after):
                    return
            await self._open(thread)

    async def _release(self, thread: Thread, latest: Record) -> None:
        if self._expiring and latest.finished and not latest.namespace:
            await self._tasks.complete_task(thread.task.id, cleanup_after=self._expire_after or NEVER)

    async def _writing(self, thread: Thread, write: Callable[[], Awaitable[T]]) -> T:
        """A thread that has expired starts afresh."""
        try:
            return await write()
        except TaskClosed:
            await self._open(thread)
            return await write()

    async def _open(self, thread: Thread) -> None:
        if self._expire_paused_after is None:
            await self._tasks.reopen_task(thread.task.id)
            return
        # An attempt with no heartbeats: the app fails its task once the writes have stopped for long enough.
        body = report_fields({"failed": 0}, self._expire_paused_after, reopen=True)
        body |= {"lease": min(self._expire_paused_after, ATTEMPT_LEASE_SECONDS), "worker": "langgraph"}
        await self._session.call("POST", f"{task_path(thread.task.id)}/attempts", json=body, write_name=WriteName())
