"""Records to rows and back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from state.model.records import Record
from state.model.tasks.completions import index_keys
from state.model.tasks.records import TaskRecord
from state.ports import FORMAT, Row, Write
from taskstate.protocol.errors import Misconfigured, quoted

R = TypeVar("R")

_encode = msgspec.json.Encoder().encode
_unwrap = msgspec.json.Decoder(tuple[int, Raw]).decode
_THIS_FORMAT = b"[%d," % FORMAT


def require_readable(stored_format: int, what: str) -> None:
    if stored_format > FORMAT:
        raise Misconfigured(
            f"{what} is in stored format {stored_format}; this version reads {FORMAT}. Upgrade taskstate."
        )


class Codec(Generic[R]):
    """Converts between records of one type and rows. It reads a body with or without a format number."""

    def __init__(self, kind: type[R]) -> None:
        self._decode = msgspec.json.Decoder(kind).decode
        self._decode_with_format: Callable[[bytes], tuple[int, R]] = msgspec.json.Decoder(
            tuple[int, kind]  # type: ignore[valid-type]
        ).decode

    def decode(self, row: Row) -> R:
        try:
            if row.body.startswith(_THIS_FORMAT):
                return self._decode_with_format(row.body)[1]
            if not row.body.startswith(b"["):
                return self._decode(row.body)
            stored_format, fields = _unwrap(row.body)
            require_readable(stored_format, f"The record {quoted(row.key)}")
            return self._decode(fields)
        except msgspec.DecodeError as error:
            raise Misconfigured(f"The stored record {quoted(row.key)} cannot be read: {error}.") from None

    def encode(self, key: str, partition: str, record: R, stamp: str) -> Row:
        return Row(key, partition, _encode(record), stamp=stamp)

    def index_writes(self, key: str, partition: str, before: R | None, after: R | None) -> Sequence[Write]:
        """Returns the writes of index rows that must commit together with this change of a record."""
        return ()


class RecordCodec(Codec[Record]):
    def __init__(self) -> None:
        super().__init__(Record)

    def decode(self, row: Row) -> Record:
        record = super().decode(row)
        return record if row.value is None else replace(record, value=row.value)

    def encode(self, key: str, partition: str, record: Record, stamp: str) -> Row:
        if record.entry is not None and record.entry.blob is None and record.value is None:
            raise RuntimeError("A record that was scanned without its value must not be written back.")
        body = _with_format(replace(record, value=None))
        return Row(
            key, partition, body, record.value, stamp, record.entry is not None, record.due_at, record.disposable
        )


class TaskCodec(Codec[TaskRecord]):
    def __init__(self) -> None:
        super().__init__(TaskRecord)

    def encode(self, key: str, partition: str, record: TaskRecord, stamp: str) -> Row:
        return Row(key, partition, _with_format(record), stamp=stamp, due_at=record.due_at)

    def index_writes(
        self, key: str, partition: str, before: TaskRecord | None, after: TaskRecord | None
    ) -> Sequence[Write]:
        old, new = (index_keys(key, task) if task else set() for task in (before, after))
        removals = [Write(row, None, None) for row in sorted(old - new)]
        return removals + [Write(row, Row(row, partition, b"{}", listed=False), None) for row in sorted(new - old)]


def _with_format(record: Record | TaskRecord) -> bytes:
    """Encodes a record as `[format, record]`.

    An instance of format 1 expects an object and fails on this array, so it never rewrites a record without the fields
    that it does not know.
    """
    return _encode((FORMAT, record))
