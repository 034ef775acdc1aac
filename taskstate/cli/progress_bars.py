"""Progress bars on standard error. Unless that is a terminal there are none, and their library is not imported."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from taskstate.cli.output import printable

if TYPE_CHECKING:
    from rich.progress import Progress

_REDRAW_SECONDS = 0.1


@contextmanager
def transferring(label: str) -> Iterator[Callable[[int, int | None], None]]:
    """Gives a function that takes the bytes moved so far, and their total."""
    if not sys.stderr.isatty():
        yield _ignore
        return
    from rich.progress import BarColumn, DownloadColumn, TimeRemainingColumn, TransferSpeedColumn

    with _bar(BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn()) as progress:
        bar = progress.add_task(printable(label), total=None)
        yield lambda done, total: progress.update(bar, completed=done, total=total)


@contextmanager
def counting(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Gives a function that takes the count so far."""
    if not sys.stderr.isatty():
        yield _ignore
        return
    from rich.progress import BarColumn, TextColumn

    with _bar(TextColumn("{task.completed:,.0f}"), BarColumn()) as progress:
        bar = progress.add_task(printable(label), total=total)
        yield lambda done: progress.update(bar, completed=done)


@contextmanager
def working() -> Iterator[Callable[[Callable[[], str], int, int | None], None]]:
    """A bar for a job of many small steps. Each step gives its label as a function, since few labels are ever shown."""
    if not sys.stderr.isatty():
        yield _ignore
        return
    from rich.progress import BarColumn, TaskProgressColumn, TimeRemainingColumn

    with _bar(BarColumn(), TaskProgressColumn(), TimeRemainingColumn()) as progress:
        bar, shown_at, shown_total = progress.add_task("", total=None), -math.inf, None

        def show(label: Callable[[], str], done: int, total: int | None) -> None:
            nonlocal bar, shown_at, shown_total
            if total != shown_total:
                progress.remove_task(bar)
                bar, shown_total = progress.add_task(label(), total=total), total
            if time.monotonic() - shown_at > _REDRAW_SECONDS:
                progress.update(bar, description=label(), completed=done)
                shown_at = time.monotonic()

        yield show


def _bar(*columns: Any) -> Progress:
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    label = TextColumn("{task.description}", markup=False)
    return Progress(label, *columns, console=Console(stderr=True), transient=True, redirect_stdout=False)


def _ignore(*_: object) -> None:
    pass
