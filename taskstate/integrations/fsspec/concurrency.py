"""fsspec's asynchronous interface over blocking methods, and through it concurrent transfers of many files."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from fsspec.asyn import AsyncFileSystem, get_loop
from fsspec.callbacks import DEFAULT_CALLBACK, Callback

T = TypeVar("T")
U = TypeVar("U")

AT_ONCE = 16

_threads: WeakKeyDictionary[asyncio.AbstractEventLoop, ThreadPoolExecutor] = WeakKeyDictionary()
"""Each event loop's threads for requests. Its default ones are as few as six, which suits work for the processor."""


def _on_thread(name: str) -> Callable[..., Coroutine[Any, Any, Any]]:
    async def method(self: ThreadedFileSystem, *args: Any, **kwargs: Any) -> Any:
        return await self._in_thread(partial(getattr(self, name), *args, **kwargs))

    return method


class ThreadedFileSystem(AsyncFileSystem):
    """A subclass writes the blocking methods, and each coroutine runs one of them on a thread.

    fsspec would run blocking calls on its event loop's thread instead. That does not survive a fork, and the client
    tells by the calling thread which attempt a write belongs to.
    """

    mirror_sync_methods = False

    def __init__(self, asynchronous: bool, loop: asyncio.AbstractEventLoop | None, batch_size: int | None) -> None:
        super().__init__(asynchronous=True, batch_size=batch_size or AT_ONCE)  # True starts no event loop
        self.asynchronous, self._loop = asynchronous, loop

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        """An event loop for the libraries that run this file system's coroutines from blocking code."""
        return self._loop or get_loop()

    _cat_file = _on_thread("cat_file")
    _copy = _on_thread("copy")
    _cp_file = _on_thread("cp_file")
    _du = _on_thread("du")
    _exists = _on_thread("exists")
    _expand_path = _on_thread("expand_path")
    _find = _on_thread("find")
    _get_file = _on_thread("get_file")
    _glob = _on_thread("glob")
    _info = _on_thread("info")
    _isfile = _on_thread("isfile")
    _ls = _on_thread("ls")
    _makedirs = _on_thread("mkdir")
    _mkdir = _on_thread("mkdir")
    _mv_file = _on_thread("mv")
    _pipe_file = _on_thread("pipe_file")
    _put_file = _on_thread("put_file")
    _rm = _on_thread("rm")
    _rm_file = _on_thread("rm_file")

    def cat(self, path: Any, recursive: bool = False, on_error: str = "raise", **kwargs: Any) -> Any:
        return self._run(self._cat(path, recursive, on_error, **kwargs), kwargs)

    def cat_ranges(
        self, paths: Any, starts: Any, ends: Any, max_gap: None = None, on_error: str = "return", **kwargs: Any
    ) -> Any:
        return self._run(self._cat_ranges(paths, starts, ends, max_gap, on_error=on_error, **kwargs), kwargs)

    def get(
        self,
        rpath: Any,
        lpath: Any,
        recursive: bool = False,
        callback: Callback = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **kwargs: Any,
    ) -> None:
        self._run(self._get(rpath, lpath, recursive, callback, maxdepth=maxdepth, **kwargs), kwargs)

    def pipe(self, path: Any, value: bytes | None = None, **kwargs: Any) -> None:
        self._run(self._pipe(path, value, **kwargs), kwargs)

    def put(
        self,
        lpath: Any,
        rpath: Any,
        recursive: bool = False,
        callback: Callback = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **kwargs: Any,
    ) -> None:
        self._run(self._put(lpath, rpath, recursive, callback, maxdepth=maxdepth, **kwargs), kwargs)

    def sizes(self, paths: Any) -> list[int]:
        return self._each(self.size, list(paths))

    async def _in_thread(self, call: Callable[[], T]) -> T:
        if (loop := asyncio.get_running_loop()) not in _threads:
            _threads[loop] = ThreadPoolExecutor(max(AT_ONCE, self.batch_size))
        return await loop.run_in_executor(_threads[loop], contextvars.copy_context().run, call)

    def _each(self, work: Callable[[T], U], items: Sequence[T]) -> list[U]:
        """Works on several items at once. After a failure, those that have begun end, and no others begin."""
        if len(items) <= 1:
            return [work(item) for item in items]
        threads = ThreadPoolExecutor(self.batch_size if self.batch_size > 0 else AT_ONCE)
        try:
            begun = [threads.submit(contextvars.copy_context().run, work, item) for item in items]
            return [future.result() for future in begun]
        finally:
            threads.shutdown(cancel_futures=True)

    def _run(self, work: Coroutine[Any, Any, Any], call: dict[str, Any]) -> Any:
        """Runs a coroutine on threads that end with it, so that no write goes on after the call has raised.

        The event loop is not on the calling thread, which may be running one already, as in a notebook.
        """
        runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        loop = runner.get_loop()
        _threads[loop] = ThreadPoolExecutor(max(AT_ONCE, call.get("batch_size") or self.batch_size))
        loop.set_default_executor(_threads[loop])  # which the runner waits for
        with ThreadPoolExecutor(1) as thread:
            result = thread.submit(runner.run, work, context=contextvars.copy_context())
            try:
                return result.result()
            finally:
                if not result.done():  # the caller was interrupted
                    loop.call_soon_threadsafe(lambda: [task.cancel() for task in asyncio.all_tasks()])
                thread.submit(runner.close)
