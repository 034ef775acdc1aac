"""A path that names a file or a directory means that, before it is a pattern. fsspec has it the other way round."""

from __future__ import annotations

import glob
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.implementations.local import trailing_sep
from fsspec.utils import other_paths

from taskstate import InvalidKey


def literal_part(fs: AbstractFileSystem, path: str) -> str:
    """The longest start of the path that exists although its last name looks like a pattern, or else nothing."""
    names = path.split("/")
    for end in range(len(names), 2, -1):  # the first two names are a store's and `state` or `tasks`
        try:
            if glob.has_magic(names[end - 1]) and fs.exists(start := "/".join(names[:end])):
                return start
        except InvalidKey:
            continue
    return ""


def literal_pairs(
    source_fs: AbstractFileSystem,
    source: Any,
    target_fs: AbstractFileSystem,
    target: Any,
    recursive: bool,
    maxdepth: int | None,
) -> tuple[Any, Any]:
    """If the source exists and looks like a pattern, the lists of sources and targets, which fsspec takes as they are.

    Expanding the source literally is not enough, because fsspec also takes a pattern's target for a directory.
    """
    if not (isinstance(source, str) and glob.has_magic(source) and _exists(source_fs, source)):
        return source, target
    sources = source_fs.expand_path([source], recursive, maxdepth, assume_literal=True)
    if not recursive or maxdepth is not None:
        sources = [path for path in sources if not source_fs.isdir(path)]
    if isinstance(target, list):
        return sources, target
    if not sources:
        return [], []
    into_directory = (trailing_sep(str(target)) or target_fs.isdir(target)) and not trailing_sep(source)
    return sources, other_paths(sources, str(target), exists=into_directory)


def _exists(fs: AbstractFileSystem, path: str) -> bool:
    try:
        return bool(fs.exists(path))
    except InvalidKey:  # a pattern may stand where a path needs `state` or `tasks`
        return False


def is_absent_name(fs: AbstractFileSystem, path: Any) -> bool:
    """Whether a path that is to be deleted is absent and only looks like a pattern, as zarr's new `run[1]` does."""
    return glob.has_magic(text := str(path)) and "*" not in text and not _exists(fs, text)
