"""purge and task rm."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice
from pathlib import Path

import click
from rich import filesize

from taskstate import Entry, StateClient
from taskstate.cli import options, output, progress_bars
from taskstate.cli.connection import connect, restricted_stores
from taskstate.cli.output import counted
from taskstate.protocol import limits, views
from taskstate.protocol.errors import InvalidRequest, NotFound, PreconditionFailed, quoted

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

Your answer holds for what was counted. If an entry has changed since, or there is a new attempt or sub-task, it exits 4
and leaves the task. With --yes it removes whatever is there, unless you give --if-version.

{_REMOVAL_NOTES}
"""


@click.command("rm", epilog=_RM_NOTES)
@options.task_id
@options.yes
@_dry_run
@click.option("--if-version", help="Only if nothing has changed since `--dry-run --json` printed this version.")
@options.as_json
@options.isolation
@options.data
def remove_task(
    task_id: str, yes: bool, dry_run: bool, if_version: str | None, as_json: bool, isolation: str | None, data: Path
) -> None:
    """Remove a task and all its state. Its kept entries go too, in every store."""
    if dry_run and if_version is not None:
        raise InvalidRequest("--dry-run gives the version for a removal, and takes no --if-version.")
    _Removal(data, isolation, task_id).carry_out(yes, dry_run, as_json, if_version)


class _Removal:
    """The removal of a task or a tenant. On a local server it makes a token for each restricted store."""

    def __init__(self, data: Path, isolation: str | None, task_id: str | None) -> None:
        self._data = data
        self._isolation = isolation
        self._task_id = task_id
        self._name = f"the tenant {quoted(isolation)}" if task_id is None else f"the task {quoted(task_id)}"

    def carry_out(self, yes: bool, dry_run: bool, as_json: bool, if_version: str | None = None) -> None:
        restricted = restricted_stores(self._data)
        # The entries are listed before the count, so that an answer covers none that the count has missed.
        is_asked = self._task_id is not None and not (yes or dry_run)
        listed = {name: list(self._entries(name)) for name in restricted} if is_asked and len(restricted) > 1 else {}
        counts = {store: self._count(store) for store in (None, *restricted)}
        stores = {name: amount for count in counts.values() for name, amount in count.stores.items()}
        # One token removes the task or the tenant. The stores that it may not use have to be emptied first.
        main = next((name for name in restricted if name in stores), None)
        others = [name for name in restricted if name in stores and name not in counts[main].stores]
        result = views.Removal(counts[main].tasks, sum(amount.entries for amount in stores.values()), stores)

        if not (result.tasks or result.entries):
            nothing = f"There are no entries or records of {self._name} in the stores that this token may use."
            # There may still be uploads, locks, or a claim on a spelling.
            if yes and not dry_run and if_version is None:
                self._remove(None, 0, None)
                nothing += " Any locks, uploads or stray blobs of it have been removed."
            raise NotFound(nothing)
        if dry_run:
            result.version = None if others else counts[main].version
        else:
            if not yes:
                self._ask(result, is_conditional=counts[main].version is not None)
            # Those stores are emptied before the server's check, so a change that shows already stops it here.
            if is_asked and any(self._count(name).version != counts[name].version for name in others):
                raise self._changed()
            for name in others if if_version is None else ():
                self._delete(name, listed[name] if is_asked else self._entries(name), unless_changed=is_asked)
            self._remove(main, result.entries, counts[main].version if is_asked and if_version is None else if_version)
        if as_json:
            output.print_json(result)
        elif output.for_people():
            print(
                output.printable(f"{'Would remove' if dry_run else 'Removed'} {self._name}, with {_describe(result)}.")
            )
        else:
            print(result.tasks, result.entries, sep="\t")

    def _ask(self, count: views.Removal, *, is_conditional: bool) -> None:
        more = "" if is_conditional else " What is written from now on may go too."
        if not click.confirm(output.printable(f"Remove {self._name}, with {_describe(count)}?{more}"), err=True):
            raise click.Abort

    def _count(self, store: str | None) -> views.Removal:
        with connect(self._data, self._isolation, store) as client, progress_bars.counting("Counting") as progress:
            return self._call(client, progress, dry_run=True)

    def _remove(self, store: str | None, expected: int, if_version: str | None) -> None:
        with (
            connect(self._data, self._isolation, store) as client,
            progress_bars.counting("Removing", expected) as progress,
        ):
            try:
                self._call(client, progress, dry_run=False, if_version=if_version)
            except PreconditionFailed:
                raise self._changed() from None

    def _call(
        self, client: StateClient, progress: Callable[[int], None], *, dry_run: bool, if_version: str | None = None
    ) -> views.Removal:
        def report(total: views.Removal) -> None:
            progress(total.entries)

        if self._task_id is not None:
            return client.remove_task(self._task_id, dry_run=dry_run, if_version=if_version, progress=report)
        assert self._isolation is not None
        return client.purge_tenant(self._isolation, dry_run=dry_run, progress=report)

    def _entries(self, name: str) -> Iterator[Entry]:
        with connect(self._data, self._isolation, name) as client:
            store = client.store(name)
            yield from (store if self._task_id is None else store.task(self._task_id)).list(kind="all")

    def _delete(self, name: str, entries: Iterable[Entry], *, unless_changed: bool) -> None:
        with connect(self._data, self._isolation, name) as client:
            store = client.store(name)
            for task_id, group in groupby(entries, lambda entry: entry.task_id):
                namespace = store if task_id is None else store.task(task_id)
                while etags := {entry.state_id: entry.etag for entry in islice(group, limits.BULK_ITEMS)}:
                    try:
                        namespace.delete_many(list(etags), etags=etags if unless_changed else None)
                    except PreconditionFailed:
                        raise self._changed() from None

    def _changed(self) -> PreconditionFailed:
        return PreconditionFailed(
            f"Something in {self._name} has changed since it was counted, so it was not removed. "
            "Count it again, or remove whatever is there with --yes alone."
        )


def _describe(removal: views.Removal) -> str:
    size = filesize.decimal(sum(amount.bytes for amount in removal.stores.values()))
    where = f" ({size} in {', '.join(removal.stores)})" if removal.stores else ""
    return f"{counted(removal.entries, 'entry', 'entries')}{where} and {counted(removal.tasks, 'task record')}"
