"""Tables and task documents in SQLite."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Any

from state.adapters.embedded.sqlite_database import Database, no_room
from state.config import containers
from state.ports import Conflict, Document, Row, Versioned, Write
from taskstate.protocol import limits
from taskstate.protocol.errors import StorageFull

_COLUMNS = "key, partition, body, stamp, listed, due_at, disposable, failures, revision"
_ROW_BYTES = 1000
"""A generous guess at what a row takes beside its body and value."""
_SLACK_BYTES = 32
"""Housekeeping may lengthen a record by this much."""
_ABOVE_ALL = b"\xff"
"""No UTF-8 has this byte, so it sorts after every text, U+10FFFF included."""


class SqliteTable:
    def __init__(self, database: Database, container: str) -> None:
        self.shared = database.shared
        self._database = database
        self._container = container  # checked by the configuration: letters, digits and hyphens
        self._name = name = f'"rows:{container}"'
        self._select = f"SELECT {_COLUMNS}, value FROM {name}"
        self._read_one = f"{self._select} WHERE key = ? AND partition = ?"
        self._insert = f"INSERT OR IGNORE INTO {name} ({_COLUMNS}, value) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        self._update = (
            f"UPDATE {name} SET body = ?, stamp = ?, listed = ?, due_at = ?, disposable = ?, failures = ?, "
            "revision = ?, value = ? WHERE key = ? AND partition = ? AND revision = ?"
        )
        self._delete = f"DELETE FROM {name} WHERE key = ? AND partition = ? AND revision = ifnull(?, revision)"

    async def open(self) -> None:
        await self._database.define(
            # The value comes last, so that a scan without values never reads its overflow pages.
            f"CREATE TABLE IF NOT EXISTS {self._name} (key TEXT NOT NULL UNIQUE, partition TEXT NOT NULL, "
            "body BLOB NOT NULL, stamp TEXT NOT NULL, listed INTEGER NOT NULL, due_at INTEGER, "
            "disposable INTEGER NOT NULL, failures INTEGER NOT NULL, revision TEXT NOT NULL, value BLOB)",
            f'CREATE INDEX IF NOT EXISTS "due:{self._container}" ON {self._name} (due_at) WHERE due_at IS NOT NULL',
        )
        # A file of an earlier format lacks these. If its disk is full, it must still open, so that room can be made.
        with suppress(StorageFull):
            await self._database.define(
                f'CREATE INDEX IF NOT EXISTS "listed:{self._container}" ON {self._name} (key) WHERE listed',
                f'CREATE INDEX IF NOT EXISTS "due-in-partition:{self._container}" ON {self._name} (partition, due_at) '
                "WHERE due_at IS NOT NULL",
            )

    async def exists(self) -> bool:
        return await self._database.has_table(self._name.strip('"'))

    async def read(self, partition: str, keys: Sequence[str], *, eventual: bool = False) -> dict[str, Versioned]:
        found = {}
        for key in keys:
            for columns in self._database.query(self._read_one, (key, partition)):
                found[key] = _versioned(columns)
        return found

    async def scan(
        self,
        prefix: str,
        *,
        after: str = "",
        before: str | None = None,
        reverse: bool = False,
        limit: int,
        partition: str | None = None,
        listed_only: bool = False,
        values: bool = False,
        eventual: bool = False,
    ) -> list[Versioned]:
        high = prefix.encode() + _ABOVE_ALL
        if before is not None:
            high = min(high, before.encode())
        # SQLite uses a partial index only if the statement's own text has that index's condition.
        rows = self._database.query(
            f"SELECT {_COLUMNS}, {'value' if values else 'NULL'} FROM {self._name} "
            "WHERE key >= ? AND key < CAST(? AS TEXT) AND key != ? "
            f"{'AND listed ' if listed_only else ''}AND partition = ifnull(?, partition) "
            f"ORDER BY key {'DESC' if reverse else 'ASC'} LIMIT ?",
            (max(prefix, after), high, after, partition, limit),
        )
        return [_versioned(columns) for columns in rows]

    async def due(self, now: int, *, limit: int, partition: str | None = None) -> list[Versioned]:
        in_partition, parameters = ("", ()) if partition is None else ("AND partition = ? ", (partition,))
        rows = self._database.query(
            f"{self._select} WHERE due_at <= ? {in_partition}ORDER BY due_at LIMIT ?", (now, *parameters, limit)
        )
        return [_versioned(columns) for columns in rows]

    async def others_version(self) -> int:
        return await self._database.others_version()

    def require_room(self) -> None:
        if self._database.room < 2 * limits.INLINE_VALUE_BYTES:
            raise no_room()

    async def commit(self, partition: str, writes: Sequence[Write]) -> list[str | None]:
        def all_or_none(connection: sqlite3.Connection) -> list[str | None]:
            self._take_room(connection, writes)
            if len(writes) == 1:
                return [self._apply(connection, partition, writes[0])]
            connection.execute("SAVEPOINT batch")
            try:
                revisions = [self._apply(connection, partition, write) for write in writes]
            except Conflict:
                connection.execute("ROLLBACK TO batch")
                connection.execute("RELEASE batch")
                raise
            connection.execute("RELEASE batch")
            return revisions

        return await self._database.write(all_or_none)

    def _take_room(self, connection: sqlite3.Connection, writes: Sequence[Write]) -> None:
        database, size = self._database, 0
        for write in writes:
            if (row := write.row) is not None:
                size += _ROW_BYTES + len(row.body) + len(row.value or b"")
        if size <= database.room:
            database.room -= size
        elif self._container in (containers.CONTROL, containers.OUTBOX):
            # Completing a task is what frees a disk, but new tasks must not use up the reserve.
            if all(write.revision is None for write in writes) and database.reserve_half_spent:
                self._stored_size(connection, writes[0])  # the writer may only have guessed that its task is new
                raise no_room()
        elif any(self._adds_data(connection, write) for write in writes):
            raise no_room()

    def _adds_data(self, connection: sqlite3.Connection, write: Write) -> bool:
        """Whether it makes or grows an entry, or names a new blob. What only waits for its removal does not count."""
        row = write.row
        if row is None or (row.disposable and not row.listed):
            return False
        return len(row.body) + len(row.value or b"") > self._stored_size(connection, write) + _SLACK_BYTES

    def _stored_size(self, connection: sqlite3.Connection, write: Write) -> int:
        """Returns the size of the row that the write would replace. Raises `Conflict` if it expects another."""
        select = f"SELECT length(body) + ifnull(length(value), 0), revision FROM {self._name} WHERE key = ?"
        size, revision = connection.execute(select, (write.key,)).fetchone() or (0, None)
        if revision != write.revision:
            raise Conflict
        return int(size)

    def _apply(self, connection: sqlite3.Connection, partition: str, write: Write) -> str | None:
        row, revision = write.row, None
        if row is None:
            cursor = connection.execute(self._delete, (write.key, partition, write.revision))
        else:
            revision = self._database.new_revision()
            columns = (row.body, row.stamp, row.listed, row.due_at, row.disposable, row.failures, revision, row.value)
            if write.revision is None:
                cursor = connection.execute(self._insert, (row.key, partition, *columns))
            else:
                cursor = connection.execute(self._update, (*columns, row.key, partition, write.revision))
        if cursor.rowcount != 1:
            raise Conflict
        return revision


class SqliteDocuments:
    def __init__(self, database: Database, container: str) -> None:
        self._database = database
        self._container = container
        self._name = f'"documents:{container}"'

    async def open(self) -> None:
        await self._database.define(
            # A write replaces the row, so its position, which is never used twice, is its revision too.
            f"CREATE TABLE IF NOT EXISTS {self._name} (position INTEGER PRIMARY KEY AUTOINCREMENT, "
            "id TEXT NOT NULL UNIQUE, fields TEXT NOT NULL, seen INTEGER NOT NULL)",
            f'CREATE INDEX IF NOT EXISTS "unseen:{self._container}" ON {self._name} (position) WHERE NOT seen',
        )

    async def read(self, document_id: str) -> Document | None:
        rows = self._database.query(f"SELECT id, fields, position FROM {self._name} WHERE id = ?", (document_id,))
        return _document(*rows[0]) if rows else None

    async def write(self, document: Document) -> None:
        columns = (document.id, json.dumps(document.fields), "seen" in document.fields)

        def replace(connection: sqlite3.Connection) -> None:
            if document.revision is not None:
                self._delete(connection, document)
            insert = f"INSERT OR IGNORE INTO {self._name} (id, fields, seen) VALUES (?, ?, ?)"
            if connection.execute(insert, columns).rowcount != 1:
                raise Conflict

        await self._database.write(replace)

    async def remove(self, document: Document) -> None:
        await self._database.write(lambda connection: self._delete(connection, document))

    async def unseen_or_recent(self, since: int) -> AsyncIterator[tuple[Document, int]]:
        select = f"SELECT id, fields, position FROM {self._name} WHERE position >= ?"
        for condition, start in ((f"AND NOT seen AND position < {since:d}", 0), ("", since)):
            while rows := self._database.query(f"{select} {condition} ORDER BY position LIMIT 100", (start,)):
                for document_id, fields, position in rows:
                    start = position + 1
                    yield _document(document_id, fields, position), start

    def _delete(self, connection: sqlite3.Connection, document: Document) -> None:
        delete = f"DELETE FROM {self._name} WHERE id = ? AND position = ?"
        if connection.execute(delete, (document.id, document.revision)).rowcount != 1:
            raise Conflict


def _document(document_id: str, fields: str, position: int) -> Document:
    return Document(document_id, json.loads(fields), str(position))


def _versioned(columns: tuple[Any, ...]) -> Versioned:
    key, partition, body, stamp, listed, due_at, disposable, failures, revision, value = columns
    return Versioned(
        Row(key, partition, body, value, stamp, bool(listed), due_at, bool(disposable), failures), revision
    )
