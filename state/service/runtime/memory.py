"""Admits large bodies and values by a budget of bytes, so that many at once wait their turn instead of piling up.

A request takes room for its body first, and for the values that it loads later. They come from two pools, so that
requests which hold bodies can never keep each other from loading. A third pool is for reads from storage while they are
under way. Whoever holds some of that waits for no other room.
"""

from __future__ import annotations

import asyncio
from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass
from operator import itemgetter

from taskstate.protocol import limits
from taskstate.protocol.errors import Throttled

SMALL_BYTES = 128 * limits.KIB
"""A body, or a request's values, of up to this size is not counted against the budget."""
WAIT_SECONDS = 30

_MEDIUM_BYTES = limits.MIB
"""A request for up to this many bytes does not queue behind larger ones, and may overfill the pool by a quarter."""


@dataclass
class _Request:
    holder: object
    size: int
    caller: object
    granted: asyncio.Future[None]


class Pool:
    """A number of bytes that requests hold parts of, granted in order of arrival.

    The oldest holder may always have more, so the holders can never all be waiting for each other. Whatever the largest
    caller holds or waits for, the other callers can have `reserve` bytes between them, so its slow requests delay only
    its own.
    """

    def __init__(self, capacity: int, reserve: int = 0) -> None:
        self.used = 0
        self._capacity = capacity
        self._reserve = reserve
        self._held: dict[object, int] = {}
        self._callers: dict[object, object] = {}
        """The caller of each holder."""
        self._used_by: Counter[object] = Counter()
        self._queue: list[_Request] = []

    def try_hold(self, holder: object, size: int, caller: object = None) -> bool:
        """Increases what `holder` has to `size` if there is room now, and returns whether there was."""
        fits = self._fits(holder, size, caller)
        if fits:
            self._grow(holder, size, caller)
        return fits

    async def hold(self, holder: object, size: int, caller: object = None) -> None:
        if self.try_hold(holder, size, caller):
            return
        request = _Request(holder, size, caller, asyncio.get_running_loop().create_future())
        self._queue.append(request)
        try:
            await asyncio.wait([request.granted], timeout=WAIT_SECONDS)
        finally:
            if not request.granted.done():
                self._queue.remove(request)
                self._grant()
        if not request.granted.done():
            raise Throttled("The app is busy with other large requests, and nothing was written.", retry_after=1)

    def resize(self, holder: object, size: int, caller: object = None) -> None:
        """Sets what `holder` has to `size` even if there is no room, because those bytes are already in memory."""
        self._set(holder, size, caller)
        self._grant()

    def release(self, holder: object) -> None:
        if holder in self._held:
            self._set(holder, 0, self._callers[holder])
            del self._held[holder], self._callers[holder]
            self._grant()

    def _grow(self, holder: object, size: int, caller: object) -> None:
        self._set(holder, max(size, self._held.get(holder, 0)), caller)

    def _set(self, holder: object, size: int, caller: object) -> None:
        more = size - self._held.get(holder, 0)
        self._held[holder], self._callers[holder] = size, caller
        self.used += more
        self._used_by[caller] += more
        if not self._used_by[caller]:
            del self._used_by[caller]

    def _fits(self, holder: object, size: int, caller: object) -> bool:
        more = size - self._held.get(holder, 0)
        if more <= 0 or next(iter(self._held), holder) is holder:
            return True
        if size <= _MEDIUM_BYTES:
            fits = self.used + more <= self._capacity * 1.25
        else:
            fits = self.used + more <= self._capacity and (holder in self._held or not self._queue)
        return fits or self._fits_reserve(more, caller, may_pass=size <= _MEDIUM_BYTES or holder in self._held)

    def _fits_reserve(self, more: int, caller: object, *, may_pass: bool) -> bool:
        """`may_pass`: the request need not wait for those that are queued."""
        largest, most = max(self._used_by.items(), key=itemgetter(1), default=(caller, 0))
        if caller == largest or self.used - most + more > self._reserve:
            return False
        return may_pass or all(request.caller == largest for request in self._queue)

    def _grant(self) -> None:
        queue, self._queue = self._queue, []
        for request in queue:
            if self.try_hold(request.holder, request.size, request.caller):
                request.granted.set_result(None)
            else:
                self._queue.append(request)


class MemoryBudget:
    def __init__(self, body_limit: int) -> None:
        self.response_limit = limit = limits.response_limit(body_limit)
        self.bodies = Pool(3 * limit, reserve=limit)
        self.values = Pool(2 * limit, reserve=limit)
        self.reads = Pool(16 * limit)


class NoRoom(Exception):
    """A read has met more values than there is room for. It should drop them, wait for room, and begin again."""


class Share:
    """What one request holds of the budget, until `release`."""

    __slots__ = ("_budget", "_loaded", "_reading", "caller", "may_restart")

    def __init__(self, budget: MemoryBudget) -> None:
        self.caller: object = None
        """Whom the request's bytes are counted against."""
        self.may_restart = False
        """Whether the request only reads, so that `NoRoom` may interrupt it."""
        self._budget = budget
        self._loaded = 0
        self._reading = 0

    async def for_body(self, size: int) -> None:
        await self._budget.bodies.hold(self, size, self.caller)

    async def for_value(self, size: int) -> None:
        if self._add(size):
            await self._budget.values.hold(self, self._loaded, self.caller)

    async def begin_read(self, read: object, size: int) -> None:
        self._reading += size
        if self._reading > SMALL_BYTES:
            await self._budget.reads.hold(read, size, self.caller)

    def end_read(self, read: object, size: int) -> None:
        self._reading -= size
        self._budget.reads.release(read)

    def count_inline_value(self, size: int) -> None:
        if self.may_restart and self._add(size) and not self._budget.values.try_hold(self, self._loaded, self.caller):
            raise NoRoom

    async def for_restart(self) -> None:
        """Drops the request's values after `NoRoom`, and waits for room for a whole response."""
        self.may_restart = False
        self.release_values()
        await self._budget.values.hold(self, self._budget.response_limit, self.caller)

    def keep_only_response(self, size: int) -> None:
        self._budget.bodies.release(self)
        self._budget.values.resize(self, size, self.caller)

    def release_values(self) -> None:
        self._loaded = 0
        self._budget.values.release(self)

    def release(self) -> None:
        self._budget.bodies.release(self)
        self._budget.values.release(self)

    def _add(self, size: int) -> bool:
        """Adds to the bytes that the request has loaded, and returns whether the total is large enough to count."""
        # No request keeps more than a response's worth: past that, it has dropped what it loaded earlier.
        self._loaded = min(self._loaded + size, self._budget.response_limit)
        return self._loaded > SMALL_BYTES


current_share: ContextVar[Share | None] = ContextVar("memory share", default=None)


async def make_room(size: int) -> None:
    """Waits for room in the budget before the current request loads `size` bytes. Raises `Throttled`."""
    if (share := current_share.get()) is not None:
        await share.for_value(size)


def count_inline_value(size: int) -> None:
    """Counts a value that came with its row, so that no room could be made for it beforehand. Raises `NoRoom`."""
    if (share := current_share.get()) is not None:
        share.count_inline_value(size)


class RoomToRead:
    """Holds room for `size` bytes from storage, for the length of an `async with` block. Raises `Throttled`."""

    __slots__ = ("_share", "_size")

    def __init__(self, size: int) -> None:
        self._share = current_share.get()
        self._size = size

    @classmethod
    def rows(cls, count: int) -> RoomToRead:
        """Room for rows with their values. Their size is not known beforehand, so each counts as the largest."""
        return cls(count * limits.INLINE_VALUE_BYTES)

    async def __aenter__(self) -> None:
        if self._share is not None:
            try:
                await self._share.begin_read(self, self._size)
            except BaseException:
                self._share.end_read(self, self._size)
                raise

    async def __aexit__(self, *_: object) -> None:
        if self._share is not None:
            self._share.end_read(self, self._size)
