"""The blocking client, and its handles for a store, a task and a lock."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from functools import partial
from typing import Any, Literal, Self, Unpack, overload

from taskstate.client.arguments import Seconds, refuse_unknown
from taskstate.client.blocking import generated
from taskstate.client.blocking.adapters import entered
from taskstate.client.client import TIMEOUT_SECONDS, AsyncStateClient, AsyncStore, Operations, open_store
from taskstate.client.entries.handle import EntryId, EntrySource, TaskId
from taskstate.client.entries.namespace import AsyncNamespace
from taskstate.client.entries.transaction import TransactionBuilder
from taskstate.client.files.async_streams import AsyncReader, AsyncTextWriter, AsyncWriter
from taskstate.client.files.files import OpenArguments, TextArguments
from taskstate.client.files.streams import Reader, TextReader, TextWriter, Writer
from taskstate.client.http.credentials import Bearer, Credential
from taskstate.client.http.retrying import RETRIES
from taskstate.client.http.session import open_session
from taskstate.client.ids import Id, Reference
from taskstate.client.results import Entry, Result
from taskstate.client.runtime.runtimes import NOT_BLOCKING, BlockingRuntime, run_now
from taskstate.client.steps.call import Step
from taskstate.client.tasks.locks import AsyncHeldLock
from taskstate.client.tasks.running import RunningOptions
from taskstate.client.tasks.tasks import AsyncTask
from taskstate.protocol.coordination import LOCK_LEASE_SECONDS
from taskstate.protocol.keys import DEFAULT_STORE


class Transaction(TransactionBuilder):
    """Commits at the end of a `with` block that did not raise, or at `commit`."""

    def commit(self) -> list[Result]:
        """Sends the operations, and returns a result for each."""
        return run_now(self._commit())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._commits_at_exit(failure):
            self.commit()


class Namespace(
    generated.NamespaceMethods,
    generated.FilesMethods,
    generated.ListingMethods,
    generated.WaitingMethods,
    generated.RestoringMethods,
):
    """The operations on a store's generic state, or on one task's."""

    _async: AsyncNamespace

    def transaction(self, *, idempotency_key: Id | None = None) -> Transaction:
        """Gathers operations on one partition, and applies them all together or not at all."""
        return Transaction(self._async, idempotency_key)

    @overload
    def open(
        self, state_id: EntrySource, mode: Literal["r", "rt"] = "r", **options: Unpack[TextArguments]
    ) -> TextReader: ...
    @overload
    def open(self, state_id: EntrySource, mode: Literal["rb"], **options: Unpack[TextArguments]) -> Reader: ...
    @overload
    def open(
        self, state_id: EntryId, mode: Literal["w", "wt", "x", "xt"], **options: Unpack[OpenArguments]
    ) -> TextWriter: ...
    @overload
    def open(self, state_id: EntryId, mode: Literal["wb", "xb"], **options: Unpack[OpenArguments]) -> Writer: ...
    @overload
    def open(self, state_id: EntrySource, mode: str, **options: Unpack[OpenArguments]) -> Any: ...
    def open(self, state_id: EntrySource, mode: str = "r", **options: Any) -> Any:
        """Opens the entry's blob like a file. Text is UTF-8 unless `encoding` is given.

        Reading fetches only the ranges read, all of one version. Writing takes a save's options, streams to storage,
        and saves when the file is closed without an exception.

        `mode` is r, w or x (create only), alone for text or with b. `errors` and `newline` are as in Python's `open`,
        except that a line feed is written as it is on every platform. A writer also takes `content_type`.

        A replaced version stays readable for 15 minutes, or until 100 newer ones exist. After that a read raises
        `PreconditionFailed`, and after a delete it raises `NotFound`. Only a file that is read in order to its end is
        checked against its hash.

        A writer holds at most five blocks of 8 MiB, and threads or tasks may share it. One that is aborted, or dropped
        without being closed, saves nothing. One that is past 8 MiB and gets no write for 30 minutes may expire, and
        then raises `NotFound`.
        """
        file, text = run_now(self._async._open_binary(state_id, mode, **options))
        if isinstance(file, AsyncReader):
            return Reader(file) if text is None else TextReader(Reader(file), text)
        return Writer(file) if text is None else TextWriter(AsyncTextWriter(file, text))


class HeldLock(generated.HeldLockMethods, Namespace):
    """The state that the lock was taken on. A write through it commits only while the lock is still held."""

    _async: AsyncHeldLock

    def __init__(self, handle: AsyncHeldLock) -> None:
        self._async = handle
        self.name = handle.name
        self.fence = handle.fence


class Locks(generated.LocksMethods):
    def lock(
        self,
        name: EntryId,
        *,
        lease: Seconds = LOCK_LEASE_SECONDS,
        timeout: Seconds | None = None,
        worker: str | None = None,
    ) -> AbstractContextManager[HeldLock]:
        """Holds the lock for a `with` block. It waits for `timeout`, or for ever, and then raises `LockTimeout`.

        A block that lost its lock on the way ends in `LockLost`.

        `lease` is how long the lock outlasts a holder that has died, and `worker` names the holder for people to read.
        A `timeout` of 0 tries once. A task's lock guards that task's entries in the store, and a store's lock guards
        the partition of its name. Only writes through the handle that the block is given are guarded. That handle's
        `fence` grows with every acquisition. A lock is not reentrant.
        """
        return entered(partial(self._async.lock, name, lease=lease, timeout=timeout, worker=worker), HeldLock)


class Task(generated.TaskMethods, generated.StepsMethods, Namespace, Locks):
    """One task's state in one store."""

    _async: AsyncTask

    def __init__(self, handle: AsyncTask) -> None:
        self._async = handle
        self.id = handle.id

    def running(self, **options: Unpack[RunningOptions]) -> AbstractContextManager[Task]:
        """Runs a `with` block as a new attempt, with heartbeats, and reports success, or failure if the block raises.

        The handle that it gives is that attempt, always. The block ends in `Superseded` if a newer attempt has begun,
        and in `TaskCanceled` if the task was canceled.

        `RunningOptions` describes the options. It needs the scope tasks:write. Even `sys.exit(0)` is a failure, since a
        signal handler may call it in mid-work.
        """
        refuse_unknown(options, RunningOptions)
        return entered(partial(self._async.running, **options), Task)

    def step_file(self, name: Id | Step[Any], function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Entry:
        """The entry of the step's file. If there is none, `function(file, *args, **kwargs)` writes it, in bytes."""

        def write(file: AsyncWriter, /, *args: Any, **kwargs: Any) -> None:
            with closing(Writer(file)) as writer:  # this saves nothing, since the step has entered the file's block
                if inspect.isawaitable(function(writer, *args, **kwargs)):
                    raise TypeError(NOT_BLOCKING)

        return run_now(self._async.step_file(name, write if callable(function) else function, *args, **kwargs))

    def subtask(self, name: Id) -> Task:
        """The sub-task of this name, which is made if there is none. Put its `id` in a message for another worker.

        The name is any text without control characters. Writes through the handle end with this handle's attempt.
        """
        return Task(run_now(self._async.subtask(name)))


class Store(generated.StoreMethods, Namespace, Locks):
    """A store's generic state."""

    _async: AsyncStore

    def __init__(self, handle: AsyncStore) -> None:
        self._async = handle
        self.name = handle.name

    def task(self, task_id: TaskId, *, attempt: int | None = None) -> Task:
        """One task's state. With `attempt`, the handle always writes as that attempt, or with 0 as none."""
        return Task(self._async.task(task_id, attempt=attempt))


class StateClient(
    generated.OperationsMethods,
    generated.TaskWaitingMethods,
    generated.RemovingMethods,
    generated.TaskRestoringMethods,
    generated.TenantsMethods,
):
    """`url` and `token` default to TASKSTATE_URL and TASKSTATE_TOKEN. One client may serve many threads.

    `credential` is any of azure-identity's blocking ones, for an app that takes Entra tokens for `audience`.
    `isolation_key` picks the tenant, for a token that may work under any.

    `retries` is how often a request is sent again after a refused connection, a lost reply or a 503. The default takes
    about 13 seconds, and 0 sends everything once. `timeout` is the longest silence from the server, and also how long a
    throttled request is retried. A `Retry-After` of over a minute is raised and not waited for. A write without an
    `idempotency_key` whose reply is still lost after eight minutes raises `OutcomeUnknown`.

    Every method that takes an `isolation_key` uses it in place of the client's own.
    """

    _async: Operations

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        credential: Credential | None = None,
        audience: str | None = None,
        isolation_key: Id | None = None,
        retries: int = RETRIES,
        timeout: Seconds = TIMEOUT_SECONDS,
    ) -> None:
        bearer = Bearer(token, credential, audience)
        self._session = open_session(BlockingRuntime(), url, bearer, isolation_key, retries, timeout)
        self._async = Operations(self._session)

    def store(self, name: str = DEFAULT_STORE, *, isolation_key: Id | None = None) -> Store:
        """A store's generic state, from which its tasks' state is reached too. It sends no request."""
        return Store(open_store(self._session, name, isolation_key))

    def as_coroutines(self) -> AsyncStateClient:
        """This client with the async client's methods, for logic that is written once for both.

        The methods still block, so run them with `run_now` and keep them off an event loop.
        """
        client = object.__new__(AsyncStateClient)
        Operations.__init__(client, self._session)
        return client

    @overload
    def open(
        self, reference: Reference | Entry | str, mode: Literal["r", "rt"] = "r", **options: Unpack[TextArguments]
    ) -> TextReader: ...
    @overload
    def open(self, reference: Reference | Entry | str, mode: Literal["rb"]) -> Reader: ...
    def open(self, reference: Reference | Entry | str, mode: str = "r", **options: Any) -> Any:
        """Opens the blob for reading, like a file. Text is UTF-8 unless `encoding` is given."""
        store, named = self._async._resolve(reference)
        return Store(store).open(named, mode, **options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
