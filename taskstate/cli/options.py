"""Options and arguments that several commands share. Each is a decorator."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, TypedDict

import click

from taskstate.cli import values
from taskstate.client.arguments import SaveOptions
from taskstate.protocol.errors import InvalidRequest
from taskstate.protocol.keys import DEFAULT_STORE

Function = Callable[..., None]
Decorator = Callable[[Function], Function]

PATH = click.Path(path_type=Path)


class Place(TypedDict):
    """Where an entry or a lock is. A command gets these keywords from the options in `place`."""

    store: str
    task: str | None
    isolation: str | None
    data: Path


def duration(name: str, *, help: str, never: bool = False, default: int | None = None) -> Decorator:
    """An option that gives whole seconds. With `never`, it also takes that word, and gives -1."""
    parse = values.seconds_or_never if never else values.seconds
    return click.option(name, type=parse, default=default, metavar="DURATION", help=help)


def lease(default: float) -> Decorator:
    help = "How long its claim outlives this process."
    return click.option("--lease", type=values.lease_seconds, default=default, metavar="DURATION", help=help)


def _together(*options: Decorator) -> Decorator:
    def decorate(function: Function) -> Function:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


state_id = click.argument("state_id", metavar="ID", help="A state id, such as order::7.")
id_or_reference = click.argument(
    "state_id",
    metavar="ID",
    help='A state id, or a reference, which names its own store, tenant and task: {"stateStoreName": ..., "id": ...}.',
)
task_id = click.argument("task_id", metavar="TASK", help="The task's id.")

store = click.option(
    "--store", "-s", default=DEFAULT_STORE, envvar="TASKSTATE_STORE", show_envvar=True, help="The store."
)
task = click.option("--task", "-t", envvar="TASKSTATE_TASK", show_envvar=True, help="A task id, for that task's state.")
isolation = click.option("--isolation", help="The tenant's isolation key.")
data = click.option(
    "--data", type=PATH, default=".taskstate", envvar="TASKSTATE_DATA", show_envvar=True, help="The local data folder."
)
place = _together(store, task, isolation, data)

only_store = click.option("--store", "-s", help="Only this store.")
only_task = click.option("--task", "-t", help="Only this task.")
config_file = click.option("--config", type=PATH, help="The store file, if not ./state-stores.yaml.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes = click.option("--yes", "-y", is_flag=True, help="Go ahead without asking.")

tag = click.option("--tag", multiple=True, help="name:value. Repeat it for each tag.")
etag = click.option("--etag", help="Only if the entry still has this etag.")
_saving = _together(
    duration("--ttl", never=True, help="Until it expires, such as 90s, 1h or 7d; or never."),
    tag,
    click.option(
        "--keep-after-task/--no-keep-after-task",
        default=None,
        help="Keep it when the task's state is cleaned up. Left out, it stays as it was.",
    ),
    click.option(
        "--sensitive/--no-sensitive",
        default=None,
        help="Readable only with the scope sensitive:read. Left out, it stays as it was.",
    ),
    etag,
    click.option("--create-only/--overwrite", default=None, help="Refuse or replace an entry that exists."),
)


def saving(function: Function) -> Function:
    """The options of a save. The command gets them as one `SaveOptions`, in the keyword `saving`."""

    @wraps(function, assigned=("__name__", "__doc__"))
    def with_saving(
        ttl: int | None,
        tag: tuple[str, ...],
        keep_after_task: bool | None,
        sensitive: bool | None,
        etag: str | None,
        create_only: bool | None,
        **others: Any,
    ) -> None:
        if create_only and etag is not None:
            raise InvalidRequest("--create-only needs there to be no entry, and --etag needs one. Leave one out.")
        options = SaveOptions(
            ttl=ttl,
            tags=values.tags(tag),
            keep_after_task=keep_after_task,
            sensitive=sensitive,
            etag=etag,
            create_only=create_only,
        )
        function(saving=options, **others)

    return _saving(with_saving)


cleanup_after = click.option(
    "--cleanup-after",
    multiple=True,
    metavar="DELAYS",
    help="From the task's completion until its state goes, such as succeeded=0,failed=1d. A status that is left out "
    "gets the configured delay. A duration alone, or never, is for succeeded, failed and canceled alike.",
)

command = click.argument(
    "command", metavar="-- COMMAND...", nargs=-1, required=True, help="The program and its arguments."
)
worker = click.option("--worker", help="A name for people to see, if not the host and process id.")
grace = duration("--grace", default=10, help="When the program must stop: the time from SIGTERM to SIGKILL.")
