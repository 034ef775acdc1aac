"""The apps, workers and canvases of benchmarks/celery.py. This runs in Celery's environment."""

from __future__ import annotations

import multiprocessing
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from celery import Celery, chord

from benchmarks.common import Figure, Size, medians, seconds
from benchmarks.environments import report


def _echo(value: object) -> object:
    return value


@contextmanager
def served(broker: str, backend: str) -> Iterator[Celery]:
    """An app with Celery's default settings, and a prefork worker of two processes for it."""
    app = Celery(broker=broker, backend=backend, set_as_current=False)
    app.task(name="echo")(_echo)
    arguments = ["--quiet", "worker", "--concurrency=2", "--without-mingle", "--without-gossip", "--loglevel=error"]
    worker = multiprocessing.get_context("fork").Process(target=app.worker_main, args=[arguments])
    worker.start()
    try:
        yield app
    finally:
        worker.terminate()
        worker.join()


def figures(apps: list[Celery], size: Size) -> Iterator[Figure]:
    def compare(what: str, canvas: Callable[[Any], Any], rounds: int) -> Figure:
        def run(app: Celery) -> None:
            app.set_current()
            canvas(app.tasks["echo"]).delay().get(timeout=120)

        for app in apps:
            run(app)
        ours, theirs = medians(size.pick(rounds, 1), [partial(seconds, partial(run, app)) for app in apps])
        return Figure(f"Celery, {what} / Redis", 1000 * ours, "ms", 1000 * theirs)

    def joined(count: int) -> Callable[[Any], Any]:
        return lambda echo: chord([echo.s(number) for number in range(count)], echo.s())

    many = size.pick(100, 3)
    yield compare("one task and its result", lambda echo: echo.s(1), 41)
    yield compare("a chord of 2", joined(2), 21)
    yield compare(f"a chord of {many}", joined(many), 7)


if __name__ == "__main__":
    port, tiny = sys.argv[1:]
    redis = f"redis://127.0.0.1:{port}"
    with served(f"{redis}/0", "taskstate://") as ours, served(f"{redis}/1", f"{redis}/2") as theirs:
        measured = list(figures([ours, theirs], Size(tiny == "1")))
    report(measured)
