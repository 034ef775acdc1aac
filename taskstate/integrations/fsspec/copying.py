"""Copies and moves on the server."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from taskstate import Entry, NotFound, PreconditionFailed
from taskstate.integrations.fsspec.paths import Location


@dataclass
class Copy:
    source: Location
    entry: Entry
    """The version of the source that is copied."""
    target: Location

    def run(self, options_for: Callable[[Location, Entry], dict[str, Any]]) -> None:
        while True:
            options = options_for(self.target, self.entry)
            try:
                self.target.namespace.copy(self.entry, self.target.state_id, source_etag=self.entry.etag, **options)
                return
            except PreconditionFailed:
                if (newer := self.source.namespace.get(self.source.state_id)).etag == self.entry.etag:
                    raise
                self.entry = newer


def refuse_overlap(copies: list[Copy]) -> None:
    taken = {copy.source.identity for copy in copies}
    for target in (copy.target for copy in copies):
        if target.identity in taken:
            raise shutil.SameFileError(f"{target.path} would be overwritten, and is also a source or another target.")
        taken.add(target.identity)


def delete_sources(copies: Iterable[Copy]) -> None:
    """A source that was written after its copy stays, as if that write had come after the move."""
    for _, group in groupby(copies, lambda copy: copy.source.root):
        some = list(group)
        etags = {copy.entry.state_id: copy.entry.etag for copy in some}
        for result in some[0].source.namespace.delete_many(etags, etags=etags, raise_on_error=False):
            if result.error and not isinstance(result.error, PreconditionFailed | NotFound):
                raise result.error
