"""`?wait=`: a read is answered once it differs from what the caller holds. It compares state, and keeps none."""

from __future__ import annotations

import asyncio
import hashlib
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

import msgspec
from msgspec.structs import astuple, replace
from starlette.responses import Response

from state.api.call import Call
from state.api.inputs import bare_etag
from state.api.rendering import json_response, problem_response
from state.model import times
from state.model.tasks.records import require_current
from state.model.writes.operations import Found
from state.service.commit.watches import POLL, Subject
from state.service.entries import reads
from state.service.runtime.waiters import Waiter
from taskstate.protocol import views
from taskstate.protocol.errors import NotFound, RequestTimeout, detached

_Look = Callable[[], Awaitable[tuple[Response, Iterable[int | None]]]]
"""A function that returns the present response, and the instants at which time alone could change it."""

_SHORTEST_PAUSE = 5


@contextmanager
def waiter(call: Call, seconds: float, subjects: Iterable[Subject]) -> Iterator[Waiter]:
    """Registers the request's wait. Its `look_again` raises once the token has ended or the connection has closed."""
    gone: asyncio.Task[None] | None = None

    async def recheck() -> None:
        await call.require_live_token()
        if gone is not None and gone.done():
            raise RequestTimeout("The caller stopped waiting.")

    with call.services.waiters.waiter(seconds, subjects, recheck) as waiting:
        if seconds and not waiting.turned_away:
            gone = asyncio.create_task(call.disconnection())
            gone.add_done_callback(lambda _: waiting.watch.wake())
        try:
            yield waiting
        finally:
            if gone is not None:
                gone.cancel()


def entry(
    call: Call, seconds: float, respond: Callable[[Found], Awaitable[Response]], eventual: bool
) -> Awaitable[Response]:
    """Reads an entry, waiting up to `seconds` for a change. `respond` must answer 304 if the caller has the entry."""
    store, key = call.store, call.key
    if not seconds:
        return reads.using(store, key, respond, eventual=eventual)

    async def use(found: Found) -> tuple[Response, Iterable[int | None]]:
        return await respond(found), [found.expires_at]

    async def look() -> tuple[Response, Iterable[int | None]]:
        await _refresh_task(call)
        return await reads.using(store, key, use)

    subjects = [store.records.watchers.key(store.partition(key), key.full), *own_task(call)]
    return _once_different(call, seconds, subjects, look)


async def page(
    call: Call, seconds: float, prefixes: Sequence[str], read: Callable[[], Awaitable[views.EntryPage]]
) -> Response:
    """Lists a page, waiting up to `seconds` for a change. `prefixes` cover the full keys that `read` may list."""
    partition = None if call.namespace.task_id is None else call.namespace.task_key
    subjects = [*(call.store.records.watchers.prefix(prefix, partition) for prefix in prefixes), *own_task(call)]
    if (all_tasks := f"{call.namespace.tenant_prefix}task::") in prefixes:
        subjects.append(call.services.stores.tasks.records.watchers.prefix(all_tasks))

    async def look() -> tuple[Response, Iterable[int | None]]:
        if seconds:
            await _refresh_task(call)
        view = await read()
        versions = replace(view, items=[(item.id, item.etag) for item in view.items])
        expiries = (times.from_datetime(item.expires_at) for item in view.items if item.expires_at)
        return _unless_held(call, view, versions), expiries

    return await _once_different(call, seconds, subjects, look)


async def task(call: Call, seconds: float, read: Callable[[], Awaitable[views.TaskFields]]) -> Response:
    async def look() -> tuple[Response, Iterable[int | None]]:
        view = await read()
        return _unless_held(call, view, view), _instants(view)

    return await _once_different(call, seconds, own_task(call), look)


async def _once_different(call: Call, seconds: float, subjects: Sequence[Subject], look: _Look) -> Response:
    if not seconds:
        return (await look())[0]
    clock, pause = call.services.clock, 0
    with waiter(call, seconds, subjects) as waiting:
        while True:
            began = clock.now()
            try:
                response, instants = await look()
            except NotFound as absent:
                if "if-none-match" in call.headers:
                    raise
                response, instants = problem_response(detached(absent)), ()
            if response.status_code not in (304, 404):
                return response
            next_instant = min((instant for instant in instants if instant and instant > began), default=None)
            del instants  # the generator may keep a page of values in memory
            call.memory.release_values()
            if pause:
                await clock.sleep(pause)
            idle_since = clock.monotonic()
            if not await waiting.look_again(next_instant):
                return unchanged(response, waiting)
            # The pause grows while writes keep waking the waiter without changing its answer, to limit the reads.
            busy = clock.monotonic() - idle_since <= pause
            pause = min(2 * pause + _SHORTEST_PAUSE, POLL) if busy else _SHORTEST_PAUSE


def unchanged(response: Response, waiting: Waiter) -> Response:
    """Returns the answer to a wait that saw no change, with a Retry-After if it ended before the caller's time."""
    if waiting.turned_away or waiting.shortened:
        response.headers["retry-after"] = "1" if waiting.turned_away else "0"
    return response


def _unless_held(call: Call, view: views.View, identity: object) -> Response:
    """Responds with the view, or with a 304 if If-None-Match has its etag, which is a hash of `identity`."""
    etag = hashlib.blake2b(msgspec.json.encode(identity), digest_size=12).hexdigest()
    if {etag, "*"} & set(map(bare_etag, call.headers.get("if-none-match", "").split(","))):
        return Response(status_code=304, headers={"etag": f'"{etag}"'})
    return json_response(view, etag=etag)


def own_task(call: Call) -> list[Subject]:
    """Returns the request's task as a subject to watch, because a close hides entries without writing to them."""
    if call.namespace.task_id is None:
        return []
    return [call.services.stores.tasks.records.watchers.key(call.namespace.root_key, call.namespace.task_key)]


async def _refresh_task(call: Call) -> None:
    """Reads the task again, since the instance's memory of it may be older than the change that woke the waiter."""
    # No remembered task has so high a generation, so this forces a read.
    task = await call.services.stores.tasks.view(call.namespace, generation=sys.maxsize)
    require_current(call.caller.actor.attempt, task)  # or a stopped worker would wait for ever


def _instants(view: views.View) -> Iterator[int]:
    for field in astuple(view):
        if isinstance(field, datetime):
            yield times.from_datetime(field)
        elif isinstance(field, views.View):
            yield from _instants(field)
