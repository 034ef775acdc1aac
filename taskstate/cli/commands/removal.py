"""purge and task rm."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby, islice
from pathlib import Path

import click
from rich import filesize

from taskstate import StateClient, Store
from taskstate.cli import options, output, progress_bars
from taskstate.cli.connection import connect, restricted_stores
from taskstate.cli.output import counted
from taskstate.protocol import limits, views
from taskstate.protocol.errors import NotFound, quoted

_REMOVAL_NOTES = """
It shows the count and asks first, and exits 3 if there is nothing to remove. When piped, it prints the numbers of tasks
and of entries. Blobs, locks, uploads and receipts go too.

It needs the scopes state:delete and tasks:write. It is refused if a store that does not list the token's name holds
some of the entries. Delete those first, with a token that the store lists.
"""

_dry_run = click.option("--dry-run", is_flag=True, help="Only show what would go.")


_PURGE_NOTES = f"""
The token must be made with --isolation. A purge is refused if the tenant has entries in a store that is out of the
configuration, so put that store back first.

What is written during a purge may stay, so revoke the tenant's tokens first. Run an interrupted purge again. The
tenant's spelling is released, unless it still has state or writes again.

{_REMOVAL_NOTES}
"""


@click.command(epilog=_PURGE_NOTES)
@click.option("--isolation", required=True, help="The tenant's isolation key.")
@options.yes
@_dry_run
@options.as_json
@options.data
def purge(isolation: str, yes: bool, dry_run: bool, as_json: bool, data: Path) -> None:
    """Remove all that a tenant has, in every store. Its kept entries and its tasks go too."""
    _Removal(data, isolation, None).carry_out(yes, dry_run, as_json)


_RM_NOTES = f"""
Its sub-tasks go too, and its attempt is superseded. Once the removal has begun, the server finishes it even if this
command is interrupted. The id can be used again six seconds later.

{_REMOVAL_NOTES}
"""


@click.command("rm", epilog=_RM_NOTES)
@options.task_id
@options.yes
@_dry_run
@options.as_json
@options.isolation
@options.data
def remove_task(task_id: str, yes: bool, dry_run: bool, as_json: bool, isolation: str | None, data: Path) -> None:
    """Remove a task and all its state. Its kept entries go too, in every store."""
    _Removal(data, isolation, task_id).carry_out(yes, dry_run, as_json)


class _Removal:
    """The removal of a task or a tenant. On a local server it makes a token for each restricted store."""

    def __init__(self, data: Path, isolation: str | None, task_id: str | None) -> None:
        self._data = data
        self._isolation = isolation
        self._task_id = task_id
        self._name = f"the tenant {quoted(isolation)}" if task_id is None else f"the task {quoted(task_id)}"

    def carry_out(self, yes: bool, dry_run: bool, as_json: bool) -> None:
        restricted = restricted_stores(self._data)
        result = self._count(restricted)
        if not (result.tasks or result.entries):
            nothing = f"There are no entries or records of {self._name} in the stores that this token may use."
            if yes and not dry_run:  # there may still be uploads, locks, or a claim on a spelling
                self._remove([], 0)
                nothing += " Any locks, uploads or stray blobs of it have been removed."
            raise NotFound(nothing)
        if not dry_run:
            if not (
                yes or click.confirm(output.printable(f"Remove {self._name}, with {_describe(result)}?"), err=True)
            ):
                raise click.Abort
            self._remove([name for name in restricted if name in result.stores], result.entries)
        if as_json:
            output.print_json(result)
        elif output.for_people():
            print(
                output.printable(f"{'Would remove' if dry_run else 'Removed'} {self._name}, with {_describe(result)}.")
            )
        else:
            print(result.tasks, result.entries, sep="\t")

    def _count(self, restricted: list[str]) -> views.Removal:
        tasks = 0
        stores: dict[str, views.Amount] = {}
        for store in (None, *restricted):
            with connect(self._data, self._isolation, store) as client, progress_bars.counting("Counting") as progress:
                found = self._call(client, progress, dry_run=True)
            tasks, stores = found.tasks, stores | found.stores
        return views.Removal(tasks, sum(amount.entries for amount in stores.values()), stores)

    def _remove(self, restricted: list[str], expected: int) -> None:
        for store in restricted[1:]:
            with connect(self._data, self._isolation, store) as client:
                self._delete_entries(client.store(store))
        with (
            connect(self._data, self._isolation, next(iter(restricted), None)) as client,
            progress_bars.counting("Removing", expected) as progress,
        ):
            self._call(client, progress, dry_run=False)

    def _call(self, client: StateClient, progress: Callable[[int], None], *, dry_run: bool) -> views.Removal:
        def report(total: views.Removal) -> None:
            progress(total.entries)

        if self._task_id is not None:
            return client.remove_task(self._task_id, dry_run=dry_run, progress=report)
        assert self._isolation is not None
        return client.purge_tenant(self._isolation, dry_run=dry_run, progress=report)

    def _delete_entries(self, store: Store) -> None:
        entries = store.list(kind="all") if self._task_id is None else store.task(self._task_id).list()
        for task_id, group in groupby(entries, lambda entry: entry.task_id):
            while ids := [entry.state_id for entry in islice(group, limits.BULK_ITEMS)]:
                (store if task_id is None else store.task(task_id)).delete_many(ids)


def _describe(removal: views.Removal) -> str:
    size = filesize.decimal(sum(amount.bytes for amount in removal.stores.values()))
    where = f" ({size} in {', '.join(removal.stores)})" if removal.stores else ""
    return f"{counted(removal.entries, 'entry', 'entries')}{where} and {counted(removal.tasks, 'task record')}"
