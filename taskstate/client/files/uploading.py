"""Uploads: through the API when small, else straight to storage, in parallel blocks."""

from __future__ import annotations

import base64
import hashlib
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from taskstate.client.arguments import given
from taskstate.client.errors import ChecksumMismatch
from taskstate.client.files import sources
from taskstate.client.http.session import Session
from taskstate.client.http.write_names import NamedWrite, WriteName
from taskstate.client.ids import Id
from taskstate.client.results import Entry
from taskstate.client.runtime.runtimes import Window
from taskstate.protocol import limits, views
from taskstate.protocol.bodies import PREFIX
from taskstate.protocol.errors import (
    Forbidden,
    InvalidRequest,
    NotFound,
    OutcomeUnknown,
    StateError,
    TooLarge,
    UploadIncomplete,
    quoted,
)

BLOCK_BYTES = 8 * limits.MIB
_MOST_STARTS = 5

Source = sources.Source
Progress = Callable[[int, int | None], object]
"""A function that is called with the bytes moved so far, and with their total if that is known."""


class Uploader:
    """Takes a file's bytes piece by piece. Nothing is saved before `finish`, and after any error it needs `abort`."""

    def __init__(
        self,
        session: Session,
        path: str,
        fields: dict[str, Any],
        idempotency_key: Id | None,
        progress: Progress | None = None,
        expected_size: int | None = None,
    ) -> None:
        self.size = 0
        self._session = session
        self._path = path
        self._fields = fields
        self._idempotency_key = idempotency_key
        self._progress = progress
        self._expected_size = expected_size
        self._hash = hashlib.sha256()
        self._held = bytearray()
        self._window = Window(session.runtime, self._count)
        self._block_ids: list[str] = []
        self._queued = self._sent = 0
        self._ticket: views.UploadTicket | None = None
        self._renew_at = 0.0

    async def write(self, data: memoryview) -> None:
        self.size += len(data)
        while len(data) >= (room := self._block_bytes - len(self._held)):
            block, self._held, data = _joined(self._held, data[:room]), bytearray(), data[room:]
            await self._put_block(block)
        self._held += data
        if self._ticket is not None:  # a slow writer may take longer than a URL's life to fill its next block
            await self._valid_ticket()

    async def finish(self) -> Entry:
        rest, self._held = bytes(self._held), bytearray()
        entry = await (self._finish_blocks(rest) if self._block_ids else self._send_whole(rest))
        require_stored(entry, self.size, self._hash.hexdigest())
        return entry

    async def send_value(self, text: bytes) -> None:
        """In place of a file, sends a value's text to storage, for a write that names the `upload_id`."""
        path = f"{self._path}/value-uploads"
        self._ticket = await self._session.fetch(views.UploadTicket, "POST", path, json=self._fields, repeatable=True)
        await self._put("", self._ticket.headers, text)

    @property
    def upload_id(self) -> str | None:
        return None if self._ticket is None else self._ticket.upload_id

    @property
    def expired(self) -> bool:
        """Whether the upload's URL has run out, as it does while a laptop sleeps."""
        return self._ticket is not None and time.time() >= self._ticket.expires_at.timestamp()

    async def abort(self) -> None:
        await self._session.runtime.clean_up(self._abort())

    async def _abort(self) -> None:
        await self._window.abandon()
        if self._ticket is not None:
            await give_up(self._session, self._path, self._ticket.upload_id)

    @property
    def _block_bytes(self) -> int:
        # With no size to go by, blocks double each 10,000, so that their number stays within the limit.
        doubled = BLOCK_BYTES << (len(self._block_ids) // 10_000)
        return max(doubled, (self._expected_size or 0) // limits.BLOB_BLOCKS + 1)

    async def _send_whole(self, data: bytes) -> Entry:
        await self._session.runtime.offload(lambda: self._hash.update(data))
        if (entry := await self._through_api(data)) is None:
            ticket = await self._valid_ticket()
            entry = await self._commit(ticket, "", ticket.headers, data)
        await self._count(len(data))
        return entry

    async def _through_api(self, data: bytes) -> Entry | None:
        """Returns None if the file is past the body limit of the app, or of a proxy."""
        query: dict[str, Any] = self._fields | {"prefixed": "true"}
        headers = {"content-type": query.pop("contentType", "application/octet-stream")}
        if "etag" in query:
            headers["if-match"] = query.pop("etag")
        tags = query.pop("tags", {})
        if any(":" in name for name in tags):  # in the query string it would silently become part of the value
            raise InvalidRequest("A tag's name has no colon.")
        query["tag"] = [f"{name}:{value}" for name, value in tags.items()]
        path = f"{self._path}/blob"
        with NamedWrite(WriteName(self._idempotency_key, by_entry=True)) as write, suppress(TooLarge):
            return await self._session.fetch(
                Entry, "PUT", path, query=query, content=PREFIX + data, headers=headers, write_name=write
            )
        if write.in_doubt:  # a direct upload could not tell that it repeats this write
            raise OutcomeUnknown("The file may have been saved before the deployment's body limit was lowered.")
        return None

    async def _put_block(self, block: bytes) -> None:
        async def put(query: str, offset: int) -> int:
            hint = {"x-block-offset": str(offset)}  # it saves the embedded backend a copy, and means nothing to Azure
            await self._put(query, hint, block)
            return len(block)

        await self._session.runtime.offload(lambda: self._hash.update(block))
        await self._valid_ticket()
        block_id = base64.b64encode(b"%06d" % len(self._block_ids)).decode()
        self._block_ids.append(block_id)
        await self._window.add(put(f"&comp=block&blockid={quote(block_id, safe='')}", self._queued))
        self._queued += len(block)

    async def _finish_blocks(self, rest: bytes) -> Entry:
        if rest:
            await self._put_block(rest)
        await self._window.drain()
        ticket = await self._valid_ticket()
        listing = f"<BlockList>{''.join(f'<Latest>{block_id}</Latest>' for block_id in self._block_ids)}</BlockList>"
        headers = {name: value for name, value in ticket.headers.items() if name != "x-ms-blob-type"}
        return await self._commit(ticket, "&comp=blocklist", headers, listing.encode())

    async def _commit(self, ticket: views.UploadTicket, query: str, headers: dict[str, str], body: bytes) -> Entry:
        """Sends the request that makes the blob, and completes the upload."""
        path = f"{self._path}/uploads/{ticket.upload_id}/complete"
        sent = {"sha256": self._hash.hexdigest(), "size": self.size}
        write_name = WriteName(self._idempotency_key)
        try:
            await self._put(query, headers, body)
        except (InvalidRequest, Forbidden):
            # A resend may be refused because the first one arrived. Only completing can tell.
            with suppress(UploadIncomplete):
                return await self._session.fetch(Entry, "POST", path, json=sent, write_name=write_name)
            raise
        return await self._session.fetch(Entry, "POST", path, json=sent, write_name=write_name)

    async def _put(self, query: str, headers: dict[str, str], body: bytes) -> None:
        """Sends to the upload's URL, and to a new one if that has run out on the way."""
        ticket = self._ticket
        assert ticket is not None
        try:
            await self._session.storage("PUT", ticket.url + query, headers, body)
        except Forbidden:
            if time.time() < ticket.expires_at.timestamp():
                raise
            await self._session.storage("PUT", (await self._valid_ticket()).url + query, headers, body)

    async def _valid_ticket(self) -> views.UploadTicket:
        """The upload's URL, which is renewed half-way through its life, so that an upload may take any time."""
        if self._ticket is None:
            # Beginning twice only leaves an upload to expire.
            path, key = f"{self._path}/uploads", self._idempotency_key
            write_name = None if key is None else WriteName(key)
            ticket = await self._session.fetch(
                views.UploadTicket, "POST", path, json=self._fields, repeatable=True, write_name=write_name
            )
        elif time.time() >= self._renew_at:
            path = f"{self._path}/uploads/{self._ticket.upload_id}/renew"
            ticket = await self._session.fetch(views.UploadTicket, "POST", path, repeatable=True)
        else:
            return self._ticket
        self._ticket, self._renew_at = ticket, (time.time() + ticket.expires_at.timestamp()) / 2
        return ticket

    async def _count(self, size: int) -> None:
        self._sent += size
        if self._progress is not None:
            self._progress(self._sent, self._expected_size)


def require_stored(entry: Entry, size: int, sha256: str) -> None:
    if not entry.redacted and (entry.size, entry.sha256) != (size, sha256):
        raise ChecksumMismatch(f"What was stored as {entry.state_id} differs from what was read. Upload it again.")


def _joined(held: bytearray, more: memoryview) -> bytes:
    """The two parts as one block. A whole `bytes` object is used as it is; a buffer is copied, since it may change."""
    if not held and isinstance(more.obj, bytes) and len(more.obj) == len(more):
        return more.obj
    return b"".join((held, more))


async def upload(
    session: Session,
    path: str,
    source: Source,
    fields: dict[str, Any],
    content_type: str | None,
    progress: Progress | None,
    idempotency_key: Id | None = None,
) -> Entry:
    """`fields` are a save's options, as the API names them."""
    fields = fields | given(contentType=content_type or sources.guessed_type(source))
    rewind, starts = sources.rewinder(source), 1
    while True:
        with sources.opened(source, session.runtime) as (pieces, size):
            uploader = Uploader(session, path, fields, idempotency_key, progress, size)
            try:
                async for piece in pieces:
                    await uploader.write(piece)
                if uploader.size == 0 and rewind is None and not isinstance(source, str | os.PathLike):
                    await _require_no_content(session, path)
                return await uploader.finish()
            except BaseException as failure:
                await uploader.abort()
                # The app has dropped an upload that expired, so the bytes are sent again from their start.
                dropped = isinstance(failure, NotFound | Forbidden) and uploader.expired
                if not dropped or rewind is None or (starts := starts + 1) > _MOST_STARTS:
                    raise
                rewind()


async def _require_no_content(session: Session, path: str) -> None:
    """A pipe or a response that was read before looks like an empty one. So neither may empty an entry."""
    with suppress(NotFound, Forbidden):
        if (entry := await session.fetch(Entry, "GET", path)).size != 0:
            raise InvalidRequest(
                f"The source gave no bytes, and may be used up, so it does not replace {quoted(entry.state_id)}. "
                "To empty the entry, upload b'' or an empty file."
            )


async def give_up(session: Session, path: str, upload_id: str) -> None:
    """Aborts an upload after a failure. It hardly retries: the failure is waiting, and the upload expires anyway."""
    with suppress(StateError):
        await session.briefly().call("DELETE", f"{path}/uploads/{upload_id}", repeatable=True)
