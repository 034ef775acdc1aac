"""Turns the model's entries and errors into responses."""

from __future__ import annotations

import math
from collections.abc import Mapping
from http import HTTPStatus

import msgspec
from msgspec import UNSET, Raw
from starlette.responses import Response

from state.config.stores import StoreConfig
from state.model.times import to_datetime
from state.model.writes.operations import Found
from state.model.writes.rules import Actor
from taskstate.protocol import views
from taskstate.protocol.errors import StateError, Superseded, Unauthorized
from taskstate.protocol.keys import segments_of

_encode = msgspec.json.Encoder().encode


class _JsonResponse(Response):
    """A JSON response that skips Starlette's general constructor, which is slow enough to show in every read."""

    background = None

    def __init__(self, body: bytes, status: int) -> None:
        self.body, self.status_code = body, status
        self.raw_headers = [(b"content-length", b"%d" % len(body)), (b"content-type", b"application/json")]


def json_response(view: views.View, status: int = 200, etag: str | None = None) -> Response:
    response = _JsonResponse(_encode(view), status)
    if etag is not None:
        response.raw_headers.append((b"etag", f'"{etag}"'.encode()))
    return response


def problem_response(error: StateError, headers: Mapping[str, str] | None = None) -> Response:
    headers = dict(headers or {})
    if error.retry_after is not None or error.status in (429, 503):
        headers["retry-after"] = str(math.ceil(error.retry_after or 5))
    if isinstance(error, Unauthorized):
        headers["www-authenticate"] = "Bearer"
    return Response(_encode(problem(error)), error.status, headers, "application/problem+json")


def problem(error: StateError) -> views.Problem:
    index = UNSET if error.operation_index is None else error.operation_index
    view = views.Problem("about:blank", HTTPStatus(error.status).phrase, error.status, error.code, error.detail, index)
    if isinstance(error, Superseded) and error.newer_attempt is not None:
        view.newer_attempt = error.newer_attempt
    return view


def entry(found: Found, store: StoreConfig, actor: Actor) -> views.EntryInfo:
    """Returns an entry's view. Every entry in every response is made here, so no route can forget to redact one."""
    key, stored, expires_at = found.key, found.entry, found.expires_at
    view = views.EntryInfo(
        key.full,
        key.state_id,
        segments_of(stored.spelling or key.state_id),
        key.namespace.task_id,
        key.namespace.isolation,
        key.group(store.partition_depth),
        store.name,
        stored.etag,
        to_datetime(stored.created),
        stored.created_by,
        to_datetime(stored.modified),
        stored.modified_by,
        stored.ttl,
        None if expires_at is None else to_datetime(expires_at),
        stored.tags,
        stored.sensitive,
        stored.keep_after_task,
        stored.is_file,
        stored.content_type or "application/json",
        views.StateReference(store.name, key.full),
    )
    if stored.expires_at is not None and stored.expires_at != expires_at:
        view.ttl_expires_at = to_datetime(stored.expires_at)
    if stored.ttl_is_task_default:
        view.ttl_is_task_default = True
    if (blob := stored.blob) is not None:
        view.blob_missing, view.blob_damaged = blob.missing or UNSET, blob.damaged or UNSET
    if not actor.may_read(stored):
        view.redacted = True
        return view
    view.size = stored.size
    view.sha256 = blob.sha256 if blob is not None and stored.is_file else None
    if blob is not None and blob.written_size is not None:
        view.written_size = blob.written_size
    if found.value is not None:
        view.value = Raw(found.value)
    elif found.value_url is not None and blob is not None:
        view.value_url, view.value_sha256 = found.value_url, blob.sha256 or UNSET
    return view
