"""Checks that the clients leave nothing behind: no lease that renews, and no thread, asyncio task or socket."""

import gc
import os
import stat
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress

from taskstate.client.runtime.background import THREAD_NAME

_RENEWAL = r"POST \S*/(heartbeat|renew) "
_RENEWALS_IN_FLIGHT = 3
"""How many renewals of one lease may still arrive after its block. One that goes on soon sends more."""
_HANG_SECONDS = 120


@contextmanager
def nothing_left():
    """The garbage collector is off meanwhile, since a program cannot count on it to end a lease or a connection."""
    threads, sockets = set(threading.enumerate()), _sockets()
    gc.disable()
    try:
        yield
        assert set(threading.enumerate()) <= threads, "a thread is left"
        assert _sockets() <= sockets, "a connection is left"
    finally:
        gc.enable()


class Background:
    """The clients' threads and asyncio tasks that start after this is made."""

    def __init__(self, driver, network):
        self._driver, self._network = driver, network
        self._before = self._now()

    async def require_it_ends(self):
        """A lease that is left shows by its renewals. The time limit is only there to end a hang."""
        first, deadline = len(self._network.requests), time.monotonic() + _HANG_SECONDS
        while left := self._now() - self._before:
            late = [request for request in self._network.requests[first:] if request.matches(_RENEWAL)]
            renewals = Counter((request.headers.get("x-attempt"), request.body) for request in late)
            assert max(renewals.values(), default=0) <= _RENEWALS_IN_FLIGHT, "a lease goes on renewing"
            assert time.monotonic() < deadline, f"this is left running: {left}"
            await self._driver.sleep(0.002)

    def _now(self):
        return self._driver.tasks() | {thread for thread in threading.enumerate() if thread.name == THREAD_NAME}


def _sockets():
    found = set()
    for name in os.listdir("/dev/fd"):
        with suppress(OSError):
            if stat.S_ISSOCK((status := os.fstat(int(name))).st_mode):
                found.add(status.st_ino)
    return found
