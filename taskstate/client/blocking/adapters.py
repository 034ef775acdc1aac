"""Iteration and `with` blocks over the asynchronous client's, with no event loop."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from taskstate.client.runtime.runtimes import run_now
from taskstate.client.tasks.leases import LeasedBlock

T = TypeVar("T")
W = TypeVar("W")


def iterated(items: AsyncIterator[T]) -> Iterator[T]:
    while True:
        try:
            yield run_now(anext(items))
        except StopAsyncIteration:
            return


@contextmanager
def entered(make_block: Callable[[], LeasedBlock[T]], wrap: Callable[[T], W]) -> Iterator[W]:
    """`async with` for a block that holds a lease.

    A KeyboardInterrupt can come between any two steps, so every step that can hold the lease is inside one `try`.
    One that comes inside `contextlib` drops this generator, and Python then closes it, which leads to the same place.
    """
    block = make_block()
    try:
        handle = wrap(run_now(block.__aenter__()))
        try:
            yield handle
        except BaseException as failure:
            run_now(block.__aexit__(type(failure), failure, failure.__traceback__))
            raise
        run_now(block.__aexit__(None, None, None))
    except BaseException as failure:
        run_now(block.abandon(failure))
        raise
