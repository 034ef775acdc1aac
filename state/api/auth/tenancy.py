"""Checks each request's spelling of its isolation key against the spelling that has claimed the key."""

from __future__ import annotations

from collections.abc import Awaitable
from dataclasses import replace
from functools import partial, wraps
from typing import Any

from starlette.responses import Response

from state.api.call import Call
from state.api.endpoints import Endpoint
from state.service.access.admission import Intent, admit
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
        spelling = call.caller.spelling(call.isolation_header, by_reference="fullKey" in call.path)
        work = partial(handler, call, **arguments)
        return admit(call.services.stores, isolation, spelling, _intent(call, endpoint), work)

    return replace(endpoint, handler=checked)


def _intent(call: Call, endpoint: Endpoint) -> Intent:
    if endpoint.method == "GET" or endpoint.needs is Permission.READ:
        return Intent.READ
    if endpoint.method == "DELETE" or endpoint.path == "/purge":
        return Intent.DELETE
    stores = call.caller.grant.has(Permission.WRITE) if endpoint.needs is None else endpoint.needs in _STORING
    return Intent.STORE if stores else Intent.DELETE
