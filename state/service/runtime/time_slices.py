"""Runs a long computation on the event loop in short time slices, so that other requests are served meanwhile.

A thread would not do: every SQLite call releases the interpreter's lock, and would wait milliseconds to get it back.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from taskstate.protocol.jsontext import Steps

T = TypeVar("T")

_SLICE_SECONDS = 0.002


async def in_time_slices(steps: Steps[T], before_step: Callable[[], Awaitable[None]] | None = None) -> T:
    slice_ends = time.perf_counter() + _SLICE_SECONDS
    while True:
        if before_step is not None:
            await before_step()
        try:
            next(steps)
        except StopIteration as finished:
            result: T = finished.value
            return result
        if time.perf_counter() > slice_ends:
            await asyncio.sleep(0)
            slice_ends = time.perf_counter() + _SLICE_SECONDS
