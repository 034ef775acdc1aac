"""One SQLite file, with writes committed in groups so that many callers share one sync.

Statements take microseconds and run on the event loop: a hop to a thread would cost more than they do. Only the
commit, which waits for the disk, runs on a thread. Readers have their own connection, and see nothing unsynced.

Writes that add data stop while the disk still has room for the log. Others go on, and spend the reserve if they must.
Under a limit on file size, the last part of the file is kept for them in the same way.
"""

from __future__ import annotations

import asyncio
import itertools
import os
import secrets
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from state.adapters.embedded.reserve import DEFAULT_BYTES, Reserve, largest_file
from state.adapters.embedded.worker_thread import WorkerThread
from state.adapters.embedded.write_lock import WriteLock
from state.ports import FORMAT, Conflict, Uncertain
from taskstate.protocol import limits
from taskstate.protocol.errors import Misconfigured, StateError, StorageFull, Unavailable, detached

T = TypeVar("T")
Step = Callable[[sqlite3.Connection], Any]

_BUSY_SECONDS = 10
_MOST_GROWTH_ROUNDS = 8
_PAGE_BYTES = 4096
_PLENTY_BYTES = 256 * limits.MIB
"""With more room than this, the disk is measured once a second and not before every commit."""


class Database:
    def __init__(self, path: Path, reserve: Reserve, before_creating: Callable[[], None], *, shared: bool) -> None:
        self.shared = shared
        """Other processes write to it all the time."""
        self.reserve = reserve
        self.room = 0
        """How many bytes the steps of this group may still add. Each takes off its own."""
        self._headroom_half_spent = False
        self._path = path
        self._before_creating = before_creating
        self._reader: sqlite3.Connection
        self._writer: sqlite3.Connection | None = None
        self._inodes: dict[str, int] = {}
        self._measure_at = 0.0
        self._nearly_full = False
        # A checkpoint may grow the file by all that the log holds, and must fit in the reserve.
        self._log_bytes = min(16 * limits.MIB, (reserve.size or DEFAULT_BYTES) // 3)
        self._thread = WorkerThread("sqlite-commit")
        self._write_lock = WriteLock(path.with_name(f"{path.name}-turns"))
        self._waiting: list[tuple[Step, asyncio.Future[Any]]] = []
        self._flushing: asyncio.Task[None] | None = None
        self._revisions = map(f"{secrets.token_hex(6)}-{{:x}}".format, itertools.count())

    @property
    def reserve_half_spent(self) -> bool:
        """Whether over half of the room that is kept for deletes and cleanup has gone."""
        return self._headroom_half_spent or self.reserve.missing() > self.reserve.size / 2

    def new_revision(self) -> str:
        return next(self._revisions)

    async def define(self, *statements: str) -> None:
        while self._writer is None:
            try:
                self._open()
            except StorageFull:
                if not self.reserve.spend():
                    raise
        await self.write(lambda connection: [connection.execute(statement) for statement in statements])

    async def has_table(self, name: str) -> bool:
        if self._writer is None and not self._path.exists():
            self._before_creating()  # a database that was lost is an error, and not an absence
            return False
        await self.define()
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?", (name,)))

    def query(self, sql: str, parameters: Sequence[object]) -> list[Any]:
        try:
            return self._reader.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise _failure(error) from None

    def write(self, step: Callable[[sqlite3.Connection], T]) -> asyncio.Future[T]:
        """Runs `step` in the next group's transaction, and again if that is rolled back for want of room.

        One that raises `Conflict` or `StorageFull` must have undone its own work.
        """
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append((step, done))
        if self._flushing is None or self._flushing.done():
            self._flushing = asyncio.create_task(self._flush())
        return done

    async def others_version(self) -> int:
        """Asked of the writing connection, to which this process's own commits are no news."""
        if self._writer is None or (self._flushing is not None and not self._flushing.done()):
            return await self.write(_data_version)
        try:
            return _data_version(self._writer)
        except sqlite3.Error as error:
            raise _failure(error) from None

    async def close(self) -> None:
        if self._flushing is not None:
            await self._flushing
        if self._writer is not None:
            self._reader.close()
            self._writer.close()
            self._writer = None
        self._thread.close()

    def _open(self) -> None:
        if not self._path.exists() or not self._path.stat().st_size:
            self._before_creating()
        try:
            writer = sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
            (found,) = writer.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                writer.close()
                raise Misconfigured(
                    f"{self._path.name} is in stored format {found}; this version reads {FORMAT}. Upgrade taskstate."
                )
            writer.executescript(
                ("" if found else "PRAGMA auto_vacuum = FULL;")  # what is deleted goes back to the disk, for blobs too
                + "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
                f"PRAGMA cache_size = -16000; PRAGMA wal_autocheckpoint = {self._log_bytes // _PAGE_BYTES};"
                f"PRAGMA journal_size_limit = {2 * self._log_bytes};"
                + ("" if found == FORMAT else f"PRAGMA user_version = {FORMAT};")
                + "PRAGMA busy_timeout = 0;"  # from here on, waiting for another process must not stop the event loop
            )
            self._reader = sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None)
            self._reader.execute("PRAGMA cache_size = -16000")
        except sqlite3.Error as error:
            raise _failure(error) from None
        # Only ever by name: closing any other descriptor of these files would drop SQLite's locks on them.
        real = str(self._path.resolve())
        self._inodes = {name: os.stat(name).st_ino for name in (str(self._path), f"{real}-wal", f"{real}-shm")}
        self._writer = writer

    async def _flush(self) -> None:
        while self._waiting:
            if self.shared:
                await self._let_group_grow()
                await self._write_lock.acquire()
            group, self._waiting = self._waiting, []
            try:
                outcomes = await self._commit_making_room([step for step, _ in group])
            except Exception as error:
                outcomes = [error] * len(group)
            self._write_lock.release()
            for (_, done), outcome in zip(group, outcomes, strict=True):
                if not done.done():
                    done.set_exception(outcome) if isinstance(outcome, Exception) else done.set_result(outcome)

    async def _let_group_grow(self) -> None:
        """The disk is not idle meanwhile, since a sibling can commit. So fewer and larger turns are a gain."""
        for _ in range(_MOST_GROWTH_ROUNDS):
            size = len(self._waiting)
            await asyncio.sleep(0)  # the event loop reads the requests that have arrived,
            await asyncio.sleep(0)  # and then runs them
            if len(self._waiting) == size:
                return

    async def _commit_making_room(self, steps: list[Step]) -> list[Any]:
        writer = self._writer
        assert writer is not None
        if (lost := self._lost_file()) is not None:
            raise Misconfigured(
                f"{Path(lost).name} was deleted, moved or replaced while the server ran, so a write would be lost. "
                "Nothing was written. Reads still work: export what you need, then restart the server."
            )
        if self.room < _PLENTY_BYTES or time.monotonic() > self._measure_at:
            await self._measure_room(writer)
        for attempt in itertools.count():
            try:
                return await self._commit(writer, steps)
            except StorageFull:
                self.room, self._nearly_full = 0, True
                # The first retry needs none of the reserve, if it was a step that adds data which did not fit.
                if attempt and not self.reserve.spend():
                    break
                await self._thread.run(lambda: _empty_log(writer))
        if len(steps) == 1:
            raise no_room()
        half = len(steps) // 2
        return [*await self._outcomes(steps[:half]), *await self._outcomes(steps[half:])]

    async def _outcomes(self, steps: list[Step]) -> list[Any]:
        try:
            return await self._commit_making_room(steps)
        except Exception as error:
            return [detached(error)] * len(steps)

    async def _measure_room(self, writer: sqlite3.Connection) -> None:
        if self.reserve.missing():
            await self._thread.run(lambda: self.reserve.refill(leaving=self._log_bytes))
        free = self.reserve.free()
        # A byte is written to the log before the file, so it may take its room twice.
        self.room = 0 if self.reserve.missing() else max(0, free - self._log_bytes) // 2
        most = largest_file()
        headroom, left = min(DEFAULT_BYTES, most // 4), most - _PAGE_BYTES * self.query("PRAGMA page_count", ())[0][0]
        self.room = min(self.room, (left - headroom) // 2)
        self._headroom_half_spent = left < headroom / 2
        if self.room < _PLENTY_BYTES:  # a file from before auto_vacuum keeps its free pages
            self.room += _PAGE_BYTES * self.query("PRAGMA freelist_count", ())[0][0]
        self.room = max(0, self.room)
        self._nearly_full = min(free, most) < 4 * self._log_bytes
        self._measure_at = time.monotonic() + 1

    async def _commit(self, writer: sqlite3.Connection, steps: list[Step]) -> list[Any]:
        def commit() -> None:
            writer.commit()
            if self._nearly_full:
                _empty_log(writer)
            self._write_lock.release()  # here, so that the next process need not wait for this one's event loop

        outcomes: list[Any] = []
        try:
            await _begin(writer)
            for step in steps:
                try:
                    outcomes.append(step(writer))
                except (Conflict, StorageFull) as refusal:
                    outcomes.append(detached(refusal))
            await self._thread.run(commit)
        except Exception as error:
            with suppress(sqlite3.Error):
                writer.rollback()
            if not isinstance(error, sqlite3.Error):
                raise
            # After a failed sync the log may hold the whole commit, and a restart would then find it.
            raise (Uncertain() if error.sqlite_errorcode == sqlite3.SQLITE_IOERR_FSYNC else _failure(error)) from None
        return outcomes

    def _lost_file(self) -> str | None:
        """SQLite goes on writing to a file that has been deleted."""
        for name, inode in self._inodes.items():
            try:
                if os.stat(name).st_ino != inode:
                    return name
            except OSError:
                return name
        return None


def no_room() -> StorageFull:
    return StorageFull(
        "The data folder's disk is full, or its database is near the limit on file size. Nothing was written. "
        "Reads, deletes and cleanup still work."
    )


async def _begin(writer: sqlite3.Connection) -> None:
    for _ in range(_BUSY_SECONDS * 500):
        try:
            writer.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
            await asyncio.sleep(0.002)
        else:
            return
    raise Unavailable("Another process has held the database's write lock for too long.", retry_after=1)


def _data_version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA data_version").fetchone()[0])


def _empty_log(writer: sqlite3.Connection) -> None:
    """Gives the log's room back to the disk, and that of deleted rows."""
    with suppress(sqlite3.Error):
        writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


def _failure(error: sqlite3.Error) -> StateError:
    # A write past a quota, or a log index that cannot grow, is reported as an I/O error.
    full = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)
    if getattr(error, "sqlite_errorcode", None) in full:
        return StorageFull(f"The data folder's disk is full or takes no writes ({error}). Nothing was written.")
    return Unavailable(f"SQLite failed: {error}.", retry_after=1)
