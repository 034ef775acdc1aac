"""Waiting until a key or a prefix of a table may have changed.

There is no history to replay, so a wake-up says only "look again". Begin to watch, then look, then wait: a change
that the look missed has woken the watch by then.
"""

from __future__ import annotations

import asyncio
import contextvars
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol, runtime_checkable

from state.model import times
from state.ports import Clock, Table
from state.service.runtime.concurrency import chunks, each
from taskstate.protocol import limits
from taskstate.protocol.errors import StateError

POLL = times.SECOND
"""How often an instance looks for other instances' commits, while anyone waits."""

_QUICK_POLL = 10
"""The polling interval between the processes of one server. It grows if polling takes over a tenth of the time."""
_PREFIX_ROWS = 1000
"""The most rows that a poll scans under a prefix. The watchers of a larger prefix are woken by every poll."""
_ROWS_PER_POLL = 250
"""A prefix with more rows than this is polled less often, so that it costs about this many rows a second."""


@runtime_checkable
class KnowsOfOtherWriters(Protocol):
    """A table that can tell cheaply whether another process has committed, which saves polling its rows."""

    shared: bool
    """Whether other processes of the same server write to the table."""

    async def others_version(self) -> int:
        """Returns a number that changes whenever another process has committed."""


Subject = Callable[["Watch"], AbstractContextManager[None]]
"""A key or a prefix to watch, as `Watchers.key` and `Watchers.prefix` return it. Calling it subscribes a watch."""


class Watch:
    """One waiter's subscription to keys and prefixes, in any tables.

    Use it as `with Watch(clock, subjects) as watch:`.
    """

    def __init__(self, clock: Clock, subjects: Iterable[Subject]) -> None:
        self._clock = clock
        self._subjects = subjects
        self._woken = asyncio.Event()
        self._subscriptions = ExitStack()

    def __enter__(self) -> Watch:
        for subject in self._subjects:
            self._subscriptions.enter_context(subject(self))
        return self

    def __exit__(self, *_: object) -> None:
        self._subscriptions.close()

    def wake(self) -> None:
        self._woken.set()

    async def changed(self, within: float) -> None:
        """Returns once a subject may have changed since this last returned, or after `within` milliseconds."""
        timer = asyncio.create_task(self._wake_at(self._clock.monotonic() + within))
        try:
            await self._woken.wait()
        finally:
            timer.cancel()
        self._woken.clear()

    async def _wake_at(self, moment: float) -> None:
        while (left := moment - self._clock.monotonic()) > 0:
            await self._clock.sleep(left)
        self.wake()


@dataclass
class _Watched:
    """A key or a prefix, shared by all who watch it."""

    partition: str | None
    seen: object = None
    """A key's revision, or a hash of a prefix's revisions."""
    polled_version: int | None = None
    """The table's `others_version` at the last poll."""
    next_poll: int = 0
    too_large: bool = False
    watches: dict[Watch, None] = field(default_factory=dict)
    """The subscribed watches, in order of arrival."""

    def wake(self) -> None:
        for watch in self.watches:
            watch.wake()

    def saw(self, state: object) -> None:
        if state != self.seen:
            self.seen = state
            self.wake()


class Watchers:
    """The watches on one table.

    Its `RecordTable` reports this instance's reads and commits, and one shared poll finds the commits of other
    instances.
    """

    def __init__(
        self,
        table: Table,
        clock: Clock,
        read: Callable[[str, Sequence[str]], Awaitable[object]],
        last_revision: Callable[[str], str | None],
    ) -> None:
        self._table = table
        self._knowing = table if isinstance(table, KnowsOfOtherWriters) else None
        self._quick = self._knowing is not None and self._knowing.shared
        self._clock = clock
        self._read = read
        self._last_revision = last_revision
        self._keys: dict[str, _Watched] = {}
        self._prefixes: dict[str, _Watched] = {}
        self._prefix_lengths: Counter[int] = Counter()
        self._polling: asyncio.Task[None] | None = None

    def key(self, partition: str, key: str) -> Subject:
        return partial(self._watch_key, partition, key)

    def prefix(self, prefix: str, partition: str | None = None) -> Subject:
        return partial(self._watch_prefix, partition, prefix)

    def was_read(self, key: str, revision: str | None) -> None:
        if watched := self._keys.get(key):
            watched.saw(revision)

    def was_committed(self, key: str, revision: str | None) -> None:
        if watched := self._keys.get(key):
            watched.seen = revision
            watched.wake()
        for length in self._prefix_lengths:
            if watched := self._prefixes.get(key[:length]):
                watched.wake()

    def _watch_key(self, partition: str, key: str, watch: Watch) -> AbstractContextManager[None]:
        return self._subscribed(self._keys, key, _Watched(partition, self._last_revision(key)), watch)

    @contextmanager
    def _watch_prefix(self, partition: str | None, prefix: str, watch: Watch) -> Iterator[None]:
        self._prefix_lengths[len(prefix)] += 1
        try:
            with self._subscribed(self._prefixes, prefix, _Watched(partition), watch):
                yield
        finally:
            self._prefix_lengths -= Counter([len(prefix)])

    @contextmanager
    def _subscribed(self, index: dict[str, _Watched], name: str, new: _Watched, watch: Watch) -> Iterator[None]:
        watched = index.setdefault(name, new)
        watched.watches[watch] = None
        if self._polling is None:
            # The poll has a context of its own, or the first waiter's request would be charged for all the polls.
            self._polling = asyncio.create_task(self._keep_polling(), context=contextvars.Context())
        try:
            yield
        finally:
            watched.watches.pop(watch, None)
            if not watched.watches:
                index.pop(name, None)
            if self._polling is not None and not self._keys and not self._prefixes:
                self._polling.cancel()
                self._polling = None

    async def _keep_polling(self) -> None:
        pause = shortest = _QUICK_POLL if self._quick else POLL
        while True:
            await self._clock.sleep(pause)
            began = self._clock.monotonic()
            try:
                await self._poll()
                pause = max(shortest, min(10 * (self._clock.monotonic() - began), POLL))
            except StateError:  # wake every waiter, whose own read will report the error
                pause = POLL
                for watched in (*self._keys.values(), *self._prefixes.values()):
                    watched.polled_version = None
                    watched.wake()

    async def _poll(self) -> None:
        version = None if self._knowing is None else await self._knowing.others_version()
        by_partition: dict[str, list[str]] = {}
        for key, watched in self._due(self._keys, version):
            by_partition.setdefault(watched.partition or key, []).append(key)
        reads = [
            (partition, some)
            for partition, keys in by_partition.items()
            for some in chunks(keys, limits.TRANSACTION_OPERATIONS)
        ]
        await each(reads, lambda read: self._read(*read))
        await each(self._due(self._prefixes, version), lambda due: self._scan(*due))

    def _due(self, index: dict[str, _Watched], version: int | None) -> list[tuple[str, _Watched]]:
        now = self._clock.monotonic()
        due = [
            (name, watched)
            for name, watched in index.items()
            if (version is None or version != watched.polled_version) and watched.next_poll <= now
        ]
        for _, watched in due:
            watched.polled_version = version
        return due

    async def _scan(self, prefix: str, watched: _Watched) -> None:
        count = _PREFIX_ROWS
        if not watched.too_large:
            # Tombstones count too, so that an entry which came and went between two polls is a change.
            rows = await self._table.scan(prefix, limit=_PREFIX_ROWS + 1, partition=watched.partition)
            watched.saw(hash(tuple(found.revision for found in rows)))
            count, watched.too_large = len(rows), len(rows) > _PREFIX_ROWS
        if watched.too_large:
            watched.wake()
        if not self._quick:
            watched.next_poll = self._clock.monotonic() + count // _ROWS_PER_POLL * POLL
