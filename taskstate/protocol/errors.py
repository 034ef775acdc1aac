"""One exception class per error code. The server raises them and the client raises them again."""

from __future__ import annotations

from typing import Any, ClassVar, TypeVar

E = TypeVar("E", bound=Exception)


def detached(error: E) -> E:
    """Drops the traceback of an error that is kept as a result, or replaced in a context manager.

    It leads back to a frame that refers to the error, and that cycle would hold a request's values until a collection.
    """
    error.__context__ = None
    return error.with_traceback(None)


class StateError(Exception):
    """A refusal or failure with a stable `code`, and a `detail` that names the cause."""

    status: ClassVar[int] = 500
    code: ClassVar[str] = "internal_error"

    def __init__(self, detail: str, *, retry_after: float | None = None, operation_index: int | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.retry_after = retry_after
        self.operation_index = operation_index


class InvalidRequest(StateError):
    status, code = 400, "invalid_request"


class InvalidKey(StateError):
    status, code = 400, "invalid_key"


class CrossPartition(StateError):
    status, code = 400, "cross_partition"


class Unauthorized(StateError):
    status, code = 401, "unauthorized"


class Forbidden(StateError):
    status, code = 403, "forbidden"


class NotFound(StateError):
    status, code = 404, "not_found"


class StoreNotFound(StateError):
    status, code = 404, "store_not_found"


class RouteNotFound(StateError):
    """The app has no such path. This is no `NotFound`, since it says nothing about any entry or task."""

    status, code = 404, "route_not_found"


class MethodNotAllowed(StateError):
    status, code = 405, "method_not_allowed"


class RequestTimeout(StateError):
    """The request's body stopped arriving. Nothing was written."""

    status, code = 408, "request_timeout"


class TaskClosed(StateError):
    status, code = 409, "task_closed"


class TaskCompleted(StateError):
    status, code = 409, "task_completed"


class CleanupInProgress(StateError):
    status, code = 409, "cleanup_in_progress"


class Superseded(StateError):
    """The attempt is over: a newer one has begun, or the task was failed, reopened or removed from outside."""

    status, code = 409, "superseded"

    def __init__(self, detail: str, *, newer_attempt: int | None = None, **more: Any) -> None:
        super().__init__(detail, **more)
        self.newer_attempt = newer_attempt
        """The attempt that has taken the task over, if one has."""


class TaskCanceled(StateError):
    status, code = 409, "task_canceled"


class SubtaskUnfinished(StateError):
    """The sub-task cannot be removed while its parent may be waiting for it."""

    status, code = 409, "subtask_unfinished"


class NoMoreAttempts(StateError):
    """The task has failed for good, and a new attempt needs `reopen`."""

    status, code = 409, "no_more_attempts"


class AttemptRunning(StateError):
    """Another attempt's lease is live, and this one was told not to take over."""

    status, code = 409, "attempt_running"


class LockHeld(StateError):
    """Someone else holds the lock."""

    status, code = 409, "lock_held"


class LockLost(StateError):
    """The lock ran out, was released or was broken. Nothing was written."""

    status, code = 409, "lock_lost"


class IsolationKeyConflict(StateError):
    """The isolation key is in use with another spelling."""

    status, code = 409, "isolation_key_conflict"


class BlobDamaged(StateError):
    """The entry's blob is no longer what was written."""

    status, code = 409, "blob_damaged"


class UploadIncomplete(StateError):
    """The upload's bytes are not there to be saved. Nothing was written."""

    status, code = 409, "upload_incomplete"


class BlobMissing(StateError):
    """Someone removed the entry's blob behind the app's back."""

    status, code = 410, "blob_missing"


class LengthRequired(StateError):
    status, code = 411, "length_required"


class PreconditionFailed(StateError):
    status, code = 412, "precondition_failed"


class TooLarge(StateError):
    status, code = 413, "too_large"


class RangeNotSatisfiable(StateError):
    status, code = 416, "range_not_satisfiable"


class IdempotencyKeyReused(StateError):
    """The key was used before, with another request."""

    status, code = 422, "idempotency_key_reused"


class ValueTooLarge(StateError):
    """The request needs a stored value that is more than this deployment loads. Nothing was written."""

    status, code = 422, "value_too_large"


class Throttled(StateError):
    """Nothing was written; send the request again later."""

    status, code = 429, "throttled"


class Unavailable(StateError):
    """Nothing was written; send the request again later."""

    status, code = 503, "unavailable"


class OutcomeUnknown(StateError):
    """The write may or may not have happened. Read before writing again."""

    status, code = 503, "outcome_unknown"


class Misconfigured(StateError):
    """The settings, the store file or the stored format cannot be used. Retrying does not help."""

    status, code = 503, "misconfigured"


class StorageFull(StateError):
    """Nothing was written, because the disk or the partition is full."""

    status, code = 507, "storage_full"


OUTAGES = (Unavailable, Throttled, OutcomeUnknown)
"""The errors which say that the app or its storage is down or overloaded, and nothing about the request itself."""

BY_CODE = {kind.code: kind for kind in StateError.__subclasses__()}


def quoted(text: object) -> str:
    """A caller's text as it may stand in a message: escaped, and short."""
    shown = repr(text[:200] if isinstance(text, str) else text)
    return shown if len(shown) <= 160 else shown[:160] + "..."
