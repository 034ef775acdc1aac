"""The ASGI app."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Sequence
from functools import cache
from urllib.parse import unquote_to_bytes

from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from state.api import openapi
from state.api.auth.authentication import Authenticator
from state.api.auth.tenancy import with_claim_check
from state.api.auth.tokens import Keyring
from state.api.call import Call
from state.api.dispatch import Resource
from state.api.endpoints import ROOT, Endpoint, Endpoints
from state.api.request_telemetry import RequestTelemetry
from state.api.routes import ENDPOINTS as _DATA_ENDPOINTS
from state.api.routing import Router
from state.console.routes import console_routes
from state.wiring import Services
from taskstate.protocol.errors import InvalidKey, RouteNotFound, quoted
from taskstate.protocol.keys import in_path

_SLASH = "A '/' ends an id in a path. Send the id as ::b64:<its UTF-8 in URL-safe Base64>."
_PAST_STATE = re.compile(rf"{ROOT}/stores/[^/]+(?:/tasks/[^/]+)?/state/(.*)", re.DOTALL)

ENDPOINTS = Endpoints(_DATA_ENDPOINTS)


@ENDPOINTS.add("GET", "/openapi.json", None, bytes, public=True)
async def get_openapi(call: Call) -> Response:
    """This document."""
    return Response(_openapi_json(), media_type="application/json")


def create_app(services: Services, keyring: Keyring, more_routes: Sequence[Route] = ()) -> ASGIApp:
    authenticator = Authenticator(services, keyring)
    by_path: dict[str, list[Endpoint]] = {}
    for endpoint in ENDPOINTS:
        by_path.setdefault(ROOT + endpoint.path, []).append(with_claim_check(endpoint))
    routes = [Route(path, Resource(endpoints, services, authenticator)) for path, endpoints in by_path.items()]
    router = Router([*routes, *console_routes(services), *more_routes], default=_no_route)

    def app(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if b"%" in scope["raw_path"] or not scope["raw_path"].isascii():
            scope["path"] = "/".join(map(_decoded_part, scope["raw_path"].split(b"/")))
        return router(scope, receive, send)

    return RequestTelemetry(app)


def _decoded_part(raw: bytes) -> str:
    """Decodes one segment of the raw path, strictly.

    Servers decode a path whole and leniently, so `a%2Fblob` would name the blob of `a`, and `%FE` would equal `%FF`.
    """
    try:
        part = unquote_to_bytes(raw).decode()
    except UnicodeDecodeError:
        raise InvalidKey(f"{quoted(raw.decode('latin-1'))} in the path is not percent-encoded UTF-8.") from None
    return in_path(part) if "/" in part else part


async def _no_route(scope: Scope, receive: Receive, send: Send) -> None:
    if match := _PAST_STATE.fullmatch(scope["path"]):
        raise InvalidKey(_SLASH if match[1] else "The state id is empty.")
    raise RouteNotFound(f"There is no route {quoted(scope['path'])}. See {ROOT}/openapi.json.")


@cache
def _openapi_json() -> bytes:
    return openapi.document(ENDPOINTS)
