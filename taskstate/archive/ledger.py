"""An export's list of the task entries that it has written, by which it finds those that their task has since lost.

It also holds the tasks whose sub-tasks are still to be listed. It is a temporary database, so that memory stays flat.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from taskstate import Entry, TaskInfo
from taskstate.archive.writer import Line
from taskstate.protocol.keys import lineage

_SCHEMA = """
CREATE TABLE written (tenant, task, store, id, created, part, line, size, PRIMARY KEY (tenant, task, store, id));
CREATE TABLE unchanged (tenant, task, PRIMARY KEY (tenant, task));
CREATE TABLE changed (tenant, task, created, part, line, PRIMARY KEY (tenant, task));
CREATE TABLE parents (level, tenant, task, PRIMARY KEY (level, tenant, task));
CREATE TABLE found (written INTEGER PRIMARY KEY);
CREATE VIEW doubted AS
    SELECT rowid AS row, * FROM written
    WHERE NOT EXISTS (SELECT 1 FROM unchanged WHERE tenant = written.tenant AND task = written.task);
"""


@contextmanager
def temporary_ledger() -> Iterator[Ledger]:
    with closing(sqlite3.connect("")) as database:
        database.executescript(_SCHEMA)
        yield Ledger(database)


class Ledger:
    """Its isolation keys and ids are in their stored form. In the database, an empty tenant stands for none."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def note_written(self, entry: Entry, line: Line) -> None:
        if entry.task_id is not None:
            values = (*_identity(entry), *line, entry.size or 0)
            self._database.execute("INSERT INTO written VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)

    def note_unchanged(self, task: TaskInfo) -> None:
        """Notes that the task has not been removed or restarted since the export began."""
        self._database.execute(
            "INSERT OR IGNORE INTO unchanged VALUES (?, ?)", (task.isolation_key or "", task.task_id)
        )

    def note_changed(self, task: TaskInfo, line: Line) -> None:
        """Notes where a task is in the archive, for one that may have changed since the export began."""
        values = (task.isolation_key or "", task.task_id, task.created.isoformat(), *line)
        self._database.execute("INSERT OR IGNORE INTO changed VALUES (?, ?, ?, ?, ?)", values)

    def note_parent(self, task: TaskInfo) -> None:
        values = (len(lineage(task.task_id)) - 1, task.isolation_key or "", task.task_id)
        self._database.execute("INSERT OR IGNORE INTO parents VALUES (?, ?, ?)", values)

    def parents(self, level: int) -> Iterator[tuple[str | None, str]]:
        """Yields the isolation key and the id of each noted parent that has this many tasks above it."""
        yield from self._database.execute("SELECT nullif(tenant, ''), task FROM parents WHERE level = ?", (level,))

    def note_removed(self, isolation_key: str | None, task_id: str) -> None:
        """Makes all the task's entries lost, also those that were found again before its removal."""
        query = "DELETE FROM found WHERE written IN (SELECT rowid FROM written WHERE tenant = ? AND task = ?)"
        self._database.execute(query, (isolation_key or "", task_id))

    def tasks_with_losses(self) -> list[tuple[str | None, str, str, Line]]:
        """The isolation key, the id, the time of creation and the line of each archived task that has lost an entry."""
        rows = self._database.execute(
            "SELECT nullif(tenant, ''), task, created, part, line FROM changed "
            "WHERE (tenant, task) IN (SELECT tenant, task FROM doubted WHERE row NOT IN found)"
        )
        return [(tenant, task, created, Line(part, line)) for tenant, task, created, part, line in rows]

    def note_found(self, entries: Iterable[Entry]) -> None:
        """Notes entries that exist now. One that was created again under the same id is another entry."""
        self._database.executemany(
            "INSERT OR IGNORE INTO found SELECT rowid FROM written "
            "WHERE tenant = ? AND task = ? AND store = ? AND id = ? AND created = ?",
            map(_identity, entries),
        )

    def root_tasks(self) -> Iterator[tuple[str | None, str]]:
        """Yields the isolation key and the id of each task that is no sub-task, and has entries in or below it."""
        root = "substr(task, 1, instr(task || '::', '::') - 1)"
        yield from self._database.execute(f"SELECT DISTINCT nullif(tenant, ''), {root} FROM written")

    def doubted(self) -> Iterator[tuple[str | None, str, str]]:
        """Yields the isolation key, the task and the store wherever a task that may have changed has entries."""
        yield from self._database.execute("SELECT DISTINCT nullif(tenant, ''), task, store FROM doubted")

    def lost(self) -> Iterator[tuple[Line, int]]:
        """Yields the line and the size of each entry of such a task that was not found again."""
        query = "SELECT part, line, size FROM doubted WHERE row NOT IN found ORDER BY row"
        for part, line, size in self._database.execute(query):
            yield Line(part, line), size


def _identity(entry: Entry) -> tuple[str | None, ...]:
    return entry.isolation_key or "", entry.task_id, entry.state_store_name, entry.state_id, entry.created.isoformat()
