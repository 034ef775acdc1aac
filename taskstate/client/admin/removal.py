"""The methods that remove a task or a tenant."""

from __future__ import annotations

from collections.abc import Callable

from taskstate.client.http.session import Session
from taskstate.client.ids import Id, id_text, segment_path
from taskstate.client.runtime.blocking_methods import blocking
from taskstate.protocol import views

RemovalProgress = Callable[[views.Removal], object]
"""A function that is called with the totals so far."""


class AsyncRemoving:
    _session: Session

    async def remove_task(
        self,
        task_id: Id,
        *,
        isolation_key: Id | None = None,
        dry_run: bool = False,
        progress: RemovalProgress | None = None,
    ) -> views.Removal:
        """Removes a task and its state in every store, kept entries too. One that is absent is no error."""
        path = f"/tasks/{segment_path(task_id, 'task id')}"
        return await _remove(self._session.under(isolation_key), "DELETE", path, dry_run, progress)

    async def purge_tenant(
        self, isolation_key: Id, *, dry_run: bool = False, progress: RemovalProgress | None = None
    ) -> views.Removal:
        """Removes all that a tenant has in every store, and its tasks."""
        session = self._session.under(id_text(isolation_key, "isolation key"))
        return await _remove(session, "POST", "/purge", dry_run, progress)


class Removing:
    remove_task = blocking(AsyncRemoving.remove_task)
    purge_tenant = blocking(AsyncRemoving.purge_tenant)


async def _remove(
    session: Session, method: str, path: str, dry_run: bool, progress: RemovalProgress | None
) -> views.Removal:
    total, cursor = views.Removal(0, 0, {}), None
    while True:
        query = {"dryRun": dry_run, "cursor": cursor}
        step = await session.fetch(views.RemovalStep, method, path, query=query, repeatable=True)
        total.tasks += step.tasks
        total.entries += step.entries
        for name, more in step.stores.items():
            amount = total.stores.setdefault(name, views.Amount(0, 0))
            amount.entries += more.entries
            amount.bytes += more.bytes
        if progress is not None:
            progress(total)
        if (cursor := step.cursor) is None:
            return total
