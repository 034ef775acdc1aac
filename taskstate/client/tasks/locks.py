"""Locks on a task or a store, which renew themselves and guard the writes made through them."""

from __future__ import annotations

import math
import os
import random
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from taskstate.client.arguments import Seconds, exact_seconds
from taskstate.client.entries.handle import Handle
from taskstate.client.entries.namespace import AsyncNamespace
from taskstate.client.http.session import Session
from taskstate.client.ids import Id, id_path
from taskstate.client.runtime.background import Repeater
from taskstate.client.tasks.leases import (
    RENEWALS_PER_LEASE,
    RETRY_SECONDS,
    impatient,
    logger,
    this_worker,
    with_headers,
)
from taskstate.protocol import views
from taskstate.protocol.coordination import FENCE, LOCK, LOCK_LEASE_SECONDS
from taskstate.protocol.errors import (
    InvalidRequest,
    LockHeld,
    LockLost,
    OutcomeUnknown,
    StateError,
    Superseded,
    TaskCanceled,
)

_LONGEST_WAIT_SECONDS = 30


class LockTimeout(LockHeld, TimeoutError):
    """The lock was not acquired in time. The message says who holds it."""


class _Lease:
    def __init__(self, session: Session, path: str, holder: str, fence: int, seconds: float, began: float) -> None:
        self.lost = False
        self.ends = began + seconds
        self.renewed_by: int | None = os.getpid()
        self._session = session
        self._path = path
        self._acquisition = {"holder": holder, "fence": fence}
        self._seconds = seconds
        self._renew_at = began + seconds / RENEWALS_PER_LEASE

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"renewed_by": None}

    def notice(self, error: StateError) -> None:
        self.lost |= isinstance(error, LockLost | Superseded | TaskCanceled)
        if self._session.on_error is not None:
            self._session.on_error(error)

    async def renew_if_due(self) -> float | None:
        if (began := time.monotonic()) >= self._renew_at:
            session = replace(impatient(self._session, self._seconds), on_error=self.notice)
            try:
                body = self._acquisition | {"lease": self._seconds}
                await session.call("POST", f"{self._path}/renew", json=body, repeatable=True)
            except Exception as error:
                logger.info("A lock was not renewed: %s", error)
                self._renew_at = began + min(RETRY_SECONDS, self._seconds / RENEWALS_PER_LEASE)
            else:
                self.ends, self._renew_at = began + self._seconds, began + self._seconds / RENEWALS_PER_LEASE
        return None if self.lost else max(0.0, self._renew_at - time.monotonic())

    async def release(self, renewals: Repeater) -> None:
        """Raises `LockLost`. After any other failure the lease runs out by itself, and the work has been done."""
        await renewals.stop()
        try:
            await self._session.call("POST", f"{self._path}/release", json=self._acquisition, repeatable=True)
        except LockLost:
            self.lost = True
            raise
        except StateError as error:
            logger.warning("A lock was not released, and stays until its lease ends: %s", error)
        finally:
            self.ends = -math.inf


class AsyncHeldLock(AsyncNamespace):
    """The state that the lock was taken on. A write through it commits only while the lock is still held."""

    def __init__(self, session: Session, path: str, lock: views.Lock, lease: _Lease) -> None:
        guard = {LOCK: id_path(lock.name), FENCE: str(lock.fence)}
        super().__init__(replace(with_headers(session, guard), on_error=lease.notice), path)
        self.name = lock.name
        self.fence = lock.fence
        self._lease = lease

    @property
    def lost(self) -> bool:
        """Whether the lock is known to be gone, or could not be renewed in time."""
        if not self._lease.lost and self._lease.renewed_by != os.getpid():
            raise InvalidRequest(
                "A forked or pickled lock does not see the renewals, so it cannot tell whether it is lost. "
                "Its writes still raise LockLost."
            )
        return self._lease.lost or self._lease.ends <= time.monotonic()


class AsyncLocks(Handle):
    @asynccontextmanager
    async def lock(
        self,
        name: Id,
        *,
        lease: Seconds = LOCK_LEASE_SECONDS,
        timeout: Seconds | None = None,  # noqa: ASYNC109 - the blocking client has this method too
        worker: str | None = None,
    ) -> AsyncIterator[AsyncHeldLock]:
        """Holds the lock for the block. It waits for `timeout`, or for ever, and then raises `LockTimeout`.

        A block that lost its lock on the way ends in `LockLost`.
        """
        session, path, holder, seconds = self._session, self._lock(name), secrets.token_hex(16), exact_seconds(lease)
        body = {"holder": holder, "lease": seconds, "worker": worker or this_worker()}
        longest_wait = math.inf if timeout is None else exact_seconds(timeout)
        try:
            acquired, began = await _acquire(session, path, body, seconds, longest_wait)
        except BaseException as failure:
            if isinstance(failure, OutcomeUnknown) or not isinstance(failure, StateError):
                # The request may have got the lock, and no one would release it.
                release = impatient(session, 0).call("POST", f"{path}/release", json={"holder": holder})
                with suppress(StateError):
                    await session.runtime.clean_up(release)
            raise
        held = _Lease(session, path, holder, acquired.fence, seconds, began)
        renewals, process, failed = session.runtime.repeat(held.renew_if_due), os.getpid(), True
        try:
            yield AsyncHeldLock(session, self._path, acquired, held)
            failed = False
        finally:
            if os.getpid() == process:  # a forked child that leaves the block must leave the parent its lock
                try:
                    await session.runtime.clean_up(held.release(renewals))
                except LockLost:
                    if not failed:
                        raise

    def locks(self) -> AsyncIterator[views.Lock]:
        """The locks that are held, by name."""
        return self._session.pages(views.LockPage, f"{self._path}/locks", {"limit": 1000})

    async def break_lock(self, name: Id, *, fence: int | None = None) -> bool:
        """Takes a lock from its holder, and returns whether it was held. With `fence`, only from that acquisition."""
        response = await self._session.call(
            "DELETE", self._lock(name), query={"fence": fence}, repeatable=fence is not None
        )
        return response.headers.get("x-deleted") == "true"

    def _lock(self, name: Id) -> str:
        return f"{self._path}/locks/{id_path(name)}"


async def _acquire(
    session: Session, path: str, body: dict[str, object], lease: float, seconds: float
) -> tuple[views.Lock, float]:
    """Waits up to `seconds` for the lock. Returns the lock, and a moment at which its lease had not yet begun."""
    session, deadline, pause = session.within(seconds), time.monotonic() + seconds, 0.05

    async def ask(wait: float) -> tuple[views.Lock, float]:
        sent, query = time.monotonic(), {"wait": wait}
        return await session.fetch(views.Lock, "PUT", path, json=body, query=query, waits=wait, repeatable=True), sent

    while True:
        began = time.monotonic()
        wait = round(min(max(0.0, deadline - began), _LONGEST_WAIT_SECONDS), 3)
        try:
            acquired = await ask(wait)
            # A slow answer may have been a long wait, or have spent the lease on its way. Asking again renews it.
            return acquired if time.monotonic() - began < lease / RENEWALS_PER_LEASE else await ask(0)
        except LockHeld as held:
            if (left := deadline - time.monotonic()) <= 0:
                raise LockTimeout(held.detail) from None
        if time.monotonic() - began < wait:  # the server had no room for a waiter
            await session.runtime.sleep(min(left, random.uniform(pause / 2, pause)))
            pause = min(2 * pause, 1)
