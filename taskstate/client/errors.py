"""The exceptions that only the client has, and problem documents as exceptions."""

from __future__ import annotations

from msgspec import UNSET

from taskstate.protocol import views
from taskstate.protocol.errors import BY_CODE, StateError, Superseded


class ChecksumMismatch(StateError):
    """The bytes that arrived are not those that the entry describes. The client finds this, not the server."""

    code = "checksum_mismatch"


class TaskFailed(Exception):
    """Raise it in a `running` block to say why the task failed. Of any other exception, only the type is reported.

    With `retry=False` the failure is final, and a new attempt needs `reopen`.
    """

    def __init__(self, reason: object, retry: bool = True) -> None:
        super().__init__(reason)
        self.reason = f"{type(reason).__name__}: {reason}" if isinstance(reason, BaseException) else str(reason)
        self.retry = retry


def from_problem(problem: views.Problem, retry_after: float | None = None) -> StateError:
    index = None if problem.operation_index is UNSET else problem.operation_index
    error = BY_CODE.get(problem.code, StateError)(problem.detail, retry_after=retry_after, operation_index=index)
    if isinstance(error, Superseded) and problem.newer_attempt is not UNSET:
        error.newer_attempt = problem.newer_attempt
    return error
