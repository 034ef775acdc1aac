"""Copies a hub, or one store, tenant or task, into an archive. It fails rather than leave anything out."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import astuple, replace

from taskstate import Entry, Store, Task, TaskInfo
from taskstate.archive import layout
from taskstate.archive.ledger import Ledger, temporary_ledger
from taskstate.archive.survey import Survey
from taskstate.archive.work import SMALL_FILE, ClientFor, Pipeline, Progress, Totals, about, pipelined, tenant_header
from taskstate.archive.writer import ArchiveWriter, FileWriter, writing
from taskstate.client.files.downloading import Writable
from taskstate.client.steps import stored as steps
from taskstate.protocol import limits, views
from taskstate.protocol.enums import Kind
from taskstate.protocol.errors import (
    BlobDamaged,
    BlobMissing,
    Forbidden,
    InvalidRequest,
    NotFound,
    PreconditionFailed,
    StateError,
    quoted,
)
from taskstate.protocol.keys import ANY_ISOLATION, NO_ISOLATION, as_typed, lineage, normal_task_id
from taskstate.protocol.limits import NEVER

W = TypeVar("W", bound=Writable)

_MOST_DOWNLOADS = 5
_VALUES_PER_REPORT = 100
_CLOCK_SKEW = timedelta(seconds=5)
"""How far apart the clocks of two of the server's instances may be."""


@dataclass(frozen=True)
class Selection:
    """What to export. A field that is None selects everything of its kind.

    The exception is a task with no isolation key, which means that task of the token's own tenant.
    """

    store: str | None = None
    isolation_key: str | None = None
    task_id: str | None = None


def export_archive(
    path: Path, client_for: ClientFor, stores: Sequence[str], selection: Selection, progress: Progress
) -> Totals:
    """Writes the archive. `stores` names every store that `client_for` can use."""
    reach = client_for(None).reach()
    if selection.store is None and len(stores) < reach.stores:
        raise Forbidden(
            f"The token may use {len(stores)} of the {reach.stores} stores, so the export would leave some out. "
            "Export one at a time, with --store."
        )
    if selection.isolation_key is None and selection.task_id is None and reach.misses_tenants:
        raise Forbidden(
            "The token does not reach every tenant, so the export would leave some out. Use one made with "
            f"--scopes '*' --isolation '*', or pick a tenant with --isolation; '{NO_ISOLATION}' picks none."
        )
    with writing(path) as archive, pipelined() as pipeline, temporary_ledger() as ledger:
        export = _Export(archive, pipeline, ledger, client_for, reach, selection, progress)
        export.copy(stores if selection.store is None else [selection.store])
        if not (export.done.tasks or export.done.entries):
            if selection.task_id is not None:
                raise NotFound(f"There is no task {quoted(selection.task_id)}.")
            if selection.isolation_key not in (None, NO_ISOLATION):
                raise NotFound(f"The tenant {quoted(selection.isolation_key)} has nothing to export.")
    return export.done


class _Export:
    def __init__(
        self,
        archive: ArchiveWriter,
        pipeline: Pipeline,
        ledger: Ledger,
        client_for: ClientFor,
        reach: views.Reach,
        selection: Selection,
        progress: Progress,
    ) -> None:
        self._archive = archive
        self._pipeline = pipeline
        self._ledger = ledger
        self._client_for = client_for
        self._reach = reach
        self._selection = selection
        self._progress = progress
        named = selection.isolation_key is not None or selection.task_id is not None
        self._every_tenant = reach.isolation_key == ANY_ISOLATION and not named
        self._header = None if self._every_tenant else tenant_header(selection.isolation_key, reach)
        self._spellings: dict[str, str] = {}
        self._survey = Survey()
        self.done = Totals()

    def copy(self, stores: Sequence[str]) -> None:
        if self._every_tenant:
            tenants = self._client_for(None).tenants()
            self._spellings = {t.isolation_key: as_typed(t.isolation_key, [t.spelling]) for t in tenants}
        self._copy_stores(stores)
        self._pipeline.drain()
        # After the entries, so that each of their tasks is there, with its latest deadline.
        if self._selection.task_id is not None:
            # A sub-task cannot be restored without the tasks above it, though it can without their state.
            *ancestors, _ = lineage(normal_task_id(self._selection.task_id))
            for task_id in ancestors:
                self._copy_task(task_id, self._header, with_subtasks=False)
            self._copy_task(self._selection.task_id, self._header)
        elif self._selection.store is None:
            for task in self._client_for(None).tasks(isolation_key=self._header, all_tenants=self._every_tenant):
                self._add_task(task)
        else:
            for isolation_key, task_id in self._ledger.root_tasks():
                self._copy_task(task_id, self._header_for(isolation_key))
        self._pipeline.drain()
        self._copy_subtasks()
        self._void_lost_entries()

    def _void_lost_entries(self) -> None:
        """Voids the entries that a task no longer has, if it was removed or restarted after they were read.

        An import would otherwise bring a removed task back with them, or give them to the task's next run.
        """
        for isolation_key, task_id, store in self._ledger.doubted():
            self._recheck(store, self._header_for(isolation_key), task_id)
        self._pipeline.drain()
        for isolation_key, task_id, created, line in self._ledger.tasks_with_losses():
            task = self._find_task(task_id, self._header_for(isolation_key))
            if task is None or task.created.isoformat() != created:  # it was removed after its own line was written
                self._ledger.note_removed(isolation_key, task_id)
                self._archive.void_task(line)
                self.done.tasks -= 1
        for line, size in self._ledger.lost():
            self._archive.void(line)
            self.done.entries -= 1
            self.done.bytes -= size

    def _recheck(self, store: str, header: str | None, task_id: str) -> None:
        task = self._client_for(store).store(store, isolation_key=header).task(task_id)
        self._pipeline.add_listing(task.list(consistency="strong"), self._ledger.note_found)

    def _header_for(self, isolation_key: str | None) -> str | None:
        return tenant_header(self._as_typed(isolation_key), self._reach)

    def _copy_stores(self, names: Sequence[str]) -> None:
        if self._selection.task_id is not None:
            for name in names:
                self._copy_entries(name, self._header)
            return
        stores = {name: self._client_for(name).store(name, isolation_key=self._header) for name in names}
        with closing(self._survey.places(stores)) as places:
            for name, isolation_key in places:
                self._copy_entries(name, self._header_for(isolation_key))

    def _as_typed(self, isolation_key: str | None) -> str | None:
        if isolation_key is None:
            return None
        if self._every_tenant:
            if isolation_key not in self._spellings:  # it has come since the export began
                self._spellings[isolation_key] = self._look_up_spelling(isolation_key)
            return self._spellings[isolation_key]
        return self._selection.isolation_key or self._reach.as_typed

    def _look_up_spelling(self, isolation_key: str) -> str:
        try:
            return as_typed(isolation_key, [self._client_for(None).get_tenant(isolation_key).spelling])
        except NotFound:
            return isolation_key

    def _copy_entries(self, name: str, header: str | None) -> None:
        store, task_id = self._client_for(name).store(name, isolation_key=header), self._selection.task_id
        source = store if task_id is None else store.task(task_id)
        for entry in source.list(kind=Kind.ALL, values=True, consistency="strong"):
            if _require_whole(entry).has_blob:
                self._copy_file(store if entry.task_id is None else store.task(entry.task_id), entry)
            else:
                self._add_entry(entry, None)

    def _copy_file(self, namespace: Store | Task, entry: Entry) -> None:
        if (entry.size or 0) <= SMALL_FILE:
            self._pipeline.add(partial(_download, namespace, entry, io.BytesIO), self._add_small, entry.size or 0)
        elif found := _download(namespace, entry, self._archive.begin_file, self._report):
            self._add_entry(*found)

    def _add_small(self, found: tuple[Entry, io.BytesIO | None] | None) -> None:
        if found is not None:
            entry, buffer = found
            file = None
            if buffer is not None:
                file = self._archive.begin_file()
                file.write(buffer.getvalue())
            self._add_entry(entry, file)

    def _add_entry(self, entry: Entry, file: FileWriter | None) -> None:
        line = self._archive.add_entry(
            layout.ArchivedEntry(
                store=entry.state_store_name,
                isolation_key=self._as_typed(entry.isolation_key),
                task_id=entry.task_id,
                id=as_typed(entry.state_id, entry.segments),
                ttl=entry.ttl,
                ttl_is_task_default=entry.ttl_is_task_default,
                expires_at=None if entry.ttl == NEVER else entry.ttl_expires_at or entry.expires_at,
                tags=steps.tags_for_a_copy(entry),
                sensitive=entry.sensitive,
                keep_after_task=entry.keep_after_task,
                json=None if file else bytes(entry.json).decode(),
                file=file.written(entry.content_type) if file else None,
            )
        )
        self._ledger.note_written(entry, line)
        self.done.entries += 1
        self.done.bytes += entry.size or 0
        if file is not None or line.number % _VALUES_PER_REPORT == 0:
            self._report()

    def _copy_task(self, task_id: str, header: str | None, *, with_subtasks: bool = True) -> None:
        def add(task: TaskInfo | None) -> None:
            if task is not None:
                (self._add_with_subtasks if with_subtasks else self._add_task)(task)

        self._pipeline.add(partial(self._find_task, task_id, header), add)

    def _add_with_subtasks(self, task: TaskInfo) -> None:
        """Adds the task now, and leaves its sub-tasks for `_copy_subtasks`."""
        self._add_task(task)
        if any(astuple(task.subtasks)):
            self._ledger.note_parent(task)

    def _copy_subtasks(self) -> None:
        """Goes down all the trees a level at a time, so that the parents of a level are listed together."""

        def add(subtasks: Iterable[TaskInfo]) -> None:
            for subtask in subtasks:
                self._add_with_subtasks(subtask)

        for level in range(limits.SUBTASK_LEVELS + 1):
            for isolation_key, task_id in self._ledger.parents(level):
                store = self._client_for(None).store(isolation_key=self._header_for(isolation_key))
                self._pipeline.add_listing(store.task(task_id).subtasks(), add)
            self._pipeline.drain()

    def _find_task(self, task_id: str, header: str | None) -> TaskInfo | None:
        try:
            return self._client_for(None).get_task(task_id, isolation_key=header)
        except NotFound:  # it was removed, or forgotten so that only its kept entries are left
            return None

    def _add_task(self, task: TaskInfo) -> None:
        snapshot = msgspec.convert(dict(task) | {"deadline": task.cleanup.deadline}, views.TaskSnapshot)
        task_id = as_typed(task.task_id, [task.spelling])
        line = self._archive.add_task(
            layout.ArchivedTask(isolation_key=self._as_typed(task.isolation_key), task_id=task_id, task=snapshot)
        )
        # A removal and a restart both set `modified`, as any report does.
        if self._reach.now is not None and task.modified < self._reach.now - _CLOCK_SKEW:
            self._ledger.note_unchanged(task)
        else:
            self._ledger.note_changed(task, line)
        self.done.tasks += 1

    def _report(self, received: int = 0, _: int | None = None) -> None:
        done = replace(self.done, bytes=self.done.bytes + received)
        self._progress("Exporting", done, self._survey.expected)


def _download(
    namespace: Store | Task,
    entry: Entry,
    open_target: Callable[[], W],
    progress: Callable[[int, int | None], object] | None = None,
) -> tuple[Entry, W | None] | None:
    """The entry as it is now, with its bytes if it is still a file. None if it has gone since it was listed."""
    for tries_left in reversed(range(_MOST_DOWNLOADS)):
        target = open_target()
        try:
            return namespace.download(entry.state_id, target, progress=progress), target
        except (NotFound, PreconditionFailed, InvalidRequest) as error:
            now = namespace.find(entry.state_id, consistency="strong")
            if now is None:
                return None
            if now.etag == entry.etag or not tries_left:
                raise _about(error, entry) from None
            entry = _require_whole(now)
            if not entry.has_blob:
                break
        except StateError as error:
            raise _about(error, entry) from None
    return entry, None


def _require_whole(entry: Entry) -> Entry:
    if entry.redacted:
        raise _about(Forbidden("It is sensitive, so exporting it needs the scope sensitive:read."), entry)
    if entry.blob_damaged:
        detail = "Its blob is damaged. Restore it, delete the entry, or take the file as it is with `taskstate accept`."
        raise _about(BlobDamaged(detail), entry)
    if entry.blob_missing or not (entry.has_blob or entry.json):
        raise _about(BlobMissing("Its blob is missing. Restore it, or delete the entry."), entry)
    return entry


def _about(error: StateError, entry: Entry) -> StateError:
    return about(error, entry.state_store_name, entry.isolation_key, entry.task_id, entry.state_id)
