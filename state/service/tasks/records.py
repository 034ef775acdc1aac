"""Task records: reporting, closing, and the view of a task that operations on its state take."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from state.config.stores import Config
from state.model import times
from state.model.tasks.attempts import Beginning, Heartbeat, after_heartbeat, begun
from state.model.tasks.records import (
    NO_TASK,
    Report,
    TaskRecord,
    TaskView,
    existing_or_new,
    folded,
    reported,
    reported_by_bound_token,
    require_current,
    settled,
    with_activity,
)
from state.model.tasks.requests import first_send, remembering, with_latest_listed
from state.model.tasks.restore import restored
from state.model.writes.callers import AttemptGuard
from state.ports import Clock, Document, Table
from state.service.commit.codecs import TaskCodec
from state.service.commit.key_queue import KeyQueue
from state.service.commit.record_table import Changes, RecordTable, Slot
from state.service.tasks.documents import Reports, parse_report
from state.service.tasks.recent import RecentTasks
from state.telemetry import audit, log
from taskstate.protocol.enums import Status
from taskstate.protocol.errors import StateError, StorageFull
from taskstate.protocol.keys import Namespace
from taskstate.protocol.views import TaskSnapshot

T = TypeVar("T")


class Tasks:
    def __init__(self, table: Table, reports: Reports, config: Config, clock: Clock) -> None:
        self.records = RecordTable(table, TaskCodec(), clock)
        self.reports = reports
        self._cleanup_after = config.cleanup_after
        self._fail_stale_after = config.fail_stale_after
        self._clock = clock
        self._recent = RecentTasks(self.records, clock)
        self._noting = KeyQueue()

    async def view(self, namespace: Namespace, generation: int = 0, attempt: int = 0) -> TaskView:
        """Returns the task as it was at most a second ago.

        The task is read again if the remembered one is older than `generation` or `attempt`, which the caller has seen.
        """
        if namespace.task_id is None:
            return NO_TASK
        key = namespace.task_key
        if (reading := self._recent.get(key)) is not None:
            task = (await reading).record
            view = task.view if task else NO_TASK
            current = view.generation >= generation and view.attempt_number >= attempt
            # A remembered closed task is never used to hide or refuse anything, since it may have been reopened
            # or forgotten.
            if current and not (task and (task.closed or task.unsettled(self._clock.now()))):
                return view
        task = (await self._recent.read(key)).record
        if task is not None and task.unsettled(self._clock.now()):
            task = await self.settle(namespace)
        return task.view if task else NO_TASK

    async def view_for_kept(self, namespace: Namespace) -> TaskView:
        """Returns a view that tells only whether the task's kept entries have been removed.

        A close does not matter to those, so a closed task is taken from memory too, and nothing is settled.
        """
        key = namespace.task_key
        if (reading := self._recent.get(key)) is None or ((task := (await reading).record) and task.removed):
            task = (await self._recent.read(key)).record
        return TaskView(removed_generation=task.removed_generation) if task else NO_TASK

    async def view_of_guard(self, isolation: str | None, guard: AttemptGuard) -> TaskView:
        return await self.view(Namespace(isolation, guard.task_id), attempt=guard.attempt)

    async def note_activity(self, namespace: Namespace, *, restoring: bool = False, creates: bool = True) -> None:
        """Creates the task's record, or notes activity in it, if that is needed.

        Call it before committing a write to the task's state, so that no state exists without its task. A delete
        `creates` no task: it claims no isolation key, so the task could pass to another tenant.
        """
        if namespace.task_id is None:
            return
        key = namespace.task_key

        def noted(task: TaskRecord | None) -> TaskRecord | None:
            exists = task is not None and not task.removed
            return with_activity(task, self._clock.now(), restoring) if exists or creates else None

        async def decide(records: dict[str, TaskRecord | None]) -> tuple[Changes[TaskRecord], None]:
            task = noted(records[key])
            return ({} if task is None else {key: _spelled(task, records[key], namespace)}), None

        async def unnoted() -> Slot[TaskRecord] | None:
            slot = await (self._recent.get(key) or self._recent.read(key))
            return None if noted(slot.record) is None else slot

        async def note() -> None:
            if (slot := await unnoted()) is not None:  # a writer ahead in the queue may have noted the activity
                remember = self._recent.updater(key)
                _, slots = await self.records.update(key, (key,), decide, repeatable=True, known={key: slot})
                remember(slots[key])

        if await unnoted() is not None:
            with suppress(StorageFull):  # a delete must still work, and storage itself refuses any other write
                await self._noting.run((key,), note)

    async def report(
        self,
        namespace: Namespace,
        report: Report,
        *,
        attempt: int = 0,
        bound: bool = False,
        request_id: str | None = None,
        on_reopen: Callable[[], object] = lambda: None,
    ) -> TaskRecord:
        """Applies a report from `attempt`. `bound` says that the caller's token is bound to that attempt.

        `on_reopen` is called before a commit that would reopen the task.
        """

        def change(task: TaskRecord | None, now: int) -> TaskRecord:
            after = (reported_by_bound_token if bound else reported)(task, report, now, self._cleanup_after, attempt)
            if _reopens(task, after, asked=report.reopen):
                on_reopen()
            return after

        task, _ = await self._request(namespace, request_id, change, attempt)
        return task

    async def begin_attempt(
        self,
        namespace: Namespace,
        beginning: Beginning,
        request_id: str | None = None,
        on_reopen: Callable[[], object] = lambda: None,
    ) -> TaskRecord:
        def change(task: TaskRecord | None, now: int) -> TaskRecord:
            after = begun(existing_or_new(task, now), beginning, now, self._cleanup_after, self._fail_stale_after)
            if _reopens(task, after, asked=beginning.report.reopen):
                on_reopen()
            return after

        task, attempt = await self._request(namespace, request_id, change)
        require_current(attempt, task.view)  # or a repeat would be given a later attempt's number as its own
        return task

    async def restore(self, namespace: Namespace, snapshot: TaskSnapshot, request_id: str | None = None) -> TaskRecord:
        task, _ = await self._request(
            namespace, request_id, lambda task, now: restored(task, snapshot, now, self._fail_stale_after)
        )
        return task

    async def heartbeat(self, namespace: Namespace, heartbeat: Heartbeat) -> TaskRecord:
        """Records a heartbeat, normally with one read and one commit. It writes no document, so it wakes no trigger."""

        async def decide(task: TaskRecord | None) -> tuple[TaskRecord | None, TaskRecord | None]:
            now = self._clock.now()
            require_current(heartbeat.attempt, task.view if task else NO_TASK)
            if task is None or task.unsettled(now):
                return None, None
            after = after_heartbeat(task, heartbeat, now)
            return (None if after == task else after), after

        while (task := await self.change(namespace, decide, repeatable=True)) is None:
            await self.settle(namespace)
        return task

    async def _request(
        self,
        namespace: Namespace,
        request_id: str | None,
        change: Callable[[TaskRecord | None, int], TaskRecord],
        sender: int = 0,
    ) -> tuple[TaskRecord, int]:
        """Commits a caller's change of the task's status, and then writes the task's document to wake the trigger.

        Returns the task as it is now, and the number of its attempt just after the request's first send.
        """
        await self.settle(namespace)

        async def decide(task: TaskRecord | None) -> tuple[TaskRecord | None, tuple[TaskRecord, int]]:
            now = self._clock.now()
            if task and request_id and (first := first_send(task, request_id, sender, now)):
                return None, (task, first.attempt)
            task = task and with_latest_listed(task)
            after = change(task and settled(task, now, self._cleanup_after), now)
            after = _spelled(settled(after, now, self._cleanup_after), task, namespace)
            # A request that changes nothing now is remembered too, because its repeat could change a later state.
            needed = after != task or request_id is not None
            return (remembering(after, request_id, sender, now) if needed else None), (after, after.view.attempt_number)

        task, attempt = await self.change(namespace, decide, repeatable=False)
        try:
            if not task.removed:
                await self.reports.announce(namespace.document_id, task)
        except StateError as error:
            # The record is committed, and the sweep will find it due.
            log(logging.WARNING, "task_document_not_written", task=namespace.task_key, reason=error.detail)
        return task, attempt

    async def settle(self, namespace: Namespace, document_id: str | None = None) -> TaskRecord | None:
        """Brings the record up to date: first with its documents, which may have moved the deadline, then with time."""

        async def decide(
            before: TaskRecord | None,
        ) -> tuple[TaskRecord | None, tuple[TaskRecord | None, list[tuple[Document, str | None]]]]:
            # Documents are read after the record, and the record is then written, so an instance that read an older
            # document fails its commit.
            ids = dict.fromkeys(
                filter(None, (before.report_id if before else None, namespace.document_id, document_id))
            )
            documents = [document for name in ids if (document := await self.reports.fresh(name))]
            now, task, seen = self._clock.now(), before, []
            for document in documents:
                task, error = self._fold(task, document, namespace, now)
                seen.append((document, error))
            task = task and _spelled(settled(task, now, self._cleanup_after), before, namespace)
            return (task if seen or task != before else None), (task, seen)

        task, seen = await self.change(namespace, decide, repeatable=True)
        for document, error in seen:
            await self.reports.mark_seen(document, error)
        return task

    async def change(
        self,
        namespace: Namespace,
        decide: Callable[[TaskRecord | None], Awaitable[tuple[TaskRecord | None, T]]],
        *,
        repeatable: bool,
    ) -> T:
        """Commits a change of the task's record. `decide` returns the record to write, or None, and a result."""
        key, waited_for = namespace.task_key, 0

        async def decide_one(records: dict[str, TaskRecord | None]) -> tuple[Changes[TaskRecord], T]:
            nonlocal waited_for
            before = records[key]
            task, result = await decide(before)
            reopens = before is not None and task is not None and before.closed and not task.closed
            # Another instance may still remember the task as open in its old generation. A reopening waits that out,
            # once for each close.
            if before and reopens and waited_for != before.generation and not before.known_closed(self._clock.now()):
                waited_for = before.generation
                await self._clock.sleep(times.TASK_MEMORY)
            return ({} if task is None else {key: task}), result

        try:
            return (await self.records.update(key, (key,), decide_one, repeatable=repeatable))[0]
        finally:
            self._recent.forget(key)

    async def forget(self, namespace: Namespace) -> None:
        """Removes the record and documents of a task that closed long ago, or was removed."""
        key = namespace.task_key

        async def decide(records: dict[str, TaskRecord | None]) -> tuple[Changes[TaskRecord], None]:
            task = records[key]
            if task is None or task.forget_at is None or task.forget_at > self._clock.now():
                return {}, None
            for document_id in {namespace.document_id, task.report_id or namespace.document_id}:
                await self.reports.discard(document_id)
            return {key: None}, None

        await self.records.update(key, (key,), decide, repeatable=True)

    def _fold(
        self, task: TaskRecord | None, document: Document, namespace: Namespace, now: int
    ) -> tuple[TaskRecord | None, str | None]:
        try:
            before, task = task, folded(task, parse_report(document), now, self._cleanup_after)
        except StateError as malformed:
            return task and replace(task, refusal=malformed.detail), malformed.detail
        if task is not None:
            _audit_document(namespace, before, task, now)
        if task is not None and document.id != namespace.document_id:
            task = replace(task, report_id=document.id)
        return task, task.refusal if task else None


def _reopens(before: TaskRecord | None, after: TaskRecord, *, asked: bool = False) -> bool:
    """Whether the change undoes a success, a cancel or a cleanup. After a failure it is a retry, unless `asked`."""
    if before is None or before.removed or before.status is after.status:
        return False
    goes_on = before.status.completed and not after.status.completed
    return before.status in (Status.SUCCEEDED, Status.CANCELED) or (goes_on and (asked or before.closed))


def _audit_document(namespace: Namespace, before: TaskRecord | None, after: TaskRecord, now: int) -> None:
    """A report that was written straight into Cosmos has no caller that the app knows of."""
    cancels = after.status is Status.CANCELED and (before is None or before.status is not Status.CANCELED)
    if cancels or _reopens(before, after) or (after.deferred is not None and not (before and before.deferred)):
        fields = {"caller": None, "tokenId": None, "tenant": namespace.isolation, "task": namespace.task_id}
        audit("cancel_task" if cancels else "reopen_task", times.to_datetime(now), outcome="ok", **fields)


def _spelled(task: TaskRecord, before: TaskRecord | None, namespace: Namespace) -> TaskRecord:
    """Gives a task that has just been created the spelling of the request that created it."""
    is_new = before is None or (before.removed and not task.removed)
    return replace(task, spelling=namespace.task_spelling) if is_new else task
