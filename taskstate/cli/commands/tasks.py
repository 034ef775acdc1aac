"""The task commands, but for `task rm`."""

from __future__ import annotations

from typing import Annotated, cast

import typer

from taskstate import StateClient, TaskInfo
from taskstate.cli import exits, options, output
from taskstate.cli.connection import attempt_of, connect
from taskstate.cli.options import DEFAULT_DATA, TaskId
from taskstate.client.arguments import CleanupName, CompletedStatus, StatusName
from taskstate.protocol.enums import Status
from taskstate.protocol.errors import InvalidRequest, NotFound, quoted
from taskstate.protocol.keys import as_typed

app = typer.Typer()


Create = Annotated[bool, typer.Option("--create", help="Create the task if it does not exist.")]
Reason = Annotated[str | None, typer.Option(help="Why it failed or was canceled.")]


@app.command("ls")
def list_tasks(
    prefix: Annotated[str | None, typer.Argument(metavar="[PREFIX]", help="The start of the task ids.")] = None,
    status: Annotated[str | None, typer.Option(help="created, running, succeeded, failed or canceled.")] = None,
    cleanup: Annotated[str | None, typer.Option(help="none, scheduled, running or done.")] = None,
    stale: Annotated[bool, typer.Option("--stale", help="Only those whose lease has run out.")] = False,
    overdue: Annotated[bool, typer.Option("--overdue", help="Only those whose cleanup is late.")] = False,
    idle: Annotated[int | None, options.duration(help="Only those with no activity for this long.")] = None,
    all_tenants: Annotated[bool, typer.Option("--all-tenants", help="Every tenant's, with the tenant first.")] = False,
    as_json: options.Json = False,
    isolation: options.Isolation = None,
    data: options.Data = DEFAULT_DATA,
) -> None:
    """List tasks.

    When piped, a line is: id, status, modified, cleanup, deadline, trouble, last activity, attempt, worker, progress,
    failure.
    """
    if all_tenants and isolation is not None:
        raise InvalidRequest("--all-tenants and --isolation do not go together.")
    with connect(data, isolation, all_tenants=all_tenants) as client:
        tasks = client.tasks(
            status=cast("StatusName | None", status),  # the app checks these two, in any letter case
            cleanup=cast("CleanupName | None", cleanup),
            stale=stale or None,
            overdue=overdue or None,
            idle=idle,
            prefix=prefix,
            all_tenants=all_tenants,
        )
        if as_json:
            output.print_json_array(tasks)
            return
        cells = _cells_for_people if output.for_people() else _cells
        # As they were claimed, since --isolation refuses any other spelling.
        tenants = client.tenants() if all_tenants else ()
        typed: dict[str | None, str] = {t.isolation_key: as_typed(t.isolation_key, [t.spelling]) for t in tenants}
        rows = ([typed.get(task.isolation_key, task.isolation_key)] * all_tenants + cells(task) for task in tasks)
        headings = ["TASK", "STATUS", "PROGRESS", "WORKER", "LAST ACTIVITY", "CLEANUP", "NOTES"]
        hint = "" if all_tenants or isolation else " For tenants' tasks, add --isolation or --all-tenants."
        output.print_rows(["TENANT"] * all_tenants + headings, rows, f"No tasks.{hint}")


@app.command()
def show(
    task_id: TaskId,
    as_json: options.Json = False,
    isolation: options.Isolation = None,
    data: options.Data = DEFAULT_DATA,
) -> None:
    """Show a task's status, attempt and cleanup."""
    with connect(data, isolation) as client:
        _print(client.get_task(task_id), as_json)


@app.command()
def wait(
    task_id: TaskId,
    timeout: Annotated[int | None, options.duration(help="Exit 8 after this long. Left out, wait for ever.")] = None,
    as_json: options.Json = False,
    isolation: options.Isolation = None,
    data: options.Data = DEFAULT_DATA,
) -> None:
    """Wait until a task completes. Exits 0 if it succeeded, 1 if it failed, and 9 if it was canceled."""
    with connect(data, isolation) as client:
        if not _exists(client, task_id):
            output.say(f"There is no task {quoted(task_id)} yet. Waiting for it.")
        task = client.wait_task(task_id, timeout=timeout)
    _print(task, as_json)
    raise typer.Exit({Status.FAILED: exits.FAILED, Status.CANCELED: exits.CANCELED}.get(task.status, 0))


@app.command()
def progress(
    fraction: Annotated[float, typer.Argument(metavar="FRACTION", parser=options.fraction, help="Such as 0.4 or 40%.")],
    message: Annotated[str | None, typer.Argument(metavar="[MESSAGE]")] = None,
    task: options.Task = None,
) -> None:
    """Say how far the attempt is. For a program under `taskstate run`."""
    if task is None:
        raise InvalidRequest("This is for a program under `taskstate run`, which sets TASKSTATE_TASK.")
    with StateClient() as client:
        client.store().task(task, attempt=attempt_of(task)).progress(fraction, message)


@app.command()
def complete(
    task_id: TaskId,
    status: Annotated[str, typer.Option(help="succeeded, failed or canceled.")] = "succeeded",
    reason: Reason = None,
    cleanup_after: options.CleanupAfter = None,
    create: Create = False,
    as_json: options.Json = False,
    isolation: options.Isolation = None,
    data: options.Data = DEFAULT_DATA,
) -> None:
    """Mark a task completed. That sets the deadline at which its state goes."""
    delays = options.cleanup_delays(cleanup_after)
    with connect(data, isolation) as client:
        _require(client, task_id, create)
        ending = cast("CompletedStatus", status)  # the client and the app check it
        attempt = None if status.lower() == Status.CANCELED else attempt_of(task_id)
        _print(client.complete_task(task_id, ending, cleanup_after=delays, failure=reason, attempt=attempt), as_json)


@app.command()
def cancel(
    task_id: TaskId,
    reason: Reason = None,
    cleanup_after: options.CleanupAfter = None,
    create: Create = False,
    as_json: options.Json = False,
    isolation: options.Isolation = None,
    data: options.Data = DEFAULT_DATA,
) -> None:
    """Cancel a task. Its attempt is stopped, and no other begins until it is reopened."""
    complete(task_id, Status.CANCELED.value, reason, cleanup_after, create, as_json, isolation, data)


@app.command()
def reopen(
    task_id: TaskId,
    create: Create = False,
    as_json: options.Json = False,
    isolation: options.Isolation = None,
    data: options.Data = DEFAULT_DATA,
) -> None:
    """Mark a task running again. Before its deadline, it keeps its state."""
    with connect(data, isolation) as client:
        _require(client, task_id, create)
        _print(client.reopen_task(task_id), as_json)


def _exists(client: StateClient, task_id: str) -> bool:
    try:
        client.get_task(task_id)
    except NotFound:
        return False
    return True


def _require(client: StateClient, task_id: str, create: bool) -> None:
    if not (create or _exists(client, task_id)):
        raise NotFound(f"There is no task {quoted(task_id)}. Check the id and --isolation, or add --create.")


def _cells(task: TaskInfo) -> list[object]:
    cells: list[object] = [task.task_id, task.status, task.modified, task.cleanup.status, task.cleanup.deadline]
    return [*cells, _trouble(task), task.last_activity, task.attempt, task.worker, _progress(task), task.failure]


def _cells_for_people(task: TaskInfo) -> list[object]:
    cleanup = task.cleanup.deadline if task.cleanup.status == "scheduled" else task.cleanup.status
    cells: list[object] = [as_typed(task.task_id, [task.spelling]), task.status, _progress(task), task.worker]
    return [*cells, task.last_activity, cleanup, _trouble(task) or task.failure]


def _print(task: TaskInfo, as_json: bool) -> None:
    if as_json:
        output.print_json(task)
        return
    cleanup = task.cleanup
    fields = {
        "status": task.status,
        "failure": task.failure,
        "completed": task.completed_at,
        "attempt": task.attempt,
        "worker": task.worker,
        "progress": _progress(task),
        "last activity": task.last_activity,
        "last heartbeat": task.last_heartbeat,
        "lease ends": task.lease_expires_at,
        "cleanup": cleanup.status,
        "deadline": cleanup.deadline,
        "trouble": _trouble(task),
    }
    rows: list[tuple[str, object]] = [(name, value) for name, value in fields.items() if value is not None]
    rows += [
        (name, f"removed entries: {part.entries:,}, blobs: {part.blobs:,}") for name, part in cleanup.stores.items()
    ]
    output.print_rows(["task", as_typed(task.task_id, [task.spelling])], rows, "")


def _progress(task: TaskInfo) -> str | None:
    if task.progress is None:
        return None
    fraction = task.progress.fraction
    return " ".join(filter(None, (None if fraction is None else f"{fraction:.0%}", task.progress.message)))


def _trouble(task: TaskInfo) -> str | None:
    return task.last_error or ("overdue" if task.overdue else "stale" if task.stale else None)
