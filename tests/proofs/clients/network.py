"""A proxy on loopback that cuts, holds, repeats and forges, and notes all that the server really answered."""

import asyncio
import json
import random
import re
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlsplit

import msgspec

from taskstate.protocol.views import Problem

_FORGERIES = {200: None, 404: "not_found", 409: "superseded", 412: "precondition_failed", 502: "unavailable"}
"""Each status that is forged, and the app's error code that its body imitates."""

FAULTS = {
    "lose the request": 2,
    "lose the reply": 4,
    "cut the body": 2,
    "stall the body": 1,
    "hold the request": 3,
    "hold the reply": 2,
    "repeat at once": 2,
    "repeat late": 4,
    "give an earlier reply": 2,
    **{f"forge {status}": 2 for status in _FORGERIES},
}
"""Each fault, and its weight."""

_LONGEST_STALL = 1.0
_MOST_OVERTAKERS = 20
_TURNS_TO_READ = 20
"""Enough turns of the event loop to accept a connection and to read what has arrived on it."""


@dataclass
class Message:
    first_line: str
    headers: dict
    body: bytes

    @classmethod
    def parse(cls, head, body=b""):
        first_line, *lines = head.decode("latin-1").strip().split("\r\n")
        return cls(first_line, {name.lower(): text for name, text in (line.split(": ", 1) for line in lines)}, body)

    def encode(self, connection):
        lines = [f"{name}: {text}" for name, text in (self.headers | {"connection": connection}).items()]
        return "\r\n".join([self.first_line, *lines, "", ""]).encode("latin-1") + self.body

    def matches(self, pattern):
        return re.match(pattern, self.first_line) is not None

    @property
    def succeeded(self):
        return self.matches(r"HTTP/1.1 2")

    @property
    def json(self):
        return json.loads(self.body.removeprefix(b"\x1e"))


@dataclass
class Exchange:
    """One arrival of a request at the server. It took effect, if at all, between `start` and `end`."""

    request: Message
    reply: Message
    start: float
    end: float


class Network:
    def __init__(self, upstream, loop, fault_rate, faults):
        self.requests, self.exchanges, self.faults = [], [], Counter()
        self._upstream, self._loop = urlsplit(upstream), loop
        total = sum(FAULTS[fault] for fault in faults)
        self._odds = {"none": 1 - fault_rate} | {fault: fault_rate * FAULTS[fault] / total for fault in faults}
        self._listeners, self._connections, self._deliveries = [], {}, set()
        self._held = []
        """Each request that is held back, with the number of requests after which it goes on."""

    def open_port(self, seed):
        """A new URL for the server. To the client, which knows a task by its URL, each is like another process."""
        listener = self._run(asyncio.start_server(partial(self._serve, random.Random(seed)), "127.0.0.1", 0))
        self._listeners.append(listener)
        return f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"

    def settle(self):
        """Delivers the requests that are held back, and waits for every answer of the server."""
        self._run(self._settle())

    def repeat(self, exchanges):
        """Delivers these requests once more, all at once."""
        for exchange in exchanges:
            self._loop.call_soon_threadsafe(self._deliver, exchange.request)
        self.settle()

    def hang_up(self):
        """Ends all connections. After this, the server gets no further request."""
        self._run(self._hang_up())

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _settle(self):
        while self._held or self._deliveries:
            self._release(len(self.requests) + _MOST_OVERTAKERS)
            await asyncio.gather(*self._deliveries)

    async def _hang_up(self):
        for _ in range(_TURNS_TO_READ):  # a client that has timed out may have sent a request that is still unread
            await asyncio.sleep(0)
        for listener in self._listeners:
            listener.close()
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            for writer in self._connections.values():
                writer.transport.abort()
            await asyncio.wait(others, timeout=0.01)
        await self._settle()

    async def _serve(self, chance, reader, writer):
        self._connections[asyncio.current_task()] = writer
        try:
            with suppress(ConnectionError, asyncio.IncompleteReadError):
                while True:
                    request = Message.parse(await reader.readuntil(b"\r\n\r\n"))
                    request.body = await reader.readexactly(int(request.headers.get("content-length", 0)))
                    self.requests.append(request)
                    self._release(len(self.requests))
                    if not await self._answer(request, chance, reader, writer):
                        break
        finally:
            del self._connections[asyncio.current_task()]
            writer.close()

    async def _answer(self, request, chance, reader, writer):
        """Returns whether the connection stays open."""
        fault = chance.choices(list(self._odds), list(self._odds.values()))[0]
        overtakers, pause = chance.randint(1, _MOST_OVERTAKERS), chance.uniform(0, 0.1)
        forges, in_place_of_the_app = fault.startswith("forge"), chance.random() < 0.5
        self.faults[fault] += 1
        earlier = self.exchanges[-1].reply if self.exchanges else None

        if fault == "hold the request":
            self._held.append((len(self.requests) + overtakers, request))
        if fault in ("hold the request", "lose the request"):
            return False
        if fault == "repeat at once":
            self._deliver(request)
        reply = None if forges and in_place_of_the_app else await self._deliver(request)
        # A refusal with Retry-After leaves no receipt, so the app cannot tell its repeat from a retry.
        if fault == "repeat late" and "retry-after" not in reply.headers:
            self._held.append((len(self.requests) + overtakers, request))
        if fault == "lose the reply":
            return False
        if fault in ("cut the body", "stall the body"):
            writer.write(reply.encode("keep-alive")[: -(len(reply.body) // 2 + 4)])
            if fault == "stall the body":
                with suppress(TimeoutError):
                    await asyncio.wait_for(reader.read(), _LONGEST_STALL)
            return False
        if fault == "hold the reply":
            await asyncio.sleep(pause)
        elif fault == "give an earlier reply" and earlier:
            reply = earlier
        elif forges:
            reply = _forged(int(fault.removeprefix("forge ")), earlier)
        writer.write(reply.encode("keep-alive"))
        return True

    def _release(self, count):
        for request in [request for due, request in self._held if due <= count]:
            self._deliver(request)
        self._held = [(due, request) for due, request in self._held if due > count]

    def _deliver(self, request):
        self._deliveries.add(delivery := asyncio.create_task(self._forward(request)))
        delivery.add_done_callback(self._deliveries.discard)
        return delivery

    async def _forward(self, request):
        start = time.monotonic()
        reader, writer = await asyncio.open_connection(self._upstream.hostname, self._upstream.port)
        try:
            writer.write(request.encode("close"))
            reply = Message.parse(await reader.readuntil(b"\r\n\r\n"), await reader.read())
        finally:
            writer.close()
        self.exchanges.append(Exchange(request, reply, start, time.monotonic()))
        return reply


def _forged(status, earlier):
    """A reply that has all of the app's looks but the echo of the request's id."""
    if code := _FORGERIES[status]:
        body = msgspec.json.encode(Problem("about:blank", code, status, code, "Forged."))
    else:
        body = earlier.body if earlier else b"<html>Sign in</html>"
    headers = {"content-type": "application/problem+json" if code else "application/json", "content-length": len(body)}
    return Message(f"HTTP/1.1 {status} Forged", headers, body)


@contextmanager
def network_to(upstream, fault_rate, faults=FAULTS):
    """The proxy has an event loop and a thread of its own, so that it serves blocking callers too."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="network")
    thread.start()
    network = Network(upstream, loop, fault_rate, faults)
    try:
        yield network
    finally:
        network.hang_up()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
