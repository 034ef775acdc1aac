"""The methods that an export and an import are built on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from taskstate.client.entries import bulk
from taskstate.client.entries.handle import EntryId, Handle, TaskId, located_task, task_path
from taskstate.client.files import uploading
from taskstate.client.http.session import Session
from taskstate.client.http.write_names import WriteName
from taskstate.client.ids import Id
from taskstate.client.results import Entry, Result
from taskstate.protocol import views
from taskstate.protocol.coordination import RESTORING
from taskstate.protocol.errors import PreconditionFailed


class AsyncTaskRestoring:
    _session: Session

    async def restore_task(self, task_id: TaskId, task: views.TaskSnapshot, *, isolation_key: Id | None = None) -> bool:
        """Creates a task as it was on another server. Returns False, and changes nothing, if it exists."""
        session, name = located_task(task_id, self._session, isolation_key)
        try:
            await session.call("POST", f"{task_path(name)}/restore", json=task, write_name=WriteName())
        except PreconditionFailed:
            return False
        return True

    async def reach(self, *, isolation_key: Id | None = None) -> views.Reach:
        """Whether there are stores or tenants that the token cannot see. It also checks the key's spelling."""
        return await self._session.under(isolation_key).fetch(views.Reach, "GET", "/reach")


class AsyncRestoring(Handle):
    """Saves that take their options as the HTTP API names them, `expiresAt` among them.

    They leave their task's `last_activity` as it is.
    """

    def _restoring_session(self) -> Session:
        session = self._session
        if self._place.task_id is None:
            return session
        return replace(session, write_headers={**session.write_headers, RESTORING: "true"})

    async def restore_values(self, items: Sequence[Mapping[str, Any]]) -> list[Result]:
        """A bulk save of items in the form that the HTTP API takes. It returns each item's result, and raises none."""
        fields = [
            {name: msgspec.Raw(msgspec.json.encode(part)) if name == "value" else part for name, part in item.items()}
            for item in items
        ]
        write_name = WriteName(by_entry=len({str(item.get("id")) for item in items}) == len(items))
        return await bulk.write_in_parts(self, self._restoring_session(), "save", fields, write_name)

    async def restore_file(
        self,
        state_id: EntryId,
        source: uploading.Source,
        content_type: str,
        options: Mapping[str, Any],
        *,
        progress: uploading.Progress | None = None,
    ) -> Entry:
        """An upload whose `options` are in the form that the HTTP API takes."""
        path = self._entry(state_id)
        return await uploading.upload(self._restoring_session(), path, source, dict(options), content_type, progress)
