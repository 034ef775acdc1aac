"""Iteration and `with` blocks over the asynchronous client's, with no event loop."""

from __future__ import annotations

import weakref
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from contextlib import AbstractContextManager, ContextDecorator, suppress
from functools import partial
from inspect import GEN_CREATED, GEN_SUSPENDED, getgeneratorstate
from typing import Any, Generic, TypeVar

from taskstate.client.runtime.runtimes import run_now
from taskstate.client.tasks.leases import ENTERED_TWICE, LeasedBlock
from taskstate.protocol.errors import InvalidRequest

T = TypeVar("T")
W = TypeVar("W")


def iterated(items: AsyncIterator[T]) -> Iterator[T]:
    while True:
        try:
            yield run_now(anext(items))
        except StopAsyncIteration:
            return


def entered(make_block: Callable[[], LeasedBlock[T]], wrap: Callable[[T], W]) -> AbstractContextManager[W]:
    """`async with` for a block that holds a lease."""
    return _Entered(partial(_held, make_block, wrap))


def _held(make_block: Callable[[], LeasedBlock[T]], wrap: Callable[[T], W]) -> Generator[W, BaseException | None, None]:
    """Yields the block's handle, and is then sent the block's exception, or None. Closing it abandons the block.

    A KeyboardInterrupt can come between any two steps, so every step that can hold the lease is inside one `try`.
    """
    block = make_block()
    try:
        raised = yield wrap(run_now(block.__aenter__()))
        run_now(block.__aexit__(None, raised, None))
    except BaseException as failure:
        run_now(block.abandon(failure))
        raise


class _WatchedExit:
    """An `__exit__` that ends its block even if it is interrupted before its first line, where no `try` can help.

    A `with` statement fetches `__exit__` before it enters, and drops it as it leaves. So the statement is given an
    object of its own, whose end closes the block. The context manager's own end would come too late, because the
    interrupt's traceback holds it.
    """

    def __get__(self, manager: _Entered[Any] | None, _owner: object) -> Callable[..., None]:
        if manager is None:
            return _Entered.leave
        leave = partial(_Entered.leave, manager)
        if getgeneratorstate(manager.steps) == GEN_CREATED:
            manager.watch = weakref.ref(leave, partial(_close_if_entered, manager.steps))
        return leave


def _close_if_entered(steps: Generator[Any, Any, None], _dropped: object) -> None:
    if getgeneratorstate(steps) == GEN_SUSPENDED:
        steps.close()


class _Entered(ContextDecorator, Generic[W]):
    def __init__(self, make_steps: Callable[[], Generator[W, BaseException | None, None]]) -> None:
        self._make_steps = make_steps
        self.steps = make_steps()
        self.watch: object = None
        """It is dropped once the block has ended, since an interrupt in a weak reference's callback would be lost."""

    def _recreate_cm(self) -> _Entered[W]:
        """Each call of a decorated function gets a block of its own."""
        return _Entered(self._make_steps)

    def __enter__(self) -> W:
        if getgeneratorstate(self.steps) != GEN_CREATED:
            raise InvalidRequest(ENTERED_TWICE)
        try:
            return next(self.steps)
        except BaseException:
            self._close()
            raise

    def leave(self, _kind: object, failure: BaseException | None, _traceback: object) -> None:
        try:
            with suppress(StopIteration):
                self.steps.send(failure)
        finally:
            self._close()

    __exit__ = _WatchedExit()

    def _close(self) -> None:
        self.steps.close()
        self.watch = None
