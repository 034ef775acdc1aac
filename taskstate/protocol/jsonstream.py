"""Checks JSON text that comes in parts, in bounded memory, with the decoder and the limits that check a whole body."""

from __future__ import annotations

import codecs
import re

import msgspec

from taskstate.protocol import jsontext, limits
from taskstate.protocol.errors import InvalidRequest
from taskstate.protocol.jsontext import Steps

_SPACES = re.compile(rb"[%s]+" % jsontext.SPACE)
_UNFINISHED_ESCAPE = re.compile(rb"(?:\\u[dD][89abAB]\w\w)?(?:\\(?:u\w{0,3})?)?\Z")
"""Matches the end of a chunk that the next one must complete: a part of an escape, or half of a surrogate pair."""
_LONGEST_ESCAPE = len(rb"\ud83d\ude00")
_LONGEST_WITHOUT_COMMA = 16 * limits.KIB
"""No valid outline is longer between two commas. It has at most the deepest nesting and the longest number there."""
_NOT_BRACKETS = bytes(byte for byte in range(256) if byte not in b"[]{}")
_CLOSING = bytes.maketrans(b"[{", b"]}")


class StreamCheck:
    """Takes a value's text by `add` and then `end`, which raise `InvalidRequest` unless it is a valid value.

    Each chunk is split into its strings and its outline, which is the text with every string emptied. The decoder gets
    the strings as one array. It gets the outline up to its last comma, with the open brackets closed. After that, only
    those brackets need to be remembered.
    """

    def __init__(self) -> None:
        self._utf8 = codecs.getincrementaldecoder("utf-8")()
        self._structure = jsontext.Structure()
        self._size = 0
        self._escape = b""
        self._in_string = 0
        self._outline = b""

    def add(self, part: bytes) -> Steps[None]:
        if not self._size:
            part = part.removeprefix(codecs.BOM_UTF8)
        for start in range(0, len(part), jsontext.CHUNK_BYTES):
            self._add_chunk(part[start : start + jsontext.CHUNK_BYTES])
            yield

    def end(self) -> None:
        self._decode(self._outline + self._escape)

    def _add_chunk(self, chunk: bytes) -> None:
        self._size += len(chunk)
        try:
            self._utf8.decode(chunk)
        except UnicodeDecodeError:
            raise self._not_json("it is not UTF-8") from None
        # Once these two escapes are replaced, every quote begins or ends a string.
        chunk = (self._escape + chunk).replace(b"\\\\", b"_").replace(b'\\"', b"_")
        unfinished = _UNFINISHED_ESCAPE.search(chunk, max(0, len(chunk) - _LONGEST_ESCAPE))
        assert unfinished is not None
        pieces, self._escape = chunk[: unfinished.start()].split(b'"'), unfinished[0]

        strings = slice(1 - self._in_string, None, 2)
        self._decode(b'["%s"]' % b'","'.join(pieces[strings]))
        pieces[strings] = [b""] * len(pieces[strings])
        self._in_string = (self._in_string + len(pieces) - 1) % 2
        self._add_outline(b'"'.join(pieces))

    def _add_outline(self, more: bytes) -> None:
        self._structure.add(more)
        head, comma, rest = (self._outline + more).rpartition(b",")
        rest = _SPACES.sub(b" ", rest)
        if comma:
            brackets = _still_open(head)
            last_item = b',"":0' if brackets.endswith(b"{") else b",0"
            self._decode(head + last_item + brackets[::-1].translate(_CLOSING))
            head = brackets.replace(b"{", b'{"":') + b"0"
        self._outline = head + comma + rest
        if len(rest) > _LONGEST_WITHOUT_COMMA:
            raise self._not_json("a comma is missing")

    def _decode(self, text: bytes) -> None:
        try:
            msgspec.json.decode(text, type=msgspec.Raw)
        except msgspec.DecodeError:
            # The decoder's position is one in the outline, which would mislead.
            raise self._not_json(jsontext.why_not_json(text).partition(" (byte ")[0]) from None

    def _not_json(self, cause: str) -> InvalidRequest:
        return InvalidRequest(f"The value is not JSON: {cause}, within its first {self._size:,} bytes.")


def _still_open(outline: bytes) -> bytes:
    """Returns the brackets that the outline does not close, the outermost first."""
    brackets = outline.translate(None, _NOT_BRACKETS)
    while len(fewer := brackets.replace(b"[]", b"").replace(b"{}", b"")) < len(brackets):
        brackets = fewer
    return brackets
