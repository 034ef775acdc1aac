"""All that is below a directory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from taskstate import Entry
from taskstate.integrations.fsspec.paths import Location, Names

Found = list[tuple[Names, Entry | None]]
"""Files with their entries, and directories without."""
Each = Callable[[Callable[[Location], Found], Sequence[Location]], list[Found]]


def below(top: Location, maxdepth: int | None, empty: Iterable[Names], each: Each) -> tuple[dict[str, Entry], set[str]]:
    """The files and the directories, by path. The directories include the `empty` ones, and `top` if it is one."""
    found = list(top.descendants()) if maxdepth is None else _by_level(top, maxdepth, each)
    parents = {*empty, *(names if entry is None else names[:-1] for names, entry in found)}
    start = len(top.names)
    directories = {names[:end] for names in parents for end in range(start, len(names) + 1)}
    return (
        {top.at(names).path: entry for names, entry in found if entry is not None},
        {top.at(names).path for names in directories if maxdepth is None or len(names) <= start + maxdepth},
    )


def _by_level(top: Location, levels: int, each: Each) -> Found:
    """Lists the directories of each level at once, and nothing deeper, since there may be far more of that."""
    found: Found = []
    level = [top]
    while level and (levels := levels - 1) >= 0:
        children = [child for some in each(lambda parent: list(parent.children()), level) for child in some]
        level = [top.at(names) for names in {names for names, entry in children if entry is None}]
        found += children
    return found
