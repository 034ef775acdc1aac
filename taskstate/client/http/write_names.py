"""Names a write, so that the server can tell a resend from a new write and never applies it twice."""

from __future__ import annotations

import hashlib
import os
import re
import time

from msgspec import Struct

from taskstate.client.ids import Id, id_text
from taskstate.protocol.coordination import IDEMPOTENCY_KEY, IDEMPOTENCY_KEY_LENGTH, WRITE_AGE, WRITE_ID
from taskstate.protocol.errors import InvalidRequest

_FITS_A_HEADER = re.compile(rf"[!#-~]{{1,{IDEMPOTENCY_KEY_LENGTH}}}")


class WriteName(Struct, frozen=True):
    """How a write is named. By default it is by an idempotency key, for which the server stores a receipt."""

    key: Id | None = None
    """The caller's own idempotency key. Without one, each call makes one up, which the server keeps for minutes."""
    by_entry: bool = False
    """The call writes each of its entries once, and by itself. A write id is enough for that, and costs no receipt."""


class NamedWrite:
    """One write through all its sends, which a `with` block spans. Each `part` of a bulk call is a write."""

    def __init__(self, write_name: WriteName, part: int = 0) -> None:
        self._writer = _idle_writer() if write_name.by_entry and write_name.key is None else None
        self._key = os.urandom(16).hex() if write_name.key is None else _header_for(write_name.key, part)
        self._made_up = write_name.key is None
        self._sent_at = 0.0
        self.sent = False
        """Whether a send has begun."""
        self.in_doubt = False
        """Whether one of the write's sends may have been applied."""

    @property
    def has_receipt(self) -> bool:
        return self._writer is None

    def headers(self) -> dict[str, str]:
        """The headers that name the write in its next send."""
        self.sent = True
        if not self.in_doubt:
            self._sent_at = time.time()  # not the monotonic clock, which stops while a machine is suspended
        writer = self._writer
        headers = {IDEMPOTENCY_KEY: self._key} if writer is None else {WRITE_ID: f"{writer.name}.{writer.count}"}
        # An age is what marks a key as made up, so such a key has one from its first send on.
        if self._made_up and (self.in_doubt or writer is None):
            headers[WRITE_AGE] = f"{max(0, time.time() - self._sent_at):.3f}"
        return headers

    def __enter__(self) -> NamedWrite:
        return self

    def __exit__(self, *_: object) -> None:
        if self._writer is not None:
            _idle_writers.append(self._writer)


class _Writer:
    """A random name with a count. It has one write in flight at a time, so a higher count proves a write ended."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self.name = os.urandom(8).hex()
        self.count = 0


_idle_writers: list[_Writer] = []
"""The writers with no write in flight. The last is taken first, since a record remembers only a few writers."""


def _idle_writer() -> _Writer:
    try:
        writer = _idle_writers.pop()
    except IndexError:
        writer = _Writer()
    if writer.process != os.getpid():
        writer = _Writer()
    writer.count += 1
    return writer


def _header_for(key: Id, part: int) -> str:
    # An entry's or a task's id is welcome here, since it names nothing.
    if not (text := id_text(str.__str__(key) if isinstance(key, str) else key, "idempotency key")):
        raise InvalidRequest("The idempotency key is empty.")
    if part == 0 and _FITS_A_HEADER.fullmatch(text):
        return text
    return hashlib.sha256(f"{part} {text}".encode(errors="surrogatepass")).hexdigest()
