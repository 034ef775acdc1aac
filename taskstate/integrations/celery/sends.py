"""Runs each task of a chord's body once, though the body may be sent more than once.

A sender may die between a message and any record of it, so the timer sends the whole body again. Each message says
which send it belongs to, and the worker that receives it claims its task id, which is frozen, for that send. It drops a
message whose id another has claimed. A redelivery or a retry belongs to the same send, so it runs.

    celery::<chord's key>::claim-<digest>    the send that runs one task of the body
    celery::<chord's key>::resent-<run>      is there if the body may have been sent twice
    celery::<chord's key>::resent-as         for a chord inside such a body, the id that the first send gave it

The claims go with the chord, unless its body may have been sent twice. Then they all stay while a copy may be queued.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from celery import signals
from celery.worker import state

from taskstate import CrossPartition, PreconditionFailed, Store
from taskstate.integrations.celery.deliveries import logger, new_mark
from taskstate.integrations.celery.lifetimes import QUEUED_SECONDS
from taskstate.integrations.common import digest
from taskstate.protocol.errors import OUTAGES

UNLOCK = "celery.chord_unlock"
LEFT = "left"
ALIAS = "resent-as"

_HEADER = "taskstate_send"
_CLAIM = "claim-"
_RESENT = "resent-"

current_send: ContextVar[Send | None] = ContextVar("send", default=None)


class Send:
    """One sending of a body. `run` tells its chord from others that had the same id."""

    def __init__(self, store: Store, chord_id: str, run: str, send_id: str) -> None:
        self._store = store
        self._chord_id, self._run, self._id = chord_id, run, send_id
        self.header = f"{run} {send_id} {chord_id}"
        self._left, self._resent = f"{chord_id}::{LEFT}", f"{chord_id}::{_RESENT}{run}"

    def keep_claims(self) -> bool:
        """Comes before a send that may not be the only one. Returns whether it came before the chord's end too."""
        self._store.save(self._resent, True, ttl=QUEUED_SECONDS, create_only=False)
        return self._store.find(self._left, consistency="strong") is not None

    @contextmanager
    def marking(self) -> Iterator[None]:
        token = current_send.set(self)
        try:
            yield
        finally:
            current_send.reset(token)

    def admits(self, task_id: str) -> bool:
        """As a rule the only sender has ended the chord by now, which one request shows."""
        listed = self._store.list(f"{self._chord_id}::", start=self._left, consistency="strong")
        is_in_doubt = any(entry.segments[-1] in (LEFT, f"{_RESENT}{self._run}") for entry in listed)
        return not is_in_doubt or self.claim(task_id, self._id) == self._id

    def is_claimed(self, key: str) -> bool:
        return self._store.find(self._claim_id(key), consistency="strong") is not None

    def claim(self, key: str, value: str = "") -> str:
        """Returns the value of the first claim that any send has made to the key."""
        claim_id = self._claim_id(key)
        try:
            with suppress(CrossPartition):  # the store has a `partitionDepth`
                under_way = self._store.transaction().check(self._left)
                under_way.save(claim_id, value, ttl=QUEUED_SECONDS, create_only=True).commit()
                return value
        except PreconditionFailed as refusal:
            if refusal.operation_index == 0 and not self._store.find(self._resent, consistency="strong"):
                return value  # the chord has ended, and this was its only send
        with suppress(PreconditionFailed):
            self._store.save(claim_id, value, ttl=QUEUED_SECONDS, create_only=True)
        claimed = self._store.find(claim_id, consistency="strong")
        return value if claimed is None else str(claimed.value)

    def _claim_id(self, key: str) -> str:
        return f"{self._chord_id}::{_CLAIM}{digest(f'{self._run} {key}')}"


def outlasting(names: Collection[str]) -> set[str]:
    """Those of a chord's entries that stay after its end."""
    is_resent = any(name.startswith(_RESENT) for name in names)
    return {name for name in names if is_resent and name.startswith((_CLAIM, _RESENT))}


def _mark(sender: str, headers: dict[str, Any], **_: Any) -> None:
    if (send := current_send.get()) and sender != UNLOCK:
        headers[_HEADER] = send.header


def _drop_if_copy(request: Any, **_: Any) -> None:
    if not (header := request.request_dict.get(_HEADER)) or not hasattr(backend := request.task.app.backend, "store"):
        return
    run, send_id, chord_id = header.split(" ", 2)
    try:
        if Send(backend.store, chord_id, run, send_id).admits(request.id):
            return
    except OUTAGES as error:
        logger.warning("%s[%s] goes back to its queue, since it may be a copy: %s", request.name, request.id, error)
        request.reject(requeue=True)
    else:
        logger.info("%s[%s] was sent twice by its chord, and this copy is dropped.", request.name, request.id)
        request.acknowledge()
    _skip(request)


def _skip(request: Any) -> None:
    """A signal cannot stop a request, but a worker skips one that says it is revoked. This one records no result."""

    def revoked() -> bool:
        state.task_ready(request)
        request.send_event("task-revoked", terminated=False, signum=None, expired=False)
        return True

    request.id = new_mark()  # the worker files requests by id, and may be running the other copy
    request.revoked = revoked


signals.before_task_publish.connect(_mark)
signals.task_received.connect(_drop_if_copy)
