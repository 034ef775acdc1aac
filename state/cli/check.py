"""check."""

from __future__ import annotations

import asyncio
import dataclasses
import os
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.exceptions import Exit

from state.cli.local_server import served_config
from state.config.settings import Settings
from state.config.stores import Config, config_in_force, load_config
from state.ports import Clock
from taskstate.cli import options, output, progress_bars
from taskstate.cli.connection import data_was_typed
from taskstate.cli.posix import require_posix
from taskstate.protocol.errors import InvalidRequest, Misconfigured

if TYPE_CHECKING:
    from state.lifecycle.check import Findings


_CHECK_NOTES = """
It is safe while the app runs. Without --hashes it reads only the blobs that it has reason to doubt. Damage that a hash
shows is noted on the entry at once, so that reads are refused. These findings make it exit 1:

missing: An entry's blob is gone. --repair marks the entry.

damaged: A blob's size or hash is not what was written. --repair marks the entry.

unreadable: A record cannot be decoded. --repair leaves it and its blobs alone.

unaccounted: No record names a blob. --repair makes it held.

These findings do not:

held: An unaccounted blob stays until the time shown, a week after it was found. To recover it, fetch it from the
store's container, or from blobs/CONTAINER/ in the data folder, and upload it.

unrecognized: The app cannot have made a blob of this name. --repair leaves it alone.

changed: A blob has the right bytes under another ETag. --repair notes the ETag, and callers see no change.

Expect missing and unaccounted blobs after you restore the database to an earlier time.
"""


@click.command(epilog=_CHECK_NOTES)
@click.option(
    "--repair", is_flag=True, help="Update entries to match their blobs, and have unaccounted blobs go in a week."
)
@click.option("--hashes", is_flag=True, help="Read every blob, to find silent damage.")
@options.only_store
@options.config_file
@options.as_json
@options.data
def check(repair: bool, hashes: bool, store: str | None, config: Path | None, as_json: bool, data: Path) -> None:
    """Compare records with blobs, straight in storage. Exits 1 if anything is missing, damaged or unaccounted."""
    settings = Settings.read(os.environ)
    if not settings.names_azure:
        require_posix("check --data")
        if not (data / "state.db").exists():
            raise Misconfigured(f"{data} holds no taskstate data. Name the server's folder with --data.")
    if settings.names_azure and data_was_typed() and (data / "state.db").exists():
        raise InvalidRequest(
            f"--data names {data}, which holds data of its own, but the settings name Cosmos and Blob Storage. "
            "Leave one out."
        )
    if config is not None:
        stores = load_config(config)
    else:
        stores = (None if settings.stores else served_config(data)) or config_in_force(settings, Path())
    results = asyncio.run(_check(stores, settings, data, store, repair, hashes))
    if as_json:
        output.print_json_array({**dataclasses.asdict(findings), "sound": findings.sound} for findings in results)
    else:
        for findings in results:
            _print(findings, repair)
    if not all(findings.sound for findings in results):
        raise Exit(1)


async def _check(
    config: Config, settings: Settings, data: Path, only: str | None, repair: bool, hashes: bool
) -> list[Findings]:
    from state.lifecycle import check as checking
    from state.local.instance import Instance

    instance = Instance(config, settings, data, (), Clock())
    stores, results = instance.services.stores, []
    try:
        for store in stores.configs if only is None else [stores.config(only)]:
            with progress_bars.counting(f"Checking {store.name}") as count:
                opened = await stores.open(store)
                results.append(await checking.check(opened, repair=repair, hashes=hashes, progress=count))
    finally:
        await instance.close()
    return results


def _print(findings: Findings, repair: bool) -> None:
    counts = {}
    for kind in ("missing", "damaged", "unreadable", "unaccounted", "unrecognized", "changed"):
        counts[kind] = len(getattr(findings, kind))
        for name in getattr(findings, kind):
            print(f"{findings.store}\t{kind}\t{output.printable(name)}")
    for held in findings.held:
        print(f"{findings.store}\theld\t{held.name}\t{output.printable(held.key)}\t{held.until:%Y-%m-%dT%H:%M:%SZ}")
    counts |= {
        "held": len(findings.held),
        "hashed": findings.hashed,
        "with no hash to compare": findings.unhashed,
        "repaired": findings.repaired,
        "not this store's": findings.foreign,
    }
    notes = "".join(f", {count:,} {label}" for label, count in counts.items() if count)
    verdict = "ok" if findings.sound else "FAILED"
    print(f"{findings.store}: {verdict}: {findings.records:,} records, {findings.blobs:,} blobs{notes}")
    if findings.missing:
        output.say("Restore each missing blob, or save or delete its entry.")
    if findings.damaged:
        output.say("Restore each damaged blob, save its entry again, or take a file as it is with `taskstate accept`.")
    if findings.held:
        output.say("To recover a held blob, fetch it from storage by its name before that time, and upload it.")
    if not repair and (findings.unaccounted or findings.changed):
        output.say("--repair brings changed entries up to date, and has unaccounted blobs deleted in a week.")
