"""How a block's exception is reported: its type in the task's record, and its details as sensitive state."""

from __future__ import annotations

import re
import traceback
from contextlib import suppress
from typing import Any

import msgspec

from taskstate.client.entries.namespace import AsyncNamespace
from taskstate.client.errors import TaskFailed
from taskstate.client.results import TaskInfo
from taskstate.client.tasks.attempts import as_message
from taskstate.protocol import limits, views
from taskstate.protocol.errors import StateError, quoted

_PREFIX = "taskstate::error::"
_MESSAGE_CHARACTERS = 2000
_TRACEBACK_CHARACTERS = 8000
_SECRET = re.compile(
    r"""
      (?<![\w-]) (?= [\w-]*? (?-i:eyJ) ) [\w-]++ \. [\w-]*+ \. [\w-]*+       # a JWT, with whatever is joined to it
    | (?<=://) (?: [^\s/:]{0,256} : \S{1,256} | [^\s/]{1,256} ) (?=@)       # a URL's user and password
    | (?P<name> \bBearer\  | [?&] [\w.-]{1,40} =                            # any value in a URL's query
        | (?: sig | signature | token | key | secret | password | pwd ) (?: = | %3D ) ) [^\s&;'"<>]+
    """,
    re.VERBOSE | re.IGNORECASE,
)


class SubtaskFailed(TaskFailed):
    """A sub-task has failed for good or was canceled. A retry cannot change that, so it fails the parent for good."""

    def __init__(self, subtask: TaskInfo) -> None:
        fate = "has failed for good" if subtask.final else "was canceled"
        super().__init__(f"The sub-task {quoted(subtask.task_id)} {fate}. {subtask.failure or ''}".rstrip(), False)
        self.subtask = subtask

    def __reduce__(self) -> tuple[Any, ...]:
        return SubtaskFailed, (self.subtask,)


class AttemptError(views.View):
    """The exception that ended an attempt."""

    number: int
    """The attempt's `number` in the task's `attempts`."""
    type: str
    message: str
    traceback: str
    """Its end."""


def report_of(failure: BaseException | None) -> dict[str, Any]:
    if failure is None:
        return {"status": "succeeded"}
    # Of a task group's exceptions, a final failure counts before any other.
    failure = max(_leaves(failure), key=lambda one: (_is_final(one), isinstance(one, TaskFailed)))
    # An exception's message could hold a secret, and a task's failure is for anyone with tasks:read.
    reason = getattr(failure, "reason", None) if isinstance(failure, TaskFailed) else None
    report = {"status": "failed", "failure": as_message(_masked(str(reason or type(failure).__name__)))}
    return report | ({"retry": False} if _is_final(failure) else {})


def _leaves(failure: BaseException) -> list[BaseException]:
    if isinstance(failure, BaseExceptionGroup):
        return [leaf for member in failure.exceptions for leaf in _leaves(member)]
    return [failure]


def _is_final(failure: BaseException) -> bool:
    return isinstance(failure, TaskFailed) and not getattr(failure, "retry", True)


async def keep_error(state: AsyncNamespace, number: int, failure: BaseException) -> None:
    """Saves the exception's details. The token may not allow that, which must not hide the exception itself."""
    described = traceback.TracebackException.from_exception(failure)  # it survives a `__str__` that raises
    # Secrets are masked before the cut, which could leave a part that no longer looks like one.
    message, lines = _masked(str(described)), _masked("".join(described.format()))
    error = AttemptError(number, type(failure).__name__, message[:_MESSAGE_CHARACTERS], lines[-_TRACEBACK_CHARACTERS:])
    with suppress(StateError):
        await state.save(f"{_PREFIX}{number}", error, sensitive=True, create_only=False)
        if number > limits.KEPT_ATTEMPTS:
            await state.delete(f"{_PREFIX}{number - limits.KEPT_ATTEMPTS}")


async def kept_errors(state: AsyncNamespace) -> list[AttemptError]:
    errors = [msgspec.convert(entry.value, AttemptError) async for entry in state.list(_PREFIX, values=True)]
    return sorted(errors, key=lambda error: error.number)


def _masked(text: str) -> str:
    return _SECRET.sub(r"\g<name>***", text.encode(errors="replace").decode())
