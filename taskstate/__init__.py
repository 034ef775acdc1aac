"""The Python client. `StateClient` and `AsyncStateClient` have the same methods: see docs/client.md."""

from importlib import import_module
from typing import TYPE_CHECKING

from taskstate.protocol.errors import (
    AttemptRunning,
    BlobDamaged,
    BlobMissing,
    CleanupInProgress,
    CrossPartition,
    Forbidden,
    IdempotencyKeyReused,
    InvalidKey,
    InvalidRequest,
    IsolationKeyConflict,
    LengthRequired,
    LockHeld,
    LockLost,
    MethodNotAllowed,
    Misconfigured,
    NotFound,
    OutcomeUnknown,
    PreconditionFailed,
    RangeNotSatisfiable,
    RequestTimeout,
    RouteNotFound,
    StateError,
    StorageFull,
    StoreNotFound,
    Superseded,
    TaskCanceled,
    TaskClosed,
    TaskCompleted,
    Throttled,
    TooLarge,
    Unauthorized,
    Unavailable,
    UploadIncomplete,
    ValueTooLarge,
)
from taskstate.protocol.keys import NO_ISOLATION, as_typed, exact

if TYPE_CHECKING:
    from taskstate.client import *
else:
    # Loaded on first use, since the app imports this package for its protocol alone, and pays for it at each start.
    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'taskstate' has no attribute {name!r}")
        return getattr(import_module("taskstate.client"), name)

    def __dir__():
        return __all__


__all__ = [
    "NO_ISOLATION",
    "AsyncHeldLock",
    "AsyncReader",
    "AsyncStateClient",
    "AsyncStore",
    "AsyncTask",
    "AsyncTextReader",
    "AsyncTextWriter",
    "AsyncTransaction",
    "AsyncWriter",
    "AttemptRunning",
    "BlobDamaged",
    "BlobMissing",
    "ChecksumMismatch",
    "CleanupInProgress",
    "CrossPartition",
    "Entry",
    "Forbidden",
    "HeldLock",
    "IdempotencyKeyReused",
    "InvalidKey",
    "InvalidRequest",
    "IsolationKeyConflict",
    "LengthRequired",
    "LockHeld",
    "LockLost",
    "LockTimeout",
    "MethodNotAllowed",
    "Misconfigured",
    "NotFound",
    "OutcomeUnknown",
    "PreconditionFailed",
    "RangeNotSatisfiable",
    "Reader",
    "Reference",
    "RequestTimeout",
    "Result",
    "RouteNotFound",
    "StateClient",
    "StateError",
    "StorageFull",
    "Store",
    "StoreNotFound",
    "Superseded",
    "Task",
    "TaskCanceled",
    "TaskClosed",
    "TaskCompleted",
    "TaskFailed",
    "TaskInfo",
    "TextReader",
    "TextWriter",
    "Throttled",
    "TooLarge",
    "Transaction",
    "Unauthorized",
    "Unavailable",
    "UploadIncomplete",
    "ValueTooLarge",
    "Writer",
    "as_typed",
    "exact",
]
