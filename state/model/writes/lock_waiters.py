"""What a lock's record says about those who ask for the lock and do not hold it.

Instances learn of a release by polling, so a strict order among them would allow only a turn or two a second. A caller
therefore yields only to those who began to wait at least `HEAD_START` before it did.
"""

from __future__ import annotations

from msgspec.structs import replace

from state.model import times
from state.model.coordination import Place, Withdrawal
from state.model.records import Record

HEAD_START = 2 * times.SECOND
BETWEEN_POLLS = 5 * times.SECOND
"""How long a place outlasts its waiter's request, at most."""

_REFRESH = 2 * times.SECOND
"""A place is extended only by more than this, so that not every poll is a write."""
_TO_COME = 3 * times.SECOND
"""How long a free lock is kept for the first waiter. Each further one adds a second, which is the time of a poll."""
_MOST_PLACES = 8
_MOST_WITHDRAWALS = 16


def place(record: Record, holder: str, now: int) -> Place | None:
    return next((one for one in record.places if one.holder == holder and now < one.until), None)


def with_place(record: Record, wanted: Place, now: int) -> Record:
    """Returns the record with the waiter's place, or the same record if there is nothing worth writing."""
    if (present := place(record, wanted.holder, now)) is not None and wanted.until <= present.until + _REFRESH:
        return record
    others = [one for one in record.places if one.holder != wanted.holder and now < one.until]
    places = tuple(sorted([*others, wanted], key=lambda one: one.since)[:_MOST_PLACES])
    return replace(record, places=places, written=now) if wanted in places else record


def offered(record: Record, holder: str, since: int, now: int) -> Record:
    """Returns the record with a place for the holder that goes before newcomers, however briefly it has waited."""
    others = tuple(one for one in record.places if one.holder != holder)
    wanted = Place(holder, min(since, now - HEAD_START), now + _TO_COME)
    return with_place(replace(record, places=others), wanted, now)


def kept_until(record: Record, holder: str, since: int, now: int) -> int:
    """Until when a free lock is kept from a caller that has waited `since`, for those who have waited longer."""
    ahead = [one for one in record.places if one.holder != holder and now < one.until and _is_ahead(one, since)]
    if not ahead or record.lock is None:
        return 0
    all_came_by = record.lock.expires_at + _TO_COME + (len(ahead) - 1) * times.SECOND
    return min(all_came_by, max(one.until for one in ahead))


def after_grant(record: Record, holder: str, since: int) -> Record:
    """Drops the new holder's place, and those of the waiters ahead of it, which did not come in time."""
    return replace(record, places=tuple(p for p in record.places if p.holder != holder and not _is_ahead(p, since)))


def withdrawal(record: Record, holder: str) -> Withdrawal | None:
    return next((one for one in record.withdrawals if one.holder == holder), None)


def may_have_forgotten(record: Record, now: int) -> bool:
    """Whether a withdrawal may have been dropped for room while its holder's late requests can still arrive."""
    return len(record.withdrawals) == _MOST_WITHDRAWALS and now < record.withdrawals[0].at + times.IN_FLIGHT


def withdrawn(record: Record, holder: str, now: int, *, final: bool) -> Record:
    """Returns the record with the withdrawal, and without the holder's place. A final withdrawal stays as it is."""
    earlier = withdrawal(record, holder)
    if earlier is not None and earlier.final:
        return record
    # A waiting request notices a withdrawal by its differing from the one before, so the time must differ.
    latest = Withdrawal(holder, max(now, earlier.at + 1) if earlier else now, final)
    others = [one for one in record.withdrawals if one.holder != holder]
    places = tuple(one for one in record.places if one.holder != holder)
    return replace(record, places=places, withdrawals=(*others, latest)[-_MOST_WITHDRAWALS:], written=now)


def _is_ahead(place: Place, since: int) -> bool:
    return place.since + HEAD_START <= since
