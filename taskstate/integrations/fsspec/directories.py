"""Empty directories. Storage has only files, so the file system remembers the directories that it was asked to make."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator

from taskstate.integrations.fsspec.paths import Location, Names

_MOST_LASTING = 10_000


class EmptyDirectories:
    """Once a directory has a file, it exists through its files, so that it goes when their task is cleaned up.

    A `lasting` directory is empty again when this file system deletes a file in it.
    """

    def __init__(self) -> None:
        self._empty: dict[Names, Names] = {}
        """Each directory's names, by its identity."""
        self._lasting: OrderedDict[Names, Names] = OrderedDict()

    def add(self, directory: Location, *, lasting: bool) -> None:
        if not directory.names:
            return
        self._empty[directory.identity] = directory.names
        if lasting:
            self._lasting[directory.identity] = directory.names
            if len(self._lasting) > _MOST_LASTING:
                self._lasting.popitem(last=False)

    def under(self, directory: Location) -> Iterator[Names]:
        """The names of those that are this directory or below it."""
        identity, depth = directory.identity, len(directory.names)
        for made, names in self._empty.copy().items():  # a copy, since other threads may add to it
            if made[: len(identity)] == identity:
                yield (*directory.names, *names[depth:])

    def remove(self, directory: Location) -> None:
        self._empty.pop(directory.identity, None)
        self._lasting.pop(directory.identity, None)

    def file_saved(self, file: Location) -> None:
        for identity in _lineage(file):
            self._empty.pop(identity, None)

    def file_deleted(self, file: Location) -> None:
        for identity in _lineage(file):
            if names := self._lasting.get(identity):
                self._empty[identity] = names


def _lineage(file: Location) -> Iterator[Names]:
    identity = file.identity
    return (identity[:depth] for depth in range(len(identity) + 1))
