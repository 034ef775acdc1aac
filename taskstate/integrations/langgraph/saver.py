"""The checkpointer's interface. Each operation is written once, as a coroutine."""

from __future__ import annotations

import asyncio
import sys
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_id,
    get_serializable_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from taskstate import AsyncStateClient, InvalidRequest, NotFound, Seconds, StateClient, TaskClosed, run_now
from taskstate.integrations.common import TASK_ID_BYTES, digest, segment, task_prefix
from taskstate.integrations.langgraph import held_back
from taskstate.integrations.langgraph.expiry import Expiry
from taskstate.integrations.langgraph.held_back import Save, SubgraphCheckpoint, Writes
from taskstate.integrations.langgraph.listing import Listed
from taskstate.integrations.langgraph.root import Root
from taskstate.integrations.langgraph.runs import follow, starting_run
from taskstate.integrations.langgraph.sighting import Sighting
from taskstate.integrations.langgraph.stored import CHECKPOINTS, DeletedMeanwhile, record_id
from taskstate.integrations.langgraph.thread import RUN_TAG, Parents, Thread
from taskstate.protocol.keys import DEFAULT_STORE

T = TypeVar("T")

_RUNTIME = "__pregel_runtime"
"""A key that a run's config has and that of `get_state` lacks."""
_ROOT = "__pregel_taskstate_root"
"""The key under which a run's config carries its `Root`. LangGraph leaves this prefix out of what it streams."""

_LISTED_TOGETHER = 500

_counting_runs = threading.Lock()


class _Runs(NamedTuple):
    """The runs of one thread that are under way."""

    ids: set[int]
    """Of their callback managers. A caller may give two runs the same `run_id`."""
    parents: Parents


class TaskStateSaver(BaseCheckpointSaver[int]):
    """With a `StateClient` it serves sync and async graphs; with an `AsyncStateClient`, async ones.

    A thread stays until it is deleted, or until it has been idle for `expire_after` since its graph finished, or for
    `expire_paused_after` while it had not. It is not idle while a run is under way.

    `store` names the store, whose default TTLs do not apply. `serde` is LangGraph's serializer.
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
        self._runs: dict[str, _Runs] = {}
        """By thread id."""

    def task_id(self, thread_id: str) -> str:
        """The id of the thread's task. A long one is cut, and ends in a digest."""
        return segment(f"{self._task_prefix}{thread_id}", TASK_ID_BYTES)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        self._require_blocking()
        begins_run = self._follow_run(config)
        return self._now(lambda: self._get_tuple(config, begins_run))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        begins_run = self._follow_run(config)
        return await self._soon(lambda: self._get_tuple(config, begins_run))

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

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        if self._held(config):
            return super().get_delta_channel_history(config=config, channels=channels)
        return self._now(lambda: self._delta_history(config, channels))

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        if self._held(config):
            return await super().aget_delta_channel_history(config=config, channels=channels)
        return await self._soon(lambda: self._delta_history(config, channels))

    def delete_thread(self, thread_id: str) -> None:
        """Deletes the thread at once. Its id takes writes again after six seconds."""
        self._now(lambda: self._expiry.delete(self._thread(thread_id)))

    async def adelete_thread(self, thread_id: str) -> None:
        await self._soon(lambda: self._expiry.delete(self._thread(thread_id)))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Scans the store. It refuses to delete the checkpoints that a `DeltaChannel` is rebuilt from."""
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

    def _require_blocking(self) -> None:
        if not self._blocking:
            raise TypeError("This saver has an AsyncStateClient. Call the async method, or give it a StateClient.")

    def _now(self, operation: Callable[[], Awaitable[T]]) -> T:
        self._require_blocking()
        return run_now(operation())

    async def _soon(self, operation: Callable[[], Awaitable[T]]) -> T:
        return await (asyncio.to_thread(self._now, operation) if self._blocking else operation())

    def _thread(self, thread_id: str) -> Thread:
        runs = self._runs.get(str(thread_id))
        task = self._store.task(self.task_id(thread_id))
        return Thread(str(thread_id), task, self.serde, runs.parents if runs else {})

    def _locate(self, config: RunnableConfig) -> tuple[Thread, str, str | None]:
        named = config["configurable"]
        return self._thread(named["thread_id"]), named.get("checkpoint_ns") or "", get_checkpoint_id(config) or None

    def _root(self, config: RunnableConfig) -> Root | None:
        """That of the followed run which the config belongs to. A nested run may have another thread."""
        root: Root | None = config["configurable"].get(_ROOT)
        return root if root and root.task_id == self.task_id(config["configurable"]["thread_id"]) else None

    def _held(self, config: RunnableConfig) -> Sequence[Save]:
        """What the run holds back in the config's namespace."""
        root = self._root(config)
        return root.held(config["configurable"].get("checkpoint_ns") or "") if root else ()

    def _follow_run(self, config: RunnableConfig) -> bool:
        """Returns whether a run begins with this read. If so, its thread is held until it ends."""
        thread, namespace, _ = self._locate(config)
        if (namespace and thread.id in self._runs) or (run := starting_run()) is None:  # a subgraph, or no run
            return False
        with _counting_runs:
            runs, run_id = self._runs.setdefault(thread.id, _Runs(set(), {})), id(run.manager)
            if run_id in runs.ids:
                return False
            runs.ids.add(run_id)
        # A nested graph that saves only at its exit may finish without a checkpoint, so nothing can wait for one.
        if not (namespace and run.saves_only_at_exit):
            root = Root(thread.task.id, namespace, blocking=self._blocking)
            for each in (config, *run.configs):
                each["configurable"][_ROOT] = root

        async def end() -> None:
            with _counting_runs:
                if is_last := runs.ids == {run_id}:
                    del self._runs[thread.id]
                runs.ids.discard(run_id)
            if is_last:
                await self._expiry.release(thread)

        heartbeat = partial(self._expiry.renew, thread)
        follow(run.manager, every=self._expiry.heartbeat_seconds, heartbeat=heartbeat, end=end, blocking=self._blocking)
        return True

    async def _get_tuple(self, config: RunnableConfig, begins_run: bool) -> CheckpointTuple | None:
        thread, namespace, checkpoint_id = self._locate(config)
        if waiting := held_back.read(self._held(config), config["configurable"], self.serde):
            return waiting
        if begins_run and self._expiry.is_on:
            await self._expiry.hold(thread)
        elif self._is_unfollowed_run(config, thread):
            await self._expiry.cancel(thread)
        asked_at = time.time()
        while found := await thread.find(namespace, checkpoint_id):
            if begins_run and not self._expiry.is_on and (thread.had_deadline or not found.record.finished):
                await self._expiry.cancel(thread)  # a saver with other settings may have begun to count
            with suppress(DeletedMeanwhile):
                loaded = await thread.load(found)
                if begins_run and (root := self._root(config)):
                    await root.rest_on(thread, Sighting(found.record.state_id, asked_at))
                return loaded
        return None

    async def _delta_history(
        self, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        thread, namespace, checkpoint_id = self._locate(config)
        while True:
            with suppress(DeletedMeanwhile):
                return await thread.delta_history(namespace, checkpoint_id, channels)

    async def _list(
        self, config: RunnableConfig | None, wanted: dict[str, Any], before: RunnableConfig | None, limit: int | None
    ) -> AsyncIterator[CheckpointTuple]:
        named = (config or {}).get("configurable", {})
        before_id = (get_checkpoint_id(before) if before else None) or None
        left = sys.maxsize if limit is None else limit
        for thread in [self._thread(named["thread_id"])] if "thread_id" in named else await self._threads():
            matches = _matches(thread, named, wanted, before_id, expected=min(left, _LISTED_TOGETHER))
            while batch := await _take(matches, min(left, _LISTED_TOGETHER)):
                async for loaded in thread.load_many(batch):
                    left -= 1
                    yield loaded

    async def _threads(self, tags: dict[str, str] | None = None) -> Sequence[Thread]:
        """Those with a checkpoint that has the tags. This scans the store."""
        threads: dict[str, Thread] = {}
        async for entry in self._store.list(CHECKPOINTS, kind="task", tags=tags):
            is_record = len(entry.segments) == 3
            if is_record and (task_id := entry.task_id or "").startswith(self._task_prefix) and task_id not in threads:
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
        root = self._root(config)
        async with self._holding(thread, config):
            if root and namespace != root.namespace:
                await root.save(thread, SubgraphCheckpoint(namespace, parent_id, checkpoint, metadata, new_versions))
            else:
                sent_at = time.time()
                await self._writing(
                    thread, lambda: thread.put(namespace, parent_id, checkpoint, metadata, new_versions)
                )
                if root:
                    await root.rest_on(thread, Sighting(record_id(namespace, checkpoint["id"]), sent_at))
        return thread.config(namespace, checkpoint["id"])

    async def _put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
    ) -> None:
        thread, namespace, _ = self._locate(config)
        save = Writes(namespace, config["configurable"]["checkpoint_id"], writes, task_id, task_path)
        if root := self._root(config):
            await root.save(thread, save)
        else:
            await self._writing(thread, lambda: save.store(thread))

    async def _delete_for_runs(self, run_ids: Sequence[str]) -> None:
        runs = {digest(str(run_id)) for run_id in run_ids}
        threads = {thread.id: thread for run in runs for thread in await self._threads({RUN_TAG: run})}
        for thread in threads.values():
            await thread.delete_where(lambda record: record.run in runs)

    async def _copy_thread(self, source_id: str, target_id: str) -> None:
        source, target = self._thread(source_id), self._thread(target_id)
        if found := await source.everything():
            async with self._holding(target, {"configurable": {}}):
                await self._writing(target, lambda: target.copy_from(source, found))

    async def _prune(self, thread_ids: Sequence[str], strategy: str) -> None:
        if strategy not in ("keep_latest", "delete"):
            raise InvalidRequest(f"The strategy is keep_latest or delete, not {strategy!r}.")
        for thread in map(self._thread, thread_ids):
            await (self._expiry.delete(thread) if strategy == "delete" else thread.prune())

    def _is_unfollowed_run(self, config: RunnableConfig, thread: Thread) -> bool:
        """Whether this is a run whose end cannot be known, as when a wrapper calls from a thread of its own.

        Its thread is kept.
        """
        return _RUNTIME in config["configurable"] and thread.id not in self._runs

    @asynccontextmanager
    async def _holding(self, thread: Thread, config: RunnableConfig) -> AsyncIterator[None]:
        """Holds the thread while checkpoints are saved, unless a run does. `update_state` saves outside any run."""
        is_alone = thread.id not in self._runs and not self._is_unfollowed_run(config, thread)
        if is_alone and self._expiry.is_on:
            await self._expiry.hold(thread)
        yield
        if is_alone and self._expiry.is_on:
            await self._expiry.release(thread)
        elif thread.had_deadline:
            await self._expiry.hold(thread)

    async def _writing(self, thread: Thread, write: Callable[[], Awaitable[T]]) -> T:
        """Makes a write, and makes it again from its start if the thread has expired or was deleted under it."""
        while True:
            try:
                return await write()
            except (TaskClosed, DeletedMeanwhile):
                await self._expiry.hold(thread)


async def _matches(
    thread: Thread, named: dict[str, Any], wanted: dict[str, Any], before: str | None, expected: int
) -> AsyncIterator[Listed]:
    """The checkpoints that a config names, whose metadata has what is wanted."""
    namespace, checkpoint_id = named.get("checkpoint_ns"), named.get("checkpoint_id")

    async def candidates() -> AsyncIterator[Listed]:
        if namespace is None:
            for listed in await thread.everything():
                yield listed
        elif checkpoint_id is None:
            async for listed in thread.history(namespace, before, expected=expected):
                yield listed
        elif found := await thread.find(namespace, checkpoint_id):
            yield found

    async for listed in candidates():
        if checkpoint_id in (None, listed.record.id) and not (before and listed.record.id >= before):
            with suppress(DeletedMeanwhile):
                metadata = await thread.metadata(listed.record) if wanted else {}
                if all(metadata.get(name) == value for name, value in wanted.items()):
                    yield listed


async def _take(items: AsyncIterator[T], count: int) -> list[T]:
    taken: list[T] = []
    while len(taken) < count and (item := await anext(items, None)) is not None:
        taken.append(item)
    return taken
