"""The asynchronous client, and its handles for a store and a task."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from dataclasses import replace
from datetime import datetime
from typing import Self

import msgspec

from taskstate.client.admin.removal import AsyncRemoving
from taskstate.client.admin.restore import AsyncTaskRestoring
from taskstate.client.admin.tenants import AsyncTenants
from taskstate.client.arguments import Seconds, exact_seconds, given, moment
from taskstate.client.entries.namespace import AsyncNamespace
from taskstate.client.entries.waiting import AsyncTaskWaiting
from taskstate.client.files import downloading
from taskstate.client.files.uploading import Progress
from taskstate.client.http.retrying import RETRIES
from taskstate.client.http.session import Bearer, Credential, Session, open_session
from taskstate.client.ids import Id, id_text, segment_path
from taskstate.client.results import Entry, Reference
from taskstate.client.runtime.runtimes import AsyncRuntime
from taskstate.client.tasks.locks import AsyncLocks
from taskstate.client.tasks.tasks import AsyncTask, CleanupAfter, report, report_fields, task_path
from taskstate.protocol import views
from taskstate.protocol.errors import InvalidRequest
from taskstate.protocol.keys import DEFAULT_STORE, in_path, parse_key

TIMEOUT_SECONDS = 240.0
"""The default timeout is longer than the 230 s after which Azure answers for the app, so that answer arrives."""


class AsyncStore(AsyncNamespace, AsyncLocks):
    """A store's generic state."""

    def __init__(self, session: Session, name: str) -> None:
        super().__init__(session, _store_path(name))
        self.name = name

    def task(self, task_id: Id, *, attempt: int | None = None) -> AsyncTask:
        """With `attempt`, the handle writes as that attempt, which another process keeps alive."""
        return AsyncTask(self._session, self._path, task_id, attempt)

    def usage(self) -> AsyncIterator[views.Usage]:
        """Totals by tenant and task. It scans the store, and a large task comes in several parts."""
        return self._session.pages(views.UsagePage, f"{self._path}/usage", {})


class Operations(AsyncTaskWaiting, AsyncRemoving, AsyncTaskRestoring, AsyncTenants):
    """What a client does beside handing out stores."""

    def __init__(self, session: Session) -> None:
        self._session = session

    async def close(self) -> None:
        await self._session.runtime.close()

    async def stores(self) -> list[views.Store]:
        return (await self._session.fetch(views.StoreList, "GET", "/stores")).items

    async def health(self) -> views.Health:
        return await self._session.fetch(views.Health, "GET", "/health")

    async def get(self, reference: Reference | str) -> Entry:
        """The entry that a reference names. The reference may still be JSON text."""
        session, path = self._resolve(reference)
        return await session.fetch(Entry, "GET", path)

    async def download(
        self, reference: Reference | str, target: downloading.Target, *, progress: Progress | None = None
    ) -> Entry:
        """Writes the blob to a path or a binary stream. A path gets the whole verified file, or stays as it was."""
        session, path = self._resolve(reference)
        return await downloading.download(session, path, target, progress)

    async def report_task(
        self,
        task_id: Id,
        status: str,
        *,
        cleanup_after: CleanupAfter | None = None,
        reopen: bool = False,
        failure: str | None = None,
        fail_stale_after: Seconds | None = None,
        isolation_key: Id | None = None,
    ) -> views.TaskInfo:
        """`cleanup_after` is the time from completion to cleanup: one, or one for each status. -1 is never."""
        body = given(status=status, failure=failure) | report_fields(cleanup_after, fail_stale_after, reopen)
        return await report(self._session.under(isolation_key), task_path(task_id), body)

    async def complete_task(
        self,
        task_id: Id,
        status: str = "succeeded",
        *,
        cleanup_after: CleanupAfter | None = None,
        failure: str | None = None,
        isolation_key: Id | None = None,
    ) -> views.TaskInfo:
        if str(status).lower() in ("created", "running"):
            raise InvalidRequest(f"A task completes as succeeded, failed or canceled, not as {status}.")
        return await self.report_task(
            task_id, status, cleanup_after=cleanup_after, failure=failure, isolation_key=isolation_key
        )

    async def cancel_task(
        self, task_id: Id, *, cleanup_after: CleanupAfter | None = None, isolation_key: Id | None = None
    ) -> views.TaskInfo:
        """Cancels the task. Its running attempt can no longer write or succeed, and a new attempt needs `reopen`."""
        return await self.report_task(task_id, "canceled", cleanup_after=cleanup_after, isolation_key=isolation_key)

    async def reopen_task(self, task_id: Id, *, isolation_key: Id | None = None) -> views.TaskInfo:
        """Back to running. Before its deadline it keeps its state; after it, it starts afresh."""
        return await self.report_task(task_id, "running", reopen=True, isolation_key=isolation_key)

    async def get_task(self, task_id: Id, *, isolation_key: Id | None = None) -> views.TaskInfo:
        return await self._session.under(isolation_key).fetch(views.TaskInfo, "GET", task_path(task_id))

    def tasks(
        self,
        *,
        status: str | None = None,
        cleanup: str | None = None,
        modified_before: datetime | None = None,
        stale: bool | None = None,
        overdue: bool | None = None,
        idle: Seconds | None = None,
        prefix: str | None = None,
        isolation_key: Id | None = None,
        all_tenants: bool = False,
    ) -> AsyncIterator[views.TaskInfo]:
        """`idle` finds those with no activity for that long. `all_tenants` needs a token that reaches them all."""
        query = {
            "status": status,
            "cleanup": cleanup,
            "modifiedBefore": moment(modified_before),
            "stale": stale,
            "overdue": overdue,
            "idle": None if idle is None else exact_seconds(idle),
            "prefix": prefix,
            "allTenants": all_tenants or None,
            "limit": 1000,
        }
        return self._session.under(isolation_key).pages(views.TaskPage, "/tasks", query)

    async def create_token(
        self,
        *,
        name: str | None = None,
        scopes: Iterable[str] | None = None,
        isolation_key: Id | None = None,
        task_id: Id | None = None,
        attempt: int | None = None,
        valid_minutes: float | None = None,
    ) -> views.Token:
        """A token no wider and no longer-lived than this client's."""
        if isinstance(scopes, str) or not isinstance(scopes, Iterable | None):
            raise InvalidRequest('scopes is a list, such as ["state:read"].')
        listed = None if scopes is None else list(scopes)
        isolation_key = None if isolation_key is None else id_text(isolation_key, "isolation key")
        task_id = None if task_id is None else id_text(task_id, "task id")
        body = given(
            name=name,
            scopes=listed,
            isolationKey=isolation_key,
            taskId=task_id,
            attempt=attempt,
            validMinutes=valid_minutes,
        )
        return await self._session.fetch(views.Token, "POST", "/tokens", json=body, repeatable=True)

    async def token_info(self) -> views.TokenInfo:
        """What this client's own token allows."""
        return await self._session.fetch(views.TokenInfo, "GET", "/tokens/self")

    async def revoke_token(self, token_or_id: str) -> str:
        """Revokes a token and those minted from it. Returns its id."""
        text = id_text(token_or_id, "token or its id").strip()
        body = {"token" if "." in text else "id": text}
        return (await self._session.fetch(views.Revoked, "POST", "/tokens/revoke", json=body, repeatable=True)).id

    def _resolve(self, reference: Reference | str) -> tuple[Session, str]:
        try:
            fields = msgspec.json.decode(reference) if isinstance(reference, str) else reference
            named = msgspec.convert(fields, views.StateReference)
        except (msgspec.DecodeError, UnicodeError):
            raise InvalidRequest(
                'A reference is {"stateStoreName": ..., "id": ...}, as in `entry.reference`.'
            ) from None
        key = parse_key(named.id)
        own = self._session.isolation_key
        session = replace(self._session, isolation_key=key.namespace.isolation if own is None else own)
        return session, f"{_store_path(named.state_store_name)}/references/{in_path(key.full)}"


class AsyncStateClient(Operations):
    """`url` and `token` default to TASKSTATE_URL and TASKSTATE_TOKEN.

    `credential` is any of azure-identity's, for an app that takes Entra tokens for `audience`.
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
        super().__init__(open_session(AsyncRuntime(), url, bearer, isolation_key, retries, timeout))

    def store(self, name: str = DEFAULT_STORE, *, isolation_key: Id | None = None) -> AsyncStore:
        return open_store(self._session, name, isolation_key)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def open_store(session: Session, name: str, isolation_key: Id | None) -> AsyncStore:
    return AsyncStore(session.under(isolation_key), name)


def _store_path(name: str) -> str:
    return f"/stores/{segment_path(name, 'store name')}"
