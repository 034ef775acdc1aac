"""Removing a task or a tenant, and telling an export how far its token reaches."""

from __future__ import annotations

import re
from contextlib import suppress

from starlette.responses import Response

from state.api.audit import of_namespace
from state.api.call import Call
from state.api.endpoints import REPEATABLE, Endpoints
from state.api.rendering import json_response
from state.api.requests.tasks import RemovalQuery, TaskRemovalQuery
from state.api.write_headers import step_name
from state.lifecycle.removal import Position, Removal
from state.model import times
from state.service.paging import from_cursor, to_cursor
from state.service.stores.registry import Stores
from taskstate.protocol import views
from taskstate.protocol.enums import Permission
from taskstate.protocol.errors import Forbidden, InvalidRequest, StateError
from taskstate.protocol.keys import ANY_ISOLATION, Namespace, as_typed

_CURSOR = re.compile(
    r"(?P<began>\d{1,15})(?:-(?P<total>[0-9a-f]{0,32})-(?P<notice>[0-9a-f]{0,16}))?\.(?P<store>.*)\.(?P<after>[^.]*)",
    re.ASCII,
)

routes = Endpoints()


@routes.add("DELETE", "/tasks/{taskId}", Permission.DELETE, views.RemovalStep, headers=REPEATABLE)
async def remove_task(call: Call, query: TaskRemovalQuery) -> Response:
    """Remove a task, its sub-tasks and all their state, kept entries too. Go on until the cursor is null.

    Give each request an Idempotency-Key of its own, which is remembered for ten minutes. A late repeat then spares a
    task that has reused the id. The sweep finishes a removal that has begun. It also needs the scope tasks:write.

    With `ifVersion`, it answers 412 and removes nothing if the task's own version, its sub-tasks, their attempts or an
    entry differ from that dry run's. A sub-task's status, heartbeats, progress, locks and open uploads do not count.
    """
    if query.dry_run and query.if_version is not None:
        raise InvalidRequest("A dry run takes no `ifVersion`. It gives the version for the removal that follows.")
    return json_response(await _step(call, call.namespace, query, query.if_version))


@routes.add("POST", "/purge", Permission.DELETE, views.RemovalStep, headers=REPEATABLE)
async def purge_tenant(call: Call, query: RemovalQuery) -> Response:
    """Remove all that the request's tenant has in every store, and its tasks. Go on until the cursor is null.

    It does not lock the tenant out, and one that was interrupted has to be run again. It also needs the scope
    tasks:write.
    """
    call.caller.require_task(None)
    isolation = call.caller.isolation(call.isolation_header)
    if isolation is None:
        raise InvalidRequest("A purge removes one tenant, and this request is under no isolation key.")
    return json_response(await _step(call, Namespace(isolation), query))


@routes.add("GET", "/reach", Permission.READ, views.Reach)
async def get_reach(call: Call) -> Response:
    """Say whether the token can see everything, so that an export can tell when it would leave something out."""
    grant, stores = call.caller.grant, call.services.stores
    await _require_migrated(stores)
    if grant.isolation is None:
        misses_tenants = grant.task is not None or await _holds_tenants(stores)
    else:
        misses_tenants = grant.isolation == ANY_ISOLATION and not grant.has(Permission.ALL)
    typed = (
        grant.isolation
        if grant.isolation is None or grant.spelling is None
        else as_typed(grant.isolation, [grant.spelling])
    )
    now = times.to_datetime(stores.clock.now())
    return json_response(views.Reach(grant.isolation, typed, len(stores.configs), misses_tenants, now))


async def _step(call: Call, scope: Namespace, query: RemovalQuery, if_version: str | None = None) -> views.RemovalStep:
    caller, stores = call.caller, call.services.stores
    caller.require(Permission.TASKS_WRITE)
    if caller.actor.bound:
        raise Forbidden("The token is bound to an attempt, and cannot remove its task.")
    await _require_migrated(stores)
    usable = [config.name for config in stores.configs if caller.may_use(config)]
    began, start = _from_cursor(query.cursor, usable, stores.clock.now())
    # A cursor of a dry run or a check would otherwise let a removal go on that has never been checked.
    if (start.notice and if_version is None) or (start.total and not (start.notice or query.dry_run)):
        raise InvalidRequest("The cursor is from a request with another `dryRun` or `ifVersion`.")

    action = "purge_tenant" if scope.task_id is None else "remove_task"
    line = {} if query.dry_run else call.audit.intend(action, **of_namespace(scope))

    async def step(began: int) -> views.RemovalStep:
        removal = Removal(
            stores, scope, caller.actor, usable, began=began, dry_run=query.dry_run, if_version=if_version
        )
        position = await removal.go_on(start)
        if position is None and not query.dry_run and scope.task_id is None and scope.isolation is not None:
            await stores.tenants.note_purge(scope.isolation)
        amounts = {name: views.Amount(a.entries, a.bytes) for name, a in removal.counts.stores.items() if a.entries}
        cursor = None if position is None else _to_cursor(began, position)
        line["deleted"] = sum(amount.entries for amount in amounts.values())
        version = removal.total if query.dry_run and position is None and scope.task_id is not None else None
        return views.RemovalStep(removal.counts.tasks, line["deleted"], amounts, version, cursor=cursor)

    return await stores.steps.once(
        None if query.dry_run else step_name(call, shows_sizes=True), views.RemovalStep, began, step
    )


def _to_cursor(began: int, position: Position) -> str:
    check = f"-{position.total}-{position.notice}" if position.total or position.notice else ""
    return f"{began}{check}.{position.store}.{to_cursor(position.after)}"


def _from_cursor(cursor: str, usable: list[str], now: int) -> tuple[int, Position]:
    """Returns when the removal began, and where it goes on."""
    if not cursor:
        return now, Position()
    match = _CURSOR.fullmatch(cursor)
    if match is None or int(match["began"]) > now + times.CLOCK_SKEW or match["store"] not in ("", *usable):
        raise InvalidRequest("The cursor is not one that a step returned.")
    position = Position(match["store"], from_cursor(match["after"]), match["total"] or "", match["notice"] or "")
    return int(match["began"]), position


async def _require_migrated(stores: Stores) -> None:
    """Refuses the request until all data is migrated, because an export or a removal must miss nothing.

    The stores are opened first, since that is how the hub learns of data that it has not seen.
    """
    for config in stores.configs:
        with suppress(StateError):  # a store that is down fails only the work on its own entries
            await stores.open(config)
    await stores.migrations.require_complete()


async def _holds_tenants(stores: Stores) -> bool:
    tables = [stores.control, *[(await stores.open(config)).records.table for config in stores.configs]]
    for table in tables:
        if await table.scan("isolation::", limit=1, listed_only=True):
            return True
    return False
