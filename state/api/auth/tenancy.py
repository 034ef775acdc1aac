"""Checks each request's spelling of its isolation key against the spelling that has claimed the key."""

from __future__ import annotations

from collections.abc import Awaitable
from dataclasses import replace
from functools import wraps
from typing import Any

from starlette.responses import Response

from state.api.call import Call
from state.api.endpoints import Endpoint
from taskstate.protocol.enums import Permission
from taskstate.protocol.keys import ANY_ISOLATION

_OUTSIDE_ANY_TENANT = ("/tokens", "/tenants")
_STORING = (Permission.WRITE, Permission.TASKS_WRITE)


def with_claim_check(endpoint: Endpoint) -> Endpoint:
    """Wraps the endpoint's handler in the check of the tenant's claim.

    The check runs after the request has been parsed, so a malformed request claims nothing.
    """
    if endpoint.public or endpoint.path.startswith(_OUTSIDE_ANY_TENANT):
        return endpoint
    handler = endpoint.handler

    @wraps(handler)
    def checked(call: Call, **arguments: Any) -> Awaitable[Response]:
        isolation = call.caller.picked_isolation(call.isolation_header)
        if isolation is None or isolation == ANY_ISOLATION:
            return handler(call, **arguments)
        return under_claim(call, isolation, arguments)

    async def under_claim(call: Call, isolation: str, arguments: dict[str, Any]) -> Response:
        tenants = call.services.stores.tenants
        spelling = call.caller.spelling(call.isolation_header, by_reference="fullKey" in call.path)
        if _may_store(call, endpoint):
            await tenants.claim(isolation, spelling)
        elif spelling is not None:
            is_read = endpoint.method == "GET"
            if not await tenants.check(isolation, spelling, trust_absence=is_read):
                response = await handler(call, **arguments)
                # The key had no claim, so check again. A tenant claims its key before its first write, so if no other
                # spelling has a claim by now, the handler read nothing of another tenant's.
                await tenants.check(isolation, spelling)
                return response
        return await handler(call, **arguments)

    return replace(endpoint, handler=checked)


def _may_store(call: Call, endpoint: Endpoint) -> bool:
    if endpoint.method in ("GET", "DELETE") or endpoint.path == "/purge":
        return False
    return call.caller.grant.has(Permission.WRITE) if endpoint.needs is None else endpoint.needs in _STORING
