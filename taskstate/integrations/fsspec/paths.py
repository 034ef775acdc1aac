"""Paths as state ids. Each name of a path is one exact segment: `out/Part-1` is `out::Part-1~exact~`.

What does not fit in a key goes into a tag, and its digest into the id: `<the names that fit>::/::<digest>`. No name has
a slash, so that segment is never a directory of a user's.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from taskstate import Entry, Store, Task
from taskstate.integrations.common import DIGEST_LENGTH, digest, is_valid_text
from taskstate.protocol.keys import SEPARATOR, exact, normal_task_id, segments_of
from taskstate.protocol.limits import KEY_BYTES

_OVERFLOW = "/"
_REST_TAG = "fsspec-path"
_RESERVED_BYTES = len("isolation::::task::::state::/::") + 64 + DIGEST_LENGTH
"""The rest of a full key, with an isolation key of up to 64 bytes."""

Names = tuple[str, ...]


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
    def identity(self) -> tuple[str, ...]:
        """The same for every spelling of the store and the task."""
        return (*map(normal_task_id, self.root.split("/")), "/".join(self.names))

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
            elif (name := segments_of(child.removesuffix(SEPARATOR))[-1]) == _OVERFLOW:
                overflows = True
            elif _is_name(name):
                yield (*fit, name), None
        if overflows:
            depth = len(self.names) + 1
            for names, entry in self._files(_prefix((*fit, _OVERFLOW))):
                yield names[:depth], entry if len(names) == depth else None

    def _files(self, prefix: str, page_size: int = 1000) -> Iterator[tuple[Names, Entry]]:
        depth = len(self.names)
        for entry in self.namespace.list(prefix, page_size=page_size):
            if len(names := self._names_of(entry)) > depth and names[:depth] == self.names:
                yield names, entry

    def _names_of(self, entry: Entry) -> Names:
        """Empty for an entry that no path leads to, such as one with a slash in a segment."""
        stored = names = segments_of(entry.state_id)
        if stored[-2:-1] == [_OVERFLOW]:
            names = [*stored[:-2], *entry.tags.get(_REST_TAG, "").split("/")]
        reachable = all(map(_is_name, names)) and segments_of(self.at(names).state_id) == stored
        return tuple(names) if reachable else ()

    def _split(self) -> tuple[Names, Names]:
        """The names that fit in the key, and the rest."""
        room = KEY_BYTES - _RESERVED_BYTES
        if isinstance(self.namespace, Task):  # measured as stored, so that every spelling of the id agrees
            room -= len(SEPARATOR.join(segments_of(normal_task_id(self.namespace.id))).encode())
        for count, name in enumerate(self.names):
            if not is_valid_text(name) or (room := room - len(name.encode()) - len(SEPARATOR)) < 0:
                return self.names[:count], self.names[count:]
        return self.names, ()


def _is_name(text: str) -> bool:
    return text not in ("", ".", "..") and "/" not in text


def _prefix(names: Names) -> str:
    return "".join(exact(name) + SEPARATOR for name in names)
