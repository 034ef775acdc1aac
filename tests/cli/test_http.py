"""HTTP/1.1 as `serve` speaks it, on raw sockets, in front of an app that echoes."""

import asyncio
import fcntl
import io
import random
import select
import socket
import sys
import termios
import time
from contextlib import asynccontextmanager
from http.client import HTTPResponse
from itertools import pairwise
from types import SimpleNamespace

import pytest
from starlette.requests import Request
from starlette.responses import Response

from state.local.http.connections import Connections
from tests.support.waiting import until

CLOSE = "Connection: close"
H2C = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk")
SIOCOUTQNSD = 0x894B
"""Asks Linux for the bytes that a socket has not sent. TIOCOUTQ adds those that are not yet acknowledged."""


async def echo(scope, receive, send):
    """Answers with the request's target and body. The body of /unread is left alone."""
    body = b"" if scope["path"] == "/unread" else await Request(scope, receive).body()
    await Response(b"%b?%b %b" % (scope["raw_path"], scope["query_string"], body))(scope, receive, send)


@asynccontextmanager
async def connected(app=echo):
    connections = Connections(app, 100, 30)
    accepting = await asyncio.get_running_loop().create_server(connections.protocol, "127.0.0.1", 0)
    reader, writer = await asyncio.open_connection(*(address := accepting.sockets[0].getsockname()))
    try:
        async with asyncio.timeout(60):
            yield SimpleNamespace(reader=reader, writer=writer, connections=connections, address=address)
    finally:
        writer.transport.abort()
        accepting.close()
        (now := asyncio.Event()).set()
        await connections.finish(now)


def request(line, *headers, body=b""):
    length = [f"Content-Length: {len(body)}"] if body else []
    return "\r\n".join([f"{line} HTTP/1.1", "Host: x", *length, *headers, "", ""]).encode() + body


def responses(received):
    """The status and body of each, as Python's own client reads them."""

    class Stream(io.BytesIO):
        def close(self):
            pass

    stream, found = Stream(received), []
    while stream.tell() < len(received):
        response = HTTPResponse(SimpleNamespace(makefile=lambda _: stream))
        response.begin()
        assert response.headers["date"].endswith(" GMT")
        found.append((response.status, response.read()))
    return found


async def answers(*pieces, app=echo):
    """All that comes back until the server closes the connection."""
    async with connected(app) as peer:
        reading = asyncio.create_task(peer.reader.read())
        for piece in pieces:
            peer.writer.write(piece)
            await peer.writer.drain()
            await asyncio.sleep(0.001)  # a slow sender, so that the pieces arrive apart
        return await reading


@pytest.mark.parametrize("seed", range(20))
async def test_pipelined_requests_are_answered_in_order_however_their_bytes_are_split(seed):
    chance, sent, expected = random.Random(seed), b"", []
    for number in range(12):
        path, body = chance.choice(["/a", "/a%2Fb", "/unread"]), chance.randbytes(chance.choice([0, 5, 600_000]))
        sent += request(f"PUT {path}?n={number}", *chance.choice([(), H2C]), body=body)
        expected.append((200, f"{path}?n={number} ".encode() + (b"" if path == "/unread" else body)))
    sent += request("GET /last", CLOSE)
    near_heads = [at + chance.randrange(150) for at in range(len(sent)) if sent.startswith(b"PUT /", at)]
    cuts = sorted([0, *near_heads, *chance.choices(range(len(sent)), k=10), len(sent)])
    received = await answers(*(sent[start:end] for start, end in pairwise(cuts)))
    assert responses(received) == [*expected, (200, b"/last? ")]


@pytest.mark.parametrize(
    "bad",
    [
        b"nonsense\r\n\r\n",
        b"\x16\x03\x01\x02\x00\x01",  # TLS
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        request("CONNECT x:1"),
        request("PUT /b", "Content-Length: 1", "Content-Length: 2"),
        request("PUT /b", "Content-Length: 1", "Transfer-Encoding: chunked"),
        request("GET /b", "Bad Name: 1"),
    ],
)
async def test_what_is_not_http_is_refused_after_the_requests_before_it(bad):
    first, (status, problem) = responses(await answers(request("GET /a") + bad + request("GET /never")))
    assert (first, status) == ((200, b"/a? "), 400) and b"not valid HTTP/1.1" in problem


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (request("GET /a?prefix=café"), b"Invalid char in url query. In a URL, percent-encode"),
        (request("GET /a b"), b"percent-encode spaces"),
        (request("PUT /b", "Content-Length: 1", "Content-Length: 2"), b"Duplicate Content-Length"),
    ],
)
async def test_a_refusal_names_its_cause_and_has_a_request_id(bad, cause):
    received = await answers(bad)
    assert cause in received and b"x-request-id: " in received


async def test_nothing_after_a_closing_request_is_run():
    paths = []

    async def app(scope, receive, send):
        paths.append(scope["path"])
        await echo(scope, receive, send)

    for closing in (request("GET /a%20b", CLOSE), b"GET http://x/a%20b HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"):
        received = await answers(closing + request("GET /never"), app=app)
        assert responses(received) == [(200, b"/a%20b? ")] and b"connection: close" in received
    assert paths == ["/a b"] * 2


async def test_an_early_answer_reaches_a_caller_that_first_sends_its_whole_body_and_asks_to_close():
    def call(address):
        with socket.create_connection(address, 60) as caller:
            caller.sendall(request("PUT /unread", CLOSE, body=bytes(30_000_000)))
            return caller.makefile("rb").read()

    async with connected() as peer:
        assert responses(await asyncio.to_thread(call, peer.address)) == [(200, b"/unread? ")]


@pytest.mark.parametrize(
    ("url", "header", "status"), [(60_000, 190_000, 200), (70_000, 1, 400), (1, 270_000, 400), (1, 3_000_000, 400)]
)
async def test_a_head_past_its_limit_is_refused_by_name(url, header, status):
    ((got, body),) = responses(await answers(request(f"GET /{'u' * url}", f"X: {'h' * header}", CLOSE)))
    assert (got, b"must be under" in body) == (status, status == 400)


def is_backed_up(connection):
    """Nothing is on its way to the reader, and the kernel takes no more: nothing moves until the reader reads."""
    served = connection.transport.get_extra_info("socket")
    unsent, unacknowledged = (fcntl.ioctl(served, question, bytes(4)) for question in (SIOCOUTQNSD, termios.TIOCOUTQ))
    return unsent == unacknowledged and not select.select([], [served], [], 0)[1]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what its kernel has not sent")
async def test_a_reader_makes_progress_while_it_takes_only_what_the_kernel_holds():
    async with connected(Response(bytes(30_000_000))) as peer:
        with socket.socket() as caller:
            caller.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16_384)
            caller.connect(peer.address)
            caller.sendall(request("GET /"))
            (served,) = await until(lambda: [each for each in peer.connections._open if not each.idle])
            await until(lambda: is_backed_up(served))
            now, stream = time.monotonic(), caller.makefile("rb")
            served.has_stalled(now, 30)
            await asyncio.to_thread(stream.read, 200_000)
            assert not served.has_stalled(now + 31, 30)
            await until(lambda: is_backed_up(served))
            served.has_stalled(now + 32, 30)
            assert served.has_stalled(now + 63, 30)
            stream.close()


async def test_head_has_the_length_and_no_body():
    head, rest = (await answers(request("HEAD /a") + request("GET /b", CLOSE))).split(b"\r\n\r\n", 1)
    assert b"content-length: 4\r\n" in head and responses(rest) == [(200, b"/b? ")]


async def test_a_caller_that_holds_its_body_back_is_told_to_go_on_only_if_the_app_reads_it():
    async with connected() as peer:
        peer.writer.write(request("PUT /a", "Expect: 100-Continue", "Content-Length: 2"))
        assert await peer.reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
        peer.writer.write(b"hi" + request("PUT /unread", "Expect: 100-continue", "Content-Length: 2"))
        assert responses(await peer.reader.read()) == [(200, b"/a? hi"), (200, b"/unread? ")]


@pytest.mark.parametrize(
    ("headers", "parts"),
    [
        ([(b"content-length", b"5")], [b"ab", b"c"]),
        ([(b"content-length", b"3")], [b"ab", b"cd"]),
        ([(b"content-length", b"0"), (b"x", b"a\r\nset-cookie: b")], [b""]),
        ([(b"content-length", b"0"), (b"x", b"a\nb")], [b""]),
    ],
)
async def test_a_response_that_is_not_as_its_head_says_cuts_the_connection(headers, parts):
    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        with pytest.raises(RuntimeError):
            for number, part in enumerate(parts, 1):
                await send({"type": "http.response.body", "body": part, "more_body": number < len(parts)})

    received = await answers(request("GET /a") + request("GET /b"), app=app)
    assert received == b"" if len(parts) == 1 else received.endswith(b"\r\n\r\nab") and received.count(b"HTTP") == 1


async def test_a_body_that_the_app_does_not_take_yet_waits_in_the_socket():
    go, sizes = asyncio.Event(), []

    async def app(scope, receive, send):
        await go.wait()
        sizes.extend([len(chunk) async for chunk in Request(scope, receive).stream()])
        await Response()(scope, receive, send)

    async with connected(app) as peer:
        peer.writer.write(request("PUT /a", CLOSE, body=bytes(30_000_000)))
        paused = await until(lambda: [each for each in peer.connections._open if not each.transport.is_reading()])
        assert not any(paused[0].has_stalled(time.monotonic() + late, 30) for late in (0, 60))  # the delay is ours
        go.set()
        assert responses(await peer.reader.read()) == [(200, b"")]
    assert sum(sizes) == 30_000_000 and max(sizes) <= 600_000


async def test_a_connection_may_rest_between_requests_for_longer_than_it_may_stall():
    async with connected() as peer:
        peer.writer.write(request("GET /a"))
        await peer.reader.readuntil(b"/a? ")
        (served,), now = peer.connections._open, time.monotonic()
        assert [served.has_stalled(now + late, 30) for late in (0, 74, 76)] == [False, False, True]


@pytest.mark.parametrize("patient", [True, False])
async def test_stopping_answers_the_request_under_way_until_its_time_is_up(patient):
    began, go, time_up = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def app(scope, receive, send):
        began.set()
        await go.wait()
        await echo(scope, receive, send)

    async with connected(app) as peer:
        peer.writer.write(request("GET /a") + request("GET /never"))
        await began.wait()
        finishing = asyncio.create_task(peer.connections.finish(time_up))
        await asyncio.sleep(0)
        (go if patient else time_up).set()
        assert responses(await peer.reader.read()) == [(200, b"/a? ")] * patient
        await finishing
        assert not peer.connections.tasks


async def test_a_waiting_request_learns_that_its_caller_left_although_others_are_queued_behind_it():
    events = []

    async def wait(scope, receive, _send):
        events.append(scope["path"])
        while (await receive())["type"] != "http.disconnect":
            pass
        events.append("gone")

    async with connected(wait) as peer:
        peer.writer.write(request("GET /waits") + request("PUT /queued", body=b"body") + request("GET /queued"))
        await until(lambda: events)
        peer.writer.close()
        await until(lambda: not peer.connections.tasks)
    assert events == ["/waits", "gone"]
