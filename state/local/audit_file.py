"""The audit log of `taskstate serve`: a rotated file in the data folder, which all its processes share."""

from __future__ import annotations

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import pairwise
from pathlib import Path

from state.adapters.embedded.reserve import largest_file
from state.telemetry import audit_logger, log
from taskstate.protocol import limits

FILE_BYTES = 16 * limits.MIB
OLD_FILES = 9


@contextmanager
def writing_audit_log(folder: Path, *, also_print: bool) -> Iterator[None]:
    handler = SharedRotatingFile(folder / "audit.log", min(FILE_BYTES, largest_file() // 2), OLD_FILES)
    audit_logger.addHandler(handler)
    audit_logger.propagate = also_print
    try:
        yield
    finally:
        audit_logger.propagate = True
        audit_logger.removeHandler(handler)
        handler.close()


class SharedRotatingFile(logging.Handler):
    """Opens the file for each line, under a lock on its folder, so that no process writes to one that was rotated."""

    def __init__(self, path: Path, most_bytes: int, old_files: int) -> None:
        super().__init__()
        self._paths = [path, *(path.with_name(f"{path.name}.{age}") for age in range(1, old_files + 1))]
        self._most_bytes = most_bytes

    def emit(self, record: logging.LogRecord) -> None:
        """A full disk must not stop the deletes that make room, so the line then goes to the server's own log."""
        try:
            folder = os.open(self._paths[0].parent, os.O_RDONLY)
            try:
                fcntl.flock(folder, fcntl.LOCK_EX)
                self._append(record.getMessage())
            finally:
                os.close(folder)
        except OSError as error:
            log(logging.ERROR, "audit_not_written", reason=error.strerror, line=record.getMessage())

    def _append(self, line: str) -> None:
        with open(self._paths[0], "ab", opener=partial(os.open, mode=0o600)) as file:
            file.write(f"{line}\n".encode())
            is_full = file.tell() >= self._most_bytes
        for older, newer in pairwise(reversed(self._paths)) if is_full else ():
            with suppress(FileNotFoundError):
                newer.replace(older)
