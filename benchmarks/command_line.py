"""The `taskstate` command as a script meets it: each figure is a whole process, from its start to its exit."""

from __future__ import annotations

import itertools
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.common import ROOT, VALUE, Figure, Size, medians, seconds
from benchmarks.delay import delayed
from benchmarks.servers import our_server
from taskstate import Store
from tests.support.processes import environment

_COMMAND = "import state.cli; state.cli.main()"
"""What the installed script runs."""
_BASELINE = "import http.client"
_LIBRARIES = "import click, msgspec, urllib3\nclick.Command('get', params=[click.Argument(['key'])]).main()"
_FIRST_GET = "import taskstate; taskstate.StateClient().store().get('one')"
_LISTING = "import taskstate\nfor entry in taskstate.StateClient().store().list('listed'): pass"

Python = Callable[..., float]
"""Runs a program with its arguments in a new interpreter, and returns the seconds that it took."""


def measure(folder: Path, size: Size) -> Iterator[Figure]:
    with our_server(folder) as server, server.client() as client, delayed(urlsplit(server.url).port) as port:
        client.store().save("one", VALUE)
        yield from _starts(_python(server.url, server.token()), size.pick(21, 1))
        yield from _across_a_network(_python(f"http://127.0.0.1:{port}", server.token()), client.store(), size)


def _starts(python: Python, rounds: int) -> Iterator[Figure]:
    programs = {
        "`taskstate get`": (_COMMAND, "get", "one"),
        "an empty Click command that imports urllib3 and msgspec": (_LIBRARIES, "one"),
        "a Python program's first get": (_FIRST_GET,),
    }
    sides = [partial(python, *program) for program in (*programs.values(), (_BASELINE,))]
    medians(1, sides)  # which compiles the modules
    *ours, baseline = medians(rounds, sides)
    for what, taken in zip(programs, ours, strict=True):
        yield Figure(f"{what} / Python importing `http.client`", 1000 * taken, "ms", 1000 * baseline)


def _across_a_network(python: Python, store: Store, size: Size) -> Iterator[Figure]:
    taskstate, tasks = partial(python, _COMMAND), itertools.count()
    (run,) = medians(size.pick(11, 1), [lambda: taskstate("run", "--task", f"job-{next(tasks)}", "--", "true")])
    yield Figure("`taskstate run` of a program that does nothing, +5 ms", 1000 * run, "ms")

    count = size.pick(100_000, 10)
    store.save_many({f"listed::{number}": number for number in range(count)})
    ls = partial(taskstate, "ls", "listed")
    lines, json, baseline = medians(size.pick(3, 1), [ls, partial(ls, "--json"), partial(python, _LISTING)])
    yield Figure(f"`taskstate ls` of {count:,} entries, +5 ms / a program that prints nothing", lines, "s", baseline)
    yield Figure("the same with `--json`", json, "s", baseline)


def _python(url: str, token: str) -> Python:
    settings = environment(TASKSTATE_URL=url, TASKSTATE_TOKEN=token, PYTHONDONTWRITEBYTECODE="", PYTHONUNBUFFERED="")

    def python(program: str, *arguments: str) -> float:
        command = [sys.executable, "-c", program, *arguments]
        return seconds(partial(subprocess.run, command, cwd=ROOT, env=settings, stdout=subprocess.DEVNULL, check=True))

    return python
