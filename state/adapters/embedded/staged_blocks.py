"""A blob's uncommitted blocks, side by side in one file, with a journal that says where each lies.

If they end up lying in the order of the block list, the file is the blob, and committing copies nothing. They do when
they are sent in turn, or when each says where it belongs. The journal lets an upload outlast a restart, and lets two
servers take blocks for it. Everything here blocks, so callers run it on a thread.

The journal's lines are `file <name>`, then `claim <start> <stop>` before a block is written, and
`block <start> <stop> <id in hex>` once it is on disk.
"""

from __future__ import annotations

import fcntl
import os
import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO

from state.adapters.embedded import durable_files
from taskstate.protocol import limits
from taskstate.protocol.errors import InvalidRequest

_FURTHEST_AHEAD = 16 * 1024 * limits.MIB
_COPY_BYTES = limits.MIB
_STAT_BLOCK_BYTES = 512


@dataclass
class _Layout:
    """The journal, as far as this process has read it."""

    first_line: bytes = b""
    read_to: int = 0
    blocks: dict[bytes, range] = field(default_factory=dict)
    gaps: list[range] = field(default_factory=list)
    end: int = 0

    def replay(self, line: bytes) -> None:
        kind, *fields = line.split()
        if kind == b"block":
            self.blocks[bytes.fromhex(fields[2].decode())] = range(int(fields[0]), int(fields[1]))
        elif kind == b"claim":
            start, stop = map(int, fields)
            gaps = [*self.gaps, range(self.end, start)]
            before = [range(gap.start, min(gap.stop, start)) for gap in gaps]
            after = [range(max(gap.start, stop), gap.stop) for gap in gaps]
            self.gaps, self.end = [gap for gap in before + after if gap], max(self.end, stop)

    def free_place(self, size: int, wanted: int | None) -> range:
        in_gap = wanted is not None and any(gap.start <= wanted and wanted + size <= gap.stop for gap in self.gaps)
        if wanted is None or not (in_gap or self.end < wanted <= self.end + _FURTHEST_AHEAD):
            wanted = self.end
        return range(wanted, wanted + size)


@dataclass
class Claim:
    """A place that nothing else has had. Its files are open, so it can never write into a later upload's."""

    file: BinaryIO
    """At the place's start."""
    _journal: BinaryIO
    _place: range

    def keep(self, block_id: bytes) -> None:
        self.file.flush()
        os.fsync(self.file.fileno())
        with _locked(self._journal):
            _append(self._journal, f"block {self._place.start} {self._place.stop} {block_id.hex()}")
        os.fsync(self._journal.fileno())

    def close(self) -> None:
        with self._journal, self.file:
            pass


class StagedBlocks:
    def __init__(self, folder: Path) -> None:
        self._journal = folder / "journal"
        self._layout = _Layout()
        self._layout_lock = threading.Lock()

    def claim(self, size: int, wanted_offset: int | None) -> Claim:
        durable_files.make_folder(self._journal.parent)
        with ExitStack() as files:
            journal = files.enter_context(self._journal.open("a+b", buffering=0))
            with self._layout_lock, _locked(journal):
                if not self._catch_up(journal).first_line or not self._file.exists():
                    self._start_over(journal)
                place = self._layout.free_place(size, wanted_offset)
                _append(journal, f"claim {place.start} {place.stop}")
                file = files.enter_context(self._file.open("r+b"))
            file.seek(place.start)
            files.pop_all()
        return Claim(file, journal, place)

    def sizes(self) -> dict[bytes, int]:
        with self._current() as layout:
            return {block_id: len(place) for block_id, place in layout.blocks.items()}

    def stored_bytes(self) -> int:
        """How many bytes the file holds, with those of blocks that were cut short, sent again or are still arriving."""
        with self._current() as layout:
            if not layout.first_line:
                return 0
            status = self._file.stat()
            # The file has holes where no block has come yet. A disk that compresses stores less than the whole blocks.
            return max(min(status.st_size, status.st_blocks * _STAT_BLOCK_BYTES), sum(map(len, layout.blocks.values())))

    def join(self, block_ids: Sequence[bytes], draft: Path) -> None:
        """Makes `draft` these blocks, in order."""
        with ExitStack() as files:
            with self._current() as layout:
                if missing := [index for index, block_id in enumerate(block_ids) if block_id not in layout.blocks]:
                    raise InvalidRequest(f"Block {missing[0]} of the list has not been put.")
                if not (places := [layout.blocks[block_id] for block_id in block_ids]):
                    return
                # Then every claim is one of these blocks, so nothing is still writing to the file.
                if list(accumulate(map(len, places), initial=0)) == [*(place.start for place in places), layout.end]:
                    self._file.replace(draft)
                    return
                source = files.enter_context(self._file.open("rb"))
            with draft.open("wb") as target:
                for place in places:
                    copy_range(source, place, target)

    @property
    def _file(self) -> Path:
        return self._journal.with_name(self._layout.first_line.split()[1].decode())

    @contextmanager
    def _current(self) -> Iterator[_Layout]:
        if not self._journal.exists():
            yield _Layout()
            return
        with self._journal.open("a+b", buffering=0) as journal, self._layout_lock, _locked(journal):
            layout = self._catch_up(journal)
            yield layout if layout.first_line and self._file.exists() else _Layout()

    def _catch_up(self, journal: BinaryIO) -> _Layout:
        first_line = b"".join(os.pread(journal.fileno(), 64, 0).partition(b"\n")[:2])
        if first_line != self._layout.first_line:
            self._layout = _Layout(first_line)
        journal.seek(self._layout.read_to)
        for line in journal.read().splitlines(keepends=True):
            self._layout.replay(line)
            self._layout.read_to += len(line)
        return self._layout

    def _start_over(self, journal: BinaryIO) -> None:
        file = self._journal.with_name(secrets.token_hex(8))
        file.touch()
        journal.truncate(0)
        _append(journal, f"file {file.name}")
        durable_files.sync(file.parent)
        self._catch_up(journal)


def copy_range(source: BinaryIO, place: range, target: BinaryIO) -> None:
    """Raises `EOFError` if the source ends early."""
    source.seek(place.start)
    for start in place[::_COPY_BYTES]:
        size = min(_COPY_BYTES, place.stop - start)
        if target.write(source.read(size)) < size:
            raise EOFError


@contextmanager
def _locked(journal: BinaryIO) -> Iterator[None]:
    """Also drops a last line that a crash or a full disk cut short."""
    fcntl.flock(journal, fcntl.LOCK_EX)
    try:
        size = journal.seek(0, os.SEEK_END)
        tail = os.pread(journal.fileno(), 4096, max(0, size - 4096))
        if cut := len(tail) - 1 - tail.rfind(b"\n"):
            journal.truncate(size - cut)
        yield
    finally:
        fcntl.flock(journal, fcntl.LOCK_UN)


def _append(journal: BinaryIO, line: str) -> None:
    data = f"{line}\n".encode()
    while data:
        data = data[journal.write(data) :]
