"""The methods that an export and an import are built on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from taskstate.client.entries import bulk
from taskstate.client.entries.handle import Handle
from taskstate.client.files import uploading
from taskstate.client.http.session import Session
from taskstate.client.ids import Id, segment_path
from taskstate.client.results import Entry, Result
from taskstate.client.runtime.blocking_methods import blocking
from taskstate.protocol import views
from taskstate.protocol.errors import PreconditionFailed


class AsyncTaskRestoring:
    _session: Session

    async def restore_task(self, task_id: Id, task: views.TaskSnapshot, *, isolation_key: Id | None = None) -> bool:
        """Creates a task as it was on another server. Returns False, and changes nothing, if it exists."""
        path = f"/tasks/{segment_path(task_id, 'task id')}/restore"
        try:
            await self._session.under(isolation_key).call("POST", path, json=task, repeatable=True)
        except PreconditionFailed:
            return False
        return True

    async def reach(self, *, isolation_key: Id | None = None) -> views.Reach:
        """Whether there are stores or tenants that the token cannot see. It also checks the key's spelling."""
        return await self._session.under(isolation_key).fetch(views.Reach, "GET", "/reach")


class TaskRestoring:
    restore_task = blocking(AsyncTaskRestoring.restore_task)
    reach = blocking(AsyncTaskRestoring.reach)


class AsyncRestoring(Handle):
    """Saves that take their options as the HTTP API names them, `expiresAt` among them."""

    async def restore_values(self, items: Sequence[Mapping[str, Any]]) -> list[Result]:
        """A bulk save that leaves no receipts: after a lost reply, a create-only item may find its own entry."""
        texts = [msgspec.Raw(msgspec.json.encode(item)) for item in items]
        return await bulk.write_in_parts(self._session, f"{self._path}/bulk/save", texts, None)

    async def restore_file(
        self,
        state_id: Id,
        source: uploading.Source,
        content_type: str,
        options: Mapping[str, Any],
        *,
        progress: uploading.Progress | None = None,
    ) -> Entry:
        path = self._entry(state_id)
        return await uploading.upload(self._session, path, source, dict(options), content_type, progress)


class Restoring:
    restore_values = blocking(AsyncRestoring.restore_values)
    restore_file = blocking(AsyncRestoring.restore_file)
