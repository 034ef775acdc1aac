"""Steps beside DBOS and beside the reads and writes that they replace, and sub-tasks and completions at two sizes."""

from __future__ import annotations

import asyncio
import itertools
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.common import VALUE, Figure, Size, medians, seconds
from benchmarks.delay import delayed
from benchmarks.environments import figures_from
from benchmarks.servers import our_server, postgresql_server
from taskstate import AsyncStateClient, StateClient, Task, TaskFailed
from tests.support.processes import eventually
from tests.support.server import Server

_AT_ONCE = 16


def measure(folder: Path, size: Size) -> Iterator[Figure]:
    with our_server(folder) as server, server.client() as client:
        yield from _steps(client, size.pick(1000, 10), size.pick(5, 1))

        few, many = size.pick((1000, 10_000), (16, 32))
        small, large = (_tree(client, server.url, server.token(), count) for count in (few, many))
        for what, unit in (("making and running a sub-task", "ms"), ("cleaning one up with its root", "ms")):
            yield Figure(f"{what}, among {many:,} / among {few:,}", large.pop(0), unit, small.pop(0))
        latest = partial(client.tasks, status="succeeded", newest_first=True, limit=1)
        among_many = medians(51, [partial(seconds, lambda: list(latest()))])[0]
        yield Figure(f"the latest completion among {few + many:,} tasks", 1000 * among_many, "ms")
    with our_server(folder / "beside-dbos") as server:
        yield from _beside_dbos(folder, server, size)


def _beside_dbos(folder: Path, server: Server, size: Size) -> Iterator[Figure]:
    def compare(what: str, url: str, database: str, count: int) -> Iterator[Figure]:
        arguments = (what, url, server.token(), database, size.pick(count, 10), size.pick(5, 1))
        return figures_from("dbos", "benchmarks.beside_dbos", *arguments)

    with closing(sqlite3.connect(file := folder / "dbos.sqlite")) as database:
        database.execute("PRAGMA journal_mode = WAL")  # the file keeps this, and each commit is still synced
    yield from compare("a new step of 1 KB / DBOS on SQLite", server.url, f"sqlite:///{file}", 1000)
    with postgresql_server(folder) as port, delayed(port) as theirs, delayed(urlsplit(server.url).port) as ours:
        database = f"postgresql://postgres@127.0.0.1:{theirs}/postgres"
        yield from compare("the same, +5 ms / DBOS on PostgreSQL", f"http://127.0.0.1:{ours}", database, 50)


def _steps(client: StateClient, count: int, rounds: int) -> Iterator[Figure]:
    def with_steps(job: Task) -> None:
        for number in range(count):
            job.step(f"n{number}", lambda: VALUE)

    def by_hand(job: Task) -> None:
        for number in range(count):
            if job.find(f"n{number}") is None:
                job.save(f"n{number}", VALUE, create_only=True)

    def attempts(work: Callable[[Task], None]) -> Callable[[], float]:
        """Each call is a failed attempt of a task that is new, until the tasks come round again for their retries."""
        task_ids = itertools.cycle([f"{work.__name__}-{number}" for number in range(rounds)])

        def attempt() -> None:
            with suppress(TaskFailed), client.store().task(next(task_ids)).running(keep_error=False) as job:
                work(job)
                raise TaskFailed("to be retried")

        return lambda: count / seconds(attempt)

    contenders = [attempts(with_steps), attempts(by_hand)]
    for what in ("new steps of 1 KB / a get and a save for each", "replayed steps / a get for each"):
        ours, theirs = medians(rounds, contenders)
        yield Figure(what, ours, "steps/s", theirs)


def _tree(client: StateClient, url: str, token: str, count: int) -> list[float]:
    """The milliseconds for each sub-task: to make and run them all, and to clean them up."""
    root = f"root-{count}"

    async def fan_out() -> None:
        async with AsyncStateClient(url, token) as own, own.store().task(root).running() as job:

            async def work(first: int) -> None:
                for number in range(first, count, _AT_ONCE):
                    async with (await job.subtask(number)).running() as part:
                        await part.save("result", VALUE)

            await asyncio.gather(*map(work, range(_AT_ONCE)))
            await job.wait_subtasks()

    def clean_up() -> None:
        assert client.complete_task(root, cleanup_after=0).subtasks.succeeded == count
        eventually(lambda: client.get_task(root).cleanup.status == "done", "the cleanup", 600)

    return [1000 * seconds(work) / count for work in (lambda: asyncio.run(fan_out()), clean_up)]
