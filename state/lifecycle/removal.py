"""Removes a task with all below it, or all that a tenant has, a bounded step at a time.

A dry run takes the same steps, and counts. A conditional removal begins with one of its own, as its check.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from state.config.stores import StoreConfig
from state.lifecycle.run import Run
from state.lifecycle.task_cleanup import PAGE_RECORDS, CleanupPass, clean_rows
from state.model import times
from state.model.records import Record, without_entry
from state.model.tasks import conditional_removal
from state.model.tasks.records import StoreProgress, TaskRecord
from state.model.tasks.removal import (
    EVERY_GENERATION,
    FIRST_PASS_DELAY,
    after_removal,
    has_earlier_kept_entry,
    has_newer_entry,
    is_newer,
    removed,
)
from state.model.tasks.subtasks import require_removable
from state.model.writes.operations import Found
from state.model.writes.rules import Actor
from state.ports import Versioned
from state.service.entries import reads
from state.service.paging import batches
from state.service.runtime.concurrency import each
from state.service.stores.registry import Stores
from state.service.stores.store import Store
from taskstate.protocol.errors import Forbidden, Unavailable, quoted
from taskstate.protocol.keys import SEPARATOR, Namespace, stored_key, stored_task_key

_TIME_ALLOWED = 4 * times.SECOND
"""No new page starts after this, so that a caller can show progress."""
_TASKS_IN_A_PAGE = 500
_TASKS_AT_ONCE = 16


class Position(Struct, frozen=True):
    """Where a removal goes on. It goes through the task records first, and then through each store's rows."""

    store: str = ""
    """The store's name, or empty while the removal is at the task records."""
    after: str = ""
    total: str = ""
    """In a dry run or a check, the sum of the digests so far."""
    notice: str = ""
    """In a check, the notice that the task's record was given."""


@dataclass
class Amount:
    entries: int = 0
    bytes: int = 0


@dataclass
class Counts:
    tasks: int = 0
    stores: dict[str, Amount] = field(default_factory=dict)


class Removal:
    """One request's share of a removal.

    `scope` is a task or a tenant, and `usable` names the caller's stores. `began` is the time of the removal's first
    step. What was made after it is spared, so that no step removes a later run under an id that is free again.
    With `if_version`, a task is removed only if a dry run would give that version.
    """

    def __init__(
        self,
        stores: Stores,
        scope: Namespace,
        actor: Actor,
        usable: Collection[str],
        *,
        began: int,
        dry_run: bool,
        if_version: str | None = None,
    ) -> None:
        assert scope.task_id is not None or scope.isolation is not None
        self._stores = stores
        self._scope = scope
        self._actor = actor
        self._usable = usable
        self._began = began
        self._dry_run = dry_run
        self._if_version = if_version
        self._prefix = scope.tenant_prefix if scope.task_id is None else scope.task_key + SEPARATOR
        """What the keys of all that is removed start with, those of a task's descendants included."""
        self._run = Run(stores.clock, _TIME_ALLOWED)
        self.counts = Counts()
        self.total = ""
        """The sum of the digests of what a dry run has counted. At its end, that is its version."""

    async def go_on(self, position: Position) -> Position | None:
        """Returns where the next call goes on, or None at the end."""
        self.total = position.total if self._dry_run else ""
        if self._if_version is not None and not self._dry_run and position == Position():
            position = await self._give_notice()
        if not self._dry_run:
            await self._refuse_if_out_of_reach()
            await self._refuse_if_out_of_configuration()
        if position.notice:
            if (further := await self._check(position)) is not None:
                return further
            position = Position()
        configs = {config.name: config for config in self._stores.configs if config.name in self._usable}
        sources = ["", *sorted(configs)]
        for source in sources:
            after: str | None = position.after if source == position.store else ""
            while after is not None and source >= position.store:
                after = await (self._rows(configs[source], after) if source else self._tasks(after))
                if after is not None and self._run.out_of_time:
                    return Position(source, after, self.total)
        return None

    async def _give_notice(self) -> Position:
        """Returns where the check begins, or where the removal does if the task has been closed for it already."""
        tasks = self._stores.tasks

        async def decide(task: TaskRecord | None) -> tuple[TaskRecord | None, str | None]:
            if conditional_removal.has_begun(task, self._began):
                return None, None
            require_removable(task)
            after = conditional_removal.with_notice(task, tasks.records.unique(8), self._stores.clock.now())
            return (None if after == task else after), after.removal_notice

        await tasks.settle(self._scope)
        if (notice := await tasks.change(self._scope, decide, repeatable=True)) is None:
            return Position()
        await self._stores.clock.sleep(conditional_removal.NOTICE_DELAY)
        return Position(notice=notice)

    async def _check(self, position: Position) -> Position | None:
        """Goes on with the check, and returns where the next call does. At its end, closes the task or refuses."""
        check = Removal(
            self._stores,
            self._scope,
            self._actor,
            self._usable,
            began=self._began,
            dry_run=True,
            if_version=self._if_version,
        )
        if (further := await check.go_on(replace(position, notice=""))) is not None:
            return replace(further, notice=position.notice)

        async def decide(task: TaskRecord | None) -> tuple[TaskRecord | None, None]:
            if conditional_removal.has_begun(task, self._began):
                return None, None
            version = conditional_removal.with_task(check.total, self._scope.task_key, task)
            if task is None or task.removal_notice != position.notice or version != self._if_version:
                raise conditional_removal.changed()
            return self._removed(task), None

        await self._stores.tasks.settle(self._scope)
        await self._stores.tasks.change(self._scope, decide, repeatable=True)
        return None

    async def _refuse_if_out_of_reach(self) -> None:
        """Refuses the removal if it would delete entries in a store that the caller may not use.

        A task's cleanup covers every store, so such a store cannot simply be skipped.
        """
        for config in self._stores.configs:
            if config.name not in self._usable:
                store = await self._stores.open(config)
                async for rows in batches(store.records.table, [self._prefix], "", listed_only=True):
                    if await _visible(store, rows):
                        raise Forbidden(
                            "Some of the entries are in a store that does not list this token's name. "
                            "Delete those with a token that it lists, and then ask again."
                        )

    async def _refuse_if_out_of_configuration(self) -> None:
        """Refuses to purge a tenant that has entries in a store that is no longer configured.

        A removed task's record stays until such a store is back. A tenant has no such record, so the next tenant under
        its isolation key would get the entries.
        """
        if self._scope.task_id is None and (name := await self._stores.unconfigured_store_with(self._prefix)):
            raise Forbidden(
                f"The tenant has entries in the store {quoted(name)}, which is out of the configuration. "
                "Put it back for the purge."
            )

    async def _tasks(self, after: str) -> str | None:
        """Removes a page of tasks. Returns the key to go on after, or None after the last page."""
        if self._scope.task_id is not None and not after:
            found = await self._stores.find_task(self._scope)
            if self._dry_run:
                require_removable(found)
            if self._dry_run and self._if_version is None:  # a check adds the task itself in the commit that closes it
                self.total = conditional_removal.with_task(self.total, self._scope.task_key, found)
            namespaces = [self._scope] if found else []
            # The task goes first, which ends all below it at once. Its own key sorts before theirs.
            last = self._scope.task_key if found and found.subtasks else None
        else:
            records = self._stores.tasks.records
            prefix = self._prefix if self._scope.task_id is not None else f"{self._prefix}task::"
            rows = await records.table.scan(prefix, after=after, limit=_TASKS_IN_A_PAGE)
            page = {found.row.key: task for found in rows if not (task := records.record(found)).gone}
            namespaces = [stored_task_key(key) for key in page]
            last = rows[-1].row.key if len(rows) == _TASKS_IN_A_PAGE else None
            for key, task in page.items() if self._dry_run else ():
                self.total = conditional_removal.with_subtask(self.total, key, task)
        if self._dry_run:
            self.counts.tasks += len(namespaces)
            return last
        finished = await self._remove_tasks(namespaces)
        self.counts.tasks += sum(finished.values())
        return last if all(finished.values()) else after

    async def _rows(self, config: StoreConfig, after: str) -> str | None:
        """Removes a page of the store's generic state, and of the kept entries of tasks that have been forgotten.

        Returns the key to go on after, or None after the last page.
        """
        store = await self._stores.open(config)
        rows = await store.records.table.scan(self._prefix, after=after, limit=PAGE_RECORDS, listed_only=self._dry_run)
        last = rows[-1].row.key if len(rows) == PAGE_RECORDS else None
        if self._dry_run:
            await self._count(store, rows)
            return last
        now = store.clock.now()

        def emptied(record: Record) -> Record:
            return record if has_newer_entry(record, self._began) else after_removal(record, EVERY_GENERATION, now)

        def without_earlier(record: Record) -> Record:
            return without_entry(record, now) if has_earlier_kept_entry(record, self._began) else record

        generic: list[Versioned] = []
        tasks: dict[Namespace, list[Versioned]] = {}
        for found in rows:
            namespace, record = stored_key(found.row.key).namespace, store.records.record(found)
            if namespace.task_id is None:
                generic.append(found)
            elif emptied(record) != record:
                tasks.setdefault(namespace, []).append(found)
        await self._clean(store, generic, emptied)
        finished = await (self._remove_tasks(tasks) if self._if_version is None else self._remove_counted(store, tasks))
        # A task that is spared for being newer may have reused the id of a forgotten one, whose kept entries must go.
        spared = [found for namespace in tasks.keys() - finished.keys() for found in tasks[namespace]]
        await self._clean(store, spared, without_earlier)
        return last if all(finished.values()) else after

    async def _remove_counted(self, store: Store, tasks: dict[Namespace, list[Versioned]]) -> dict[Namespace, bool]:
        """Does what `_remove_tasks` does row by row, since another close would take later writes too."""
        records = await each(tasks, self._stores.tasks.settle, _TASKS_AT_ONCE)
        older = [one for one, task in zip(tasks, records, strict=True) if not (task and is_newer(task, self._began))]
        change = partial(conditional_removal.without_counted, began=self._began, now=store.clock.now())
        await self._clean(store, [found for namespace in older for found in tasks[namespace]], change)
        return dict.fromkeys(older, True)

    async def _clean(self, store: Store, rows: list[Versioned], change: Callable[[Record], Record]) -> None:
        partitions: dict[str, list[Versioned]] = {}
        for found in rows:
            partitions.setdefault(found.row.partition, []).append(found)
        cleaned = await each(partitions.items(), lambda group: clean_rows(store, *group, change))
        self._add(store.config.name, StoreProgress(), StoreProgress().counting(*cleaned))
        if any(part.stuck for part in cleaned):
            raise _unfinished("Blob storage refused to delete a blob.")

    async def _count(self, store: Store, rows: list[Versioned]) -> None:
        amount = self._amount(store.config.name)
        for found in await _visible(store, rows):
            amount.entries += 1
            amount.bytes += found.entry.size if self._actor.may_read(found.entry) else 0
            self.total = conditional_removal.added(self.total, store.config.name, found.key.full, found.entry.etag)

    async def _remove_tasks(self, namespaces: Collection[Namespace]) -> dict[Namespace, bool]:
        """Removes the tasks, and returns for each that is not spared whether its first cleanup pass is over.

        If the caller goes away, the sweep finishes the removals.
        """
        closed = await each(namespaces, self._close, _TASKS_AT_ONCE)
        pairs = [(namespace, task) for namespace, task in zip(namespaces, closed, strict=True) if task is not None]
        if any(task.cleanup and not task.cleanup.stores for _, task in pairs):
            await self._stores.clock.sleep(FIRST_PASS_DELAY)
        finished = await each(pairs, lambda pair: self._first_pass(*pair), _TASKS_AT_ONCE)
        return {namespace: is_over for (namespace, _), is_over in zip(pairs, finished, strict=True)}

    async def _close(self, namespace: Namespace) -> TaskRecord | None:
        """Returns the task's record with its removal begun, or None if the task is spared."""
        tasks = self._stores.tasks

        async def decide(task: TaskRecord | None) -> tuple[TaskRecord | None, TaskRecord | None]:
            if task is not None and is_newer(task, self._began):
                return None, None
            if task is not None and task.removed and not task.gone:
                return None, task
            if self._if_version is not None and (task is None or task.gone):
                return None, None
            if namespace == self._scope:
                require_removable(task)
            after = self._removed(task)
            return after, after

        # Settle first, or a report that is waiting in the task's document would bring the task back.
        await tasks.settle(namespace)
        return await tasks.change(namespace, decide, repeatable=True)

    def _removed(self, task: TaskRecord | None) -> TaskRecord:
        # `is_newer` needs the close to be no earlier than `began`, which may be from another instance's clock.
        return removed(task, max(self._stores.clock.now(), self._began))

    async def _first_pass(self, namespace: Namespace, before: TaskRecord) -> bool:
        """Works on a removed task's first cleanup pass, and counts what it removed.

        Returns whether the pass is over.
        """
        await CleanupPass(self._stores, namespace, before, self._run).carry_on()
        after = await self._stores.tasks.records.get(namespace.root_key, namespace.task_key)
        if after is None or after.cleanup is None or after.generation != before.generation:
            return after is None or not after.removed or after.gone
        assert before.cleanup is not None
        for name in self._usable:
            was, now = (
                cleanup.stores.get(name.lower(), StoreProgress()) for cleanup in (before.cleanup, after.cleanup)
            )
            self._add(name, was, now)
        if error := next((progress.error for progress in after.cleanup.stores.values() if progress.error), None):
            raise _unfinished(error)
        return after.cleanup.finished_at is not None

    def _add(self, store: str, was: StoreProgress, now: StoreProgress) -> None:
        """Counts what went between two states of a cleanup. A size counts only if the caller could read its entry."""
        amount = self._amount(store)
        amount.entries += now.entries - was.entries
        if self._actor.reads_values:
            amount.bytes += now.size - was.size
            amount.bytes += now.sensitive_size - was.sensitive_size if self._actor.reads_sensitive else 0

    def _amount(self, store: str) -> Amount:
        return self.counts.stores.setdefault(store, Amount())


async def _visible(store: Store, rows: list[Versioned]) -> list[Found]:
    records = [(stored_key(found.row.key), store.records.record(found)) for found in rows]
    return list(filter(None, await reads.all_visible(store, records)))


def _unfinished(reason: str) -> Unavailable:
    return Unavailable(f"The removal has begun, and cannot finish yet: {reason}", retry_after=1)
