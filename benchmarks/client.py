"""Gets of 1 KB through our clients, beside the bare HTTP library under each, which also parses the JSON."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import aiohttp
import urllib3

from benchmarks.common import STORE, VALUE, Figure, Size, medians, rate, rate_together
from benchmarks.servers import our_server
from taskstate import AsyncStateClient


def measure(folder: Path, size: Size) -> Iterator[Figure]:
    rounds, seconds = size.pick(11, 1), size.pick(0.5, 0.1)
    with our_server(folder) as server, server.client() as client, urllib3.PoolManager() as pool:
        store, token = client.store(), server.token()
        url, headers = f"{server.url}{STORE}/state/key", {"authorization": f"Bearer {token}"}
        store.save("key", VALUE)

        async def ours(at_once: int) -> float:
            async with AsyncStateClient(server.url, token) as client:
                return await rate_together(seconds, [partial(client.store().value, "key")] * at_once)

        async def bare(at_once: int) -> float:
            async def get() -> object:
                async with http.get(url) as response:
                    return (await response.json())["value"]

            async with aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0)) as http:
                return await rate_together(seconds, [get] * at_once)

        mine, theirs = medians(rounds, [lambda side=side: asyncio.run(side(128)) for side in (ours, bare)])
        yield Figure("async client, 128 gets at once / aiohttp", mine, "gets/s", theirs)
        gets = (lambda: store.value("key"), lambda: pool.request("GET", url, headers=headers).json()["value"])
        mine, theirs = medians(rounds, [partial(rate, seconds, get) for get in gets])
        yield Figure("blocking client, one get at a time / urllib3", mine, "gets/s", theirs)
