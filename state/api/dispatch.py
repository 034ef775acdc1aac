"""What happens between the router and a handler: token, access, then query and body, in that order."""

from __future__ import annotations

import asyncio
from typing import Any

from msgspec.structs import replace
from starlette.responses import Response
from starlette.types import Receive, Send
from starlette.types import Scope as AsgiScope

from state.api.auth.authentication import Authenticator
from state.api.call import Call, has_body
from state.api.decoding import decode_body, decode_query
from state.api.endpoints import Endpoint
from state.api.guard import require_guard
from state.api.locating import locate
from state.api.rendering import problem_response
from state.api.requests.base import NoQuery
from state.api.write_headers import WRITE_HEADERS, actor_of
from state.model import times
from state.service.runtime.memory import SMALL_BYTES, NoRoom, current_share
from state.wiring import Services
from taskstate.protocol import limits
from taskstate.protocol.bodies import PREFIX
from taskstate.protocol.enums import Permission
from taskstate.protocol.errors import InvalidRequest, MethodNotAllowed, detached


class Resource:
    """The endpoints of one path, as an ASGI app."""

    def __init__(self, endpoints: list[Endpoint], services: Services, authenticator: Authenticator) -> None:
        self._endpoints = {endpoint.method: endpoint for endpoint in endpoints}
        if "GET" in self._endpoints:
            self._endpoints["HEAD"] = self._endpoints["GET"]
        self._services = services
        self._authenticator = authenticator

    async def __call__(self, asgi: AsgiScope, receive: Receive, send: Send) -> None:
        endpoint = self._endpoints.get(asgi["method"])
        if endpoint is None:
            allowed = ", ".join(self._endpoints)
            response = problem_response(MethodNotAllowed(f"This path takes {allowed}."), {"allow": allowed})
            await response(asgi, receive, send)
            return
        call = Call(self._services, self._authenticator, asgi, receive, joined_headers(asgi))
        reset = current_share.set(call.memory)
        try:
            response = await self._audited(endpoint, call, asgi)
            if len(response.body) <= SMALL_BYTES:
                await response(asgi, receive, send)
            else:
                call.memory.keep_only_response(len(response.body))
                await _send_large(response, send)
        finally:
            current_share.reset(reset)
            call.memory.release()

    async def _audited(self, endpoint: Endpoint, call: Call, asgi: AsgiScope) -> Response:
        result: int | BaseException = 0
        try:
            response = await self._respond(endpoint, call, asgi)
            result = response.status_code
            return response
        except BaseException as failure:
            result = failure
            raise
        finally:
            if call.audit:
                call.audit.write(call.caller.grant, self._services.clock.now(), result)
            del result  # an exception holds this frame, and with it the request's body

    async def _respond(self, endpoint: Endpoint, call: Call, asgi: AsgiScope) -> Response:
        headers, began = call.headers, self._services.clock.now()
        if not endpoint.public:
            call.caller = await self._authenticator.caller(headers.get("authorization"))
            if endpoint.needs is not None:
                call.caller.require(endpoint.needs)
            await locate(call, endpoint)
            call.memory.caller = _budget_owner(call)
        if not endpoint.conditional and (
            "if-match" in headers or ("if-none-match" in headers and endpoint.method != "GET")
        ):
            raise InvalidRequest("This route takes no If-Match or If-None-Match.")

        arguments: dict[str, Any] = {}
        query_string = asgi["query_string"]
        if endpoint.query is not None:
            arguments["query"] = decode_query(query_string, endpoint.query)
        elif query_string:
            decode_query(query_string, NoQuery)  # this raises for any parameter
        body = b""
        if endpoint.body is None:
            if has_body(headers):
                raise InvalidRequest("This route takes no body.")
        elif issubclass(endpoint.body, bytes):
            body = await call.body(limits.BODY_BYTES)
            if arguments["query"].prefixed:
                body, query_string = _without_prefix(body, query_string)
            arguments["body"] = body
        else:
            shape = endpoint.body
            body = (await call.body(shape.most_bytes, optional=shape.optional)).removeprefix(PREFIX)
            arguments["body"] = decode_body(body, shape)
            # Let other requests run between the decoding of a large body and a batch handler's next pass over it.
            if len(body) > limits.MIB:
                await asyncio.sleep(0)
        if not endpoint.public and not WRITE_HEADERS.isdisjoint(headers):
            call.caller = call.caller.acting_as(await actor_of(call, endpoint, query_string, body))
        # The rules of a write to a store check its guard, after they have looked for its receipt.
        if not endpoint.public and call.caller.actor.guard is not None and "store" not in call.path:
            await require_guard(call)
        if body and not endpoint.public and self._services.clock.now() - began > times.SECOND:
            call.caller = call.caller.acting_as(replace(call.caller.actor, began=began))
        # A read that runs out of memory budget drops its values, waits for room, and runs once more.
        call.memory.may_restart = endpoint.method == "GET" or endpoint.needs is Permission.READ
        try:
            return await endpoint.handler(call, **arguments)
        except NoRoom as no_room:
            detached(no_room)
        await call.memory.for_restart()
        return await endpoint.handler(call, **arguments)


def _without_prefix(body: bytes, query_string: bytes) -> tuple[bytes, bytes]:
    """Returns a file's request as it would be without `prefixed`, so that both forms have one fingerprint."""
    if not body.startswith(PREFIX):
        raise InvalidRequest("With prefixed=true, the body begins with the byte 0x1E, and this one does not.")
    return body[1:], b"&".join(pair for pair in query_string.split(b"&") if not pair.startswith(b"prefixed="))


def _budget_owner(call: Call) -> tuple[str, str]:
    """The request's tenant, or else its token's name. Minting more tokens changes neither."""
    tenant = call.namespace.isolation if hasattr(call, "namespace") else None
    return ("name", call.caller.grant.principal) if tenant is None else ("tenant", tenant)


async def _send_large(response: Response, send: Send) -> None:
    """Sends a response, and returns only when the body has left the server's buffer.

    The server accepts the last, empty part once that buffer has drained.
    """
    await send({"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers})
    await send({"type": "http.response.body", "body": response.body, "more_body": True})
    await send({"type": "http.response.body", "body": b""})


def joined_headers(asgi: AsgiScope) -> dict[str, str]:
    """Returns the headers by name. The values of a repeated header are joined by commas, so that none is ignored."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in asgi["headers"]:
        name, value = raw_name.decode("latin-1"), raw_value.decode("utf-8", "replace")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers
