"""Appending. A stored file never changes, so an append saves a longer one, unless another write came first."""

from __future__ import annotations

import random
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from taskstate import Entry, NotFound, PreconditionFailed
from taskstate.integrations.fsspec.paths import Location
from taskstate.integrations.fsspec.reading import open_entry
from taskstate.protocol.limits import MIB

_IN_MEMORY_BYTES = 8 * MIB
_TRYING_SECONDS = 120
_MOST_TRIES_TO_SKIP = 16


class Appender(tempfile.SpooledTemporaryFile[bytes]):
    """Collects the bytes to append, and ends like the client's `Writer`: its block saves them, unless it raised."""

    def __init__(self, file: Location, options_for: Callable[[Entry | None], dict[str, Any]]) -> None:
        super().__init__(_IN_MEMORY_BYTES)
        self.entry: Entry | None = None
        self._target, self._options_for = file, options_for

    def close(self) -> None:
        """A compressor may close its file, and the bytes are needed until the block ends."""

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if failure is None:
                self._append()
        finally:
            super().close()

    def __del__(self) -> None:
        super().close()

    def _append(self) -> None:
        deadline, tries_to_skip = time.monotonic() + _TRYING_SECONDS, 1
        while True:
            began = time.monotonic()
            try:
                return self._try_once()
            except (PreconditionFailed, NotFound):  # another writer replaced or deleted the file
                if (now := time.monotonic()) >= deadline:
                    raise
            tries_to_skip = min(2 * tries_to_skip, _MOST_TRIES_TO_SKIP)
            time.sleep(min(deadline - now, random.uniform(0, tries_to_skip * (now - began))))

    def _try_once(self) -> None:
        file = self._target
        options: dict[str, Any]
        with ExitStack() as stack:
            try:
                old, entry = open_entry(file)
            except NotFound:
                parts, options = [], self._options_for(None) | {"create_only": True}
            else:
                parts, options = [stack.enter_context(old)], self._options_for(entry) | {"etag": entry.etag}
            self.seek(0)
            with file.namespace.open(file.state_id, "wb", **options) as writer:
                for part in (*parts, self):
                    shutil.copyfileobj(part, writer, MIB)
            self.entry = writer.entry
