"""One entry at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from starlette.responses import Response

from state.api import inputs, large_values, waiting
from state.api.audit import of_key, outcome_of
from state.api.call import Call
from state.api.endpoints import NAMESPACES, REPEATABLE_BY_ENTRY, Endpoints
from state.api.requests.entries import PatchBody, SaveBody
from state.api.requests.waiting import EntryQuery
from state.model.writes.operations import Delete, Found, Outcome
from state.model.writes.rules import require
from state.service.entries import reads
from state.service.entries.writes import write
from taskstate.protocol import views
from taskstate.protocol.bodies import PREFER, PREPARED
from taskstate.protocol.enums import Permission
from taskstate.protocol.errors import StateError

ENTRY = "/state/{id}"
REFERENCE = "/stores/{store}/references/{fullKey}"

routes = Endpoints()


@routes.add(
    "GET", REFERENCE, Permission.READ, views.EntryInfo, statuses=(200, 304), conditional=True, headers=(PREFER,)
)
@routes.add(
    "GET",
    ENTRY,
    Permission.READ,
    views.EntryInfo,
    under=NAMESPACES,
    statuses=(200, 304),
    conditional=True,
    headers=(PREFER,),
)
async def get_entry(call: Call, query: EntryQuery) -> Response:
    """Get an entry with its value. With `Prefer: value-url`, one that is too large for a response comes as a URL."""

    async def respond(found: Found) -> Response:
        return not_modified(call, found) or call.entry_response(
            call.as_preferred(await reads.with_value(call.store, call.caller.actor, found))
        )

    return await waiting.entry(call, query.wait, respond, call.eventual(query.consistency))


@routes.add(
    "PUT",
    ENTRY,
    Permission.WRITE,
    views.EntryInfo,
    under=NAMESPACES,
    statuses=(200, 201),
    conditional=True,
    headers=REPEATABLE_BY_ENTRY,
)
async def save_entry(call: Call, body: SaveBody) -> Response:
    """Save a value, replacing the whole entry."""
    operation = await inputs.parse_save(call.key, body, call.store.config, call.headers)
    return saved(call, await write(call.store, large_values.writer(call, (operation,)), operation))


@routes.add(
    "PATCH",
    ENTRY,
    Permission.WRITE,
    views.EntryInfo,
    under=NAMESPACES,
    conditional=True,
    headers=(*REPEATABLE_BY_ENTRY, PREPARED),
)
async def patch_entry(call: Call, body: PatchBody) -> Response:
    """Change an entry's expiry, tags or value atomically. What the patch does not name stays."""
    (patch,) = large_values.with_prepared(call, [await inputs.parse_patch(call.key, body, call.headers)])
    outcome = await write(call.store, large_values.writer(call, (patch,)), patch)
    outcome = await large_values.with_url(call, patch, outcome)
    assert outcome.found is not None
    return call.entry_response(outcome.found)


@routes.add(
    "DELETE",
    ENTRY,
    Permission.DELETE,
    None,
    under=NAMESPACES,
    statuses=(204,),
    conditional=True,
    headers=REPEATABLE_BY_ENTRY,
)
async def delete_entry(call: Call) -> Response:
    """Delete an entry and its blob. X-Deleted says whether there was one."""
    operation = Delete(call.key, inputs.condition(None, call.headers))
    with audited_deletes(call, [operation]) as outcomes:
        outcomes.append(outcome := await write(call.store, call.caller.actor, operation))
    return Response(status_code=204, headers={"x-deleted": "true" if outcome.existed else "false"})


@contextmanager
def audited_deletes(call: Call, operations: Sequence[object]) -> Iterator[list[Outcome | StateError]]:
    """Gives each delete among the operations a line in the audit log. The block adds every operation's outcome."""
    store, outcomes = call.store.config, list[Outcome | StateError]()
    lines = {
        index: call.audit.intend("delete", **of_key(store.name, operation.key))
        for index, operation in enumerate(operations if store.audit else ())
        if isinstance(operation, Delete)
    }
    yield outcomes
    for index, line in lines.items():
        outcome = outcomes[index]
        line |= {"deleted": int(outcome.existed)} if isinstance(outcome, Outcome) else {"outcome": outcome_of(outcome)}


def saved(call: Call, outcome: Outcome) -> Response:
    assert outcome.found is not None
    return call.entry_response(outcome.found, 200 if outcome.existed else 201)


def not_modified(call: Call, found: Found) -> Response | None:
    """Applies a read's conditions: raises if If-Match fails, and returns a 304 if If-None-Match matches."""
    if "if-match" in call.headers:
        require(inputs.condition(call.headers["if-match"]), found.entry, found.key)
    held = call.headers.get("if-none-match")
    if held is not None and {found.entry.etag, "*"} & set(map(inputs.bare_etag, held.split(","))):
        return Response(status_code=304, headers={"etag": f'"{found.entry.etag}"'})
    return None
