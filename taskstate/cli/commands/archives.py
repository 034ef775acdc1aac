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


@click.command()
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


@click.command("import")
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
