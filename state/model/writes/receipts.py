"""A receipt holds the answer to a write that had an Idempotency-Key, and commits together with that write."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from state.model import times
from state.model.records import REMOVED, Answer, Receipt, Record, Refusal
from state.model.tasks.records import TaskView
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


def row_prefix(namespace: Namespace) -> str:
    """Returns the prefix of a namespace's receipts. No entry has it, as no state id begins with an empty segment."""
    return f"{namespace.prefix}::receipt::"


def row_key(namespace: Namespace, partition: str, write_name: IdempotencyKey, item: int) -> str:
    digest = hashlib.sha256(f"{write_name.key} {item} {partition}".encode()).hexdigest()[:32]
    return row_prefix(namespace) + digest


def find(
    homes: Iterable[Record], key: str, write_name: IdempotencyKey, targets: Sequence[Record], context: WriteContext
) -> Receipt | None:
    """Returns the receipt for the row `key`, if one of `homes` holds it. `targets` are the records that it is about."""
    now, task = context.now, context.task
    for home in homes:
        for receipt in home.receipts:
            if receipt.key != key[-32:] or receipt.expires_at <= now:
                continue
            if receipt.generation < task.removed_generation:  # the removal's passes have not reached it yet
                if receipt.made_up:
                    return replace(receipt, answers=(), refusal=REMOVED)
            elif not receipt.outlived(task.generation) or outlasts_close(receipt, targets, task, now):
                if receipt.fingerprint != write_name.fingerprint:
                    raise key_reused()
                return receipt
    return None


def outlasts_close(receipt: Receipt, targets: Iterable[Record], task: TaskView, now: int) -> bool:
    """Whether an entry that the write named has outlasted the task's close, because it became kept after the write."""
    entries = (record.visible(now, task) for record in targets)
    return any(entry is not None and entry.generation <= receipt.generation for entry in entries)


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
    entries = [record.entry for record in before]
    answers: tuple[Answer, ...]
    if isinstance(result, StateError):
        answers, refused = (), as_refusal(result)
    else:
        entries += [outcome.found.entry for outcome in result if outcome.found]
        # The repeat of an upload's completion or of a copy does not bring the tags again, so its receipt keeps them.
        pairs = zip(operations, result, strict=True)
        answers, refused = tuple(as_answer(*pair, with_tags=bool(write_name.target)) for pair in pairs), None
    # A kept entry can still be written once its task has closed, so its receipt must outlast the close too. So must the
    # receipt for a made-up key: a repeat of that is never a later run's write.
    kept = write_name.made_up or any(entry and entry.keep_after_task for entry in entries)
    goes_with_task = not kept and operations[0].key.namespace.task_id is not None
    return Receipt(
        key[-32:],
        write_name.fingerprint,
        context.now + (times.RESEND_RETENTION if write_name.made_up else times.RECEIPT_RETENTION),
        context.task.generation,
        kept,
        answers,
        refused,
        write_name.target,
        tuple(dict.fromkeys(operation.key.state_id for operation in operations)) if goes_with_task else (),
        write_name.made_up,
    )


def with_receipt(record: Record, receipt: Receipt, context: WriteContext) -> Record:
    others = (other for other in record.receipts if other.key != receipt.key and context.now < other.expires_at)
    return replace(record, receipts=(*others, receipt), written=context.now)


def moved(home: Record, key: str) -> tuple[Record, Record] | None:
    """Splits off the receipt that `home` holds for the row `key`. Returns both records, or None if it holds none."""
    moving = tuple(receipt for receipt in home.receipts if receipt.key == key[-32:])
    staying = tuple(receipt for receipt in home.receipts if receipt not in moving)
    return (replace(home, receipts=staying), Record(receipts=moving)) if moving else None


def as_refusal(error: StateError) -> Refusal:
    return Refusal(error.code, error.detail, error.operation_index)


def raise_if_refused(refusal: Refusal | None) -> None:
    if refusal is not None:
        raise BY_CODE[refusal.code](refusal.detail, operation_index=refusal.operation_index)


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
    elif isinstance(operation, Patch) and isinstance(operation.replacement, bytes):
        value = operation.replacement
    elif isinstance(operation, Patch | Get) and record.entry is not None and record.entry.etag == entry.etag:
        value = rules.readable_value(record, context.actor, fetched)
    return Outcome(answer.existed, Found(operation.key, entry, context.task.deadline, value))


def as_answer(operation: Operation, outcome: Outcome, *, with_tags: bool) -> Answer:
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
