"""What export and import share: their clients, their totals, and a few requests in flight at once."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, TypeVar

from msgspec import Struct

from taskstate import StateClient
from taskstate.protocol import limits, views
from taskstate.protocol.errors import StateError, quoted
from taskstate.protocol.keys import ANY_ISOLATION, NO_ISOLATION

T = TypeVar("T")

SMALL_FILE = 2 * limits.MIB
"""Files up to this size move several at a time, through memory. A larger one is streamed, in parallel ranges."""

_WIDTH = 16
_BYTES_IN_FLIGHT = 32 * limits.MIB

ClientFor = Callable[[str | None], StateClient]
"""A client that may use the store of this name. With None, one for the tasks."""


class Totals(Struct, rename="camel"):
    tasks: int = 0
    entries: int = 0
    bytes: int = 0


Progress = Callable[[str, Totals, Totals | None], object]
"""A function that is called with a step's name, its totals so far, and its expected totals if they are known."""


def tenant_header(isolation_key: str | None, reach: views.Reach) -> str | None:
    """The isolation key to send. A token that may pick any tenant has to say when it means none."""
    return NO_ISOLATION if isolation_key is None and reach.isolation_key == ANY_ISOLATION else isolation_key


def about(error: StateError, store: str, isolation_key: str | None, task_id: str | None, state_id: str) -> StateError:
    """The error, saying which entry it is about."""
    owners = {"task": task_id, "tenant": isolation_key, "store": store}
    where = ", ".join(f"{kind} {quoted(name)}" for kind, name in owners.items() if name is not None)
    return type(error)(f"{quoted(state_id)} ({where}): {error.detail}")


class Pipeline:
    """Runs requests on threads, and hands their results to the calling thread in order."""

    def __init__(self, pool: ThreadPoolExecutor) -> None:
        self._pool = pool
        self._waiting: deque[tuple[Future[Any], Callable[[Any], object], int]] = deque()

    def add(self, request: Callable[[], T], then: Callable[[T], object], size: int = 0) -> None:
        """`size` is the memory that the request or its result takes."""
        self._waiting.append((self._pool.submit(request), then, size))
        while len(self._waiting) > 2 * _WIDTH or sum(held for _, _, held in self._waiting) > _BYTES_IN_FLIGHT:
            self._finish_one()

    def add_listing(self, listing: Iterator[T], then: Callable[[Iterator[T]], object]) -> None:
        """Requests a listing's first page on a thread. `then` reads any others, so a long one is never held whole."""
        self.add(lambda: chain(list(islice(listing, 1)), listing), then)

    def drain(self) -> None:
        while self._waiting:
            self._finish_one()

    def _finish_one(self) -> None:
        future, then, _ = self._waiting.popleft()
        then(future.result())


@contextmanager
def pipelined() -> Iterator[Pipeline]:
    pool = ThreadPoolExecutor(_WIDTH)
    try:
        pipeline = Pipeline(pool)
        yield pipeline
        pipeline.drain()
    finally:
        pool.shutdown(cancel_futures=True)
