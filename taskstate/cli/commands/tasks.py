"""The task commands, but for `task rm`."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import TypedDict, Unpack, cast

import click
from click.exceptions import Exit

from taskstate import StateClient, SubtaskFailed, Task, TaskInfo
from taskstate.cli import exits, options, output, values
from taskstate.cli.connection import attempt_of, connect, open_namespace, required_token
from taskstate.cli.task_output import cells_for_people, piped_cells, print_attempts, print_task
from taskstate.client.arguments import CleanupName, CompletedStatus, StatusName
from taskstate.protocol.enums import Status
from taskstate.protocol.errors import InvalidRequest, NotFound, quoted
from taskstate.protocol.keys import DEFAULT_STORE, as_typed

_create = click.option("--create", is_flag=True, help="Create the task if it does not exist, in place of exiting 3.")
_reason = click.option("--reason", help="Why it failed or was canceled.")
_if_version = click.option("--if-version", help="Only if the task still has this version, which `show` prints.")


class _Ending(TypedDict):
    """The options that `complete` and `cancel` share."""

    task_id: str
    reason: str | None
    cleanup_after: tuple[str, ...]
    if_version: str | None
    create: bool
    as_json: bool
    isolation: str | None
    data: Path


_LS_NOTES = """
A report, a heartbeat and a write each count as activity. --all-tenants needs a token made with --scopes '*' --isolation
'*', or a local server and no TASKSTATE_TOKEN.
"""


@click.command("ls", epilog=_LS_NOTES)
@click.argument("prefix", required=False, help="The start of the task ids.")
@click.option("--status", help="created, running, succeeded, failed or canceled.")
@click.option("--cleanup", help="none, scheduled, running or done.")
@click.option("--stale", is_flag=True, help="Only those whose lease has run out.")
@click.option("--overdue", is_flag=True, help="Only those whose cleanup is late.")
@options.duration("--idle", help="Only those with no activity for this long.")
@click.option("--newest", is_flag=True, help="Completed tasks, the latest completion first.")
@options.duration("--since", help="Only those that completed within this long.")
@click.option("--limit", type=click.IntRange(0), help="List at most this many.")
@click.option("--parent", metavar="TASK", help="Only this task's sub-tasks.")
@click.option("--all-tenants", is_flag=True, help="Every tenant's, with the tenant first.")
@options.as_json
@options.isolation
@options.data
def list_tasks(
    prefix: str | None,
    status: str | None,
    cleanup: str | None,
    stale: bool,
    overdue: bool,
    idle: int | None,
    newest: bool,
    since: int | None,
    limit: int | None,
    parent: str | None,
    all_tenants: bool,
    as_json: bool,
    isolation: str | None,
    data: Path,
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


@click.command()
@options.task_id
@click.option("--attempts", is_flag=True, help="List its last 20 attempts instead.")
@options.as_json
@options.isolation
@options.data
def show(task_id: str, attempts: bool, as_json: bool, isolation: str | None, data: Path) -> None:
    """Show a task's status, attempt and cleanup."""
    with connect(data, isolation) as client:
        task = client.get_task(task_id)
    if attempts and as_json:
        output.print_json_array(task.attempts)
    elif attempts:
        print_attempts(task)
    else:
        print_task(task, as_json)


@click.command()
@options.task_id
@options.as_json
@options.store
@options.isolation
@options.data
def errors(task_id: str, as_json: bool, store: str, isolation: str | None, data: Path) -> None:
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


@click.command()
@options.task_id
@click.option("--subtasks", is_flag=True, help="Wait for all its sub-tasks instead.")
@options.duration("--timeout", help="Exit 8 after this long. Left out, wait for ever.")
@options.as_json
@options.isolation
@options.data
def wait(task_id: str, subtasks: bool, timeout: int | None, as_json: bool, isolation: str | None, data: Path) -> None:
    """Wait until a task completes. Exits 0 if it succeeded, 1 if it failed, and 9 if it was canceled.

    It also waits for a task that does not exist yet.

    With --subtasks it exits 0 once all have succeeded, and 1 once one has failed for good or was canceled.
    """
    with connect(data, isolation) as client:
        if subtasks:
            try:
                client.store().task(task_id, attempt=attempt_of(task_id)).wait_subtasks(timeout=timeout)
            except SubtaskFailed as failed:
                output.say(f"taskstate: {failed.reason}")
                raise Exit(exits.FAILED) from None
            return
        if not _exists(client, task_id):
            output.say(f"There is no task {quoted(task_id)} yet. Waiting for it.")
        task = client.wait_task(task_id, timeout=timeout)
    print_task(task, as_json)
    raise Exit({Status.FAILED: exits.FAILED, Status.CANCELED: exits.CANCELED}.get(task.status, 0))


@click.command()
@click.argument("fraction", type=values.fraction, help="Such as 0.4 or 40%.")
@click.argument("message", required=False, help="What it is doing, for people to see.")
@options.task
def progress(fraction: float, message: str | None, task: str | None) -> None:
    """Say how far the attempt is. For a program under `taskstate run`."""
    if task is None:
        raise InvalidRequest("This is for a program under `taskstate run`, which sets TASKSTATE_TASK.")
    with StateClient(token=required_token()) as client:
        client.store().task(task, attempt=attempt_of(task)).progress(fraction, message)


@click.command()
@click.argument("name", help="The sub-task's name, which keeps its letter case.")
@options.task
@options.isolation
@options.data
def subtask(name: str, task: str | None, isolation: str | None, data: Path) -> None:
    """Make a sub-task, unless it exists, and print its id."""
    if task is None:
        raise InvalidRequest("Name the parent with --task, or run this under `taskstate run`.")
    with open_namespace(data, isolation, DEFAULT_STORE, task) as parent:
        assert isinstance(parent, Task)
        print(parent.subtask(name).id)


@click.command()
@options.task_id
@click.option("--status", default="succeeded", help="succeeded, failed or canceled.")
@_reason
@click.option("--retry/--no-retry", default=True, help="Whether a failed task may run again without being reopened.")
@options.cleanup_after
@_if_version
@_create
@options.as_json
@options.isolation
@options.data
def complete(status: str, retry: bool, **ending: Unpack[_Ending]) -> None:
    """Mark a task completed. That sets the deadline at which its state goes."""
    _end(status, ending, retry=retry)


@click.command()
@options.task_id
@_reason
@options.cleanup_after
@_if_version
@_create
@options.as_json
@options.isolation
@options.data
def cancel(**ending: Unpack[_Ending]) -> None:
    """Cancel a task and its sub-tasks. Its attempt is stopped, and no other begins until it is reopened."""
    _end(Status.CANCELED.value, ending)


@click.command()
@options.task_id
@_if_version
@_create
@options.as_json
@options.isolation
@options.data
def reopen(
    task_id: str, if_version: str | None, create: bool, as_json: bool, isolation: str | None, data: Path
) -> None:
    """Mark a task running again. Before its deadline, it keeps its state."""
    with connect(data, isolation) as client:
        _require(client, task_id, create)
        print_task(client.reopen_task(task_id, if_version=if_version), as_json)


def _end(status: str, ending: _Ending, *, retry: bool = True) -> None:
    task_id, delays = ending["task_id"], values.cleanup_delays(ending["cleanup_after"])
    with connect(ending["data"], ending["isolation"]) as client:
        _require(client, task_id, ending["create"])
        task = client.complete_task(
            task_id,
            cast("CompletedStatus", status),  # the client and the app check it
            cleanup_after=delays,
            failure=ending["reason"],
            retry=retry,
            attempt=None if status.lower() == Status.CANCELED else attempt_of(task_id),
            if_version=ending["if_version"],
        )
    print_task(task, ending["as_json"])


def _exists(client: StateClient, task_id: str) -> bool:
    try:
        client.get_task(task_id)
    except NotFound:
        return False
    return True


def _require(client: StateClient, task_id: str, create: bool) -> None:
    if not (create or _exists(client, task_id)):
        raise NotFound(f"There is no task {quoted(task_id)}. Check the id and --isolation, or add --create.")
