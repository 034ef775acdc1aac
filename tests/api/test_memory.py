"""A request's values are freed when it ends.

The garbage collector counts objects, not bytes. Left to it, a few small cycles that each hold a body would take
gigabytes before it came by.
"""

import asyncio
import gc
import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from state.service.commit import row_cache
from tests.support.app import STORE

SIZE = 3_000_000
BIG = "x" * SIZE
SMALL_ITEMS = [{"id": f"p::1::{n}", "value": "x" * (SIZE // 50)} for n in range(50)]

REQUESTS = {
    "a large value": ("PUT", "state/a", {"value": BIG}, 200),
    "a refused value": ("PUT", "state/a", {"value": BIG, "etag": "stale"}, 412),
    "a malformed body": ("PUT", "state/a", {"value": BIG, "unknown": 1}, 400),
    "a blob": ("PUT", "state/a/blob", BIG, 200),
    "a get": ("GET", "state/a", None, 200),
    "a page": ("GET", "state?values=true", None, 200),
    "a merge": ("PATCH", "state/a", {"merge": {"b": BIG}}, 200),
    "a refused increment": ("PATCH", "state/a", {"increment": 1}, 400),
    "a transaction": ("POST", "transaction", {"operations": [{"op": "save", "id": "a", "value": BIG}]}, 200),
    "a bulk save that guesses wrong": ("POST", "bulk/save", {"items": SMALL_ITEMS[:12]}, 200),
    "a bulk save that is split": ("POST", "bulk/save", {"items": SMALL_ITEMS}, 200),
    "a bulk save with refusals": (
        "POST",
        "bulk/save",
        {"items": [{"id": "a", "value": BIG, "etag": "stale"}, {"id": ";", "value": 1}]},
        200,
    ),
    "a bulk get with misses": ("POST", "bulk/get", {"ids": ["a", "absent", ";"]}, 200),
}


async def send(app, method, target, body):
    """Without httpx, whose responses are cycles themselves."""
    path, _, query = f"/api/v1{STORE}/{target}".partition("?")
    chunks = [b"" if body is None else json.dumps(body).encode()]
    headers = [(b"authorization", f"Bearer {app.token()}".encode()), (b"content-length", b"%d" % len(chunks[0]))]
    scope = {"type": "http", "method": method, "path": path, "raw_path": path.encode(), "query_string": query.encode()}
    statuses = []

    async def receive():
        return {"type": "http.request", "body": chunks.pop()}

    async def respond(message):
        statuses.append(message.get("status"))

    await app.asgi(scope | {"headers": headers}, receive, respond)
    return statuses[0]


@pytest.fixture
async def uncollected():
    """Returns how many bytes only a collection could free."""

    async def collect():
        # A worker thread may still hold its last job, and let go of it just as the collector runs.
        asyncio.get_running_loop().set_default_executor(next_threads := ThreadPoolExecutor())
        threads.pop().shutdown()
        threads.append(next_threads)
        held, _ = tracemalloc.get_traced_memory()
        gc.collect()
        return held - tracemalloc.get_traced_memory()[0]

    threads = [ThreadPoolExecutor()]
    asyncio.get_running_loop().set_default_executor(threads[0])
    gc.disable()
    tracemalloc.start()
    yield collect
    tracemalloc.stop()
    gc.enable()


@pytest.mark.parametrize("kind", REQUESTS)
async def test_a_request_leaves_no_value_to_the_collector(app, kind, uncollected, monkeypatch):
    monkeypatch.setattr(row_cache, "_MEMORY_BYTES", 0)  # a value that is remembered too would not show
    other = app.another()
    assert await send(other, "PUT", "state/a", {"value": BIG}) == 201
    assert await send(other, "PUT", "state/p::1::0", {"value": 1}) == 201
    await app.store()
    await uncollected()
    *request, status = REQUESTS[kind]
    assert await send(app, *request) == status
    assert await uncollected() < SIZE / 10
