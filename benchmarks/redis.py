"""One worker's saves, gets and listings through our client, beside redis-py on Redis with `appendfsync always`."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from redis import Redis

from benchmarks.common import VALUE, Figure, Size, medians, rate, seconds
from benchmarks.delay import delayed
from benchmarks.servers import our_server, redis_server
from taskstate import StateClient, Store

_RECORDS = [{"id": 1_000_000 + number, "name": "a name of some length", "open": True} for number in range(1700)]
"""100 KB as JSON."""
_PAGE = 1000


def measure(folder: Path, size: Size) -> Iterator[Figure]:
    with our_server(folder) as server, server.client() as client, redis_server(folder) as port:
        store, redis = client.store(), Redis("127.0.0.1", port)
        saves = (lambda: store.save("key", VALUE), lambda: redis.set("key", json.dumps(VALUE)))
        gets = (lambda: store.value("key"), lambda: json.loads(redis.get("key")))

        def compare(what: str, calls: Sequence[Callable[[], object]], rounds: int) -> Figure:
            ours, theirs = medians(size.pick(rounds, 1), [partial(rate, 0.1, call) for call in calls])
            return Figure(what, 1000 / ours, "ms", 1000 / theirs)

        # SQLite's log grows for some thousands of commits, and a sync costs more until the file is reused.
        at_first = compare("the same, in a server's first second", saves, 9)
        for save in saves * size.pick(5000, 1):
            save()
        yield compare("one worker's save / Redis", saves, 41)
        yield at_first
        yield compare("one worker's get / Redis", gets, 41)
        large = (lambda: store.save("records", _RECORDS), lambda: redis.set("records", json.dumps(_RECORDS)))
        yield compare("saving 100 KB of records / Redis", large, 21)

        count, rounds = size.pick((100_000, 3), (3 * _PAGE, 1))
        for first in range(0, count, _PAGE):
            values = {f"listed::{first}::{number}": VALUE for number in range(_PAGE)}
            store.save_many(values)
            redis.mset({key: json.dumps(value) for key, value in values.items()})
        yield _listing(f"listing {count:,} entries with values / Redis", store, redis, count, rounds)
        with (
            delayed(urlsplit(server.url).port) as ours,
            delayed(port) as theirs,
            StateClient(f"http://127.0.0.1:{ours}", server.token()) as far,
        ):
            yield _listing("the same, +5 ms", far.store(), Redis("127.0.0.1", theirs), count, rounds)


def _listing(what: str, store: Store, redis: Redis, count: int, rounds: int) -> Figure:
    def listed() -> Iterator[object]:
        return (entry.value for entry in store.list("listed::", values=True))

    def scanned() -> Iterator[object]:
        cursor = None
        while cursor != 0:
            cursor, keys = redis.scan(cursor or 0, match="listed::*", count=_PAGE)
            yield from map(json.loads, redis.mget(keys))

    def read_all(values: Callable[[], Iterator[object]]) -> None:
        assert sum(value == VALUE for value in values()) >= count  # a scan may give a key twice

    ours, theirs = medians(rounds, [partial(seconds, partial(read_all, values)) for values in (listed, scanned)])
    return Figure(what, ours, "s", theirs)
