"""One thread's checkpoints, as entries of its task:

    checkpoints::<namespace>::<checkpoint id>                     a `Record`
    writes::<namespace>::<checkpoint id>::<task id>::<index>      a `Write`
    values::<random>                                              a large value, which records and writes name

A record or a write is saved after its large values, and only if the oldest entry that it rests on is still there. So a
reader never meets half a checkpoint, even if the thread was deleted while one was being saved.
"""

from __future__ import annotations

import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    writes_sort_key,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import TASKS
from msgspec import Struct, convert, to_builtins
from msgspec.structs import replace

from taskstate import AsyncTask, Entry, InvalidRequest, NotFound, PreconditionFailed
from taskstate.integrations.common import digest, segment
from taskstate.protocol.limits import NEVER

CHECKPOINTS = "checkpoints::"
RUN_TAG = "run"
_INLINE_BYTES = 16 * 1024
_START = "__start__"
_NO_NODE = "00000000-0000-0000-0000-000000000000"
"""The task id under which LangGraph saves a caller's `Command`."""


class Value(Struct, omit_defaults=True):
    """What LangGraph's serializer made of a value. It is in `data`, or in the entry that `blob` names."""

    type: str
    data: bytes = b""
    blob: str | None = None


class Record(Struct):
    thread_id: str
    namespace: str
    id: str
    parent_id: str | None
    checkpoint: Value
    metadata: Value
    channels: dict[str, Value]
    versions: dict[str, str]
    replayed: list[str]
    """Delta channels that have no value here. LangGraph rebuilds them from the ancestors and their writes."""
    run: str | None
    finished: bool

    @property
    def values(self) -> list[Value]:
        return [self.checkpoint, self.metadata, *self.channels.values()]


class Write(Struct):
    task_id: str
    task_path: str
    index: int
    channel: str
    value: Value


class DeletedMeanwhile(Exception):
    """What a read or a save rests on was deleted or expired after that call had begun."""


class Thread:
    def __init__(self, thread_id: str, task: AsyncTask, serde: SerializerProtocol) -> None:
        self.id = thread_id
        self.task = task
        self.had_deadline = False
        """Whether a checkpoint had a deadline when it was read or saved."""
        self._serde = serde

    async def put(
        self,
        namespace: str,
        parent_id: str | None,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> Record:
        values = checkpoint["channel_values"]
        versions = {name: repr(version) for name, version in checkpoint["channel_versions"].items()}
        deltas = metadata.get("counters_since_delta_snapshot") or {}
        replayed = [name for name in deltas if name in versions and name not in values]
        parent = await self.find(namespace, parent_id) if parent_id else None
        if parent_id and replayed and parent is None:
            raise NotFound(f"The thread expired or was deleted during this run, and the history of {replayed} with it.")

        # Values are shared through the parent's record and not by version, since two forks may reach one version.
        channels = {}
        for name, value in values.items():
            unchanged = parent and name not in new_versions and parent.versions.get(name) == versions.get(name, "")
            channels[name] = (parent and unchanged and parent.channels.get(name)) or await self._dump(value)
        record = Record(
            self.id,
            namespace,
            checkpoint["id"],
            parent_id,
            await self._dump({**checkpoint, "channel_values": {}}),
            await self._dump(metadata),
            channels,
            versions,
            replayed,
            run=digest(str(metadata["run_id"])) if metadata.get("run_id") else None,
            finished=_has_finished(checkpoint),
        )
        # Values are uploaded in turn, and a thread is deleted whole, so the oldest entry stands for all the later ones.
        blobs = [value.blob for value in (*channels.values(), record.checkpoint, record.metadata) if value.blob]
        rests_on = _record_id(parent) if parent and (blobs or replayed) else next(iter(blobs), None)
        self.had_deadline |= (await self._save_record(record, rests_on)).expires_at is not None
        return record

    async def put_writes(
        self, namespace: str, checkpoint_id: str, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
    ) -> None:
        """An ordinary write stays as it was first stored. An error, interrupt or resume replaces the last one."""
        ordinary: dict[str, Write] = {}
        special: dict[str, Write] = {}
        for position, (channel, value) in enumerate(writes):
            index = WRITES_IDX_MAP.get(channel, position)
            state_id = f"writes::{_path(namespace, checkpoint_id)}::{segment(task_id, 64)}::{index}"
            write = Write(task_id, task_path, index, channel, await self._dump(value))
            if write.value.blob is None:
                (special if index < 0 else ordinary)[state_id] = write
            else:
                with suppress(PreconditionFailed):
                    await self._save(state_id, write, write.value.blob, create_only=index >= 0)
        await self.task.save_many(to_builtins(special), ttl=NEVER, create_only=False)
        for result in await self.task.save_many(
            to_builtins(ordinary), ttl=NEVER, create_only=True, raise_on_error=False
        ):
            if result.error and not isinstance(result.error, PreconditionFailed):
                raise result.error

    async def find(self, namespace: str, checkpoint_id: str | None) -> Record | None:
        """That checkpoint, or with no id, the latest."""
        if checkpoint_id is None:
            return await anext(self.history(namespace, page_size=1), None)
        entry = await self.task.find(CHECKPOINTS + _path(namespace, checkpoint_id), consistency="strong")
        return None if entry is None else self._record(entry)

    async def history(self, namespace: str, before: str | None = None, page_size: int = 100) -> AsyncIterator[Record]:
        """Newest first."""
        end = None if before is None else CHECKPOINTS + _path(namespace, before)
        prefix = f"{CHECKPOINTS}{_path(namespace)}::"
        async for entry in self.task.list(
            prefix, end=end, reverse=True, values=True, page_size=page_size, consistency="strong"
        ):
            yield self._record(entry)

    async def records(self) -> list[Record]:
        """Of every namespace, newest first."""
        entries = self.task.list(CHECKPOINTS, values=True, consistency="strong")
        return sorted([self._record(entry) async for entry in entries], key=lambda one: one.id, reverse=True)

    async def has_finished(self) -> bool:
        """Whether the graph has run to its end. `Command(goto=...)` starts a node with a write, and no checkpoint."""
        latest = await self.find("", None)
        if latest is None or not latest.finished:
            return False
        commands = [write for write in (await self.writes(latest)).values() if write.task_id == _NO_NODE]
        with suppress(DeletedMeanwhile):
            return not any([_starts_node(one.channel, await self._load(latest, one.value)) for one in commands])
        return False

    async def metadata(self, record: Record) -> CheckpointMetadata:
        metadata: CheckpointMetadata = await self._load(record, record.metadata)
        return metadata

    async def load(self, record: Record) -> CheckpointTuple:
        checkpoint = await self._load(record, record.checkpoint)
        checkpoint["channel_values"] = {name: await self._load(record, one) for name, one in record.channels.items()}
        writes = sorted(
            (await self.writes(record)).values(),
            key=lambda one: writes_sort_key(one.task_path, one.task_id, one.index),
        )
        return CheckpointTuple(
            self.config(record.namespace, record.id),
            checkpoint,
            await self.metadata(record),
            self.config(record.namespace, record.parent_id) if record.parent_id else None,
            [(write.task_id, write.channel, await self._load(record, write.value)) for write in writes],
        )

    async def writes(self, record: Record) -> dict[str, Write]:
        entries = self.task.list(f"writes::{_path(record.namespace, record.id)}::", values=True, consistency="strong")
        return {entry.state_id: convert(entry.value, Write) async for entry in entries}

    def config(self, namespace: str, checkpoint_id: str) -> RunnableConfig:
        return {"configurable": {"thread_id": self.id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}}

    async def copy_from(self, source: Thread, records: list[Record]) -> None:
        copied: set[str] = set()
        oldest: str | None = None
        for record in reversed(records):
            writes = await source.writes(record)
            for blob in _blobs([*record.values, *(write.value for write in writes.values())]) - copied:
                await source.task.copy(blob, blob, to=self.task, ttl=NEVER, create_only=False)
                copied.add(blob)
                oldest = oldest or blob
            await self.task.save_many(to_builtins(writes), ttl=NEVER, create_only=False)
            await self._save_record(replace(record, thread_id=self.id), oldest or next(iter(writes), None))
            oldest = oldest or _record_id(record)

    async def prune(self) -> None:
        """Keeps the latest checkpoint of each namespace, and the ancestors that its delta channels are rebuilt from."""
        records = await self.records()
        latest = {record.namespace: record for record in reversed(records)}
        await self._delete(records, _needed_by(latest.values(), records))

    async def delete_where(self, unwanted: Callable[[Record], bool]) -> None:
        records = await self.records()
        kept = _needed_by((record for record in records if not unwanted(record)), records)
        if any(map(unwanted, kept)):
            raise InvalidRequest(
                f"Later checkpoints of the thread {self.id!r} rebuild a DeltaChannel from these, so they were kept."
            )
        await self._delete(records, kept)

    async def _delete(self, records: list[Record], kept: list[Record]) -> None:
        """Goes from the newest record to the oldest, and then to what they name, so that none is left incomplete."""
        kept_paths = {_path(record.namespace, record.id) for record in kept}
        named: set[str] = set()
        for record in records:
            if (path := _path(record.namespace, record.id)) not in kept_paths:
                writes = await self.writes(record)
                await self.task.delete(CHECKPOINTS + path)
                named |= {*writes, *_blobs([*record.values, *(write.value for write in writes.values())])}
        # The records are read again, since a run may have saved one that shares a deleted record's values.
        in_use = _blobs(value for record in await self.records() for value in record.values)
        await self.task.delete_many(named - in_use)

    def _record(self, entry: Entry) -> Record:
        self.had_deadline |= entry.expires_at is not None
        return convert(entry.value, Record)

    async def _save_record(self, record: Record, rests_on: str | None) -> Entry:
        tags = {RUN_TAG: record.run} if record.run else None
        return await self._save(_record_id(record), record, rests_on, create_only=False, tags=tags)

    async def _save(
        self,
        state_id: str,
        item: Struct,
        rests_on: str | None,
        *,
        create_only: bool,
        tags: dict[str, str] | None = None,
    ) -> Entry:
        """Saves a record or a write, provided that the entry `rests_on` still exists."""
        value = to_builtins(item)
        if rests_on is None:
            return await self.task.save(state_id, value, ttl=NEVER, tags=tags, create_only=create_only)
        transaction = self.task.transaction().check(rests_on)
        try:
            _, saved = await transaction.save(state_id, value, ttl=NEVER, tags=tags, create_only=create_only).commit()
        except PreconditionFailed as refusal:
            if refusal.operation_index == 0:
                raise DeletedMeanwhile from refusal
            raise
        assert saved.entry is not None
        return saved.entry

    async def _dump(self, value: Any) -> Value:
        kind, data = self._serde.dumps_typed(value)
        if len(data) <= _INLINE_BYTES:
            return Value(kind, bytes(data))
        entry = await self.task.upload(f"values::{uuid.uuid4().hex}", bytes(data), ttl=NEVER)
        return Value(kind, blob=entry.state_id)

    async def _load(self, record: Record, value: Value) -> Any:
        try:
            data = value.data if value.blob is None else await self.task.download_bytes(value.blob)
        except NotFound as absent:
            if await self.find(record.namespace, record.id) != record:
                raise DeletedMeanwhile from absent
            raise
        return self._serde.loads_typed((value.type, data))


def _path(namespace: str, *checkpoint_id: str) -> str:
    """The root's namespace is empty, which a segment cannot be."""
    return "::".join([segment(f"/{namespace}", 80), *(segment(each, 64) for each in checkpoint_id)])


def _record_id(record: Record) -> str:
    return CHECKPOINTS + _path(record.namespace, record.id)


def _blobs(values: Iterable[Value]) -> set[str]:
    return {value.blob for value in values if value.blob}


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
