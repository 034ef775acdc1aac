"""A removal that holds only for what its dry run counted.

A dry run adds up a digest of each task and entry, and the sum is its version. The removal puts a notice into the task's
record, waits until every instance knows of it, and adds them up again. It closes the task only if the sum is the same
and the notice is still there. Whoever adds to the task meanwhile withdraws the notice first. So an addition is either
in the second sum, or it makes the close fail.
"""

from __future__ import annotations

import hashlib

import msgspec
from msgspec.structs import replace

from state.model import times
from state.model.records import REMOVED, Record, without_answers
from state.model.tasks.records import Cleanup, TaskRecord
from state.model.tasks.removal import EVERY_GENERATION, after_removal, removed
from state.model.tasks.versions import version_of
from taskstate.protocol.errors import PreconditionFailed

NOTICE_DELAY = times.TASK_MEMORY + times.PROMPT_WRITE + times.SECOND // 4
"""By this long after a notice was given, every prompt write that did not know of it has landed."""

_DIGEST_BYTES = 16


def added(total: str, *parts: str | int) -> str:
    """Adds an item's digest to a sum, which may be empty. The result does not depend on the order of the items."""
    digest = hashlib.blake2b(msgspec.json.encode(parts), digest_size=_DIGEST_BYTES).digest()
    number = (int(total or "0", 16) + int.from_bytes(digest)) % (1 << 8 * _DIGEST_BYTES)
    return number.to_bytes(_DIGEST_BYTES).hex()


def with_task(total: str, key: str, task: TaskRecord | None) -> str:
    """Adds the task that is to be removed, which may have no record."""
    return added(total, key, "" if task is None or task.gone else version_of(task))


def with_subtask(total: str, key: str, task: TaskRecord) -> str:
    """Adds a sub-task. Its status is left out, because that may still have to follow a cancel of its parent."""
    return added(total, key, task.created, task.attempt.number if task.attempt else 0)


def with_notice(task: TaskRecord | None, notice: str, now: int) -> TaskRecord:
    """Returns the record with a notice. One that it has already is kept, so that removals do not refuse each other."""
    if task is None:
        # A forgotten task may have left kept entries. This record counts as absent, hides nothing, and is forgotten.
        long_ago = now - times.IN_FLIGHT
        cleanup = Cleanup(long_ago, due_at=now + times.RESEND_RETENTION, finished_at=long_ago)
        task = replace(removed(None, now), generation=0, removed_generation=0, cleanup=cleanup)
    return replace(task, removal_notice=task.removal_notice or notice)


def has_begun(task: TaskRecord | None, began: int) -> bool:
    """Whether the task is being removed, or has been since a removal began. A resend then has nothing to check."""
    return task is not None and (task.removed_generation >= began or (task.removed and not task.gone))


def without_counted(record: Record, began: int, now: int) -> Record:
    """Removes an entry or a receipt that was there when the removal began, whichever clocks gave the two times.

    A later write has a later time, because a removed task takes none until the clocks' skew has passed.
    """
    latest = began + times.CLOCK_SKEW
    if record.entry is None:
        is_earlier = bool(record.receipts) and all(receipt.issued_at <= latest for receipt in record.receipts)
        return without_answers(record, EVERY_GENERATION) if is_earlier else record
    if record.entry.modified > latest:
        return record
    # A slow write may have made the entry after the check, so no resend may be told that it succeeded.
    writers = tuple(replace(writer, answer=None, refusal=REMOVED) for writer in record.writers)
    return after_removal(replace(record, writers=writers), EVERY_GENERATION, now)


def changed() -> PreconditionFailed:
    return PreconditionFailed("The task, a sub-task or an entry has changed since the dry run, so nothing was removed.")
