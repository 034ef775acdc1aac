"""The check that a request must pass again before each of its commits, on whichever table."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextvars import ContextVar

current_check: ContextVar[Callable[[], Awaitable[None]] | None] = ContextVar("before_commit", default=None)


async def run_check() -> None:
    if (check := current_check.get()) is not None:
        reset = current_check.set(None)  # the check may make a commit of its own
        try:
            await check()
        finally:
            current_check.reset(reset)
