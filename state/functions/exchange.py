"""The bridge from the Functions worker's requests and responses to ASGI."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

import azure.functions as func

if TYPE_CHECKING:
    from starlette.types import Message, Scope


class Exchange:
    """One request and its response, as ASGI.

    The library's AsgiMiddleware cuts a path at `;`, raises on one that is not UTF-8, has no true `raw_path`, and at
    DEBUG logs every response whole, tokens and signed URLs included.
    """

    def __init__(self, request: func.HttpRequest) -> None:
        url = urlsplit(request.url)
        self.scope: Scope = {
            "type": "http",
            "method": request.method,
            "scheme": url.scheme,
            "path": unquote(url.path),
            "query_string": url.query.encode(),
            "headers": [(name.lower().encode(), value.encode()) for name, value in request.headers.items()],
        }
        self._unread: bytes | None = request.get_body()
        self._start: Message = {}
        self._chunks: list[bytes] = []

    async def receive(self) -> Message:
        if self._unread is None:
            await asyncio.Event().wait()  # the host never says that a caller has gone
        body, self._unread = self._unread, None
        return {"type": "http.request", "body": body}

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._start, self._chunks = message, []
        else:
            self._chunks.append(message["body"])

    def response(self) -> func.HttpResponse:
        headers = {name.decode(): value.decode() for name, value in self._start["headers"]}
        return func.HttpResponse(b"".join(self._chunks), status_code=self._start["status"], headers=headers)
