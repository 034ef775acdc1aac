"""Applies a plain save at most once without a receipt: the entry's own record remembers its latest writers."""

from __future__ import annotations

import hashlib

from msgspec.structs import replace

from state.model import times
from state.model.blobs.stages import Blob
from state.model.coordination import Writer
from state.model.records import Record
from state.model.writes import rules
from state.model.writes.callers import WriteId
from state.model.writes.operations import Content, Found, Outcome, Save
from state.model.writes.rules import WriteContext
from taskstate.protocol.errors import OutcomeUnknown, quoted

_REMEMBERED = 8
_REMEMBERED_AFTER_RESEND = 64


def earlier_outcome(save: Save, write_id: WriteId, record: Record, context: WriteContext) -> Outcome | None:
    """The outcome if the save has been applied, and None if it surely has not."""
    known = next((writer for writer in record.writers if writer.id == write_id.writer), None)
    if known is not None and known.number == write_id.number:
        return _replayed(save, known, record, context)
    if known is not None and known.number > write_id.number:
        raise OutcomeUnknown("This writer has since sent a later write, so this one was not applied now.")
    if known is None and write_id.age is not None:
        # The margin covers the clocks' skew, and the time that this resend spent on its way.
        earliest = context.now - write_id.age - times.IN_FLIGHT
        if earliest <= max(record.writer_forgotten, context.now - times.WRITE_ID_RETENTION):
            raise _unknown(save)
    return None


def with_writer(record: Record, save: Save, write_id: WriteId, outcome: Outcome, now: int) -> Record:
    assert outcome.found is not None
    recent = [writer for writer in record.writers if now < writer.at + times.WRITE_ID_RETENTION]
    # After a resend, the first send may yet arrive, and it does not know that it is a repeat. So that writer stays.
    resent = write_id.age is not None or any(writer.resent for writer in recent if writer.id == write_id.writer)
    others = [writer for writer in recent if writer.id != write_id.writer]
    if resent and sum(writer.resent for writer in others) >= _REMEMBERED_AFTER_RESEND:
        raise _unknown(save)
    dropped = [writer for writer in others if not writer.resent][: 1 - _REMEMBERED]
    latest = Writer(write_id.writer, write_id.number, now, outcome.found.entry.etag, outcome.existed, resent)
    return replace(
        record,
        writers=(*(writer for writer in others if writer not in dropped), latest),
        writer_forgotten=max([record.writer_forgotten, *(writer.at for writer in dropped)]),
    )


def _replayed(save: Save, writer: Writer, record: Record, context: WriteContext) -> Outcome:
    entry = record.entry
    if entry is None or entry.etag != writer.etag:  # replaced since, so the request has to say what it stored
        content = save.content
        assert isinstance(content, Content)
        old = entry if entry and entry.created <= writer.at else None
        entry = rules.new_entry(save.key, save.options, old, writer.etag, replace(context, now=writer.at))
        blob = Blob("", "", hashlib.sha256(content.data).hexdigest()) if content.needs_blob else None
        entry = replace(entry, size=len(content.data), content_type=content.content_type, blob=blob)
    return Outcome(writer.existed, Found(save.key, entry, context.task.deadline))


def _unknown(save: Save) -> OutcomeUnknown:
    return OutcomeUnknown(
        f"Too many others have written {quoted(save.key.state_id)}, or too much time has passed, to tell whether "
        "this save was applied before. It was not applied now."
    )
