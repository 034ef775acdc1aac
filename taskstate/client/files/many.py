"""Uploads many files: the small ones as items of bulk saves, and each larger one by itself."""

from __future__ import annotations

import base64
import os
import stat
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from taskstate.client.arguments import given
from taskstate.client.entries import bulk
from taskstate.client.entries.handle import Handle
from taskstate.client.entries.value_urls import ignore
from taskstate.client.errors import ChecksumMismatch
from taskstate.client.files import sources
from taskstate.client.files.paths import Descriptor
from taskstate.client.files.uploading import upload
from taskstate.client.http.write_names import WriteName
from taskstate.client.results import Result
from taskstate.client.runtime.runtimes import Window
from taskstate.protocol import limits
from taskstate.protocol.errors import InvalidRequest, StateError


@dataclass(frozen=True)
class Upload:
    state_id: str
    source: sources.Source
    content_type: str | None
    fields: dict[str, Any]
    """A save's options, as the API names them."""


def inline_file(data: sources.Bytes, content_type: str | None) -> dict[str, str]:
    """The `file` of a bulk save's item."""
    return given(base64=base64.b64encode(sources.byte_view(data)).decode(), contentType=content_type)


def _is_small(source: sources.Source) -> bool:
    """Whether the source is known to fit a bulk save. Only bytes and a regular file tell their size beforehand."""
    if isinstance(source, str | os.PathLike):
        with open(source, "rb", buffering=0) as file:  # so a path that cannot be read fails before anything is saved
            return os.fstat(file.fileno()).st_size <= limits.BULK_FILE_BYTES
    return isinstance(source, sources.Bytes) and memoryview(source).nbytes <= limits.BULK_FILE_BYTES


def _stream_identity(source: sources.Source) -> object | None:
    """Identifies a source that reading uses up, such as a stream or a pipe's path. Any other source gives None."""
    if isinstance(source, str | os.PathLike):
        status = os.stat(path := sources.checked_path(source))
        is_stream = Descriptor.named_by(path) or not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode))
        return (status.st_dev, status.st_ino) if is_stream else None
    return id(source) if hasattr(source, "read") or isinstance(source, Iterator | AsyncIterator) else None


async def upload_many(handle: Handle, uploads: Sequence[Upload]) -> list[Result]:
    """Returns each file's result. It raises a failure that is no file's own, once the requests under way have ended."""
    # The attempt that the files belong to is found on the caller's thread, and not again on those of the jobs.
    session = replace(handle._session, attribution=None)
    results: dict[str, Result] = {}
    failures: list[Exception] = []

    async def together(group: Sequence[Upload]) -> None:
        contents = await session.runtime.offload(lambda: [_small_content(one.source) for one in group])
        items = [
            {"id": one.state_id, **one.fields, "file": inline_file(content, one.content_type)}
            for one, content in zip(group, contents, strict=True)
            if content is not None
        ]
        saved = await bulk.write_in_parts(handle, session, "save", items, WriteName(by_entry=True))
        results.update(zip([item["id"] for item in items], saved, strict=True))
        for one in group:
            if one.state_id not in results:
                await alone(one)

    async def alone(one: Upload) -> None:
        try:
            entry = await upload(session, handle._entry(one.state_id), one.source, one.fields, one.content_type, None)
        except ChecksumMismatch:
            raise
        except StateError as error:
            results[one.state_id] = bulk.failed(one.state_id, error)
        else:
            is_new = entry.created == entry.modified
            results[one.state_id] = Result(one.state_id, 201 if is_new else 200, entry)

    async def run(job: Callable[[], Awaitable[None]]) -> None:
        try:
            await job()
        except Exception as failure:
            failures.append(failure)

    small, large = await session.runtime.offload(partial(_by_size, uploads))
    jobs = [*(partial(together, group) for group in _groups(small)), *(partial(alone, one) for one in large)]
    async with Window(session.runtime, ignore) as window:
        for job in jobs:
            if not failures:
                await (run(job) if job is jobs[-1] else window.add(run(job)))  # so a call of one job needs no thread
    if failures:
        raise failures[0]
    return [results[one.state_id] for one in uploads]


def _by_size(uploads: Sequence[Upload]) -> tuple[list[Upload], list[Upload]]:
    """Returns the small files and the others. It refuses a stream that two files would each get a part of."""
    small: list[Upload] = []
    large: list[Upload] = []
    readers: dict[object, str] = {}
    for one in uploads:
        stream = _stream_identity(one.source)
        if stream is not None and (first := readers.setdefault(stream, one.state_id)) != one.state_id:
            raise InvalidRequest(f"{first!r} and {one.state_id!r} have the same stream. Upload it once, and copy it.")
        (small if stream is None and _is_small(one.source) else large).append(one)
    return small, large


def _groups(uploads: list[Upload]) -> Iterator[list[Upload]]:
    return (uploads[start : start + limits.BULK_FILES] for start in range(0, len(uploads), limits.BULK_FILES))


def _small_content(source: sources.Source) -> sources.Bytes | None:
    """Returns None for a file that is larger than its size said, as one that is growing or one under /proc may be."""
    if isinstance(source, sources.Bytes):
        return source
    assert isinstance(source, str | os.PathLike)
    with open(source, "rb") as file:
        content = file.read(limits.BULK_FILE_BYTES + 1)
    return content if len(content) <= limits.BULK_FILE_BYTES else None
