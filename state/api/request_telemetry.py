"""The outermost layer: every request gets an id, a span, a log line, and an answer whatever goes wrong."""

from __future__ import annotations

import logging
import random
import re
import time

from opentelemetry import propagate, trace
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from state import telemetry
from state.api.dispatch import joined_headers
from state.api.rendering import problem_response
from taskstate.protocol.errors import StateError, detached

_METHODS = frozenset({"GET", "HEAD", "PUT", "POST", "PATCH", "DELETE"})
_ECHOED = {
    b"x-client-request-id": re.compile(rb"[A-Za-z0-9._-]{1,64}"),
    b"x-ms-client-request-id": re.compile(rb"[!-~]{1,1024}"),
}
"""The request ids that a response echoes, so that a client knows that the reply is to its request.

The second is Blob Storage's, for which the embedded backend's signed URLs stand in.
"""


class RequestTelemetry:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        # Spans are made only if tracing is set up, since even an unrecorded span costs a tenth of a read.
        self._tracing = not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._tracing:
            await self._serve(scope, receive, send)
            return
        # The Functions worker has already continued the caller's trace in a server span, so no second one is made.
        hosted = trace.get_current_span().get_span_context().is_valid
        parent = None if hosted else propagate.extract(joined_headers(scope))
        kind = trace.SpanKind.INTERNAL if hosted else trace.SpanKind.SERVER
        with telemetry.tracer.start_as_current_span("request", parent, kind) as span:
            operation, status, work = await self._serve(scope, receive, send)
            span.update_name(operation)
            span.set_attribute("http.response.status_code", status)
            span.set_attribute("taskstate.request_id", work.id)
            span.set_attribute("taskstate.request_units", work.request_units)
            if status >= 500:
                span.set_status(trace.StatusCode.ERROR)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> tuple[str, int, telemetry.Work]:
        work, began, status, code = telemetry.Work(f"{random.getrandbits(64):016x}"), time.perf_counter(), 0, None

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"].append((b"x-request-id", work.id.encode()))
                if b"cache-control" not in dict(message["headers"]):  # only the console's files set their own
                    message["headers"].append((b"cache-control", b"no-store"))
                for name, value in scope["headers"]:
                    if name in _ECHOED and _ECHOED[name].fullmatch(value):
                        message["headers"].append((name, value))
                if work.request_units:
                    message["headers"].append((b"x-request-charge", b"%.2f" % work.request_units))
            await send(message)

        reset = telemetry.current_work.set(work)
        try:
            try:
                await self._app(scope, receive, send_marked)
            except Exception as raised:
                error = _as_problem(raised, work)
                if status:  # part of a response has gone out, and only a cut connection can say that it is not whole
                    raise
                detached(raised)
                code = error.code
                await problem_response(error)(scope, receive, send_marked)
            # The operation is named by the route's pattern and never by the URL, whose query can hold a signature.
            method = scope["method"] if scope["method"] in _METHODS else "OTHER"
            operation = f"{method} {scope['route'].path if 'route' in scope else '(no route)'}"
            seconds = time.perf_counter() - began
            labels: dict[str, str | int] = {"operation": operation, "status": status}
            telemetry.request_duration.record(seconds, labels)
            if work.request_units:
                telemetry.request_units.record(work.request_units, {"operation": operation})
            if telemetry.logger.isEnabledFor(logging.INFO) and (status >= 400 or self._sampled()):
                cost = {"milliseconds": round(seconds * 1000, 1), "requestUnits": work.request_units}
                telemetry.log(logging.INFO, "request", cause=None, code=code, **labels, **cost)
            return operation, status, work
        finally:
            telemetry.current_work.reset(reset)

    def _sampled(self) -> bool:
        """Whether to log a successful request: always without tracing, and otherwise only if its trace is sampled.

        Logs are billed by size, so a line for every success could cost more than the storage.
        """
        return not self._tracing or trace.get_current_span().is_recording()


def _as_problem(raised: Exception, work: telemetry.Work) -> StateError:
    if not isinstance(raised, StateError):
        telemetry.log(logging.ERROR, "request_crashed", cause=raised)
        return StateError(f"The app failed unexpectedly. Its log has the cause, under the request id {work.id}.")
    if raised.status >= 500:
        telemetry.log(logging.ERROR, "request_failed", code=raised.code, reason=raised.detail)
    return raised
