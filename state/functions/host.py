"""What the bindings in function_app.py call. The app is put together on first use, so indexing stays quick."""

from __future__ import annotations

import asyncio
import gc
import logging
import os
import re
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import azure.functions as func

from state.functions.exchange import Exchange
from state.functions.paths import sent_path
from taskstate.loading import loading
from taskstate.protocol.coordination import HOSTED_WAIT_SECONDS
from taskstate.protocol.errors import Misconfigured, OutcomeUnknown

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send

    from state.wiring import Services

HTTP_SECONDS = 200
"""After 230 s the platform answers 502 for us, and the caller could not tell what became of a write."""
EVENT_SECONDS = 25
"""Event Grid waits 30 s."""
BACKGROUND_SECONDS = 240
COLLECT_AFTER_BYTES = 32 * 1024 * 1024

_BLOB_SUBJECT = re.compile(r"/blobServices/default/containers/([^/]+)/blobs/(.+)")
_APP_FOLDER = Path(__file__).parents[2]


class Host:
    def __init__(self) -> None:
        logging.getLogger("taskstate").setLevel(logging.INFO)
        self._bytes_moved = 0

    async def http(self, request: func.HttpRequest) -> func.HttpResponse:
        exchange = Exchange(request)
        try:
            exchange.scope["raw_path"] = sent_path(request).encode()
            async with asyncio.timeout(HTTP_SECONDS):
                await self._app(exchange.scope, exchange.receive, exchange.send)
        except Exception as error:
            await _last_resort(error)(exchange.scope, exchange.receive, exchange.send)
        response = exchange.response()
        self._count_moved(len(request.get_body()) + len(response.get_body()))
        return response

    async def tasks_changed(self, documents: func.DocumentList) -> None:
        ids = [document.get("id") if document is not None else None for document in documents]
        for position, document_id in enumerate(ids):
            if not isinstance(document_id, str):
                _warn("task_document_refused", "it has no id", position=position)
        async with asyncio.timeout(BACKGROUND_SECONDS):
            await self._services.triggers.tasks_changed(name for name in ids if isinstance(name, str))

    async def blob_changed(self, event: func.EventGridEvent) -> None:
        """The subject is all that it reads, and both event schemas have that."""
        match = _BLOB_SUBJECT.fullmatch(event.subject) if isinstance(event.subject, str) else None
        if match is None:  # raising would only have it sent again
            _warn("blob_event_refused", "its subject names no blob", id=event.id)
            return
        async with asyncio.timeout(EVENT_SECONDS):
            await self._services.triggers.blob_changed(match[1], match[2])

    async def sweep(self) -> None:
        """The timer has an instance of its own, which may end before the exporter's next turn, a minute later."""
        from state.telemetry import flush_metrics

        try:
            async with asyncio.timeout(BACKGROUND_SECONDS):
                await self._services.triggers.sweep()
        finally:
            await flush_metrics()

    def _count_moved(self, size: int) -> None:
        """An SDK's retry leaves its request's bodies in a reference cycle, and the collector counts only objects."""
        self._bytes_moved += size
        if self._bytes_moved > COLLECT_AFTER_BYTES:
            self._bytes_moved = 0
            gc.collect()

    @cached_property
    @loading()
    def _services(self) -> Services:
        from state.adapters.azure.credentials import Identity, managed_identity
        from state.config.settings import Settings
        from state.config.stores import config_in_force
        from state.ports import Clock
        from state.wiring import Services, azure_accounts, event_sink

        settings, identity, clock = Settings.read(os.environ), Identity(managed_identity), Clock()
        try:
            config = config_in_force(settings, _APP_FOLDER)
        except Misconfigured as error:  # it quotes the file, and no token has been checked yet
            _warn("configuration_refused", error.detail)
            raise Misconfigured("The stores' configuration cannot be used. The app's log has the cause.") from None
        accounts = azure_accounts(settings, identity, clock, defer_blobs=True)
        sink = event_sink(settings, identity)
        return Services(config, settings, accounts, clock, sink, longest_wait=HOSTED_WAIT_SECONDS)

    @cached_property
    def _app(self) -> ASGIApp:
        services = self._services
        with loading():
            from state.api.app import create_app
            from state.api.auth.tokens import Keyring

            return create_app(services, Keyring(services.settings.signing_keys))


def _last_resort(error: Exception) -> ASGIApp:
    """Returns an app that answers with the error, for a request that the real app could not begin or finish."""
    from state.api.request_telemetry import RequestTelemetry

    async def fail(scope: Scope, receive: Receive, send: Send) -> None:
        if isinstance(error, TimeoutError):
            raise OutcomeUnknown("The request ran out of time. If it was a write, read before writing again.")
        raise error

    return RequestTelemetry(fail)


def _warn(event: str, reason: str, **fields: Any) -> None:
    from state.telemetry import log

    log(logging.WARNING, event, reason=reason, **fields)
