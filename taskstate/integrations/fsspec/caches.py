"""Writes through `simplecache::` and `filecache::`, which upload their local copy even if the write raised.

Their upload is an ordinary `put`, and they tell the file system nothing when they open a file. So importing this module
makes their file class note when each file was opened, and refuse to append to ours. That changes nothing for other file
systems.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import wraps
from typing import Any
from weakref import WeakValueDictionary

from fsspec.implementations.cached import LocalTempFile

from taskstate import InvalidRequest
from taskstate.integrations.fsspec.closing import Opened, not_saved
from taskstate.protocol import urls

_by_local_path: WeakValueDictionary[str, LocalTempFile] = WeakValueDictionary()
_open_local_copy = LocalTempFile.__init__


@wraps(_open_local_copy)
def _open_and_note(
    file: LocalTempFile, fs: Any, path: str, fn: str, mode: str = "wb", *args: Any, **kwargs: Any
) -> None:
    if "a" in mode and _leads_to_taskstate(fs):
        raise InvalidRequest(
            f"A cache cannot append to {path!r}: it would replace the file with its own copy, and lose the bytes that "
            "this copy lacks. Open the file without the cache."
        )
    _open_local_copy(file, fs, path, fn, mode, *args, **kwargs)
    file.taskstate_opened = Opened()
    _by_local_path[file.fn] = file


LocalTempFile.__init__ = _open_and_note


def _leads_to_taskstate(fs: Any) -> bool:
    """Follows a chain of file systems, each of which has the next as `fs`."""
    return fs is not None and (type(fs).protocol == urls.SCHEME or _leads_to_taskstate(getattr(fs, "fs", None)))


def require_whole(local_paths: Iterable[Any]) -> None:
    """Refuses to upload a cache's copy whose write was interrupted, and removes it, so that no read finds it."""
    refusal = None
    for file in filter(None, map(_by_local_path.get, local_paths)):
        file.fh.close()  # `fsspec.open_files` uploads its files before it closes them
        if (interruption := file.taskstate_opened.interruption()) is not None:
            file.closed = True
            with suppress(FileNotFoundError):
                os.remove(file.fn)
            refusal = not_saved(file.path, interruption)
    if refusal is not None:
        raise refusal
