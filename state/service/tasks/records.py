"""Task records: reporting, closing, and the view of a task that operations on its state take."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from state.config.stores import Config
from state.model import times
from state.model.tasks import subtasks
from state.model.tasks.attempts import Beginning, Heartbeat, after_heartbeat, begun
from state.model.tasks.records import (
    NO_TASK,
    Report,
    TaskRecord,
    TaskView,
    existing_or_new,
    require_current,
    with_activity,
)
from state.model.tasks.reports import folded, no_more_attempts, reported, reported_by_bound_token, settled
from state.model.tasks.requests import first_send, remembering, with_latest_listed
from state.model.tasks.restore import restored
from state.model.tasks.versions import require_version
from state.model.writes.callers import AttemptGuard
from state.ports import Clock, Document, Table
from state.service.commit.key_queue import KeyQueue
from state.service.commit.record_table import Changes, Slot
from state.service.tasks.documents import Reports, is_fresh, parse_report
from state.service.tasks.removal_notices import Addition, RemovalNotices
from state.service.tasks.table import Decide, TaskTable
from state.telemetry import audit, log
from taskstate.protocol.enums import Status
from taskstate.protocol.errors import StateError, StorageFull
from taskstate.protocol.keys import Namespace
from taskstate.protocol.views import TaskSnapshot

T = TypeVar("T")


class _SettleFirst(Exception):
    """A request has met a task that must be read and brought up to date before the request is judged."""


class Tasks:
    def __init__(self, table: Table, reports: Reports, config: Config, clock: Clock) -> None:
        self._table = TaskTable(table, clock)
        self.records = self._table.records
        self.reports = reports
        self.notices = RemovalNotices(self._table, clock)
        self._cleanup_after = config.cleanup_after
        self._fail_stale_after = config.fail_stale_after
        self._clock = clock
        self._recent = self._table.recent
        self._writers = KeyQueue()

    async def view(self, namespace: Namespace, generation: int = 0, attempt: int = 0) -> TaskView:
        """Returns the task as it was at most a second ago.

        The task is read again if the remembered one is older than `generation` or `attempt`, which the caller has seen.
        """
        if namespace.task_id is None:
            return NO_TASK
        return subtasks.view_of(await self._lineage(namespace, generation, attempt))

    async def current(self, namespace: Namespace) -> TaskRecord | None:
        """Reads the task and brings it up to date with time and its ancestors, but not with its documents."""
        self._recent.forget(namespace.task_key)
        return (await self._lineage(namespace))[-1]

    async def _lineage(self, namespace: Namespace, generation: int = 0, attempt: int = 0) -> list[TaskRecord | None]:
        """Returns the records from the task's root down to the task, each as it was at most a second ago."""
        ancestors = [] if (parent := namespace.parent) is None else await self._lineage(parent)

        def is_behind(task: TaskRecord) -> bool:
            return task.unsettled(self._clock.now()) or (bool(ancestors) and subtasks.lags(task, ancestors[-1]))

        if (reading := self._recent.get(namespace.task_key)) is not None:
            task = (await reading).record
            view = task.view if task else NO_TASK
            # A remembered closed task is never used to hide or refuse anything, since it may have been reopened or
            # forgotten. Nor is the absence of a sub-task, since it may have just been made.
            usable = not ancestors if task is None else not task.closed and not is_behind(task)
            if usable and view.generation >= generation and view.attempt_number >= attempt:
                return [*ancestors, task]
        task = (await self._recent.read(namespace)).record
        return [*ancestors, await self.settle(namespace) if task is not None and is_behind(task) else task]

    async def view_for_kept(self, namespace: Namespace) -> TaskView:
        """Returns a view that tells only whether the task's kept entries have been removed.

        A close does not matter to those, so a closed task is taken from memory too, and nothing is settled.
        """
        if namespace.parent is not None:  # an ancestor's removal counts too
            return TaskView(removed_generation=(await self.view(namespace)).removed_generation)
        reading = self._recent.get(namespace.task_key)
        if reading is None or ((task := (await reading).record) and task.removed):
            task = (await self._recent.read(namespace)).record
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
            wanted = exists or (creates and namespace.parent is None)
            return with_activity(task, self._clock.now(), restoring) if wanted else None

        async def decide(records: dict[str, TaskRecord | None]) -> tuple[Changes[TaskRecord], None]:
            task = noted(records[key])
            return ({} if task is None else {key: _spelled(task, records[key], namespace)}), None

        async def unnoted() -> Slot[TaskRecord] | None:
            slot = await (self._recent.get(key) or self._recent.read(namespace))
            return None if noted(slot.record) is None else slot

        async def note() -> None:
            if (slot := await unnoted()) is not None:  # a writer ahead in the queue may have noted the activity
                remember = self._recent.updater(key)
                _, slots = await self.records.update(
                    namespace.root_key, (key,), decide, repeatable=True, known={key: slot}
                )
                remember(slots[key])

        if await unnoted() is not None:
            with suppress(StorageFull):  # a delete must still work, and storage itself refuses any other write
                await self._writers.run((key,), note)

    async def report(
        self,
        namespace: Namespace,
        report: Report,
        *,
        attempt: int = 0,
        bound: bool = False,
        if_version: str | None = None,
        request_id: str | None = None,
        on_reopen: Callable[[], object] = lambda: None,
    ) -> TaskRecord:
        """Applies a report from `attempt`. `bound` says that the caller's token is bound to that attempt.

        `on_reopen` is called before a commit that would reopen the task.
        """

        def change(task: TaskRecord | None, _parent: TaskRecord | None, now: int) -> TaskRecord:
            require_version(task, if_version)
            if not attempt:  # an attempt is told that it is superseded
                _require_made(namespace, task)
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
        def change(task: TaskRecord | None, _parent: TaskRecord | None, now: int) -> TaskRecord:
            _require_made(namespace, task)
            after = begun(existing_or_new(task, now), beginning, now, self._cleanup_after, self._fail_stale_after)
            if _reopens(task, after, asked=beginning.report.reopen):
                on_reopen()
            return after

        task, attempt = await self._request(namespace, request_id, change, begins=True)
        if task.final:
            raise no_more_attempts()
        require_current(attempt, task.view)  # or a repeat would be given a later attempt's number as its own
        return task

    async def restore(self, namespace: Namespace, snapshot: TaskSnapshot, request_id: str | None = None) -> TaskRecord:
        def change(task: TaskRecord | None, parent: TaskRecord | None, now: int) -> TaskRecord:
            task = restored(task, snapshot, now, self._fail_stale_after)
            return task if namespace.parent is None else subtasks.adopted(task, parent, now, detached=snapshot.detached)

        task, _ = await self._request(namespace, request_id, change)
        return task

    async def make_subtask(
        self, namespace: Namespace, *, attempt: int = 0, bound: bool = False
    ) -> tuple[TaskRecord, bool]:
        """Makes the sub-task, as its parent's `attempt`, unless it exists. Returns it, and whether it is new."""
        assert namespace.parent is not None

        async def decide(
            task: TaskRecord | None, parent: TaskRecord | None
        ) -> tuple[TaskRecord | None, tuple[TaskRecord, bool]]:
            require_current(attempt, parent.view if parent else NO_TASK, bound=bound)
            if (after := subtasks.made(task, parent, self._clock.now())) is task:
                return None, (after, False)
            after = replace(after, spelling=namespace.task_spelling)
            return after, (after, True)

        await self.note_activity(namespace.parent, creates=not attempt)
        return await self._change_in_turn(namespace, decide, repeatable=True)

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
        change: Callable[[TaskRecord | None, TaskRecord | None, int], TaskRecord],
        sender: int = 0,
        *,
        begins: bool = False,
    ) -> tuple[TaskRecord, int]:
        """Commits a caller's change of the task's status, and then writes the task's document to wake the trigger.

        A request that `begins` an attempt gives the trigger nothing to do, so it makes no document. It only replaces an
        earlier status, so that an orchestrator who says that one again makes a fresh report.

        Returns the task as it is now, and the number of its attempt just after the request's first send.
        """
        document = await self.reports.documents.read(namespace.document_id)
        must_settle = document is not None and is_fresh(document)

        async def decide(
            task: TaskRecord | None, parent: TaskRecord | None
        ) -> tuple[TaskRecord | None, tuple[TaskRecord, int]]:
            now = self._clock.now()
            # A task that has ended is read first too, since a reopening is audited even if its commit then fails.
            if task and not must_settle and (task.status.completed or task.report_id or task.unsettled(now)):
                raise _SettleFirst
            if task and request_id and (first := first_send(task, request_id, sender, now)):
                return None, (task, first.attempt)
            task = task and with_latest_listed(task)
            after = change(task and settled(task, now, self._cleanup_after), parent, now)
            after = _spelled(settled(after, now, self._cleanup_after), task, namespace)
            # A request that changes nothing now is remembered too, because its repeat could change a later state.
            needed = after != task or request_id is not None
            return (remembering(after, request_id, sender, now) if needed else None), (after, after.view.attempt_number)

        while True:
            if must_settle:
                await self.settle(namespace)
            try:
                task, attempt = await self._change_in_turn(namespace, decide, repeatable=False)
                break
            except _SettleFirst:
                must_settle = True
        try:
            if must_settle:  # settling may have marked the document
                document = await self.reports.documents.read(namespace.document_id)
            if not task.removed and (document is not None or task.status.completed or not begins):
                await self.reports.announce(namespace.document_id, document, task)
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
        if namespace.parent is not None:
            await self._lineage(namespace.parent)
        return await self._table.change(namespace, lambda task, _parent: decide(task), repeatable=repeatable)

    async def _change_in_turn(self, namespace: Namespace, decide: Decide[T], *, repeatable: bool) -> T:
        """Commits a change that may alter a parent's counts. Siblings queue for it, or they would only conflict."""
        change = partial(self._table.change, namespace, repeatable=repeatable, guess=True)
        if (above := namespace.parent) is None:
            return await change(decide)

        async def in_turn() -> T:
            looked = self._clock.monotonic()
            lineage = await self._lineage(above)
            addition = Addition(above, looked, self._clock.now())

            async def making_way(task: TaskRecord | None, parent: TaskRecord | None) -> tuple[TaskRecord | None, T]:
                decision = await decide(task, parent)
                if any(one and one.removal_notice for one in lineage):
                    await self.notices.make_way(addition)
                return decision

            result = await change(making_way)
            await self.notices.confirm(addition)
            return result

        return await self._writers.run((above.task_key,), in_turn)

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

        await self.records.update(namespace.root_key, (key,), decide, repeatable=True)

    def _fold(
        self, task: TaskRecord | None, document: Document, namespace: Namespace, now: int
    ) -> tuple[TaskRecord | None, str | None]:
        try:
            _require_made(namespace, task)
            before, task = task, folded(task, parse_report(document), now, self._cleanup_after)
        except StateError as refusal:
            return task and replace(task, refusal=refusal.detail), refusal.detail
        if task is not None:
            _audit_document(namespace, before, task, now)
        if task is not None and document.id != namespace.document_id:
            task = replace(task, report_id=document.id)
        return task, task.refusal if task else None


def _require_made(namespace: Namespace, task: TaskRecord | None) -> None:
    """Refuses a sub-task that does not exist. Only its parent makes one, so none can escape that parent's end."""
    if namespace.parent is not None and (task is None or task.removed):
        raise subtasks.no_subtask()


def _reopens(before: TaskRecord | None, after: TaskRecord, *, asked: bool = False) -> bool:
    """Whether the change undoes a success, a cancel or a cleanup. After a failure it is a retry, unless `asked`."""
    if before is None or before.removed or before.status is after.status:
        return False
    goes_on = before.status.completed and not after.status.completed
    return before.status in (Status.SUCCEEDED, Status.CANCELED) or (
        goes_on and (asked or before.closed or before.final)
    )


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
