"""A namespace's methods for files."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import Any, Literal, TypedDict, Unpack, overload

from msgspec.structs import replace

from taskstate.client.arguments import BulkSaveOptions, SaveOptions, given, save_fields
from taskstate.client.entries import bulk
from taskstate.client.entries.handle import AsyncWrapper, EntryId, EntrySource, Handle
from taskstate.client.files import copying, downloading, many, sources
from taskstate.client.files.async_streams import (
    AsyncReader,
    AsyncTextReader,
    AsyncTextWriter,
    AsyncWriter,
    Opening,
    TextOptions,
    parse_mode,
)
from taskstate.client.files.file_version import FileVersion
from taskstate.client.files.uploading import Progress, Uploader, upload
from taskstate.client.http.write_names import WriteName
from taskstate.client.ids import Id, id_path
from taskstate.client.results import Entry, Result
from taskstate.protocol import limits, views
from taskstate.protocol.errors import InvalidRequest

_READ_WHOLE_BYTES = 256 * limits.KIB
"""A smaller file is fetched when it is opened, which costs less than a signed URL."""


class TextArguments(TypedDict, total=False):
    encoding: str | None
    errors: str | None
    newline: str | None


class OpenArguments(TextArguments, SaveOptions, total=False):
    content_type: str | None
    idempotency_key: Id | None


class AsyncFiles(Handle):
    async def upload(
        self,
        state_id: EntryId,
        source: sources.Source,
        *,
        content_type: str | None = None,
        idempotency_key: Id | None = None,
        progress: Progress | None = None,
        **options: Unpack[SaveOptions],
    ) -> Entry:
        """Saves a path, bytes, a binary stream or an iterable of bytes, of any size, as the entry's blob.

        A `str` is always a path, and its name suggests the default `content_type`. A stream is read from where it
        stands. A source that seems used up is refused, so pass `b""` to empty a file. `progress(done, total)` is called
        with counts of bytes. The other options are those of `save`.

        An upload may take any time. If it expires while the machine sleeps, it begins again, unless its source can be
        read only once.
        """
        fields = save_fields(options)
        return await upload(
            self._session, self._entry(state_id), source, fields, content_type, progress, idempotency_key
        )

    async def upload_many(
        self,
        files: Mapping[Any, sources.Source],
        *,
        content_type: str | None = None,
        etags: Mapping[Any, str] | None = None,
        raise_on_error: bool = True,
        **options: Unpack[BulkSaveOptions],
    ) -> list[Result]:
        """Saves each source as `upload` does, several at once. Paths and bytes of up to 32 KiB share their requests.

        Once all have been tried, it raises the first error, unless told not to. A path that cannot be read, or a stream
        that is given twice, always raises, and before anything is saved.

        `etags` and `raise_on_error` are those of `save_many`. It takes no `idempotency_key`.
        """
        fields, by_id = save_fields(options, BulkSaveOptions), bulk.by_id(self, files, "files")
        uploads = []
        for item in bulk.with_etags(self, by_id, etags):
            source = by_id[state_id := item.pop("id")]
            uploads.append(many.Upload(state_id, source, content_type or sources.guessed_type(source), fields | item))
        results = await many.upload_many(self, uploads)
        return bulk.checked(results) if raise_on_error else results

    async def download(
        self, state_id: EntrySource, target: downloading.Target, *, progress: Progress | None = None
    ) -> Entry:
        """Writes the blob to a path or a binary stream. A path gets the whole verified file, or stays as it was.

        A pipe, a device or a descriptor such as /dev/stdout is written to as the bytes arrive. Bytes that are not those
        of the entry raise `ChecksumMismatch` or `BlobDamaged`. `progress(done, total)` is called with counts of bytes.
        """
        return await downloading.download(self._session, self._source(state_id), target, progress)

    async def download_bytes(self, state_id: EntrySource) -> bytes:
        """The blob's bytes, in memory."""
        buffer = io.BytesIO()
        await self.download(state_id, buffer)
        return buffer.getvalue()

    @overload
    def open(
        self, state_id: EntrySource, mode: Literal["r", "rt"] = "r", **options: Unpack[TextArguments]
    ) -> Opening[AsyncTextReader]: ...
    @overload
    def open(
        self, state_id: EntrySource, mode: Literal["rb"], **options: Unpack[TextArguments]
    ) -> Opening[AsyncReader]: ...
    @overload
    def open(
        self, state_id: EntryId, mode: Literal["w", "wt", "x", "xt"], **options: Unpack[OpenArguments]
    ) -> Opening[AsyncTextWriter]: ...
    @overload
    def open(
        self, state_id: EntryId, mode: Literal["wb", "xb"], **options: Unpack[OpenArguments]
    ) -> Opening[AsyncWriter]: ...
    @overload
    def open(self, state_id: EntrySource, mode: str, **options: Unpack[OpenArguments]) -> Opening[Any]: ...
    def open(self, state_id: EntrySource, mode: str = "r", **options: Any) -> Opening[Any]:
        """Opens the entry's blob like a file, for `async with` or `await`. Text is UTF-8 unless `encoding` is given.

        Reading fetches only the ranges read, all of one version. Writing takes a save's options, streams to storage,
        and saves when the file is closed without an exception.

        `mode` is r, w or x (create only), alone for text or with b. `errors` and `newline` are as in Python's `open`,
        except that a line feed is written as it is on every platform. A writer also takes `content_type`.

        A replaced version stays readable for 15 minutes, or until 100 newer ones exist. After that a read raises
        `PreconditionFailed`, and after a delete it raises `NotFound`. Only a file that is read in order to its end is
        checked against its hash.

        A writer holds at most five blocks of 8 MiB, and threads or tasks may share it. One that is aborted, or dropped
        without being closed, saves nothing. One that is past 8 MiB and gets no write for 30 minutes may expire, and
        then raises `NotFound`.
        """

        async def open_file() -> Any:
            file, text = await self._open_binary(state_id, mode, **options)
            if text is None:
                return file
            return AsyncTextReader(file, text) if isinstance(file, AsyncReader) else AsyncTextWriter(file, text)

        return Opening(open_file)

    async def copy(
        self,
        source: copying.CopySource,
        target: EntryId,
        *,
        to: Handle | AsyncWrapper | None = None,
        source_etag: str | None = None,
        idempotency_key: Id | None = None,
        progress: Progress | None = None,
        **options: Unpack[SaveOptions],
    ) -> Entry:
        """Copies a value or a file on the server. The copy keeps the source's tags and `sensitive`.

        `source` is an id here, or any entry or reference. `target` is an id here, or in the store or task `to`.

        With `source_etag`, it copies only that version. `progress(done, total)` is called with counts of bytes. The
        other options are those of `save`, and apply to the target.
        """
        into = self if to is None else to._async if isinstance(to, AsyncWrapper) else to
        if not isinstance(into, Handle) or not self._shares_tenant(into):
            raise InvalidRequest("`to` is a store or a task of the same client and tenant.")
        body = save_fields(options)
        body |= given(source=copying.source_fields(source, self._place), sourceEtag=source_etag)
        return await copying.copy(self._session_for(into), into._entry(target), body, idempotency_key, progress)

    async def accept_change(self, state_id: EntryId, *, etag: str | None = None) -> Entry:
        """Takes a damaged blob as it now is, so that it can be read again.

        With `etag`, it takes only that version of the damaged entry.
        """
        path, headers = f"{self._entry(state_id)}/blob/accept", given(**{"if-match": etag})
        return await self._session.fetch(Entry, "POST", path, headers=headers)

    async def download_url(self, state_id: EntryId) -> views.DownloadUrl:
        """A short-lived URL for someone who has no token.

        It lasts 15 minutes, or until the entry expires. The file comes as an attachment, named after the id's last
        segment, or after what follows the last slash in that.
        """
        signed = await self._session.fetch(views.DownloadUrl, "GET", f"{self._entry(state_id)}/blob-url")
        return replace(signed, url=self._session.reachable(signed.url))

    async def begin_upload(
        self,
        state_id: EntryId,
        *,
        content_type: str | None = None,
        auto_complete: bool = False,
        **options: Unpack[SaveOptions],
    ) -> views.UploadTicket:
        """A URL to which someone who has no token can PUT the blob.

        Send the ticket's `headers` with the bytes, and then call `complete_upload`. With `auto_complete`, the blob's
        arrival saves the entry instead, unless the entry's content was written or deleted since the upload began, or an
        upload that began later has committed. The other options are those of `save`.
        """
        body = save_fields(options)
        body |= {"contentType": content_type, "autoComplete": auto_complete}
        return await self._ticket(f"{self._entry(state_id)}/uploads", body)

    async def renew_upload(self, state_id: EntryId, upload_id: str) -> views.UploadTicket:
        """A new URL for an open upload. The blocks that were sent stay."""
        return await self._ticket(f"{self._upload(state_id, upload_id)}/renew", None)

    async def complete_upload(
        self, state_id: EntryId, upload_id: str, *, sha256: str | None = None, size: int | None = None
    ) -> Entry:
        """Saves what was sent to an upload's URL as the entry's blob, if it has this hash and size."""
        path = f"{self._upload(state_id, upload_id)}/complete"
        return await self._session.fetch(
            Entry, "POST", path, json=given(sha256=sha256, size=size), write_name=WriteName()
        )

    async def get_upload(self, state_id: EntryId, upload_id: str) -> views.UploadState:
        """What became of an upload."""
        return await self._session.fetch(views.UploadState, "GET", self._upload(state_id, upload_id))

    async def abort_upload(self, state_id: EntryId, upload_id: str) -> views.UploadState:
        """Ends an open upload and deletes its bytes. One that has ended stays as it is."""
        path = self._upload(state_id, upload_id)
        return await self._session.unguarded().fetch(views.UploadState, "DELETE", path, repeatable=True)

    async def _open_binary(
        self,
        state_id: EntrySource,
        mode: str,
        *,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        content_type: str | None = None,
        idempotency_key: Id | None = None,
        **options: Unpack[SaveOptions],
    ) -> tuple[AsyncReader | AsyncWriter, TextOptions | None]:
        action, text = parse_mode(mode, encoding, errors, newline)
        fields = save_fields(options | {"create_only": True} if action == "x" else options)
        fields |= given(contentType=content_type)
        if action == "r":
            if fields or idempotency_key:
                raise InvalidRequest("A file that is opened for reading takes none of a save's options.")
            return AsyncReader(
                await FileVersion.current(self._session, self._source(state_id), _READ_WHOLE_BYTES)
            ), text
        if isinstance(state_id, dict):
            raise InvalidRequest("A reference can only be read. To write, use a state id on its store or task.")
        if text is not None:
            fields.setdefault("contentType", f"text/plain; charset={text.charset}")
        return AsyncWriter(Uploader(self._session, self._entry(state_id), fields, idempotency_key)), text

    async def _ticket(self, path: str, body: dict[str, Any] | None) -> views.UploadTicket:
        ticket = await self._session.fetch(views.UploadTicket, "POST", path, json=body, repeatable=True)
        return replace(ticket, url=self._session.reachable(ticket.url))

    def _upload(self, state_id: EntryId, upload_id: str) -> str:
        return f"{self._entry(state_id)}/uploads/{id_path(upload_id)}"
