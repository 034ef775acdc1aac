"""One worker's save and get of 1 KB through our client, beside redis-py on Redis with `appendfsync always`."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from redis import Redis

from benchmarks.common import VALUE, Figure, Size, medians, rate
from benchmarks.servers import our_server, redis_server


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
