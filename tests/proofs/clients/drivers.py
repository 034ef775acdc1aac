"""Lets one coroutine drive either client, and interrupts it at a chosen point.

A driver counts the points at which its client can be interrupted. `arm(n)` picks the nth from now.
"""

import asyncio
import contextlib
import contextvars
import dis
import socket
import sys
import time
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import taskstate
from taskstate import AsyncStateClient, StateClient

_INTERRUPTED_FILES = (str(Path(taskstate.__file__).parent), contextlib.__file__)
_FUNCTION_START = bytes([dis.opmap["RESUME"], 0])

interrupts_may_warn = pytest.mark.filterwarnings(
    # An interrupt can come between the making of a coroutine or a connection and its use. Python then closes it.
    "ignore:coroutine .* was never awaited:RuntimeWarning",
    "ignore:unclosed <socket:ResourceWarning",
)


class Blocking:
    """Raises KeyboardInterrupt where CPython runs a signal's handler: as a function starts, and after a built-in one.

    The points are those in the client and in `contextlib`, and each send and receive on a socket.
    """

    client = StateClient
    points_in_a_call = 120

    def __init__(self):
        self.interrupted = False
        self._countdown = 0

    @staticmethod
    def run(work):
        """Nothing that a blocking driver awaits ever suspends."""
        try:
            work.send(None)
        except StopIteration as finished:
            return finished.value
        raise AssertionError("a blocking caller was suspended")

    @classmethod
    async def together(cls, works):
        with ThreadPoolExecutor(len(works)) as threads:
            return list(threads.map(cls.run, works))

    @classmethod
    async def elsewhere(cls, work):
        """Calls `work` as a pool does, with none of the caller's context."""
        await cls.together([work()])

    @staticmethod
    async def result(returned):
        return returned

    @staticmethod
    async def within(make_block, body):
        """The block is made in the `with` statement, as users do, so that no variable holds it."""
        with make_block() as handle:
            await body(handle)

    @staticmethod
    async def sleep(seconds):
        time.sleep(seconds)

    @staticmethod
    def tasks():
        return set()

    def arm(self, points):
        self._countdown = points
        sys.setprofile(self._count)

    async def interruptible(self, work):
        self.interrupted = False
        try:
            await work
        except KeyboardInterrupt:
            if not self.interrupted:
                raise
        else:
            assert not self.interrupted, "an interrupt was swallowed"
        finally:
            sys.setprofile(None)

    def _count(self, frame, event, function):
        code = frame.f_code
        ours = code.co_filename.startswith(_INTERRUPTED_FILES)
        if event == "call":
            is_point = ours and code.co_code[frame.f_lasti : frame.f_lasti + 2] == _FUNCTION_START
        else:
            is_point = event == "c_return" and (ours or _uses_the_network(function))
        self._countdown -= is_point
        if self._countdown == 0:
            self.interrupted = True
            raise KeyboardInterrupt  # which also ends the profiling


def _uses_the_network(function):
    return function.__name__ in ("sendall", "recv_into") and isinstance(function.__self__, socket.socket)


class Async:
    """Cancels the caller's task. Each wait has four points: its start, twice in a row, its middle, and its end."""

    client = AsyncStateClient
    points_in_a_call = 10

    def __init__(self):
        self.interrupted = False
        self._countdown = 0
        self._task = None

    run = staticmethod(asyncio.run)
    sleep = staticmethod(asyncio.sleep)
    tasks = staticmethod(asyncio.all_tasks)

    @staticmethod
    async def together(works):
        results = await asyncio.gather(*works, return_exceptions=True)
        for result in results:
            if isinstance(result, BaseException):
                raise result
        return results

    @staticmethod
    async def elsewhere(work):
        await asyncio.create_task(work(), context=contextvars.Context())

    @staticmethod
    async def result(returned):
        return await returned

    @staticmethod
    async def within(make_block, body):
        async with make_block() as handle:
            await body(handle)

    def arm(self, points):
        self._countdown = points

    async def interruptible(self, work):
        self.interrupted, self._task = False, asyncio.current_task()
        try:
            await self._stepped(work)
        except asyncio.CancelledError:
            if not self.interrupted:
                raise
        else:
            assert not self.interrupted, "an interrupt was swallowed"
        finally:
            while self._task.uncancel():
                pass
            self._countdown, self._task = 0, None

    @types.coroutine
    def _stepped(self, work):
        """Awaits the work, and sees each future that it waits for."""
        resume, given, loop = work.send, None, asyncio.get_running_loop()
        while True:
            try:
                future = resume(given)
            except StopIteration:
                return
            point, self._countdown, timer = self._countdown, max(0, self._countdown - 4), None
            if point in (1, 2):
                self._countdown = point - 1  # a second cancellation meets the cleanup after the first
                self._cancel()
            elif point == 3:
                timer = loop.call_later(0.001, self._cancel)
            elif point == 4 and future is not None:
                future.add_done_callback(self._cancel)  # which runs before the task wakes
            try:
                resume, given = work.send, (yield future)
            except BaseException as error:
                resume, given = work.throw, error
            if timer is not None:
                timer.cancel()

    def _cancel(self, *_):
        self.interrupted = True
        self._task.cancel()


DRIVERS = (Blocking, Async)
