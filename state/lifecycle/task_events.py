"""Attends to a task: because its document changed, or because its record is due."""

from __future__ import annotations

from functools import partial

from msgspec.structs import replace

from state.config.stores import StoreConfig
from state.lifecycle.due_records import process_due_records
from state.lifecycle.run import Run
from state.lifecycle.subtasks import stop_subtasks
from state.lifecycle.task_cleanup import CleanupPass
from state.model import times
from state.model.tasks.records import TaskRecord
from state.service.runtime.concurrency import each
from state.service.stores.markers import stores_ever_opened
from state.service.stores.registry import Stores
from taskstate.protocol.errors import InvalidKey, IsolationKeyConflict, Unavailable
from taskstate.protocol.keys import Namespace, parse_task_key, tenant_spelling

_ORPHANS_AT_ONCE = 500


class TaskAttendant:
    """Brings a task's record up to date, and starts the cleanup or the removal of the record when that is due."""

    def __init__(self, stores: Stores) -> None:
        self._stores = stores
        self._cleaning: set[Namespace] = set()

    async def document_changed(self, document_id: str, run: Run) -> None:
        """Handles a change of a task's document.

        Only the id is taken from the feed, so a late, repeated or reordered delivery cannot mislead.
        """
        tasks = self._stores.tasks
        try:
            namespace = parse_task_key(document_id)
            # The claim keeps a document with another spelling from closing this tenant's task. Only a fresh document
            # makes a claim, or an old one would put a purged tenant back in the list.
            if namespace.isolation is not None and await tasks.reports.fresh(document_id):
                await self._stores.tenants.claim(namespace.isolation, tenant_spelling(document_id))
        except (InvalidKey, IsolationKeyConflict) as refusal:
            await tasks.reports.refuse(document_id, refusal.detail)
            return
        task = await tasks.settle(namespace, document_id)
        if task is not None and task.status.completed:
            await self._attend(namespace, task, run)
            await each(self._stores.configs, lambda config: self._delete_orphans(config, namespace, run))

    async def record_due(self, namespace: Namespace, run: Run) -> None:
        task = await self._stores.tasks.settle(namespace)
        if task is not None:
            await self._attend(namespace, task, run)
            if task.forget_at is not None and task.forget_at <= self._stores.clock.now():
                await self._forget(namespace, task)

    async def _forget(self, namespace: Namespace, task: TaskRecord) -> None:
        """Removes the task's record, unless a store missed the cleanup by being out of the configuration.

        Only the record hides the task's entries in such a store, so it stays and another pass is scheduled.
        """
        assert task.cleanup is not None
        missed = (await stores_ever_opened(self._stores.control)).keys() - task.cleanup.stores.keys()
        if not missed:
            await self._stores.tasks.forget(namespace)
            return
        is_back = any(config.name.lower() in missed for config in self._stores.configs)
        due_at = self._stores.clock.now() + (0 if is_back else times.TASK_RETENTION)

        async def one_more_pass(current: TaskRecord | None) -> tuple[TaskRecord | None, None]:
            if current is None or current.cleanup is None or current.cleanup.due_at is not None:
                return None, None
            return replace(current, cleanup=replace(current.cleanup, due_at=due_at)), None

        await self._stores.tasks.change(namespace, one_more_pass, repeatable=True)

    async def _attend(self, namespace: Namespace, task: TaskRecord, run: Run) -> None:
        await stop_subtasks(self._stores.tasks, namespace, task, run, partial(self._attend, run=run))
        await self._clean_if_due(namespace, task, run)

    async def _clean_if_due(self, namespace: Namespace, task: TaskRecord, run: Run) -> None:
        due_at = task.cleanup.due_at if task.cleanup else None
        if due_at is None or due_at > self._stores.clock.now() or namespace in self._cleaning or run.out_of_time:
            return
        self._cleaning.add(namespace)
        try:
            await CleanupPass(self._stores, namespace, task, run).carry_on()
        finally:
            self._cleaning.discard(namespace)

    async def _delete_orphans(self, config: StoreConfig, namespace: Namespace, run: Run) -> None:
        """Deletes the blobs of the task's expired entries and abandoned uploads, without waiting for the sweep."""
        if config.name in run.unreachable or run.out_of_time:
            return
        try:
            store = await self._stores.open(config)
            now = store.clock.now()
            if rows := await store.records.table.due(now, limit=_ORPHANS_AT_ONCE, partition=namespace.task_key):
                await process_due_records(store, rows)
        except Exception as error:
            reason = run.failed("orphans", error, task=namespace.task_key, store=config.name)
            if isinstance(error, Unavailable):
                run.unreachable[config.name] = reason
