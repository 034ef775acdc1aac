"""One request and its response, as ASGI."""

from __future__ import annotations

import asyncio
import time
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from typing import Protocol

from starlette.types import ASGIApp, Message, Scope

_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}".encode() for status in HTTPStatus}


class Peer(Protocol):
    """What an exchange needs of its connection."""

    transport: asyncio.Transport
    writable: asyncio.Event

    def body_taken(self) -> None: ...

    def write(self, head: bytes, body: bytes) -> None: ...

    def end_response(self, head: bytes, body: bytes) -> None: ...


class Exchange:
    __slots__ = (
        "_arrival",
        "_broken",
        "_chunks",
        "_peer",
        "_start",
        "_unsent",
        "app",
        "awaits_continue",
        "ended",
        "keep_alive",
        "more_body",
        "scope",
        "unread",
    )

    def __init__(self, peer: Peer, app: ASGIApp, scope: Scope, keep_alive: bool, awaits_continue: bool) -> None:
        self.app = app
        self.scope = scope
        self.keep_alive = keep_alive
        self.awaits_continue = awaits_continue
        """The caller holds its body back until it is told to go on."""
        self.more_body = True
        self.unread = 0
        """Bytes of the body that have arrived, and that the app has not taken."""
        self.ended = False
        """The whole response is with the connection, or the caller has gone."""
        self._broken = False
        self._peer = peer
        self._chunks: list[bytes] = []
        self._arrival: asyncio.Event | None = None
        self._start: Message | None = None
        self._unsent = 0

    def add_body(self, chunk: bytes) -> None:
        if not self.ended:
            self._chunks.append(chunk)
            self.unread += len(chunk)
            self._wake()

    def end_body(self) -> None:
        self.more_body = False
        self._chunks.append(b"")
        self._wake()

    def break_body(self) -> None:
        """The rest of the body cannot be parsed. To the app, that is the same as a caller who left in mid-body."""
        self._broken = True
        self._wake()

    def end(self) -> None:
        self.ended, self.unread = True, 0
        self._chunks.clear()
        self._wake()

    async def receive(self) -> Message:
        if self.awaits_continue and self._start is None and not self.ended:
            self.awaits_continue = False
            self._peer.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        while not (self._chunks or self.ended or self._broken):
            self._arrival = self._arrival or asyncio.Event()
            self._arrival.clear()
            await self._arrival.wait()
        if self.ended or self._broken:
            return {"type": "http.disconnect"}
        body, self._chunks, self.unread = b"".join(self._chunks), [], 0
        self._peer.body_taken()
        return {"type": "http.request", "body": body, "more_body": self.more_body}

    async def send(self, message: Message) -> None:
        """The head waits for the first part of the body, so that a small response is one write and one packet."""
        if message["type"] == "http.response.start":
            self._start = message
            return
        peer = self._peer
        if not peer.writable.is_set():
            await peer.writable.wait()
        if self.ended or peer.transport.is_closing():
            return
        head, self._start = b"" if self._start is None else self._head(self._start), None
        body = b"" if self.scope["method"] == "HEAD" else message.get("body", b"")
        last = not message.get("more_body")
        self._unsent -= len(body)
        if self._unsent < 0 or (last and self._unsent):  # the caller would take the next response for part of this one
            raise RuntimeError("A response's body does not have its Content-Length.")
        if last:
            self.end()
            peer.end_response(head, body)
        else:
            peer.write(head, body)

    def _head(self, start: Message) -> bytes:
        headers = [*start["headers"], (b"date", _date(int(time.time())))]
        if self.awaits_continue and self.more_body:  # the body may never come, and the next request would be read as it
            self.keep_alive = self.awaits_continue = False
        if not self.keep_alive:
            headers.append((b"connection", b"close"))
        if self.scope["method"] != "HEAD":
            self._unsent = int(dict(headers).get(b"content-length", 0))
        lines = b"\r\n".join(map(b": ".join, headers))
        if not lines.count(b"\r") == lines.count(b"\n") == len(headers) - 1:
            raise RuntimeError("A response's header has a line break.")
        return b"%b\r\n%b\r\n\r\n" % (_STATUS_LINES[start["status"]], lines)

    def _wake(self) -> None:
        if self._arrival is not None:
            self._arrival.set()


@lru_cache(1)
def _date(second: int) -> bytes:
    return formatdate(second, usegmt=True).encode()
