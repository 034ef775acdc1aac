"""The two ways to wait. All of the client's logic is written once, as coroutines over a `Runtime`.

Under the blocking runtime none of them ever suspends, so `run_now` can run one to its end with no event loop.
"""

from __future__ import annotations

import contextvars
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, Generic, Protocol, TypeVar

from taskstate.client.http.transport import Request, Response
from taskstate.client.runtime import lazy_asyncio as asyncio
from taskstate.client.runtime.background import Repeater, Step, TaskRepeater, ThreadRepeater, in_event_loop

T = TypeVar("T")

PARALLEL = 4

_CLEANUP_SECONDS = 2
"""How long a cancellation waits for a cleanup, which then goes on in the background."""
_cleanups: set[asyncio.Task[Any]] = set()
"""An event loop holds its tasks only weakly."""


class Job(Protocol[T]):  # type: ignore[misc]  # invariant is enough
    async def result(self) -> T: ...

    async def abandon(self) -> None: ...


class Runtime(Protocol):
    async def send(self, request: Request) -> Response:
        """Raises `NoAnswer`."""

    async def sleep(self, seconds: float) -> None: ...

    async def offload(self, blocking: Callable[[], T]) -> T: ...

    def start(self, work: Coroutine[Any, Any, T]) -> Job[T]: ...

    def repeater(self, step: Step) -> Repeater: ...

    def lock(self) -> AbstractAsyncContextManager[None]:
        """A lock that may be held across an `await`."""

    async def clean_up(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs `work` to its end, even if the caller is cancelled meanwhile."""

    async def close(self) -> None:
        """Closes the connections. A later request opens new ones."""


class Window(Generic[T]):
    """Keeps a few jobs going, and hands their results to `deliver` in order. That bounds a transfer's memory."""

    def __init__(self, runtime: Runtime, deliver: Callable[[T], Awaitable[None]]) -> None:
        self._runtime = runtime
        self._deliver = deliver
        self._jobs: deque[Job[T]] = deque()

    async def add(self, work: Coroutine[Any, Any, T]) -> None:
        self._jobs.append(self._runtime.start(work))
        if len(self._jobs) >= PARALLEL:
            await self._deliver(await self._jobs.popleft().result())

    async def drain(self) -> None:
        while self._jobs:
            await self._deliver(await self._jobs.popleft().result())

    async def abandon(self) -> None:
        while self._jobs:
            await self._jobs.popleft().abandon()

    async def __aenter__(self) -> Window[T]:
        return self

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if failure is None:
                await self.drain()
        finally:
            await self.abandon()


NOT_BLOCKING = "StateClient was given something asynchronous. Use AsyncStateClient."


def run_now(work: Awaitable[T]) -> T:
    """Runs a coroutine that never suspends, such as one that awaits only a client from `as_coroutines`."""
    try:
        work.__await__().send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    raise TypeError(NOT_BLOCKING)


class BlockingRuntime:
    def __init__(self) -> None:
        from taskstate.client.http.urllib3_transport import Urllib3Transport

        self._transport = Urllib3Transport()

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockingRuntime, ()

    async def send(self, request: Request) -> Response:
        return self._transport.send(request)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251 - blocking is this runtime's purpose

    async def offload(self, blocking: Callable[[], T]) -> T:
        return blocking()

    def start(self, work: Coroutine[Any, Any, T]) -> Job[T]:
        try:
            return _Thread(work)
        except RuntimeError:  # Python starts no thread once the main one has ended
            return _Deferred(work)

    def repeater(self, step: Step) -> Repeater:
        return ThreadRepeater(lambda: run_now(step()))

    def lock(self) -> AbstractAsyncContextManager[None]:
        return _ThreadLock()

    async def clean_up(self, work: Coroutine[Any, Any, T]) -> T:
        return await work

    async def close(self) -> None:
        self._transport.close()


class AsyncRuntime:
    def __init__(self) -> None:
        from taskstate.client.http.aiohttp_transport import AiohttpTransport

        self._transport = AiohttpTransport()

    def __reduce__(self) -> tuple[Any, ...]:
        return AsyncRuntime, ()

    async def send(self, request: Request) -> Response:
        return await self._transport.send(request)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def offload(self, blocking: Callable[[], T]) -> T:
        return await asyncio.to_thread(blocking)

    def start(self, work: Coroutine[Any, Any, T]) -> Job[T]:
        return _Task(work)

    def repeater(self, step: Step) -> Repeater:
        if not in_event_loop():  # a computation on a thread is asking whether it has been canceled
            return ThreadRepeater(lambda: asyncio.run(step()))
        return TaskRepeater(step)

    def lock(self) -> AbstractAsyncContextManager[None]:
        return asyncio.Lock()

    async def clean_up(self, work: Coroutine[Any, Any, T]) -> T:
        task = asyncio.create_task(work)
        _cleanups.add(task)
        task.add_done_callback(_forget)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            # The event loop may end right after this. Under anyio, every further await is cancelled too.
            give_up_at = time.monotonic() + _CLEANUP_SECONDS
            while not task.done() and (left := give_up_at - time.monotonic()) > 0:
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([task], timeout=left)
            raise

    async def close(self) -> None:
        await self._transport.close()


def _forget(cleanup: asyncio.Task[Any]) -> None:
    _cleanups.discard(cleanup)
    if not cleanup.cancelled():
        cleanup.exception()  # or asyncio would log it where the caller has left


class _ThreadLock:
    def __init__(self) -> None:
        self._lock = threading.Lock()

    async def __aenter__(self) -> None:
        self._lock.acquire()

    async def __aexit__(self, *_: object) -> None:
        self._lock.release()


class _Thread(Generic[T]):
    def __init__(self, work: Coroutine[Any, Any, T]) -> None:
        thread = ThreadPoolExecutor(1)  # one for each job, so that nothing is left running across a fork
        self._future = thread.submit(contextvars.copy_context().run, run_now, work)
        thread.shutdown(wait=False)

    async def result(self) -> T:
        return self._future.result()

    async def abandon(self) -> None:
        """A thread cannot be stopped, and its request ends by itself."""


class _Deferred(Generic[T]):
    def __init__(self, work: Coroutine[Any, Any, T]) -> None:
        self._work = work

    async def result(self) -> T:
        return await self._work

    async def abandon(self) -> None:
        self._work.close()


class _Task(Generic[T]):
    def __init__(self, work: Coroutine[Any, Any, T]) -> None:
        self._task = asyncio.create_task(work)

    async def result(self) -> T:
        return await self._task

    async def abandon(self) -> None:
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)
