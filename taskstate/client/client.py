"""The asynchronous client, and its handles for a store and a task."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal, Self, Unpack, overload

from taskstate.client.admin.removal import AsyncRemoving
from taskstate.client.admin.restore import AsyncTaskRestoring
from taskstate.client.admin.tenants import AsyncTenants
from taskstate.client.arguments import (
    CleanupAfter,
    CleanupName,
    CompletedStatus,
    Seconds,
    StatusName,
    exact_seconds,
    given,
    moment,
    report_fields,
)
from taskstate.client.entries.handle import Place, TaskId, located_task, parse_reference, task_id_text, task_path
from taskstate.client.entries.namespace import AsyncNamespace
from taskstate.client.entries.waiting import AsyncTaskWaiting
from taskstate.client.files import downloading
from taskstate.client.files.async_streams import AsyncReader, AsyncTextReader, Opening
from taskstate.client.files.files import TextArguments
from taskstate.client.files.uploading import Progress
from taskstate.client.http.credentials import Bearer, Credential
from taskstate.client.http.retrying import RETRIES
from taskstate.client.http.session import Session, open_session
from taskstate.client.http.write_names import WriteName
from taskstate.client.ids import FullKey, Id, Reference, id_text
from taskstate.client.results import Entry, TaskInfo, TaskPage
from taskstate.client.runtime.runtimes import AsyncRuntime
from taskstate.client.tasks.attribution import guarded_by_ancestor
from taskstate.client.tasks.locks import AsyncLocks
from taskstate.client.tasks.running import RunningOptions, attempt_fields, request_attempt
from taskstate.client.tasks.tasks import AsyncTask
from taskstate.protocol import limits, views
from taskstate.protocol.enums import Status
from taskstate.protocol.errors import InvalidRequest
from taskstate.protocol.keys import DEFAULT_STORE

TIMEOUT_SECONDS = 240.0
"""The default timeout is longer than the 230 s after which Azure answers for the app, so that answer arrives."""


class AsyncStore(AsyncNamespace, AsyncLocks):
    """A store's generic state."""

    def __init__(self, session: Session, name: str) -> None:
        super().__init__(session, Place(id_text(name, "store name")))
        self.name = name

    def task(self, task_id: TaskId, *, attempt: int | None = None) -> AsyncTask:
        """One task's state. With `attempt`, the handle always writes as that attempt, or with 0 as none."""
        return AsyncTask(self._session, self._place.store, task_id_text(task_id, self._session), attempt)

    def usage(self) -> AsyncIterator[views.Usage]:
        """Totals by tenant and task. It scans the store, and a large task comes in several parts."""
        return self._session.pages(views.UsagePage, f"{self._path}/usage", {})


class Operations(AsyncTaskWaiting, AsyncRemoving, AsyncTaskRestoring, AsyncTenants):
    """What a client does beside handing out stores."""

    def __init__(self, session: Session) -> None:
        self._session = session

    async def close(self) -> None:
        """Closes the connections. A later call opens new ones."""
        await self._session.runtime.close()

    async def stores(self) -> list[views.Store]:
        """The stores that the token may use."""
        return (await self._session.fetch(views.StoreList, "GET", "/stores")).items

    async def health(self) -> views.Health:
        """Whether the app reaches its storage."""
        return await self._session.fetch(views.Health, "GET", "/health")

    async def version(self) -> views.Version:
        """Which code the app runs."""
        return await self._session.fetch(views.Version, "GET", "/version")

    async def get(self, reference: Reference | Entry | str) -> Entry:
        """The entry that a reference, an entry or an entry's `id` names. A reference may still be JSON text."""
        store, named = self._resolve(reference)
        return await store.get(named)

    async def download(
        self, reference: Reference | Entry | str, target: downloading.Target, *, progress: Progress | None = None
    ) -> Entry:
        """Writes the blob to a path or a binary stream. A path gets the whole verified file, or stays as it was.

        `progress(done, total)` is called with counts of bytes.
        """
        store, named = self._resolve(reference)
        return await store.download(named, target, progress=progress)

    async def download_bytes(self, reference: Reference | Entry | str) -> bytes:
        """The blob's bytes, in memory."""
        store, named = self._resolve(reference)
        return await store.download_bytes(named)

    @overload
    def open(
        self, reference: Reference | Entry | str, mode: Literal["r", "rt"] = "r", **options: Unpack[TextArguments]
    ) -> Opening[AsyncTextReader]: ...
    @overload
    def open(self, reference: Reference | Entry | str, mode: Literal["rb"]) -> Opening[AsyncReader]: ...
    def open(self, reference: Reference | Entry | str, mode: str = "r", **options: Any) -> Opening[Any]:
        """Opens the blob for reading, like a file. Text is UTF-8 unless `encoding` is given."""
        store, named = self._resolve(reference)
        return store.open(named, mode, **options)

    async def report_task(
        self,
        task_id: TaskId,
        status: StatusName,
        *,
        cleanup_after: CleanupAfter | None = None,
        reopen: bool = False,
        failure: str | None = None,
        retry: bool = True,
        fail_stale_after: Seconds | None = None,
        attempt: int | None = None,
        if_version: str | None = None,
        isolation_key: Id | None = None,
    ) -> TaskInfo:
        """Sets a task's status, and makes the task if there is none.

        `cleanup_after` is the time from completion to cleanup: one, or one for each status. -1 is never. With
        `attempt`, the report is that attempt's, and is refused once it has been superseded. With `retry=False`, a
        failure is final. With `if_version`, it raises `PreconditionFailed` unless the task still has that `version`.

        `failure` says why the task failed or was canceled. `reopen` allows leaving a success or a final failure.
        `fail_stale_after` is as for `running`, and also fails a task that has had no attempt once it has been idle for
        that long. A later report keeps the times that it leaves out.
        """
        body = given(status=status, failure=failure, ifVersion=if_version)
        body |= report_fields(cleanup_after, fail_stale_after, reopen) | ({} if retry else {"retry": False})
        session, name = located_task(task_id, self._session, isolation_key)
        if attempt is None and (reopen or str(status).lower() == "canceled"):  # those are an orchestrator's orders
            attempt = 0
        session = AsyncTask(session, DEFAULT_STORE, name, attempt)._session
        session = guarded_by_ancestor(session, name) if attempt == 0 else session
        return await session.fetch(TaskInfo, "PUT", task_path(name), json=body, write_name=WriteName())

    async def begin_attempt(
        self, task_id: TaskId, *, isolation_key: Id | None = None, **options: Unpack[RunningOptions]
    ) -> TaskInfo:
        """Begins an attempt as `running` does, but sends no heartbeats and reports no end. Its number is `attempt`.

        Pass that number to `store.task` and to `complete_task`.
        """
        session, name = located_task(task_id, self._session, isolation_key)
        return await request_attempt(session, name, attempt_fields(options), WriteName())

    async def complete_task(
        self,
        task_id: TaskId,
        status: CompletedStatus | Status = "succeeded",
        *,
        cleanup_after: CleanupAfter | None = None,
        failure: str | None = None,
        retry: bool = True,
        attempt: int | None = None,
        if_version: str | None = None,
        isolation_key: Id | None = None,
    ) -> TaskInfo:
        """Reports that the task has ended, which schedules the cleanup of its state.

        `status` is succeeded, failed or canceled. The other options are those of `report_task`.
        """
        if str(status).lower() in ("created", "running"):
            raise InvalidRequest(f"A task completes as succeeded, failed or canceled, not as {status}.")
        return await self.report_task(
            task_id,
            status,
            cleanup_after=cleanup_after,
            failure=failure,
            retry=retry,
            attempt=attempt,
            if_version=if_version,
            isolation_key=isolation_key,
        )

    async def cancel_task(
        self,
        task_id: TaskId,
        *,
        cleanup_after: CleanupAfter | None = None,
        if_version: str | None = None,
        isolation_key: Id | None = None,
    ) -> TaskInfo:
        """Cancels the task and all below it. Its attempt is stopped, and a new one needs `reopen`.

        `cleanup_after` and `if_version` are those of `report_task`.
        """
        return await self.report_task(
            task_id, "canceled", cleanup_after=cleanup_after, if_version=if_version, isolation_key=isolation_key
        )

    async def reopen_task(
        self, task_id: TaskId, *, if_version: str | None = None, isolation_key: Id | None = None
    ) -> TaskInfo:
        """Back to running. Before its deadline it keeps its state; after it, it starts afresh.

        `if_version` is that of `report_task`.
        """
        return await self.report_task(
            task_id, "running", reopen=True, if_version=if_version, isolation_key=isolation_key
        )

    async def get_task(self, task_id: TaskId, *, isolation_key: Id | None = None) -> TaskInfo:
        """A task's status, its newest attempt and its cleanup. Raises `NotFound`."""
        session, name = located_task(task_id, self._session, isolation_key)
        return await session.fetch(TaskInfo, "GET", task_path(name))

    def tasks(
        self,
        *,
        status: StatusName | None = None,
        cleanup: CleanupName | None = None,
        modified_before: datetime | None = None,
        stale: bool | None = None,
        overdue: bool | None = None,
        idle: Seconds | None = None,
        prefix: str | None = None,
        newest_first: bool = False,
        completed_after: datetime | None = None,
        limit: int | None = None,
        isolation_key: Id | None = None,
        all_tenants: bool = False,
    ) -> AsyncIterator[TaskInfo]:
        """Every matching task, or the first `limit`, by id. `idle` finds those with no activity for that long.

        With `newest_first` or `completed_after`, it lists completed tasks by the time of their completion.
        `all_tenants` needs a token that reaches them all.

        `cleanup` is none, scheduled, running or done. `stale` finds the tasks whose lease has run out, and `overdue`
        those whose cleanup is five minutes late. `prefix` is the start of the task id, and `modified_before` compares
        the task's `modified`.
        """
        query = {
            "status": status,
            "cleanup": cleanup,
            "modifiedBefore": moment(modified_before),
            "stale": stale,
            "overdue": overdue,
            "idle": None if idle is None else exact_seconds(idle),
            "prefix": None if prefix is None else id_text(prefix, "prefix"),
            "allTenants": all_tenants or None,
            "newestFirst": newest_first or None,
            "completedAfter": moment(completed_after),
            "limit": min(limit or limits.PAGE_ENTRIES, limits.PAGE_ENTRIES),
        }
        return _at_most(limit, self._session.under(isolation_key).pages(TaskPage, "/tasks", query))

    async def create_token(
        self,
        *,
        name: str | None = None,
        scopes: Iterable[str] | None = None,
        isolation_key: Id | None = None,
        task_id: TaskId | None = None,
        attempt: int | None = None,
        read: Iterable[str | Reference | Entry] | None = None,
        valid_minutes: float | None = None,
    ) -> views.Token:
        """A token no wider and no longer-lived than this client's.

        `read` lets a task's token also read these prefixes of generic state, by whole segments, and these references.

        The token is named `<this token's name>/<name>`. By default it has the `state:` scopes that this token has,
        keeps its bindings, and lasts 30 days. `isolation_key`, `task_id` and `attempt` bind it further. A token for a
        task reaches that task's sub-tasks, and reads the tasks above it.
        """
        if isinstance(read, str | dict | Entry) or not isinstance(read, Iterable | None):
            raise InvalidRequest('read is a list, such as ["config::"].')
        if isinstance(scopes, str) or not isinstance(scopes, Iterable | None):
            raise InvalidRequest('scopes is a list, such as ["state:read"].')
        listed = None if scopes is None else list(scopes)
        isolation_key = None if isolation_key is None else id_text(isolation_key, "isolation key")
        task_id = None if task_id is None else task_id_text(task_id, self._session.under(isolation_key))
        body = given(
            name=name,
            scopes=listed,
            isolationKey=isolation_key,
            taskId=task_id,
            attempt=attempt,
            read=None if read is None else [one.reference if isinstance(one, Entry | FullKey) else one for one in read],
            validMinutes=valid_minutes,
        )
        return await self._session.fetch(views.Token, "POST", "/tokens", json=body, repeatable=True)

    async def token_info(self) -> views.TokenInfo:
        """What this client's own token allows."""
        return await self._session.fetch(views.TokenInfo, "GET", "/tokens/self")

    async def revoke_token(self, token_or_id: str) -> str:
        """Revokes a token and those minted from it. Returns its id.

        It takes up to 30 seconds to reach every instance. Holding a token is enough to revoke it. By its id alone, this
        client's token needs the scope `*` and no binding to one tenant or task.
        """
        text = id_text(token_or_id, "token or its id").strip()
        body = {"token" if "." in text else "id": text}
        return (await self._session.fetch(views.Revoked, "POST", "/tokens/revoke", json=body, repeatable=True)).id

    def _resolve(self, reference: Reference | Entry | str) -> tuple[AsyncStore, Reference]:
        """A handle under the reference's tenant, and the reference as a dictionary."""
        store, key = parse_reference(reference)
        own = self._session.isolation_key
        session = replace(self._session, isolation_key=key.namespace.isolation if own is None else own)
        return AsyncStore(session, store), FullKey.of(key.full, store).reference


class AsyncStateClient(Operations):
    """`url` and `token` default to TASKSTATE_URL and TASKSTATE_TOKEN.

    `credential` is any of azure-identity's, for an app that takes Entra tokens for `audience`.
    `isolation_key` picks the tenant, for a token that may work under any.

    `retries` is how often a request is sent again after a refused connection, a lost reply or a 503. The default takes
    about 13 seconds, and 0 sends everything once. `timeout` is the longest silence from the server, and also how long a
    throttled request is retried. A `Retry-After` of over a minute is raised and not waited for. A write without an
    `idempotency_key` whose reply is still lost after eight minutes raises `OutcomeUnknown`.

    Every method that takes an `isolation_key` uses it in place of the client's own. At most 128 requests are in flight
    at once, besides those that wait for a change.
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
        super().__init__(open_session(AsyncRuntime(), url, bearer, isolation_key, retries, timeout))

    def store(self, name: str = DEFAULT_STORE, *, isolation_key: Id | None = None) -> AsyncStore:
        """A store's generic state, from which its tasks' state is reached too. It sends no request."""
        return open_store(self._session, name, isolation_key)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


async def _at_most(limit: int | None, tasks: AsyncIterator[TaskInfo]) -> AsyncIterator[TaskInfo]:
    count = 0
    while count != limit and (task := await anext(tasks, None)) is not None:
        count += 1
        yield task


def open_store(session: Session, name: str, isolation_key: Id | None) -> AsyncStore:
    return AsyncStore(session.under(isolation_key), name)
