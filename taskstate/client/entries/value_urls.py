"""Answers that hold entries. A value that came as a URL is downloaded here, so that no caller sees the difference."""

from __future__ import annotations

import hashlib
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from taskstate.client.errors import ChecksumMismatch
from taskstate.client.http.session import Session
from taskstate.client.http.transport import Response
from taskstate.client.results import Entry, EntryPage, Results
from taskstate.client.runtime.runtimes import Window
from taskstate.protocol import views
from taskstate.protocol.errors import Forbidden, NotFound, StateError, Unavailable, quoted
from taskstate.protocol.jsontext import trimmed
from taskstate.protocol.keys import in_path

T = TypeVar("T")

_MOST_READS = 5


class ValueGone(Unavailable):
    """A value's URL no longer gives that value. Reading the entry again finds the new one, or the cause."""


class _Links(views.View, gc=True):
    """The signed URLs in an answer of any shape. An `Entry` has no field for its own, since callers pass entries on."""

    value_url: str | None = None
    value_sha256: str | None = None
    entry: _Links | None = None
    items: list[_Links] = []
    results: list[_Links] = []


async def read(session: Session, shape: type[T], path: str, query: Mapping[str, Any] | None = None) -> T:
    """Gets an entry or a page, with all of its values."""

    async def once() -> T:
        return await with_values(session, shape, await session.call("GET", path, query=query))

    return await until_whole(once)


async def until_whole(read: Callable[[], Awaitable[T]]) -> T:
    """Repeats a read, a few times at most, for as long as it raises `ValueGone`."""
    for _ in range(_MOST_READS - 1):
        try:
            return await read()
        except ValueGone:
            pass
    return await read()


async def with_values(session: Session, shape: type[T], response: Response) -> T:
    """Returns the answer to a read, with all of its values. Raises `ValueGone`."""
    answer = session.decoded(shape, response)
    await download_values(session, answer, response)
    return answer


async def download_values(
    session: Session, answer: object, response: Response, held: Mapping[str, Raw] | None = None
) -> None:
    """Gives each entry that came with a URL its value. It tries them all before it raises `ValueGone`.

    `held` has values that need no download, by their SHA-256.
    """
    failures: list[ValueGone] = []

    async def download(entry: Entry, url: str, sha256: str | None) -> None:
        try:
            entry.json = (held or {}).get(sha256 or "") or await _download(session, entry, url, sha256)
        except (Forbidden, NotFound, ChecksumMismatch) as error:
            failures.append(ValueGone(f"The value of {quoted(entry.state_id)} could not be read. {error.detail}"))

    if linked := list(_linked(answer, response)):
        async with Window(session.runtime, ignore) as window:
            for entry, url, sha256 in linked:
                await window.add(download(entry, url, sha256))
    if failures:
        raise failures[0]


async def sha256_of(session: Session, text: Raw | bytes) -> str:
    return await session.runtime.offload(lambda: hashlib.sha256(text).hexdigest())


def _linked(answer: object, response: Response) -> Iterator[tuple[Entry, str, str | None]]:
    """The entries that have a URL and no value yet, each with the URL and the value's hash."""
    entries: list[Entry | None]
    if isinstance(answer, Results):
        entries = [result.entry for result in answer.results]
    else:
        entries = [*answer.items] if isinstance(answer, EntryPage) else [answer] if isinstance(answer, Entry) else []
    if all(entry is None or entry.json for entry in entries) or b'"valueUrl"' not in response.content:
        return
    whole = msgspec.json.decode(response.content, type=_Links)
    for entry, links in zip(entries, [one.entry for one in whole.results] or whole.items or [whole], strict=True):
        if entry is not None and not entry.json and links is not None and links.value_url is not None:
            yield entry, links.value_url, links.value_sha256


async def _download(session: Session, entry: Entry, url: str, sha256: str | None) -> Raw:
    text = (await session.storage("GET", url, {})).content
    if len(text) == entry.size and sha256 in (None, await sha256_of(session, text)):
        return Raw(trimmed(text))
    with suppress(StateError):  # so that the server looks for itself, and the next read names the damage
        path = f"/stores/{in_path(entry.state_store_name)}/references/{in_path(str(entry.id))}/blob/verify"
        await session.call("POST", path, reads=True)
    raise ChecksumMismatch("What storage gave does not have its size and SHA-256.")


async def ignore(_: object) -> None:
    """Takes the results of a `Window` whose jobs have none."""
