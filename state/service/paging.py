"""Pages by key. A cursor is only the last key looked at, so any instance can go on from it, and it grants nothing."""

from __future__ import annotations

import base64
from collections.abc import AsyncIterator, Sequence

from state.ports import Table, Versioned
from taskstate.protocol import limits
from taskstate.protocol.errors import InvalidRequest
from taskstate.protocol.keys import STORED_KEY_BYTES, packed, unpacked

BATCH = 250
"""How many rows one scan reads. With their values, that is at most 16 MiB."""

RESPONSES_PER_SCAN = 4
"""A listing's scan reads no more than would fill this many responses, were each row as large as it can be."""

_HIGHEST = "\U0010ffff"


def to_cursor(key: str) -> str:
    return base64.urlsafe_b64encode(packed(key).encode()).decode().rstrip("=")


def from_cursor(cursor: str | None) -> str:
    if not cursor:
        return ""
    try:
        key = unpacked(base64.urlsafe_b64decode(cursor + "==").decode())
    except ValueError:
        key = ""
    if to_cursor(key) != cursor or len(key.encode()) > STORED_KEY_BYTES or "::" not in key or min(key) < " ":
        raise InvalidRequest("The cursor is not one that a page returned.")
    return key


def past_prefix(prefix: str) -> str:
    """Returns the `after` with which a scan skips exactly the keys that start with `prefix`.

    No key is long enough to have the suffix that is added, so all those keys sort before the result.
    """
    return prefix + _HIGHEST * (limits.KEY_BYTES // len(_HIGHEST.encode()))


def just_before(key: str) -> str:
    """Returns the `after` with which `key` is the first key that a scan can find."""
    previous = ord(key[-1]) - 1
    return past_prefix(key[:-1] + chr(0xD7FF if previous == 0xDFFF else previous))  # surrogates have no UTF-8


async def batches(
    table: Table,
    prefixes: Sequence[str],
    after: str,
    *,
    first: int = BATCH,
    most: int | None = None,
    partition: str | None = None,
    listed_only: bool = False,
) -> AsyncIterator[list[Versioned]]:
    """The rows under each prefix in turn. `first` sizes the first batch, which is often the only one needed."""
    limit = first
    for prefix in prefixes:
        while True:
            limit = min(limit, most or limit)
            rows = await table.scan(prefix, after=after, limit=limit, partition=partition, listed_only=listed_only)
            if rows:
                yield rows
            if len(rows) < limit:
                break
            after, limit = rows[-1].row.key, max(limit, BATCH)
