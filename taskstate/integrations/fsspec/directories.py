"""Empty directories. Storage has only files, so a directory that was made is remembered until it has one."""

from __future__ import annotations

from collections.abc import Iterator

from taskstate.integrations.fsspec.paths import Location, Names


class EmptyDirectories:
    """Threads share it, so each method works on a copy of the dictionary."""

    def __init__(self) -> None:
        self._names: dict[Names, Names] = {}
        """Each directory's names, by its identity."""

    def add(self, directory: Location) -> None:
        if directory.names:
            self._names[directory.identity] = directory.names

    def under(self, directory: Location) -> Iterator[Names]:
        """The names of those that are this directory or below it."""
        identity, depth = directory.identity, len(directory.names)
        for made, names in self._names.copy().items():
            if made[: len(identity)] == identity:
                yield (*directory.names, *names[depth:])

    def remove(self, directory: Location) -> None:
        self._names.pop(directory.identity, None)

    def filled_by(self, file: Location) -> None:
        """The directories above a file exist through that file from now on, and end with it."""
        identity = file.identity
        for depth in range(len(identity) + 1):
            self._names.pop(identity[:depth], None)
