"""The caller of benchmarks/fsspec.py, which runs in fsspec's environment."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import Figure, medians, seconds
from benchmarks.environments import report

FILE_BYTES = 4096
PART_ROWS = 1000


def measure(folder: Path, contenders: list[tuple[Any, str]], files: int, rounds: int) -> Iterator[Figure]:
    """A contender is a file system with a directory of its own."""
    contents = {f"{number}.bin": os.urandom(FILE_BYTES) for number in range(files)}
    parts, serial = files // 2, count()
    (source := folder / "source").mkdir()
    for name, content in contents.items():
        (source / name).write_bytes(content)
    pq.write_table(
        pa.table({"row": range(PART_ROWS), "half": [row / 2 for row in range(PART_ROWS)]}), part := io.BytesIO()
    )
    for fs, root in contenders:
        fs.put(str(source), f"{root}/folder", recursive=True)
        fs.pipe({f"{root}/dataset/{number}.parquet": part.getvalue() for number in range(parts)})

    def get(fs: Any, root: str) -> None:
        fs.get(f"{root}/folder", str(target := folder / f"got-{next(serial)}"), recursive=True)
        assert len(os.listdir(target)) == files

    def pipe(fs: Any, root: str) -> None:
        target = f"{root}/piped-{next(serial)}"
        fs.pipe({f"{target}/{name}": content for name, content in contents.items()})

    def put(fs: Any, root: str) -> None:
        fs.put(str(source), f"{root}/put-{next(serial)}", recursive=True)

    def read_dataset(fs: Any, root: str) -> None:
        assert pq.read_table(f"{root}/dataset", filesystem=fs).num_rows == parts * PART_ROWS

    def timed(work: Callable[[Any, str], None], fs: Any, root: str) -> float:
        fs.invalidate_cache()  # as for a worker that has not seen the directory before
        return 1000 * seconds(lambda: work(fs, root))

    for what, work in (
        (f"`get` of a folder of {files} small files", get),
        (f"`pipe` of {files} small files", pipe),
        (f"`put` of {files} small files", put),
        (f"a Parquet dataset of {parts} parts read", read_dataset),
    ):
        ours, theirs = medians(rounds, [partial(timed, work, *contender) for contender in contenders])
        yield Figure(f"fsspec, {what}, +5 ms / adlfs on Azurite", ours, "ms", theirs)


if __name__ == "__main__":
    folder, url, token, connection_string, files, rounds = sys.argv[1:]
    ours = fsspec.filesystem("taskstate", endpoint_url=url, token=token)
    adlfs = fsspec.filesystem("abfs", connection_string=connection_string)
    adlfs.mkdir("bench")
    contenders = [(ours, "DefaultStateStore/tasks/bench"), (adlfs, "bench")]
    report(measure(Path(folder), contenders, int(files), int(rounds)))
