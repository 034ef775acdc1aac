"""Reads the pages of a listing, so that the server works on the next one while the caller works on this one."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Generic, TypeVar

from taskstate.client.entries import value_urls
from taskstate.client.http.session import Session
from taskstate.client.http.transport import Response
from taskstate.client.results import EntryPage
from taskstate.client.runtime.runtimes import Job
from taskstate.protocol import views
from taskstate.protocol.errors import StateError

P = TypeVar("P", bound=EntryPage)

_HEAD_START_SECONDS = 0.0005
"""The pause in which a request leaves. Decoding a page would keep the request's thread or task from running."""


class _Cursor(views.View):
    cursor: str | None


class Pages(Generic[P]):
    def __init__(self, session: Session, shape: type[P], path: str, query: Mapping[str, Any]) -> None:
        self._session = session
        self._shape = shape
        self._path = path
        self._query = query
        self._ahead: dict[tuple[int, str | None, int], Job[Response | None]] = {}
        """The request that was sent ahead, if any, by its process, cursor and size. A fork does not copy its thread."""

    async def read(self, cursor: str | None, size: int, *, ahead: bool) -> P:
        """Returns a page with all of its values. With `ahead`, it also asks for the next page, of the same size."""

        async def once() -> P:
            job = self._ahead.get((os.getpid(), cursor, size))
            response = (job and await job.result()) or await self._request(self._session, cursor, size)
            await self.abandon()
            if ahead and (following := self._session.decoded(_Cursor, response).cursor) is not None:
                self._ahead[os.getpid(), following, size] = self._session.runtime.start(self._try(following, size))
                await self._session.runtime.sleep(_HEAD_START_SECONDS)
            return await value_urls.with_values(self._session, self._shape, response)

        return await value_urls.until_whole(once)

    async def abandon(self) -> None:
        while self._ahead:
            await self._ahead.popitem()[1].abandon()

    async def _request(self, session: Session, cursor: str | None, size: int) -> Response:
        return await session.call("GET", self._path, query={**self._query, "limit": size, "cursor": cursor})

    async def _try(self, cursor: str, size: int) -> Response | None:
        """Asks once, since the caller may never want the page. If it does, a failed request is made again then."""
        try:
            return await self._request(replace(self._session, retries=0), cursor, size)
        except StateError:
            return None
