"""A file that holds disk space, so that deleting, cleaning up and starting still work once the disk is full.

It is given up in portions as they are needed, and filled again before the server takes new data. Another program that
goes on filling the disk can take each portion.
"""

from __future__ import annotations

import os
import resource
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from taskstate.protocol import limits

DEFAULT_BYTES = 32 * limits.MIB

_BLOCK = limits.MIB
_PORTIONS = 16


def largest_file() -> int:
    """The size past which this process cannot write to a file, as `ulimit -f` sets it."""
    most, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    return sys.maxsize if most == resource.RLIM_INFINITY else most


class Reserve:
    def __init__(self, folder: Path, size: int = 0) -> None:
        """With no `size` it keeps none, but may still spend what a server has set aside."""
        self.size = size
        self._folder = folder
        self._path = folder / "reserve"

    @classmethod
    def for_server(cls, folder: Path, size: int | None) -> Reserve:
        """Filled, as far as there is room. On a full disk it gives up enough for the server to start."""
        reserve = cls(folder, min(size or min(DEFAULT_BYTES, shutil.disk_usage(folder).total // 4), largest_file()))
        if reserve.free() < _BLOCK:
            reserve.spend()
        reserve.refill(leaving=_BLOCK)
        return reserve

    def free(self) -> int:
        """The disk's free bytes."""
        return shutil.disk_usage(self._folder).free

    def missing(self) -> int:
        return max(0, self.size - self._held())

    def spend(self) -> bool:
        """Frees a portion, not all: whatever filled the disk may still be at it. False if nothing was left."""
        held = self._held()
        with suppress(OSError):
            os.truncate(self._path, max(0, held - max(_BLOCK, (self.size or DEFAULT_BYTES) // _PORTIONS)))
        return self._held() < held

    def refill(self, *, leaving: int) -> None:
        """As far as the disk has room beyond `leaving`. It blocks."""
        start = self._held()
        end = min(self.size, start + self.free() - leaving)
        if start < end:
            block = memoryview(os.urandom(_BLOCK))  # zeros would take no room on a file system that compresses
            with suppress(OSError), open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.seek(start)
                file.writelines(block[: end - position] for position in range(start, end, _BLOCK))

    def _held(self) -> int:
        try:
            return self._path.stat().st_size
        except OSError:
            return 0
