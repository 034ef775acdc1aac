"""The handlers of the change feed, blob events and the timer, for both the Functions host and the local server."""

from __future__ import annotations

from collections.abc import Iterable

from state.lifecycle.blob_events import blob_changed
from state.lifecycle.bookmark import Bookmark
from state.lifecycle.run import Run, traced
from state.lifecycle.sweep import Sweep
from state.lifecycle.task_events import TaskAttendant
from state.model import times
from state.service.runtime.concurrency import each
from state.service.stores.registry import Stores
from taskstate.protocol.errors import Unavailable

TIME_ALLOWED = 50 * times.SECOND
"""A trigger starts no step after this long, so that a sweep ends before the next minute's. The rest stays due."""


class Triggers:
    def __init__(self, stores: Stores) -> None:
        self._stores = stores
        self._attendant = TaskAttendant(stores)
        self._bookmark = Bookmark(stores.control, stores.clock)

    async def tasks_changed(self, document_ids: Iterable[str], time_allowed: int = TIME_ALLOWED) -> Run:
        """Tries every document, then raises if one could not be folded, so that the host sends the batch again."""
        run = Run(self._stores.clock, time_allowed)

        async def attend(document_id: str) -> bool:
            try:
                if not run.out_of_time:
                    await self._attendant.document_changed(document_id, run)
            except Exception as error:
                run.failed("report", error, document=document_id)
                return False
            return True

        with traced("task_changed", background=True):
            await self._stores.ready()
            if not all(await each(dict.fromkeys(document_ids), attend, 8)):
                raise Unavailable("Some task documents could not be attended to.")
        return run

    async def blob_changed(self, container: str, name: str) -> None:
        with traced("blob_changed", background=False):  # an uploader may be waiting for its entry
            await blob_changed(self._stores, container, name)

    async def sweep(self, time_allowed: int = TIME_ALLOWED) -> Run:
        run = Run(self._stores.clock, time_allowed)
        with traced("sweep", background=True):
            await self._stores.ready()
            await Sweep(self._stores, self._attendant, self._bookmark, run).go()
        return run
