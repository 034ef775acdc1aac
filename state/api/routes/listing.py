"""Listing entries."""

from __future__ import annotations

from starlette.responses import Response

from state.api import inputs, waiting
from state.api.audit import of_namespace
from state.api.call import Call
from state.api.endpoints import GENERIC, NAMESPACES, TASK, Endpoints
from state.api.requests.listing import ChildrenQuery, GenericListQuery, ListQuery, TaskStateListQuery
from state.model.values.where import Where
from state.model.writes.operations import Found
from state.service.entries.listing import EntryFilter, Listing
from state.service.paging import from_cursor, to_cursor
from taskstate.protocol import views
from taskstate.protocol.bodies import PREFER
from taskstate.protocol.enums import Kind, Permission
from taskstate.protocol.errors import InvalidRequest, quoted
from taskstate.protocol.keys import SEPARATOR, normal_bound, normal_prefixes

routes = Endpoints()


@routes.add(
    "GET",
    "/state",
    Permission.READ,
    views.EntryPage,
    under=(GENERIC,),
    statuses=(200, 304),
    headers=(PREFER,),
    checks_ids=True,
)
async def list_entries(call: Call, query: GenericListQuery) -> Response:
    """List entries in key order. Go on until the cursor is null: a page may be short or empty."""
    return await _page(call, query, _filter(query, query.kind, normal_prefixes(query.prefix)))


@routes.add("GET", "/state", Permission.READ, views.EntryPage, under=(TASK,), statuses=(200, 304), headers=(PREFER,))
async def list_state(call: Call, query: TaskStateListQuery) -> Response:
    """List a task's entries in key order. Go on until the cursor is null: a page may be short or empty."""
    return await _page(call, query, _filter(query, Kind(query.kind), normal_prefixes(query.prefix)))


@routes.add(
    "GET",
    "/children",
    Permission.READ,
    views.ChildPage,
    under=NAMESPACES,
    statuses=(200, 304),
    headers=(PREFER,),
    checks_ids=True,
)
async def list_children(call: Call, query: ChildrenQuery) -> Response:
    """List one level: the entries directly under a prefix, and the longer prefixes that have a matching entry.

    `limit` counts both. Go on until the cursor is null: a page may be short or empty.
    """
    parent = query.prefix and normal_bound(query.prefix).removesuffix(SEPARATOR) + SEPARATOR
    return await _page(call, query, _filter(query, Kind.GENERIC, (parent,)), parent)


def _filter(query: ListQuery | ChildrenQuery, kind: Kind, prefixes: tuple[str, ...]) -> EntryFilter:
    start, end = query.start and normal_bound(query.start), query.end and normal_bound(query.end)
    if end and start > end:
        raise InvalidRequest(
            f"`start` {quoted(start)} sorts after `end` {quoted(end)}. It is the lower one, with `reverse` too."
        )
    return EntryFilter(
        kind=kind,
        prefixes=prefixes,
        start=start,
        end=end or None,
        tags=inputs.tag_pairs(query.tag),
        has_blob=query.has_blob,
        modified_after=inputs.moment(query.modified_after, "modifiedAfter"),
        modified_before=inputs.moment(query.modified_before, "modifiedBefore"),
        where=None if query.where is None else Where.parse(query.where),
    )


async def _page(
    call: Call, query: ListQuery | ChildrenQuery, wanted: EntryFilter, parent: str | None = None
) -> Response:
    if wanted.includes_tasks_below(call.namespace):
        call.caller.require_task(call.namespace.task_id)
    for prefix in wanted.prefixes:
        call.caller.require_listable(call.namespace, prefix)
    after, eventual = from_cursor(query.cursor), not query.wait and call.eventual(query.consistency)

    # A test of values tells of them by what it finds and by what it does not, whatever the page shows.
    if wanted.where is not None and call.store.config.audit and call.caller.actor.reads_sensitive:
        place = of_namespace(call.namespace) | {"store": call.store.config.name, "prefix": query.prefix}
        call.audit.intend("search", **place)

    async def read() -> views.EntryPage:
        listing = Listing(
            call.store,
            call.caller.actor,
            call.namespace,
            wanted,
            limit=query.limit,
            values=query.values,
            eventual=eventual,
            reverse=query.reverse,
            parent=parent,
        )
        page, last = await listing.page(after)
        entries = [call.entry(call.as_preferred(item)) for item in page if isinstance(item, Found)]
        cursor = last and to_cursor(last)
        if parent is None:
            return views.EntryPage(entries, cursor)
        prefixes = [item.removeprefix(call.namespace.prefix) for item in page if isinstance(item, str)]
        return views.ChildPage(entries, cursor, prefixes)

    return await waiting.page(call, query.wait, wanted.ranges(call.namespace), read)
