"""Tenants."""

from __future__ import annotations

from datetime import datetime

from taskstate.protocol.views.base import View


class Tenant(View):
    isolation_key: str
    spelling: str
    """The key as first typed. A request must name `as_typed(isolation_key, [spelling])`."""
    claimed: bool
    """False after a release, and while only tokens without a spelling have written. Any spelling may then claim it."""
    created: datetime


class TenantPage(View):
    items: list[Tenant]
    cursor: str | None
    """Send it as `cursor` with the same request to go on. It is null at the end."""
