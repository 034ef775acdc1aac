"""lock, and locks ls and break."""

from __future__ import annotations

import os
from typing import Annotated

import typer

from taskstate.cli import options, output, signals
from taskstate.cli.connection import open_namespace
from taskstate.cli.options import DEFAULT_DATA
from taskstate.cli.posix import require_posix
from taskstate.cli.program import exit_code, require_runnable, run_program
from taskstate.protocol.coordination import LOCK_LEASE_SECONDS
from taskstate.protocol.errors import LockLost, NotFound, quoted
from taskstate.protocol.keys import DEFAULT_STORE

app = typer.Typer()


Name = Annotated[str, typer.Argument(metavar="NAME", help="The lock's name.")]


@app.command()
def lock(
    name: Name,
    command: options.Command,
    timeout: Annotated[
        int | None, options.duration(help="Exit 8 if it is not free by then. Left out, wait for ever.")
    ] = None,
    lease: options.Lease = LOCK_LEASE_SECONDS,
    worker: options.Worker = None,
    grace: options.Grace = options.GRACE_SECONDS,
    store: options.Store = DEFAULT_STORE,
    task: options.Task = None,
    isolation: options.Isolation = None,
    data: options.Data = DEFAULT_DATA,
) -> None:
    """Run a program while holding a lock.

    It stops the program if the lock is lost, and otherwise exits with the program's exit code. The program finds the
    lock's fence in TASKSTATE_FENCE.
    """
    require_posix("lock")
    require_runnable(command)
    with (
        signals.interrupting(),
        open_namespace(data, isolation, store, task) as namespace,
        namespace.lock(name, lease=lease, timeout=timeout, worker=worker) as held,
    ):
        code = run_program(command, os.environ | {"TASKSTATE_FENCE": str(held.fence)}, lambda: held.lost, grace)
        if code is None:
            raise LockLost(f"The lock {quoted(name)} was broken, or could not be renewed, so the program was stopped.")
    raise typer.Exit(exit_code(code))


@app.command("ls")
def list_locks(
    as_json: options.Json = False,
    store: options.Store = DEFAULT_STORE,
    task: options.Task = None,
    isolation: options.Isolation = None,
    data: options.Data = DEFAULT_DATA,
) -> None:
    """List the locks that are held. When piped, a line is: name, worker, fence, acquired, expires."""
    with open_namespace(data, isolation, store, task) as namespace:
        if as_json:
            output.print_json_array(namespace.locks())
        else:
            rows = ((held.name, held.worker, held.fence, held.acquired, held.expires_at) for held in namespace.locks())
            hint = "" if task else " For a task's locks, add --task."
            output.print_rows(["LOCK", "WORKER", "FENCE", "ACQUIRED", "EXPIRES"], rows, f"No lock is held.{hint}")


@app.command("break")
def break_lock(
    name: Name,
    fence: Annotated[int | None, typer.Option(help="Only if it is still held with this fence.")] = None,
    store: options.Store = DEFAULT_STORE,
    task: options.Task = None,
    isolation: options.Isolation = None,
    data: options.Data = DEFAULT_DATA,
) -> None:
    """Take a lock from its holder. Its guarded writes are refused from then on."""
    with open_namespace(data, isolation, store, task) as namespace:
        if not namespace.break_lock(name, fence=fence):
            raise NotFound(f"No one holds the lock {quoted(name)}{'' if fence is None else ' with that fence'}.")
    if output.for_people():
        print(f"Broke the lock {output.printable(name)}.")
