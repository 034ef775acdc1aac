"""Blob names: `<store id>/<the key in base32>.<blob id>`.

They are lower-case ASCII, so they mean the same in an event's subject and on a file system that ignores case. The
longest key gives a name of under 900 characters, in path segments that a file system takes.
"""

from __future__ import annotations

import base64
import re
import secrets

from taskstate.protocol.keys import Key, looks_like_full_key, packed, stored_key, unpacked

_SEGMENT = 200
_NAME = re.compile(r"([0-9a-f]{16})/([a-z2-7/]+)\.([0-9a-f]{24})")


def new_store_id() -> str:
    return secrets.token_hex(8)


def new_blob_id() -> str:
    return secrets.token_hex(12)


def new_upload_id(now: int) -> str:
    """Returns a blob id that sorts by time, so that a search for a deleted upload can start near its row."""
    return f"{now // 1000:09x}{secrets.token_hex(8)[1:]}"


def blob_name(store_id: str, full_key: str, blob_id: str) -> str:
    encoded = base64.b32encode(packed(full_key).encode()).decode().rstrip("=").lower()
    path = "/".join(encoded[start : start + _SEGMENT] for start in range(0, len(encoded), _SEGMENT))
    return f"{store_id}/{path}.{blob_id}"


def parse_blob_name(store_id: str, name: str) -> tuple[Key, str] | None:
    """Returns the key and the blob id, or None unless `blob_name` could have made exactly this name for this store.

    The key is decoded and never validated: other Unicode tables, or another version's rules, might refuse it.
    """
    match = _NAME.fullmatch(name)
    if match is None:
        return None
    encoded = match[2].replace("/", "")
    try:
        full_key = unpacked(base64.b32decode(encoded + "=" * (-len(encoded) % 8), casefold=True).decode())
    except ValueError:
        return None
    is_ours = looks_like_full_key(full_key) and blob_name(store_id, full_key, match[3]) == name
    return (stored_key(full_key), match[3]) if is_ours else None
