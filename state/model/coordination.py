"""What records hold for locks."""

from __future__ import annotations

from state.model.stored import Stored


class Lock(Stored, frozen=True):
    """The latest acquisition of a lock. It stays after a release, so that the next fence can be higher."""

    fence: int
    lost: int
    """The highest fence that may have ended without a release."""
    holder: str | None = None
    """A hash of the holder's secret. None once the lock is released or broken."""
    worker: str | None = None
    acquired: int = 0
    expires_at: int = 0
    """The end of the lease, or the time at which the lock was released or broken."""


class Place(Stored, frozen=True, array_like=True):
    """A waiter for a lock, noted in the lock's record so that every instance lets it go before newcomers."""

    holder: str
    since: int
    """When it began to wait."""
    until: int
    """When the place ends, unless the waiter asks again."""


class Withdrawal(Stored, frozen=True, array_like=True):
    """A holder has said that it no longer wants the lock, so its requests that are under way must not get it."""

    holder: str
    at: int
    final: bool = False
    """The holder will never ask again, so even a request that arrives later is an old one."""
