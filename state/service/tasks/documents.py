"""Task documents: the statuses that orchestrators write, which also wake the change feed.

The task's record is the authority.
"""

from __future__ import annotations

import hashlib
import logging
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from state.model.tasks.records import Report, TaskRecord, check_cleanup_after
from state.ports import Conflict, Document, Documents, Uncertain
from state.telemetry import log
from taskstate.protocol.enums import explained
from taskstate.protocol.errors import InvalidRequest, Unavailable

_REPORT_FIELDS = ("status", "cleanupStateAfterSeconds", "reopen")
_MOST_ATTEMPTS = 3


class Reports:
    """The task documents, each with a `seen` mark that says whether the task's record has its report."""

    def __init__(self, documents: Documents) -> None:
        self.documents = documents

    async def fresh(self, document_id: str) -> Document | None:
        """Returns the document if it holds a report that has not been folded into the task's record."""
        document = await self.documents.read(document_id)
        return document if document is not None and is_fresh(document) else None

    async def mark_seen(self, document: Document, error: str | None = None) -> None:
        if error is not None:
            log(logging.WARNING, "task_document_refused", document=document.id, reason=error)
        try:
            with suppress(Conflict):  # the document is marked already, or has a later report to be folded
                await self.documents.write(_seen(document, error))
        except Uncertain:
            # An unmarked document would be folded again, perhaps over a later report.
            if (again := await self.fresh(document.id)) is not None and again.revision == document.revision:
                raise Unavailable("The task's document could not be marked as seen.", retry_after=1) from None

    async def refuse(self, document_id: str, reason: str) -> None:
        """Marks a document as refused, for when its id names no task whose record could hold the reason."""
        document = await self.documents.read(document_id)
        if document is None:  # it may still exist: Cosmos can hold ids that it cannot address
            log(logging.WARNING, "task_document_refused", document=document_id, reason=reason)
        elif is_fresh(document):
            await self.mark_seen(document, reason)

    async def announce(self, document_id: str, document: Document | None, task: TaskRecord) -> None:
        """Writes the task's status to its document to wake the trigger, unless the document has a fresh report.

        `document` is the document as the caller last read it. The write's condition checks that.
        """
        said = msgspec.to_builtins(Report(task.status, task.cleanup_after))
        for attempt in range(_MOST_ATTEMPTS):
            if attempt:
                document = await self.documents.read(document_id)
            if document is not None and is_fresh(document):
                return
            document = document or Document(document_id, {})
            theirs = {name: value for name, value in document.fields.items() if _report_field(name) is None}
            with suppress(Conflict, Uncertain):
                await self.documents.write(_seen(replace(document, fields=theirs | said), None))
                return

    async def discard(self, document_id: str) -> None:
        """Removes the document, unless it has a fresh report."""
        document = await self.documents.read(document_id)
        if document is not None and not is_fresh(document):
            try:
                with suppress(Conflict):
                    await self.documents.remove(document)
            except Uncertain:
                raise Unavailable("The task's document could not be removed.", retry_after=1) from None


def parse_report(document: Document) -> Report:
    try:
        report = msgspec.convert(_said(document), Report, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidRequest(f"The task's document is malformed: {explained(error)}.") from None
    check_cleanup_after(report.cleanup_state_after_seconds)
    return report


def _report_field(name: str) -> str | None:
    return next((known for known in _REPORT_FIELDS if known.lower() == name.lower()), None)


def _said(document: Document) -> dict[str, object]:
    """Returns the report's fields from the document, whatever the letter case of their names."""
    fields = {_report_field(name): value for name, value in document.fields.items() if value is not None}
    return {name: fields[name] for name in _REPORT_FIELDS if name in fields}


def _digest(document: Document) -> str:
    return hashlib.sha256(msgspec.json.encode(_said(document), order="sorted")).hexdigest()[:16]


def is_fresh(document: Document) -> bool:
    # The mark is a digest of the report and not a flag, because an orchestrator that edits its document keeps the mark.
    return document.fields.get("seen") != _digest(document)


def _seen(document: Document, error: str | None) -> Document:
    fields = {name: value for name, value in document.fields.items() if name != "seenError"}
    return replace(document, fields=fields | {"seen": _digest(document)} | ({"seenError": error} if error else {}))
