"""What waiting costs on one server: the time until a waiter wakes, and the server's CPU while all are idle."""

from __future__ import annotations

import asyncio
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import VALUE, Figure, Size, cpu_seconds
from benchmarks.servers import our_server
from taskstate import AsyncStateClient
from tests.support.server import Server


def measure(folder: Path, size: Size) -> Iterator[Figure]:
    with our_server(folder) as server:
        yield from asyncio.run(_measure(server, size))


async def _measure(server: Server, size: Size) -> list[Figure]:
    count = size.pick(1000, 20)
    async with AsyncStateClient(server.url, server.token()) as client:
        store = client.store()
        waiters = [asyncio.create_task(store.wait_for(f"key{n}")) for n in range(count)]
        await asyncio.sleep(size.pick(3, 0.5))
        began, used = time.perf_counter(), cpu_seconds(server.process.pid)
        await asyncio.sleep(size.pick(25, 0.5))  # one long poll, so that each waiter asks again once
        share = (cpu_seconds(server.process.pid) - used) / (time.perf_counter() - began)
        assert not any(waiter.done() for waiter in waiters)

        delays = []
        for n, waiter in enumerate(waiters):
            began = time.perf_counter()
            await asyncio.gather(store.save(f"key{n}", VALUE), waiter)
            delays.append(1000 * (time.perf_counter() - began))
    slow = statistics.quantiles(delays, n=100, method="inclusive")[-1]
    return [
        Figure(f"the server's CPU with {count:,} idle waiters", 100 * share, "% of a core"),
        Figure("from sending a save until its waiter has the entry, median", statistics.median(delays), "ms"),
        Figure("the same, 99th percentile", slow, "ms"),
    ]
