"""Copies of values and files, made on the server."""

from __future__ import annotations

from starlette.responses import Response

from state.api import inputs
from state.api.audit import of_key
from state.api.call import Call
from state.api.endpoints import NAMESPACES, REPEATABLE, Endpoints
from state.api.rendering import json_response
from state.api.requests.blobs import CopyBody, CopySource
from state.api.routes.entries import ENTRY, saved
from state.api.routes.uploads import token_ids
from state.service.blobs import copies
from state.service.stores.store import Store
from taskstate.protocol import views
from taskstate.protocol.enums import Permission
from taskstate.protocol.errors import InvalidRequest
from taskstate.protocol.keys import Key, Namespace, parse_key, refuse_two_spellings, task_namespace

routes = Endpoints()


@routes.add(
    "POST",
    f"{ENTRY}/copy",
    Permission.WRITE,
    views.EntryInfo,
    under=NAMESPACES,
    statuses=(200, 201, 202),
    conditional=True,
    headers=REPEATABLE,
    also_returns={202: views.CopyProgress},
)
async def copy_entry(call: Call, body: CopyBody) -> Response:
    """Save a copy of another entry here. It needs the right to read that one, and keeps its tags and `sensitive`.

    A large file may answer 202 with `{uploadId, copied, size}`. Send the request again with that `uploadId`.

    Do so within ten minutes. The copy stays on the version that it began with, and gets 412 if that is deleted first.
    """
    call.caller.require(Permission.READ)
    copy = copies.Copy(
        *await _locate(call, body.source),
        source_etag=inputs.condition(body.source_etag).etag,
        store=call.store,
        key=call.key,
        options=inputs.save_options(body),
        condition=inputs.save_condition(body.etag, body.concurrency, call.store.config, call.headers),
        keeps_tags=bytes(body.tags) in (b"", b"null"),
    )
    typed = body.source if isinstance(body.source, str) else body.source.state_id
    if typed is not None and copy.source_store is call.store and copy.source == call.key:
        refuse_two_spellings([typed, call.path["id"]])
    # A copy may lose `sensitive`, or go to a store that is not audited. So every copy has a line, whatever it holds.
    if copy.source_store.config.audit:
        target = of_key(call.store.config.name, call.key)
        call.audit.intend("copy", **of_key(copy.source_store.config.name, copy.source), to=target)
    if body.upload_id is None:
        result = await copies.begin(copy, call.caller.actor, token_ids(call))
    else:
        result = await copies.resume(copy, call.caller.actor, body.upload_id.lower())
    if isinstance(result, copies.Unfinished):
        return json_response(views.CopyProgress(result.upload_id, result.copied, result.size), 202)
    return saved(call, result)


async def _locate(call: Call, source: str | CopySource) -> tuple[Store, Key]:
    if isinstance(source, str):
        return call.store, call.namespace.key(source)
    if source.id is not None and source.state_id is None and source.task_id is None:
        key = parse_key(source.id)
    elif source.id is None and source.state_id is not None:
        isolation = call.namespace.isolation
        namespace = Namespace(isolation) if source.task_id is None else task_namespace(isolation, source.task_id)
        key = namespace.key(source.state_id)
    else:
        raise InvalidRequest("A source has either `id`, a full key, or `stateId` and perhaps `taskId`.")
    store = source.state_store_name or call.store.config.name
    call.caller.require_tenant(key.namespace, call.isolation_header)
    call.caller.require_readable(store, key)
    config = call.services.stores.config(store)
    call.caller.require_store(config)
    return await call.services.stores.open(config), key
