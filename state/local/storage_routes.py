"""The embedded backend's signed URLs. They take Blob Storage's requests, so a caller has one code path."""

from __future__ import annotations

import base64
import logging
import os
import re
from collections.abc import AsyncIterator
from typing import BinaryIO
from xml.etree import ElementTree

from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from state.adapters.embedded.account import blob_folder
from state.adapters.embedded.files import FileBlobs
from state.adapters.embedded.signed_urls import READ, ROOT, WRITE, UrlSigner
from state.api.call import declared_length
from state.api.rendering import problem_response
from state.api.routes.blobs import UNTRUSTED
from state.model.blobs.names import parse_blob_name
from state.ports import BlobInfo
from state.service.blobs import uploads
from state.service.stores.store import Store
from state.telemetry import log
from state.wiring import Services
from taskstate.protocol import limits
from taskstate.protocol.errors import (
    Forbidden,
    InvalidRequest,
    NotFound,
    RangeNotSatisfiable,
    StateError,
    TooLarge,
    Unavailable,
)

# Blob Storage's own limits, so that what works here works there.
_MOST_BYTES = {None: 5000 * limits.MIB, "block": 4000 * limits.MIB, "blocklist": 8 * limits.MIB}
_BLOCK_ID_BYTES = 64


class _BlobResponse(FileResponse):
    """Sends a file that is open already, so that a delete cannot come between the headers and the body."""

    chunk_size = limits.MIB

    def __init__(self, file: BinaryIO, headers: dict[str, str]) -> None:
        status = os.fstat(file.fileno())
        super().__init__(f"/dev/fd/{file.fileno()}", headers=headers, stat_result=status)
        self._size = status.st_size
        self._file = file

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal: Response | None = None

        async def send_unless_refused(message: Message) -> None:
            """Holds back Starlette's refusal of a range, which is plain text."""
            nonlocal refusal
            if message.get("status") == 416:
                error = RangeNotSatisfiable(f"The range lies outside the blob's {self._size:,} bytes.")
                refusal = problem_response(error, {"content-range": f"bytes */{self._size}"})
            elif message.get("status") == 400:
                refusal = problem_response(InvalidRequest("A range is like bytes=0-99, bytes=100- or bytes=-4."))
            elif refusal is None:
                await send(message)

        with self._file:
            await super().__call__(scope, receive, send_unless_refused)
        if refusal is not None:
            await refusal(scope, receive, send)


class StorageRoutes:
    def __init__(self, services: Services, signer: UrlSigner) -> None:
        self._services = services
        self._signer = signer
        self._stores = {blob_folder(config.account, config.container): config for config in services.stores.configs}

    def route(self) -> Route:
        return Route(ROOT + "/{folder}/{name:path}", self._serve, methods=["GET", "PUT"])

    async def _serve(self, request: Request) -> Response:
        folder, name = request.path_params["folder"], request.path_params["name"]
        # Only a name that the app made can carry a good signature, so none reaches the file system unchecked.
        self._signer.verify(WRITE if request.method == "PUT" else READ, folder, name, request.query_params)
        if folder not in self._stores:
            raise NotFound("The blob's store is no longer configured.")
        store = await self._services.stores.open(self._stores[folder])
        assert isinstance(store.blobs, FileBlobs)
        if request.method == "PUT":
            return await self._put(request, store, store.blobs, name)
        if (opened := await store.blobs.open_blob(name)) is None:
            raise NotFound("The blob is gone: its entry was replaced, deleted or cleaned up.")
        file, info = opened
        if "x-ms-range" in request.headers:
            request.scope["headers"] = [(b"range", request.headers["x-ms-range"].encode()), *request.scope["headers"]]
        headers = {
            "content-type": request.query_params["rsct"],
            "content-disposition": request.query_params.get("rscd", "attachment"),
            "etag": f'"{info.etag}"',
            "x-ms-blob-type": "BlockBlob",
        }
        return _BlobResponse(file, headers | UNTRUSTED)

    async def _put(self, request: Request, store: Store, blobs: FileBlobs, name: str) -> Response:
        parsed = parse_blob_name(store.id, name)

        async def arriving() -> AsyncIterator[bytes]:
            try:
                async for chunk in request.stream():
                    yield chunk
            except ClientDisconnect:
                raise InvalidRequest("The body was cut short, and nothing was written.") from None

        async def body() -> AsyncIterator[bytes]:
            """Checks again at its end that the upload is open: a slow request must not land on a committed blob."""
            async for chunk in arriving():
                yield chunk
            await require_open()

        async def require_open() -> None:
            if parsed is None or not await uploads.is_open(store, *parsed):
                await blobs.discard_blocks(name)  # this request may have staged some after the abort cleared them
                raise Forbidden("The upload is no longer open: it was completed or given up.")
            if await blobs.stat(name):
                raise Forbidden("The blob has arrived, and its URL cannot overwrite it. Complete the upload.")

        kind, size = request.query_params.get("comp"), declared_length(request.headers)
        if size > (most := _MOST_BYTES.get(kind, size)):
            raise TooLarge(f"This request takes up to {most:,} bytes. Send the blob in blocks.")
        block_ids = _block_ids(b"".join([chunk async for chunk in arriving()])) if kind == "blocklist" else None
        try:
            await require_open()
            if block_ids is None:
                info = await _write(request, blobs, name, body(), size)
            else:
                info = await blobs.put_block_list(name, block_ids)
        except (Forbidden, InvalidRequest, Unavailable):
            # A block list that is sent again after a lost reply finds the blob that it made.
            if block_ids is None or (info := await blobs.joined_from(name, block_ids)) is None:
                await require_open()  # if another request made the blob or ended the upload, that is the cause
                raise
        if info is None:
            return Response(status_code=201)
        await self._announce(store, info)
        return Response(status_code=201, headers={"etag": f'"{info.etag}"'})

    async def _announce(self, store: Store, info: BlobInfo) -> None:
        """Plays Event Grid's part."""
        try:
            await self._services.triggers.blob_changed(store.config.container, info.name)
        except StateError as error:
            log(logging.WARNING, "left_to_sweep", store=store.config.name, reason=error.detail)


async def _write(
    request: Request, blobs: FileBlobs, name: str, body: AsyncIterator[bytes], size: int
) -> BlobInfo | None:
    """Does a Put Blob, and returns the blob, or a Put Block."""
    match request.query_params.get("comp"):
        case None:
            if request.headers.get("x-ms-blob-type") != "BlockBlob":
                raise InvalidRequest("Put Blob needs the header x-ms-blob-type: BlockBlob.")
            return await blobs.put_stream(name, body)
        case "block":
            hint = request.headers.get("x-block-offset", "")
            offset = int(hint) if re.fullmatch("[0-9]{1,18}", hint) else None
            await blobs.put_block(name, _block_id(request.query_params.get("blockid")), body, size, offset)
            return None
        case _:
            raise InvalidRequest("This URL takes Put Blob, Put Block and Put Block List.")


def _block_id(text: str | None) -> bytes:
    try:
        block_id = base64.b64decode(text or "", validate=True)
    except ValueError:
        block_id = b""
    if not 0 < len(block_id) <= _BLOCK_ID_BYTES:
        raise InvalidRequest(f"A block id is 1 to {_BLOCK_ID_BYTES} bytes in Base64, escaped in the query string.")
    return block_id


class _BlockListReader:
    """A parser target that keeps no tree, and allows no DTD and so no entities."""

    def __init__(self) -> None:
        self.block_ids: list[bytes] = []
        self._open: list[str] = []
        self._text: list[str] = []

    def doctype(self, *_: object) -> None:
        raise InvalidRequest("A block list has no DOCTYPE.")

    def start(self, tag: str, _attributes: object) -> None:
        self._open.append(tag)
        self._text = []
        if self._open not in (["BlockList"], ["BlockList", "Latest"], ["BlockList", "Uncommitted"]):
            raise InvalidRequest("A block list is <BlockList> around a <Latest> for each block.")

    def data(self, text: str) -> None:
        self._text.append(text)

    def end(self, _tag: str) -> None:
        if self._open.pop() != "BlockList":
            self.block_ids.append(_block_id("".join(self._text).strip()))
        if len(self.block_ids) > limits.BLOB_BLOCKS:
            raise InvalidRequest(f"A blob has at most {limits.BLOB_BLOCKS:,} blocks.")


def _block_ids(block_list: bytes) -> list[bytes]:
    reader = _BlockListReader()
    try:
        ElementTree.fromstring(block_list, ElementTree.XMLParser(target=reader))
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InvalidRequest(f"The block list is not XML: {error}.") from None
    return reader.block_ids
