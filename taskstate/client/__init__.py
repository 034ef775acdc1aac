"""The clients. Programs import these names from `taskstate`."""

from taskstate.client.blocking.handles import HeldLock, StateClient, Store, Task, Transaction
from taskstate.client.client import AsyncStateClient, AsyncStore
from taskstate.client.entries.transaction import AsyncTransaction
from taskstate.client.errors import ChecksumMismatch
from taskstate.client.files.async_streams import AsyncReader, AsyncTextReader, AsyncTextWriter, AsyncWriter
from taskstate.client.files.streams import Reader, TextReader, TextWriter, Writer
from taskstate.client.ids import Reference
from taskstate.client.results import Entry, Result, TaskInfo
from taskstate.client.tasks.locks import AsyncHeldLock, LockTimeout
from taskstate.client.tasks.running import TaskFailed
from taskstate.client.tasks.tasks import AsyncTask

__all__ = [
    "AsyncHeldLock",
    "AsyncReader",
    "AsyncStateClient",
    "AsyncStore",
    "AsyncTask",
    "AsyncTextReader",
    "AsyncTextWriter",
    "AsyncTransaction",
    "AsyncWriter",
    "ChecksumMismatch",
    "Entry",
    "HeldLock",
    "LockTimeout",
    "Reader",
    "Reference",
    "Result",
    "StateClient",
    "Store",
    "Task",
    "TaskFailed",
    "TaskInfo",
    "TextReader",
    "TextWriter",
    "Transaction",
    "Writer",
]
