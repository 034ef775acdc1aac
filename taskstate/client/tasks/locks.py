"""Locks on a task or a store, which renew themselves and guard the writes made through them."""

from __future__ import annotations

import math
import os
import secrets
import time
from collections.abc import AsyncIterator
from dataclasses import replace

from taskstate.client.arguments import Seconds, exact_seconds
from taskstate.client.entries.handle import EntryId, Handle, Place
from taskstate.client.entries.namespace import AsyncNamespace
from taskstate.client.http.retrying import jitter
from taskstate.client.http.session import Session
from taskstate.client.http.write_names import WriteName
from taskstate.client.ids import id_path
from taskstate.client.runtime.background import Repeater
from taskstate.client.runtime.stopwatch import Stopwatch
from taskstate.client.tasks.leases import (
    RENEWALS_PER_LEASE,
    RETRY_SECONDS,
    LeasedBlock,
    impatient,
    logger,
    this_worker,
    with_headers,
)
from taskstate.protocol import views
from taskstate.protocol.coordination import FENCE, HOSTED_WAIT_SECONDS, LOCK, LOCK_LEASE_SECONDS
from taskstate.protocol.errors import (
    InvalidRequest,
    LockHeld,
    LockLost,
    OutcomeUnknown,
    StateError,
    Superseded,
    TaskCanceled,
)

_LEASE_AFTER_WAIT_SECONDS = 5
"""A lock that is in demand may be granted after its caller has gone, so that grant lapses unless it is renewed."""


class LockTimeout(LockHeld, TimeoutError):
    """The lock was not acquired in time. The message says who holds it."""


class _Lease:
    def __init__(self, session: Session, path: str, holder: str, fence: int, seconds: float, age: Stopwatch) -> None:
        self.lost = False
        self.released = False
        self.renewed_by: int | None = os.getpid()
        self.acquisition = {"holder": holder, "fence": fence}
        self._session = session
        self._path = path
        self._seconds = seconds
        self._age = age
        """Runs from the sending of the last request that began or renewed the lease."""
        self._last_failure: Stopwatch | None = None

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"renewed_by": None}

    @property
    def over(self) -> bool:
        return self.lost or self.released or self._age.seconds >= self._seconds

    def notice(self, error: StateError) -> None:
        self.lost |= isinstance(error, LockLost | Superseded | TaskCanceled)
        if self._session.on_error is not None:
            self._session.on_error(error)

    async def renew_if_due(self) -> float | None:
        if self._due_in() == 0:
            began, session = Stopwatch(), replace(impatient(self._session, self._seconds), on_error=self.notice)
            try:
                body = self.acquisition | {"lease": self._seconds}
                await session.call("POST", f"{self._path}/renew", json=body, repeatable=True)
            except Exception as error:
                logger.info("A lock was not renewed: %s", error)
                self._last_failure = began
            else:
                self._age, self._last_failure = began, None
        return None if self.lost else self._due_in()

    def _due_in(self) -> float:
        pause = self._seconds / RENEWALS_PER_LEASE
        if self._last_failure is not None:
            return max(0.0, min(RETRY_SECONDS, pause) - self._last_failure.seconds)
        return max(0.0, pause - self._age.seconds)


class AsyncHeldLock(AsyncNamespace):
    """The state that the lock was taken on. A write through it commits only while the lock is still held."""

    def __init__(self, session: Session, place: Place, lock: views.Lock, lease: _Lease) -> None:
        guard = {LOCK: id_path(lock.name), FENCE: str(lock.fence)}
        super().__init__(replace(with_headers(session, guard), on_error=lease.notice), place)
        self.name = lock.name
        self.fence = lock.fence
        self._lease = lease

    @property
    def lost(self) -> bool:
        """Whether the lock is known to be gone, or could not be renewed in time.

        A forked or pickled handle cannot tell, and raises. Its writes are still guarded.
        """
        if not self._lease.lost and self._lease.renewed_by != os.getpid():
            raise InvalidRequest(
                "A forked or pickled lock does not see the renewals, so it cannot tell whether it is lost. "
                "Its writes still raise LockLost."
            )
        return self._lease.over


class LockBlock(LeasedBlock[AsyncHeldLock]):
    """Holds a lock from its entry to its exit."""

    def __init__(self, session: Session, place: Place, path: str, lease: float, timeout: float, worker: str) -> None:
        super().__init__(replace(session, attribution=None))  # a block that begins later does not own the lease
        self._for_writes = session
        self._place = place
        self._path = path
        self._seconds = lease
        self._timeout = timeout
        self._worker = worker
        self._holder = ""
        self._granted = False
        self._lease: _Lease | None = None
        self._renewals: Repeater | None = None

    async def _begin(self) -> AsyncHeldLock:
        self._holder, self._granted, self._lease = secrets.token_hex(16), False, None
        lock, age = await self._acquire()
        self._lease = _Lease(self._session, self._path, self._holder, lock.fence, self._seconds, age)
        self._renewals = self._session.runtime.repeater(self._lease.renew_if_due)
        self._renewals.start()
        return AsyncHeldLock(self._for_writes, self._place, lock, self._lease)

    async def _end(self, session: Session, failure: BaseException | None) -> None:
        """Raises `LockLost`, unless the block failed. After any other error, the lease runs out by itself."""
        if self._renewals is not None:
            await self._renewals.stop()
        lease, refused = self._lease, isinstance(failure, StateError) and not isinstance(failure, OutcomeUnknown)
        has_a_place = isinstance(failure, LockTimeout) and self._timeout > 0
        if refused and not (self._granted or has_a_place):
            return
        # A request that was cut short may have got the lock, or may yet. A release without a fence covers both.
        body = ({"holder": self._holder} if lease is None else lease.acquisition) | {"final": True}
        try:
            await session.unguarded().call("POST", f"{self._path}/release", json=body, repeatable=True)
        except LockLost:
            if lease is not None:
                lease.lost = True
            if failure is None:
                raise
        except StateError as error:
            logger.warning("A lock was not released, and stays until its lease ends: %s", error)
        finally:
            if lease is not None:
                lease.released = True

    async def _acquire(self) -> tuple[views.Lock, Stopwatch]:
        """Waits for the lock. Returns it with a stopwatch that was started before its lease began."""
        session, deadline, pause = self._session.within(self._timeout), time.monotonic() + self._timeout, 0.05
        asking = {"holder": self._holder, "lease": self._seconds, "worker": self._worker}
        asking["leaseAfterWait"], waiting = min(self._seconds, _LEASE_AFTER_WAIT_SECONDS), Stopwatch()

        async def ask(wait: float, **instead: object) -> tuple[views.Lock, Stopwatch]:
            sent, query = Stopwatch(), {"wait": wait}
            body = asking | {"waited": round(waiting.seconds, 3)} | instead
            lock = await session.fetch(
                views.Lock, "PUT", self._path, json=body, query=query, waits=wait, repeatable=True
            )
            self._granted = True
            return lock, sent

        async def take_up(fence: int) -> tuple[views.Lock, Stopwatch]:
            sent, body = Stopwatch(), {"holder": self._holder, "fence": fence, "lease": self._seconds}
            try:
                return await session.fetch(views.Lock, "POST", f"{self._path}/renew", json=body, repeatable=True), sent
            except LockLost:  # the way to the server may be too slow for a short lease
                return await ask(0, leaseAfterWait=None)

        while True:
            began = time.monotonic()
            wait = round(min(max(0.0, deadline - began), HOSTED_WAIT_SECONDS), 3)
            try:
                lock, age = await ask(wait)
                # A slow answer may have been a long wait, or have spent the lease on its way.
                is_whole = (lock.expires_at - lock.acquired).total_seconds() >= round(self._seconds, 3)
                enough = is_whole and age.seconds < self._seconds / RENEWALS_PER_LEASE
                return (lock, age) if enough else await take_up(lock.fence)
            except LockHeld as held:
                if (left := deadline - time.monotonic()) <= 0:
                    raise LockTimeout(held.detail) from None
            if time.monotonic() - began < wait:  # the server had no room for a waiter
                await session.runtime.sleep(min(left, jitter.uniform(pause / 2, pause)))
                pause = min(2 * pause, 1)


class AsyncLocks(Handle):
    def lock(
        self,
        name: EntryId,
        *,
        lease: Seconds = LOCK_LEASE_SECONDS,
        timeout: Seconds | None = None,
        worker: str | None = None,
    ) -> LockBlock:
        """Holds the lock for a `with` block. It waits for `timeout`, or for ever, and then raises `LockTimeout`.

        A block that lost its lock on the way ends in `LockLost`.

        `lease` is how long the lock outlasts a holder that has died, and `worker` names the holder for people to read.
        A `timeout` of 0 tries once. A task's lock guards that task's entries in the store, and a store's lock guards
        the partition of its name. Only writes through the handle that the block is given are guarded. That handle's
        `fence` grows with every acquisition. A lock is not reentrant.
        """
        longest_wait = math.inf if timeout is None else exact_seconds(timeout)
        return LockBlock(
            self._session, self._place, self._lock(name), exact_seconds(lease), longest_wait, worker or this_worker()
        )

    def locks(self) -> AsyncIterator[views.Lock]:
        """The locks that are held, by name."""
        return self._session.pages(views.LockPage, f"{self._path}/locks", {"limit": 1000})

    async def break_lock(self, name: EntryId, *, fence: int | None = None) -> bool:
        """Takes a lock from its holder, and returns whether it was held. With `fence`, only from that acquisition.

        It needs the scope tasks:write, and a token that is not bound to a task.
        """
        response = await self._session.call("DELETE", self._lock(name), query={"fence": fence}, write_name=WriteName())
        return response.headers.get("x-deleted") == "true"

    def _lock(self, name: EntryId) -> str:
        return f"{self._path}/locks/{id_path(self._id(name, 'lock name'))}"
