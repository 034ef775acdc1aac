"""Saves the file of dask's `to_csv(single_file=True)` whole, or not at all.

dask opens that file once for each partition, first to replace it and then to append, and tells a file system of no end
and no failure. So each opening but the last is saved as an entry of its own, and the last one saves the file.
"""

from __future__ import annotations

import inspect
import shutil
import uuid
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypedDict

from taskstate import InvalidRequest
from taskstate.integrations.fsspec.paths import Location
from taskstate.integrations.fsspec.reading import open_entry
from taskstate.integrations.fsspec.writing import WriteFile
from taskstate.protocol.limits import MIB

_LIFETIME = timedelta(days=7)
"""How long the parts of a write that has failed stay, unless their task is cleaned up sooner."""


class Parts(TypedDict):
    """The openings of one file. It is an option of their file system, and so reaches dask's workers."""

    id: str
    count: int
    mode: str
    """What the caller has asked dask for: w, x or a."""
    first: bool
    """Whether this file system is the first partition's."""


def planned_by_caller() -> Parts | None:
    """The parts that dask is about to write, if it is dask that has just given fsspec a URL. Only the stack says so."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(("fsspec.", __package__)):
        frame = frame.f_back
    if not frame or (frame.f_globals.get("__name__"), frame.f_code.co_name) != ("dask.dataframe.io.csv", "to_csv"):
        return None
    call = frame.f_locals
    if not call.get("single_file") or len(call.get("dfs", ())) < 2:
        return None
    if (first := call.get("first_file")) is None:
        return Parts(id=uuid.uuid4().hex, count=len(call["dfs"]), mode=call["mode"].strip("tb"), first=True)
    earlier: Parts | None = getattr(first.fs, "parts", None)  # an archive's file system has none
    return earlier | {"first": False} if earlier else None


def open_part(
    parts: Parts, file: Location, call: dict[str, Any], open_file: Callable[[Location, str, dict[str, Any]], WriteFile]
) -> WriteFile:
    """`open_file` takes a location, a mode and a call's options."""
    folder = file.at(("taskstate", "parts", parts["id"]))

    def part(index: int) -> Location:
        return folder.at((*folder.names, f"{index:09}"))

    def delete_parts() -> None:
        file.namespace.delete_many(part(index).state_id for index in range(parts["count"] - 1))

    if parts["first"]:
        index = 0
        if part(0).entry():  # dask has begun again, as after the loss of a worker
            delete_parts()
    elif latest := next(iter(file.namespace.list(f"{folder.state_id}::", reverse=True, limit=1)), None):
        index = int(latest.segments[-1]) + 1
    else:
        raise InvalidRequest(f"dask wrote a partition of {file.path} twice, or too late. Write the whole file again.")
    if index < parts["count"] - 1:
        opened = open_file(part(index), "wb", call | {"ttl": _LIFETIME, "keep_after_task": False})
        if index or (parts["mode"] == "a" and (old := file.entry()) and old.size):
            opened.loc = 1  # only the start of the whole file gets a byte order mark
        return opened
    whole = open_file(file, f"{parts['mode']}b", call)
    try:
        for earlier in range(index):
            with open_entry(part(earlier))[0] as source:
                shutil.copyfileobj(source, whole, MIB)
    except BaseException:
        whole.discard()
        raise
    whole.on_saved.append(delete_parts)
    return whole
