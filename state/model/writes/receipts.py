"""A receipt holds the answer to a write that had an Idempotency-Key, and commits together with that write."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from state.model import times
from state.model.records import Answer, Receipt, Record, Refusal
from state.model.writes import rules
from state.model.writes.callers import IdempotencyKey
from state.model.writes.operations import Found, Get, Operation, Outcome, Patch, Save
from state.model.writes.rules import Fetched, WriteContext
from taskstate.protocol.errors import (
    BY_CODE,
    IdempotencyKeyReused,
    InvalidRequest,
    NotFound,
    PreconditionFailed,
    StateError,
    TooLarge,
)
from taskstate.protocol.keys import Namespace

RECORDED_REFUSALS = (PreconditionFailed, NotFound, InvalidRequest, TooLarge)
"""The refusals that a receipt stores, which are those caused by the entries.

A refusal of the writer, such as `Superseded`, must not be replayed to a later attempt that repeats the request.
"""


def row_key(namespace: Namespace, partition: str, write_name: IdempotencyKey, item: int) -> str:
    """Returns the key of a receipt's row. No entry has such a key, as no state id begins with an empty segment."""
    digest = hashlib.sha256(f"{write_name.key} {item} {partition}".encode()).hexdigest()[:32]
    return f"{namespace.prefix}::receipt::{digest}"


def find(records: Iterable[Record], key: str, write_name: IdempotencyKey, context: WriteContext) -> Receipt | None:
    for record in records:
        for receipt in record.receipts:
            if receipt.generation < context.task.removed_generation:  # it landed after its task's removal
                continue
            if receipt.key == key[-32:] and receipt.valid(context.now, context.task.generation):
                if receipt.fingerprint != write_name.fingerprint:
                    raise key_reused()
                return receipt
    return None


def key_reused() -> IdempotencyKeyReused:
    return IdempotencyKeyReused("This Idempotency-Key was used for another request. Send a new one.")


def issued(
    key: str,
    write_name: IdempotencyKey,
    operations: Sequence[Operation],
    result: Sequence[Outcome] | StateError,
    context: WriteContext,
    before: Iterable[Record],
) -> Receipt:
    """Returns the receipt for the operations' result. `before` holds their records as they were before the write."""
    # A kept entry can still be written once its task has closed, so its receipt must outlast the close too.
    kept = any(record.entry and record.entry.keep_after_task for record in before)
    expires_at = context.now + times.RECEIPT_RETENTION
    receipt = Receipt(
        key[-32:], write_name.fingerprint, expires_at, context.task.generation, kept, target=write_name.target
    )
    if isinstance(result, StateError):
        return replace(receipt, refusal=Refusal(result.code, result.detail, result.operation_index))
    kept |= any(outcome.found and outcome.found.entry.keep_after_task for outcome in result)
    # The repeat of an upload's completion or of a copy does not bring the tags again, so its receipt keeps them.
    answers = (_answer(*pair, with_tags=bool(write_name.target)) for pair in zip(operations, result, strict=True))
    return replace(receipt, answers=tuple(answers), keep_after_task=kept)


def with_receipt(record: Record, receipt: Receipt, context: WriteContext) -> Record:
    valid = (other for other in record.receipts if other.valid(context.now, context.task.generation))
    return replace(record, receipts=(*valid, receipt), written=context.now)


def moved(home: Record, key: str) -> tuple[Record, Record] | None:
    """Splits off the receipt that `home` holds for the row `key`. Returns both records, or None if it holds none."""
    moving = tuple(receipt for receipt in home.receipts if receipt.key == key[-32:])
    staying = tuple(receipt for receipt in home.receipts if receipt not in moving)
    return (replace(home, receipts=staying), Record(receipts=moving)) if moving else None


def refusal(receipt: Receipt) -> StateError | None:
    refused = receipt.refusal
    return BY_CODE[refused.code](refused.detail, operation_index=refused.operation_index) if refused else None


def replayed(answer: Answer, operation: Operation, record: Record, context: WriteContext, fetched: Fetched) -> Outcome:
    """Rebuilds an operation's outcome from its receipt.

    A value that neither the receipt nor the request holds is included only while the entry is unchanged.
    """
    entry = answer.entry
    if entry is None:
        return Outcome(answer.existed)
    if (tags := _tags(operation)) is not None:
        entry = replace(entry, tags=tags)
    value = None
    if answer.number is not None:
        value = answer.number.encode()
    elif isinstance(operation, Patch) and operation.replacement is not None:
        value = operation.replacement
    elif isinstance(operation, Patch | Get) and record.entry is not None and record.entry.etag == entry.etag:
        value = rules.readable_value(record, context.actor, fetched)
    return Outcome(answer.existed, Found(operation.key, entry, context.task.deadline, value))


def _answer(operation: Operation, outcome: Outcome, *, with_tags: bool) -> Answer:
    if (found := outcome.found) is None:
        return Answer(outcome.existed)
    entry = found.entry if with_tags or _tags(operation) is None else replace(found.entry, tags={})
    counts = isinstance(operation, Patch) and operation.is_arithmetic
    return Answer(outcome.existed, entry, found.value.decode() if counts and found.value else None)


def _tags(operation: Operation) -> dict[str, str] | None:
    """Returns the tags that the operation sets. A repeated request brings them again, so a receipt leaves them out."""
    if isinstance(operation, Save):
        return operation.options.tags
    return operation.tags if isinstance(operation, Patch) else None
