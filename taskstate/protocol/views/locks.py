"""Locks."""

from __future__ import annotations

from datetime import datetime

from taskstate.protocol.views.base import View


class Lock(View):
    name: str
    worker: str | None
    fence: int
    """Higher than that of every earlier acquisition."""
    acquired: datetime
    expires_at: datetime


class LockPage(View):
    items: list[Lock]
    cursor: str | None
    """Send it as `cursor` with the same request to go on. It is null at the end."""
