"""Applies a write of one entry at most once without a receipt: the entry's own record remembers its writers.

A record has room for a few writers. Each further one is remembered in a row of its own, which its next writes of that
key use again. No writer is forgotten to make room, because a proxy's duplicate of a write looks like a first send.
"""

from __future__ import annotations

import hashlib

from msgspec.structs import replace

from state.model import times
from state.model.blobs.stages import Blob
from state.model.records import REMOVED, Record, Writer
from state.model.writes import receipts, rules
from state.model.writes.callers import WriteId
from state.model.writes.operations import Content, Delete, Found, Get, Operation, Outcome, Patch, Save
from state.model.writes.rules import Fetched, WriteContext
from taskstate.protocol.errors import InvalidRequest, OutcomeUnknown, StateError, quoted
from taskstate.protocol.keys import Key

WRITERS_IN_RECORD = 8


def row_key(key: Key, write_id: WriteId) -> str:
    """Returns the key of the row that remembers a writer for whom the key's record has no room."""
    digest = hashlib.sha256(f"{write_id.writer} {key.full}".encode()).hexdigest()[:32]
    return f"{key.namespace.prefix}::writer::{digest}"


def needs_row(record: Record, write_id: WriteId, now: int) -> bool:
    """Whether the writer's own row must be read, because it may remember the writer or will have to."""
    return _find(record, write_id) is None and (now < record.crowded_until or not has_room(record, write_id, now))


def has_room(record: Record, write_id: WriteId, now: int) -> bool:
    return _find(record, write_id) is not None or len(_others(record, write_id, now)) < WRITERS_IN_RECORD


def earlier_outcome(
    operation: Operation, write_id: WriteId, record: Record, row: Record, context: WriteContext, fetched: Fetched
) -> Outcome | None:
    """Returns the write's outcome if it has been applied, and None if it surely has not.

    It raises the write's earlier refusal, or `OutcomeUnknown`. `row` is the writer's own row.
    """
    known = _find(record, write_id) or _find(row, write_id)
    if known is not None and known.number == write_id.number:
        return _replayed(operation, known, record, context, fetched)
    if known is not None and known.number > write_id.number:
        raise OutcomeUnknown("This writer has since sent a later write, so this one was not applied now.")
    if write_id.age is not None and _may_be_forgotten(write_id.age, record, context):
        raise OutcomeUnknown(
            f"Too much time has passed, or its task has closed, to tell whether this write of "
            f"{quoted(operation.key.state_id)} was applied before. It was not applied now."
        )
    return None


def can_never_apply(operation: Operation, record: Record) -> bool:
    """Whether the write asks for an etag that has been replaced. Its refusal need not be remembered."""
    etag = None if isinstance(operation, Get) else operation.condition.etag
    return etag is not None and record.entry is not None and record.entry.etag != etag


def latest(operation: Operation, write_id: WriteId, result: Outcome | StateError, now: int) -> Writer:
    """Returns what is to be remembered of the write."""
    if isinstance(result, StateError):
        return Writer(write_id.writer, write_id.number, now, refusal=receipts.as_refusal(result))
    if (found := result.found) is None or isinstance(operation, Save):
        return Writer(write_id.writer, write_id.number, now, found.entry.etag if found else "", result.existed)
    # The tags are left out, since a copy of them for each writer could make the record many times as large.
    untagged = replace(result, found=replace(found, entry=replace(found.entry, tags={})))
    answer = receipts.as_answer(operation, untagged, with_tags=False)
    return Writer(write_id.writer, write_id.number, now, answer=answer)


def with_writer(record: Record, write_id: WriteId, writer: Writer) -> Record:
    """Returns the record with this write as its writer's latest, and without the writers whose time is over."""
    return replace(record, writers=(*_others(record, write_id, writer.at), writer))


def crowded(record: Record, writer: Writer, context: WriteContext) -> tuple[Record, Record]:
    """For a writer that the record has no room for, returns the record and the writer's own row."""
    row = Record(written=context.now, generation=context.task.generation, writers=(writer,))
    return replace(record, crowded_until=max(record.crowded_until, row.needed_until)), row


def _find(record: Record, write_id: WriteId) -> Writer | None:
    for writer in record.writers:
        if writer.id == write_id.writer:
            return writer
    return None


def _others(record: Record, write_id: WriteId, now: int) -> list[Writer]:
    return [one for one in record.writers if one.id != write_id.writer and now < one.at + times.WRITE_ID_RETENTION]


def _may_be_forgotten(age: int, record: Record, context: WriteContext) -> bool:
    """Whether a resend's first send may have been applied, although nothing remembers it."""
    first_sent, task = context.now - age, context.task
    if age >= times.OLDEST_RESEND or first_sent - times.IN_FLIGHT <= record.writer_forgotten:
        return True
    # Cleanup removes an entry's writers with it, and a generation is the time of the task's last close. While the task
    # is closed and the key has no entry, the resend of such a write can change nothing, so it gets its usual answer.
    harmless = task.closed and record.visible(context.now, task) is None
    return not harmless and first_sent <= task.generation + times.CLOCK_SKEW


def _replayed(operation: Operation, writer: Writer, record: Record, context: WriteContext, fetched: Fetched) -> Outcome:
    receipts.raise_if_refused(writer.refusal)
    match operation, writer.answer:
        case Save() as save, None if writer.etag:
            # The save may have landed after a conditional removal's check, and so must never be acknowledged.
            if writer.at <= context.task.removed_generation + times.CLOCK_SKEW:
                receipts.raise_if_refused(REMOVED)
            return _replayed_save(save, writer, record, context)
        case Delete(), None if not writer.etag:
            return Outcome(writer.existed)
        case Patch(), answer if answer is not None and answer.entry is not None:
            if record.entry is not None and record.entry.created == answer.entry.created:
                answer = replace(answer, entry=replace(answer.entry, tags=record.entry.tags))
            return receipts.replayed(answer, operation, record, context, fetched)
    raise InvalidRequest("This write id was used for another kind of write. Count upwards for each write.")


def _replayed_save(save: Save, writer: Writer, record: Record, context: WriteContext) -> Outcome:
    entry = record.entry
    # If the entry has been replaced or deleted since, the response is rebuilt from the repeated request.
    if entry is None or entry.etag != writer.etag:
        content = save.content
        old = entry if entry and entry.created <= writer.at else None
        entry = rules.new_entry(save.key, save.options, old, writer.etag, replace(context, now=writer.at))
        if isinstance(content, Content):
            blob = Blob("", "", hashlib.sha256(content.data).hexdigest()) if content.needs_blob else None
            entry = replace(entry, size=len(content.data), content_type=content.content_type, blob=blob)
        else:
            entry = replace(entry, size=content.size)
    return Outcome(writer.existed, Found(save.key, entry, context.task.deadline))
