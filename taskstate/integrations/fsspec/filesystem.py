"""The file system of `taskstate://STORE/tasks/TASK/PATH` and `taskstate://STORE/state/PATH`."""

from __future__ import annotations

import asyncio
import codecs
import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import lru_cache, partial
from itertools import groupby
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from fsspec import AbstractFileSystem
from fsspec.asyn import _run_coros_in_chunks
from fsspec.callbacks import DEFAULT_CALLBACK, Callback
from fsspec.core import get_compression
from fsspec.implementations.local import LocalFileSystem, make_path_posix
from fsspec.utils import check_contained

from taskstate import Entry, InvalidKey, InvalidRequest, NotFound, StateClient, Store, Task
from taskstate.integrations.common import environment, environment_client
from taskstate.integrations.fsspec import caches, copying, errors, parts, patterns, trees, uploads
from taskstate.integrations.fsspec.appending import Appender
from taskstate.integrations.fsspec.async_files import AsyncReadFile, AsyncWriteFile
from taskstate.integrations.fsspec.concurrency import ThreadedFileSystem
from taskstate.integrations.fsspec.directories import EmptyDirectories
from taskstate.integrations.fsspec.listed import listed_by, remembering_listings
from taskstate.integrations.fsspec.paths import Info, Location, info_of
from taskstate.integrations.fsspec.reading import ReadFile, read_part, read_whole
from taskstate.integrations.fsspec.writing import TextWriteFile, WriteFile
from taskstate.protocol import urls
from taskstate.protocol.keys import normal_segment, normal_task_id

N = TypeVar("N", Store, Task)

_WRITE_OPTIONS = ("ttl", "keep_after_task", "sensitive", "tags")
_UNSUPPORTED = "A taskstate file is opened with mode r, w, x or a, and is written in no transaction."


class TaskStateFileSystem(ThreadedFileSystem):
    """`ttl`, `keep_after_task`, `sensitive` and `tags` apply to every file written, and a call may give its own.

    Files of the task `task_id` are written as its `attempt`, which `job.storage_options` gives. Any other option is
    `StateClient`'s. `endpoint_url` is `url` under a name that fsspec's `url_to_fs` does not take for its own argument.

    `client` gives a `StateClient` of your own. `batch_size` is how many transfers run at once, 16 by default.

    A path may have 4 KB, and no `..`. An entry that holds a value reads as its JSON. A directory exists while a file is
    in it. Each opening of a file is saved by itself, and there are no fsspec transactions. An append and `mv` start the
    file's `ttl` again. `cp` and `mv` refuse to overwrite a file that they also have to read.
    """

    protocol = urls.SCHEME

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        endpoint_url: str | None = None,
        client: StateClient | None = None,
        task_id: str | None = None,
        attempt: int | None = None,
        asynchronous: bool = False,
        loop: asyncio.AbstractEventLoop | None = None,
        batch_size: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(asynchronous, loop, batch_size)
        for name in ("use_listings_cache", "listings_expiry_time", "max_paths"):  # nothing is cached
            options.pop(name, None)
        self.parts: parts.Parts | None = options.pop("parts", None)
        self._defaults = _given({name: options.pop(name, None) for name in _WRITE_OPTIONS})
        if attempt is not None and task_id is None:
            raise InvalidRequest("`attempt` needs the `task_id` that it belongs to. `job.storage_options` has both.")
        self._task_id, self._attempt = task_id, attempt
        url = url or endpoint_url
        self._client = client
        self._empty_by_client: WeakKeyDictionary[StateClient, EmptyDirectories] = WeakKeyDictionary()
        self._client_for = lru_cache(1)(lambda *_environment: StateClient(url, token, **options))
        self._takes_options = bool(url or token or options)
        if self._takes_options and client is None:
            self._client_for(*environment())  # so that a wrong option is refused now

    @property
    def client(self) -> StateClient:
        """fsspec caches this file system, and tests change the environment."""
        if self._client is not None:
            return self._client
        return self._client_for(*environment()) if self._takes_options else environment_client()

    @property
    def _empty(self) -> EmptyDirectories:
        return self._empty_by_client.setdefault(self.client, EmptyDirectories())

    @staticmethod
    def _get_kwargs_from_urls(path: str) -> dict[str, Any]:
        # fsspec would cache a file system for each such write, and for good.
        return {"parts": planned, "skip_instance_cache": True} if (planned := parts.planned_by_caller()) else {}

    def __reduce__(self) -> Any:
        make, (cls, args, options) = super().__reduce__()
        return make, (cls, args, options | {"skip_instance_cache": True} if self.parts else options)

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        stripped = super()._strip_protocol(path)
        if isinstance(stripped, list):
            return stripped
        return "/".join(name for name in stripped.split("/") if name not in ("", "."))

    def info(self, path: str, **_: Any) -> Info:
        path = self._strip_protocol(path)
        if path in (listed := listed_by(self)):
            return info_of(path, listed.files.get(path))
        if (location := self._locate(path)) is None or path.count("/") == 1:
            stores = {normal_segment(store.name, "store name") for store in self.client.stores()}
            if not path or normal_segment(urls.text_of(path.split("/")[0]), "store name") in stores:
                return info_of(path, None)
        elif (entry := location.entry()) or any(self._empty.under(location)) or any(location.descendants(page_size=1)):
            return info_of(path, entry)
        raise errors.not_found(path)

    def exists(self, path: str, **_: Any) -> bool:
        return self._type(path) is not None

    def isfile(self, path: str) -> bool:
        return self._type(path) == "file"

    def created(self, path: str) -> datetime:
        return self._entry(path).created

    def modified(self, path: str) -> datetime:
        return self._entry(path).modified

    def sign(self, path: str, expiration: int = 100, **_: Any) -> str:
        """The URL lasts 15 minutes, whatever `expiration` says."""
        with self._file(path) as file:
            return file.namespace.download_url(file.state_id).url

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Info] | list[str]:
        path = self._strip_protocol(path)
        if (location := self._locate(path)) is None:
            self.info(path)
            found = [info_of(f"{path}/{name}".lstrip("/"), None) for name in self._top_directories(path)]
        else:
            children = {(names, entry is None): entry for names, entry in location.children()}
            depth = len(location.names) + 1
            children |= {(names[:depth], True): None for names in self._empty.under(location) if len(names) >= depth}
            found = [info_of(location.at(names).path, entry) for (names, _), entry in children.items()]
            if not found and (info := self.info(path))["type"] == "file":
                found = [info]
        found.sort(key=lambda info: info["name"])
        return found if detail else [info["name"] for info in found]

    def find(
        self, path: str, maxdepth: int | None = None, withdirs: bool = False, detail: bool = False, **kwargs: Any
    ) -> Any:
        """One listing, where fsspec would make one for each directory. With `maxdepth`, a level is listed at once."""
        if (location := self._locate(path)) is None or (maxdepth is not None and maxdepth < 1):
            return super().find(path, maxdepth, withdirs, detail, **kwargs)
        listed, top = listed_by(self), location.path
        if listed.only_file(top):
            files, directories = {top: listed.files[top]}, set[str]()
        else:
            files, directories = trees.below(location, maxdepth, self._empty.under(location), self._each)
            listed.files |= files
            listed.directories |= directories - {top}
            if not files and (entry := location.entry()):
                files[top] = entry
        names = sorted({*files, *directories} if withdirs else files)
        return {name: info_of(name, files.get(name)) for name in names} if detail else names

    def expand_path(self, *args: Any, **kwargs: Any) -> Any:
        with remembering_listings(self):
            return super().expand_path(*args, **kwargs)

    def du(self, *args: Any, **kwargs: Any) -> Any:
        with remembering_listings(self):
            return super().du(*args, **kwargs)

    def glob(self, path: str, maxdepth: int | None = None, **kwargs: Any) -> Any:
        stripped = self._strip_protocol(path)
        if (literal := patterns.literal_part(self, stripped)) == stripped and literal:
            return {literal: self.info(literal)} if kwargs.get("detail") else [literal]
        if literal:
            path = glob.escape(literal) + stripped.removeprefix(literal) + ("/" if path.endswith("/") else "")
        return super().glob(path, maxdepth, **kwargs)

    def mkdir(self, path: str, create_parents: bool = True, **_: Any) -> None:
        if location := self._locate(path):
            self._empty.add(location, lasting=True)

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        """The directory ends with its last file, because `fsspec.open` calls this for every file that it writes."""
        if location := self._locate(path):
            self._empty.add(location, lasting=False)

    def rmdir(self, path: str) -> None:
        if location := self._locate(path):
            self._empty.remove(location)

    def open(
        self,
        path: str,
        mode: str = "rb",
        block_size: int | None = None,
        cache_options: dict[str, Any] | None = None,
        compression: str | None = None,
        **kwargs: Any,
    ) -> Any:
        if "r" in mode:
            return super().open(path, mode, block_size, cache_options, compression, **kwargs)
        # fsspec's wrappers for text and compression would not tell the file how its block ended.
        compression = get_compression(self._strip_protocol(path), compression)
        kwargs = {"autocommit": not self._intrans, "compression": compression, **kwargs}
        if "b" in mode:
            return self._open(path, mode, block_size, **kwargs)
        encoding = kwargs.get("encoding") or "utf-8"
        charset = codecs.lookup(encoding).name.removesuffix("-sig")
        kwargs.setdefault("content_type", None if compression else f"text/plain; charset={charset}")
        file = self._open(path, mode.replace("t", "") + "b", block_size, **kwargs)
        return TextWriteFile(file, encoding, kwargs.get("errors"), kwargs.get("newline"))

    async def open_async(self, path: str, mode: str = "rb", **kwargs: Any) -> AsyncReadFile | AsyncWriteFile:
        if "b" not in mode or kwargs.get("compression"):
            raise ValueError("An asynchronous file is binary, and is not compressed.")
        file = await asyncio.to_thread(self.open, path, mode, **kwargs)
        return AsyncReadFile(file) if mode == "rb" else AsyncWriteFile(file)

    def _open(
        self, path: str, mode: str = "rb", block_size: int | None = None, autocommit: bool = True, **kwargs: Any
    ) -> Any:
        with self._file(path) as file:
            if mode == "rb":
                return ReadFile(self, file, block_size, **kwargs)
            if not autocommit or mode not in ("wb", "xb", "ab"):
                raise NotImplementedError(_UNSUPPORTED)
            call = kwargs | {"block_size": block_size}
            if self.parts:
                return parts.open_part(self.parts, file, call, self._open_to_write)
            return self._open_to_write(file, mode, call)

    def _open_to_write(self, file: Location, mode: str, call: dict[str, Any]) -> WriteFile:
        entry = None if mode == "wb" else file.entry()
        if mode == "xb" and entry:
            raise errors.already_exists(file.path)
        content_type = _given({"content_type": call.get("content_type")})
        options = self._write_options(file, call) | content_type
        options["create_only"] = mode == "xb"

        def append_options(old: Entry | None) -> dict[str, Any]:
            if old is None:
                return options
            kept = {"content_type": old.content_type, "create_only": False}
            return self._write_options(file, call, _lifetime(old) | {"tags": old.tags}) | kept

        writer = Appender(file, append_options) if mode == "ab" else file.namespace.open(file.state_id, "wb", **options)
        position = (entry and entry.size) or 0
        opened = WriteFile(self, file.path, mode, writer, call["block_size"], call.get("compression"), position)
        opened.on_saved.append(partial(self._empty.file_saved, file))
        return opened

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        with self._file(path) as file:
            return read_whole(file) if not start and end is None else read_part(file, slice(start, end))

    def get_file(
        self, rpath: str, lpath: Any = None, callback: Callback = DEFAULT_CALLBACK, outfile: Any = None, **kwargs: Any
    ) -> None:
        """A local file gets the whole download or stays as it was, so that no cache keeps half of one."""

        def progress(done: int, total: int | None) -> None:
            callback.set_size(total)
            callback.absolute_update(done)

        is_path = outfile is None and isinstance(lpath, str | os.PathLike)
        if is_path and (file := self._locate(rpath)) and file.names and not listed_by(self).only_directory(file.path):
            if not os.path.isdir(folder := os.path.dirname(os.path.abspath(lpath))):
                os.makedirs(folder, exist_ok=True)
            # fsspec's own method serves a value or a directory, or finds nothing.
            with suppress(NotFound, IsADirectoryError):
                file.namespace.download(file.state_id, lpath, progress=progress)
                return
        super().get_file(rpath, lpath, callback, outfile, **kwargs)

    async def _get(self, rpath: Any, lpath: Any, recursive: bool = False, *args: Any, **kwargs: Any) -> Any:
        pairs = (self, rpath, LocalFileSystem(), lpath, recursive, kwargs.get("maxdepth"))
        sources, targets = await asyncio.to_thread(patterns.literal_pairs, *pairs)
        if targets is not lpath and not isinstance(lpath, list):
            targets = [make_path_posix(target) for target in targets]
            check_contained(make_path_posix(lpath), targets)
        with remembering_listings(self):
            return await super()._get(sources, targets, recursive, *args, **kwargs)

    def pipe(self, path: Any, value: bytes | None = None, **kwargs: Any) -> None:
        if isinstance(path, dict):
            super().pipe(path, namespaces=self._as_this_thread(path), **kwargs)
        elif isinstance(path, str):
            self.pipe_file(path, value, **kwargs)
        else:
            raise ValueError("The path is a str, or a dictionary of contents by path.")

    def pipe_file(self, path: str, value: Any, mode: str = "overwrite", **kwargs: Any) -> None:
        self._upload(uploads.content(value), path, DEFAULT_CALLBACK, kwargs | {"mode": mode})

    async def _pipe(self, path: Any, value: Any = None, batch_size: int | None = None, **kwargs: Any) -> None:
        contents = {path: value} if isinstance(path, str) else path
        pairs = [(uploads.content(content), target) for target, content in contents.items()]
        await self._upload_all(pairs, DEFAULT_CALLBACK, batch_size, kwargs)

    def put(self, lpath: Any, rpath: Any, *args: Any, **kwargs: Any) -> None:
        caches.require_whole(lpath if isinstance(lpath, list) else [])
        namespaces = self._as_this_thread(rpath if isinstance(rpath, list) else [rpath])
        super().put(lpath, rpath, *args, namespaces=namespaces, **kwargs)

    async def _put(
        self,
        lpath: Any,
        rpath: Any,
        recursive: bool = False,
        callback: Callback = DEFAULT_CALLBACK,
        batch_size: int | None = None,
        maxdepth: int | None = None,
        **kwargs: Any,
    ) -> None:
        if isinstance(lpath, list) and not isinstance(rpath, list):
            lpath = [glob.escape(path) if os.path.exists(path) else path for path in map(os.fspath, lpath)]  # noqa: ASYNC240
        paths = (LocalFileSystem(), lpath, self, rpath, recursive, maxdepth)
        lpath, rpath = await asyncio.to_thread(patterns.literal_pairs, *paths)
        pairs: list[tuple[Any, str]] = []
        await super()._put(lpath, rpath, recursive, maxdepth=maxdepth, planned=pairs)
        await self._upload_all(pairs, callback, batch_size, kwargs)

    async def _put_file(
        self, lpath: str, rpath: str, *args: Any, planned: list[tuple[Any, str]] | None = None, **kwargs: Any
    ) -> None:
        """With `planned`, it only notes the pair there."""
        if planned is None:
            await super()._put_file(lpath, rpath, *args, **kwargs)
        else:
            planned.append((lpath, rpath))

    def put_file(
        self, lpath: str, rpath: str, callback: Callback = DEFAULT_CALLBACK, mode: str = "overwrite", **kwargs: Any
    ) -> None:
        if not os.path.isdir(lpath):
            self._upload(lpath, rpath, callback, kwargs | {"mode": mode})

    def cp_file(self, path1: str, path2: str, *, planned: list[tuple[str, str]] | None = None, **kwargs: Any) -> None:
        """With `planned`, it only notes the pair there."""
        if planned is None:
            self._copy_files([(path1, path2)], kwargs)
        else:
            planned.append((path1, path2))

    def copy(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        on_error: str | None = None,
        **kwargs: Any,
    ) -> None:
        skip_missing = recursive if on_error is None else on_error != "raise"
        with remembering_listings(self):
            self._copy_files(self._pairs(path1, path2, recursive, maxdepth), kwargs, skip_missing=skip_missing)

    def mv(self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None, **kwargs: Any) -> None:
        """A file keeps its `ttl` and `keep_after_task`. Only the version that was copied is deleted."""
        if path1 == path2:
            return
        for source in path1 if isinstance(path1, list) else [path1]:
            if patterns.is_absent_name(self, source):
                raise errors.not_found(source)
        with remembering_listings(self):
            pairs = self._pairs(path1, path2, recursive, maxdepth)
            moved = self._copy_files(pairs, kwargs, moving=True)
        if not (moved or recursive) and isinstance(path1, str) and self.isdir(path1):
            raise errors.is_directory(path1)
        copying.delete_sources(moved)
        for source, _ in pairs:
            self.rmdir(source)
        for copy in moved:
            self._empty.file_deleted(copy.source)

    def rm_file(self, path: str, **_: Any) -> None:
        if not self._delete([path]):
            raise errors.is_directory(path) if self.isdir(path) else errors.not_found(path)

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None, **_: Any) -> None:
        named = path if isinstance(path, list | tuple | set) else [path]
        if not (kept := [one for one in named if not patterns.is_absent_name(self, one)]):
            raise errors.not_found(str(path))
        paths = self.expand_path(kept, recursive=recursive, maxdepth=maxdepth)
        if not self._delete(paths) and not recursive:
            self.rm_file(paths[0])  # for its error
        for directory in paths if recursive else ():
            self.rmdir(directory)

    def _locate(self, path: str) -> Location | None:
        """None for the directories above the namespaces: the root, a store, and its `tasks`."""
        match parts := self._strip_protocol(path).split("/"):
            case _ if ".." in parts:
                raise InvalidKey(f"{path!r} has '..', which a taskstate path cannot have.")
            case [_] | [_, "tasks"]:
                return None
            case [store, "state", *names]:
                generic = self._guarded(self.client.store(urls.text_of(store)))
                return Location(generic, "/".join(parts[:2]), tuple(names))
            case [store, "tasks", task_id, *names]:
                task = self._task(urls.text_of(store), urls.text_of(task_id))
                return Location(task, "/".join(parts[:3]), tuple(names))
        raise InvalidKey(f"{path!r} is neither taskstate://STORE/tasks/TASK/PATH nor taskstate://STORE/state/PATH.")

    def _task(self, store: str, task_id: str) -> Task:
        if self._task_id is not None and normal_task_id(task_id) == normal_task_id(self._task_id):
            return self.client.store(store).task(task_id, attempt=self._attempt)
        return self._guarded(self.client.store(store).task(task_id))

    def _guarded(self, namespace: N) -> N:
        if self._task_id is None:
            return namespace
        return self.client.store().task(self._task_id, attempt=self._attempt).guard(namespace)

    def _as_this_thread(self, paths: Iterable[str]) -> dict[str, Task]:
        """By their roots, handles of the paths' tasks that write from any thread as they would from this one."""
        tasks = {file.root: file.namespace for file in map(self._locate, paths) if file}
        return {root: self._bound(root, task) for root, task in tasks.items() if isinstance(task, Task)}

    def _bound(self, root: str, task: Task) -> Task:
        store = self.client.store(urls.text_of(root.split("/")[0]))
        # The attempt 0 alone would drop the guard of a parent's block, and the task's guard that of `task_id`.
        return self._guarded(task.guard(store.task(task.id, attempt=task.attempt or 0)))

    def _top_directories(self, path: str) -> list[str]:
        if not path:
            return [urls.name_for(store.name) for store in self.client.stores()]
        if "/" not in path:
            return ["state", "tasks"]
        return [urls.task_name(task.task_id) for task in self.client.tasks()]

    @contextmanager
    def _file(self, path: str) -> Iterator[Location]:
        if (location := self._locate(path)) is None or not location.names:
            raise errors.is_directory(path)
        try:
            yield location
        except NotFound:
            raise errors.not_found(path) from None

    def _entry(self, path: str) -> Entry:
        with self._file(path) as file:
            return file.namespace.get(file.state_id)

    def _type(self, path: str) -> str | None:
        try:
            return str(self.info(path)["type"])
        except FileNotFoundError:
            return None

    def _before_change(self, file: Location) -> None:
        """For a subclass: it is called before a file is saved, moved or deleted."""

    def _write_options(
        self, file: Location, call: dict[str, Any], kept: dict[str, Any] | None = None
    ) -> dict[str, Any]:
        """The call's own options come first, then the file system's, then those that are `kept` from an old entry."""
        self._before_change(file)
        options = (kept or {}) | self._defaults | _given({name: call.get(name) for name in _WRITE_OPTIONS})
        if not isinstance(file.namespace, Task):
            options.pop("keep_after_task", None)
        if file.tags:
            options["tags"] = {**options.get("tags", {}), **file.tags}
        return options

    def _pairs(self, path1: Any, path2: Any, recursive: bool, maxdepth: int | None) -> list[tuple[str, str]]:
        """Each source with its target, by fsspec's rules."""
        pairs: list[tuple[str, str]] = []
        path1, path2 = patterns.literal_pairs(self, path1, self, path2, recursive, maxdepth)
        AbstractFileSystem.copy(self, path1, path2, recursive, maxdepth, planned=pairs)
        return pairs

    def _copy_files(
        self, pairs: list[tuple[str, str]], call: dict[str, Any], *, skip_missing: bool = False, moving: bool = False
    ) -> list[copying.Copy]:
        """Nothing is copied if that would overwrite one of the sources, or two would meet."""

        def options_for(target: Location, entry: Entry) -> dict[str, Any]:
            kept = {"tags": entry.tags} | (_lifetime(entry) if moving else {})
            return self._write_options(target, call, kept) | {"create_only": False}

        def source_of(path: str) -> tuple[Location | None, Entry | None]:
            if (source := self._locate(path)) is None:
                return None, None
            return source, listed.files.get(source.path) if source.path in listed else source.entry()

        def run(copy: copying.Copy) -> copying.Copy | None:
            try:
                copy.run(options_for)
            except NotFound:  # a file that goes while its directory is moved counts as gone before that
                if skip_missing or (moving and copy.source.path in listed):
                    return None
                raise errors.not_found(copy.source.path) from None
            self._empty.file_saved(copy.target)
            return copy

        listed, namespaces = listed_by(self), self._as_this_thread(target for _, target in pairs)
        sources = self._each(source_of, [path for path, _ in pairs])
        copies, directories = [], []
        for (path, target), (source, entry) in zip(pairs, sources, strict=True):
            if source and entry:
                if moving:
                    self._before_change(source)
                with self._file(target) as file:
                    bound = replace(file, namespace=namespaces.get(file.root, file.namespace))
                    copies.append(copying.Copy(source, entry, bound))
            elif self.isdir(path):
                directories.append(target)
            elif not skip_missing:
                raise errors.not_found(path)
        copying.refuse_overlap(copies)
        for directory in directories:
            self.mkdir(directory)
        return [copy for copy in self._each(run, copies) if copy is not None]

    def _upload(self, source: Any, path: str, callback: Callback, call: dict[str, Any]) -> None:
        upload = self._planned(source, path, call)
        upload.run(callback)
        self._empty.file_saved(upload.target)

    async def _upload_all(
        self, pairs: list[tuple[Any, str]], callback: Callback, batch_size: int | None, call: dict[str, Any]
    ) -> None:
        """Each pair is a source and its target's path. No file is written unless all the paths are valid."""

        async def run(group: list[uploads.Upload]) -> None:
            await self._in_thread(partial(uploads.run_group, group, callback, self._empty.file_saved))
            callback.relative_update(len(group))

        callback.set_size(len(pairs))
        groups = await self._in_thread(lambda: uploads.grouped(self._planned(*pair, call) for pair in pairs))
        await _run_coros_in_chunks([run(group) for group in groups], batch_size or self.batch_size)

    def _planned(self, source: Any, path: str, call: dict[str, Any]) -> uploads.Upload:
        if self._intrans:
            raise NotImplementedError(_UNSUPPORTED)
        with self._file(path) as file:
            namespace = call.get("namespaces", {}).get(file.root, file.namespace)  # from `_as_this_thread`
            options = self._write_options(file, call) | {"create_only": call.get("mode") == "create"}
            return uploads.Upload(source, replace(file, namespace=namespace), options)

    def _delete(self, paths: list[str]) -> int:
        located = [location for location in map(self._locate, paths) if location and location.names]
        for file in located:
            self._before_change(file)
        for file in located:
            self._empty.file_deleted(file)
        groups = ([*files] for _, files in groupby(located, lambda location: location.root))
        results = (result for files in groups for result in files[0].namespace.delete_many(f.state_id for f in files))
        return sum(result.deleted for result in results)


def _lifetime(entry: Entry) -> dict[str, Any]:
    return {"ttl": entry.ttl, "keep_after_task": entry.keep_after_task}


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
