"""Bounded fan-out, and results that are made once."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Collection, Coroutine, Sequence
from typing import Any, Generic, TypeVar

T = TypeVar("T")
U = TypeVar("U")

WIDTH = 32


async def each(items: Collection[T], work: Callable[[T], Awaitable[U]], width: int = WIDTH) -> list[U]:
    """Runs `work` on the items, `width` at a time, and returns the results in order.

    After a failure no more work starts, and what has started ends before this raises.
    """
    if len(items) == 1:
        return [await work(next(iter(items)))]
    waiting = enumerate(items)
    results: dict[int, U] = {}
    errors: list[Exception] = []

    async def worker() -> None:
        for index, item in waiting:
            if errors:
                return
            try:
                results[index] = await work(item)
            except Exception as error:
                if not errors:
                    errors.append(error)

    await asyncio.gather(*(worker() for _ in range(min(width, len(items)))))
    if errors:
        raise errors.pop()  # left in the list, the error would form a reference cycle with this frame
    return [results[index] for index in range(len(items))]


def chunks(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


class SharedResult(Generic[T]):
    """A result that is made on first use.

    Concurrent callers share one attempt, and the next caller retries a failure.
    """

    def __init__(self, make: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._make = make
        self._attempt: asyncio.Task[T] | None = None
        self._made: asyncio.Future[T] | None = None

    def get(self) -> Awaitable[T]:
        if self._made is not None:
            return self._made
        attempt = self._attempt
        if attempt is not None and attempt.done():
            if not attempt.cancelled() and attempt.exception() is None:
                self._made = attempt
                return attempt
            attempt = None
        if attempt is None:
            attempt = self._attempt = asyncio.create_task(self._make())
        return asyncio.shield(attempt)

    async def cancel(self) -> None:
        """Cancels an attempt that is under way. Cancelling its callers does not, because the attempt is shielded."""
        if self._attempt is not None and self._attempt.cancel():
            await asyncio.wait([self._attempt])
