"""lock, and locks ls and break."""

from __future__ import annotations

import os
from typing import Unpack

import click
from click.exceptions import Exit

from taskstate.cli import options, output, signals
from taskstate.cli.connection import open_namespace
from taskstate.cli.options import Place
from taskstate.cli.posix import require_posix
from taskstate.cli.program import SIGNAL_NOTES, exit_code, require_runnable, run_program
from taskstate.protocol.coordination import LOCK_LEASE_SECONDS
from taskstate.protocol.errors import LockLost, NotFound, quoted

_name = click.argument("name", help="The lock's name.")


_LOCK_NOTES = f"""
It waits for the lock, and renews it while the program runs. If the lock is broken or cannot be renewed, the exit code
is 10. A broken lock is noticed within a third of --lease, and the next holder may start before the program has ended.
Where that matters, have the resource check the fence.

{SIGNAL_NOTES}
"""


@click.command(epilog=_LOCK_NOTES)
@_name
@options.command
@options.duration("--timeout", help="Exit 8 if it is not free by then. Left out, wait for ever.")
@options.lease(LOCK_LEASE_SECONDS)
@options.worker
@options.grace
@options.place
def lock(
    name: str,
    command: tuple[str, ...],
    timeout: int | None,
    lease: int,
    worker: str | None,
    grace: int,
    **place: Unpack[Place],
) -> None:
    """Run a program while holding a lock.

    It stops the program if the lock is lost, and otherwise exits with the program's exit code. The program finds the
    lock's fence in TASKSTATE_FENCE.
    """
    require_posix("lock")
    require_runnable(command)
    with (
        signals.interrupting(),
        open_namespace(**place) as namespace,
        namespace.lock(name, lease=lease, timeout=timeout, worker=worker) as held,
    ):
        code = run_program(command, os.environ | {"TASKSTATE_FENCE": str(held.fence)}, lambda: held.lost, grace)
        if code is None:
            raise LockLost(f"The lock {quoted(name)} was broken, or could not be renewed, so the program was stopped.")
    raise Exit(exit_code(code))


@click.command("ls")
@options.as_json
@options.place
def list_locks(as_json: bool, **place: Unpack[Place]) -> None:
    """List the locks that are held. When piped, a line is: name, worker, fence, acquired, expires."""
    with open_namespace(**place) as namespace:
        if as_json:
            output.print_json_array(namespace.locks())
        else:
            rows = ((held.name, held.worker, held.fence, held.acquired, held.expires_at) for held in namespace.locks())
            hint = "" if place["task"] else " For a task's locks, add --task."
            output.print_rows(["LOCK", "WORKER", "FENCE", "ACQUIRED", "EXPIRES"], rows, f"No lock is held.{hint}")


@click.command("break")
@_name
@click.option("--fence", type=int, help="Only if it is still held with this fence.")
@options.place
def break_lock(name: str, fence: int | None, **place: Unpack[Place]) -> None:
    """Take a lock from its holder. Its guarded writes are refused from then on."""
    with open_namespace(**place) as namespace:
        if not namespace.break_lock(name, fence=fence):
            raise NotFound(f"No one holds the lock {quoted(name)}{'' if fence is None else ' with that fence'}.")
    if output.for_people():
        print(f"Broke the lock {output.printable(name)}.")
