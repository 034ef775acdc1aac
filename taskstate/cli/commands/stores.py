"""stores and usage."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import msgspec
from rich import filesize

from taskstate.cli import options, output, progress_bars
from taskstate.cli.connection import connect, restricted_stores
from taskstate.protocol import views
from taskstate.protocol.errors import Forbidden
from taskstate.protocol.keys import as_typed, normal_task_id
from taskstate.protocol.limits import NEVER

_SHOWN = 25


@click.command("stores")
@options.as_json
@options.data
def list_stores(as_json: bool, data: Path) -> None:
    """List the stores. When piped, a line is: name, concurrency, consistency, TTL, task state TTL."""
    stores = _visible_stores(data)
    if as_json:
        output.print_json_array(stores)
        return
    rows = [(s.name, s.concurrency, s.consistency, _ttl(s.default_ttl), _ttl(s.default_task_state_ttl)) for s in stores]
    output.print_rows(["STORE", "CONCURRENCY", "CONSISTENCY", "TTL", "TASK STATE TTL"], rows, "No stores.")


_USAGE_NOTES = """
State is expiring if it has a TTL or its task has a deadline, and otherwise never expiring. What is over and not yet
purged is awaiting deletion, and so is a replaced blob that waits for its readers. Uploading counts open uploads and
copies, with the bytes staged for them. Rows of bookkeeping hold no entry, and go by themselves.

It covers what the token reaches. That is every tenant with a token made with --scopes '*' --isolation '*', or with a
local server and no TASKSTATE_TOKEN.
"""


@click.command(epilog=_USAGE_NOTES)
@options.only_store
@options.only_task
@click.option("--all", "-a", "everything", is_flag=True, help=f"Show more than the {_SHOWN} largest.")
@options.as_json
@options.isolation
@options.data
def usage(
    store: str | None, task: str | None, everything: bool, as_json: bool, isolation: str | None, data: Path
) -> None:
    """Show what is stored and why it is still there. It scans, and puts the largest first.

    When piped, a line is: store, tenant, task, status, then entries and bytes for each of the four columns.
    """
    names = [found.name for found in _visible_stores(data) if store is None or found.name.lower() == store.lower()]
    task_id = None if task is None else normal_task_id(task)
    rows = [
        (name, row)
        for name in names or filter(None, [store])
        for row in _totals(data, isolation, name)
        if task_id in (None, row.task_id)
    ]
    rows.sort(key=lambda pair: -sum(amount.bytes for amount in _amounts(pair[1])))
    if as_json:
        output.print_json_array(
            {"store": name, **msgspec.to_builtins(row), "neverCompleted": _never_completed(row)} for name, row in rows
        )
        return
    bookkeeping = _sum([views.Amount(row.bookkeeping.rows, row.bookkeeping.bytes) for _, row in rows])
    rows = [(name, row) for name, row in rows if _sum(_amounts(row)) != views.Amount(0, 0)]
    if output.for_people():
        _explain(rows, everything)
        if bookkeeping.entries:
            print(f"\nRows of bookkeeping, such as tombstones, locks and receipts: {_describe(bookkeeping)}.")
    else:
        numbers = [[n for amount in _amounts(row) for n in (amount.entries, amount.bytes)] for _, row in rows]
        output.print_rows([], [[*_whose(*pair), *counts] for pair, counts in zip(rows, numbers, strict=True)], "")


def _explain(rows: list[tuple[str, views.Usage]], everything: bool) -> None:
    shown = rows if everything else rows[:_SHOWN]
    table = [[*_whose(name, row), *map(_describe, _amounts(row))] for name, row in shown]
    if len(rows) > 1:
        totals = [_sum([_amounts(row)[column] for _, row in rows]) for column in range(4)]
        table.append(["total", "", "", "", *map(_describe, totals)])
    headings = ["STORE", "TENANT", "TASK", "STATUS", "EXPIRING", "NEVER EXPIRING", "AWAITING DELETION", "UPLOADING"]
    output.print_rows(headings, table, "Nothing is stored.")
    if len(shown) < len(rows):
        print(f"\nThese are the {len(shown)} largest of {len(rows):,}. --all shows the rest.")
    if unfinished := [row for _, row in rows if _never_completed(row)]:
        count = len({(row.isolation_key, row.task_id) for row in unfinished})
        held = _sum([amount for row in unfinished for amount in (row.expiring, row.never_expiring)])
        print(f"\nTasks that hold state and never completed: {count:,}, with {_describe(held)}.")
        print("Their state stays until `taskstate task complete`, or until the store's defaultTaskStateTtl ends it.")


def _visible_stores(data: Path) -> list[views.Store]:
    stores: dict[str, views.Store] = {}
    for name in (None, *restricted_stores(data)):
        with connect(data, None, name) as client:
            stores |= {store.name: store for store in client.stores()}
    return list(stores.values())


def _totals(data: Path, isolation: str | None, store: str) -> Iterator[views.Usage]:
    totals: dict[tuple[str | None, str | None], views.Usage] = {}
    counted = 0
    all_tenants = isolation is None and not os.environ.get("TASKSTATE_TOKEN")
    with (
        connect(data, isolation, store, all_tenants=all_tenants) as client,
        progress_bars.counting(f"Scanning {store}") as count,
    ):
        for part in client.store(store).usage():
            total = totals.setdefault((part.isolation_key, part.task_id), part)
            if total is not part:
                _add(total, part)
            count(counted := counted + _sum(_amounts(part)).entries)
        # `--isolation` takes a tenant only as it was claimed, so show that spelling.
        if isolation is None and any(tenant for tenant, _ in totals):
            with suppress(Forbidden):  # a token for one tenant cannot list them
                typed = {t.isolation_key: as_typed(t.isolation_key, [t.spelling]) for t in client.tenants()}
                for (tenant, _), total in totals.items():
                    total.isolation_key = tenant and typed.get(tenant, tenant)
    yield from totals.values()


def _add(total: views.Usage, part: views.Usage) -> None:
    by_time = {due.within_seconds: due for due in total.expiring_by_time}
    pairs: list[tuple[Any, Any]] = [(total.until_task_ends, part.until_task_ends)]
    pairs += zip(_amounts(total), _amounts(part), strict=True)
    for due in part.expiring_by_time:
        pairs.append((by_time.setdefault(due.within_seconds, views.Expiring(due.within_seconds, 0, 0)), due))
    for amount, more in pairs:
        amount.entries += more.entries
        amount.bytes += more.bytes
    total.bookkeeping.rows += part.bookkeeping.rows
    total.bookkeeping.bytes += part.bookkeeping.bytes
    total.expiring_by_time = sorted(by_time.values(), key=lambda due: due.within_seconds or math.inf)


def _whose(store: str, row: views.Usage) -> list[object]:
    status = row.task_status or ("unreported" if row.task_id else None)
    return [store, row.isolation_key, row.task_id, status]


def _never_completed(row: views.Usage) -> bool:
    is_open = row.task_id is not None and not (row.task_status and row.task_status.completed)
    return is_open and row.expiring.entries + row.never_expiring.entries > 0


def _amounts(row: views.Usage) -> list[views.Amount]:
    return [row.expiring, row.never_expiring, row.awaiting_deletion, row.uploading]


def _sum(amounts: list[views.Amount]) -> views.Amount:
    return views.Amount(sum(amount.entries for amount in amounts), sum(amount.bytes for amount in amounts))


def _describe(amount: views.Amount) -> str:
    return f"{filesize.decimal(amount.bytes)} in {amount.entries:,}" if amount.entries or amount.bytes else "-"


def _ttl(seconds: int | None) -> object:
    return "never" if seconds == NEVER else seconds
