from __future__ import annotations

import asyncio
import os
import statistics
import subprocess
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

ROOT = Path(__file__).parents[1]
STORE = "/api/v1/stores/DefaultStateStore"
VALUE = "v" * 1022
"""1 KB as JSON."""


@dataclass
class Size:
    tiny: bool

    def pick(self, full: T, tiny: T) -> T:
        return tiny if self.tiny else full


@dataclass
class Figure:
    what: str
    ours: float
    unit: str
    baseline: float | None = None

    def cells(self) -> list[str]:
        compared = ["", ""] if self.baseline is None else [_number(self.baseline), f"{self.ours / self.baseline:.2f}"]
        return [self.what, self.unit, _number(self.ours), *compared]


def tool(name: str, program: str | None = None) -> Path:
    done = subprocess.run([ROOT / "scripts/tools", name], stdout=subprocess.PIPE, text=True, check=True)
    return Path(done.stdout.strip(), program or name)


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def rate(duration: float, work: Callable[[], object]) -> float:
    """Calls a second, one after another."""
    began, count = time.perf_counter(), 0
    while (spent := time.perf_counter() - began) < duration:
        work()
        count += 1
    return count / spent


async def rate_together(duration: float, workers: Sequence[Callable[[], Awaitable[object]]]) -> float:
    """Calls a second, of all the workers at once. A first call by each, which opens its connection, does not count."""

    async def repeat(work: Callable[[], Awaitable[object]]) -> int:
        count = 0
        while time.perf_counter() - began < duration:
            await work()
            count += 1
        return count

    await asyncio.gather(*(work() for work in workers))
    began = time.perf_counter()
    return sum(await asyncio.gather(*map(repeat, workers))) / (time.perf_counter() - began)


def cpu_seconds(process: int) -> float:
    user, system = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def medians(rounds: int, contenders: Sequence[Callable[[], float]]) -> list[float]:
    """In turns, so that a machine that slows down slows all alike."""
    results = [[measure() for measure in contenders] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*results, strict=True)]


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
