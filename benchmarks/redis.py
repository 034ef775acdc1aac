"""One worker's save and get of 1 KB through our client, beside redis-py on Redis with `appendfsync always`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from redis import Redis

from benchmarks.common import VALUE, Figure, Size, medians, rate
from benchmarks.servers import our_server, redis_server


def measure(folder: Path, size: Size) -> Iterator[Figure]:
    with our_server(folder) as server, server.client() as client, redis_server(folder) as port:
        store, redis = client.store(), Redis("127.0.0.1", port)
        for what, calls, target in [
            ("save", (lambda: store.save("key", VALUE), lambda: redis.set("key", json.dumps(VALUE))), 3),
            ("get", (lambda: store.value("key"), lambda: json.loads(redis.get("key"))), 4),
        ]:
            ours, theirs = medians(size.pick(41, 1), [partial(rate, 0.1, call) for call in calls])
            yield Figure(f"one worker's {what} / Redis", 1000 / ours, "ms", 1000 / theirs, at_most=target)
