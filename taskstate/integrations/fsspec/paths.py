"""Paths as state ids. Each name of a path is one exact segment: `out/Part-1` is `out::Part-1~exact~`.

What does not fit in a key goes into a tag, and its digest into the id: `<the names that fit>::/::<digest>`. An entry
that no plain path leads to has escaped names, which `taskstate.protocol.urls` defines.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from taskstate import Entry, Store, Task
from taskstate.integrations.common import digest, is_valid_text
from taskstate.protocol import urls
from taskstate.protocol.keys import SEPARATOR, exact, normal_task_id, segments_of

_OVERFLOW = "/"
_REST_TAG = "fsspec-path"

Names = tuple[str, ...]
Info = dict[str, Any]


@dataclass(frozen=True)
class Location:
    """A file or directory in a store's generic state, or in a task's."""

    namespace: Store | Task
    root: str
    """The namespace's path, as the caller spelt it."""
    names: Names

    @property
    def path(self) -> str:
        return "/".join((self.root, *self.names))

    @property
    def state_id(self) -> str:
        fit, rest = self._split()
        return _prefix(fit) + f"{_OVERFLOW}{SEPARATOR}{digest('/'.join(rest))}" if rest else _prefix(fit)[:-2]

    @property
    def identity(self) -> Names:
        """A tuple that is the same for every spelling of the path, and begins with that of each directory above."""
        root = (normal_task_id(urls.text_of(name)) for name in self.root.split("/"))
        return (*root, *map(urls.text_of, self.names))

    @property
    def tags(self) -> dict[str, str]:
        _, rest = self._split()
        return {_REST_TAG: "/".join(rest)} if rest else {}

    def at(self, names: Sequence[str]) -> Location:
        return Location(self.namespace, self.root, tuple(names))

    def entry(self) -> Entry | None:
        return self.namespace.find(self.state_id) if self.names else None

    def descendants(self, page_size: int = 1000) -> Iterator[tuple[Names, Entry]]:
        fit, rest = self._split()
        return self._files(_prefix((*fit, _OVERFLOW) if rest else fit), page_size)

    def children(self) -> Iterator[tuple[Names, Entry | None]]:
        """A directory has no entry, and may come more than once."""
        fit, rest = self._split()
        overflows = bool(rest)
        for child in () if rest else self.namespace.children(_prefix(fit)):
            if isinstance(child, Entry):
                if names := self._names_of(child):
                    yield names, child
            elif (segments := segments_of(child.removesuffix(SEPARATOR)))[-1] == _OVERFLOW:
                overflows = True
            else:
                yield (*self.names, urls.names_for(segments, self._task_id)[-1]), None
        if overflows:
            depth = len(self.names) + 1
            for names, entry in self._files(_prefix((*fit, _OVERFLOW))):
                yield names[:depth], entry if len(names) == depth else None

    @property
    def _task_id(self) -> str | None:
        return self.namespace.id if isinstance(self.namespace, Task) else None

    def _files(self, prefix: str, page_size: int = 1000) -> Iterator[tuple[Names, Entry]]:
        for entry in self.namespace.list(prefix, page_size=page_size):
            if names := self._names_of(entry):
                yield names, entry

    def _names_of(self, entry: Entry) -> Names:
        """The entry's path through this directory, or nothing if the entry is not below it."""
        stored = segments_of(entry.state_id)
        paths = [urls.names_for(stored, self._task_id)]
        if stored[-2:-1] == [_OVERFLOW] and _REST_TAG in entry.tags:
            paths.insert(0, [*paths[0][:-2], *entry.tags[_REST_TAG].split("/")])
        for path in paths:
            below = path[len(self.names) :]
            names = (*self.names, *below)
            if below and {"", ".", ".."}.isdisjoint(below) and segments_of(self.at(names).state_id) == stored:
                return names
        return ()

    def _split(self) -> tuple[Names, Names]:
        """The segments for the names that fit in the key, and the rest of the names."""
        segments, room = tuple(map(urls.text_of, self.names)), urls.path_bytes(self._task_id)
        for count, (name, segment) in enumerate(zip(self.names, segments, strict=True)):
            room -= len(segment.encode(errors="surrogatepass")) + len(SEPARATOR)
            if not is_valid_text(segment) or (room < 0 and not urls.is_escaped(name)):
                return segments[:count], self.names[count:]
        return segments, ()


def info_of(path: str, entry: Entry | None) -> Info:
    """What fsspec is told of a file, or without an entry of a directory."""
    if entry is None:
        return {"name": path, "type": "directory", "size": 0}
    ids = {"id": entry.id, "state_id": entry.state_id, "etag": entry.etag}
    times = {"created": entry.created, "mtime": entry.modified, "expires_at": entry.expires_at}
    return {"name": path, "type": "file", "size": entry.size, **ids, **times}


def _prefix(segments: Names) -> str:
    return "".join(exact(segment) + SEPARATOR for segment in segments)
