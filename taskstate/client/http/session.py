"""Sends requests: adds the token, retries what is safe, and turns failures into exceptions."""

from __future__ import annotations

import inspect
import math
import os
import time
from collections.abc import AsyncIterator, Callable, Container, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar
from urllib.parse import urlencode, urlsplit

import msgspec

from taskstate.client.arguments import Seconds, exact_seconds, given
from taskstate.client.errors import from_problem
from taskstate.client.http.retrying import NOTHING_WRITTEN, Retries, backoff
from taskstate.client.http.transport import NoAnswer, Request, Response
from taskstate.client.http.write_names import NamedWrite, WriteName
from taskstate.client.ids import Id, segment_path
from taskstate.client.runtime.runtimes import Runtime
from taskstate.protocol import limits, views
from taskstate.protocol.errors import (
    Forbidden,
    InvalidRequest,
    Misconfigured,
    NotFound,
    OutcomeUnknown,
    RangeNotSatisfiable,
    StateError,
    Throttled,
    TooLarge,
    Unauthorized,
    Unavailable,
    quoted,
)
from taskstate.protocol.keys import NO_ISOLATION

T = TypeVar("T")

ANSWER_SECONDS = 10
"""How far past a call's own time limit a server that has stopped answering is waited for."""

_ECHOED = "x-client-request-id"
_EMBEDDED_STORAGE = "/storage/"
_TOKEN_MARGIN_SECONDS = 300
_LONGEST_TIMEOUT_SECONDS = 24 * 3600


class Credential(Protocol):
    """Any credential of azure-identity, blocking or async."""

    def get_token(self, *scopes: str) -> Any: ...


class Bearer:
    def __init__(self, token: str | None, credential: Credential | None, audience: str | None) -> None:
        self._credential = credential
        self._expires = 0.0
        if credential is None:
            token = token or os.environ.get("TASKSTATE_TOKEN", "")
            self._token = token.strip() if isinstance(token, str) else ""
            if not self._token or not (self._token.isascii() and self._token.isprintable()):
                raise Misconfigured("There is no usable token. Set TASKSTATE_TOKEN, or pass token= or credential=.")
        elif audience := audience or os.environ.get("TASKSTATE_ENTRA_AUDIENCE"):
            self._scope = f"{audience.removesuffix('/.default')}/.default"
        else:
            raise Misconfigured(
                "A credential needs the app's audience. Set TASKSTATE_ENTRA_AUDIENCE, or pass audience=."
            )

    async def header(self, runtime: Runtime) -> str:
        credential = self._credential
        if credential is not None and self._expires - _TOKEN_MARGIN_SECONDS < time.time():
            issued = await runtime.offload(lambda: credential.get_token(self._scope))
            if inspect.isawaitable(issued):
                issued = await issued
            self._token, self._expires = issued.token, issued.expires_on
        return f"Bearer {self._token}"


def api_root(url: str | None) -> str:
    origin = str(url or os.environ.get("TASKSTATE_URL", "")).strip().rstrip("/").removesuffix("/api/v1")
    with suppress(ValueError):
        address = urlsplit(origin)
        plain = origin.isascii() and origin.isprintable() and not any(mark in origin for mark in " @?#")
        if plain and address.scheme in ("http", "https") and address.hostname and address.port != 0:
            return f"{address.geturl()}/api/v1"
    raise Misconfigured(
        "Set TASKSTATE_URL, or pass url=, to the app's address: http:// or https://, the host, and no login or query. "
        "An example is https://name.azurewebsites.net."
    )


def open_session(
    runtime: Runtime, url: str | None, bearer: Bearer, isolation_key: Id | None, retries: int, timeout: Seconds
) -> Session:
    if not isinstance(retries, int) or retries < 0:
        raise InvalidRequest(f"retries is a whole number from 0 up, not {quoted(retries)}.")
    if not 0 < exact_seconds(timeout) <= _LONGEST_TIMEOUT_SECONDS:
        raise InvalidRequest("timeout is more than 0 seconds, and at most a day.")
    return Session(runtime, api_root(url), bearer, isolation_key, retries, exact_seconds(timeout))


@dataclass(frozen=True)
class Session:
    runtime: Runtime
    root: str
    bearer: Bearer = field(repr=False)
    isolation_key: Id | None
    retries: int
    timeout: float
    headers: Mapping[str, str] = field(default_factory=dict)
    """The headers that every request to the API gets."""
    on_error: Callable[[StateError], None] | None = None
    """Called with each failure, so that an attempt or a lock learns from any request that it has ended."""
    ends: float = math.inf
    """The moment, on the monotonic clock, past which no retry and no wait for a reply goes on."""
    _body_limit: list[int] = field(default_factory=list, repr=False)
    """The app's body limit, once it is known. It is in a list so that the copies of this session share it."""

    def under(self, isolation_key: Id | None) -> Session:
        """A copy of the session for that tenant, or the session itself for None."""
        return self if isolation_key is None else replace(self, isolation_key=isolation_key)

    def within(self, seconds: float) -> Session:
        """A copy of the session for a call that has a time limit of its own."""
        return replace(self, ends=time.monotonic() + seconds + ANSWER_SECONDS)

    async def call(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, Any] | None = None,
        json: Any = None,
        content: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        repeatable: bool = False,
        write_name: WriteName | NamedWrite | None = None,
        accept: Container[int] = (),
        waits: float = 0,
    ) -> Response:
        """A request to the API. Any status but a success, or one in `accept`, is raised.

        After a lost reply, a GET is sent again. So is a write that is `repeatable`, because a second arrival can
        change nothing, or one that `write_name` names. A long poll says for how many seconds the server `waits`.
        """
        sent = {"authorization": await self.bearer.header(self.runtime), **self.headers, **(headers or {})}
        if (tenant := self.isolation_key) is not None:
            sent["x-isolation-key"] = NO_ISOLATION if tenant == NO_ISOLATION else segment_path(tenant, "isolation key")
        try:
            if json is not None:
                content, sent["content-type"] = msgspec.json.encode(json), "application/json"
            parameters = urlencode(given(**query), doseq=True) if query else ""
        except (TypeError, ValueError) as error:
            raise InvalidRequest(f"An argument cannot be sent: {error}.") from None
        if json is not None and (size := len(content or b"")) > (limit := await self.body_limit(size)):
            raise TooLarge(
                f"This deployment takes a request of up to {limit:,} bytes, and this one has {size:,}. "
                "Upload the data as a file."
            )
        url = f"{self.root}{path}?{parameters}" if parameters else self.root + path
        request = Request(method, url, sent, content, self.timeout + waits, long_poll=waits > 0)
        with NamedWrite(write_name) if isinstance(write_name, WriteName) else nullcontext(write_name) as write:
            try:
                response = await self._send(request, accept, repeatable, write)
            except StateError as failure:
                if self.on_error is not None:
                    self.on_error(failure)
                raise
        if _ECHOED not in response.headers:  # then it would not know a resent write either, and apply it twice
            raise Misconfigured(
                f"{self.root} did not echo X-Client-Request-Id. It is not a taskstate app, or is older than this "
                "client, or a proxy drops headers."
            )
        return response

    async def fetch(self, shape: type[T], method: str, path: str, **options: Any) -> T:
        response = await self.call(method, path, **options)
        try:
            return msgspec.json.decode(response.content, type=shape)
        except msgspec.DecodeError:
            raise Misconfigured(f"{self.root} does not answer as a taskstate app does.") from None

    async def body_limit(self, size: int) -> int:
        """The app's limit, as far as a body of `size` needs it known.

        It is asked for beforehand, because the Functions host refuses a larger body without naming the limit, or by
        cutting the connection.
        """
        if size > (self._body_limit or [limits.LOWEST_BODY_LIMIT])[0]:
            stores = (await self.fetch(views.StoreList, "GET", "/stores")).items
            self._body_limit[:] = [min((store.body_limit for store in stores), default=limits.BODY_BYTES)]
        return (self._body_limit or [limits.LOWEST_BODY_LIMIT])[0]

    async def pages(self, shape: type[Any], path: str, query: Mapping[str, Any]) -> AsyncIterator[Any]:
        cursor = None
        while True:
            page = await self.fetch(shape, "GET", path, query={**query, "cursor": cursor})
            for item in page.items:
                yield item
            if (cursor := page.cursor) is None:
                return

    async def storage(
        self,
        method: str,
        url: str,
        headers: dict[str, str],
        content: bytes | None = None,
        *,
        accept: Container[int] = (),
    ) -> Response:
        """A request to a signed URL, which never gets the token."""
        request = Request(method, self.reachable(url), dict(headers), content, self.timeout)
        return await self._send(request, accept, repeatable=True)

    def reachable(self, signed_url: str) -> str:
        """Behind a TLS proxy, the embedded server signs URLs for its own plain HTTP. They work at the proxy's too."""
        address = urlsplit(signed_url)
        if self.root.startswith("https:") and address.scheme == "http" and address.path.startswith(_EMBEDDED_STORAGE):
            return f"{self.root.removesuffix('/api/v1')}{address.path}?{address.query}"
        return signed_url

    async def pause(self, attempt: int, retry_after: float | None = None) -> None:
        await self.runtime.sleep(max(backoff(attempt), retry_after or 0))

    async def _send(
        self, request: Request, accept: Container[int], repeatable: bool, write: NamedWrite | None = None
    ) -> Response:
        for name, text in request.headers.items():
            if not (isinstance(text, str) and text.isascii() and text.isprintable()):
                raise InvalidRequest(f"The {name} header takes text in printable ASCII.")
        retries, reading, in_doubt = Retries(self.retries, self.timeout), request.method == "GET", False
        while True:
            if write is not None:
                request.headers |= write.headers()
            if self.ends != math.inf:
                request.timeout = min(request.timeout, max(1, self.ends - time.monotonic()))
            answer = await self._exchange(request, accept)
            if isinstance(answer, Response):
                return answer
            error = answer
            if isinstance(error, OutcomeUnknown) and reading:
                error = Unavailable(error.detail, retry_after=error.retry_after)
            elif isinstance(error, OutcomeUnknown):
                in_doubt = True
                if write is not None:
                    write.in_doubt = True
            again = isinstance(error, NOTHING_WRITTEN) or (
                isinstance(error, OutcomeUnknown) and (repeatable or write is not None)
            )
            if not again or (pause := retries.pause_after(error)) is None or time.monotonic() + pause > self.ends:
                raise after_doubt(error) if in_doubt else error
            await self.runtime.sleep(pause)

    async def _exchange(self, request: Request, accept: Container[int]) -> Response | StateError:
        request_id = request.headers[_ECHOED] = os.urandom(12).hex()
        try:
            response = await self.runtime.send(request)
        except NoAnswer as failure:
            return (OutcomeUnknown if failure.sent else Unavailable)(f"{request.origin} did not answer: {failure}.")
        if response.headers.get(_ECHOED, request_id) != request_id:
            await self.runtime.close()  # a connection that is one reply behind stays so
            return OutcomeUnknown(f"{request.origin} sent the reply to another request.")
        return response if 200 <= response.status < 300 or response.status in accept else _error(request, response)


def after_doubt(error: StateError) -> StateError:
    """The error for a write whose reply was lost, and whose resend failed with `error`.

    A refusal that came before the app looked at the resend says nothing about the first send.
    """
    if not isinstance(error, (*NOTHING_WRITTEN, Unauthorized, Misconfigured)):
        return error
    detail = f"The write may have been applied: its reply was lost, and sending it again failed. {error.detail}"
    return OutcomeUnknown(detail, retry_after=error.retry_after)


def _error(request: Request, response: Response) -> StateError:
    from http.client import responses

    retry_after = _retry_after(response.headers.get("retry-after", ""))
    with suppress(msgspec.DecodeError):
        return from_problem(msgspec.json.decode(response.content, type=views.Problem), retry_after)
    # The platform in front of the app, or Blob Storage. Only the app can promise that a 503 wrote nothing.
    status, code = response.status, response.headers.get("x-ms-error-code") or responses.get(response.status, "")
    kinds: dict[int, type[StateError]] = {
        400: InvalidRequest,
        401: Unauthorized,
        403: Forbidden,
        404: NotFound,
        408: OutcomeUnknown,
        413: TooLarge,
        416: RangeNotSatisfiable,
        429: Throttled,
    }
    kind = OutcomeUnknown if status >= 500 else kinds.get(status, StateError)
    return kind(f"{request.origin} answered {status} {code}.", retry_after=retry_after)


def _retry_after(text: str) -> float | None:
    from email.utils import parsedate_to_datetime

    if text.isdecimal():
        return int(text)
    with suppress(ValueError):
        return parsedate_to_datetime(text).timestamp() - time.time()
    return None
