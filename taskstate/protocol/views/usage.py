"""What a store holds."""

from __future__ import annotations

from taskstate.protocol.enums import Status
from taskstate.protocol.views.base import View


class Amount(View):
    entries: int
    bytes: int


class Expiring(View):
    """What expires within this many seconds, and is in no earlier part. Null is later than all the others."""

    within_seconds: int | None
    entries: int
    bytes: int


class Bookkeeping(View):
    """Rows that hold no entry, such as tombstones, locks and receipts. They go by themselves."""

    rows: int
    bytes: int


class Usage(View):
    """A tenant's generic state, or one task's. A task that spans two pages is on both, and the parts add up."""

    isolation_key: str | None
    task_id: str | None
    task_status: Status | None
    expiring: Amount
    """What has a TTL, or belongs to a task that has a deadline."""
    never_expiring: Amount
    """What has neither a TTL nor a deadline."""
    awaiting_deletion: Amount
    """What is over but not yet purged, and replaced files that wait for their readers."""
    uploading: Amount
    """Open uploads and copies, and the bytes that they have staged."""
    expiring_by_time: list[Expiring]
    """The parts of `expiring` that are not empty, soonest first."""
    until_task_ends: Amount
    """The part of `never_expiring` that goes once its task is completed and cleaned up."""
    bookkeeping: Bookkeeping


class UsagePage(View):
    items: list[Usage]
    cursor: str | None
    """Send it as `cursor` with the same request to go on. It is null at the end."""
