"""`taskstate://STORE/tasks/TASK/PATH` and `taskstate://STORE/state/PATH`. As in any object store, a directory is there
for as long as a file is in it.

Only a missing or existing file becomes an `OSError`. fsspec takes any `OSError` for "nothing there", so that an outage
or a refused token would look like an empty dataset.
"""

from __future__ import annotations

import errno
import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import lru_cache
from itertools import groupby
from typing import IO, Any, TypeVar

from fsspec import AbstractFileSystem
from fsspec.callbacks import DEFAULT_CALLBACK, Callback

from taskstate import Entry, InvalidKey, InvalidRequest, NotFound, PreconditionFailed, StateClient, Store, Task
from taskstate.client.arguments import given
from taskstate.integrations.common import environment, environment_client
from taskstate.integrations.fsspec.paths import Location
from taskstate.protocol import urls
from taskstate.protocol.keys import normal_segment, normal_task_id

Info = dict[str, Any]
N = TypeVar("N", Store, Task)

_WRITE_OPTIONS = ("ttl", "keep_after_task", "sensitive", "tags")
_WRITTEN_WHOLE = "taskstate files are written whole: with mode w or x, and in no transaction."


class TaskStateFileSystem(AbstractFileSystem):
    """`ttl`, `keep_after_task`, `sensitive` and `tags` apply to every file written, and a call may give its own.

    Files of the task `task_id` are written as its `attempt`, which `job.storage_options` gives. Any other option is
    `StateClient`'s.
    """

    protocol = "taskstate"

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        client: StateClient | None = None,
        task_id: str | None = None,
        attempt: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        for name in ("use_listings_cache", "listings_expiry_time", "max_paths"):  # nothing is cached
            options.pop(name, None)
        self._defaults = given(**{name: options.pop(name, None) for name in _WRITE_OPTIONS})
        if attempt is not None and task_id is None:
            raise InvalidRequest("`attempt` needs the `task_id` that it belongs to. `job.storage_options` has both.")
        self._task_id, self._attempt = task_id, attempt
        self._client = client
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

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        stripped = super()._strip_protocol(path)
        if isinstance(stripped, list):
            return stripped
        return "/".join(name for name in stripped.split("/") if name not in ("", "."))

    def info(self, path: str, **_: Any) -> Info:
        path = self._strip_protocol(path)
        if (location := self._locate(path)) is None or path.count("/") == 1:
            stores = {normal_segment(store.name, "store name") for store in self.client.stores()}
            if not path or normal_segment(urls.text_of(path.split("/")[0]), "store name") in stores:
                return _info(path, None)
        elif (entry := location.entry()) or any(location.descendants(page_size=1)):
            return _info(path, entry)
        raise _not_found(path)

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
            found = [_info(f"{path}/{name}".lstrip("/"), None) for name in self._top_directories(path)]
        else:
            children = {(names, entry is None): entry for names, entry in location.children()}
            found = [_info(location.at(names).path, entry) for (names, _), entry in children.items()]
            if not found and (info := self.info(path))["type"] == "file":
                found = [info]
        found.sort(key=lambda info: info["name"])
        return found if detail else [info["name"] for info in found]

    def find(
        self, path: str, maxdepth: int | None = None, withdirs: bool = False, detail: bool = False, **kwargs: Any
    ) -> Any:
        """One listing, where fsspec would make one for each directory."""
        if maxdepth is not None or (location := self._locate(path)) is None:
            return super().find(path, maxdepth, withdirs, detail, **kwargs)
        files = dict(location.descendants())
        depths = range(len(location.names), max(map(len, files), default=0)) if withdirs else ()
        entries: dict[tuple[str, ...], Entry | None] = {names[:depth]: None for depth in depths for names in files}
        entries |= files
        if not files and (entry := location.entry()):
            entries[location.names] = entry
        found = dict(sorted((name := location.at(names).path, _info(name, entry)) for names, entry in entries.items()))
        return found if detail else list(found)

    def open(self, path: str, mode: str = "rb", *args: Any, **kwargs: Any) -> Any:
        if "b" in mode or "r" in mode or args or kwargs.get("compression"):
            return super().open(path, mode, *args, **kwargs)
        # fsspec's own text wrapper would save the file even when its block raises.
        return self._open(path, mode, **{"autocommit": not self._intrans, **kwargs})

    def _open(self, path: str, mode: str = "rb", autocommit: bool = True, **kwargs: Any) -> IO[Any]:
        with self._file(path) as file:
            if mode == "rb":
                return _reader(file)
            if not autocommit or mode.rstrip("bt") not in ("w", "x"):
                raise NotImplementedError(_WRITTEN_WHOLE)
            if "x" in mode and file.entry():
                raise _exists(path)
            text = given(**{name: kwargs.get(name) for name in ("encoding", "errors", "newline")})
            options = self._write_options(file, kwargs, create_only="x" in mode)
            writer: IO[Any] = file.namespace.open(file.state_id, "wb" if "b" in mode else "w", **text, **options)
            return writer

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        with self._open(path) as reader:
            start, end, _step = slice(start, end).indices(reader.seek(0, os.SEEK_END))
            reader.seek(start)
            content: bytes = reader.read(max(0, end - start))
            return content

    def pipe_file(self, path: str, value: bytes, mode: str = "overwrite", **kwargs: Any) -> None:
        if isinstance(value, str | os.PathLike):  # which `upload` would take for a local file's name
            raise TypeError(f"A file is made of bytes, not of {type(value).__name__}.")
        self._upload(path, value, mode, DEFAULT_CALLBACK, kwargs)

    def put_file(
        self, lpath: str, rpath: str, callback: Callback = DEFAULT_CALLBACK, mode: str = "overwrite", **kwargs: Any
    ) -> None:
        if not os.path.isdir(lpath):
            callback.set_size(os.path.getsize(lpath))
            self._upload(rpath, lpath, mode, callback, kwargs)

    def cp_file(self, path1: str, path2: str, *, planned: list[tuple[str, str]] | None = None, **kwargs: Any) -> None:
        """With `planned`, it only notes the pair there."""
        if planned is None:
            self._copy([(path1, path2)], kwargs)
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
        self._copy(self._pairs(path1, path2, recursive, maxdepth), kwargs, skip_missing=skip_missing)

    def mv(self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None, **kwargs: Any) -> None:
        """A file keeps its `ttl` and `keep_after_task`. Only what was copied is deleted."""
        if path1 == path2:
            return
        moved = self._copy(self._pairs(path1, path2, recursive, maxdepth), kwargs, moving=True)
        if not (moved or recursive) and isinstance(path1, str) and self.isdir(path1):
            raise _is_directory(path1)
        self._delete(moved)

    def rm_file(self, path: str) -> None:
        if not self._delete([path]):
            raise _is_directory(path) if self.isdir(path) else _not_found(path)

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        paths = self.expand_path(path, recursive=recursive, maxdepth=maxdepth)
        if not self._delete(paths) and not recursive:
            self.rm_file(paths[0])  # for its error

    def _locate(self, path: str) -> Location | None:
        """None for the directories above the namespaces: the root, a store, and its `tasks`."""
        match parts := self._strip_protocol(path).split("/"):
            case _ if ".." in parts:
                raise InvalidKey(f"{path!r} has '..', which a taskstate path cannot have.")
            case [_] | [_, "tasks"]:
                return None
            case [store, "state", *names]:
                return Location(
                    self._guarded(self.client.store(urls.text_of(store))), "/".join(parts[:2]), tuple(names)
                )
            case [store, "tasks", task_id, *names]:
                return Location(
                    self._task(urls.text_of(store), urls.text_of(task_id)), "/".join(parts[:3]), tuple(names)
                )
        raise InvalidKey(f"{path!r} is neither taskstate://STORE/tasks/TASK/PATH nor taskstate://STORE/state/PATH.")

    def _task(self, store: str, task_id: str) -> Task:
        if self._task_id is not None and normal_task_id(task_id) == normal_task_id(self._task_id):
            return self.client.store(store).task(task_id, attempt=self._attempt)
        return self._guarded(self.client.store(store).task(task_id))

    def _guarded(self, namespace: N) -> N:
        if self._task_id is None:
            return namespace
        return self.client.store().task(self._task_id, attempt=self._attempt).guard(namespace)

    def _top_directories(self, path: str) -> list[str]:
        if not path:
            return [urls.name_for(store.name) for store in self.client.stores()]
        if "/" not in path:
            return ["state", "tasks"]
        return [urls.task_name(task.task_id) for task in self.client.tasks()]

    @contextmanager
    def _file(self, path: str) -> Iterator[Location]:
        if (location := self._locate(path)) is None or not location.names:
            raise _is_directory(path)
        try:
            yield location
        except NotFound:
            raise _not_found(path) from None

    def _entry(self, path: str) -> Entry:
        with self._file(path) as file:
            return file.namespace.get(file.state_id)

    def _type(self, path: str) -> str | None:
        try:
            return str(self.info(path)["type"])
        except FileNotFoundError:
            return None

    def _write_options(self, file: Location, call: dict[str, Any], *, create_only: bool) -> dict[str, Any]:
        options = self._defaults | given(**{name: call.get(name) for name in _WRITE_OPTIONS})
        if not isinstance(file.namespace, Task):
            options.pop("keep_after_task", None)
        if file.tags:
            options["tags"] = {**options.get("tags", {}), **file.tags}
        return options | {"create_only": create_only}

    def _pairs(self, path1: Any, path2: Any, recursive: bool, maxdepth: int | None) -> list[tuple[str, str]]:
        """Each source with its target, by fsspec's rules."""
        pairs: list[tuple[str, str]] = []
        super().copy(path1, path2, recursive, maxdepth, planned=pairs)
        return pairs

    def _copy(
        self, pairs: list[tuple[str, str]], call: dict[str, Any], *, skip_missing: bool = False, moving: bool = False
    ) -> list[str]:
        """Returns the files copied. Nothing is copied if that would overwrite one of them, or two would meet."""
        files = []
        for path, target in pairs:
            if (source := self._locate(path)) and (entry := source.entry()):
                with self._file(target) as file:
                    files.append((source, entry, file))
            elif not skip_missing:
                self.info(path)  # a directory needs no copy, and anything else is missing
        taken = {source.identity for source, _, _ in files}
        for _, _, file in files:
            if file.identity in taken:
                raise shutil.SameFileError(f"{file.path} would be overwritten, and is also a source or another target.")
            taken.add(file.identity)
        for _, entry, file in files:
            kept = {"ttl": entry.ttl, "keep_after_task": entry.keep_after_task} if moving else {}
            options = self._write_options(file, kept | self._defaults | call, create_only=False)
            file.namespace.copy(entry, file.state_id, **options)
        return [source.path for source, _, _ in files]

    def _upload(self, path: str, source: str | bytes, mode: str, callback: Callback, call: dict[str, Any]) -> None:
        if self._intrans:
            raise NotImplementedError(_WRITTEN_WHOLE)
        with self._file(path) as file:
            options = self._write_options(file, call, create_only=mode == "create")
            try:
                file.namespace.upload(
                    file.state_id, source, progress=lambda done, _: callback.absolute_update(done), **options
                )
            except PreconditionFailed:
                raise _exists(path) from None

    def _delete(self, paths: list[str]) -> int:
        located = (location for location in map(self._locate, paths) if location and location.names)
        groups = ([*files] for _, files in groupby(located, lambda location: location.root))
        results = (result for files in groups for result in files[0].namespace.delete_many(f.state_id for f in files))
        return sum(result.deleted for result in results)


def _reader(file: Location) -> IO[bytes]:
    """An entry that holds a value reads as its JSON."""
    try:
        return file.namespace.open(file.state_id, "rb")
    except NotFound:
        if not (text := file.namespace.get(file.state_id).json):
            raise
        return io.BytesIO(bytes(text))


def _info(path: str, entry: Entry | None) -> Info:
    if entry is None:
        return {"name": path, "type": "directory", "size": 0}
    details = {"etag": entry.etag, "created": entry.created, "mtime": entry.modified, "expires_at": entry.expires_at}
    return {"name": path, "type": "file", "size": entry.size, "id": entry.id, "state_id": entry.state_id, **details}


def _not_found(path: str) -> OSError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)


def _is_directory(path: str) -> OSError:
    return IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)


def _exists(path: str) -> OSError:
    return FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)
