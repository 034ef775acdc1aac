"""LangGraph's checkpointer beside the PostgreSQL saver, with 5 ms added to each request of both."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlsplit

from benchmarks.common import Figure, Size
from benchmarks.delay import delayed
from benchmarks.environments import figures_from
from benchmarks.servers import our_server, postgresql_server


def measure(folder: Path, size: Size) -> Iterator[Figure]:
    with (
        our_server(folder) as server,
        postgresql_server(folder) as database,
        delayed(urlsplit(server.url).port) as ours,
        delayed(database) as theirs,
        patch.dict(os.environ, TASKSTATE_URL=f"http://127.0.0.1:{ours}", TASKSTATE_TOKEN=server.token()),
    ):
        yield from figures_from("langgraph", "benchmarks.langgraph_caller", theirs, int(size.tiny))
