"""ls."""

from __future__ import annotations

from typing import Annotated, Any

import msgspec
import typer

from taskstate import Entry
from taskstate.cli import options, output, where
from taskstate.cli.connection import open_namespace
from taskstate.cli.options import DEFAULT_DATA
from taskstate.cli.output import Bytes
from taskstate.protocol.enums import Kind
from taskstate.protocol.errors import InvalidRequest
from taskstate.protocol.keys import DEFAULT_STORE, as_typed

app = typer.Typer()


@app.command("ls")
def list_entries(
    prefix: Annotated[str | None, typer.Argument(help="The start of the state ids.")] = None,
    children: Annotated[
        bool, typer.Option("--children", "-d", help="One level only: deeper entries show as their prefix.")
    ] = False,
    start: Annotated[str | None, typer.Option("--start", help="From this state id on.")] = None,
    end: Annotated[str | None, typer.Option("--end", help="Up to this state id, which is left out.")] = None,
    reverse: Annotated[bool, typer.Option("--reverse", "-r", help="From the highest id down.")] = False,
    conditions: where.Where = None,
    tag: options.Tag = None,
    everything: Annotated[
        bool, typer.Option("--all", "-a", help="Every task's state too, or with --task, its sub-tasks'.")
    ] = False,
    values: Annotated[bool, typer.Option("--values", help="Show values too.")] = False,
    limit: Annotated[int | None, typer.Option("--limit", min=1, help="Stop after this many.")] = None,
    as_json: options.Json = False,
    store: options.Store = DEFAULT_STORE,
    task: options.Task = None,
    isolation: options.Isolation = None,
    data: options.Data = DEFAULT_DATA,
) -> None:
    """List entries. When piped, a line is: id, content type, bytes, modified, expires, notes."""

    if children and everything:
        raise InvalidRequest("--children lists generic state or one task's, so it does not go with --all.")
    headings = ["TASK"] * everything + ["ID", "TYPE", "SIZE", "MODIFIED", "EXPIRES", "NOTES"] + ["VALUE"] * values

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
            [*cells, msgspec.json.format(entry.json, indent=-1).decode() if entry.json else None] if values else cells
        )

    wanted: dict[str, Any] = {"start": start, "end": end, "reverse": reverse, "limit": limit, "values": values}
    wanted |= {"where": where.parse(conditions), "tags": options.tags(tag)}
    with open_namespace(data, isolation, store, task) as namespace:
        kind = Kind.ALL if everything else None
        found = namespace.children(prefix, **wanted) if children else namespace.list(prefix, kind=kind, **wanted)
        if as_json:
            output.print_json_array(
                {"prefix": item} if isinstance(item, str) else output.entry_fields(item) for item in found
            )
        else:
            hint = "" if task or everything else " For tasks' state, add --task or --all."
            output.print_rows(headings, map(row, found), f"No entries.{hint}")
