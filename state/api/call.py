"""One request, as a route's handler sees it."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from io import BytesIO
from urllib.parse import urljoin

from starlette.datastructures import URL
from starlette.responses import Response
from starlette.types import Receive
from starlette.types import Scope as AsgiScope

from state.api import rendering
from state.api.audit import Audit
from state.api.auth.access import Caller
from state.api.auth.authentication import Authenticator
from state.config.variables import BODY_LIMIT
from state.model.writes.operations import Found
from state.service.runtime.memory import SMALL_BYTES, Share
from state.service.stores.store import Store
from state.wiring import Services
from taskstate.protocol import views
from taskstate.protocol.bodies import PREFER, VALUE_URL
from taskstate.protocol.enums import Consistency
from taskstate.protocol.errors import InvalidRequest, LengthRequired, RequestTimeout, TooLarge, ValueTooLarge, quoted
from taskstate.protocol.keys import Key, Namespace

_BODY_SECONDS = 300


class Call:
    """One request with its caller.

    `caller` is set on every route that takes a token. `store`, `namespace` and `key` are set where the path names them,
    and only after the caller's access has been checked.
    """

    __slots__ = (
        "_asgi",
        "_authenticator",
        "_receive",
        "audit",
        "caller",
        "headers",
        "isolation_header",
        "key",
        "keyring",
        "memory",
        "namespace",
        "path",
        "services",
        "store",
    )

    caller: Caller
    store: Store
    namespace: Namespace
    key: Key

    def __init__(
        self,
        services: Services,
        authenticator: Authenticator,
        asgi: AsgiScope,
        receive: Receive,
        headers: dict[str, str],
    ) -> None:
        self.services = services
        self.keyring = authenticator.keyring
        self.headers = headers
        self.audit = Audit()
        self.isolation_header = headers.get("x-isolation-key")
        self.memory = Share(services.memory)
        self.path: dict[str, str] = asgi["path_params"]
        self._asgi = asgi
        self._authenticator = authenticator
        self._receive = receive

    async def require_live_token(self) -> None:
        """Checks again, during a wait, that the token has not expired or been revoked.

        `caller` is not replaced, so it keeps the attempt that the request's headers named.
        """
        await self._authenticator.caller(self.headers.get("authorization"))

    async def disconnection(self) -> None:
        """Returns when the caller has disconnected. Call it only after the request's body has been read."""
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def body(self, most: int, *, optional: bool = False) -> bytes:
        """Returns the whole body, of at most `most` bytes. A body that arrives only in part is an error."""
        if optional and not has_body(self.headers):
            return b""
        length = declared_length(self.headers)
        if length > (allowed := min(most, self.services.settings.body_limit_bytes)):
            whose = "This route" if allowed == most else f"This deployment ({BODY_LIMIT})"
            raise TooLarge(
                f"{whose} takes a body of up to {allowed:,} bytes, not {length:,}. Send a larger value straight to "
                "storage with POST .../state/{id}/value-uploads, and a file with POST .../state/{id}/uploads. "
                "Split a bulk call."
            )
        if self.headers.get("content-encoding", "identity").lower() != "identity":
            raise InvalidRequest("Content-Encoding is not supported: send the body as it is to be stored.")
        if "content-range" in self.headers:  # or a part would be saved as the whole
            raise InvalidRequest("Content-Range is not supported. To send a file in parts, begin a direct upload.")
        body = await (self._read_body() if length <= SMALL_BYTES else self._read_large_body(length))
        if len(body) != length:
            raise InvalidRequest(f"Content-Length is {length:,}, but {len(body):,} bytes arrived. Nothing was written.")
        return body

    async def _read_large_body(self, length: int) -> bytes:
        await self.memory.for_body(length)
        try:
            async with asyncio.timeout(_BODY_SECONDS):  # other requests may be waiting for the memory
                return await self._read_body()
        except TimeoutError:
            raise RequestTimeout(
                f"The body took over {_BODY_SECONDS} s, and nothing was written. Direct uploads may take longer."
            ) from None

    async def _read_body(self) -> bytes:
        message = await self._receive()
        body: bytes = message.get("body", b"")
        if not message.get("more_body"):
            return body
        buffer = BytesIO()  # unlike a join, it never holds the body twice
        buffer.write(body)
        while message.get("more_body"):
            message = await self._receive()
            buffer.write(message.get("body", b""))
        return buffer.getvalue()

    def eventual(self, asked: Consistency | None) -> bool:
        return (asked or self.store.config.consistency) is Consistency.EVENTUAL

    def entry(self, found: Found) -> views.EntryInfo:
        view = rendering.entry(found, self.store.config, self.caller.actor)
        if view.value_url:
            view.value_url = self.absolute(view.value_url)
        if found.entry.sensitive and (view.value or view.value_url):
            self.note_read(found)
        return view

    def as_preferred(self, found: Found) -> Found:
        """Refuses a URL in place of a value unless the caller takes one. Others could take the value for null."""
        if found.value_url is not None and VALUE_URL not in self.headers.get(PREFER.lower(), "").lower():
            raise ValueTooLarge(
                f"The value of {quoted(found.key.state_id)} has {found.entry.size:,} bytes, and this deployment's "
                f"responses hold {self.store.response_limit:,}. Send `{PREFER}: {VALUE_URL}`, and get the text from "
                "the entry's `valueUrl`."
            )
        return found

    def note_read(self, found: Found) -> None:
        """Tells the audit log that the response is to reveal the entry's content."""
        if self.store.config.audit and found.entry.sensitive:
            self.audit.read(self.store.config.name, found.key)

    def entry_response(self, found: Found, status: int = 200) -> Response:
        return rendering.json_response(self.entry(found), status, found.entry.etag)

    def absolute(self, url: str) -> str:
        if not url.startswith("/"):
            return url
        public_url = self.services.settings.public_url
        return public_url + url if public_url else urljoin(str(URL(scope=self._asgi)), url)


def has_body(headers: Mapping[str, str]) -> bool:
    return "transfer-encoding" in headers or headers.get("content-length", "0") != "0"


def declared_length(headers: Mapping[str, str]) -> int:
    # The Functions host passes a chunked body on as an empty one, so no backend accepts one.
    length = headers.get("content-length", "")
    if "transfer-encoding" in headers or not (length.isascii() and length.isdigit() and len(length) < 20):
        raise LengthRequired(
            "Send the body with a Content-Length; a chunked one is not accepted. "
            "In .NET, PutAsJsonAsync and JsonContent send chunks: serialize first, and send a StringContent. "
            "To stream a file of unknown size, begin a direct upload (POST .../state/{id}/uploads) and send blocks."
        )
    return int(length)
