"""Reads JSON text a window at a time, so that it can pause often. It builds no objects for what it skips."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable

import msgspec
from msgspec import Raw

from taskstate.protocol import limits
from taskstate.protocol.jsontext import Steps

WHOLE_BYTES = 256 * limits.KIB
"""A reader that gets its text in parts returns a value of up to this size whole, and of a longer one only the start."""

_WINDOW = 16 * limits.KIB
_AHEAD = WHOLE_BYTES + 8 * _WINDOW
"""How much text must lie ahead at a pause. The reader moves only a few windows from one pause to the next."""
_STEP = 256
"""The walk through a deep value offers a pause after about this many bytes."""
_LONGEST_SCALAR = 3 * limits.NUMBER_DIGITS
_QUOTE = ord('"')
_SHALLOW = 4
"""The regular expressions match values nested up to this deep.

A deeper value is walked bracket by bracket, or each of its levels would scan it again.
"""

_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(byte for byte in range(256) if byte not in b'"[]{}')
_IN_STRING = rb'(?>[^"\\]*+(?:\\(?s:.)[^"\\]*+)*)'
_STRING = rb'"%s"' % _IN_STRING


def _balanced(depth: int) -> bytes:
    """Returns a pattern for JSON text whose brackets are balanced and nested at most `depth` deep."""
    nested = rb"|[\[{]%s[\]}]" % _balanced(depth - 1) if depth else b""
    return rb'(?>(?:[^"\[\]{}]++|%s%s)*)' % (_STRING, nested)


_SCALAR = rb'[^"\[\]{},\s]++'
_MEMBER = rb"\s*+%s\s*+:\s*+(?:%s|%s|[\[{]%s[\]}])\s*+(?:,|(?=}))" % (_STRING, _SCALAR, _STRING, _balanced(_SHALLOW))

_shallow_members = re.compile(rb"(?>(?:%s)*)" % _MEMBER)
_shallow_text = re.compile(_balanced(_SHALLOW))
_string_text = re.compile(_IN_STRING)
_scalar = re.compile(_SCALAR)
_separator = re.compile(rb"[\s:,]*+")
_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode


class Reader:
    """A position in well-formed JSON text.

    The text may come in parts. Then, at each pause, the caller must `add` parts for as long as the reader `wants_more`.
    """

    def __init__(self, text: bytes = b"") -> None:
        self._text = text
        self._position = 0
        self._dropped = 0
        """How many bytes came before `_text`."""

    @property
    def wants_more(self) -> bool:
        return len(self._text) - self._position < _AHEAD

    def add(self, part: bytes) -> None:
        """Appends the next part, and drops the text that has been read."""
        self._dropped += self._position
        self._text, self._position = self._text[self._position :] + part, 0

    def mark(self) -> Callable[[], memoryview]:
        """Returns a function that gives the text from here to wherever the reader then is."""
        text, start = memoryview(self._text)[self._position :], self._offset
        return lambda: text[: self._offset - start]

    def to_value(self) -> Steps[None]:
        """Moves past a BOM and white space at the start of the text."""
        if self._text.startswith(codecs.BOM_UTF8):
            self._position = len(codecs.BOM_UTF8)
        yield from self._pass_separator()

    def enter_object(self) -> bool:
        """Moves into the value at the position if it is an object, and returns whether it is."""
        is_object = self._text.startswith(b"{", self._position)
        self._position += is_object
        return is_object

    def members(self) -> Steps[dict[str, Raw] | memoryview | None]:
        """Returns the next members of the object that the reader is in. At its end, it leaves it and returns None.

        Small members come many at a time, in a dict. A large or deep member comes as the text of its name alone, and
        the caller must read its value before going on.
        """
        yield
        yield from self._pass_separator()
        if self._text.startswith(b"}", start := self._position):
            self._position += 1
            return None
        if (end := self._pass(_shallow_members)) > start:
            return _decode_members(b"{%s}" % self._text[start:end].removesuffix(b","))
        name = yield from self.value()
        yield from self._pass_separator()
        return name

    def value(self) -> Steps[memoryview]:
        """Moves past the value at the position, and returns its text."""
        passed, start, depth = self.mark(), self._offset, 0
        pause_at, leap_at = start + _STEP, start + _WINDOW
        self._pass(_scalar, _LONGEST_SCALAR)
        is_scalar = self._offset > start
        while not is_scalar:
            character = self._text[self._position]
            self._position += 1
            if character == _QUOTE:
                while self._text[self._pass(_string_text)] != _QUOTE:
                    yield
                self._position += 1
            else:
                depth += (character in b"[{") - (character in b"]}")
            if not depth:
                break
            if self._offset > leap_at:
                depth = yield from self._leap(depth)
                leap_at = self._offset + _WINDOW
            self._pass(_shallow_text)
            if self._offset > pause_at:
                pause_at = self._offset + _STEP
                yield
        return passed()

    @property
    def _offset(self) -> int:
        """The position within the whole text."""
        return self._dropped + self._position

    def _leap(self, depth: int) -> Steps[int]:
        """Passes whole windows of a long value, which is several times as fast as a pattern. Returns the new depth.

        It begins and ends outside strings, and stops at the window in which the value may end.
        """
        while True:
            window = self._text[self._position : self._position + _WINDOW]
            if b"\\" in window:
                window = window.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            # Two adjacent quotes can go, since that moves no bracket into a string or out of one.
            pieces = window.translate(_SQUARE, _NOT_STRUCTURE).replace(b'""', b"").split(b'"')
            length = len(window) if len(pieces) % 2 else window.rindex(b'"')
            brackets = b"".join(pieces[::2])
            while b"[]" in brackets:
                brackets = brackets.replace(b"[]", b"")
            closed = brackets.count(b"]")
            if closed >= depth or not length:
                return depth
            self._position += length
            depth += len(brackets) - 2 * closed
            yield

    def _pass_separator(self) -> Steps[None]:
        while self._position + _WINDOW == self._pass(_separator):
            yield

    def _pass(self, pattern: re.Pattern[bytes], most: int = 0) -> int:
        """Moves past what the pattern matches within the next window or `most` bytes, and returns the position."""
        if match := pattern.match(self._text, self._position, self._position + (most or _WINDOW)):
            self._position = match.end()
        return self._position
