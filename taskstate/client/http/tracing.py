"""Makes each request a span in the caller's trace, where the program uses OpenTelemetry."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from urllib.parse import urlsplit

from taskstate.client.http.credentials import API_PATH
from taskstate.client.http.transport import Request
from taskstate.protocol.errors import OUTAGES, StateError

_NAMED_BY_NEXT = {
    "stores": "{store}",
    "tasks": "{taskId}",
    "state": "{id}",
    "locks": "{id}",
    "references": "{fullKey}",
    "uploads": "{uploadId}",
    "tenants": "{isolationKey}",
}
"""The parts of a path that a name follows."""
_UNTRACED = nullcontext()


def span(request: Request, *, to_storage: bool) -> AbstractContextManager[None]:
    """Spans all the sends of one request. A program that has a trace has imported OpenTelemetry, so this never does."""
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None or (
        isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
        and not trace.get_current_span().get_span_context().is_valid
    ):
        return _UNTRACED
    return _span(request, to_storage)


@contextmanager
def _span(request: Request, to_storage: bool) -> Iterator[None]:
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    # The span gets the route's pattern and never the URL, which may hold a signature or a caller's ids.
    address = urlsplit(request.url)
    route = "(signed URL)" if to_storage else _route(address.path.rpartition(API_PATH)[2])
    attributes = {
        "http.request.method": request.method,
        "url.template": route,
        "server.address": address.hostname or "",
    }
    with trace.get_tracer("taskstate.client").start_as_current_span(
        f"taskstate {request.method} {route}",
        kind=trace.SpanKind.CLIENT,
        attributes=attributes,
        record_exception=False,
        set_status_on_exception=False,
    ) as current:
        TraceContextTextMapPropagator().inject(request.headers)
        try:
            yield
        except StateError as error:
            # A refusal, such as a failed condition or an absent entry, is an answer that programs ask for.
            current.set_attribute("taskstate.error.code", error.code)
            if error.status >= 500 or isinstance(error, OUTAGES):
                current.set_attribute("error.type", error.code)
                current.set_status(trace.StatusCode.ERROR)
            raise


def _route(path: str) -> str:
    parts = [""]
    for part in path.split("/")[1:]:
        parts.append(_NAMED_BY_NEXT.get(parts[-1], part))
    return "/".join(parts)
