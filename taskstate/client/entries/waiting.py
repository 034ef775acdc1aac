"""Waiting for an entry, a prefix or a task to change: by long polls, or by short ones where the app has no room."""

# ruff: noqa: ASYNC109 - the blocking client shares these methods, and has no asyncio.timeout

from __future__ import annotations

import math
import time
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, Generic, TypeVar

from taskstate.client.arguments import Seconds, exact_seconds, given
from taskstate.client.entries import value_urls
from taskstate.client.entries.handle import EntryId, Handle, TaskId, located_task, task_path
from taskstate.client.http.retrying import jitter
from taskstate.client.http.session import Session
from taskstate.client.ids import Id
from taskstate.client.results import Entry, EntryPage, TaskInfo
from taskstate.protocol import limits
from taskstate.protocol.coordination import HOSTED_WAIT_SECONDS
from taskstate.protocol.errors import OUTAGES, InvalidRequest, NotFound, quoted

T = TypeVar("T")
Timeout = Seconds | None

LONG_POLL_SECONDS = HOSTED_WAIT_SECONDS
"""How long one request waits. This is also shorter than the idle timeout of common proxies."""
_SHORT_POLL_SECONDS = 1
_ENTRIES_PER_SECOND = 2000
"""A prefix that keeps changing is listed no faster than this."""


class Deadline:
    def __init__(self, timeout: Timeout, what: str) -> None:
        seconds = math.inf if timeout is None else exact_seconds(timeout)
        self._ends = time.monotonic() + seconds
        self._over = False
        self.message = f"Waited {seconds:g} s for {what}."

    @property
    def left(self) -> float:
        return max(0, self._ends - time.monotonic())

    def require_time(self) -> None:
        """Allows one last look after the deadline, so that a pause never hides a change that came in time."""
        if self._over:
            raise TimeoutError(self.message)
        self._over = not self.left


class Followed(Generic[T]):
    """The latest state of one URL, which is None while it answers 404."""

    def __init__(
        self, session: Session, deadline: Deadline, shape: type[T], path: str, query: Mapping[str, Any] | None = None
    ) -> None:
        self.state: T | None = None
        self.absent = False
        """Whether the last answer was a 404. `state` is also None before the first answer."""
        self._session = session
        self._deadline = deadline
        self._shape = shape
        self._path = path
        self._query = query or {}
        self._etag: str | None = None

    async def states(self) -> AsyncIterator[T | None]:
        await self.read()
        while True:
            yield self.state
            while not await self.wait(LONG_POLL_SECONDS):
                pass

    async def read(self, *, outlast_outage: bool = False) -> None:
        while outlast_outage:
            try:
                await self._get(self._without_retries(), 0)
            except OUTAGES:
                self._deadline.require_time()
                await self._session.runtime.sleep(min(_SHORT_POLL_SECONDS, self._deadline.left))
            else:
                return
        try:
            await self._get(self._session.within(self._deadline.left), 0)
        except OUTAGES as error:
            if self._deadline.left:
                raise
            raise TimeoutError(f"{self._deadline.message} {error.detail}") from error

    async def wait(self, seconds: float) -> bool:
        """Returns whether the state changed. An outage only makes the wait longer."""
        self._deadline.require_time()
        seconds = min(seconds, self._deadline.left)
        ends = time.monotonic() + seconds
        pause = jitter.uniform(0.75, 1.25) * _SHORT_POLL_SECONDS
        try:
            if await self._get(self._without_retries(), math.ceil(seconds * 1000) / 1000):
                return True
        except OUTAGES as error:
            pause = max(pause, error.retry_after or 0)
        # An answer that came early, with no change, means that the app has no room for another waiter.
        if (early := ends - time.monotonic()) > 0:
            await self._session.runtime.sleep(min(pause, early))
        return False

    def _without_retries(self) -> Session:
        return replace(self._session.within(self._deadline.left), retries=0)

    async def _get(self, session: Session, wait: float) -> bool:
        held, query = self._etag, {**self._query, "wait": wait or None}
        headers = given(**{"if-none-match": held})

        async def look() -> None:
            response = await session.call("GET", self._path, query=query, headers=headers, accept=(304,), waits=wait)
            if response.status != 304:
                # A download may take longer than the wait has left.
                self.state = await value_urls.with_values(self._session, self._shape, response)
                self._etag = response.headers["etag"]

        try:
            await value_urls.until_whole(look)
        except NotFound:
            self.state, self._etag, self.absent = None, None, True
        else:
            self.absent = False
        return self._etag != held


class AsyncWaiting(Handle):
    """The methods that wait for entries. Each gives the latest state, and not every change.

    `timeout` is for the whole call, and raises `TimeoutError`.

    There is no timeout by default, and one may come ten seconds late if the server does not answer. A wait outlasts an
    outage, but raises once its token ends or its attempt is stopped.
    """

    def watch(self, state_id: EntryId, *, timeout: Timeout = None) -> AsyncIterator[Entry | None]:
        """The entry as it is now, and again after each change. None stands for no entry."""
        deadline = Deadline(timeout, f"the entry {quoted(self._id(state_id))}")
        return Followed(self._session, deadline, Entry, self._entry(state_id)).states()

    async def wait_for(
        self, state_id: EntryId, *, until: Callable[[Entry], object] | None = None, timeout: Timeout = None
    ) -> Entry:
        """The entry, as soon as it exists and `until`, if given, is true of it."""
        states = self.watch(state_id, timeout=timeout)
        return await _first(states, lambda entry: until is None or until(entry))

    def watch_prefix(
        self, prefix: EntryId = "", *, values: bool = False, timeout: Timeout = None
    ) -> AsyncIterator[list[Entry]]:
        """All the entries whose ids start with `prefix` as they are now, and again after each change.

        With `values`, they come with their values. The client holds them all in memory. Past 1,000 entries it checks
        the pages in turn, so a change may take a few seconds to show.
        """
        prefix = self._id(prefix, "prefix")
        return self._listings(prefix, values, Deadline(timeout, f"the entries under {quoted(prefix)}"))

    async def wait_for_count(self, prefix: EntryId, n: int, *, timeout: Timeout = None) -> list[Entry]:
        """The entries under `prefix`, without their values, as soon as there are at least `n`."""
        if not isinstance(n, Integral) or n < 0:
            raise InvalidRequest(f"The count is a whole number, not {quoted(n)}.")
        prefix = self._id(prefix, "prefix")
        deadline = Deadline(timeout, f"{n:,} entries under {quoted(prefix)}")
        return await _first(self._listings(prefix, False, deadline), lambda entries: len(entries) >= n)

    async def _listings(self, prefix: str, values: bool, deadline: Deadline) -> AsyncIterator[list[Entry]]:
        def follow(cursor: str | None) -> Followed[EntryPage]:
            query = {"prefix": prefix, "values": values, "limit": limits.PAGE_ENTRIES, "cursor": cursor}
            return Followed(self._session, deadline, EntryPage, f"{self._path}/state", query)

        pages: dict[str | None, Followed[EntryPage]] = {}
        page: Followed[EntryPage] | None = None
        versions = None
        while True:
            earlier, waited_on = pages, page
            pages, cursor = {}, None
            while cursor is not None or not pages:
                page = pages[cursor] = earlier.get(cursor) or follow(cursor)
                if page is not waited_on:
                    await page.read(outlast_outage=versions is not None)
                assert page.state is not None  # a listing never answers `not_found`
                cursor = page.state.cursor
            assert page is not None
            entries = [entry for each in pages.values() if each.state for entry in each.state.items]
            if versions != (versions := [(entry.id, entry.etag) for entry in entries]):
                yield entries
            await self._session.runtime.sleep(min(len(entries) / _ENTRIES_PER_SECOND, deadline.left / 2))
            # A request waits on one page. New keys tend to come last, and the other pages are read again in turn.
            await page.wait(LONG_POLL_SECONDS if len(pages) == 1 else _SHORT_POLL_SECONDS)


class AsyncTaskWaiting:
    _session: Session

    def watch_task(
        self, task_id: TaskId, *, timeout: Timeout = None, isolation_key: Id | None = None
    ) -> AsyncIterator[TaskInfo | None]:
        """The task as it is now, and again after each change. None stands for no task."""
        session, name = located_task(task_id, self._session, isolation_key)
        return Followed(session, Deadline(timeout, f"the task {quoted(name)}"), TaskInfo, task_path(name)).states()

    async def wait_task(
        self,
        task_id: TaskId,
        *,
        until: Callable[[TaskInfo], bool] | None = None,
        timeout: Timeout = None,
        isolation_key: Id | None = None,
    ) -> TaskInfo:
        """The task, as soon as `until` holds for it: by default, when it has completed. It need not exist yet.

        A task that has failed raises nothing, so look at its `status`.
        """
        states = self.watch_task(task_id, timeout=timeout, isolation_key=isolation_key)
        return await _first(states, until or (lambda task: task.status.completed))


async def _first(states: AsyncIterator[T | None], wanted: Callable[[T], object]) -> T:
    while (state := await anext(states)) is None or not wanted(state):
        pass
    return state
