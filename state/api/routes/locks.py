"""Locks, on a task or on a store's generic state."""

from __future__ import annotations

import hashlib
from functools import partial

from starlette.responses import Response

from state.api import waiting
from state.api.audit import of_key
from state.api.call import Call
from state.api.endpoints import NAMESPACES, REPEATABLE, Endpoints
from state.api.rendering import json_response
from state.api.requests.locks import AcquireBody, AcquireQuery, BreakQuery, LockListQuery, ReleaseBody, RenewBody
from state.api.write_headers import step_name
from state.model import times
from state.model.coordination import Lock
from state.model.writes.locks import Acquisition
from state.service.entries import locks
from state.service.paging import from_cursor, to_cursor
from taskstate.protocol import views
from taskstate.protocol.enums import Permission
from taskstate.protocol.errors import NotFound, quoted

LOCK = "/locks/{id}"

routes = Endpoints()


@routes.add("PUT", LOCK, Permission.WRITE, views.Lock, under=NAMESPACES)
async def acquire_lock(call: Call, query: AcquireQuery, body: AcquireBody) -> Response:
    """Acquire a lock, or get 409 `lock_held`. The same holder asking again succeeds, with the same fence."""
    store, name, actor = call.store, call.key, call.caller.actor
    lease, waited = round(body.lease * times.SECOND), round(body.waited * times.SECOND)
    after_wait = None if body.lease_after_wait is None else round(body.lease_after_wait * times.SECOND)
    wanted = Acquisition(_hashed(body.holder), lease, body.worker or actor.name, waited, after_wait)
    with waiting.waiter(call, query.wait, waiting.own_task(call)) as waiter:
        return json_response(_view(name.state_id, await locks.acquire(store, actor, name, wanted, waiter)))


@routes.add("POST", f"{LOCK}/renew", Permission.WRITE, views.Lock, under=NAMESPACES)
async def renew_lock(call: Call, body: RenewBody) -> Response:
    """Extend a lock's lease, or get 409 `lock_lost`."""
    lease = round(body.lease * times.SECOND)
    lock = await locks.renew(call.store, call.caller.actor, call.key, body.fence, _hashed(body.holder), lease)
    return json_response(_view(call.key.state_id, lock))


@routes.add("POST", f"{LOCK}/release", Permission.WRITE, None, under=NAMESPACES, statuses=(204,))
async def release_lock(call: Call, body: ReleaseBody) -> Response:
    """Release a lock. A repeat succeeds too; 409 `lock_lost` says that it ran out or was broken first."""
    await locks.release(call.store, call.caller.actor, call.key, body.fence, _hashed(body.holder), final=body.final)
    return Response(status_code=204)


@routes.add("DELETE", LOCK, Permission.TASKS_WRITE, None, under=NAMESPACES, statuses=(204,), headers=REPEATABLE)
async def break_lock(call: Call, query: BreakQuery) -> Response:
    """Break another's lock, with a token that is not bound to a task. X-Deleted says whether it was held."""
    call.caller.require_task(None)
    line = call.audit.intend("break_lock", **of_key(call.store.config.name, call.key, "lock"))
    break_it = partial(locks.break_lock, call.store, call.caller.actor, call.key)
    if (name := step_name(call)) is None:
        was_held = await break_it(query.fence)
    else:
        # The receipt pins the acquisition, so that a resend never breaks the next holder's. No lock has the fence 0.
        held = await locks.get(call.store, call.key)
        was_held = await call.services.stores.steps.once(
            name, bool, query.fence or (held.fence if held else 0), break_it
        )
    line["deleted"] = int(was_held)
    return Response(status_code=204, headers={"x-deleted": "true" if was_held else "false"})


@routes.add("GET", LOCK, Permission.READ, views.Lock, under=NAMESPACES)
async def get_lock(call: Call) -> Response:
    """Get a lock that is held."""
    if (lock := await locks.get(call.store, call.key)) is None:
        raise NotFound(f"No one holds the lock {quoted(call.key.state_id)}.")
    return json_response(_view(call.key.state_id, lock))


@routes.add("GET", "/locks", Permission.READ, views.LockPage, under=NAMESPACES)
async def list_locks(call: Call, query: LockListQuery) -> Response:
    """List the locks that are held, by name. Go on until the cursor is null: a page may be short or empty."""
    page, last = await locks.list_locks(call.store, call.namespace, after=from_cursor(query.cursor), limit=query.limit)
    return json_response(views.LockPage([_view(name, lock) for name, lock in page], last and to_cursor(last)))


def _hashed(holder: str) -> str:
    return hashlib.sha256(holder.encode()).hexdigest()[:32]


def _view(name: str, lock: Lock) -> views.Lock:
    return views.Lock(
        name, lock.worker, lock.fence, times.to_datetime(lock.acquired), times.to_datetime(lock.expires_at)
    )
