"""The asynchronous client's transport."""

from __future__ import annotations

import asyncio
import io
import os
from collections.abc import AsyncGenerator
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

import aiohttp
from yarl import URL

from taskstate.client.http.transport import (
    CONNECT_SECONDS,
    SLOWEST_BYTES_PER_SECOND,
    NoAnswer,
    Request,
    Response,
    proxy_for,
    tls_context,
)

_MOST_AT_ONCE = 128
"""Requests beyond this many queue, so that a `gather` of thousands has enough sockets. Long polls do not count."""

_LARGE_BYTES = 64 * 1024
_NEVER_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
    aiohttp.InvalidURL,
)


class AiohttpTransport:
    """Connections belong to one event loop of one process, so each loop that uses the client gets its own."""

    def __init__(self) -> None:
        self._pools: dict[tuple[int, asyncio.AbstractEventLoop], _Pool] = {}
        self._routes: dict[str, dict[str, Any]] = {}

    async def send(self, request: Request) -> Response:
        pool = self._pools.get(_here()) or await self._open()
        content = request.content or b""
        large = len(content) > _LARGE_BYTES
        pool.requests += 1
        try:
            async with nullcontext() if request.long_poll else pool.slots:
                if pool.http.closed:
                    raise NoAnswer("its connections were closed", sent=False)
                async with pool.http.request(
                    request.method,
                    URL(request.url, encoded=True),
                    data=io.BytesIO(content) if large else request.content,
                    headers=request.headers,
                    timeout=_timeout(request.timeout, len(content) if large else 0),
                    allow_redirects=False,
                    **self._route(request.origin),
                ) as answer:
                    headers = dict(zip(map(str.lower, answer.headers), answer.headers.values(), strict=True))
                    return Response(answer.status, headers, await answer.read())
        except (aiohttp.ClientError, OSError) as failure:
            raise _no_answer(failure) from None
        finally:
            pool.requests -= 1
            await pool.close_if_done()

    async def close(self) -> None:
        if pool := self._pools.pop(_here(), None):
            pool.retired = True
            await pool.close_if_done()

    async def _open(self) -> _Pool:
        process, _ = here = _here()
        for key in list(self._pools):
            if key[0] == process and key[1].is_closed():
                self._pools.pop(key, None)
        pool = self._pools[here] = _Pool()
        await anext(pool.lifetime)
        return pool

    def _route(self, origin: str) -> dict[str, Any]:
        if origin not in self._routes:
            proxy = proxy_for(origin)
            secure = any(url.lower().startswith("https:") for url in (origin, proxy or ""))
            self._routes[origin] = {"proxy": proxy, "ssl": tls_context() if secure else True}
        return self._routes[origin]


class _Pool:
    def __init__(self) -> None:
        self.slots = asyncio.Semaphore(_MOST_AT_ONCE)
        self.http = aiohttp.ClientSession(
            connector=_Connector(),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("accept", "accept-encoding", "content-type"),
            max_field_size=64 * 1024,
            middlewares=(_send_once,),
        )
        self.lifetime = _close_with_loop(self.http)
        self.requests = 0
        self.retired = False

    async def close_if_done(self) -> None:
        """A retired pool waits for its last request. If aiohttp closes under one that is reading a body, it hangs."""
        if self.retired and not self.requests and not self.http.closed:
            await self.lifetime.aclose()


class _Connector(aiohttp.TCPConnector):
    """A connector that a forked child never closes, which would take its sockets out of the parent's selector."""

    def __init__(self) -> None:
        super().__init__(limit=0)
        self._process = os.getpid()

    @property
    def closed(self) -> bool:
        return super().closed or os.getpid() != self._process

    def __del__(self, *_: Any) -> None:
        if not self.closed:
            super().__del__()


async def _close_with_loop(http: aiohttp.ClientSession) -> AsyncGenerator[None, None]:
    """Closes the session when its event loop ends. A loop has no hook for that, but it does finish generators."""
    try:
        yield
    finally:
        if not http.closed:
            await http.close()


async def _send_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """Stops aiohttp from sending a PUT or a DELETE again after a cut connection, when it may have been applied."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as failure:
        raise _no_answer(failure) from None


@lru_cache(16)
def _timeout(silence: float, large_body: int) -> aiohttp.ClientTimeout:
    # aiohttp's limit on silence starts only when the body has been sent.
    total = silence + large_body / SLOWEST_BYTES_PER_SECOND if large_body else None
    return aiohttp.ClientTimeout(total=total, sock_connect=CONNECT_SECONDS, sock_read=silence)


def _here() -> tuple[int, asyncio.AbstractEventLoop]:
    return os.getpid(), asyncio.get_running_loop()


def _no_answer(failure: Exception) -> NoAnswer:
    # Not aiohttp's own text, which may quote a signed URL.
    number = getattr(failure, "errno", None)
    if isinstance(failure, TimeoutError):
        reason = "timed out"
    elif isinstance(failure, aiohttp.ClientConnectorError):
        reason = str(failure.__cause__ or type(failure).__name__)
    else:
        reason = os.strerror(number) if number else type(failure).__name__
    return NoAnswer(reason, sent=not isinstance(failure, _NEVER_SENT))
