"""The clients. Programs import these names from `taskstate`."""

from taskstate.client.arguments import CompletedStatus, Seconds, StatusName
from taskstate.client.blocking.handles import HeldLock, StateClient, Store, Task, Transaction
from taskstate.client.client import AsyncStateClient, AsyncStore
from taskstate.client.entries.transaction import AsyncTransaction
from taskstate.client.errors import ChecksumMismatch, TaskFailed
from taskstate.client.files.async_streams import AsyncReader, AsyncTextReader, AsyncTextWriter, AsyncWriter
from taskstate.client.files.streams import Reader, TextReader, TextWriter, Writer
from taskstate.client.ids import Id, Reference
from taskstate.client.results import Entry, Result, TaskInfo
from taskstate.client.runtime.runtimes import run_now
from taskstate.client.steps.call import Step, StepChanged, StepRepeated
from taskstate.client.steps.stored import StepInfo
from taskstate.client.tasks.failures import AttemptError, SubtaskFailed
from taskstate.client.tasks.locks import AsyncHeldLock, LockTimeout
from taskstate.client.tasks.running import RunningOptions, check_running_options
from taskstate.client.tasks.tasks import AsyncTask
from taskstate.protocol.keys import NO_ISOLATION, as_typed, exact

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
    "AttemptError",
    "ChecksumMismatch",
    "CompletedStatus",
    "Entry",
    "HeldLock",
    "Id",
    "LockTimeout",
    "Reader",
    "Reference",
    "Result",
    "RunningOptions",
    "Seconds",
    "StateClient",
    "StatusName",
    "Step",
    "StepChanged",
    "StepInfo",
    "StepRepeated",
    "Store",
    "SubtaskFailed",
    "Task",
    "TaskFailed",
    "TaskInfo",
    "TextReader",
    "TextWriter",
    "Transaction",
    "Writer",
    "as_typed",
    "check_running_options",
    "exact",
    "run_now",
]
