"""All of a server's connections: one that stalls is cut, and idle ones make way when there are too many."""

from __future__ import annotations

import asyncio
import resource
import time
from contextlib import suppress

from starlette.types import ASGIApp

from state.local.http.connection import Connection

_MOST_FILES = 65_536
_OWN_FILES = 64
_FILES_FOR_CONNECTION = 3
"""Its socket, and two for a blob that it sends or receives."""


def most_connections() -> int:
    """Raises the process's limit of open files as far as it may."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_FILES)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
        soft = wanted
    return max(8, (soft - _OWN_FILES) // _FILES_FOR_CONNECTION)


class Connections:
    def __init__(self, app: ASGIApp, most: int, stall_seconds: float) -> None:
        self.app = app
        self.tasks: set[asyncio.Task[None]] = set()
        """One for each request that is being answered, also after its caller has gone."""
        self._most = most
        self._stall_seconds = stall_seconds
        self._open: dict[Connection, None] = {}

    def protocol(self) -> Connection:
        return Connection(self)

    def add(self, connection: Connection) -> None:
        self._open[connection] = None
        if len(self._open) > self._most:
            self._cut(next(oldest for oldest in self._open if oldest.idle))

    def remove(self, connection: Connection) -> None:
        self._open.pop(connection, None)

    async def keep_cutting_stalled(self) -> None:
        while True:
            await asyncio.sleep(min(self._stall_seconds / 4, 2))
            now = time.monotonic()
            for connection in [each for each in self._open if each.has_stalled(now, self._stall_seconds)]:
                self._cut(connection)

    async def finish(self, impatient: asyncio.Event) -> None:
        """Answers the requests that are under way, until `impatient` is set, and closes every connection."""
        while (self._open or self.tasks) and not impatient.is_set():
            for connection in list(self._open):
                connection.close_after_answering()
            await asyncio.sleep(0.01)
        for connection in list(self._open):
            self._cut(connection)
        for task in self.tasks:
            task.cancel()
        await asyncio.gather(*self.tasks, return_exceptions=True)

    def _cut(self, connection: Connection) -> None:
        self.remove(connection)
        connection.transport.abort()  # `close` would wait for the peer to read what is left
