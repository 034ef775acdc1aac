"""Locks."""

from __future__ import annotations

from typing import Annotated, ClassVar

from msgspec import Meta

from state.api.requests.base import Limit, PageQuery, Shape
from state.api.requests.tasks import Lease, Worker
from state.api.requests.waiting import Wait
from taskstate.protocol import limits
from taskstate.protocol.coordination import LOCK_LEASE_SECONDS

Holder = Annotated[str, Meta(min_length=1, max_length=200, description="A secret that the holder makes up.")]
Fence = Annotated[int, Meta(ge=1, le=2**53)]
Waited = Annotated[float, Meta(ge=0, le=limits.SECONDS, description="Seconds since the first request for this turn.")]


class AcquireBody(Shape, kw_only=True):
    example: ClassVar[str] = '{"holder": "<random text>", "lease": 30, "worker": "host-3"}'

    holder: Holder
    """Make up a new one for each acquisition."""
    lease: Lease = LOCK_LEASE_SECONDS
    """How long the lock is held unless it is renewed."""
    worker: Worker | None = None
    waited: Waited = 0
    """It keeps the caller's place among the waiters."""
    lease_after_wait: Annotated[Lease, Meta(description="The lease instead, if the lock is in demand.")] | None = None


class ReleaseBody(Shape, kw_only=True):
    example: ClassVar[str] = '{"holder": "<as when acquiring>", "fence": 1798705456459}'

    holder: Holder
    fence: Fence | None = None
    """If it is left out, this releases whatever the holder has, or else ends the holder's wait."""
    final: Annotated[bool, Meta(description="This holder will not ask again, so refuse its late requests.")] = False


class RenewBody(Shape, kw_only=True):
    example: ClassVar[str] = ReleaseBody.example

    holder: Holder
    fence: Fence
    lease: Lease = LOCK_LEASE_SECONDS


class AcquireQuery(Shape, kw_only=True):
    wait: Annotated[Wait, Meta(description="Seconds to wait for the lock.")] = 0


class BreakQuery(Shape, kw_only=True):
    fence: Fence | None = None
    """Breaks only the acquisition that has this fence."""


class LockListQuery(PageQuery, kw_only=True):
    limit: Limit = 100
