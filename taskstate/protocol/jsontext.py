"""Values are JSON text, never parsed into floats, so that every one comes back exactly as it was sent."""

from __future__ import annotations

import codecs
import re
from array import array
from collections.abc import Generator
from itertools import accumulate
from typing import TypeVar

import msgspec

from taskstate.protocol import limits
from taskstate.protocol.errors import InvalidRequest, TooLarge

T = TypeVar("T")
Steps = Generator[None, None, T]
"""A computation that yields wherever it may be paused."""

CHUNK_BYTES = 32 * limits.KIB
"""How much text a check takes between two pauses."""
SPACE = b" \t\r\n"

_SHAPES = bytes.maketrans(b"123456789E-{}", b"000000000e+[]")
_STEPS = bytes.maketrans(b"[]", b"\x01\xff")
_NOT_BRACKETS = bytes(byte for byte in range(256) if byte not in b"[]")
_EXPONENT = b"0" * (limits.EXPONENT_DIGITS + 1)
_DIGITS = b"0" * (limits.NUMBER_DIGITS + 1)
_POSITION = re.compile(r"\(byte (\d+)\)$")
_MISTAKES = {
    (b"NaN", b"Infinity"): "JSON has no NaN or Infinity, so use null or a string",
    (b"//", b"/*", b"#"): "JSON has no comments",
    (b"```",): "a Markdown code fence (```) is not part of JSON",
}
"""Common mistakes, by the text at which the decoder stops."""


def within_limits(value: bytes) -> bytes:
    """Returns a well-formed JSON text, or refuses it as too large, too deep or holding an absurd number."""
    return value if _plainly_within_limits(value) else finished(_checking_structure(value))


def finished(steps: Steps[T]) -> T:
    while True:
        try:
            next(steps)
        except StopIteration as end:
            result: T = end.value
            return result


def checking(value: bytes) -> Steps[bytes]:
    """`within_limits`, in steps."""
    return value if _plainly_within_limits(value) else (yield from _checking_structure(value))


def within_size(value: bytes) -> bytes:
    require_size(len(value))
    return value


def require_size(size: int) -> None:
    if size > limits.VALUE_BYTES:
        raise TooLarge(f"A value is at most {limits.VALUE_BYTES:,} bytes; this one has {size:,}. Save a blob.")


def too_deep() -> InvalidRequest:
    return InvalidRequest(f"JSON may be nested at most {limits.JSON_DEPTH} deep.")


def why_not_json(text: bytes) -> str:
    """Names the cause for which the decoder refuses a text. It is a phrase to follow "... is not JSON: "."""
    if not text or text.isspace():
        return "it is empty"
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except RecursionError:
        return f"it is nested more than {limits.JSON_DEPTH} deep"
    except msgspec.DecodeError as error:
        message = str(error)
    else:
        return "a string in it is not valid Unicode"  # only a full decoding looks into strings
    if position := _POSITION.search(message):
        # The decoder names either the byte that it refused, or the one after it.
        for start in (int(position[1]), max(0, int(position[1]) - 1)):
            for beginnings, cause in _MISTAKES.items():
                if text.startswith(beginnings, start):
                    return f"{cause} (byte {start})"
    return message


def is_number(value: bytes) -> bool:
    return value[:1] in b"-0123456789"


def _plainly_within_limits(value: bytes) -> bool:
    """Nearly every value passes here, before the dearer work of telling strings from structure."""
    if within_size(value).startswith(b'"'):
        return True
    if len(value) > CHUNK_BYTES:
        return False
    shape = value.translate(_SHAPES)
    return shape.count(b"[") <= limits.JSON_DEPTH and not _has_absurd_number(shape)


def _has_absurd_number(shape: bytes) -> bool:
    return _DIGITS in shape or b"0e" + _EXPONENT in shape or b"0e+" + _EXPONENT in shape


class Structure:
    """Checks the depth and the numbers of a text. It takes what stands outside the text's strings, piece by piece."""

    def __init__(self) -> None:
        self._depth = 0
        self._shape = b""

    def add(self, outside: bytes) -> None:
        shape = outside.translate(_SHAPES)
        self._shape = self._shape[-len(_DIGITS) :] + shape  # a number may span two pieces
        if _has_absurd_number(self._shape):
            raise InvalidRequest(
                f"A number has at most {limits.NUMBER_DIGITS} digits in a row "
                f"and {limits.EXPONENT_DIGITS} in its exponent."
            )
        steps = shape.translate(_STEPS, _NOT_BRACKETS)
        if max(accumulate(array("b", steps), initial=self._depth)) > limits.JSON_DEPTH:
            raise too_deep()
        self._depth += 2 * steps.count(1) - len(steps)


def _checking_structure(value: bytes) -> Steps[bytes]:
    structure, in_string, escape = Structure(), 0, b""
    for start in range(0, len(value), CHUNK_BYTES):
        chunk = escape + value[start : start + CHUNK_BYTES]
        if b"\\" in chunk:  # looking for one byte is many times quicker than looking for two
            chunk = chunk.replace(b"\\\\", b"").replace(b'\\"', b"")
        escape = b"\\" if chunk.endswith(b"\\") else b""
        pieces = chunk.split(b'"')
        structure.add(b"".join(pieces[in_string::2]))
        in_string = (in_string + len(pieces) - 1) % 2
        yield
    return value


def trimmed(text: bytes) -> bytes:
    """A value without the BOM and the white space around it, which the blob of an uploaded one may have."""
    return text.removeprefix(codecs.BOM_UTF8).strip(SPACE)
