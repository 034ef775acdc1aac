"""The list of tenants, and their claims on a spelling."""

from __future__ import annotations

from functools import partial
from types import NoneType

from starlette.responses import Response

from state.api.call import Call
from state.api.endpoints import REPEATABLE, Endpoints
from state.api.rendering import json_response
from state.api.requests.listing import TenantsQuery
from state.api.write_headers import step_name
from state.model import times
from state.service.access.tenants import Claim
from state.service.paging import from_cursor, to_cursor
from taskstate.protocol.enums import Permission
from taskstate.protocol.errors import NotFound, quoted
from taskstate.protocol.keys import normal_segment, segments_of
from taskstate.protocol.views import Tenant, TenantPage

routes = Endpoints()


@routes.add("GET", "/tenants", Permission.READ, TenantPage)
async def list_tenants(call: Call, query: TenantsQuery) -> Response:
    """List the tenants that have been written to, for a token that reaches them all.

    Go on until the cursor is null: a page may be empty.
    """
    call.caller.require_all_tenants()
    stores, after = call.services.stores, from_cursor(query.cursor)
    await stores.migrations.require_complete()
    page, last = await stores.tenants.page(after, query.limit)
    return json_response(TenantPage([_view(*item) for item in page], last and to_cursor(last)))


@routes.add("GET", "/tenants/{isolationKey}", Permission.READ, Tenant)
async def get_tenant(call: Call) -> Response:
    """Get the spelling that has claimed an isolation key. The path may spell the key in any letter case."""
    isolation = _named(call)
    await call.services.stores.migrations.require_complete()
    claim = await call.services.stores.tenants.get(isolation)
    if claim is None:
        raise NotFound(f"No tenant is listed under the isolation key {quoted(isolation)}.")
    return json_response(_view(isolation, claim))


@routes.add("DELETE", "/tenants/{isolationKey}", Permission.ALL, None, statuses=(204,), headers=REPEATABLE)
async def release_tenant(call: Call) -> Response:
    """Release an isolation key's claim. Its data stays, and belongs to the next spelling that writes.

    The release takes up to 30 seconds to reach every instance.
    """
    stores, isolation = call.services.stores, _named(call)
    call.audit.intend("release_tenant", tenant=isolation)
    if (name := step_name(call)) is None:
        await stores.tenants.release(isolation)
    else:
        # The receipt pins the spelling, so that a resend never releases the next one's claim.
        spelling = await stores.tenants.stored_spelling(isolation) or ""
        await stores.steps.once(name, NoneType, spelling, partial(stores.tenants.release, isolation))
    return Response(status_code=204)


def _named(call: Call) -> str:
    call.caller.require_all_tenants()
    return normal_segment(call.path["isolationKey"], "isolation key")


def _view(isolation: str, claim: Claim) -> Tenant:
    spelling = claim.spelling or segments_of(isolation)[0]
    return Tenant(isolation, spelling, claim.spelling is not None, times.to_datetime(claim.created))
