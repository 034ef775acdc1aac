"""The fixed words of the API. Each is accepted in any letter case."""

from __future__ import annotations

import re
from collections.abc import Iterable
from enum import StrEnum
from typing import Self


class CaselessEnum(StrEnum):
    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        return next((word for word in cls if word.lower() == str(value).lower()), None)


class Concurrency(CaselessEnum):
    LAST_WRITE = "lastWrite"
    FIRST_WRITE = "firstWrite"


class Consistency(CaselessEnum):
    STRONG = "strong"
    EVENTUAL = "eventual"


class Kind(CaselessEnum):
    GENERIC = "generic"
    TASK = "task"
    ALL = "all"


class Status(CaselessEnum):
    CREATED = "created"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELED = "canceled"

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        return super()._missing_("canceled" if str(value).lower() == "cancelled" else value)

    @property
    def completed(self) -> bool:
        return self not in (Status.CREATED, Status.RUNNING)


class AttemptState(CaselessEnum):
    """Whether a task's newest attempt may still write and report."""

    CURRENT = "current"
    ENDED = "ended"
    """Its own report completed the task. It is superseded once another caller reopens the task."""
    SUPERSEDED = "superseded"
    CANCELED = "canceled"


class AttemptOutcome(CaselessEnum):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELED = "canceled"
    SUPERSEDED = "superseded"
    """The next attempt began before this one had ended."""


class SubtaskOutcome(CaselessEnum):
    """How a task's sub-tasks have ended, taken together."""

    PENDING = "pending"
    """Some have yet to succeed, and all of those still may."""
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    """One has failed for good."""
    CANCELED = "canceled"


class CleanupStatus(CaselessEnum):
    NONE = "none"
    SCHEDULED = "scheduled"
    RUNNING = "running"
    DONE = "done"


class Permission(CaselessEnum):
    """What a token's `scopes` list holds."""

    READ = "state:read"
    WRITE = "state:write"
    DELETE = "state:delete"
    SENSITIVE = "sensitive:read"
    TASKS_READ = "tasks:read"
    TASKS_WRITE = "tasks:write"
    TOKENS = "tokens:create"
    ALL = "*"


class Op(CaselessEnum):
    SAVE = "save"
    PATCH = "patch"
    DELETE = "delete"
    CHECK = "check"
    GET = "get"


_KNOWN: dict[str, Iterable[str]] = {
    **{kind.__name__.lower(): kind for kind in (Concurrency, Consistency, Kind, Status, Op)},
    "cleanup": CleanupStatus,
    "cleanupStateAfterSeconds": [status for status in Status if status.completed],
    "scopes": Permission,
}
"""The words that each field takes."""


def explained(error: Exception) -> str:
    """A validation error, kept short, with the right words where the fault was a wrong one."""
    field = re.match(r"Invalid enum value .* - at (?:`key` in )?`\$\.(\w+)", str(error), re.DOTALL)
    words = _KNOWN.get(field[1]) if field else None
    return str(error)[:300] + (f" (known: {', '.join(words)})" if words else "")
