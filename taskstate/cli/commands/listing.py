"""ls."""

from __future__ import annotations

from typing import Any, Unpack

import click
import msgspec

from taskstate import Entry
from taskstate.cli import options, output, values, where
from taskstate.cli.connection import open_namespace
from taskstate.cli.options import Place
from taskstate.cli.output import Bytes
from taskstate.protocol.enums import Kind
from taskstate.protocol.errors import InvalidRequest
from taskstate.protocol.keys import as_typed

_LS_NOTES = r"""
Ids come in the order of their UTF-8 bytes, so 10 comes before 9. End PREFIX with :: to match whole segments. With
--reverse, --start is still the lower bound. With --children, a prefix is shown if an entry under it passes the filters.
A listing is no snapshot, but an entry that exists throughout is listed once.

--where takes a field, one of = != > >= < <=, and a value. The value is JSON if it parses as JSON, and text otherwise,
so id=7 is the number and 'id="7"' is the string. Written as JSON, a filter has the tests eq, ne, gt, gte, lt, lte, in
and exists. All tests must hold, and an absent field passes only {"exists": false}.

A dot in a field leads into an object, up to eight levels, and never into an array. Write \. for a dot in a name. The
empty field is the whole value. Types are never converted, and strings keep their case.

Files never match, nor do values that the token may not read. A filter reads every value in its range, so narrow that
with PREFIX, --start and --end.
"""


@click.command("ls", epilog=_LS_NOTES)
@click.argument("prefix", required=False, help="The start of the state ids.")
@click.option("--children", "-d", is_flag=True, help="One level only: deeper entries show as their prefix.")
@click.option("--start", help="From this state id on.")
@click.option("--end", help="Up to this state id, which is left out.")
@click.option("--reverse", "-r", is_flag=True, help="From the highest id down.")
@where.option
@options.tag
@click.option("--all", "-a", "everything", is_flag=True, help="Every task's state too, or with --task, its sub-tasks'.")
@click.option("--values", "with_values", is_flag=True, help="Show values too.")
@click.option("--limit", type=click.IntRange(1), help="Stop after this many.")
@options.as_json
@options.place
def list_entries(
    prefix: str | None,
    children: bool,
    start: str | None,
    end: str | None,
    reverse: bool,
    conditions: tuple[str, ...],
    tag: tuple[str, ...],
    everything: bool,
    with_values: bool,
    limit: int | None,
    as_json: bool,
    **place: Unpack[Place],
) -> None:
    """List entries.

    When piped, a line is: id, content type, bytes, modified, expires, notes. --all puts the task first, and --values
    puts the value last.
    """
    if children and everything:
        raise InvalidRequest("--children lists generic state or one task's, so it does not go with --all.")
    headings = ["TASK"] * everything + ["ID", "TYPE", "SIZE", "MODIFIED", "EXPIRES", "NOTES"] + ["VALUE"] * with_values

    def row(entry: Entry | str) -> list[object]:
        if isinstance(entry, str):
            return [entry, *[None] * (len(headings) - 1)]
        flags = {"kept": entry.keep_after_task, "sensitive": entry.sensitive}
        flags |= {"BLOB MISSING": entry.blob_missing, "BLOB DAMAGED": entry.blob_damaged}
        notes = [flag for flag in flags if flags[flag]] + [f"{name}:{value}" for name, value in entry.tags.items()]
        size = None if entry.size is None else Bytes(entry.size)
        cells: list[object] = [entry.task_id] if everything else []
        cells += [as_typed(entry.state_id, entry.segments), entry.content_type, size, entry.modified]
        cells += [entry.expires_at or "never", " ".join(notes) or None]
        return (
            [*cells, msgspec.json.format(entry.json, indent=-1).decode() if entry.json else None]
            if with_values
            else cells
        )

    wanted: dict[str, Any] = {"start": start, "end": end, "reverse": reverse, "limit": limit, "values": with_values}
    wanted |= {"where": where.parse(conditions), "tags": values.tags(tag)}
    with open_namespace(**place) as namespace:
        kind = Kind.ALL if everything else None
        found = namespace.children(prefix, **wanted) if children else namespace.list(prefix, kind=kind, **wanted)
        if as_json:
            output.print_json_array(
                {"prefix": item} if isinstance(item, str) else output.entry_fields(item) for item in found
            )
        else:
            hint = "" if place["task"] or everything else " For tasks' state, add --task or --all."
            output.print_rows(headings, map(row, found), f"No entries.{hint}")
