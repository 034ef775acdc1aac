"""Loads an archive. Every write is conditional or repeatable, so an import that was interrupted can be run again."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from taskstate import Result, StateClient, Store, Task
from taskstate.archive import layout
from taskstate.archive.reader import ArchiveReader, FileReader, reading
from taskstate.archive.work import SMALL_FILE, ClientFor, Pipeline, Progress, Totals, about, pipelined, tenant_header
from taskstate.client.arguments import given
from taskstate.client.files.many import inline_file
from taskstate.protocol import limits, views
from taskstate.protocol.enums import Permission
from taskstate.protocol.errors import (
    Forbidden,
    IsolationKeyConflict,
    PreconditionFailed,
    StateError,
    StoreNotFound,
    TaskClosed,
    TooLarge,
    quoted,
)
from taskstate.protocol.keys import ANY_ISOLATION, lineage, normal_segment, task_namespace

_LONGEST_IMPORT = timedelta(days=1)
"""An import is taken to end within this time, so it need not remember the tasks' later deadlines."""


class Imported(Totals):
    """The result of an import. It names tasks by their full keys."""

    existing_tasks: list[str] = []
    existing_entries: int = 0
    expired_entries: int = 0
    refused: dict[str, int] = {}
    """How many entries each task refused, because it was here already and is past its deadline."""


def import_archive(
    path: Path,
    client_for: ClientFor,
    stores: list[str],
    *,
    overwrite: bool,
    progress: Progress,
) -> Imported:
    """Checks the whole archive, and then writes it. `stores` names every store that `client_for` can use."""
    with reading(path) as archive, pipelined() as pipeline:
        reach = client_for(None).reach()
        expected = _check(archive, client_for(None), stores, reach, progress)
        job = _Import(pipeline, client_for, reach, overwrite, lambda done: progress("Importing", done, expected))
        # Tasks go first, because a task's first entry would create it, without its deadline. Parents go before their
        # sub-tasks.
        for level in sorted({_level(task) for task in archive.tasks()}):
            for task in archive.tasks():
                if _level(task) == level:
                    job.add_task(task)
            pipeline.drain()
        for entry, file in archive.entries():
            job.add_entry(entry, file)
        job.send_batch()
    return job.result


def _check(
    archive: ArchiveReader, client: StateClient, stores: list[str], reach: views.Reach, progress: Progress
) -> Totals:
    """Reads every byte, and refuses an archive that is damaged, or of which the token could load only a part."""
    totals, read, to_read = Totals(), Totals(), Totals(bytes=archive.file_bytes)
    tenants: set[str | None] = set()
    usable = {store.lower() for store in stores}
    for task in archive.tasks():
        totals.tasks += 1
        tenants.add(task.isolation_key)
    for entry, file in archive.entries():
        if entry.store.lower() not in usable:
            raise StoreNotFound(
                f"The archive has the store {quoted(entry.store)}, which this token does not find here."
            )
        if file is None and entry.size > limits.VALUE_BYTES:
            detail = f"Its value has {entry.size:,} bytes, and a value is at most {limits.VALUE_BYTES:,}."
            raise about(TooLarge(detail), *_owner(entry), entry.id)
        totals.entries += 1
        totals.bytes += entry.size
        tenants.add(entry.isolation_key)
        for piece in file.pieces() if file else ():
            read.bytes += len(piece)
            progress("Checking", read, to_read)
    if totals.entries and {Permission.ALL, Permission.WRITE}.isdisjoint(client.token_info().scopes):
        raise Forbidden(f"The token lacks the scope {Permission.WRITE}.")
    for tenant in tenants if reach.isolation_key != ANY_ISOLATION else ():
        if (tenant and normal_segment(tenant, "isolation key")) != reach.isolation_key:
            whose = "state of no tenant" if tenant is None else f"the tenant {quoted(tenant)}"
            raise Forbidden(f"The archive has {whose}, which this token does not reach.")
    for tenant in filter(None, tenants):
        _require_spelling(client, tenant)
    return totals


def _require_spelling(client: StateClient, tenant: str) -> None:
    try:
        client.reach(isolation_key=tenant)
    except IsolationKeyConflict:
        raise IsolationKeyConflict(
            f"The archive's tenant {quoted(tenant)} differs only in letter case from one that is here. "
            "If they are the same, free its key with `taskstate tenants --release`. If not, one has to go."
        ) from None


@dataclass
class _Batch:
    """Values and small files of one namespace, and their items for a bulk save."""

    entries: list[layout.ArchivedEntry] = field(default_factory=list)
    items: list[dict[str, Any]] = field(default_factory=list)
    bytes: int = 0
    files: int = 0

    @property
    def is_full(self) -> bool:
        return len(self.items) == limits.BULK_ITEMS or self.files == limits.BULK_FILES or self.bytes >= SMALL_FILE


class _Import:
    def __init__(
        self,
        pipeline: Pipeline,
        client_for: ClientFor,
        reach: views.Reach,
        overwrite: bool,
        progress: Callable[[Totals], object],
    ) -> None:
        self._pipeline = pipeline
        self._client_for = client_for
        self._reach = reach
        self._overwrite = overwrite
        self._progress = progress
        self._batch = _Batch()
        self._near_deadlines: dict[str, datetime] = {}
        self._handled = Totals()
        self.result = Imported()

    def add_task(self, task: layout.ArchivedTask) -> None:
        def count(created: bool) -> None:
            self._handled.tasks += 1
            self._progress(self._handled)
            self.result.tasks += created
            if not created:
                self.result.existing_tasks.append(_task_key(task.isolation_key, task.task_id))

        if (deadline := task.task.deadline) and deadline < datetime.now(UTC) + _LONGEST_IMPORT:
            self._near_deadlines[_task_key(task.isolation_key, task.task_id)] = deadline
        header = tenant_header(task.isolation_key, self._reach)
        self._pipeline.add(
            partial(self._client_for(None).restore_task, task.task_id, task.task, isolation_key=header), count
        )

    def add_entry(self, entry: layout.ArchivedEntry, file: FileReader | None) -> None:
        if self._has_expired(entry):
            self.result.expired_entries += 1
            self._count_handled(entry)
        elif file is None:
            self._add_to_batch(entry, {"value": Raw((entry.json or "").encode())})
        elif entry.file is not None and entry.size <= limits.BULK_FILE_BYTES:
            self._add_to_batch(entry, {"file": inline_file(file.read(entry.size), entry.file.content_type)})
        elif entry.size <= SMALL_FILE:
            upload = partial(self._upload, self._namespace(entry), entry, file.read(entry.size))
            self._pipeline.add(upload, partial(self._count, entry), entry.size)
        else:
            self._count(entry, self._upload(self._namespace(entry), entry, file))

    def send_batch(self) -> None:
        batch, self._batch = self._batch, _Batch()

        def count(results: list[Result]) -> None:
            for entry, result in zip(batch.entries, results, strict=True):
                self._count(entry, result.error)

        if batch.entries:
            save = partial(self._namespace(batch.entries[0]).restore_values, batch.items)
            self._pipeline.add(save, count, batch.bytes)

    def _has_expired(self, entry: layout.ArchivedEntry) -> bool:
        """Whether the entry is over. The archive's deadline decides, even where the task exists here and is open."""
        if _has_passed(entry.expires_at):
            return True
        if entry.task_id is None or entry.keep_after_task or not self._near_deadlines:
            return False
        keys = (_task_key(entry.isolation_key, task_id) for task_id in lineage(entry.task_id))
        return any(_has_passed(self._near_deadlines.get(key)) for key in keys)

    def _add_to_batch(self, entry: layout.ArchivedEntry, content: dict[str, Any]) -> None:
        if self._batch.entries and _owner(self._batch.entries[0]) != _owner(entry):
            self.send_batch()
        batch = self._batch
        batch.entries.append(entry)
        batch.items.append({"id": entry.id, **content, **self._fields(entry)})
        batch.bytes += entry.size
        batch.files += entry.file is not None
        if batch.is_full:
            self.send_batch()

    def _upload(
        self, namespace: Store | Task, entry: layout.ArchivedEntry, source: bytes | FileReader
    ) -> StateError | None:
        def report(sent: int, _: int | None) -> None:
            self._progress(replace(self._handled, bytes=self._handled.bytes + sent))

        assert entry.file is not None
        progress = report if isinstance(source, FileReader) else None
        try:
            namespace.restore_file(entry.id, source, entry.file.content_type, self._fields(entry), progress=progress)
        except StateError as error:
            return error
        return None

    def _fields(self, entry: layout.ArchivedEntry) -> dict[str, Any]:
        """Every option is stated, so that neither the store's defaults nor a replaced entry's flags apply."""
        return given(
            ttl=entry.ttl,
            ttlIsTaskDefault=entry.ttl_is_task_default or None,
            expiresAt=entry.expires_at and entry.expires_at.isoformat(),
            tags=entry.tags,
            sensitive=entry.sensitive,
            keepAfterTask=entry.keep_after_task,
            concurrency="lastWrite" if self._overwrite else "firstWrite",
        )

    def _namespace(self, entry: layout.ArchivedEntry) -> Store | Task:
        header = tenant_header(entry.isolation_key, self._reach)
        store = self._client_for(entry.store).store(entry.store, isolation_key=header)
        return store if entry.task_id is None else store.task(entry.task_id)

    def _count(self, entry: layout.ArchivedEntry, error: StateError | None) -> None:
        result = self.result
        if error is None:
            result.entries += 1
            result.bytes += entry.size
        elif isinstance(error, PreconditionFailed):
            result.existing_entries += 1
        elif isinstance(error, TaskClosed) and self._has_expired(entry):
            result.expired_entries += 1
        elif isinstance(error, TaskClosed) and entry.task_id is not None:
            task = _task_key(entry.isolation_key, entry.task_id)
            result.refused[task] = result.refused.get(task, 0) + 1
        else:
            raise about(error, *_owner(entry), entry.id)
        self._count_handled(entry)

    def _count_handled(self, entry: layout.ArchivedEntry) -> None:
        self._handled.entries += 1
        self._handled.bytes += entry.size
        self._progress(self._handled)


def _level(task: layout.ArchivedTask) -> int:
    return len(lineage(task.task_id))


def _owner(entry: layout.ArchivedEntry) -> tuple[str, str | None, str | None]:
    return entry.store, entry.isolation_key, entry.task_id


def _task_key(isolation_key: str | None, task_id: str) -> str:
    return task_namespace(isolation_key and normal_segment(isolation_key, "isolation key"), task_id).task_key


def _has_passed(moment: datetime | None) -> bool:
    return moment is not None and moment <= datetime.now(UTC)
