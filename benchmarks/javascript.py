"""The JavaScript client beside the async Python one, on loopback and across a delayed network."""

from __future__ import annotations

import asyncio
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.common import ROOT, VALUE, Figure, Size, medians, seconds
from benchmarks.delay import delayed
from benchmarks.servers import our_server
from taskstate import AsyncStateClient, TaskFailed
from tests.support.processes import environment

_RECORDS = [
    {"id": n, "name": f"customer {n}", "total": n + 0.25, "paid": True, "tags": ["a", "b"]} for n in range(1300)
]
"""100 KB as JSON."""
_FILE = bytes(10_000)


class _Python:
    """The same workloads as javascript.mjs has."""

    def __init__(self, client: AsyncStateClient) -> None:
        self._store = client.store()

    async def get(self, count: int) -> None:
        for _ in range(count):
            await self._store.value("small")

    async def save(self, count: int) -> None:
        for _ in range(count):
            await self._store.save("small", VALUE)

    async def records(self, count: int) -> None:
        for _ in range(count):
            await self._store.save("records", _RECORDS)

    async def list(self, count: int) -> None:
        async for entry in self._store.list("row::", values=True, limit=count):
            _ = entry.value

    async def files(self, count: int) -> None:
        await asyncio.gather(*(self._store.upload(f"file::{number}", _FILE) for number in range(count)))
        await asyncio.gather(*(self._store.download_bytes(f"file::{number}") for number in range(count)))

    async def steps(self, count: int) -> None:
        with suppress(TaskFailed):
            async with self._store.task("steps").running(keep_error=False) as job:
                for number in range(count):
                    await job.step(f"n{number}", lambda: VALUE)
                raise TaskFailed("to be retried")


def measure(folder: Path, size: Size) -> Iterator[Figure]:
    calls, rows, files, steps = size.pick((100, 100_000, 200, 1000), (2, 10, 2, 2))
    workloads = {
        "get": (calls, f"{calls} gets of 1 KB in turn"),
        "save": (calls, f"{calls} saves of 1 KB in turn"),
        "records": (calls // 2, f"{calls // 2} saves of 100 KB of records in turn"),
        "list": (rows, f"listing {rows:,} entries with values"),
        "files": (files, f"{files} files of 10 KB at once, up and down"),
        "steps": (steps, f"replaying {steps:,} steps of 1 KB"),
    }
    with our_server(folder) as server, server.client() as client, delayed(urlsplit(server.url).port or 0) as port:
        store = client.store()
        store.save_many({"small": VALUE, "records": _RECORDS})
        store.save_many({f"row::{number}": _RECORDS[number % 1000] for number in range(rows)})
        for url, network in ((server.url, ""), (f"http://127.0.0.1:{port}", ", +5 ms")):
            for what, ours, theirs in _compare(url, server.token(), workloads, size.pick(3, 1)):
                yield Figure(f"JavaScript / Python: {what}{network}", 1000 * ours, "ms", 1000 * theirs)


def _compare(
    url: str, token: str, workloads: dict[str, tuple[int, str]], rounds: int
) -> Iterator[tuple[str, float, float]]:
    command = ["node", str(ROOT / "benchmarks/javascript.mjs")]
    settings = environment(TASKSTATE_URL=url, TASKSTATE_TOKEN=token)
    with (
        subprocess.Popen(command, env=settings, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as node,
        asyncio.Runner() as runner,
    ):
        client = AsyncStateClient(url, token)

        def in_javascript(name: str, count: int) -> float:
            assert node.stdin and node.stdout
            print(name, count, file=node.stdin, flush=True)
            return float(node.stdout.readline())

        def in_python(name: str, count: int) -> float:
            return seconds(lambda: runner.run(getattr(_Python(client), name)(count)))

        for name, (count, what) in workloads.items():
            sides = (in_javascript, in_python)
            for side in sides:  # this opens the connections, and stores the steps
                side(name, min(count, 1000))
            ours, theirs = medians(rounds, [partial(side, name, count) for side in sides])
            yield what, ours, theirs
        runner.run(client.close())
