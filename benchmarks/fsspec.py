"""Many small files through fsspec, beside adlfs on Azurite. Both are behind the delay."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.common import Figure, Size
from benchmarks.delay import delayed
from benchmarks.environments import figures_from
from benchmarks.servers import our_server
from rehearsal import emulators


def measure(folder: Path, size: Size) -> Iterator[Figure]:
    with (
        our_server(folder / "ours") as server,
        emulators.azurite(folder) as azurite,
        delayed(urlsplit(server.url).port or 0) as ours,
        delayed(urlsplit(azurite.url).port or 0) as theirs,
    ):
        connections = f"http://127.0.0.1:{ours}", server.token(), emulators.blob_string(f"http://127.0.0.1:{theirs}")
        yield from figures_from(
            "fsspec", "benchmarks.fsspec_caller", folder, *connections, *size.pick((200, 5), (4, 1))
        )
