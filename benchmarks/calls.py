"""Cosmos calls for an overwrite, counted at the wire, when each goes to any one of four instances."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import VALUE, Figure, Size
from tests.client.proxy import proxy_to
from tests.support import emulators
from tests.support.app import App

INSTANCES = 4
KEYS = 10


def measure(folder: Path, size: Size) -> Iterator[Figure]:
    with emulators.running(folder) as running:
        calls = asyncio.run(_count(folder, running, size.pick(300, 20)))
    yield Figure(f"Cosmos calls for an overwrite, over {INSTANCES} instances", calls, "calls")


async def _count(folder: Path, running: emulators.Emulators, saves: int) -> float:
    chance = random.Random(0)

    async def overwrite() -> None:
        for _ in range(saves):
            await chance.choice(instances).api.save(f"key{chance.randrange(KEYS)}", VALUE)

    async with proxy_to(running.cosmos_url) as cosmos:
        app = App(folder, emulators.Emulators(cosmos.url, running.blob_url))
        instances = [app, *(app.another() for _ in range(INSTANCES - 1))]
        try:
            for instance in instances:
                for n in range(KEYS):
                    await instance.api.save(f"key{n}", VALUE)
            await overwrite()  # so that each instance has settled into this load
            cosmos.requests.clear()
            await overwrite()
            return len(cosmos.requests) / saves
        finally:
            await app.aclose()
