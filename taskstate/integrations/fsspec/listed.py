"""What listings have shown during one call. fsspec lists a directory, and then asks about each of its paths in turn.

Nothing is kept from one call to the next, so no answer is older than the call that gets it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from taskstate import Entry


@dataclass
class Listed:
    """A path may be both a file and a directory, and a listing that shows one shows the other."""

    file_system: object = None
    files: dict[str, Entry] = field(default_factory=dict)
    directories: set[str] = field(default_factory=set)

    def __contains__(self, path: str) -> bool:
        return path in self.files or path in self.directories

    def only_file(self, path: str) -> bool:
        return path in self.files and path not in self.directories

    def only_directory(self, path: str) -> bool:
        return path in self.directories and path not in self.files


_current: ContextVar[Listed | None] = ContextVar("listed", default=None)


def listed_by(file_system: object) -> Listed:
    """Outside a call that remembers, it is empty, and what is added to it is dropped."""
    listed = _current.get()
    return listed if listed is not None and listed.file_system is file_system else Listed()


@contextmanager
def remembering_listings(file_system: object) -> Iterator[None]:
    if listed_by(file_system).file_system is not None:  # an outer call remembers already
        yield
        return
    token = _current.set(listed := Listed(file_system))
    try:
        yield
    finally:
        listed.file_system = None  # a callback may have copied the context
        _current.reset(token)
