"""Which delivery an attempt is, and what the worker's main process does when it has lost one."""

from __future__ import annotations

import logging
import os
import secrets
import socket
from contextlib import suppress
from typing import Any

from celery.exceptions import Terminated, TimeLimitExceeded
from celery.worker import state
from celery.worker.request import Request

from taskstate import NotFound, StateError, TaskInfo
from taskstate.protocol.coordination import WORKER_LENGTH

RUN = "taskstate_run"
"""The header that tells one sending of a task id from another. Redeliveries and retries keep it."""
_DELIVERY = "taskstate_delivery"
"""The field of a request that tells one delivery from another. The worker's main process sets it."""

logger = logging.getLogger("taskstate.celery")


def new_mark() -> str:
    return secrets.token_hex(6)


def worker_label(request: Any) -> str:
    """An attempt's `worker`. It names the run and the delivery too, so that recording them takes no request."""
    marks = [f"{name}={mark}" for name, mark in (("run", _run(request)), ("delivery", request.get(_DELIVERY))) if mark]
    return " ".join([f"{socket.gethostname()}:{os.getpid()}", *marks])[-WORKER_LENGTH:]


def continues(request: Any, task: TaskInfo) -> bool:
    """Whether the request belongs to the same run as the task's last attempt."""
    if request.retries or request.replaced_task_nesting:
        return True
    if run := _run(request):
        return f"run={run}" in (task.worker or "").split()
    return bool((request.delivery_info or {}).get("redelivered"))  # `send_task` sets no header


def _run(request: Any) -> str | None:
    return (request.headers or {}).get(RUN)


class Delivery(Request):
    """Celery records a failure for a delivery whose process was killed, even if a newer delivery has the task."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.request_dict[_DELIVERY] = new_mark()

    def on_timeout(self, soft: bool, timeout: float) -> None:
        if soft or not self._end_if_superseded(TimeLimitExceeded(timeout)):
            super().on_timeout(soft, timeout)

    def on_failure(self, exc_info: Any, send_failed_event: bool = True, return_ok: bool = False) -> None:
        error = getattr(exc_info.exception, "exc", exc_info.exception)  # billiard may have wrapped it
        was_stopped = isinstance(error, Terminated) or self._already_cancelled or self._already_revoked
        if return_ok or was_stopped or not self._end_if_superseded(error):
            super().on_failure(exc_info, send_failed_event, return_ok)

    def _end_if_superseded(self, cause: BaseException) -> bool:
        """Drops the lost delivery if a newer one has begun. Otherwise it fails the task, unless it is to come again."""
        client, task_id = self.task.state_client, self.task.state_task_id(self.id)
        try:
            attempts = client.get_task(task_id).attempts
        except StateError as error:
            if not isinstance(error, NotFound):
                logger.warning("It is not known whether a newer delivery has the task %s: %s", self.id, error)
            return False
        mark = f"delivery={self.request_dict[_DELIVERY]}"
        own = next((attempt for attempt in attempts if mark in (attempt.worker or "").split()), None)
        if own is not None and own is not attempts[-1]:
            logger.info("A delivery of %s[%s] was lost and ignored, since a newer one has begun.", self.name, self.id)
            state.task_ready(self)
            self.acknowledge()
            return True
        if own is not None and not self._may_come_again(cause):
            failure = type(cause).__name__
            with suppress(StateError):  # the task has ended in another way, or it fails as stale
                client.complete_task(task_id, "failed", failure=failure, retry=False, attempt=own.attempt)
        return False

    def _may_come_again(self, cause: BaseException) -> bool:
        task = self.task
        if state.should_terminate:  # a cold shutdown leaves the message to its queue
            return True
        if isinstance(cause, TimeLimitExceeded):
            return bool(task.acks_late and not task.acks_on_timeout)
        return bool(task.retry_on_worker_lost or (task.acks_late and task.reject_on_worker_lost))
