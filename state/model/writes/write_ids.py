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
"""How many writers a record keeps among those that have not resent a save."""
_REMEMBERED_AFTER_RESEND = 64
"""How many writers that have resent a save a record keeps. None of them is dropped early: a further one is refused."""


def earlier_outcome(save: Save, write_id: WriteId, record: Record, context: WriteContext) -> Outcome | None:
    """Returns the save's outcome if it has been applied, and None if it surely has not. Raises `OutcomeUnknown`."""
    known = next((writer for writer in record.writers if writer.id == write_id.writer), None)
    if known is not None and known.number == write_id.number:
        return _replayed(save, known, record, context)
    if known is not None and known.number > write_id.number:
        raise OutcomeUnknown("This writer has since sent a later write, so this one was not applied now.")
    if known is None and write_id.age is not None:
        # This is a resend from a writer that the record does not list. Its first send was surely not applied only if it
        # came after every save that the record may have forgotten. IN_FLIGHT is a margin for the clocks' skew, and for
        # the time that this resend spent on its way.
        earliest = context.now - write_id.age - times.IN_FLIGHT
        if earliest <= max(record.writer_forgotten, context.now - times.WRITE_ID_RETENTION):
            raise _unknown(save)
    return None


def with_writer(record: Record, save: Save, write_id: WriteId, outcome: Outcome, now: int) -> Record:
    """Returns the record with this save as its writer's latest, and without the writers that it need not keep."""
    assert outcome.found is not None
    recent = [writer for writer in record.writers if now < writer.at + times.WRITE_ID_RETENTION]
    # After a resend, the first send may still arrive, with no sign that it is a repeat. So a writer that has resent is
    # never dropped to make room.
    resent = write_id.age is not None or any(writer.resent for writer in recent if writer.id == write_id.writer)
    others = [writer for writer in recent if writer.id != write_id.writer]
    if resent and sum(writer.resent for writer in others) >= _REMEMBERED_AFTER_RESEND:
        raise _unknown(save)
    # Writers are listed oldest first. The slice drops all but the newest _REMEMBERED - 1, leaving room for this one.
    dropped = [writer for writer in others if not writer.resent][: 1 - _REMEMBERED]
    latest = Writer(write_id.writer, write_id.number, now, outcome.found.entry.etag, outcome.existed, resent)
    return replace(
        record,
        writers=(*(writer for writer in others if writer not in dropped), latest),
        writer_forgotten=max([record.writer_forgotten, *(writer.at for writer in dropped)]),
    )


def _replayed(save: Save, writer: Writer, record: Record, context: WriteContext) -> Outcome:
    entry = record.entry
    # If the entry has been replaced or deleted since, the response is rebuilt from the repeated request.
    if entry is None or entry.etag != writer.etag:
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
