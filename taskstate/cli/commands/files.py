"""upload, download, cp and accept."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from taskstate.cli import options, output, progress_bars, signals
from taskstate.cli.commands.entries import report_saved
from taskstate.cli.connection import connect, namespace_of, open_namespace
from taskstate.cli.options import DEFAULT_DATA
from taskstate.cli.references import open_source
from taskstate.client.files.paths import Descriptor
from taskstate.protocol.errors import InvalidRequest
from taskstate.protocol.keys import DEFAULT_STORE

app = typer.Typer()


@app.command()
def upload(
    state_id: options.Id,
    file: Annotated[str, typer.Argument(help="A file of any size, or - for standard input.")],
    content_type: Annotated[str | None, typer.Option(help="If not what the file's name suggests.")] = None,
    ttl: options.Ttl = None,
    tag: options.Tag = None,
    keep_after_task: options.Keep = None,
    sensitive: options.Sensitive = None,
    etag: options.Etag = None,
    create_only: options.CreateOnly = None,
    as_json: options.Json = False,
    store: options.Store = DEFAULT_STORE,
    task: options.Task = None,
    isolation: options.Isolation = None,
    data: options.Data = DEFAULT_DATA,
) -> None:
    """Save a file."""
    with (
        signals.interrupting(),
        open_namespace(data, isolation, store, task) as namespace,
        progress_bars.transferring(state_id) as progress,
    ):
        entry = namespace.upload(
            state_id,
            sys.stdin.buffer if file == "-" else file,
            content_type=content_type,
            ttl=ttl,
            tags=options.tags(tag),
            sensitive=sensitive,
            keep_after_task=keep_after_task,
            etag=etag,
            create_only=create_only,
            progress=progress,
        )
    report_saved(entry, as_json)


@app.command()
def download(
    state_id: options.IdOrReference,
    file: Annotated[str, typer.Argument(help="Where to write it, or - for standard output.")],
    as_json: options.Json = False,
    store: options.Store = DEFAULT_STORE,
    task: options.Task = None,
    isolation: options.Isolation = None,
    data: options.Data = DEFAULT_DATA,
) -> None:
    """Fetch a file, and verify it."""
    to_output = _is_standard_output(file)
    if to_output and as_json:
        raise InvalidRequest("The file and --json cannot both go to standard output.")
    with (
        signals.interrupting(),
        open_source(state_id, data, isolation, store, task) as source,
        progress_bars.transferring(state_id) as progress,
    ):
        entry = source.download(state_id, sys.stdout.buffer if to_output else file, progress=progress)
    if as_json:
        output.print_json(output.entry_fields(entry))
    elif not to_output and output.for_people():
        print(f"Wrote {entry.size:,} bytes to {output.printable(file)}{', SHA-256 verified' if entry.sha256 else ''}.")


@app.command("cp")
def copy(
    source: Annotated[str, typer.Argument(help="A state id, where --store and --task say.")],
    target: Annotated[str, typer.Argument(help="A state id, in the same place unless a --to option says otherwise.")],
    to_store: Annotated[str | None, typer.Option("--to-store", help="Copy into this store.")] = None,
    to_task: Annotated[str | None, typer.Option("--to-task", help="Copy into this task's state.")] = None,
    to_generic: Annotated[bool, typer.Option("--to-generic", help="Copy out of the task, into generic state.")] = False,
    ttl: options.Ttl = None,
    tag: options.Tag = None,
    keep_after_task: options.Keep = None,
    sensitive: options.Sensitive = None,
    etag: options.Etag = None,
    create_only: options.CreateOnly = None,
    as_json: options.Json = False,
    store: options.Store = DEFAULT_STORE,
    task: options.Task = None,
    isolation: options.Isolation = None,
    data: options.Data = DEFAULT_DATA,
) -> None:
    """Copy a value or a file, on the server. The copy keeps the tags and --sensitive."""
    if to_generic and to_task is not None:
        raise InvalidRequest("Give --to-task or --to-generic, not both.")
    target_task = None if to_generic else task if to_task is None else to_task
    with (
        connect(data, isolation, to_store or store, also_store=store) as client,
        progress_bars.transferring(target) as progress,
    ):
        entry = namespace_of(client, store, task).copy(
            source,
            target,
            to=namespace_of(client, to_store or store, target_task),
            ttl=ttl,
            tags=options.tags(tag),
            sensitive=sensitive,
            keep_after_task=keep_after_task,
            etag=etag,
            create_only=create_only,
            progress=progress,
        )
    report_saved(entry, as_json)


@app.command()
def accept(
    state_id: options.Id,
    etag: options.Etag = None,
    as_json: options.Json = False,
    store: options.Store = DEFAULT_STORE,
    task: options.Task = None,
    isolation: options.Isolation = None,
    data: options.Data = DEFAULT_DATA,
) -> None:
    """Take a file that changed in storage as it now is, so that it can be read again."""
    with open_namespace(data, isolation, store, task) as namespace:
        report_saved(namespace.accept_change(state_id, etag=etag), as_json)


def _is_standard_output(file: str) -> bool:
    return file == "-" or Descriptor.named_by(file) == Descriptor(file, 1)
