"""One version of an entry's file, read by ranges: from memory if it is small, else from a signed URL."""

from __future__ import annotations

import hashlib
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from taskstate.client.errors import ChecksumMismatch
from taskstate.client.files.uploading import BLOCK_BYTES
from taskstate.client.http.session import Session
from taskstate.client.http.transport import Response
from taskstate.client.results import Entry
from taskstate.client.runtime.runtimes import Window
from taskstate.protocol import views
from taskstate.protocol.errors import Forbidden, NotFound, PreconditionFailed, StateError


class _DownloadLine(msgspec.Struct):
    """The first line of a download. The file's bytes follow it, unless it has a URL."""

    entry: Entry
    url: str | None


class FileVersion:
    """One version of a file. Reading it in order to its end checks its bytes against the entry's hash."""

    def __init__(self, session: Session, path: str, entry: Entry, url: str) -> None:
        self.entry = entry
        self.size = entry.size or 0
        self._session = session
        self._path = path
        self._content: bytes | None = None
        self._url = url
        self._blob_etags: set[str | None] = set()
        self._hash = hashlib.sha256()
        self._hashed = 0

    @classmethod
    async def current(cls, session: Session, path: str, whole_up_to: int) -> FileVersion:
        """One request, which also brings a file of up to `whole_up_to` bytes, if the app's responses hold it."""
        response = await session.call("GET", f"{path}/download", query={"upTo": whole_up_to})
        line, _, content = response.content.partition(b"\n")
        found = session.decoded(_DownloadLine, Response(response.status, response.headers, line))
        version = cls(session, path, found.entry, found.url or "")
        if found.url is None:
            if len(content) != version.size:
                raise await version._mismatch()
            await version._check(0, content)
            version._content = content
        return version

    async def read(self, start: int, end: int, deliver: Callable[[bytes], Awaitable[None]]) -> None:
        """Hands the range to `deliver`, in order."""

        async def check_and_deliver(part: tuple[int, bytes]) -> None:
            await self._check(*part)
            await deliver(part[1])

        if self._content is not None:
            await deliver(self._content[start:end])
        elif end - start <= BLOCK_BYTES:
            await check_and_deliver(await self._fetch(start, end))
        else:
            async with Window(self._session.runtime, check_and_deliver) as window:
                for offset in range(start, end, BLOCK_BYTES):
                    await window.add(self._fetch(offset, min(end, offset + BLOCK_BYTES)))

    async def _fetch(self, start: int, end: int) -> tuple[int, bytes]:
        try:
            response = await self._get(start, end)
        except (Forbidden, NotFound):  # the URL ran out, or the blob went; the API knows which
            try:
                url = (await self._session.fetch(views.DownloadUrl, "GET", f"{self._path}/blob-url")).url
            except NotFound:
                await self._session.call("GET", self._path)  # raises, unless a value has taken the file's place
                raise self._replaced() from None
            if url.partition("?")[0] != self._url.partition("?")[0]:  # each version has a blob of its own
                raise self._replaced() from None
            self._url = url
            response = await self._get(start, end)
        self._blob_etags.add(response.headers.get("etag"))
        if len(self._blob_etags) > 1 or response.status == 416 or len(response.content) != end - start:
            raise await self._mismatch()
        return start, response.content

    async def _get(self, start: int, end: int) -> Response:
        return await self._session.storage("GET", self._url, {"range": f"bytes={start}-{end - 1}"}, accept=(416,))

    async def _check(self, start: int, data: bytes) -> None:
        if self.entry.sha256 is not None and start <= self._hashed <= start + len(data):
            new = memoryview(data)[self._hashed - start :]
            await self._session.runtime.offload(lambda: self._hash.update(new))
            self._hashed += len(new)
            if self._hashed == self.size and self._hash.hexdigest() != self.entry.sha256:
                raise await self._mismatch()

    async def _mismatch(self) -> ChecksumMismatch:
        detail = f"The bytes of {self.entry.state_id} do not match the size and SHA-256 of its entry."
        with suppress(StateError):  # so that the server looks for itself, and refuses other readers
            if (await self._session.fetch(Entry, "POST", f"{self._path}/blob/verify", reads=True)).blob_damaged:
                detail += " The blob is damaged in storage."
        return ChecksumMismatch(detail)

    def _replaced(self) -> PreconditionFailed:
        return PreconditionFailed(f"{self.entry.state_id} was replaced while it was being read. Begin again.")
