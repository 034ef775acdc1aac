"""Seeded streams of requests, whole and damaged, cut at random, through `serve`'s HTTP layer and through h11.

No socket is used, so a stream that hangs is found by counting the event loop's turns.
"""

import asyncio
import random
import re
from collections import Counter
from types import SimpleNamespace

import h11
import pytest
from starlette.responses import Response

from state.local.http.connection import Connection
from tests.proofs.scale import SCALE

STREAMS = 1000 * SCALE
IDLE_TURNS = 10
"""The event loop's turns without any progress, after which nothing more will happen."""

HEADERS = [
    b"X-A: b",
    b"X-Empty:",
    b"x-padded: \t b c \t",
    b"X-Text: caf\xc3\xa9",
    b"Connection: keep-alive",
    b"Connection: Upgrade\r\nUpgrade: h2c",
    b"Upgrade: websocket",
    b"Expect: 100-continue",
]
ODD_HEADERS = [
    b"Connection: close",
    b"Connection: keep-alive, Close",
    b"Proxy-Connection: close",
    b"Content-Length: 0",
    b"Content-Length: 3",
    b"Content-Length: 3, 3",
    b"Content-Length: +3",
    b"Content-Length: 03",
    b"Content-Length : 3",
    b"Content-Length: " + b"9" * 25,
    b"Transfer-Encoding: chunked",
    b"Transfer-Encoding: Chunked ",
    b"Transfer-Encoding: gzip, chunked",
    b"Transfer-Encoding: identity",
    b"Transfer-Encoding:",
    b"X-Folded: a\r\n b",
]
NOISE = [b"\r\n", b"\n", b"\r", b" ", b"\t", b":", b";", b"0", b"f", b"\x00", b"\xff", b"\r\n\r\n", b""]
SMUGGLED = b"GET /smuggled HTTP/1.1\r\nHost: x\r\n\r\n"


def a_request(chance, odd):
    body = chance.choice([b"", b"", b"abc", SMUGGLED, b"0\r\n\r\n", chance.randbytes(40)])
    headers = [b"Host: x", *chance.sample(HEADERS, chance.randrange(3))]
    if chance.random() < 0.3:
        cut = chance.randint(0, len(body))
        chunks = [b"%x%b\r\n%b\r\n" % (len(p), chance.choice([b"", b";a=b"]), p) for p in (body[:cut], body[cut:]) if p]
        body = b"".join(chunks) + b"0\r\n" + chance.choice([b"", b"X-Trailer: t\r\n"]) + b"\r\n"
        headers.append(b"Transfer-Encoding: chunked")
    elif body:
        headers.append(b"Content-Length: %d" % len(body))
    headers += [chance.choice(ODD_HEADERS)] * odd
    chance.shuffle(headers)
    method = chance.choice([b"GET", b"PUT", b"POST", b"HEAD", b"DELETE", b"PATCH"])
    target = chance.choice([b"/", b"/a%2Fb", b"/a::b?c=d&e", b"/unread"])
    version = b"1.0" if odd and chance.random() < 0.2 else b"1.1"
    return b"%b %b HTTP/%b\r\n%b\r\n\r\n%b" % (method, target, version, b"\r\n".join(headers), body)


def a_stream(chance):
    """Returns the bytes, and whether they are what an ordinary client could send."""
    oddity, damage = chance.choice([(0, 0), (0.5, 0), (0, 1), (0.2, 3)])
    stream = b"".join(a_request(chance, chance.random() < oddity) for _ in range(chance.randint(1, 4)))
    for _ in range(damage):
        at = chance.choice([chance.randrange(len(stream)), stream.find(b"\r", chance.randrange(len(stream)))])
        stream = stream[:at] + chance.choice(NOISE) + stream[at + chance.choice([0, 1, 2]) :]
    return stream, not (oddity or damage)


def seen(method, target, headers, body):
    # An offer to upgrade is dropped. h11 folds the case of Transfer-Encoding, and hands on a single Content-Length.
    kept = [(name, value) for name, value in headers if name not in (b"upgrade", b"transfer-encoding")]
    return method, target.removesuffix(b"?"), kept, None if target == b"/unread" else body


def by_h11(stream):
    """The whole requests that h11 finds, and whether it took the stream to its end or to a request that closes it."""
    parser, found = h11.Connection(h11.SERVER), []
    parser.receive_data(stream)
    try:
        while (event := parser.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Request):
                head, body = event, b""
            elif isinstance(event, h11.Data):
                body += event.data
            else:
                found.append(seen(head.method, head.target, list(head.headers), body))
                parser.send(h11.Response(status_code=204, headers=[]))
                parser.send(h11.EndOfMessage())
                if parser.our_state is h11.MUST_CLOSE:
                    return found, True
                parser.start_next_cycle()
    except h11.RemoteProtocolError:
        return found, False
    return found, parser.their_state is h11.IDLE and not parser.trailing_data[0]


class Wire(asyncio.Transport):
    """One connection, with an app that notes the whole requests that it is given."""

    def __init__(self):
        super().__init__({"sockname": ("test", 80)})
        self.requests, self.tasks, self.written = [], set(), b""
        self.paused = self.ended = self.aborted = False
        self.connection = Connection(SimpleNamespace(app=self._app, tasks=self.tasks, add=id, remove=id))
        self.connection.connection_made(self)

    async def _app(self, scope, receive, send):
        target, body, more = scope["raw_path"] + b"?" * bool(scope["query_string"]) + scope["query_string"], b"", True
        while more and target != b"/unread":
            if (message := await receive())["type"] == "http.disconnect":
                await Response(status_code=411)(scope, receive, send)
                return
            body, more = body + message["body"], message["more_body"]
        self.requests.append(seen(scope["method"].encode(), target, scope["headers"], body))
        await Response()(scope, receive, send)

    async def settle(self):
        before = None
        while before != (before := self.written):
            for _ in range(IDLE_TURNS):
                await asyncio.sleep(0)

    def write(self, data):
        self.written += data

    def write_eof(self):
        self.ended = True

    def abort(self):
        self.aborted = True

    def is_closing(self):
        return self.aborted

    def pause_reading(self):
        self.paused = True

    def resume_reading(self):
        self.paused = False


async def by_serve(stream, chance):
    wire = Wire()
    cuts = sorted(chance.choices(range(len(stream)), k=chance.choice([0, 2, 20])))
    for start, end in zip([0, *cuts], [*cuts, len(stream)], strict=True):
        wire.connection.data_received(stream[start:end])
        if wire.paused or chance.random() < 0.5:
            await wire.settle()
            assert not wire.paused, "reading never went on"
    await wire.settle()
    assert not wire.aborted, "a response was cut short"
    assert wire.ended or wire.connection._parser is not None, "a refused stream was never answered"
    wire.connection.connection_lost(None)
    await wire.settle()
    assert not wire.tasks, "a request outlived its connection"
    return wire


def may_close(request):
    """Unlike h11, serve heeds Proxy-Connection, and closes if a sender may be holding back a body that is not read."""
    _, _, headers, body = request
    return b"proxy-connection" in dict(headers) or (body is None and b"expect" in dict(headers))


async def compare(seed):
    chance = random.Random(seed)
    stream, ordinary = a_stream(chance)
    try:
        (expected, taken), wire = by_h11(stream), await by_serve(stream, chance)
        statuses = b" ".join(re.findall(rb"HTTP/1.1 ([2-5]\d\d)", wire.written)) + b" "
        refused = b"4" in statuses
        assert re.fullmatch(rb"(200 ){%d}(411 )?(400 )? ?" % len(wire.requests), statuses)
        # Either may be the stricter about a faulty request, but they never split a stream differently.
        both = min(len(expected), len(wire.requests))
        assert wire.requests[:both] == expected[:both]
        closed_early = wire.ended and (refused or may_close(wire.requests[-1]))
        assert not taken or wire.requests == expected or (closed_early and len(wire.requests) <= len(expected))
        assert not ordinary or (taken and not refused)
    except Exception as failure:
        failure.add_note(f"seed {seed}: {stream!r}")
        raise
    return taken, refused


@pytest.mark.parametrize("part", range(3))
async def test_serve_and_h11_see_the_same_requests(part):
    met = Counter([await compare(seed) for seed in range(part * STREAMS, (part + 1) * STREAMS)])
    assert min(met[True, False], met[False, True]) > STREAMS / 10, met
