"""Tables for people; tab-separated lines or JSON for programs."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import msgspec

from taskstate import Entry

encode_json = msgspec.json.Encoder(enc_hook=str).encode
"""The hook is for an entry's or a task's `id`, which is a subclass of `str`."""

_ENTRY_FIELDS = Entry.__struct_encode_fields__


class Bytes(int):
    """A size: rounded for people, exact for programs."""


def for_people() -> bool:
    return sys.stdout.isatty()


def printable(text: str) -> str:
    """The text with its control characters escaped, so that it cannot move the cursor or start a line of its own."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"1 {one}" if count == 1 else f"{count:,} {many or one + 's'}"


def say(message: str) -> None:
    """A remark for a person, kept out of what a script reads."""
    print(printable(message), file=sys.stderr)


def print_json(value: Any) -> None:
    text = encode_json(value)
    sys.stdout.buffer.write((msgspec.json.format(text) if for_people() else text) + b"\n")


def print_json_array(items: Iterable[Any]) -> None:
    """Prints a JSON array an item at a time, so that a long listing needs no memory."""
    separator = b"["
    for item in items:
        sys.stdout.buffer.write(separator + encode_json(item))
        separator = b",\n"
    sys.stdout.buffer.write(b"[]\n" if separator == b"[" else b"]\n")


def entry_fields(entry: Entry) -> dict[str, Any]:
    fields = dict(zip(_ENTRY_FIELDS, msgspec.structs.astuple(entry), strict=True))
    if not entry.json:
        del fields["value"]
    return fields


def print_rows(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    if for_people():
        from taskstate.cli.tables import print_table

        print_table(headings, rows, empty)
    else:
        sys.stdout.writelines("\t".join(map(plain_text, row)) + "\n" for row in rows)


def plain_text(cell: object) -> str:
    if isinstance(cell, datetime):
        return cell.isoformat(timespec="seconds").replace("+00:00", "Z")
    return "-" if cell is None else printable(str(cell))
