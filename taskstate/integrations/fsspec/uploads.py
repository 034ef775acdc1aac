"""Whole files for `pipe` and `put`. Small ones that have the same namespace and options share their requests."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from fsspec.callbacks import Callback

from taskstate import PreconditionFailed, StateError
from taskstate.integrations.fsspec import errors
from taskstate.integrations.fsspec.paths import Location
from taskstate.protocol import limits


@dataclass(frozen=True)
class Upload:
    source: Any
    """A local file's path, or else the content."""
    target: Location
    options: dict[str, Any]

    @property
    def is_small(self) -> bool:
        if isinstance(self.source, str | os.PathLike):
            return os.path.getsize(self.source) <= limits.BULK_FILE_BYTES
        return isinstance(self.source, bytes | bytearray | memoryview) and len(self.source) <= limits.BULK_FILE_BYTES

    def run(self, callback: Callback) -> None:
        if isinstance(self.source, str | os.PathLike):
            callback.set_size(os.path.getsize(self.source))
        namespace, state_id = self.target.namespace, self.target.state_id
        try:
            namespace.upload(state_id, self.source, progress=lambda n, _: callback.absolute_update(n), **self.options)
        except PreconditionFailed:
            raise errors.already_exists(self.target.path) from None


def content(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):  # which `upload` would take for a local file's name
        raise TypeError(f"A file is made of bytes, not of {type(value).__name__}.")
    return value


def grouped(uploads: Iterable[Upload]) -> list[list[Upload]]:
    """Splits one call's uploads into groups for `run_group`."""
    groups: list[list[Upload]] = []
    filling: dict[str, list[Upload]] = {}
    seen = set()
    for upload in uploads:
        root, identity = upload.target.root, upload.target.identity
        # A path that overflows its key has a tag of its own, and a bulk save names no file twice.
        if upload.target.tags or identity in seen or not upload.is_small:
            groups.append([upload])
            continue
        seen.add(identity)
        if root not in filling or len(filling[root]) == limits.BULK_FILES:
            filling[root] = []
            groups.append(filling[root])
        filling[root].append(upload)
    return groups


def run_group(group: list[Upload], callback: Callback, on_saved: Callable[[Location], None]) -> None:
    """`callback` is the whole call's, which has a branch for each file. The first failure is raised at the end."""
    first = group[0]
    if len(group) == 1:
        with callback.branched(first.source, first.target.path) as branch:
            first.run(branch)
        on_saved(first.target)
        return
    sources = {upload.target.state_id: upload.source for upload in group}
    results = first.target.namespace.upload_many(sources, raise_on_error=False, **first.options)
    failures: list[StateError | OSError] = []
    for upload, result in zip(group, results, strict=True):
        if (error := result.error) is not None:
            exists = isinstance(error, PreconditionFailed)
            failures.append(errors.already_exists(upload.target.path) if exists else error)
            continue
        on_saved(upload.target)
        with callback.branched(upload.source, upload.target.path) as branch:
            branch.set_size(size := (result.entry and result.entry.size) or 0)
            branch.absolute_update(size)
    if failures:
        raise failures[0]
