"""`taskstate verify`."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.exceptions import Exit

from taskstate.cli import options, output
from taskstate.cli.connection import connect, find_server, restricted_stores
from taskstate.protocol.app_code import code_digest, require_checkout
from taskstate.protocol.enums import Permission
from taskstate.protocol.errors import Forbidden, StoreNotFound, quoted
from taskstate.protocol.keys import NO_ISOLATION

if TYPE_CHECKING:
    from taskstate.verify.running import Result


_VERIFY_NOTES = """
It uses each store as a worker would: values, transactions, listings, files and signed URLs, attempts, locks, waiting,
blob events, TTL and cleanup. A line has a check's time and request units, and a failure says what to look at. With
--json, a check has the fields store, check, ok, seconds, requestUnits, problem and lookAt.

The token needs the scope *. If it is bound to a tenant, the checks run there. The names of their entries and tasks
begin with taskstate-verify-. On Azure it waits for a sweep, so allow two minutes for each pair of stores.

--source compares a digest of the checkout's files first, and stops if the app runs other code.
"""


@click.command(epilog=_VERIFY_NOTES)
@options.only_store
@click.option("--source", type=options.PATH, help="Also check that the app runs this checkout's code.")
@options.as_json
@options.data
def verify(store: str | None, source: Path | None, as_json: bool, data: Path) -> None:
    """Try every feature of a running app, in keys of its own that it removes. Exits 1 if a check fails."""
    if source is not None:
        require_checkout(source)
    code = None if source is None else code_digest(source)
    with connect(data, None, store) as client:
        token = client.token_info()
        if Permission.ALL not in token.scopes or token.task_id is not None:
            raise Forbidden("`verify` needs a token with the scope *, which is not bound to a task.")
        names = [found.name for found in client.stores()] + ([] if store else restricted_stores(data))
    if store is not None:
        names = [name for name in names if name.lower() == store.lower()]
    if not names:
        raise StoreNotFound(f"This token may use no store{f' named {quoted(store)}' if store else ''}.")
    servers = {name: find_server(data, None, name) for name in names}
    # Not a tenant of its own choosing, whose key its first write would claim.
    isolation = NO_ISOLATION if token.isolation_key == "*" else None
    try:
        results = asyncio.run(_verify(servers, (lambda _: None) if as_json else _print, isolation, code))
    except asyncio.CancelledError:
        raise Exit(128 + signal.SIGTERM) from None
    if as_json:
        output.print_json(results)
    if not all(result.ok for result in results):
        raise Exit(1)


async def _verify(
    servers: dict[str, tuple[str, str]], report: Callable[[Result], None], isolation: str | None, code: str | None
) -> list[Result]:
    """SIGTERM cancels it as Ctrl-C does, so that it still removes its keys."""
    from taskstate.verify.running import verify_stores

    work = asyncio.create_task(verify_stores(servers, report, isolation=isolation, code=code))
    previous = signal.signal(signal.SIGTERM, lambda *_: work.get_loop().call_soon_threadsafe(work.cancel))
    try:
        return await work
    finally:
        signal.signal(signal.SIGTERM, previous)


def _print(result: Result) -> None:
    print(*map(output.printable, result.lines()), sep="\n", flush=True)
