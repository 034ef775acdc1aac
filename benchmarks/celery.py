"""Celery's result backend beside the Redis backend. One Redis, which syncs each write, is the broker of both."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from benchmarks.common import Figure, Size
from benchmarks.environments import figures_from
from benchmarks.servers import our_server, redis_server


def measure(folder: Path, size: Size) -> Iterator[Figure]:
    with (
        our_server(folder) as server,
        redis_server(folder) as port,
        patch.dict(os.environ, TASKSTATE_URL=server.url, TASKSTATE_TOKEN=server.token()),
    ):
        yield from figures_from("celery", "benchmarks.celery_caller", port, int(size.tiny))
