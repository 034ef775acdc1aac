"""Direct uploads, straight to storage by signed URL."""

from __future__ import annotations

from starlette.responses import Response

from state.api import inputs
from state.api.call import Call
from state.api.endpoints import NAMESPACES, REPEATABLE, Endpoints
from state.api.rendering import json_response
from state.api.requests.blobs import BeginUploadBody, BeginValueUploadBody, CompleteUploadBody
from state.api.routes.entries import ENTRY
from state.model.blobs.stages import UploadOutcome
from state.model.times import to_datetime
from state.model.writes.options import Condition, SaveOptions
from state.service.blobs import uploads
from taskstate.protocol import views
from taskstate.protocol.enums import Permission
from taskstate.protocol.errors import InvalidRequest

UPLOAD = ENTRY + "/uploads/{uploadId}"

routes = Endpoints()


@routes.add(
    "POST",
    f"{ENTRY}/uploads",
    Permission.WRITE,
    views.UploadTicket,
    under=NAMESPACES,
    statuses=(201,),
    conditional=True,
    headers=REPEATABLE,
)
async def begin_upload(call: Call, body: BeginUploadBody) -> Response:
    """Begin a direct upload. PUT the bytes to the URL with the given headers, whole or in blocks, then complete it.

    To make it repeatable, send one Idempotency-Key here and when you complete it.
    """
    if body.auto_complete and call.caller.actor.write_name is not None:
        raise InvalidRequest("An upload with autoComplete takes no Idempotency-Key: no request commits it.")
    ticket = await uploads.begin(
        call.store,
        call.caller.actor,
        call.key,
        inputs.save_options(body),
        inputs.save_condition(body.etag, body.concurrency, call.store.config, call.headers),
        inputs.content_type(body.content_type),
        auto_complete=body.auto_complete,
        token_ids=token_ids(call),
    )
    return _ticket_response(call, ticket, 201)


@routes.add("POST", f"{ENTRY}/value-uploads", Permission.WRITE, views.UploadTicket, under=NAMESPACES, statuses=(201,))
async def begin_value_upload(call: Call, body: BeginValueUploadBody) -> Response:
    """Begin the upload of a value that is past the body limit. PUT its JSON text to the URL with the given headers.

    Then name the upload in a write of this entry: as `valueUpload` in a save, or as `replaceUpload` in a patch.
    """
    options = SaveOptions(sensitive=body.sensitive, keep_after_task=body.keep_after_task)
    ticket = await uploads.begin(
        call.store, call.caller.actor, call.key, options, Condition(), None, auto_complete=False
    )
    return _ticket_response(call, ticket, 201)


@routes.add("POST", f"{UPLOAD}/complete", Permission.WRITE, views.EntryInfo, under=NAMESPACES, headers=REPEATABLE)
async def complete_upload(call: Call, body: CompleteUploadBody) -> Response:
    """Commit a direct upload. Its conditions are checked again and its TTL starts now. A repeat writes nothing."""
    sha256 = body.sha256 and body.sha256.lower()
    found = await uploads.complete(call.store, call.caller.actor, call.key, _id(call), sha256, body.size)
    return call.entry_response(found)


@routes.add("POST", f"{UPLOAD}/renew", Permission.WRITE, views.UploadTicket, under=NAMESPACES)
async def renew_upload(call: Call) -> Response:
    """Get a new URL for an open upload. The blocks that were sent stay."""
    return _ticket_response(call, await uploads.renew(call.store, call.key, _id(call)), 200)


@routes.add("GET", UPLOAD, Permission.WRITE, views.UploadState, under=NAMESPACES)
async def get_upload(call: Call) -> Response:
    """Ask what became of an upload, until an hour after its URL's end."""
    return _state_response(call, await uploads.outcome_of(call.store, call.key, _id(call)))


@routes.add("DELETE", UPLOAD, Permission.WRITE, views.UploadState, under=NAMESPACES)
async def abort_upload(call: Call) -> Response:
    """Abort an upload or a copy, and delete its bytes. One that has ended stays as it is."""
    return _state_response(call, await uploads.abort(call.store, call.key, _id(call)))


def token_ids(call: Call) -> tuple[str, ...]:
    return call.caller.grant.id, *call.caller.grant.parents


def _id(call: Call) -> str:
    return call.path["uploadId"].lower()


def _ticket_response(call: Call, ticket: uploads.Ticket, status: int) -> Response:
    url, expires_at = call.absolute(ticket.target.url), to_datetime(ticket.expires_at)
    return json_response(views.UploadTicket(ticket.upload_id, url, ticket.target.headers, expires_at), status)


def _state_response(call: Call, outcome: UploadOutcome) -> Response:
    match outcome.value:
        case "open" | "committed" | "superseded" | "aborted" | "expired" as status:
            return json_response(views.UploadState(_id(call), status))
        case _:
            return json_response(views.UploadState(_id(call), "refused", outcome.code))
