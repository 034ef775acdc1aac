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
from taskstate.protocol.views import AttemptInfo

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

    def _announce_revoked(self, reason: str, *args: Any, **kwargs: Any) -> None:
        """A revocation ends the run, whether it stops this delivery's attempt or a retry that was waiting."""
        task = self._state_task()
        if task is not None and (task.status == "failed" or (task.attempts and self._is_own(task.attempts[-1]))):
            self._fail_for_good(task, "TaskRevokedError")
        super()._announce_revoked(reason, *args, **kwargs)

    def _end_if_superseded(self, cause: BaseException) -> bool:
        """Drops the lost delivery if a newer one has begun. Otherwise it fails the task, unless it is to come again."""
        if (task := self._state_task()) is None or not any(map(self._is_own, task.attempts)):
            return False
        if self._is_own(task.attempts[-1]):
            if not self._may_come_again(cause):
                self._fail_for_good(task, type(cause).__name__)
            return False
        logger.info("A delivery of %s[%s] was lost and ignored, since a newer one has begun.", self.name, self.id)
        state.task_ready(self)
        self.acknowledge()
        return True

    def _state_task(self) -> TaskInfo | None:
        try:
            task: TaskInfo = self.task.state_client.get_task(self.task.state_task_id(self.id))
        except StateError as error:
            if not isinstance(error, NotFound):
                logger.warning("The attempts of the task %s could not be read: %s", self.id, error)
            return None
        return task

    def _is_own(self, attempt: AttemptInfo) -> bool:
        return f"delivery={self.request_dict[_DELIVERY]}" in (attempt.worker or "").split()

    def _fail_for_good(self, task: TaskInfo, failure: str) -> None:
        with suppress(StateError):  # the task has ended in another way, or it fails as stale
            self.task.state_client.complete_task(task, "failed", failure=failure, retry=False, attempt=task.attempt)

    def _may_come_again(self, cause: BaseException) -> bool:
        task = self.task
        if state.should_terminate:  # a cold shutdown leaves the message to its queue
            return True
        if isinstance(cause, TimeLimitExceeded):
            return bool(task.acks_late and not task.acks_on_timeout)
        if task.retry_on_worker_lost:
            return bool(task.max_retries is None or self.request_dict.get("retries", 0) < task.max_retries)
        return bool(task.acks_late and task.reject_on_worker_lost)
