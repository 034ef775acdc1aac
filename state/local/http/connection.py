"""One connection: its requests are parsed as they arrive, and answered one after another."""

from __future__ import annotations

import asyncio
import contextvars
import fcntl
import sys
import termios
import time
from collections import deque
from contextlib import suppress
from typing import Protocol, cast
from urllib.parse import unquote

import httptools
from starlette.types import ASGIApp

from state.api.rendering import problem_response
from state.api.request_telemetry import RequestTelemetry
from state.local.http.exchange import Exchange
from taskstate.protocol import limits
from taskstate.protocol.errors import InvalidRequest

_KEEP_ALIVE_SECONDS = 75
_LEAST_PROGRESS = 32 * limits.KIB
"""In each stall time. A byte now and then must not keep a connection."""
_HEAD_BYTES = 256 * limits.KIB
_URL_BYTES = 64 * limits.KIB
"""The parser's own limit."""
_TOO_LONG = f"A request's URL must be under {_URL_BYTES:,} bytes, and with its headers, at most {_HEAD_BYTES:,}."
_UNREAD_BYTES = 256 * limits.KIB
"""Reading pauses while the app leaves more of a body than this untaken, or more than this waits behind a request.

Until then it goes on, because only reading shows that the caller has left.
"""


class Owner(Protocol):
    """What a connection needs of its server."""

    app: ASGIApp
    tasks: set[asyncio.Task[None]]

    def add(self, connection: Connection) -> None: ...

    def remove(self, connection: Connection) -> None: ...


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, owner: Owner) -> None:
        self.writable = asyncio.Event()
        self.writable.set()
        self._owner = owner
        self._loop = asyncio.get_running_loop()
        self._parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(self)
        """None once nothing more is to be read."""
        self._target = b""
        self._headers: list[tuple[bytes, bytes]] = []
        self._head_bytes = 0
        self._plain_head = b""
        """The head of a request for another protocol, without that request."""
        self._arriving: Exchange | None = None
        """The one whose body is being read. It may have been answered already."""
        self._unanswered: deque[Exchange] = deque()
        self._pipelined = 0
        """Bytes received since more than one request has been unanswered."""
        self._has_answered = False
        self._reading_paused = False
        self._moved = 0
        """Bytes received or sent since `_since`."""
        self._since = time.monotonic()
        self._unsent = 0
        self._was_resting = False

    @property
    def idle(self) -> bool:
        """No request is being answered."""
        return not self._unanswered and not self.transport.get_write_buffer_size()

    def has_stalled(self, now: float, stall_seconds: float) -> bool:
        """Whether the server has waited too long for the peer, with next to no progress. It is asked now and then."""
        if unsent := self.transport.get_write_buffer_size():
            unsent += _unsent_in_kernel(self.transport)
        self._moved += max(0, self._unsent - unsent)
        self._unsent = unsent
        resting = self._has_answered and self.idle and not (self._arriving or self._head_bytes or self._parser is None)
        if self._moved >= _LEAST_PROGRESS or resting != self._was_resting or not (unsent or self._expects_bytes()):
            self._moved, self._since, self._was_resting = 0, now, resting
        return now - self._since > (_KEEP_ALIVE_SECONDS if resting else stall_seconds)

    def close_after_answering(self) -> None:
        if self._unanswered:
            self._unanswered[0].keep_alive = False
        else:
            self.transport.close()

    # What the transport calls

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._address = transport.get_extra_info("sockname")[:2]
        self._owner.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._owner.remove(self)
        self._parser = self._arriving = None  # each refers to this connection
        while self._unanswered:
            self._unanswered.pop().end()
        self.writable.set()

    def data_received(self, data: bytes) -> None:
        if self._parser is None:
            return
        self._moved += len(data)
        self._head_bytes += len(data)
        self._pipelined += len(data)
        while data:
            try:
                self._parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                # Java's client and `curl --http2` offer HTTP/2 like this. The parser would drop their bodies.
                self._parser, data = httptools.HttpRequestParser(self), self._plain_head + data[upgrade.args[0] :]
            except httptools.HttpParserError as error:
                self._refuse(_TOO_LONG if self._head_is_too_long() else _not_http(error))
                return
        if self._head_bytes > _HEAD_BYTES:
            self._refuse(_TOO_LONG)
        self._regulate_reading()

    def pause_writing(self) -> None:
        self.writable.clear()

    def resume_writing(self) -> None:
        self._moved += _LEAST_PROGRESS  # the buffer has drained
        self.writable.set()

    # What the parser calls

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        parser, headers = self._parser, self._headers
        assert parser is not None
        method, version, url = parser.get_method(), parser.get_http_version(), httptools.parse_url(self._target)
        if method == b"CONNECT" or (self._head_bytes > _HEAD_BYTES and self._head_is_too_long()):
            raise httptools.HttpParserError
        if parser.should_upgrade():
            lines = [b"%b: %b\r\n" % header for header in headers if header[0] != b"upgrade"]
            self._plain_head = b"%b %b HTTP/%b\r\n%b\r\n" % (method, self._target, version.encode(), b"".join(lines))
            return
        raw_path = url.path or b"/"
        scope = {
            "type": "http",
            "method": method.decode(),
            "scheme": "http",
            "server": self._address,
            "path": unquote(raw_path.decode("latin-1")),
            "raw_path": raw_path,
            "query_string": url.query or b"",
            "headers": headers,
        }
        keep_alive = version == "1.1" and parser.should_keep_alive()
        awaits_continue = version == "1.1" and dict(headers).get(b"expect", b"").lower() == b"100-continue"
        self._arriving = Exchange(self, self._owner.app, scope, keep_alive, awaits_continue)
        self._headers, self._head_bytes = [], 0
        self._enqueue(self._arriving)

    def on_body(self, chunk: bytes) -> None:
        assert self._arriving is not None
        self._arriving.add_body(chunk)
        self._head_bytes = 0

    def on_message_complete(self) -> None:
        if self._arriving is not None:
            self._arriving.end_body()
        self._arriving, self._target, self._headers, self._head_bytes = None, b"", [], 0

    # What an exchange calls

    def body_taken(self) -> None:
        if self._reading_paused:
            self._regulate_reading()

    def write(self, head: bytes, body: bytes) -> None:
        if head and body:
            self.transport.writelines((head, body))
        else:  # from Python 3.12, asyncio never gets past an empty part in `writelines`
            self.transport.write(head or body)

    def end_response(self, head: bytes, body: bytes) -> None:
        if len(self._owner.tasks) == 1:
            self._write_last(head, body)
        else:  # the others that are ready run first, so that the responses go out in a row and wake callers less often
            self._loop.call_soon(self._write_last, head, body)

    def _write_last(self, head: bytes, body: bytes) -> None:
        if self.transport.is_closing():
            return
        self.write(head, body)
        self._moved += _LEAST_PROGRESS
        self._has_answered = True
        if not self._unanswered.popleft().keep_alive:
            # The caller closes first. Closing on a body that is still coming would reset it, and lose this answer.
            self._parser = self._arriving = None
            self._unanswered.clear()
            self.transport.write_eof()
        elif self._unanswered:
            self._start(self._unanswered[0])
        self.body_taken()

    def _enqueue(self, exchange: Exchange) -> None:
        self._unanswered.append(exchange)
        if len(self._unanswered) == 1:
            self._start(exchange)

    def _start(self, exchange: Exchange) -> None:
        # In a new context, because a pipelined request is started by its predecessor.
        self._owner.tasks.add(self._loop.create_task(self._answer(exchange), context=contextvars.Context()))

    async def _answer(self, exchange: Exchange) -> None:
        try:
            await exchange.app(exchange.scope, exchange.receive, exchange.send)
        finally:
            self._owner.tasks.discard(asyncio.current_task(self._loop))
            if not exchange.ended:  # only a cut connection can say that a response is not whole
                self.transport.abort()

    def _refuse(self, reason: str) -> None:
        """After the requests that came before, since the caller matches answers to requests by their order."""
        self._parser = None
        if self._arriving is not None:
            self._arriving.break_body()
        refusal = RequestTelemetry(problem_response(InvalidRequest(reason)))
        # The headers that could be parsed may hold the request id that the refusal must echo.
        headers = self._headers if self._arriving is None else self._arriving.scope["headers"]
        self._enqueue(Exchange(self, refusal, {"type": "http", "method": "", "headers": headers}, False, False))

    def _head_is_too_long(self) -> bool:
        size = len(self._target) + sum(len(name) + len(value) for name, value in self._headers)
        return size > _HEAD_BYTES or len(self._target) >= _URL_BYTES

    def _regulate_reading(self) -> None:
        arriving = self._arriving
        if len(self._unanswered) <= 1:
            self._pipelined = 0
        pause = self._pipelined > _UNREAD_BYTES or (arriving is not None and arriving.unread > _UNREAD_BYTES)
        if pause != self._reading_paused and not self.transport.is_closing():
            self._reading_paused = pause
            self.transport.pause_reading() if pause else self.transport.resume_reading()

    def _expects_bytes(self) -> bool:
        if not self._unanswered:
            return True
        first = self._unanswered[0]
        return first.more_body and not first.awaits_continue and first.unread <= _UNREAD_BYTES


def _not_http(error: httptools.HttpParserError) -> str:
    # Only the parser's own fixed words: a callback's error may quote the URL, and so a signature.
    cause = "Its method or URL cannot be served" if isinstance(error, httptools.HttpParserCallbackError) else error
    return f"The request is not valid HTTP/1.1. {cause}. In a URL, percent-encode spaces and all that is not ASCII."


def _unsent_in_kernel(transport: asyncio.Transport) -> int:
    """The kernel holds megabytes. While a slow reader takes those, the transport's own buffer stands still."""
    with suppress(OSError):  # only Linux tells
        descriptor = transport.get_extra_info("socket").fileno()
        return int.from_bytes(fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
    return 0
