"""What a check works with: requests to one store, in keys that nobody else uses."""

from __future__ import annotations

import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import msgspec

from taskstate.client.http.session import Session
from taskstate.client.http.transport import Request, Response
from taskstate.client.runtime.runtimes import Runtime
from taskstate.protocol.errors import StateError, quoted
from taskstate.protocol.keys import in_path

LEFTOVER_SECONDS = 900
"""The TTL of what a check writes, in case the run is stopped before it removes that."""
PATIENCE_SECONDS = 150
"""Two sweeps and a cold start."""


class CheckFailed(Exception):
    """The app answered, but not as it should."""


@dataclass(frozen=True)
class Check:
    name: str
    advice: str
    """What to look at when it fails."""
    run: Callable[[Probe], Awaitable[None]]


class Checks(list[Check]):
    def add(self, name: str, advice: str) -> Callable[[Callable[[Probe], Awaitable[None]]], None]:
        return lambda run: self.append(Check(name, advice, run))


def expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise CheckFailed(f"{what} was {quoted(found)}, not {quoted(expected)}.")


async def expect_refusal(what: str, kind: type[StateError], request: Awaitable[object]) -> None:
    try:
        await request
    except kind:
        return
    raise CheckFailed(f"{what} was accepted, not refused with {kind.code}.")


class _Meter:
    """A runtime that adds up the request charge of what is sent through it."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.request_units = 0.0

    async def send(self, request: Request) -> Response:
        response = await self._runtime.send(request)
        self.request_units += float(response.headers.get("x-request-charge", 0))
        return response

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runtime, name)


class Probe:
    def __init__(self, session: Session, store: str, clock: Callable[[], float]) -> None:
        self.meter = _Meter(session.runtime)
        self.session = replace(session, runtime=cast(Runtime, self.meter))
        self.clock = clock
        """A monotonic clock, in seconds."""
        self.store = f"/stores/{in_path(store)}"
        self.prefix = f"taskstate-verify-{secrets.token_hex(6)}-"
        """Starts each of its generic state ids, and each of its task ids."""
        self.task_ids: list[str] = []

    def entry(self, name: str) -> str:
        """The path of a generic entry."""
        return f"{self.store}/state/{in_path(self.prefix + name)}"

    def new_task(self) -> tuple[str, str]:
        """The paths of a task, and of its state's namespace."""
        self.task_ids.append(f"{self.prefix}{len(self.task_ids)}")
        return f"/tasks/{self.task_ids[-1]}", f"{self.store}/tasks/{self.task_ids[-1]}"

    async def json(self, method: str, path: str, body: object = None, **options: Any) -> Any:
        content = (await self.session.call(method, path, json=body, **options)).content
        return msgspec.json.decode(content) if content else None

    async def save(self, path: str, value: object, headers: dict[str, str] | None = None, **fields: object) -> Any:
        body = {"value": value, "ttl": LEFTOVER_SECONDS, "concurrency": "lastWrite", **fields}
        return await self.json("PUT", path, body, headers=headers)

    async def read(self, path: str) -> Any:
        """The entry, or None. Strongly, whatever the store's default."""
        response = await self.session.call("GET", path, query={"consistency": "strong"}, accept=(404,))
        return None if response.status == 404 else msgspec.json.decode(response.content)

    async def value(self, path: str) -> Any:
        return (await self.read(path) or {}).get("value")

    async def list(self, namespace: str, **query: object) -> list[Any]:
        """Every page."""
        items, query = [], {"consistency": "strong", **query}
        while True:
            page = await self.json("GET", f"{namespace}/state", query=query)
            items += page["items"]
            if (cursor := page["cursor"]) is None:
                return items
            query["cursor"] = cursor

    async def save_file(self, path: str, data: bytes) -> str:
        """Returns a signed URL that reads it."""
        await self.session.call("PUT", f"{path}/blob", content=data, query={"ttl": LEFTOVER_SECONDS})
        return await self.download_url(path)

    async def download_url(self, path: str) -> str:
        return str((await self.json("GET", f"{path}/blob-url", query={"consistency": "strong"}))["url"])

    async def download(self, signed_url: str) -> bytes | None:
        response = await self.session.storage("GET", signed_url, {}, accept=(404,))
        return None if response.status == 404 else response.content

    async def until(self, what: str, holds: Callable[[], Awaitable[bool]], seconds: float = PATIENCE_SECONDS) -> None:
        deadline, pause = self.clock() + seconds, 0.05
        while not await holds():
            if self.clock() > deadline:
                raise CheckFailed(f"{what} within {seconds} s.")
            await self.session.runtime.sleep(pause)
            pause = min(2 * pause, 1)
