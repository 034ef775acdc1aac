"""One thread's checkpoints: saving, reading, copying and deleting them."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import TASKS
from msgspec import to_builtins
from msgspec.structs import replace

from taskstate import AsyncTask, InvalidRequest, NotFound, PreconditionFailed
from taskstate.integrations.common import digest
from taskstate.integrations.langgraph import listing
from taskstate.integrations.langgraph.listing import Listed
from taskstate.integrations.langgraph.sighting import Sighting
from taskstate.integrations.langgraph.stored import (
    CHECKPOINTS,
    DeletedMeanwhile,
    Record,
    Value,
    Write,
    named_by,
    parse,
    record_id,
    writes_id,
)
from taskstate.integrations.langgraph.values import Loading, Saving
from taskstate.protocol.limits import NEVER

RUN_TAG = "run"
_ENTRIES_PER_CHECKPOINT = 4
"""A record and three lists of writes, which is the most that a graph without parallel nodes leaves as it pauses."""
_ANCESTORS_AT_FIRST = 25
_LOADED_TOGETHER = 50
_REMEMBERED_NAMESPACES = 32
"""Each call of a subgraph has a namespace of its own, so a long run may have any number."""
_START = "__start__"
_NO_NODE = "00000000-0000-0000-0000-000000000000"
"""The task id under which LangGraph saves a caller's `Command`."""


class Parent(NamedTuple):
    """The checkpoint that a run last read or saved. It spares the run's next save a read."""

    record: Record
    contents: dict[str, bytes]
    """Of the entries and files that its channels name, as far as they are known."""


Parents = dict[str, Parent]
"""By namespace. A saver remembers them while the thread has runs under way."""


class Thread:
    def __init__(self, thread_id: str, task: AsyncTask, serde: SerializerProtocol, parents: Parents) -> None:
        self.id = thread_id
        self.task = task
        self.had_deadline = False
        """Whether a checkpoint had a deadline when it was read or saved."""
        self._serde = serde
        self._parents = parents

    async def put(
        self,
        namespace: str,
        parent_id: str | None,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
        root: Sighting | None = None,
    ) -> None:
        values = checkpoint["channel_values"]
        versions = {name: repr(version) for name, version in checkpoint["channel_versions"].items()}
        deltas = metadata.get("counters_since_delta_snapshot") or {}
        replayed = [name for name in deltas if name in versions and name not in values]
        parent, contents = self._parents.pop(namespace, (None, {}))  # if this save fails, the next try reads it
        if parent is None or parent.id != parent_id:
            parent = await self._record(namespace, parent_id) if parent_id else None
        if parent_id and replayed and parent is None:
            raise NotFound(f"The thread expired or was deleted during this run, and the history of {replayed} with it.")

        # Values are shared through the parent's record and not by version, since two forks may reach one version.
        saving, channels = Saving(self.task, self._serde, root=root), {}
        for name, value in values.items():
            earlier = parent.channels.get(name) if parent else None
            if parent and earlier and name not in new_versions and parent.versions.get(name) == versions.get(name, ""):
                channels[name] = earlier
            else:
                channels[name] = await saving.add(value, earlier, contents)
        if parent and (replayed or named_by(channels.values()) - saving.contents.keys()):
            saving.rests_on = parent.state_id
        record = Record(
            self.id,
            namespace,
            checkpoint["id"],
            parent_id,
            await saving.add({**checkpoint, "channel_values": {}}),
            await saving.add(metadata),
            channels,
            versions,
            replayed,
            run=digest(str(metadata["run_id"])) if metadata.get("run_id") else None,
            finished=_has_finished(checkpoint),
            writes_apart=False,
        )
        await self._save_record(saving, record)
        self._remember(record, contents | saving.contents)

    async def put_writes(
        self,
        namespace: str,
        checkpoint_id: str,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str,
        root: Sighting | None = None,
    ) -> None:
        """The ordinary writes are saved together, and once. An error, interrupt or resume replaces the last one."""
        indexed = {WRITES_IDX_MAP.get(write[0], position): write for position, write in enumerate(writes)}
        special = [[index] for index in indexed if index < 0]
        for indexes in filter(None, [*special, [index for index in indexed if index >= 0]]):
            saving = Saving(self.task, self._serde, root=root)
            part = [Write(task_id, task_path, at, indexed[at][0], await saving.add(indexed[at][1])) for at in indexes]
            with suppress(PreconditionFailed):
                state_id = writes_id(record_id(namespace, checkpoint_id), part)
                await saving.commit(state_id, part, create_only=indexes[0] >= 0)

    async def find(self, namespace: str, checkpoint_id: str | None) -> Listed | None:
        """That checkpoint, or with no id, the latest."""
        if checkpoint_id is None:
            found = await anext(self.history(namespace, expected=1), None)
        else:
            found = await listing.one(self.task, record_id(namespace, checkpoint_id), checkpoint_id)
        if found:
            self.had_deadline |= found.entry.expires_at is not None
        return found

    async def history(self, namespace: str, before: str | None = None, *, expected: int) -> AsyncIterator[Listed]:
        """Newest first. The first request reads about `expected` of them."""
        prefix, end = f"{record_id(namespace)}::", None if before is None else record_id(namespace, before)
        async for page in listing.pages(self.task, prefix, end=end, size=expected * _ENTRIES_PER_CHECKPOINT):
            for listed in page:
                # If `before` begins with a checkpoint's id, the listing may have ended between it and its writes.
                if not (before and before.startswith(listed.record.id)):
                    yield listed
                elif whole := await listing.one(self.task, listed.record.state_id, listed.record.id):
                    yield whole

    async def everything(self) -> list[Listed]:
        """Of every namespace, newest first."""
        found = [listed async for page in listing.pages(self.task, CHECKPOINTS) for listed in page]
        return sorted(found, key=lambda listed: listed.record.id, reverse=True)

    async def has_finished(self) -> bool | None:
        """Whether the graph has run to its end, or None if that cannot be told, as for a hand-built `Pregel`."""
        if (latest := await self.find("", None)) is None or _START not in latest.record.versions:
            return None
        if not latest.record.finished:
            return False
        # `Command(goto=...)` starts a node with a write, and no checkpoint.
        commands = [write for write in latest.pending_writes if write.task_id == _NO_NODE]
        with suppress(DeletedMeanwhile):
            values = await self._load(latest.record, [write.value for write in commands])
            return not any(map(_starts_node, (write.channel for write in commands), values))
        return False

    async def metadata(self, record: Record) -> CheckpointMetadata:
        metadata: CheckpointMetadata = (await self._load(record, [record.metadata]))[0]
        return metadata

    async def load(self, listed: Listed) -> CheckpointTuple:
        loading = Loading(self.task, self._serde)
        loaded = await self._tuple(listed, loading)
        self._remember(listed.record, loading.contents)
        return loaded

    async def load_many(self, found: Sequence[Listed]) -> AsyncIterator[CheckpointTuple]:
        """Leaves out those that have been deleted meanwhile."""
        for first in range(0, len(found), _LOADED_TOGETHER):
            batch, loading = found[first : first + _LOADED_TOGETHER], Loading(self.task, self._serde)
            await loading.prefetch(value for listed in batch for value in listed.values)
            for listed in batch:
                with suppress(DeletedMeanwhile):
                    yield await self._tuple(listed, loading)

    async def delta_history(
        self, namespace: str, checkpoint_id: str | None, channels: Sequence[str]
    ) -> dict[str, DeltaChannelHistory]:
        """Each channel's last value among the checkpoint's ancestors, and the writes to it since then."""
        histories = {name: DeltaChannelHistory(writes=[]) for name in channels}
        if not channels or (target := await self.find(namespace, checkpoint_id)) is None:
            return histories
        writes: list[Write] = []
        seeds: dict[str, Value] = {}
        async for listed in self._ancestors(target.record):
            sought = histories.keys() - seeds.keys()
            writes += [write for write in reversed(listed.pending_writes) if write.channel in sought]
            seeds |= {name: value for name, value in listed.record.channels.items() if name in sought}
            if len(seeds) == len(histories):
                break
        writes.reverse()
        values = await self._load(target.record, [*seeds.values(), *(write.value for write in writes)])
        for name, value in zip(seeds, values, strict=False):
            histories[name]["seed"] = value
        for write, value in zip(writes, values[len(seeds) :], strict=True):
            histories[write.channel]["writes"].append((write.task_id, write.channel, value))
        return histories

    def config(self, namespace: str, checkpoint_id: str) -> RunnableConfig:
        return {"configurable": {"thread_id": self.id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}}

    async def copy_from(self, source: Thread, found: list[Listed]) -> None:
        """If the source is deleted meanwhile, this deletes what it has copied, which would read as a whole thread."""
        own = await self.everything()
        try:
            await self._copy(source, found)
        except NotFound:
            added = {listed.record.state_id for listed in found} - {listed.record.state_id for listed in own}
            here = await self.everything()
            kept = [listed for listed in here if listed.record.state_id not in added]
            await self._delete(here, [listed.record for listed in kept])
            await self.task.delete_many(_named_in(found) - _named_in(kept))
            raise

    async def _copy(self, source: Thread, found: list[Listed]) -> None:
        copied: set[str] = set()
        oldest: str | None = None
        for listed in reversed(found):
            for state_id in named_by(listed.values) - copied:
                await source.task.copy(state_id, state_id, to=self.task, ttl=NEVER, create_only=False)
                copied.add(state_id)
                oldest = oldest or state_id
            record = replace(listed.record, thread_id=self.id, writes_apart=False)
            writes = {writes_id(record.state_id, [write]): [write] for write in listed.pending_writes}
            await self.task.save_many(to_builtins(writes), ttl=NEVER, create_only=False)
            await self._save_record(Saving(self.task, self._serde, oldest or next(iter(writes), None)), record)
            oldest = oldest or record.state_id

    async def prune(self) -> None:
        """Keeps the latest checkpoint of each namespace, and the ancestors that its delta channels are rebuilt from."""
        found = await self.everything()
        records = [listed.record for listed in found]
        latest = {record.namespace: record for record in reversed(records)}
        await self._delete(found, _needed_by(latest.values(), records))

    async def delete_where(self, unwanted: Callable[[Record], bool]) -> None:
        found = await self.everything()
        records = [listed.record for listed in found]
        kept = _needed_by((record for record in records if not unwanted(record)), records)
        if any(map(unwanted, kept)):
            raise InvalidRequest(
                f"Later checkpoints of the thread {self.id!r} rebuild a DeltaChannel from these, so they were kept."
            )
        await self._delete(found, kept)

    async def _delete(self, found: list[Listed], kept: list[Record]) -> None:
        """Goes from the newest record to the oldest, and then to what they name, so that none is left incomplete."""
        kept_ids = {record.state_id for record in kept}
        named: set[str] = set()
        for listed in found:
            if listed.record.state_id not in kept_ids:
                await self.task.delete(listed.record.state_id)
                named |= {*listed.writes, *named_by(listed.values)}
        # The records are read again, since a run may have saved one that shares a deleted record's values.
        in_use = named_by(value for listed in await self.everything() for value in listed.values)
        await self.task.delete_many(named - in_use)

    def _remember(self, record: Record, contents: dict[str, bytes]) -> None:
        named = named_by(record.channels.values()) & contents.keys()
        self._parents[record.namespace] = Parent(record, {state_id: contents[state_id] for state_id in named})
        for namespace in list(self._parents)[:-_REMEMBERED_NAMESPACES]:
            self._parents.pop(namespace, None)

    async def _tuple(self, listed: Listed, loading: Loading) -> CheckpointTuple:
        record, writes = listed.record, listed.pending_writes
        checkpoint, metadata, *rest = await self._load(
            record, [*record.values, *(one.value for one in writes)], loading
        )
        checkpoint["channel_values"] = dict(zip(record.channels, rest, strict=False))
        written = zip(writes, rest[len(record.channels) :], strict=True)
        return CheckpointTuple(
            self.config(record.namespace, record.id),
            checkpoint,
            metadata,
            self.config(record.namespace, record.parent_id) if record.parent_id else None,
            [(write.task_id, write.channel, value) for write, value in written],
        )

    async def _ancestors(self, record: Record) -> AsyncIterator[Listed]:
        """Ids grow with time, so one listing has them all, unless the clocks of two runs disagreed."""
        older = self.history(record.namespace, record.id, expected=_ANCESTORS_AT_FIRST)
        while parent_id := record.parent_id:
            if parent_id < record.id:
                while (parent := await anext(older, None)) and parent.record.id > parent_id:
                    pass
            if parent_id >= record.id or parent is None or parent.record.id != parent_id:
                parent = await listing.one(self.task, record_id(record.namespace, parent_id), parent_id)
            if parent is None:
                return
            yield parent
            record = parent.record

    async def _record(self, namespace: str, checkpoint_id: str) -> Record | None:
        entry = await self.task.find(record_id(namespace, checkpoint_id), consistency="strong")
        return None if entry is None else parse(entry, Record)

    async def _save_record(self, saving: Saving, record: Record) -> None:
        tags = {RUN_TAG: record.run} if record.run else None
        entry = await saving.commit(record.state_id, record, create_only=False, tags=tags)
        self.had_deadline |= entry.expires_at is not None

    async def _load(self, record: Record, values: list[Value], loading: Loading | None = None) -> list[Any]:
        """Raises `DeletedMeanwhile` if a value is gone because its record is."""
        try:
            return await (loading or Loading(self.task, self._serde)).load(values)
        except NotFound as absent:
            if await self._record(record.namespace, record.id) != record:
                raise DeletedMeanwhile from absent
            raise


def _needed_by(wanted: Iterable[Record], records: list[Record]) -> list[Record]:
    """The wanted records, and their ancestors back to the last value of each delta channel."""
    by_id: dict[tuple[str, str | None], Record] = {(record.namespace, record.id): record for record in records}
    sought: dict[tuple[str, str | None], set[str]] = {}
    for start in wanted:
        key: tuple[str, str | None] = start.namespace, start.id
        missing = set(start.replayed)
        sought.setdefault(key, set())
        while missing and key in by_id:
            missing -= sought.setdefault(key, set())  # each channel is followed past each record only once
            sought[key] |= missing
            missing -= by_id[key].channels.keys()
            key = start.namespace, by_id[key].parent_id
    return [by_id[key] for key in sought]


def _has_finished(checkpoint: Checkpoint) -> bool:
    """Whether no node is due to run. A checkpointer is not told, so this reads the channels that start nodes.

    Interrupts, breakpoints and failures all leave one of those set. With other triggers, nothing counts as finished.
    """
    is_due = any(_starts_node(name, value) for name, value in checkpoint["channel_values"].items())
    return not is_due and _START in checkpoint["channel_versions"]


def _starts_node(channel: str, value: Any) -> bool:
    if channel.startswith("join:"):  # join:<node>+<node>:<target>, which is due once all of those have run
        arrived = value[0] if isinstance(value, tuple | list) and value else value
        return set(channel.split(":")[1].split("+")) <= set("+".join(arrived or ()).split("+"))
    if channel.startswith("branch:"):
        return channel != "branch:to:__end__"
    return channel == _START or (channel == TASKS and bool(value))


def _named_in(found: Iterable[Listed]) -> set[str]:
    return {state_id for listed in found for state_id in named_by(listed.values)}
