"""Runs a long computation on the event loop in short turns, so that other requests are served meanwhile.

A thread would not do: every SQLite call gives up the interpreter, and would wait milliseconds to get it back.
"""

from __future__ import annotations

import asyncio
import time
from typing import TypeVar

from taskstate.protocol.jsontext import Steps

T = TypeVar("T")

_TURN_SECONDS = 0.002


async def paced(steps: Steps[T]) -> T:
    turn_ends = time.perf_counter() + _TURN_SECONDS
    while True:
        try:
            next(steps)
        except StopIteration as finished:
            result: T = finished.value
            return result
        if time.perf_counter() > turn_ends:
            await asyncio.sleep(0)
            turn_ends = time.perf_counter() + _TURN_SECONDS
