"""Celery's encoded results in a store: a small one as a value, and any other as a file."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from typing import Any

from taskstate import Entry, InvalidRequest, NotFound, Store
from taskstate.integrations.common import segment

KEY_BYTES = 256
_INLINE_LENGTH = 512 * 1024
"""Values are read many to a request, and files one by one."""
_LONGEST_WAIT_SECONDS = 10
"""Between two calls of `on_interval`, or looks at the rest of a group."""


def state_id(key: str, most_bytes: int = KEY_BYTES) -> str:
    return f"celery::{segment(key, most_bytes)}"


def is_inline(encoded: str | bytes) -> bool:
    return isinstance(encoded, str) and len(encoded) <= _INLINE_LENGTH


def save(store: Store, state_id: str, encoded: str | bytes, **options: Any) -> Entry:
    if is_inline(encoded):
        return store.save(state_id, encoded, **options)
    return store.upload(state_id, encoded.encode() if isinstance(encoded, str) else encoded, **options)


def content(store: Store, entry: Entry | None) -> str | bytes | None:
    if entry is None:
        return None
    if not entry.has_blob:
        return str(entry.value)
    try:
        return store.download_bytes(entry.state_id)
    except (NotFound, InvalidRequest):  # it has just expired, or been replaced by a small result
        if (now := store.find(entry.state_id)) is not None and now.etag == entry.etag:
            raise
        return content(store, now)


def find_many(store: Store, state_ids: Iterable[str], **options: Any) -> list[Entry | None]:
    results = store.get_many(state_ids, **options)
    for result in results:
        if result.error and not isinstance(result.error, NotFound):
            raise result.error
    return [result.entry for result in results]


def watch(store: Store, state_id: str, deadline: float) -> Iterator[Entry | None]:
    """The entry now and after each change, for one wait."""
    seconds = max(0, min(deadline - time.monotonic(), _LONGEST_WAIT_SECONDS))
    ends = time.monotonic() + seconds
    try:
        yield from store.watch(state_id, timeout=seconds)
    except TimeoutError:
        if time.monotonic() < ends:  # not the watch's own, but one from the caller's alarm
            raise
