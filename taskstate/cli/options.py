"""Options that several commands share."""

from __future__ import annotations

import re
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from taskstate.client.arguments import CompletedStatus
from taskstate.protocol import limits
from taskstate.protocol.coordination import LONGEST_LEASE_SECONDS, SHORTEST_LEASE_SECONDS
from taskstate.protocol.enums import Status
from taskstate.protocol.errors import InvalidRequest, quoted
from taskstate.protocol.limits import NEVER

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_NUMBER = re.compile(r"[0-9]{1,12}(?:\.[0-9]{1,6})?")
_PART = re.compile(rf"({_NUMBER.pattern})([smhdw])")
_DURATION = re.compile(rf"(?:{_PART.pattern})+")


def seconds(text: str | int) -> int:
    """A duration such as 90, 90s, 1.5h or 1h30m, in whole seconds."""
    spelling = "".join(str(text).lower().split())
    spelling += "s" if _NUMBER.fullmatch(spelling) else ""
    if not _DURATION.fullmatch(spelling):
        raise typer.BadParameter(f"{quoted(text)} is not a duration such as 90s, 15m, 1h or 7d.")
    total = sum(Decimal(number) * _UNITS[unit] for number, unit in _PART.findall(spelling))
    if total % 1:
        raise typer.BadParameter(f"{quoted(text)} is not a whole number of seconds.")
    if total > limits.SECONDS:
        raise typer.BadParameter(f"{quoted(text)} is over the longest duration, which is 68 years.")
    return int(total)


def seconds_or_never(text: str | int) -> int:
    return NEVER if str(text).strip().lower() in ("-1", "never") else seconds(text)


def lease_seconds(text: str | float) -> int:
    if not SHORTEST_LEASE_SECONDS <= (lease := seconds(str(text))) <= LONGEST_LEASE_SECONDS:
        raise typer.BadParameter(f"A lease is from {SHORTEST_LEASE_SECONDS:,g} to {LONGEST_LEASE_SECONDS:,g} seconds.")
    return lease


def fraction(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (value := float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)) <= 1:
            return value
    raise typer.BadParameter(f"{quoted(text)} is not a fraction such as 0.4 or 40%.")


def duration(*names: str, help: str, never: bool = False) -> Any:
    """An option that gives whole seconds. With `never`, it also takes that word, and gives -1."""
    return typer.Option(*names, parser=seconds_or_never if never else seconds, metavar="<duration>", help=help)


Id = Annotated[str, typer.Argument(metavar="ID", help="A state id, such as order::7.")]
IdOrReference = Annotated[
    str, typer.Argument(metavar="ID", help='A state id, or a reference: {"stateStoreName": ..., "id": ...}.')
]
Store = Annotated[str, typer.Option("--store", "-s", envvar="TASKSTATE_STORE", help="The store.")]
Task = Annotated[
    str | None, typer.Option("--task", "-t", envvar="TASKSTATE_TASK", help="A task id, for that task's state.")
]
Isolation = Annotated[str | None, typer.Option("--isolation", help="The tenant's isolation key.")]
Data = Annotated[Path, typer.Option("--data", envvar="TASKSTATE_DATA", help="The local data folder.")]
ConfigFile = Annotated[Path | None, typer.Option("--config", help="The store file, if not ./state-stores.yaml.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Go ahead without asking.")]

Ttl = Annotated[int | None, duration("--ttl", help="Until it expires, such as 90s, 1h or 7d; or never.", never=True)]
Tag = Annotated[list[str] | None, typer.Option("--tag", help="name:value. Repeat it for each tag.")]
Keep = Annotated[
    bool | None,
    typer.Option(
        "--keep-after-task/--no-keep-after-task",
        help="Keep it when the task's state is cleaned up. Left out, it stays as it was.",
    ),
]
Sensitive = Annotated[
    bool | None,
    typer.Option(
        "--sensitive/--no-sensitive", help="Readable only with the scope sensitive:read. Left out, it stays as it was."
    ),
]
Etag = Annotated[str | None, typer.Option("--etag", help="Only if the entry still has this etag.")]
CreateOnly = Annotated[
    bool | None, typer.Option("--create-only/--overwrite", help="Refuse or replace an entry that exists.")
]

TaskId = Annotated[str, typer.Argument(metavar="TASK", help="The task's id.")]
CleanupAfter = Annotated[
    list[str] | None,
    typer.Option(
        metavar="<delays>",
        help="From the task's completion until its state goes, such as succeeded=0,failed=1d. "
        "A duration alone, or never, is for every status.",
    ),
]

Command = Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The program and its arguments.")]
Worker = Annotated[str | None, typer.Option(help="A name for people to see, if not the host and process id.")]
Lease = Annotated[
    float, typer.Option(parser=lease_seconds, metavar="<duration>", help="How long its claim outlives this process.")
]
Grace = Annotated[int, duration(help="When the program must stop: the time from SIGTERM to SIGKILL.")]

GRACE_SECONDS = 10
DEFAULT_DATA = Path(".taskstate")


def tags(texts: list[str] | None) -> dict[str, str] | None:
    pairs: dict[str, str] = {}
    for text in texts or ():
        name, colon, value = text.partition(":")
        if not colon or pairs.setdefault(name, value) != value:
            raise InvalidRequest(f"--tag takes name:value, once for each name; not {quoted(text)}.")
    return pairs or None


def cleanup_delays(texts: list[str] | None) -> int | dict[CompletedStatus, int] | None:
    """--cleanup-after in seconds: one delay for every status, or a delay for each status that is named."""
    if not texts:
        return None
    parts = ",".join(texts).split(",")
    try:
        if len(parts) == 1 and "=" not in parts[0]:
            return seconds_or_never(parts[0])
        delays: dict[CompletedStatus, int] = {}
        for part in parts:
            name, equals, delay = part.partition("=")
            if not equals:
                raise typer.BadParameter(f"{quoted(part)} names no status. Write it as in succeeded=0,failed=1d.")
            if (status := _completed_status(name.strip())) in delays:
                raise typer.BadParameter(f"It has {status} twice.")
            delays[status] = seconds_or_never(delay)
    except typer.BadParameter as error:
        raise typer.BadParameter(error.message, param_hint="'--cleanup-after'") from None
    return delays


def _completed_status(name: str) -> CompletedStatus:
    with suppress(ValueError):
        if (status := Status(name)).completed:
            return cast("CompletedStatus", status.value)
    raise typer.BadParameter(f"A task completes as succeeded, failed or canceled, not as {quoted(name)}.")
