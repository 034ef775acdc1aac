"""A 1 GB file through the client, beside a plain HTTP copy that also computes its SHA-256 and syncs an upload."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import httpx

from benchmarks.common import Figure, Size, medians, seconds
from benchmarks.plain_server import CHUNK
from benchmarks.servers import our_server
from tests.support.processes import listening


def measure(folder: Path, size: Size) -> Iterator[Figure]:
    megabytes, rounds = size.pick(1000, 20), size.pick(5, 1)
    source, target = folder / "source.bin", folder / "target.bin"
    with source.open("wb") as file:
        file.writelines(os.urandom(1_000_000) for _ in range(megabytes))

    def hashed(chunks: Iterator[bytes]) -> Iterator[bytes]:
        digest = hashlib.sha256()
        for chunk in chunks:
            digest.update(chunk)
            yield chunk

    def plain_upload() -> None:
        with source.open("rb") as file:
            body, length = hashed(iter(lambda: file.read(CHUNK), b"")), {"content-length": str(source.stat().st_size)}
            httpx.put(plain.url, content=body, headers=length, timeout=600).raise_for_status()

    def plain_download() -> None:
        with httpx.stream("GET", plain.url, timeout=600) as response, target.open("wb") as file:
            file.writelines(hashed(response.iter_raw()))

    def rate(work: Callable[[], object], clear: Callable[[], object]) -> Callable[[], float]:
        def timed() -> float:
            clear()
            os.sync()  # so that neither pays for what the other left unwritten
            _touch_memory(2 * megabytes)
            return megabytes / seconds(work)

        return timed

    plain_command = [sys.executable, Path(__file__).with_name("plain_server.py")]
    with (
        our_server(folder) as server,
        server.client() as client,
        listening(plain_command, folder / "plain.log", cwd=folder) as plain,
    ):
        store = client.store()
        uploads = [rate(lambda: store.upload("file", source), lambda: store.delete("file"))]
        uploads += [rate(plain_upload, lambda: (folder / "plain.bin").unlink(missing_ok=True))]
        ours, theirs = medians(rounds, uploads)
        yield Figure(f"upload of {megabytes:,} MB / a synced plain copy", ours, "MB/s", theirs)
        downloads = (lambda: store.download("file", target), plain_download)
        ours, theirs = medians(rounds, [rate(work, lambda: target.unlink(missing_ok=True)) for work in downloads])
        yield Figure(f"download of {megabytes:,} MB / a plain copy", ours, "MB/s", theirs)


def _touch_memory(megabytes: int) -> None:
    """A virtual machine gives idle memory back to its host, and a copy that needs it next takes twice as long."""
    bytearray(b"x") * (megabytes * 1_000_000)
