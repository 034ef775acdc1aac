"""export and import."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click
from rich import filesize

from taskstate.cli import options, output, progress_bars, signals
from taskstate.cli.connection import connect, restricted_stores
from taskstate.cli.output import counted
from taskstate.client.files.paths import names_folder
from taskstate.protocol.errors import TaskClosed, quoted

if TYPE_CHECKING:
    from taskstate.archive.work import ClientFor, Progress, Totals


_ENTRY_WEIGHT = 20_000
"""An entry's weight in the progress bar: it takes about as long as this many bytes."""
_TASKS_NAMED = 20


def _named_file(text: str) -> Path:
    if text == "-":
        raise click.BadParameter("An archive is a file, and cannot go through a pipe.")
    if names_folder(text):
        raise click.BadParameter(f"{quoted(text)} names a folder. Add the archive's name, such as all.zip.")
    return Path(text)


_file = click.argument("file", type=_named_file, help="A zip archive.")


_EXPORT_NOTES = """
--store takes the tasks that have entries in that store, with their ancestors and sub-tasks. --task takes the entries of
that task and its sub-tasks, and the tasks above them. A tenant's task needs --isolation too. A store that is out of the
configuration is not exported.

Values keep their exact text, and files their hash and content type. Entries keep their tags, flags, spellings and the
time at which they expire.

Exporting everything takes a token made with --scopes '*' --isolation '*'. One tenant takes its own token, with
state:read, sensitive:read and tasks:read.

An export fails if it meets a sensitive entry that the token may not read, a missing or damaged blob, a store that does
not list the token's name, or a tenant that the token does not reach. FILE then stays as it was. It gets its name only
once it is whole, so it cannot be a pipe or standard output.

If a task is removed or starts afresh during the export, an import leaves out the entries that it lost.
"""


@click.command(epilog=_EXPORT_NOTES)
@_file
@options.only_store
@click.option("--isolation", help="Only this tenant; or with ::, what has no tenant.")
@options.only_task
@options.as_json
@options.data
def export(file: Path, store: str | None, isolation: str | None, task: str | None, as_json: bool, data: Path) -> None:
    """Write entries and tasks to an archive. It takes all of them, or one store, tenant or task."""
    from taskstate.archive.exporting import Selection, export_archive

    with signals.interrupting(), _clients(data) as (client_for, stores), _progress() as progress:
        totals = export_archive(file, client_for, stores, Selection(store, isolation, task), progress)
    if as_json:
        output.print_json(totals)
    else:
        print(f"Exported {_describe(totals)}.")


_IMPORT_NOTES = """
It needs the scopes state:read, state:write and tasks:write. It reads FILE twice, so that cannot be a pipe.

It writes nothing if the archive is damaged or of a later version, if a value has more than 31 MiB, if the token does
not reach one of its stores or tenants, or if one of those tenants is spelled otherwise here.

A task that exists keeps its status and deadline, and the archive's entries are added to it. An imported task keeps the
time of its last activity. If it has had no attempt, failStaleAfterSeconds counts from the import.

An import claims each tenant's spelling. A tenant that had no claim arrives under its lower-case key. If its workers
spell it otherwise, free the key with `taskstate tenants --release KEY`.
"""


@click.command("import", epilog=_IMPORT_NOTES)
@_file
@click.option("--overwrite", is_flag=True, help="Replace the entries that exist.")
@options.as_json
@options.data
def import_(file: Path, overwrite: bool, as_json: bool, data: Path) -> None:
    """Load an archive. It never changes a task that exists, and can be run again after an interruption."""
    from taskstate.archive.importing import import_archive

    with _clients(data) as (client_for, stores), _progress() as progress:
        result = import_archive(file, client_for, stores, overwrite=overwrite, progress=progress)
    if as_json:
        output.print_json(result)
    else:
        print(f"Imported {_describe(result)}.")
        if result.existing_entries:
            print(f"Skipped {_entries(result.existing_entries)} that existed; --overwrite replaces entries.")
        if result.expired_entries:
            print(f"Skipped {_entries(result.expired_entries)} that expired since the export.")
        if existing := result.existing_tasks:
            print(f"Left {counted(len(existing), 'task')} unchanged that existed:")
            for name in existing[:_TASKS_NAMED]:
                print(f"  {output.printable(name)}")
            if len(existing) > _TASKS_NAMED:
                print("  ... (--json lists all)")
    if refused := result.refused:
        raise TaskClosed(
            f"{_entries(sum(refused.values()))} could not be imported, because here {counted(len(refused), 'task')} "
            f"closed already, {quoted(next(iter(refused)))} first. Reopen or remove each, and import again."
        )


@contextmanager
def _clients(data: Path) -> Iterator[tuple[ClientFor, list[str]]]:
    """A client for each store, and the stores' names. Beside a local server, a restricted store takes its own token."""
    with ExitStack() as stack:
        main = stack.enter_context(connect(data, None, all_tenants=True))
        own = {
            name.lower(): stack.enter_context(connect(data, None, name, all_tenants=True))
            for name in restricted_stores(data)
        }
        names = {store.name: None for client in (main, *own.values()) for store in client.stores()}
        yield (lambda store: own.get((store or "").lower(), main)), list(names)


@contextmanager
def _progress() -> Iterator[Progress]:
    def weight(totals: Totals) -> int:
        return totals.bytes + _ENTRY_WEIGHT * (totals.entries + totals.tasks)

    with progress_bars.working() as show:
        yield lambda step, done, total: show(
            lambda: f"{step} {_entries(done.entries)}, {filesize.decimal(done.bytes)}",
            weight(done),
            None if total is None else weight(total),
        )


def _describe(totals: Totals) -> str:
    return f"{_entries(totals.entries)} ({filesize.decimal(totals.bytes)}) and {counted(totals.tasks, 'task')}"


def _entries(count: int) -> str:
    return counted(count, "entry", "entries")
