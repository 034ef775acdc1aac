"""The task commands, but for `task rm`."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Annotated, cast

import typer

from taskstate import StateClient, SubtaskFailed, Task, TaskInfo
from taskstate.cli import exits, options, output
from taskstate.cli.connection import attempt_of, connect, open_namespace
from taskstate.cli.options import DEFAULT_DATA, TaskId
from taskstate.cli.task_output import cells_for_people, piped_cells, print_attempts, print_task
from taskstate.client.arguments import CleanupName, CompletedStatus, StatusName
from taskstate.protocol.enums import Status
from taskstate.protocol.errors import InvalidRequest, NotFound, quoted
from taskstate.protocol.keys import DEFAULT_STORE, as_typed

app = typer.Typer()


Create = Annotated[bool, typer.Option("--create", help="Create the task if it does not exist.")]
Reason = Annotated[str | None, typer.Option(help="Why it failed or was canceled.")]
IfVersion = Annotated[str | None, typer.Option(help="Only if the task still has this version, which `show` prints.")]


@app.command("ls")
def list_tasks(
    prefix: Annotated[str | None, typer.Argument(metavar="[PREFIX]", help="The start of the task ids.")] = None,
    status: Annotated[str | None, typer.Option(help="created, running, succeeded, failed or canceled.")] = None,
    cleanup: Annotated[str | None, typer.Option(help="none, scheduled, running or done.")] = None,
    stale: Annotated[bool, typer.Option("--stale", help="Only those whose lease has run out.")] = False,
    overdue: Annotated[bool, typer.Option("--overdue", help="Only those whose cleanup is late.")] = False,
    idle: Annotated[int | None, options.duration(help="Only those with no activity for this long.")] = None,
    newest: Annotated[bool, typer.Option("--newest", help="Completed tasks, the latest completion first.")] = False,
    since: Annotated[int | None, options.duration(help="Only those that completed within this long.")] = None,
    limit: Annotated[int | None, typer.Option(min=0, help="List at most this many.")] = None,
    parent: Annotated[str | None, typer.Option(metavar="TASK", help="Only this task's sub-tasks.")] = None,
    all_tenants: Annotated[bool, typer.Option("--all-tenants", help="Every tenant's, with the tenant first.")] = False,
    as_json: options.Json = False,
    isolation: options.Isolation = None,
    data: options.Data = DEFAULT_DATA,
) -> None:
    """List tasks.

    When piped, a line is: id, status, modified, cleanup, deadline, trouble, last activity, attempt, worker, progress,
    failure, time of the progress.
    """
    if all_tenants and isolation is not None:
        raise InvalidRequest("--all-tenants and --isolation do not go together.")
    if parent is not None and any((prefix, cleanup, stale, overdue, idle, newest, since, all_tenants)):
        raise InvalidRequest("--parent goes only with --status and --limit.")
    wanted = cast("StatusName | None", status)  # the app checks this and `cleanup`, in any letter case
    with connect(data, isolation, all_tenants=all_tenants) as client:
        if parent is not None:
            tasks: Iterator[TaskInfo] = islice(client.store().task(parent).subtasks(status=wanted), limit)
        else:
            tasks = client.tasks(
                status=wanted,
                cleanup=cast("CleanupName | None", cleanup),
                stale=stale or None,
                overdue=overdue or None,
                idle=idle,
                prefix=prefix,
                newest_first=newest,
                completed_after=None if since is None else datetime.now(UTC) - timedelta(seconds=since),
                limit=limit,
                all_tenants=all_tenants,
            )
        if as_json:
            output.print_json_array(tasks)
            return
        cells = cells_for_people if output.for_people() else piped_cells
        # As they were claimed, since --isolation refuses any other spelling.
        tenants = client.tenants() if all_tenants else ()
        typed: dict[str | None, str] = {t.isolation_key: as_typed(t.isolation_key, [t.spelling]) for t in tenants}
        rows = ([typed.get(task.isolation_key, task.isolation_key)] * all_tenants + cells(task) for task in tasks)
        headings = ["TASK", "STATUS", "PROGRESS", "PROGRESS AT", "WORKER", "LAST ACTIVITY", "CLEANUP", "NOTES"]
        hint = "" if all_tenants or isolation else " For tenants' tasks, add --isolation or --all-tenants."
        output.print_rows(["TENANT"] * all_tenants + headings, rows, f"No tasks.{hint}")


@app.command()
def show(
    task_id: TaskId,
    attempts: Annotated[bool, typer.Option("--attempts", help="List its last 20 attempts instead.")] = False,
    as_json: options.Json = False,
    isolation: options.Isolation = None,
    data: options.Data = DEFAULT_DATA,
) -> None:
    """Show a task's status, attempt and cleanup."""
    with connect(data, isolation) as client:
        task = client.get_task(task_id)
    if attempts and as_json:
        output.print_json_array(task.attempts)
    elif attempts:
        print_attempts(task)
    else:
        print_task(task, as_json)


@app.command()
def errors(
    task_id: TaskId,
    as_json: options.Json = False,
    store: options.Store = DEFAULT_STORE,
    isolation: options.Isolation = None,
    data: options.Data = DEFAULT_DATA,
) -> None:
    """Print the tracebacks that ended a task's last attempts. It needs the scope sensitive:read."""
    with connect(data, isolation, store) as client:
        if not (found := client.store(store).task(task_id).errors()):
            _require(client, task_id, create=False)
    if as_json:
        output.print_json_array(found)
        return
    for error in found:
        print(f"Attempt {error.number}:", *map(output.printable, error.traceback.splitlines()), "", sep="\n")
    if not found:
        output.say(f"The task has no errors in the store {store}.")


@app.command()
def wait(
    task_id: TaskId,
    subtasks: Annotated[bool, typer.Option("--subtasks", help="Wait for all its sub-tasks instead.")] = False,
    timeout: Annotated[int | None, options.duration(help="Exit 8 after this long. Left out, wait for ever.")] = None,
    as_json: options.Json = False,
    isolation: options.Isolation = None,
    data: options.Data = DEFAULT_DATA,
) -> None:
    """Wait until a task completes. Exits 0 if it succeeded, 1 if it failed, and 9 if it was canceled.

    With --subtasks it exits 0 once all have succeeded, and 1 once one has failed for good or was canceled.
    """
    with connect(data, isolation) as client:
        if subtasks:
            try:
                client.store().task(task_id, attempt=attempt_of(task_id)).wait_subtasks(timeout=timeout)
            except SubtaskFailed as failed:
                output.say(f"taskstate: {failed.reason}")
                raise typer.Exit(exits.FAILED) from None
            return
        if not _exists(client, task_id):
            output.say(f"There is no task {quoted(task_id)} yet. Waiting for it.")
        task = client.wait_task(task_id, timeout=timeout)
    print_task(task, as_json)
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
def subtask(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The sub-task's name, which keeps its letter case.")],
    task: options.Task = None,
    isolation: options.Isolation = None,
    data: options.Data = DEFAULT_DATA,
) -> None:
    """Make a sub-task, unless it exists, and print its id."""
    if task is None:
        raise InvalidRequest("Name the parent with --task, or run this under `taskstate run`.")
    with open_namespace(data, isolation, DEFAULT_STORE, task) as parent:
        assert isinstance(parent, Task)
        print(parent.subtask(name).id)


@app.command()
def complete(
    task_id: TaskId,
    status: Annotated[str, typer.Option(help="succeeded, failed or canceled.")] = "succeeded",
    reason: Reason = None,
    retry: Annotated[bool, typer.Option(help="Whether a failed task may run again without being reopened.")] = True,
    cleanup_after: options.CleanupAfter = None,
    if_version: IfVersion = None,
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
        task = client.complete_task(
            task_id, ending, cleanup_after=delays, failure=reason, retry=retry, attempt=attempt, if_version=if_version
        )
        print_task(task, as_json)


@app.command()
def cancel(
    task_id: TaskId,
    reason: Reason = None,
    cleanup_after: options.CleanupAfter = None,
    if_version: IfVersion = None,
    create: Create = False,
    as_json: options.Json = False,
    isolation: options.Isolation = None,
    data: options.Data = DEFAULT_DATA,
) -> None:
    """Cancel a task and its sub-tasks. Its attempt is stopped, and no other begins until it is reopened."""
    complete(task_id, Status.CANCELED.value, reason, True, cleanup_after, if_version, create, as_json, isolation, data)


@app.command()
def reopen(
    task_id: TaskId,
    if_version: IfVersion = None,
    create: Create = False,
    as_json: options.Json = False,
    isolation: options.Isolation = None,
    data: options.Data = DEFAULT_DATA,
) -> None:
    """Mark a task running again. Before its deadline, it keeps its state."""
    with connect(data, isolation) as client:
        _require(client, task_id, create)
        print_task(client.reopen_task(task_id, if_version=if_version), as_json)


def _exists(client: StateClient, task_id: str) -> bool:
    try:
        client.get_task(task_id)
    except NotFound:
        return False
    return True


def _require(client: StateClient, task_id: str, create: bool) -> None:
    if not (create or _exists(client, task_id)):
        raise NotFound(f"There is no task {quoted(task_id)}. Check the id and --isolation, or add --create.")
