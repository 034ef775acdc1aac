"""Large values through the client under the lowest body limit, beside the same under the highest."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.common import Figure, Size, medians, seconds
from taskstate import Store
from taskstate.protocol import limits
from tests.support.server import serve

_RECORD = {"id": 1234567, "name": "a name of some length", "open": True}
_RECORD_BYTES = 58


def measure(folder: Path, size: Size) -> Iterator[Figure]:
    sizes = {"100 KB": 100_000, "5 MiB": 5 * limits.MIB, "31 MiB": limits.VALUE_BYTES - 100}
    for name, length in size.pick(sizes, {"2 MiB": 2 * limits.MIB}).items():
        value = {"count": 0, "records": [_RECORD] * (length // _RECORD_BYTES)}
        for server in ("lowest", "highest"):
            (folder / name / server).mkdir(parents=True)
        with (
            serve(
                folder / name / "lowest", settings={"TASKSTATE_BODY_LIMIT_BYTES": str(limits.LOWEST_BODY_LIMIT)}
            ) as lowest,
            serve(folder / name / "highest") as highest,
            lowest.client() as one,
            highest.client() as other,
        ):
            for what, work in _operations(value).items():
                contenders = [partial(seconds, partial(work, client.store())) for client in (one, other)]
                ours, theirs = medians(size.pick(5, 1), contenders)
                yield Figure(
                    f"{what} of {name}, at the lowest body limit / the highest", 1000 * ours, "ms", 1000 * theirs
                )
            what = f"the server's peak memory with {name}, at the lowest body limit / the highest"
            yield Figure(what, lowest.peak_megabytes(), "MB", highest.peak_megabytes())


def _operations(value: object) -> dict[str, Callable[[Store], object]]:
    return {
        "save": lambda store: store.save("a", value),
        "get": lambda store: store.value("a"),
        "update": lambda store: store.update("a", lambda old: old | {"count": old["count"] + 1}),
        "merge": lambda store: store.patch("a", merge={"count": 0}),
        "filter": lambda store: list(store.list(where={"count": 0})),
    }
