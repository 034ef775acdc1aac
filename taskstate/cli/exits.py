"""Exit codes. docs/reference/cli.md lists them for users."""

from __future__ import annotations

from taskstate.protocol import errors

FAILED = 1
BAD_INPUT = 2
NOT_FOUND = 3
CONFLICT = 4
NOT_ALLOWED = 5
TRY_AGAIN = 6
OUTCOME_UNKNOWN = 7
TIMED_OUT = 8
CANCELED = 9
REPLACED = 10
ALREADY_SUCCEEDED = 11
FAILED_FOR_GOOD = 12
INTERRUPTED = 130
"""What a shell shows for any program that Ctrl-C has ended."""
READER_GONE = 141
"""What a shell shows for any program that SIGPIPE has ended."""

SUMMARY = (
    "Exit codes: 1 failed, 2 bad input, 3 not found, 4 conflict, 5 not allowed, 6 try again, 7 outcome unknown, "
    "8 timed out, 9 canceled, 10 superseded or lock lost, 11 already succeeded, 12 failed for good."
)

_BY_KIND: dict[type[Exception], int] = {
    TimeoutError: TIMED_OUT,
    errors.Throttled: TRY_AGAIN,
    errors.Unavailable: TRY_AGAIN,
    errors.RequestTimeout: TRY_AGAIN,
    errors.OutcomeUnknown: OUTCOME_UNKNOWN,
    errors.TaskCanceled: CANCELED,
    errors.NoMoreAttempts: FAILED_FOR_GOOD,
    errors.Superseded: REPLACED,
    errors.LockLost: REPLACED,
    errors.BlobDamaged: FAILED,
    errors.RouteNotFound: FAILED,  # a script takes NOT_FOUND to mean that the entry is absent
}
_BY_STATUS = {
    400: BAD_INPUT,
    413: BAD_INPUT,
    422: BAD_INPUT,
    404: NOT_FOUND,
    409: CONFLICT,
    412: CONFLICT,
    401: NOT_ALLOWED,
    403: NOT_ALLOWED,
}


def for_error(error: errors.StateError) -> int:
    by_kind = (code for kind, code in _BY_KIND.items() if isinstance(error, kind))
    return next(by_kind, _BY_STATUS.get(error.status, FAILED))
