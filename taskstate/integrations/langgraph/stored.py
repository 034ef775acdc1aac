"""What a thread stores, as entries of its task:

    checkpoints::<namespace>::<checkpoint id>                                 a `Record`
    checkpoints::<namespace>::<checkpoint id>::writes::<task id>::<indexes>   a list of `Write`
    values::<random>                                                          a large value, which those name

A checkpoint's writes lie beside its record, so one listing gives both. Version 0.2 kept each `Write` apart, under
`writes::<namespace>::<checkpoint id>`, and those are still read.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from msgspec import Struct, convert
from msgspec.json import decode

from taskstate import Entry
from taskstate.integrations.common import digest, segment

T = TypeVar("T")

CHECKPOINTS = "checkpoints::"
WRITES_APART = "writes::"


class Value(Struct, omit_defaults=True, gc=False):
    """What LangGraph's serializer made of a value. It is in `data`, in the value `entry`, or in the file `blob`."""

    type: str
    data: bytes = b""
    entry: str | None = None
    blob: str | None = None
    at: int | None = None
    """For a value that has grown from the one in that entry or file: where in `data` the rest of that one belongs."""

    @property
    def state_id(self) -> str | None:
        return self.entry or self.blob


class Record(Struct, gc=False):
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
    writes_apart: bool = True

    @property
    def values(self) -> list[Value]:
        return [self.checkpoint, self.metadata, *self.channels.values()]

    @property
    def state_id(self) -> str:
        return record_id(self.namespace, self.id)


class Write(Struct, gc=False):
    task_id: str
    task_path: str
    index: int
    channel: str
    value: Value


class DeletedMeanwhile(Exception):
    """What a read or a save rests on was deleted or expired after that call had begun."""


class RootDeleted(Exception):
    """A save was refused, because the root checkpoint of its run is no longer stored."""


def record_id(namespace: str, *checkpoint_id: str) -> str:
    """The root's namespace is empty, which a segment cannot be."""
    return CHECKPOINTS + "::".join([segment(f"/{namespace}", 80), *(segment(each, 64) for each in checkpoint_id)])


def writes_id(record: str, writes: list[Write]) -> str:
    indexes = digest(str([write.index for write in writes]))[:12]
    return f"{record}::writes::{segment(writes[0].task_id, 64)}::{indexes}"


def named_by(values: Iterable[Value]) -> set[str]:
    """The ids of the entries that hold these values."""
    return {value.state_id for value in values if value.state_id}


def parse(entry: Entry, kind: type[T]) -> T:
    return decode(entry.json, type=kind) if entry.json else convert(entry.value, kind)  # `value` says what is wrong
