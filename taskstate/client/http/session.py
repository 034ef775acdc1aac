"""Sends requests: adds the token, retries what is safe, and turns failures into exceptions."""

from __future__ import annotations

import math
import os
import time
from collections.abc import AsyncIterator, Callable, Container, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar
from urllib.parse import urlencode, urlsplit

import msgspec

from taskstate.client.arguments import Seconds, exact_seconds, given
from taskstate.client.http import tracing
from taskstate.client.http.credentials import API_PATH, Bearer, api_root
from taskstate.client.http.replies import BLOB_REQUEST_ID, REQUEST_ID, ForeignReply, judge
from taskstate.client.http.retrying import NOTHING_WRITTEN, Retries
from taskstate.client.http.transport import NoAnswer, Request, Response
from taskstate.client.http.write_names import NamedWrite, WriteName
from taskstate.client.ids import Id, id_text, segment_path
from taskstate.client.runtime.runtimes import Runtime
from taskstate.protocol import limits, views
from taskstate.protocol.bodies import PREFER, PREFIX, PREFIXED_JSON, VALUE_URL
from taskstate.protocol.coordination import GUARD
from taskstate.protocol.errors import (
    InvalidRequest,
    IsolationKeyConflict,
    Misconfigured,
    OutcomeUnknown,
    StateError,
    Superseded,
    TaskCanceled,
    Throttled,
    TooLarge,
    Unauthorized,
    Unavailable,
    quoted,
)
from taskstate.protocol.keys import ANY_ISOLATION, NO_ISOLATION, normal_segment

T = TypeVar("T")

ANSWER_SECONDS = 10
"""How far past a call's own time limit a server that has stopped answering is waited for."""

_EMBEDDED_STORAGE = "/storage/"
_LONGEST_TIMEOUT_SECONDS = 24 * 3600
_CLEANUP_RETRIES, _CLEANUP_SECONDS = 3, 5
_BODY_LIMIT_SECONDS = 30
"""How long the client relies on the body limit that it was told. A deployment may change it."""
_PREFERENCES = {PREFER.lower(): VALUE_URL}


class PastBodyLimit(TooLarge):
    """The request is larger than the app takes. Its sender may split it, or send its content to storage."""


def open_session(
    runtime: Runtime, url: str | None, bearer: Bearer, isolation_key: Id | None, retries: int, timeout: Seconds
) -> Session:
    if not isinstance(retries, int) or retries < 0:
        raise InvalidRequest(f"retries is a whole number from 0 up, not {quoted(retries)}.")
    if not 0 < exact_seconds(timeout) <= _LONGEST_TIMEOUT_SECONDS:
        raise InvalidRequest("timeout is more than 0 seconds, and at most a day.")
    return Session(runtime, api_root(url), bearer, isolation_key, retries, exact_seconds(timeout))


@dataclass
class _KnownApp:
    """What a session and its copies have learnt about the app."""

    echoes: bool = False
    """Whether it has answered a request, and so is known to tell a resent write from a new one."""
    body_limit: int = limits.LOWEST_BODY_LIMIT
    body_limit_asked_at: float = 0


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
    write_headers: Mapping[str, str] = field(default_factory=dict)
    """The headers that only its writes get."""
    write_refusal: str | None = None
    """Why no write may be sent, if none may."""
    attribution: Callable[[Session], Session] | None = None
    """Finds the attempt that a write belongs to, for a session that has none yet."""
    on_error: Callable[[StateError], None] | None = None
    """Called with each failure, so that an attempt or a lock learns from any request that it has ended."""
    ends: float = math.inf
    """The moment, on the monotonic clock, past which no retry and no wait for a reply goes on."""
    _app: _KnownApp = field(default_factory=_KnownApp, repr=False)

    @property
    def url(self) -> str:
        return self.root.removesuffix(API_PATH)

    @property
    def tenant(self) -> str | None:
        """The stored form of the isolation key that requests are under, or `ANY_ISOLATION` if that is not known."""
        if self.isolation_key == NO_ISOLATION:
            return None
        if self.isolation_key is not None:
            return normal_segment(id_text(self.isolation_key, "isolation key"), "isolation key")
        return ANY_ISOLATION if self.bearer.bindings is None else self.bearer.bindings.isolation

    def under(self, isolation_key: Id | None) -> Session:
        """A copy of the session for that tenant, or the session itself for None."""
        return self if isolation_key is None else replace(self, isolation_key=isolation_key)

    def within(self, seconds: float) -> Session:
        """A copy of the session for a call that has a time limit of its own."""
        return replace(self, ends=time.monotonic() + seconds + ANSWER_SECONDS)

    def attributed(self) -> Session:
        """A copy of the session for the attempt that a write here and now belongs to, or else the session itself."""
        return self if self.attribution is None else self.attribution(self)

    def unguarded(self) -> Session:
        """A copy of the session for giving something up, which a superseded attempt may still do."""
        headers = {name: text for name, text in self.write_headers.items() if name != GUARD}
        return replace(self, write_headers=headers, attribution=None)

    def briefly(self) -> Session:
        """A copy of the session for tidying up while an exception waits. It gives up within seconds."""
        retries, timeout = min(self.retries, _CLEANUP_RETRIES), min(self.timeout, _CLEANUP_SECONDS)
        return replace(self.unguarded(), retries=retries, timeout=timeout, ends=time.monotonic() + 2 * timeout)

    async def call(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, Any] | None = None,
        json: Any = None,
        content: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        reads: bool = False,
        repeatable: bool = False,
        write_name: WriteName | NamedWrite | None = None,
        accept: Container[int] = (),
        waits: float = 0,
    ) -> Response:
        """A request to the API. Any status but a success, or one in `accept`, is raised.

        After a lost reply, a GET is sent again, and so is another request that only `reads`. A write is sent again if
        it has a `write_name`, or is `repeatable`, which means that a second arrival does no harm however late it comes.
        A long poll says for how many seconds the server `waits`.
        """
        reads = reads or method == "GET"
        # A lock, a transaction or a file may have got its session before a block began.
        sender = self if reads else self.attributed()
        sent = {
            "authorization": await self.bearer.header(self.runtime),
            **_PREFERENCES,
            **sender.headers,
            **(headers or {}),
        }
        if not reads:
            if sender.write_refusal is not None:
                raise InvalidRequest(sender.write_refusal)
            sent |= sender.write_headers
        if (tenant := self.isolation_key) is not None:
            sent["x-isolation-key"] = NO_ISOLATION if tenant == NO_ISOLATION else segment_path(tenant, "isolation key")
        try:
            if json is not None:
                content, sent["content-type"] = PREFIX + msgspec.json.encode(json), PREFIXED_JSON
            parameters = urlencode(given(**query), doseq=True) if query else ""
        except (TypeError, ValueError) as error:
            raise InvalidRequest(f"An argument cannot be sent: {error}.") from None
        if content is not None and len(content) > (limit := await self.body_limit(len(content))):
            raise _past_body_limit(content, limit)
        url = f"{self.root}{path}?{parameters}" if parameters else self.root + path
        request = Request(method, url, sent, content, self.timeout + waits, long_poll=waits > 0)
        with (
            NamedWrite(write_name) if isinstance(write_name, WriteName) else nullcontext(write_name) as write,
            tracing.span(request, to_storage=False),
        ):
            try:
                response = await self._send(request, accept, reads=reads, repeatable=repeatable, write=write)
            except StateError as failure:
                if sender.on_error is not None:
                    sender.on_error(failure)
                raise
        self._app.echoes = True
        return response

    async def fetch(self, shape: type[T], method: str, path: str, **options: Any) -> T:
        """Like `call`, but it returns the body as `shape`."""
        return self.decoded(shape, await self.call(method, path, **options))

    def decoded(self, shape: type[T], response: Response) -> T:
        try:
            return msgspec.json.decode(response.content, type=shape)
        except msgspec.DecodeError:
            raise Misconfigured(f"{self.root} does not answer as a taskstate app does.") from None

    async def body_limit(self, size: int) -> int:
        """The app's limit, as far as a body of `size` needs it known. A body that fits any limit costs no request.

        It is asked for beforehand, because the Functions host refuses a larger body without naming the limit, or by
        cutting the connection.
        """
        app = self._app
        if size > limits.LOWEST_BODY_LIMIT and abs(time.time() - app.body_limit_asked_at) > _BODY_LIMIT_SECONDS:
            stores = (await self.fetch(views.StoreList, "GET", "/stores")).items
            app.body_limit = min((store.body_limit for store in stores), default=limits.BODY_BYTES)
            app.body_limit_asked_at = time.time()
        return app.body_limit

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
        request = Request(method, self.reachable(url), {**headers, BLOB_REQUEST_ID: ""}, content, self.timeout)
        with tracing.span(request, to_storage=True):
            return await self._send(request, accept, reads=method == "GET", repeatable=True)

    def reachable(self, signed_url: str) -> str:
        """Behind a TLS proxy, the embedded server signs URLs for its own plain HTTP. They work at the proxy's too."""
        address = urlsplit(signed_url)
        if self.root.startswith("https:") and address.scheme == "http" and address.path.startswith(_EMBEDDED_STORAGE):
            return f"{self.url}{address.path}?{address.query}"
        return signed_url

    async def _send(
        self,
        request: Request,
        accept: Container[int],
        *,
        reads: bool,
        repeatable: bool,
        write: NamedWrite | None = None,
    ) -> Response:
        for name, text in request.headers.items():
            if not (isinstance(text, str) and text.isascii() and text.isprintable()):
                raise InvalidRequest(f"The {name} header takes text in printable ASCII.")
        retries, in_doubt = Retries(self.retries, self.timeout), False
        while True:
            if write is not None:
                request.headers |= write.headers()
            if self.ends != math.inf:
                request.timeout = min(request.timeout, max(1, self.ends - time.monotonic()))
            answer = await self._exchange(request, accept)
            if isinstance(answer, Response):
                return answer
            if isinstance(answer, OutcomeUnknown) and not reads:
                in_doubt = True
                if write is not None:
                    write.in_doubt = True
            if isinstance(answer, TooLarge | OutcomeUnknown):
                await self._require_still_within_limit(request)
            error = _as_raised(answer, reads)
            if in_doubt and not (repeatable or write is not None):
                raise after_doubt(error)
            again = isinstance(answer, (*NOTHING_WRITTEN, OutcomeUnknown))
            if not again or (pause := retries.pause_after(error)) is None or time.monotonic() + pause > self.ends:
                raise after_doubt(error, guarded=GUARD in request.headers) if in_doubt else error
            if isinstance(error, Misconfigured) and in_doubt and not self._app.echoes:
                await self._require_echo()
            await self.runtime.sleep(pause)

    async def _exchange(self, request: Request, accept: Container[int]) -> Response | StateError:
        request.headers[REQUEST_ID] = os.urandom(12).hex()
        if BLOB_REQUEST_ID in request.headers:
            request.headers[BLOB_REQUEST_ID] = request.headers[REQUEST_ID]
        try:
            response = await self.runtime.send(request)
        except NoAnswer as failure:
            return (OutcomeUnknown if failure.sent else Unavailable)(f"{request.origin} did not answer: {failure}.")
        answer = judge(request, response, accept)
        if isinstance(answer, ForeignReply) and answer.misdirected:
            await self.runtime.close()  # a connection that is one reply behind stays so
        return answer

    async def _require_still_within_limit(self, request: Request) -> None:
        """Asks for the limit again after a large request has failed, since a lower limit may have been the cause."""
        content = request.content or b""
        if len(content) > limits.LOWEST_BODY_LIMIT and BLOB_REQUEST_ID not in request.headers:
            self._app.body_limit_asked_at, limit = 0, len(content)
            with suppress(StateError):
                limit = await replace(self, retries=0).body_limit(len(content))
            if len(content) > limit:
                raise _past_body_limit(content, limit)

    async def _require_echo(self) -> None:
        """A success with no echo may be the app's, behind a proxy that drops headers. A resend could apply twice."""
        try:
            await self.call("GET", "/tokens/self")
        except StateError as error:
            raise after_doubt(error) from None


def _past_body_limit(content: bytes, limit: int) -> PastBodyLimit:
    return PastBodyLimit(
        f"This deployment takes a request of up to {limit:,} bytes, and this one has {len(content):,}."
    )


def _as_raised(error: StateError, reads: bool) -> StateError:
    """The error to raise for one send, as if no earlier send were in doubt."""
    if isinstance(error, ForeignReply):
        if error.reply_status == 429:  # the Functions host answers so when it is full
            return Throttled(error.detail, retry_after=error.retry_after)
        if error.reply_status < 300 and not error.misdirected:
            return Misconfigured(f"{error.detail} It did not echo X-Client-Request-Id.")
    if isinstance(error, OutcomeUnknown):
        return (Unavailable if reads else OutcomeUnknown)(error.detail, retry_after=error.retry_after)
    return error


def after_doubt(error: StateError, *, guarded: bool = False) -> StateError:
    """The error for a write whose reply was lost, and whose last send failed with `error`.

    A refusal that came before the app looked for an earlier send says nothing about that send. A guard is such a check.
    """
    early = (*NOTHING_WRITTEN, Unauthorized, IsolationKeyConflict, Misconfigured)
    if not isinstance(error, (*early, Superseded, TaskCanceled) if guarded else early):
        return error
    return OutcomeUnknown(
        f"The write may have been applied, but no reply says so. {error.detail}", retry_after=error.retry_after
    )
