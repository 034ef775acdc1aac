"""Turns the model's entries, tasks and errors into responses."""

from __future__ import annotations

import math
from collections.abc import Mapping
from datetime import datetime
from http import HTTPStatus

import msgspec
from msgspec import UNSET, Raw
from starlette.responses import Response

from state.config.stores import StoreConfig
from state.model.tasks.records import StoreProgress, TaskRecord
from state.model.times import to_datetime
from state.model.writes.operations import Found
from state.model.writes.rules import Actor
from taskstate.protocol import views
from taskstate.protocol.errors import StateError, Unauthorized
from taskstate.protocol.keys import Namespace, segments_of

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
    return views.Problem("about:blank", HTTPStatus(error.status).phrase, error.status, error.code, error.detail, index)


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


def task(namespace: Namespace, record: TaskRecord, stores: list[StoreConfig], now: int) -> views.TaskFields:
    """Returns a task's view. `stores` are the stores that the caller may know of."""
    assert namespace.task_id is not None
    cleanup = record.cleanup if record.closed else None
    finished_at = cleanup.finished_at if cleanup else None
    progress = cleanup.stores if cleanup else {}
    parts = {}
    for store in stores if cleanup else ():
        part = progress.get(store.name.lower(), StoreProgress())
        done = part.done or (finished_at is not None and store.name.lower() in progress)
        parts[store.name] = views.StoreCleanup(part.entries, part.blobs, done, part.error)
    errors = [f"{name}: {part.error}" for name, part in parts.items() if part.error]
    if not errors and record.cleanup is not None and any(part.error for part in record.cleanup.stores.values()):
        errors = ["The cleanup is failing in a store. See the app's log."]
    attempt = record.attempt
    reports_progress = attempt is not None and (attempt.fraction is not None or attempt.message is not None)
    return views.TaskFields(
        id=namespace.task_key,
        task_id=namespace.task_id,
        spelling=record.spelling or segments_of(namespace.task_id)[0],
        isolation_key=namespace.isolation,
        status=record.status,
        created=to_datetime(record.created),
        modified=to_datetime(record.modified),
        completed_at=_optional(record.completed_at),
        cleanup_state_after_seconds=record.cleanup_after,
        cleanup=views.Cleanup(
            status=record.cleanup_status,
            deadline=_optional(record.deadline),
            finished_at=_optional(finished_at),
            entries=sum(part.entries for part in parts.values()),
            blobs=sum(part.blobs for part in parts.values()),
            stores=parts,
        ),
        overdue=record.overdue(now),
        last_error=errors[0] if errors else record.refusal,
        last_activity=to_datetime(record.last_activity),
        attempt=attempt.number if attempt else None,
        worker=attempt.worker if attempt else None,
        progress=views.TaskProgress(attempt.fraction, attempt.message) if attempt and reports_progress else None,
        last_heartbeat=to_datetime(attempt.heartbeat) if attempt else None,
        lease_expires_at=_optional(record.lease_end),
        stale=record.stale(now),
        fail_stale_after_seconds=attempt.fail_stale_after if attempt else record.fail_stale_after,
        failure=record.failure,
        attempt_state=attempt.state if attempt else None,
    )


def _optional(instant: int | None) -> datetime | None:
    return None if instant is None else to_datetime(instant)
