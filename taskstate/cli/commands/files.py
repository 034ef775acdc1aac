"""upload, download, cp and accept."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Unpack

import click

from taskstate.cli import options, output, progress_bars, signals
from taskstate.cli.commands.entries import report_saved
from taskstate.cli.connection import connect, namespace_of, open_namespace
from taskstate.cli.options import Place
from taskstate.cli.references import open_source
from taskstate.client.arguments import SaveOptions
from taskstate.client.files.paths import Descriptor
from taskstate.protocol.errors import InvalidRequest

_UPLOAD_NOTES = """
A descriptor such as /dev/fd/3 is read from where it stands. A path that is a folder, or ends in a slash, is refused.
"""


@click.command(epilog=_UPLOAD_NOTES)
@options.state_id
@click.argument("file", help="A file of any size, or - for standard input.")
@click.option("--content-type", help="If not what the file's name suggests.")
@options.saving
@options.as_json
@options.place
def upload(
    state_id: str, file: str, content_type: str | None, saving: SaveOptions, as_json: bool, **place: Unpack[Place]
) -> None:
    """Save a file."""
    with (
        signals.interrupting(),
        open_namespace(**place) as namespace,
        progress_bars.transferring(state_id) as progress,
    ):
        entry = namespace.upload(
            state_id, sys.stdin.buffer if file == "-" else file, content_type=content_type, progress=progress, **saving
        )
    report_saved(entry, as_json)


_DOWNLOAD_NOTES = """
A file is replaced in one rename, once all of it is verified. A descriptor such as /dev/stdout or /dev/fd/3, a named
pipe and a device are written to as the bytes arrive, so >> appends. A path that is a folder, or ends in a slash, is
refused.
"""


@click.command(epilog=_DOWNLOAD_NOTES)
@options.id_or_reference
@click.argument("file", help="Where to write it, or - for standard output.")
@options.as_json
@options.place
def download(state_id: str, file: str, as_json: bool, **place: Unpack[Place]) -> None:
    """Fetch a file, and verify it."""
    to_output = _is_standard_output(file)
    if to_output and as_json:
        raise InvalidRequest("The file and --json cannot both go to standard output.")
    with (
        signals.interrupting(),
        open_source(state_id, **place) as source,
        progress_bars.transferring(state_id) as progress,
    ):
        entry = source.download(state_id, sys.stdout.buffer if to_output else file, progress=progress)
    if as_json:
        output.print_json(output.entry_fields(entry))
    elif not to_output and output.for_people():
        print(f"Wrote {entry.size:,} bytes to {output.printable(file)}{', SHA-256 verified' if entry.sha256 else ''}.")


@click.command("cp")
@click.argument("source", help="A state id, where --store and --task say.")
@click.argument("target", help="A state id, in the same place unless a --to option says otherwise.")
@click.option("--to-store", help="Copy into this store.")
@click.option("--to-task", help="Copy into this task's state.")
@click.option("--to-generic", is_flag=True, help="Copy out of the task, into generic state.")
@options.saving
@options.as_json
@options.place
def copy(
    source: str,
    target: str,
    to_store: str | None,
    to_task: str | None,
    to_generic: bool,
    saving: SaveOptions,
    as_json: bool,
    store: str,
    task: str | None,
    isolation: str | None,
    data: Path,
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
            source, target, to=namespace_of(client, to_store or store, target_task), progress=progress, **saving
        )
    report_saved(entry, as_json)


@click.command()
@options.state_id
@options.etag
@options.as_json
@options.place
def accept(state_id: str, etag: str | None, as_json: bool, **place: Unpack[Place]) -> None:
    """Take a file that changed in storage as it now is, so that it can be read again."""
    with open_namespace(**place) as namespace:
        report_saved(namespace.accept_change(state_id, etag=etag), as_json)


def _is_standard_output(file: str) -> bool:
    return file == "-" or Descriptor.named_by(file) == Descriptor(file, 1)
