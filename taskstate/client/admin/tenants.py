"""A client's methods for the list of tenants. They need a token that reaches them all."""

from __future__ import annotations

from collections.abc import AsyncIterator

from taskstate.client.http.session import Session
from taskstate.client.http.write_names import WriteName
from taskstate.client.ids import Id, segment_path
from taskstate.protocol.views.tenants import Tenant, TenantPage


class AsyncTenants:
    _session: Session

    def tenants(self) -> AsyncIterator[Tenant]:
        """Every tenant that has been written to. `as_typed(t.isolation_key, [t.spelling])` names one."""
        return self._session.pages(TenantPage, "/tenants", {"limit": 1000})

    async def get_tenant(self, isolation_key: Id) -> Tenant:
        """The tenant that has claimed this key, in whatever letter case."""
        return await self._session.fetch(Tenant, "GET", _path(isolation_key))

    async def release_tenant(self, isolation_key: Id) -> None:
        """Drops the key's claim. Its data stays, and belongs to the next spelling that writes."""
        await self._session.call("DELETE", _path(isolation_key), write_name=WriteName())


def _path(isolation_key: Id) -> str:
    return f"/tenants/{segment_path(isolation_key, 'isolation key')}"
