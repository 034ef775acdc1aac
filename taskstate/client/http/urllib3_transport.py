"""The blocking client's transport."""

from __future__ import annotations

import logging
import os
import queue
import re
import sys
import traceback
from contextlib import suppress
from itertools import pairwise
from ssl import SSLCertVerificationError
from typing import Any, cast
from urllib.parse import unquote

import urllib3
from urllib3 import exceptions

from taskstate.client.http.transport import (
    CONNECT_SECONDS,
    SLOWEST_BYTES_PER_SECOND,
    NoAnswer,
    Request,
    Response,
    proxy_for,
    tls_context,
)

_SIGNED_QUERY = re.compile(r"\?(?:\S*&)?sig=\S*")
_NO_RETRIES = urllib3.Retry(False)


class Urllib3Transport:
    def __init__(self) -> None:
        self._pools: dict[tuple[int, str], urllib3.HTTPConnectionPool] = {}

    def send(self, request: Request) -> Response:
        # Where a program has OpenTelemetry watch urllib3, as Application Insights does, a span gets the whole URL.
        tracing = sys.modules.get("opentelemetry.instrumentation.utils")
        if tracing is not None and _SIGNED_QUERY.search(request.url):
            with tracing.suppress_http_instrumentation():
                return self._send(request)
        return self._send(request)

    def _send(self, request: Request) -> Response:
        origin = request.origin
        key = (os.getpid(), origin)  # a child that used its parent's connections would read the replies of others
        try:
            return _exchange(self._pools.get(key) or self._pools.setdefault(key, _open_pool(origin)), request)
        except exceptions.HTTPError as failure:
            if _is_from_signal_handler(cause := _cause(failure)):
                raise cause from None
            raise NoAnswer(_reason(failure), sent=not _before_sending(failure)) from None
        except BaseException as interrupt:
            # An interrupt can catch a connection outside its pool. The traceback's frames would then keep it open,
            # as would any earlier response on it that a frame holds.
            traceback.clear_frames(interrupt.__traceback__)
            raise

    def close(self) -> None:
        """A pool is closed by hand, since a traceback may hold it for long. A request that is under way goes on."""
        for key, pool in self._pools.copy().items():
            _idle(pool).close()  # before the pool is forgotten, so that a close after an interrupt still finds it
            _idle(self._pools.pop(key, pool)).close()  # another thread may have put a new pool in its place


def _exchange(pool: urllib3.HTTPConnectionPool, request: Request) -> Response:
    origin = request.origin
    # A proxy gets the whole URL, unless the request goes through it in a TLS tunnel.
    whole = pool.proxy is not None and origin.startswith("http:")
    answer = pool.urlopen(
        request.method,
        request.url if whole else request.url.removeprefix(origin),
        body=request.content,
        headers=request.headers,
        # urllib3 also sends under the time limit for connecting, and a large body needs longer.
        timeout=urllib3.Timeout(connect=_seconds_to_send(request), read=request.timeout),
        retries=_NO_RETRIES,
        assert_same_host=False,
        redirect=False,
        decode_content=False,
    )
    return Response(answer.status, {name.lower(): text for name, text in answer.headers.itermerged()}, answer.data)


class _IdleConnections:
    """A pool's idle connections.

    urllib3's own queue has a lock, and a child that was forked while it was held hangs.
    """

    def __init__(self, _size: int) -> None:
        self._connections: list[Any] = []
        self._closed = False

    def get(self, **_: object) -> Any:
        try:
            return self._connections.pop()
        except IndexError:
            raise queue.Empty from None

    def put(self, connection: Any, **_: object) -> None:
        if connection is None:
            return
        if self._closed:
            connection.close()
            return
        self._connections.append(connection)
        if self._closed:  # another thread has closed the pool meanwhile
            self.close()

    def close(self) -> None:
        """Closes those that are here, and from now on each one that is put back."""
        self._closed = True
        with suppress(queue.Empty):
            while True:
                self.get().close()


def _idle(pool: urllib3.HTTPConnectionPool) -> _IdleConnections:
    return cast(_IdleConnections, pool.pool)


class _HttpPool(urllib3.HTTPConnectionPool):
    QueueCls = _IdleConnections  # type: ignore[assignment]


class _HttpsPool(urllib3.HTTPSConnectionPool):
    QueueCls = _IdleConnections  # type: ignore[assignment]


def _open_pool(origin: str) -> urllib3.HTTPConnectionPool:
    options: dict[str, Any] = {"ssl_context": tls_context()} if origin.startswith("https:") else {}
    if proxy := proxy_for(origin):
        address = urllib3.util.parse_url(proxy)
        login = urllib3.make_headers(proxy_basic_auth=address.auth and unquote(address.auth))
        secure = tls_context() if address.scheme == "https" else None
        manager: urllib3.PoolManager = urllib3.ProxyManager(
            address._replace(auth=None).url, proxy_headers=login, proxy_ssl_context=secure, **options
        )
    else:
        manager = urllib3.PoolManager(**options)
    manager.pool_classes_by_scheme = {"http": _HttpPool, "https": _HttpsPool}
    return manager.connection_from_url(origin)


def _seconds_to_send(request: Request) -> float:
    return CONNECT_SECONDS + len(request.content or b"") / SLOWEST_BYTES_PER_SECOND


def _before_sending(failure: exceptions.HTTPError) -> bool:
    cause = failure.original_error if isinstance(failure, exceptions.ProxyError) else failure
    return isinstance(cause, exceptions.ConnectTimeoutError | exceptions.LocationValueError) or any(
        isinstance(detail, SSLCertVerificationError) for detail in cause.args
    )


def _cause(failure: exceptions.HTTPError) -> BaseException:
    return next((arg for arg in failure.args if isinstance(arg, Exception)), failure.__cause__ or failure)


def _is_from_signal_handler(error: BaseException) -> bool:
    """urllib3 takes an alarm's `TimeoutError` for the socket's. A retry would swallow it, and the worker would hang."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for interrupted, frame in pairwise(frames):  # a handler is given the frame that it interrupted
        for value in frame.f_locals.values():
            if any(argument is interrupted for argument in (value if type(value) is tuple else (value,))):
                return True
    return False


def _reason(failure: exceptions.HTTPError) -> str:
    if isinstance(failure, exceptions.ReadTimeoutError):
        return "timed out"
    cause = _cause(failure)
    return _SIGNED_QUERY.sub("", str(cause)) or type(cause).__name__


def _hide_signatures(record: logging.LogRecord) -> bool:
    """urllib3 logs URLs, and a signed one is a credential."""
    if isinstance(record.args, tuple):
        record.args = tuple(_SIGNED_QUERY.sub("", arg) if isinstance(arg, str) else arg for arg in record.args)
    return True


for _logger in ("urllib3.connection", "urllib3.connectionpool", "urllib3.poolmanager", "urllib3.util.retry"):
    logging.getLogger(_logger).addFilter(_hide_signatures)
