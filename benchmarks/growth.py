"""The same work on a store of 1,000,000 entries and on one of 100,000."""

from __future__ import annotations

import asyncio
import http.client
import json
import random
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from benchmarks.common import STORE, VALUE, Figure, Size, medians, seconds
from benchmarks.servers import our_server
from state.config.settings import Settings
from state.config.stores import Config
from state.local.instance import Instance
from state.ports import Clock
from tests.support.server import Server


class Filled:
    """A server with entries, and the lightest client there is, so that the time is the server's."""

    def __init__(self, server: Server, entries: int) -> None:
        self.server, self.groups = server, entries // 1000
        self._connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
        self._headers = {"authorization": f"Bearer {server.token()}"}
        self._chance = random.Random(0)
        for group in range(self.groups):
            # A tenth have a TTL, so that the sweep's index grows too.
            self.fill(STORE, f"g::{group:04}::", 1000, ttl=86400 if group % 10 == 0 else -1)

    def send(self, method: str, path: str, body: object = None, headers: dict[str, str] | None = None) -> Any:
        content = None if body is None else json.dumps(body).encode()
        self._connection.request(method, path, content, self._headers | (headers or {}))
        response = self._connection.getresponse()
        assert response.status < 300, response.read()
        return json.loads(response.read() or b"null")

    def fill(self, scope: str, prefix: str, count: int, ttl: int = -1) -> None:
        items = [{"id": f"{prefix}{n:03}", "value": VALUE, "ttl": ttl} for n in range(count)]
        assert all(
            result["status"] == 201 for result in self.send("POST", f"{scope}/bulk/save", {"items": items})["results"]
        )

    def _any_group(self) -> str:
        return f"g::{self._chance.randrange(self.groups):04}::"

    def _any_key(self) -> str:
        return f"{self._any_group()}{self._chance.randrange(1000):03}"

    def _new_name(self) -> str:
        return f"n{self._chance.getrandbits(64)}"

    def get(self) -> float:
        path = f"{STORE}/state/{self._any_key()}"
        return seconds(lambda: self.send("GET", path))

    def save(self) -> float:
        path = f"{STORE}/state/{self._any_key()}"
        return seconds(lambda: self.send("PUT", path, {"value": VALUE}))

    def page(self) -> float:
        return seconds(lambda: self.send("GET", f"{STORE}/state?prefix={self._any_group()}"))

    def newest(self) -> float:
        return seconds(lambda: self.send("GET", f"{STORE}/state?prefix=g::&reverse=true&limit=1"))

    def children(self) -> float:
        return seconds(lambda: self.send("GET", f"{STORE}/children?prefix=g::&limit=100"))

    def filtered(self) -> float:
        query = urlencode({"prefix": self._any_group(), "where": json.dumps({"status": "open"})})
        return seconds(lambda: self.send("GET", f"{STORE}/state?{query}"))

    def increment(self) -> float:
        path, headers = f"{STORE}/state/count::{self._any_group()}n", {"idempotency-key": self._new_name()}
        return seconds(lambda: self.send("PATCH", path, {"increment": 1}, headers))

    def lock(self) -> float:
        path, holder, began = f"{STORE}/locks/{self._any_key()}", {"holder": self._new_name()}, time.perf_counter()
        self.send("POST", f"{path}/release", holder | {"fence": self.send("PUT", path, holder)["fence"]})
        return time.perf_counter() - began

    def attempt(self) -> float:
        path, began = f"/api/v1/tasks/{self._new_name()}", time.perf_counter()
        attempt = self.send("POST", f"{path}/attempts", {"lease": 3600})["attempt"]
        self.send("POST", f"{path}/heartbeat", {}, {"x-attempt": str(attempt)})
        return time.perf_counter() - began

    def sweep(self) -> float:
        async def idle_sweeps() -> float:
            instance = Instance(Config(), Settings.read({}), self.server.data, (), Clock())
            await instance.services.triggers.sweep()
            began = time.perf_counter()
            for _ in range(100):
                await instance.services.triggers.sweep()
            spent = time.perf_counter() - began
            await instance.close()
            return spent / 100

        return asyncio.run(idle_sweeps())

    def cleanup(self) -> float:
        task = self._new_name()
        self.fill(f"{STORE}/tasks/{task}", "k", 100)
        return seconds(lambda: list(self.completing(task)))

    def completing(self, task: str) -> Iterator[None]:
        self.send("PUT", f"/api/v1/tasks/{task}", {"status": "succeeded", "cleanupStateAfterSeconds": 0})
        while self.send("GET", f"/api/v1/tasks/{task}")["cleanup"]["status"] != "done":
            yield


def measure(folder: Path, size: Size) -> Iterator[Figure]:
    few = size.pick(100_000, 1000)
    with ExitStack() as stack:
        stores = []
        for entries in (10 * few, few):
            (home := folder / str(entries)).mkdir()
            stores.append(Filled(stack.enter_context(our_server(home)), entries))
        figures = []
        for what, work, rounds in [
            ("get", Filled.get, 2000),
            ("save", Filled.save, 700),
            ("a page of 100 by prefix", Filled.page, 200),
            ("the last id under a prefix", Filled.newest, 500),
            ("100 children", Filled.children, 100),
            ("a value filter over 1,000 entries", Filled.filtered, 50),
            ("an increment with a receipt", Filled.increment, 300),
            ("taking and releasing a lock", Filled.lock, 200),
            ("an attempt and a heartbeat", Filled.attempt, 200),
            ("an idle sweep", Filled.sweep, 9),
            ("cleanup of a 100-entry task", Filled.cleanup, 51),
        ]:
            large, small = medians(size.pick(rounds, 1), [partial(work, store) for store in stores])
            what = f"{what}, at {10 * few:,} entries / at {few:,}"
            figures.append(Figure(what, large * 1000, "ms", small * 1000))
        get, save, *others = figures
        worst = max(others, key=lambda figure: figure.ours / figure.baseline)
        yield from (get, save, replace(worst, what=f"the worst of {len(others)} more: {worst.what}"))

        store = stores[0]
        for thousand in range(few // 1000):
            store.fill(f"{STORE}/tasks/huge", f"k{thousand}-", 1000)
        waits = [store.get() for _ in store.completing("huge")]
        yield Figure(
            f"the slowest get while a task of {few:,} entries is cleaned up", max(waits, default=0) * 1000, "ms"
        )
        yield Figure(f"the server's peak memory, at {10 * few:,} entries", store.server.peak_megabytes(), "MB")
