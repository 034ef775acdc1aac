"""Makes a blocking method from an asynchronous one, so that each operation is written once."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from taskstate.client.runtime.runtimes import run_now

P = ParamSpec("P")
T = TypeVar("T")


def blocking(method: Callable[Concatenate[Any, P], Awaitable[T]]) -> Callable[Concatenate[Any, P], T]:
    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_now(method(self._async, *args, **kwargs))

    return call


def iterating(method: Callable[Concatenate[Any, P], AsyncIterator[T]]) -> Callable[Concatenate[Any, P], Iterator[T]]:
    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        items = method(self._async, *args, **kwargs)
        while True:
            try:
                yield run_now(anext(items))
            except StopAsyncIteration:
                return

    return call


@contextmanager
def entered(manager: AbstractAsyncContextManager[T]) -> Iterator[T]:
    """`async with`, for a manager that never swallows an exception."""
    value = run_now(manager.__aenter__())
    try:
        yield value
    except BaseException as failure:
        run_now(manager.__aexit__(type(failure), failure, failure.__traceback__))
        raise
    run_now(manager.__aexit__(None, None, None))
