"""Writes through `simplecache::` and `filecache::`, which upload their local copy even if it is not whole.

Their upload is an ordinary `put`, and they tell the file system nothing when they open a file. So importing this module
makes them replace a file of ours through a `CachedWrite`, and pass any other write straight on. That changes nothing
for other file systems.
"""

from __future__ import annotations

import os
import uuid
import warnings
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import Any, NoReturn
from weakref import WeakValueDictionary

from fsspec import AbstractFileSystem
from fsspec.implementations.cached import LocalTempFile, WholeFileCacheFileSystem

from taskstate import InvalidRequest
from taskstate.integrations.fsspec.closing import Opened, not_saved
from taskstate.protocol import urls

_by_local_path: WeakValueDictionary[str, CachedWrite] = WeakValueDictionary()


class CachedWrite(LocalTempFile):
    """Writes to a local file of its own, which enters the cache only when it is whole."""

    fn: str
    closed = True  # until there is a local file

    def __init__(self, fs: Any, path: str, fn: str, mode: str = "wb", *args: Any, **kwargs: Any) -> None:
        if "w" not in mode:
            raise InvalidRequest(
                f"A cache cannot open {path!r} in the mode {mode!r}: it would replace the file with its own copy, and "
                "lose the bytes that this copy lacks. Open the file without the cache."
            )
        super().__init__(fs, path, f"{fn}.{uuid.uuid4().hex}", mode, *args, **kwargs)
        self._path_in_cache, self._opened, self._wrapper_dropped = fn, Opened(), False
        _by_local_path[self.fn] = self

    def close(self) -> None:
        wrapper_dropped, self._wrapper_dropped = self._wrapper_dropped, False
        if wrapper_dropped or self.closed:
            return
        self.require_whole()
        os.replace(self.fn, self._path_in_cache)
        self.fn = self._path_in_cache
        try:
            super().close()
        except BaseException:
            self.discard()  # or a read would find what the server refused
            raise

    def require_whole(self) -> None:
        self.fh.close()
        if (interruption := self._opened.interruption()) is not None:
            self.discard()
            raise not_saved(self.path, interruption)

    def discard(self) -> None:
        self.closed = True
        with suppress(FileNotFoundError):
            super().discard()

    def _dealloc_warn(self, _wrapper: object) -> None:
        """A `TextIOWrapper` that was dropped calls this before it closes its file, which would save half of it."""
        self._wrapper_dropped = True

    def __reduce__(self) -> NoReturn:
        raise ValueError("A file that is open for writing cannot be pickled.")

    def __del__(self) -> None:
        if not self.closed:
            self.discard()
            warnings.warn("A taskstate file was never closed, so it was not saved.", RuntimeWarning, stacklevel=2)


def _new_local_file(cls: type, fs: Any = None, *_: Any, **__: Any) -> Any:
    return object.__new__(CachedWrite if _leads_to_taskstate(fs) else cls)


def _open(self: Any, path: str, mode: str = "rb", *args: Any, **kwargs: Any) -> Any:
    """A cache's own append would lose bytes, its compressor never closes the file, and its transaction saves halves."""
    is_plain = "w" in mode and not kwargs.get("compression") and not self._intrans and not getattr(self, "parts", None)
    if "r" in mode or is_plain or not _leads_to_taskstate(self):
        return AbstractFileSystem.open(self, path, mode, *args, **kwargs)
    with suppress(FileNotFoundError):
        os.remove(os.path.join(self.storage[-1], self._mapper(self._strip_protocol(path))))
    return self.fs.open(path, mode, *args, **{"autocommit": not self._intrans, **kwargs})


LocalTempFile.__new__ = staticmethod(_new_local_file)
WholeFileCacheFileSystem.open = _open


def _leads_to_taskstate(fs: Any) -> bool:
    """Follows a chain of file systems, each of which has the next as `fs`."""
    return fs is not None and (type(fs).protocol == urls.SCHEME or _leads_to_taskstate(getattr(fs, "fs", None)))


def require_whole(local_paths: Iterable[Any]) -> None:
    """For `fsspec.open_files`, which uploads its files before it closes them."""
    with ExitStack() as checks:  # so that all are discarded if one is
        for file in filter(None, map(_by_local_path.get, local_paths)):
            checks.callback(file.require_whole)
