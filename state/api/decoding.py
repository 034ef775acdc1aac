"""Bodies and query strings into their shapes, or an error that names what is wrong."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import msgspec
from msgspec import Raw

from state.api.requests.base import Shape
from taskstate.protocol import jsontext, limits
from taskstate.protocol.enums import explained
from taskstate.protocol.errors import InvalidRequest, TooLarge, quoted

S = TypeVar("S", bound=Shape)

_BOM = b"\xef\xbb\xbf"
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")


def decode_body(body: bytes, shape: type[S]) -> S:
    if not body.isascii():
        _require_utf8(body)  # the parser does not look inside what it keeps as text
    body = body.removeprefix(_BOM)
    if not body or body.isspace():
        if shape.optional:
            return shape()
        raise InvalidRequest(f"The body is empty. Send {shape.example}.")
    return decode_part(body, shape)


def decode_part(text: bytes | Raw, shape: type[S]) -> S:
    try:
        decoded: S = _decoder(shape)(text)
    except msgspec.ValidationError as error:
        raise InvalidRequest(f"{explained(error)}. The shape is {shape.example}.") from None
    except msgspec.DecodeError:
        cause = jsontext.why_not_json(bytes(text))
        hint = " Is a \\uD800 to \\uDFFF escape without its pair?" if _SURROGATE.search(text) else ""
        raise InvalidRequest(f"The body is not JSON: {cause}.{hint} The shape is {shape.example}.") from None
    except RecursionError:
        raise jsontext.too_deep() from None
    return decoded


def decode_array(text: Raw, most: int, name: str) -> list[Raw]:
    """Splits a JSON array into its items' text. More than `most` items are refused without decoding them all."""
    if memoryview(text)[0] != ord("["):
        raise InvalidRequest(f"`{name}` must be an array.")
    try:
        slots = _array_decoder(most)(text)
    except msgspec.ValidationError:
        raise TooLarge(f"`{name}` may have at most {most:,} items.") from None
    items: tuple[Any, ...] = msgspec.structs.astuple(slots)
    return [item for item in items if item is not None]


def decode_query(query_string: bytes, shape: type[S]) -> S:
    if not query_string:
        return shape()
    repeats = _parameters(shape)
    try:
        pairs = parse_qsl(query_string.decode(), keep_blank_values=True, errors="strict", max_num_fields=100)
    except ValueError:
        raise InvalidRequest("The query string must be UTF-8, with at most 100 parameters.") from None
    given: dict[str, Any] = {}
    for name, value in pairs:
        if name not in repeats:
            takes = f"It takes {', '.join(repeats)}." if repeats else "It takes none; options go in the body."
            raise InvalidRequest(f"This route has no query parameter {quoted(name)}. {takes}")
        if repeats[name]:
            given.setdefault(name, []).append(value)
        elif given.setdefault(name, value) != value:
            raise InvalidRequest(f"The query parameter {name} is given twice.")
    try:
        return msgspec.convert(given, shape, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidRequest(f"In the query string: {explained(error)}.") from None


def _require_utf8(body: bytes) -> None:
    """Checks that the body is UTF-8.

    It decodes in chunks, since the whole could take four times its size as a string.
    """
    start = 0
    try:
        while start < len(body):
            end = start + limits.MIB
            start += codecs.utf_8_decode(body[start:end], "strict", end >= len(body))[1]
    except UnicodeDecodeError as error:
        raise InvalidRequest(f"A JSON body must be UTF-8, and this is not, at byte {start + error.start}.") from None


@cache
def _decoder(shape: type[Shape]) -> Callable[[bytes | Raw], Any]:
    return msgspec.json.Decoder(shape).decode


@cache
def _array_decoder(most: int) -> Callable[[Raw], Any]:
    """Returns a decoder of arrays of up to `most` items. It is an array-like struct, which fails at one item more."""
    fields = [(f"item{index}", Raw, None) for index in range(most)]
    return msgspec.json.Decoder(msgspec.defstruct("Items", fields, array_like=True, forbid_unknown_fields=True)).decode


@cache
def _parameters(shape: type[Shape]) -> dict[str, bool]:
    """Each parameter's name, and whether it may repeat."""
    return {field.encode_name: field.default_factory is list for field in msgspec.structs.fields(shape)}
