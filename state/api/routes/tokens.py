"""Minting narrower tokens, and revoking."""

from __future__ import annotations

import re

from msgspec.structs import asdict, replace
from starlette.responses import Response

from state.api.auth.readable import Readable
from state.api.auth.tokens import ANY_ISOLATION, DEFAULT_MINUTES, DEFAULT_SCOPES, Grant, narrowed, new_grant
from state.api.call import Call
from state.api.endpoints import Endpoints
from state.api.rendering import json_response
from state.api.requests.tokens import MintBody, RevokeBody
from state.model import times
from taskstate.protocol import views
from taskstate.protocol.enums import Permission
from taskstate.protocol.errors import Forbidden, InvalidRequest, Unauthorized
from taskstate.protocol.keys import NO_ISOLATION

_HEX_ID = re.compile(r"[0-9a-f]{24}|[0-9a-f-]{36}", re.IGNORECASE)
"""Matches the ids whose letter case is ignored: the app's token ids and Entra's object ids.

An Entra token's own id is Base64, in which case matters.
"""

_LONGEST_TOKEN = 8000
"""Common proxies refuse a header of over 8 KiB."""

routes = Endpoints()


@routes.add("POST", "/tokens", Permission.TOKENS, views.Token, statuses=(201,))
async def mint_token(call: Call, body: MintBody) -> Response:
    """Mint a token that is no wider and no longer-lived than the caller's: one for a single task, say."""
    parent = call.caller.grant
    isolation = call.caller.typed_isolation(call.isolation_header) if body.isolation_key is None else body.isolation_key
    if isolation == NO_ISOLATION:
        parent.require_no_tenant()
        parent = replace(parent, isolation=None)
    wanted = new_grant(
        call.services.clock.now(),
        body.name or "unnamed",
        body.scopes or [scope for scope in DEFAULT_SCOPES if parent.has(scope)],
        isolation,
        body.task_id,
        body.valid_minutes or DEFAULT_MINUTES,
    )
    read = parent.read if body.read is None else tuple(map(Readable.parse, body.read))
    grant = narrowed(parent, replace(wanted, attempt=body.attempt or 0, read=read), named=body.name is not None)
    if grant.isolation is not None and grant.spelling is not None:
        await call.services.stores.tenants.check(grant.isolation, grant.spelling, trust_absence=True)
    if len(signed := call.keyring.sign(grant)) > _LONGEST_TOKEN:
        raise InvalidRequest("With this `read` the token would be too long for a header. Name fewer, or a prefix.")
    minted = _described(grant)
    token = {"id": minted.id, "name": minted.name, "scopes": minted.scopes, "expiresAt": minted.expires_at.isoformat()}
    call.audit.intend("mint_token", tenant=grant.isolation, task=grant.task, token=token)
    return json_response(views.Token(token=signed, **asdict(minted)), 201)


@routes.add("GET", "/tokens/self", None, views.TokenInfo)
async def describe_token(call: Call) -> Response:
    """What the caller's own token allows."""
    return json_response(_described(call.caller.grant))


@routes.add("POST", "/tokens/revoke", None, views.Revoked)
async def revoke_token(call: Call, body: RevokeBody) -> Response:
    """Revoke a token and those minted from it. Holding it is enough; by id alone, it takes an unbound `*` token."""
    grant = call.caller.grant
    if body.token is not None and body.id is None:
        try:
            revoked = call.keyring.verify(body.token.strip())
        except Unauthorized as error:
            raise InvalidRequest(f"`token` cannot be revoked. {error.detail}") from None
        token_id, until = revoked.id, revoked.expires * times.SECOND
    elif body.id is not None and body.token is None:
        token_id, until = body.id.strip(), None
        if _HEX_ID.fullmatch(token_id):
            token_id = token_id.lower()
        unbound = grant.has(Permission.ALL) and grant.task is None and grant.isolation in (None, ANY_ISOLATION)
        if token_id != grant.id and not unbound:
            raise Forbidden("Revoking another token by its id takes the scope *, and no binding to a tenant or task.")
    else:
        raise InvalidRequest(f"Send {body.example}.")
    call.audit.intend("revoke_token", token={"id": token_id})
    await call.services.revocations.revoke(token_id, grant.name, until)
    return json_response(views.Revoked(token_id))


def _described(grant: Grant) -> views.TokenInfo:
    return views.TokenInfo(
        id=grant.id,
        name=grant.name,
        scopes=sorted(grant.scopes),
        isolation_key=grant.isolation,
        task_id=grant.task,
        attempt=grant.attempt or None,
        read=[readable.view for readable in grant.read],
        expires_at=times.to_datetime(grant.expires * times.SECOND),
    )
