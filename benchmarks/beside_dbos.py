"""New steps of 1 KB beside DBOS's. This runs in DBOS's own environment, and `steps` starts it."""

from __future__ import annotations

import sys
import uuid
from functools import partial

from dbos import DBOS

from benchmarks.common import VALUE, Figure, medians, seconds
from benchmarks.environments import report
from taskstate import StateClient, Store


def result(number: int) -> str:
    return VALUE


their_step = DBOS.step()(result)


@DBOS.workflow()
def their_job(count: int) -> None:
    for number in range(count):
        their_step(number)


def our_job(store: Store, count: int) -> None:
    with store.task(uuid.uuid4()).running() as job:
        for number in range(count):
            job.step(f"n{number}", result, number)


def main(what: str, url: str, token: str, database: str, count: int, rounds: int) -> None:
    DBOS(config={"name": "benchmark", "system_database_url": database, "log_level": "ERROR"})
    DBOS.launch()
    try:
        with StateClient(url, token) as client:
            jobs = (partial(our_job, client.store(), count), partial(their_job, count))
            ours, theirs = medians(rounds, [partial(seconds, job) for job in jobs])
    finally:
        DBOS.destroy()
    report([Figure(what, 1000 * ours / count, "ms", 1000 * theirs / count)])


if __name__ == "__main__":
    main(*sys.argv[1:5], *map(int, sys.argv[5:]))
