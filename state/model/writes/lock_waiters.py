"""What a lock's record says about those who ask for the lock and do not hold it."""

from __future__ import annotations

from msgspec.structs import replace

from state.model.coordination import Withdrawal
from state.model.records import Record

_MOST_WITHDRAWALS = 16


def withdrawal(record: Record, holder: str) -> Withdrawal | None:
    return next((one for one in record.withdrawals if one.holder == holder), None)


def withdrawn(record: Record, holder: str, now: int, *, final: bool) -> Record:
    """Returns the record with the holder's withdrawal. A repeat of a final one changes nothing."""
    earlier = withdrawal(record, holder)
    if earlier is not None and earlier.final:
        return record
    # A waiting request notices a withdrawal by its differing from the one before, so the time must differ.
    latest = Withdrawal(holder, max(now, earlier.at + 1) if earlier else now, final)
    others = [one for one in record.withdrawals if one.holder != holder]
    return replace(record, withdrawals=(*others, latest)[-_MOST_WITHDRAWALS:], written=now)
