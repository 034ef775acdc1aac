"""The rule that ties a run's saves to its root checkpoint.

Pending writes and a subgraph's checkpoints are of no use without a checkpoint of the root graph. So each commits only
while the run's latest root checkpoint is still stored. While there is none, they wait in memory for the next, and they
go with the run if none comes.
"""

from __future__ import annotations

import asyncio
import threading
from concurrent.futures import Future
from contextlib import suppress

from taskstate import TaskClosed
from taskstate.integrations.langgraph.held_back import Save
from taskstate.integrations.langgraph.sighting import Sighting
from taskstate.integrations.langgraph.stored import DeletedMeanwhile, RootDeleted
from taskstate.integrations.langgraph.thread import Thread


class Root:
    """One run's root graph."""

    def __init__(self, task_id: str, namespace: str, *, blocking: bool) -> None:
        self.task_id = task_id
        self.namespace = namespace
        """It is empty, unless the run is nested in one that saves elsewhere."""
        self._blocking = blocking
        self._lock = threading.Lock()
        self._latest: Sighting | None = None
        """The latest root checkpoint, unless it is known to be gone."""
        self._held: list[Save] = []
        self._releasing: Future[None] | None = None

    def held(self, namespace: str) -> list[Save]:
        with self._lock:
            return [save for save in self._held if save.namespace == namespace]

    async def save(self, thread: Thread, save: Save) -> None:
        """Stores it or holds it back. It does not bring a deleted thread back."""
        while True:
            with self._lock:
                latest, releasing = self._latest, self._releasing
                if latest is None:
                    self._held.append(save.snapshot())
                    return
            if releasing:  # The held saves go first, since this one may build on them or replace them.
                await self._wait(releasing)
            elif await self._store(thread, save, latest):
                return

    async def rest_on(self, thread: Thread, latest: Sighting) -> None:
        """Takes a root checkpoint that the run has just read or stored, and stores what was held back."""
        with self._lock:
            self._latest = latest
            if not self._held:
                return
            saves = [*self._held]
            releasing = self._releasing = Future()
        failures: list[Exception] = []
        try:
            for save in saves:
                try:
                    if not await self._store(thread, save, latest):
                        break  # The thread was deleted again, so all of them wait again.
                except Exception as failure:  # One save's failure must not cost the others.
                    failures.append(failure)
            else:
                with self._lock:
                    del self._held[: len(saves)]
        finally:
            self._releasing = None
            releasing.set_result(None)
        if failures:
            raise failures[0]

    async def _store(self, thread: Thread, save: Save, latest: Sighting) -> bool:
        """Returns False if that root checkpoint is gone."""
        with suppress(TaskClosed, RootDeleted):
            while True:
                with suppress(DeletedMeanwhile):
                    await save.store(thread, latest)
                    return True
        with self._lock:
            if self._latest is latest:
                self._latest = None
        return False

    async def _wait(self, future: Future[None]) -> None:
        if self._blocking:
            future.result()
        else:
            await asyncio.shield(asyncio.wrap_future(future))
