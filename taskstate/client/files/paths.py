"""Recognises the paths that do not name a file: folders, and open descriptors such as /dev/stdout."""

from __future__ import annotations

import errno
import os
import re
from dataclasses import dataclass
from typing import BinaryIO, Literal

_DESCRIPTOR = re.compile(r"(?:/dev|(?P<process>/proc/[0-9]+)(?:/task/[0-9]+)?)/fd/(?P<number>[0-9]{1,9})")
_MOST_LINKS = 40


def names_folder(path: str) -> bool:
    """Whether the path is a folder, or is written as one. It takes text, since `Path` drops a final slash."""
    return os.path.basename(path) in ("", os.curdir, os.pardir) or os.path.isdir(path)


@dataclass(frozen=True)
class Descriptor:
    """A file that a process has open, as /dev/stdout, /dev/fd/3 and /proc/self/fd/3 name one.

    On Linux such a path is a link to the file. Following the link would lose the position, and the shell's `>>`.
    """

    path: str
    number: int | None
    """None for another process's descriptor, which can be reached only through its path."""

    @classmethod
    def named_by(cls, path: str) -> Descriptor | None:
        step = path
        for _ in range(_MOST_LINKS):
            folder, name = os.path.split(step)
            step = os.path.join(os.path.realpath(folder), name)
            if found := _DESCRIPTOR.fullmatch(step):
                is_own = found["process"] in (None, os.path.realpath("/proc/self"))
                return cls(path, int(found["number"]) if is_own else None)
            if not os.path.islink(step):
                return None
            step = os.path.join(os.path.dirname(step), os.readlink(step))
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)

    def open(self, mode: Literal["rb", "wb"]) -> BinaryIO:
        """A stream that goes on from the descriptor's position. Closing the stream leaves the descriptor open."""
        if self.number is None:
            return open(self.path, "rb") if mode == "rb" else open(self.path, "ab")
        try:
            return open(self.number, mode, closefd=False)
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.path) from None
