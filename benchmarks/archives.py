"""`taskstate import` and `taskstate export`, each as a whole process."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.common import Figure, Size, seconds
from benchmarks.delay import delayed
from benchmarks.servers import our_server
from taskstate import Store
from tests.support.processes import TASKSTATE, environment

FILE_BYTES = 4096
SMALL_VALUE = "v" * 98
"""100 bytes as JSON."""


def measure(folder: Path, size: Size) -> Iterator[Figure]:
    files, values, tasks = size.pick((5000, 100_000, 500), (3, 3, 3))

    def small_files(store: Store) -> None:
        store.task("job").upload_many({number: os.urandom(FILE_BYTES) for number in range(files)})

    def small_values(store: Store) -> None:
        store.task("job").save_many(dict.fromkeys(range(values), SMALL_VALUE))

    def small_tasks(store: Store) -> None:
        for task in map(store.task, range(tasks)):
            task.save_many(dict.fromkeys("ab", SMALL_VALUE))
            task.upload("file", os.urandom(FILE_BYTES))

    yield from _move(folder / "files", f"{files:,} small files", small_files)
    yield from _move(folder / "values", f"{values:,} values", small_values)
    yield from _move(folder / "tasks", f"{tasks:,} small tasks, +5 ms", small_tasks, delay=True)


def _move(folder: Path, what: str, fill: Callable[[Store], None], *, delay: bool = False) -> Iterator[Figure]:
    folder.mkdir()
    for command in ("export", "import"):
        with our_server(folder / command) as server, server.client() as client:
            if command == "export":
                fill(client.store())
            port = urlsplit(server.url).port or 0
            with delayed(port) if delay else nullcontext(port) as port:
                taken = _timed(f"http://127.0.0.1:{port}", server.token(), command, str(folder / "archive.zip"))
        yield Figure(f"`taskstate {command}` of {what}", taken, "s")


def _timed(url: str, token: str, *arguments: str) -> float:
    settings = environment(TASKSTATE_URL=url, TASKSTATE_TOKEN=token, PYTHONDONTWRITEBYTECODE="")
    return seconds(
        lambda: subprocess.run([*TASKSTATE, *arguments], env=settings, stdout=subprocess.DEVNULL, check=True)
    )
