"""The requests that a task remembers, so that a late repeat of one does not undo what came after it."""

from __future__ import annotations

import hashlib

from msgspec.structs import replace

from state.model import times
from state.model.tasks.records import RecentRequest, TaskRecord

REMEMBERED_REQUESTS = 16
REMEMBERED_COMPLETIONS = 100
"""The lasting requests are counted apart, so that a busy retry's own reports cannot push them out."""


def first_send(task: TaskRecord, request_id: str, sender: int, now: int) -> RecentRequest | None:
    """Returns what the task remembers of the request, if it is a repeat. `sender` is its attempt, or 0 for none."""
    digest = _digest(request_id, sender)
    digests = (digest, _digest(_fingerprint(request_id), sender))
    if found := next((request for request in _unexpired(task, now) if request.digest in digests), None):
        return found
    # A record of format 2 lists no requests.
    compared = request_id if task.requests else _fingerprint(request_id)
    is_latest = task.request_id is not None and task.request_id.endswith(compared)
    return RecentRequest(digest, task.modified, task.view.attempt_number) if is_latest else None


def with_latest_listed(task: TaskRecord) -> TaskRecord:
    """Lists the completion that a record of format 2 remembers only as its latest request, so that it is not lost."""
    if task.requests or task.request_id is None or not task.status.completed:
        return task
    latest = RecentRequest(
        _digest(_fingerprint(task.request_id), 0), task.modified, task.view.attempt_number, lasting=True
    )
    return replace(task, requests=(latest,))


def remembering(task: TaskRecord, request_id: str | None, sender: int, now: int) -> TaskRecord:
    """Returns the task with the request as its latest. `request_id` is None for one without an Idempotency-Key."""
    requests = _unexpired(task, now)
    if request_id is not None:
        lasting = task.status.completed and not sender
        requests.append(RecentRequest(_digest(request_id, sender), now, task.view.attempt_number, lasting))
    latest = [request for request in requests if request.lasting][-REMEMBERED_COMPLETIONS:]
    latest += [request for request in requests if not request.lasting][-REMEMBERED_REQUESTS:]
    return replace(task, request_id=request_id, requests=tuple(request for request in requests if request in latest))


def _unexpired(task: TaskRecord, now: int) -> list[RecentRequest]:
    return [
        request
        for request in task.requests
        if now < request.at + (times.RECEIPT_RETENTION if request.lasting else times.RESEND_RETENTION)
    ]


def _fingerprint(request_id: str) -> str:
    """The part of a request's id that covers its key's text and its body.

    Only this can be compared with an id of format 2, which began with a hash of a minted token's whole name.
    """
    return request_id[-32:]


def _digest(request_id: str, sender: int) -> str:
    # The attempt counts, because a later attempt's report is a new one even under an earlier attempt's key.
    return hashlib.sha256(f"{request_id} {sender}".encode()).hexdigest()[:20]
