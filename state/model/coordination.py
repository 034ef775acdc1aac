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
