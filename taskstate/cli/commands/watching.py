"""watch."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Unpack

import click
import msgspec

from taskstate import Entry
from taskstate.cli import options, output
from taskstate.cli.connection import open_namespace
from taskstate.cli.options import Place


@click.command()
@click.argument("state_id", metavar="ID", help="A state id, or with --prefix, the start of some.")
@click.option("--prefix", is_flag=True, help="Watch every entry whose id starts with ID.")
@click.option("--count", type=click.IntRange(1), help="Stop after this many lines.")
@options.duration("--timeout", help="Give up after this long.")
@options.as_json
@options.place
def watch(
    state_id: str, prefix: bool, count: int | None, timeout: int | None, as_json: bool, **place: Unpack[Place]
) -> None:
    """Print what is there, then each change. A line is: saved or deleted, id, value."""
    with open_namespace(**place) as namespace, suppress(KeyboardInterrupt):
        if prefix:
            states: Iterable[list[Entry]] = namespace.watch_prefix(state_id, values=True, timeout=timeout)
        else:
            states = ([entry] if entry else [] for entry in namespace.watch(state_id, timeout=timeout))
        for event, entry in islice(_events(states), count):
            print(_as_json(event, entry) if as_json else _as_text(event, entry))
            sys.stdout.flush()


def _events(states: Iterable[list[Entry]]) -> Iterator[tuple[str, Entry]]:
    before: dict[str, Entry] = {}
    for entries in states:
        for entry in entries:
            if (old := before.pop(entry.id, None)) is None or old.etag != entry.etag:
                yield "saved", entry
        for entry in before.values():
            yield "deleted", entry
        before = {entry.id: entry for entry in entries}


def _as_json(event: str, entry: Entry) -> str:
    fields = output.entry_fields(entry) if event == "saved" else None
    line = output.encode_json({"event": event, "stateId": entry.state_id, "entry": fields})
    return msgspec.json.format(line, indent=-1).decode()


def _as_text(event: str, entry: Entry) -> str:
    value = msgspec.json.format(entry.json, indent=-1).decode() if entry.json and event == "saved" else "-"
    return "\t".join(map(output.printable, (event, entry.state_id, value)))
