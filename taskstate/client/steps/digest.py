"""The digest of a step's arguments, by which a replay notices that they have changed."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from taskstate.client.encoding import to_json
from taskstate.client.entries.handle import AsyncWrapper, Handle
from taskstate.client.results import Entry
from taskstate.protocol.errors import InvalidRequest, quoted

_SCALARS = frozenset({str, int, float, bool, type(None)})


def digest_of(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """Refuses an argument that has no lasting form. Its `repr` would not do, since that can hold an address."""
    try:
        return _json_digest(to_json([_described(args), _described(kwargs)]))
    except (InvalidRequest, RecursionError) as error:
        cause = error.detail if isinstance(error, InvalidRequest) else "One of them holds itself."
        raise InvalidRequest(
            f"The arguments of the step {quoted(name)} cannot be compared with those of a retry. {cause} "
            "Pass JSON, bytes and entries, and give the function anything else through a lambda."
        ) from None


def _json_digest(text: bytes | msgspec.Raw) -> str:
    """The same in every language, however its client orders the members and writes a whole number."""
    return _sha256(msgspec.json.encode(_decode(text), order="sorted"))


def _described(value: Any) -> Any:
    if type(value) in _SCALARS:
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        return {"$sha256": _sha256(bytes(value))}
    if isinstance(value, Entry):
        content = value.sha256 or (_json_digest(value.json) if value.json else None)
        return {"$etag": value.etag} if content is None else {"$sha256": content}
    if isinstance(value, AsyncWrapper):
        return _described(value._async)
    if isinstance(value, Handle):
        return {"$store": value._place.store.lower(), "$task": value._place.stored_task_id}
    if isinstance(value, Mapping):
        return {key: _described(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):  # its order differs between processes
        return sorted(map(_described, value), key=lambda item: bytes(to_json(item)))
    if isinstance(value, list | tuple):
        return [_described(item) for item in value]
    return value


def _number(text: str) -> object:
    """1.0 is the same argument as 1. Any other number keeps its text, so that no digit is lost."""
    whole, _, fraction = text.partition(".")
    return int(whole) if fraction == "0" else msgspec.Raw(text.encode())


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


_decode = msgspec.json.Decoder(float_hook=_number).decode
