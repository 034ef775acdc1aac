"""What attempts and locks share: a lease that is renewed in the background."""

from __future__ import annotations

import logging
import os
import socket
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from typing import Generic, TypeVar

from taskstate.client.errors import TaskFailed
from taskstate.client.http.session import Session
from taskstate.protocol.coordination import WORKER_LENGTH
from taskstate.protocol.errors import InvalidRequest, StateError

T = TypeVar("T")

RENEWALS_PER_LEASE = 3
RETRY_SECONDS = 1.0
ENTERED_TWICE = "This block has been entered already. Call the method again for each `with`."

logger = logging.getLogger("taskstate.client")


def this_worker() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"[-WORKER_LENGTH:]


def with_headers(session: Session, headers: dict[str, str]) -> Session:
    return replace(session, headers={**session.headers, **headers})


def impatient(session: Session, lease: float) -> Session:
    """A copy of the session that gives up early, so that a renewal which hangs leaves time for the next."""
    return replace(session, retries=0, timeout=min(session.timeout, max(lease / RENEWALS_PER_LEASE, 2)))


class LeasedBlock(ABC, Generic[T]):
    """A `with` block that holds a lease. However it is entered and left, nothing goes on renewing the lease."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._process: int | None = None
        """The process that entered the block, until the block has ended. A forked child leaves the lease alone."""
        self._hurried = False

    @abstractmethod
    async def _begin(self) -> T: ...

    @abstractmethod
    async def _end(self, session: Session, failure: BaseException | None) -> None:
        """Undoes however much of `_begin` has happened. If it is interrupted, it is called again."""

    def _leave(self) -> None:
        """Runs in the caller's own context, once `_end` has run."""

    async def __aenter__(self) -> T:
        if self._process is not None:
            raise InvalidRequest(ENTERED_TWICE)
        try:
            self._process = os.getpid()
            return await self._begin()
        except BaseException as failure:
            await self.abandon(failure)
            raise

    async def __aexit__(self, _kind: object, failure: BaseException | None, _traceback: object) -> None:
        if self._process != os.getpid():
            return
        session = self._session.briefly() if self._hurried else self._session
        # `_process` is cleared last, so that `abandon` finishes the work after an interrupt in `_end` or in `_leave`.
        try:
            try:
                await session.runtime.clean_up(self._end(session, failure))
            finally:
                self._leave()
        except (StateError, TaskFailed):
            self._process = None
            raise
        self._process = None

    async def abandon(self, failure: BaseException) -> None:
        """Ends a block whose entry or exit was interrupted. It gives up quickly, and raises no error of its own."""
        self._hurried = True
        with suppress(StateError, TaskFailed):
            await self.__aexit__(None, failure, None)
