"""Removes a closed task's entries and blobs from every store, resuming where the last run stopped."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from state import telemetry
from state.config.stores import StoreConfig
from state.lifecycle.closed_receipts import receipts_rule
from state.lifecycle.run import Run
from state.model import times
from state.model.records import Record, after_close
from state.model.tasks.records import Cleanup, StoreProgress, TaskRecord
from state.model.tasks.removal import after_removal
from state.ports import Versioned
from state.service.blobs.deleting import Slots, delete_retired_blobs, rewrite
from state.service.outbox import CLEANUP_DONE
from state.service.runtime.concurrency import each
from state.service.stores.registry import Stores
from state.service.stores.store import Store
from taskstate.protocol.errors import Unavailable
from taskstate.protocol.keys import Namespace

PAGE_RECORDS = 1000


class CleanupPass:
    """One pass of a task's cleanup over every store.

    Several instances may work on it at once, because every step is conditional and can be repeated.
    """

    def __init__(self, stores: Stores, namespace: Namespace, task: TaskRecord, run: Run) -> None:
        assert task.cleanup is not None
        self._stores = stores
        self._namespace = namespace
        self._generation = task.generation
        self._removed_generation = task.removed_generation
        self._cleanup = task.cleanup
        self._run = run

    async def carry_on(self) -> None:
        left = [config for config in self._stores.configs if not self._progress(config).done]
        steps = await each(left, self._clean_store)
        await self._record({config.name.lower(): step for config, step in zip(left, steps, strict=True)}, final=True)

    def _progress(self, config: StoreConfig) -> StoreProgress:
        return self._cleanup.stores.get(config.name.lower(), StoreProgress())

    async def _clean_store(self, config: StoreConfig) -> StoreProgress:
        """Cleans one store as far as time allows. Returns its progress, with only the counts not yet recorded."""
        step = replace(self._progress(config).counting(), error=self._run.unreachable.get(config.name))
        try:
            while step.error is None:
                store = await self._stores.open(config)
                rows = await store.records.table.scan(
                    self._namespace.prefix, after=step.cursor, limit=PAGE_RECORDS, partition=self._namespace.task_key
                )
                step = await self._clean_page(store, rows, step)
                if len(rows) < PAGE_RECORDS:
                    if step.stuck:
                        return replace(step, cursor="", stuck=False, error="Blob storage refused to delete a blob.")
                    return replace(step, cursor="", done=True)
                if self._run.out_of_time:
                    break
                unrecorded, step = step, step.counting()
                await self._record({config.name.lower(): unrecorded}, final=False)
        except Exception as error:
            reason = self._run.failed("cleanup", error, task=self._namespace.task_key, store=config.name)
            if isinstance(error, Unavailable):
                self._run.unreachable[config.name] = reason
            return replace(step, error=reason)
        return step

    async def _clean_page(self, store: Store, rows: list[Versioned], step: StoreProgress) -> StoreProgress:
        last_pass = self._cleanup.finished_at is not None
        close_receipts = await receipts_rule(store, self._namespace, rows, self._generation, last_pass=last_pass)
        now = store.clock.now()

        def close(record: Record) -> Record:
            record = close_receipts(after_removal(record, self._removed_generation, now))
            return after_close(record, self._generation, now)

        page = await clean_rows(store, self._namespace.task_key, rows, close)
        position = StoreProgress(cursor=rows[-1].row.key if rows else step.cursor, stuck=step.stuck or page.stuck)
        return position.counting(step, page)

    async def _record(self, steps: dict[str, StoreProgress], *, final: bool) -> None:
        """Adds the stores' progress to the task's record. With `final`, it also ends the pass if it can."""

        async def decide(task: TaskRecord | None) -> tuple[TaskRecord | None, TaskRecord | None]:
            if task is None or task.cleanup is None or task.generation != self._generation:
                return None, None
            before = task.cleanup
            # Another instance may have ended this pass meanwhile.
            same_pass = before.finished_at == self._cleanup.finished_at and before.due_at is not None
            after = _advanced(before, steps, same_pass)
            if final and same_pass:
                after = self._concluded(after)
            task = replace(task, cleanup=after)
            if before.finished_at == after.finished_at:
                return task, None
            await self._stores.outbox.add(CLEANUP_DONE, self._namespace.task_key, self._generation, self._summary(task))
            return task, task

        if finished := await self._stores.tasks.change(self._namespace, decide, repeatable=False):
            lag = (self._stores.clock.now() - (finished.deadline or self._cleanup.closed_at)) / times.SECOND
            telemetry.cleanup_lag.record(max(lag, 0))
            telemetry.log(logging.INFO, "cleanup_done", lagSeconds=lag, **self._summary(finished))

    def _concluded(self, cleanup: Cleanup) -> Cleanup:
        """Ends the pass if every store is done; otherwise says when to go on."""
        now = self._stores.clock.now()
        left = [
            progress
            for config in self._stores.configs
            if not (progress := cleanup.stores.get(config.name.lower(), StoreProgress())).done
        ]
        if left and all(progress.error for progress in left):
            return replace(cleanup, due_at=now + times.backoff(cleanup.failures), failures=cleanup.failures + 1)
        if left:
            return cleanup
        counts = {name: StoreProgress().counting(progress) for name, progress in cleanup.stores.items()}
        if cleanup.finished_at is None:
            # The wait counts from now and not from `closed_at`: the close may have landed late, and writes could begin
            # until it had.
            return Cleanup(cleanup.closed_at, now + times.IN_FLIGHT, now, counts)
        return Cleanup(cleanup.closed_at, None, cleanup.finished_at, counts)

    def _summary(self, task: TaskRecord) -> dict[str, Any]:
        assert task.cleanup is not None
        return {
            "taskId": self._namespace.task_id,
            "isolationKey": self._namespace.isolation,
            "status": task.status.value,
            "entries": sum(progress.entries for progress in task.cleanup.stores.values()),
            "blobs": sum(progress.blobs for progress in task.cleanup.stores.values()),
        }


async def clean_rows(
    store: Store, partition: str, rows: list[Versioned], change: Callable[[Record], Record]
) -> StoreProgress:
    """Applies a repeatable change to scanned rows, and deletes the blobs that it retires. Counts what went."""
    now = store.clock.now()
    slots: Slots = {}
    for found in rows:
        key, slot = found.row.key, store.records.slot(found)
        assert slot.record is not None
        after = change(slot.record)
        if after != slot.record or any(retired.due_at <= now for retired in after.retired):
            # The scan left values out, so a record that keeps its value is read again before it is written back.
            value_stays = after.entry is not None and after.entry.blob is None
            slots |= await store.records.read(partition, (key,)) if value_stays else {key: slot}
    entries, slots = await rewrite(store, partition, slots, lambda _, record: change(record))
    deletions = await delete_retired_blobs(store, partition, slots)
    return StoreProgress(
        entries=len(entries),
        blobs=deletions.deleted,
        stuck=bool(deletions.stuck),
        size=sum(entry.size for entry in entries if not entry.sensitive),
        sensitive_size=sum(entry.size for entry in entries if entry.sensitive),
    )


def _advanced(cleanup: Cleanup, steps: dict[str, StoreProgress], same_pass: bool) -> Cleanup:
    """Adds the steps to the cleanup. Their counts always add up, but a cursor is kept only within its own pass."""
    stores = dict(cleanup.stores)
    for name, step in steps.items():
        known = stores.get(name, StoreProgress())
        position = step if same_pass and not known.done else known
        stores[name] = position.counting(known, step)
    return replace(cleanup, stores=stores)
