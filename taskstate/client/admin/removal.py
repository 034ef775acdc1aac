"""The methods that remove a task or a tenant."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from taskstate.client.entries.handle import TaskId, located_task, task_path
from taskstate.client.http.session import Session
from taskstate.client.http.write_names import WriteName
from taskstate.client.ids import Id, id_text
from taskstate.client.tasks.attribution import guarded_by_ancestor
from taskstate.protocol import views

RemovalProgress = Callable[[views.Removal], object]
"""A function that is called with the totals so far."""


class AsyncRemoving:
    _session: Session

    async def remove_task(
        self,
        task_id: TaskId,
        *,
        isolation_key: Id | None = None,
        dry_run: bool = False,
        if_version: str | None = None,
        progress: RemovalProgress | None = None,
    ) -> views.Removal:
        """Removes a task, its sub-tasks and their state in every store, kept entries too. An absent one is no error.

        It needs the scopes state:delete and tasks:write, and a token that may use every store that holds some of the
        entries. `dry_run` only counts, and `progress` is called with the counts so far. Once a removal has begun, the
        server finishes it even if the caller goes away. The id can be used again after six seconds.

        With the `version` of a dry run as `if_version`, it raises `PreconditionFailed` and removes nothing if the task
        or an entry has changed since, or there is a new attempt or sub-task. Heartbeats and progress do not count.
        """
        session, name = located_task(task_id, self._session, isolation_key)
        session = guarded_by_ancestor(session, name)
        return await _remove(session, "DELETE", task_path(name), dry_run, progress, if_version)

    async def purge_tenant(
        self, isolation_key: Id, *, dry_run: bool = False, progress: RemovalProgress | None = None
    ) -> views.Removal:
        """Removes all that a tenant has in every store, and its tasks.

        The options and the scopes are those of `remove_task`. A purge does not lock the tenant out, so revoke its
        tokens first, and run an interrupted purge again. It is refused if the tenant has entries in a store that has
        been taken out of the configuration.
        """
        session = self._session.under(id_text(isolation_key, "isolation key"))
        return await _remove(session, "POST", "/purge", dry_run, progress)


async def _remove(
    session: Session,
    method: str,
    path: str,
    dry_run: bool,
    progress: RemovalProgress | None,
    if_version: str | None = None,
) -> views.Removal:
    total, cursor = views.Removal(0, 0, {}), None
    # Each step gets a key of its own, so that its late repeat removes nothing that was written since.
    options: dict[str, Any] = {"reads": True} if dry_run else {"write_name": WriteName()}
    while True:
        query = {"dryRun": dry_run, "ifVersion": if_version, "cursor": cursor}
        step = await session.fetch(views.RemovalStep, method, path, query=query, **options)
        total.tasks += step.tasks
        total.entries += step.entries
        total.version = step.version
        for name, more in step.stores.items():
            amount = total.stores.setdefault(name, views.Amount(0, 0))
            amount.entries += more.entries
            amount.bytes += more.bytes
        if progress is not None:
            progress(total)
        if (cursor := step.cursor) is None:
            return total
