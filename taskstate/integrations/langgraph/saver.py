"""The checkpointer's interface. Each operation is written once, as a coroutine."""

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

from taskstate import AsyncStateClient, InvalidRequest, NotFound, Seconds, StateClient, TaskClosed, run_now
from taskstate.integrations.common import TASK_ID_BYTES, digest, segment, task_prefix
from taskstate.integrations.langgraph.expiry import Expiry
from taskstate.integrations.langgraph.thread import CHECKPOINTS, RUN_TAG, DeletedMeanwhile, Record, Thread, starts_node
from taskstate.protocol.keys import DEFAULT_STORE

T = TypeVar("T")

_NO_NODE = "00000000-0000-0000-0000-000000000000"
"""The task id under which LangGraph saves a caller's `Command`."""
_RUNTIME = "__pregel_runtime"
"""A key that a run's config has and that of `get_state` lacks. Nothing else tells a checkpointer that a run begins."""
_DURABILITY = "__pregel_durability"
"""The key of a run's `durability` in its config, unless that is the default."""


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
        self._client = client.as_coroutines() if isinstance(client, StateClient) else client
        self._store = self._client.store(store)
        self._task_prefix = task_prefix("langgraph", store)
        self._expiry = Expiry(self._client, expire_after, expire_paused_after)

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
        self._now(lambda: self._client.remove_task(self.task_id(thread_id)))

    async def adelete_thread(self, thread_id: str) -> None:
        await self._soon(lambda: self._client.remove_task(self.task_id(thread_id)))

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
        while record := await thread.find(namespace, checkpoint_id):
            if _RUNTIME in config["configurable"] and not namespace:
                await self._expiry.begin_run(thread, record, saves_at_exit=_saves_at_exit(config))
            with suppress(DeletedMeanwhile):
                return await thread.load(record)
        return None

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
            with suppress(DeletedMeanwhile):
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
        await self._expiry.hold(thread)
        record, entry = await self._writing(
            thread, lambda: thread.put(namespace, parent_id, checkpoint, metadata, new_versions)
        )
        if entry.expires_at and not self._expiry.is_on:  # a saver with other settings left a deadline
            await self._expiry.restart(thread)
        await self._expiry.release(thread, record)
        return thread.config(namespace, record.id)

    async def _put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
    ) -> None:
        thread, namespace, _ = self._locate(config)
        checkpoint_id = config["configurable"]["checkpoint_id"]
        # `Command(goto=...)` begins a run with no checkpoint, and its node may pause before there is one.
        is_command = self._expiry.is_on and task_id == _NO_NODE
        begins_run = is_command and any(starts_node(*write) for write in writes)
        if begins_run:
            await self._expiry.hold(thread)
        await self._writing(thread, lambda: thread.put_writes(namespace, checkpoint_id, writes, task_id, task_path))
        if (begins_run or (is_command and _saves_at_exit(config))) and (latest := await thread.find("", None)):
            # Writes are saved in the background, so a run that began with them may be over. A command that starts no
            # node may leave no new checkpoint, and then its writes are the run's end.
            is_over = latest.id != checkpoint_id if begins_run else latest.id == checkpoint_id
            if is_over:
                await self._expiry.release(thread, latest)

    async def _delete_for_runs(self, run_ids: Sequence[str]) -> None:
        runs = {digest(str(run_id)) for run_id in run_ids}
        threads = {thread.id: thread for run in runs for thread in await self._threads({RUN_TAG: run})}
        for thread in threads.values():
            await thread.delete_where(lambda record: record.run in runs)

    async def _copy_thread(self, source_id: str, target_id: str) -> None:
        source, target = self._thread(source_id), self._thread(target_id)
        if records := await source.records():
            await self._expiry.hold(target)
            await self._writing(target, lambda: target.copy_from(source, records))
            if latest := await target.find("", None):
                await self._expiry.release(target, latest)

    async def _prune(self, thread_ids: Sequence[str], strategy: str) -> None:
        if strategy not in ("keep_latest", "delete"):
            raise InvalidRequest(f"The strategy is keep_latest or delete, not {strategy!r}.")
        for thread in map(self._thread, thread_ids):
            await (self._client.remove_task(thread.task.id) if strategy == "delete" else thread.prune())

    async def _writing(self, thread: Thread, write: Callable[[], Awaitable[T]]) -> T:
        """Makes a write, and makes it again from its start if the thread has expired or was deleted under it."""
        while True:
            try:
                return await write()
            except (TaskClosed, DeletedMeanwhile):
                await self._expiry.restart(thread)


def _saves_at_exit(config: RunnableConfig) -> bool:
    return config["configurable"].get(_DURABILITY) == "exit"
