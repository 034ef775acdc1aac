"""One HTTP instance of a default deployment, in the rehearsal: its peak memory, and its queue on a quarter core."""

from __future__ import annotations

import asyncio
import os
import signal
import statistics
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp

from benchmarks.common import STORE, VALUE, Figure, Size
from rehearsal.running import Rehearsal, rehearse
from taskstate import StateClient
from taskstate.protocol.limits import MIB, VALUE_BYTES, response_limit

_DEPTH = 60
"""Newtonsoft stops at 64 levels."""
_DENSE = {
    "digits": b"0",
    "nested arrays": b"[" * _DEPTH + b"]" * _DEPTH,
    "nested objects": b'{"":' * _DEPTH + b"0" + b"}" * _DEPTH,
}
_PERIOD_SECONDS = 0.1
_SHARE_OF_A_CORE = 0.25


def measure(folder: Path, size: Size) -> Iterator[Figure]:
    with _warm(folder) as rehearsal:
        yield from _peaks(rehearsal, "at rest")
    for name, item in _DENSE.items():
        with _warm(folder) as rehearsal:
            asyncio.run(_fill_slots(rehearsal, item, rounds=size.pick(30, 2)))
            yield from _peaks(rehearsal, f"every slot filled with {name}")
    with _warm(folder) as rehearsal:
        asyncio.run(_read_large_responses(rehearsal, rounds=size.pick(30, 2)))
        yield from _peaks(rehearsal, "every slot reading the largest response")
    with _warm(folder) as rehearsal:
        _move_values(rehearsal, size.pick(rehearsal.sizing.concurrency, 2), size.pick(VALUE_BYTES, 2 * MIB))
        yield from _peaks(rehearsal, "a client for each slot moving values of 31 MiB")
        yield Figure("those clients' bodies that the host parsed", rehearsal.front.parsed_bodies(), "bodies")
    with _warm(folder) as rehearsal, _on_a_quarter_core(rehearsal):
        for callers in (1, rehearsal.sizing.concurrency):
            seconds = asyncio.run(_save_and_get(rehearsal, callers, size.pick(20, 1)))
            what = f"a quarter core, saves and gets by {callers} at once"
            yield Figure(what, len(seconds) / size.pick(20, 1), "requests/s")
            yield Figure("the same, median", 1000 * statistics.median(seconds), "ms")
            yield Figure("the same, 99th percentile", 1000 * statistics.quantiles(seconds, n=100)[-1], "ms")


@contextmanager
def _warm(folder: Path) -> Iterator[Rehearsal]:
    """A new instance that has loaded both SDKs."""
    with TemporaryDirectory(dir=folder) as own, rehearse(Path(own)) as rehearsal:
        with StateClient(rehearsal.url, rehearsal.admin_token()) as client:
            client.store().save("value", 1)
            client.store().upload("file", b"bytes")
        yield rehearsal


def _peaks(rehearsal: Rehearsal, when: str) -> Iterator[Figure]:
    """The sum of two peaks, which need not have come together."""
    front, worker = (
        int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
        for process in (rehearsal.front.process, rehearsal.worker.process)
    )
    what = f"memory, {when} (front {front:.0f}, worker {worker:.0f})"
    yield Figure(what, front + worker, "MiB")


def _dense(item: bytes, length: int) -> bytes:
    """The array is inside an object, because the host keeps the tree of such a member until the request ends."""
    start, end = b'{"value":{"a":[', b"]}}"
    count = (length - len(start) - len(end) + 1) // (len(item) + 1)
    return (start + b",".join([item] * count) + end).ljust(length)


def _session(rehearsal: Rehearsal) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(rehearsal.url, headers={"authorization": f"Bearer {rehearsal.admin_token()}"})


async def _fill_slots(rehearsal: Rehearsal, item: bytes, rounds: int) -> None:
    """The worker is stopped until every slot's body has been parsed, as if it were busy.

    Bodies at the host's limit, which the app refuses, take turns with bodies at the app's own, which it saves.
    """
    sizing, worker = rehearsal.sizing, rehearsal.worker.process
    cases = [(_dense(item, sizing.host_body_limit), {413}), (_dense(item, sizing.body_limit), {200, 201})]

    async def put(key: int, body: bytes) -> int:
        async with session.put(f"{STORE}/state/dense-{key}", data=body) as response:
            await response.read()
            return response.status

    async with _session(rehearsal) as session:
        for number in range(rounds):
            body, expected = cases[number % 2]
            with _stopped(worker.pid):
                puts = asyncio.gather(*(put(key, body) for key in range(sizing.concurrency)))
                await _until(lambda: rehearsal.front.busy_slots() == sizing.concurrency)
                await _until_idle(rehearsal.front.process.pid)
            assert set(await puts) <= expected


async def _read_large_responses(rehearsal: Rehearsal, rounds: int) -> None:
    with StateClient(rehearsal.url, rehearsal.admin_token()) as client:
        client.store().save("large", "v" * (response_limit(rehearsal.sizing.body_limit) - 2))

    async def read() -> None:
        for _ in range(rounds):
            async with session.get(f"{STORE}/state/large", raise_for_status=True) as response:
                await response.read()

    async with _session(rehearsal) as session:
        await asyncio.gather(*(read() for _ in range(rehearsal.sizing.concurrency)))


async def _until(holds: Callable[[], bool]) -> None:
    while not holds():  # noqa: ASYNC110 - another process changes it
        await asyncio.sleep(0.02)


async def _until_idle(process: int) -> None:
    before = -1.0
    while (now := _cpu_seconds(process)) - before > 0.005:
        before = now
        await asyncio.sleep(0.1)


def _move_values(rehearsal: Rehearsal, clients: int, length: int) -> None:
    value = {"text": "v" * (length - 100), "count": 0}

    def move(number: int) -> None:
        with StateClient(rehearsal.url, rehearsal.admin_token()) as client:
            job = client.store().task(f"large-{number}")
            job.save("value", value)
            job.patch("value", merge={"count": 1})
            assert [entry.value for entry in job.list(values=True)] == [value | {"count": 1}]

    with ThreadPoolExecutor(clients) as threads:
        list(threads.map(move, range(clients)))


async def _save_and_get(rehearsal: Rehearsal, callers: int, duration: float) -> list[float]:
    """Returns the time that each request took. Every caller sends its next as soon as it has an answer."""
    times: list[float] = []

    async def timed(request: Awaitable[aiohttp.ClientResponse]) -> None:
        began = time.perf_counter()
        response = await request
        await response.read()
        response.raise_for_status()
        times.append(time.perf_counter() - began)

    async def call(path: str) -> None:
        while time.perf_counter() < ends:
            await timed(session.put(path, json={"value": VALUE}))
            await timed(session.get(path))

    async with _session(rehearsal) as session:
        ends = time.perf_counter() + duration
        await asyncio.gather(*(call(f"{STORE}/state/small-{number}") for number in range(callers)))
    return times


@contextmanager
def _on_a_quarter_core(rehearsal: Rehearsal) -> Iterator[None]:
    """Imitates a CPU quota of Linux, which needs root: once front and worker have used a period's share, both stop."""
    processes, ending = [rehearsal.front.process.pid, rehearsal.worker.process.pid], threading.Event()
    share = _SHARE_OF_A_CORE * _PERIOD_SECONDS

    def used() -> float:
        return sum(map(_cpu_seconds, processes))

    def limit() -> None:
        allowed, period_ends = used(), time.monotonic()
        while not ending.is_set():
            # What was used beyond a share is owed, and what was left of one is lost.
            allowed, period_ends = min(allowed, used()) + share, period_ends + _PERIOD_SECONDS
            while time.monotonic() < period_ends and used() < allowed:
                time.sleep(0.002)
            if (rest := period_ends - time.monotonic()) > 0:
                with _stopped(*processes):
                    time.sleep(rest)

    thread = threading.Thread(target=limit)
    thread.start()
    try:
        yield
    finally:
        ending.set()
        thread.join()


@contextmanager
def _stopped(*processes: int) -> Iterator[None]:
    for process in processes:
        os.kill(process, signal.SIGSTOP)
    try:
        yield
    finally:
        for process in processes:
            os.kill(process, signal.SIGCONT)


def _cpu_seconds(process: int) -> float:
    """Reads the process's CPU clock, whose id Linux derives from its own. /proc counts only hundredths of a second."""
    return time.clock_gettime(~process << 3 | 2)
