"""The digest of a step's arguments, by which a replay notices that they have changed."""

from __future__ import annotations

import hashlib
import json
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
    """The same in every language, however its client orders the members and spells a number."""
    value = json.loads(bytes(text), parse_int=_number, parse_float=_number)
    return _sha256(msgspec.json.encode(value, order="sorted"))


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


def _number(text: str) -> msgspec.Raw:
    """One text for all the ways to write a number: an integer of up to 21 digits in full, any other as in `199e-1`."""
    mantissa, _, exponent = text.lower().partition("e")
    whole, _, fraction = mantissa.lstrip("-").partition(".")
    padded = (whole + fraction).lstrip("0")
    if not (digits := padded.rstrip("0")):
        return msgspec.Raw(b"0")
    power = int(exponent or 0) + len(padded) - len(digits) - len(fraction)
    ending = "0" * power if 0 <= power <= 21 - len(digits) else f"e{power}"
    return msgspec.Raw(("-" if text.startswith("-") else "") + digits + ending)


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
