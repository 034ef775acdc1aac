"""Decides what a reply means. Only a reply that the app or its storage gave to this very request is an answer.

A proxy, a stopped app or a login page can answer with any status, before or after the request took effect. Such a reply
says no more than a cut connection does.
"""

from __future__ import annotations

import time
from collections.abc import Container
from contextlib import suppress

import msgspec

from taskstate.client.errors import from_problem
from taskstate.client.http.transport import Request, Response
from taskstate.protocol import limits, views
from taskstate.protocol.errors import (
    Forbidden,
    InvalidRequest,
    NotFound,
    OutcomeUnknown,
    RouteNotFound,
    StateError,
    Throttled,
    TooLarge,
)

REQUEST_ID = "x-client-request-id"
"""The header that the app echoes."""
BLOB_REQUEST_ID = "x-ms-client-request-id"
"""The header that Blob Storage echoes."""

_BLOB_ERRORS: dict[int, type[StateError]] = {
    400: InvalidRequest,
    403: Forbidden,
    404: NotFound,
    413: TooLarge,
    429: Throttled,
}
_SMALLEST_PROXY_LIMIT = 64 * limits.KIB


class ForeignReply(OutcomeUnknown):
    """A reply that did not come from the app. The session never raises this class itself."""

    def __init__(self, detail: str, response: Response, *, misdirected: bool = False) -> None:
        super().__init__(detail, retry_after=_retry_after(response))
        self.reply_status = response.status
        self.misdirected = misdirected
        """Whether it was the reply to another request."""


def judge(request: Request, response: Response, accept: Container[int]) -> Response | StateError:
    """Returns the response if it is a success or has a status in `accept`, and otherwise the error that it means."""
    to_storage, sent_id = BLOB_REQUEST_ID in request.headers, request.headers[REQUEST_ID]
    echoed = response.headers.get(REQUEST_ID) or response.headers.get(BLOB_REQUEST_ID)
    if echoed not in (None, sent_id):
        return ForeignReply(f"{request.origin} sent the reply to another request.", response, misdirected=True)
    # Blob Storage puts an id of its own on every reply, and leaves the echo off some of its errors.
    if echoed is None and not (to_storage and "x-ms-request-id" in response.headers):
        return _foreign(request, response, "storage" if to_storage else "a taskstate app")
    if 200 <= response.status < 300 or response.status in accept:
        return response
    with suppress(msgspec.DecodeError):
        error = from_problem(msgspec.json.decode(response.content, type=views.Problem), _retry_after(response))
        if isinstance(error, RouteNotFound):
            return RouteNotFound(f"{error.detail} The client's URL is the app's address alone, with no /api after it.")
        return error
    if not to_storage:  # a proxy has put its own page in the place of the app's error
        return _foreign(request, response, "a taskstate app")
    kind = OutcomeUnknown if response.status >= 500 else _BLOB_ERRORS.get(response.status, StateError)
    return kind(f"{request.origin} answered {_status(response)}.", retry_after=_retry_after(response))


def _foreign(request: Request, response: Response, expected: str) -> StateError:
    detail = f"{request.origin} answered {_status(response)}, and that reply is not from {expected}."
    # A proxy refuses a large body by its length, before it passes any of it on.
    if response.status == 413 and len(request.content or b"") > _SMALLEST_PROXY_LIMIT:
        return TooLarge(detail)
    return ForeignReply(f"{detail} Check the URL, that the app is running, and any proxy in between.", response)


def _status(response: Response) -> str:
    from http.client import responses

    return f"{response.status} {response.headers.get('x-ms-error-code') or responses.get(response.status, '')}".strip()


def _retry_after(response: Response) -> float | None:
    from email.utils import parsedate_to_datetime

    text = response.headers.get("retry-after", "")
    if text.isdecimal():
        return int(text)
    with suppress(ValueError):
        return parsedate_to_datetime(text).timestamp() - time.time()
    return None
