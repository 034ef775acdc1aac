"""The stores themselves: which there are, and what they hold."""

from __future__ import annotations

from starlette.responses import Response

from state.api.auth.tokens import ANY_ISOLATION
from state.api.call import Call
from state.api.endpoints import Endpoints
from state.api.rendering import json_response
from state.api.requests.base import PageQuery
from state.model import times
from state.service.entries.listing import EntryFilter
from state.service.entries.usage import HORIZONS, Amount, Usage, usage_page
from state.service.paging import from_cursor, to_cursor
from taskstate.protocol import views
from taskstate.protocol.enums import Kind, Permission
from taskstate.protocol.keys import Namespace

routes = Endpoints()


@routes.add("GET", "/stores", None, views.StoreList)
async def list_stores(call: Call) -> Response:
    """List the stores that this token may use."""
    body_limit = call.services.settings.body_limit_bytes
    stores = [
        views.Store(
            s.name, s.concurrency, s.consistency, s.partition_depth, s.default_ttl, s.default_task_ttl, body_limit
        )
        for s in call.services.stores.configs
        if call.caller.may_use(s)
    ]
    return json_response(views.StoreList(stores))


@routes.add("GET", "/stores/{storeName}/usage", Permission.READ, views.UsagePage)
async def get_usage(call: Call, query: PageQuery) -> Response:
    """Total a store's entries and bytes by tenant and task. It scans, so go on until the cursor is null.

    A token with every scope and any isolation key gets every tenant's totals by naming none.
    """
    caller, stores = call.caller, call.services.stores
    caller.require_task(None)
    config = stores.config(call.path["storeName"])
    caller.require_store(config)
    if caller.picked_isolation(call.isolation_header) == ANY_ISOLATION and caller.grant.has(Permission.ALL):
        prefixes = [""]
    else:
        prefixes = EntryFilter(Kind.ALL).ranges(Namespace(caller.isolation(call.isolation_header)))
    page, last = await usage_page(await stores.open(config), caller.actor, prefixes, from_cursor(query.cursor))
    return json_response(views.UsagePage([_usage_view(usage) for usage in page], last and to_cursor(last)))


def _usage_view(usage: Usage) -> views.Usage:
    def amount(of: Amount) -> views.Amount:
        return views.Amount(of.entries, of.bytes)

    return views.Usage(
        isolation_key=usage.namespace.isolation,
        task_id=usage.namespace.task_id,
        task_status=usage.task.status if usage.task else None,
        expiring=amount(usage.expiring),
        never_expiring=amount(usage.never_expiring),
        awaiting_deletion=amount(usage.awaiting_deletion),
        uploading=amount(usage.uploading),
        expiring_by_time=[
            views.Expiring(horizon and horizon // times.SECOND, part.entries, part.bytes)
            for horizon in (*HORIZONS, None)
            if (part := usage.expiring_by_horizon.get(horizon)) is not None
        ],
        until_task_ends=amount(usage.until_task_ends),
        bookkeeping=views.Bookkeeping(usage.bookkeeping.entries, usage.bookkeeping.bytes),
    )
