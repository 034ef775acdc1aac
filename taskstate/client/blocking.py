"""The blocking client: the asynchronous one's methods, each run to its end on the calling thread."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from taskstate.client.admin.removal import Removing
from taskstate.client.admin.restore import Restoring, TaskRestoring
from taskstate.client.admin.tenants import Tenants
from taskstate.client.arguments import Seconds
from taskstate.client.client import TIMEOUT_SECONDS, AsyncStore, Operations, open_store
from taskstate.client.entries.listing import Listing
from taskstate.client.entries.namespace import AsyncNamespace
from taskstate.client.entries.transaction import TransactionBuilder
from taskstate.client.entries.waiting import TaskWaiting, Waiting
from taskstate.client.files.files import Files
from taskstate.client.http.retrying import RETRIES
from taskstate.client.http.session import Bearer, Credential, open_session
from taskstate.client.ids import Id
from taskstate.client.results import Result
from taskstate.client.runtime.blocking_methods import blocking, entered, iterating
from taskstate.client.runtime.runtimes import BlockingRuntime, run_now
from taskstate.client.tasks.locks import AsyncHeldLock, AsyncLocks
from taskstate.client.tasks.tasks import AsyncTask, CleanupAfter
from taskstate.protocol.coordination import ATTEMPT_LEASE_SECONDS, LOCK_LEASE_SECONDS
from taskstate.protocol.keys import DEFAULT_STORE


class Transaction(TransactionBuilder):
    """Commits at the end of a `with` block that did not raise, or at `commit`."""

    def commit(self) -> list[Result]:
        return run_now(self._commit())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._commits_at_exit(failure):
            self.commit()


class Namespace(Files, Listing, Waiting, Restoring):
    _async: AsyncNamespace

    get = blocking(AsyncNamespace.get)
    value = blocking(AsyncNamespace.value)
    find = blocking(AsyncNamespace.find)
    save = blocking(AsyncNamespace.save)
    patch = blocking(AsyncNamespace.patch)
    increment = blocking(AsyncNamespace.increment)
    update = blocking(AsyncNamespace.update)
    delete = blocking(AsyncNamespace.delete)
    get_many = blocking(AsyncNamespace.get_many)
    save_many = blocking(AsyncNamespace.save_many)
    delete_many = blocking(AsyncNamespace.delete_many)
    delete_prefix = blocking(AsyncNamespace.delete_prefix)
    count_prefix = blocking(AsyncNamespace.count_prefix)

    def transaction(self, *, idempotency_key: Id | None = None) -> Transaction:
        handle = self._async.transaction()
        return Transaction(handle._session, handle._path, idempotency_key)


class HeldLock(Namespace):
    """The state that the lock was taken on. A write through it commits only while the lock is still held."""

    _async: AsyncHeldLock

    def __init__(self, handle: AsyncHeldLock) -> None:
        self._async = handle
        self.name = handle.name
        self.fence = handle.fence

    @property
    def lost(self) -> bool:
        """Whether the lock is known to be gone, or could not be renewed in time."""
        return self._async.lost


class Locks:
    _async: Any

    locks = iterating(AsyncLocks.locks)
    break_lock = blocking(AsyncLocks.break_lock)

    @contextmanager
    def lock(
        self,
        name: Id,
        *,
        lease: Seconds = LOCK_LEASE_SECONDS,
        timeout: Seconds | None = None,
        worker: str | None = None,
    ) -> Iterator[HeldLock]:
        """Holds the lock for the block. It waits for `timeout`, or for ever, and then raises `LockTimeout`.

        A block that lost its lock on the way ends in `LockLost`.
        """
        with entered(self._async.lock(name, lease=lease, timeout=timeout, worker=worker)) as held:
            yield HeldLock(held)


class Task(Namespace, Locks):
    """One task's state in one store."""

    _async: AsyncTask

    def __init__(self, handle: AsyncTask) -> None:
        self._async = handle
        self.id = handle.id

    progress = blocking(AsyncTask.progress)

    @property
    def attempt(self) -> int | None:
        return self._async.attempt

    @property
    def canceled(self) -> bool:
        """Whether the attempt has been canceled. It never blocks; a loop that keeps asking knows within two seconds."""
        return self._async.canceled

    @property
    def superseded(self) -> bool:
        """Like `canceled`, for whether a newer attempt has begun."""
        return self._async.superseded

    @contextmanager
    def running(
        self,
        *,
        lease: Seconds = ATTEMPT_LEASE_SECONDS,
        take_over: bool = True,
        worker: str | None = None,
        cleanup_after: CleanupAfter | None = None,
        fail_stale_after: Seconds | None = None,
        reopen: bool = False,
    ) -> Iterator[Task]:
        """Runs the block as a new attempt, with heartbeats, and reports success, or failure if the block raises.

        It ends in `Superseded` if a newer attempt has begun, and in `TaskCanceled` if the task was canceled.
        """
        manager = self._async.running(
            lease=lease,
            take_over=take_over,
            worker=worker,
            cleanup_after=cleanup_after,
            fail_stale_after=fail_stale_after,
            reopen=reopen,
        )
        with entered(manager) as job:
            yield Task(job)


class Store(Namespace, Locks):
    """A store's generic state."""

    _async: AsyncStore

    def __init__(self, handle: AsyncStore) -> None:
        self._async = handle
        self.name = handle.name

    usage = iterating(AsyncStore.usage)

    def task(self, task_id: Id, *, attempt: int | None = None) -> Task:
        """With `attempt`, the handle writes as that attempt, which another process keeps alive."""
        return Task(self._async.task(task_id, attempt=attempt))


class StateClient(TaskWaiting, Removing, TaskRestoring, Tenants):
    """`url` and `token` default to TASKSTATE_URL and TASKSTATE_TOKEN. One client may serve many threads.

    `credential` is any of azure-identity's blocking ones, for an app that takes Entra tokens for `audience`.
    `isolation_key` picks the tenant, for a token that may work under any.
    """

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

    close = blocking(Operations.close)
    stores = blocking(Operations.stores)
    health = blocking(Operations.health)
    get = blocking(Operations.get)
    download = blocking(Operations.download)
    report_task = blocking(Operations.report_task)
    complete_task = blocking(Operations.complete_task)
    cancel_task = blocking(Operations.cancel_task)
    reopen_task = blocking(Operations.reopen_task)
    get_task = blocking(Operations.get_task)
    tasks = iterating(Operations.tasks)
    create_token = blocking(Operations.create_token)
    token_info = blocking(Operations.token_info)
    revoke_token = blocking(Operations.revoke_token)

    def store(self, name: str = DEFAULT_STORE, *, isolation_key: Id | None = None) -> Store:
        return Store(open_store(self._session, name, isolation_key))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
