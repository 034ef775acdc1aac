"""Blobs in Azure Blob Storage."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from azure.core import MatchConditions
from azure.core.exceptions import HttpResponseError, ResourceExistsError, ResourceModifiedError, ResourceNotFoundError
from azure.storage.blob import (
    BlobBlock,
    BlobProperties,
    BlobSasPermissions,
    ContentSettings,
    UserDelegationKey,
    generate_blob_sas,
)
from azure.storage.blob.aio import BlobLeaseClient, BlobServiceClient, LinearRetry

from state.adapters.azure.credentials import Identity
from state.adapters.azure.errors import BLOB, TRANSFER_SECONDS, calling
from state.config.settings import Connection, is_emulator
from state.model import times
from state.ports import BlobChanged, BlobInfo, Clock, NewBlob, SignedUrl
from taskstate.protocol.errors import Misconfigured

_BATCH = 256


class BlobAccount:
    def __init__(self, connection: Connection, identity: Identity, clock: Clock) -> None:
        self._clock = clock
        self._delegation: tuple[UserDelegationKey, int] | None = None
        options: dict[str, Any] = {"retry_policy": LinearRetry(backoff=1, retry_total=2, random_jitter_range=1)}
        try:
            if connection.string is None:
                credential = identity.credential(connection.client_id)
                self.service = BlobServiceClient(connection.endpoint or "", credential, **options)
            else:
                self.service = BlobServiceClient.from_connection_string(connection.string, **options)
        except ValueError:
            raise Misconfigured(
                f"{connection.setting} is not a storage connection string or an https endpoint."
            ) from None
        self._key: str | None = getattr(self.service.credential, "account_key", None)
        if connection.string is not None and self._key is None:
            raise Misconfigured(f"{connection.setting} has no AccountKey, without which no URL can be signed.")

    async def sign(
        self, container: str, name: str, permission: BlobSasPermissions, expires_at: int, **more: Any
    ) -> str:
        signer: dict[str, Any] = {"account_key": self._key}
        if self._key is None:
            signer = {"user_delegation_key": await self._delegation_key(expires_at)}
        url = self.service.get_blob_client(container, name).url
        signature = generate_blob_sas(
            self.service.account_name or "",
            container,
            name,
            permission=permission,
            expiry=times.to_datetime(expires_at),
            protocol="https" if url.startswith("https:") else None,
            **signer,
            **more,
        )
        return f"{url}?{signature}"

    async def _delegation_key(self, needed_until: int) -> UserDelegationKey:
        """A SAS stops working when its key does."""
        if self._delegation is None or self._delegation[1] < needed_until:
            start, end = self._clock.now() - 15 * times.MINUTE, needed_until + times.DAY
            async with calling(BLOB):
                key = await self.service.get_user_delegation_key(times.to_datetime(start), times.to_datetime(end))
            self._delegation = key, end - times.SECOND
        return self._delegation[0]


class AzureBlobs:
    def __init__(self, account: BlobAccount, container: str) -> None:
        self._account = account
        self._name = container
        self._container = account.service.get_container_client(container)

    async def open(self) -> None:
        async with calling(BLOB):
            if not await self._container.exists():
                with suppress(ResourceExistsError):
                    await self._container.create_container()

    async def put(self, name: str, data: bytes, content_type: str, metadata: Mapping[str, str]) -> BlobInfo:
        # The name is this write's alone, so all that it can overwrite is its own first try.
        async with calling(BLOB, TRANSFER_SECONDS):
            answer = await self._container.get_blob_client(name).upload_blob(
                data, overwrite=True, content_settings=ContentSettings(content_type), metadata=dict(metadata)
            )
        return BlobInfo(name, len(data), answer["etag"].strip('"'), content_type)

    async def put_all(self, blobs: Sequence[NewBlob]) -> list[BlobInfo]:
        puts = [asyncio.create_task(self.put(one.name, one.data, one.content_type, one.metadata)) for one in blobs]
        await asyncio.gather(*puts, return_exceptions=True)  # so that none is still under way when a failure is raised
        return [put.result() for put in puts]

    async def stat(self, name: str) -> BlobInfo | None:
        async with calling(BLOB):
            try:
                return _info(name, await self._container.get_blob_client(name).get_blob_properties())
            except ResourceNotFoundError as error:
                if _code(error) != "BlobNotFound":  # a missing container is a wrong setting, not a lost blob
                    raise
                return None

    async def get(self, name: str, etag: str, start: int, length: int) -> bytes:
        if length == 0:  # no range is valid on an empty blob
            info = await self.stat(name)
            if info is None or info.etag != etag:
                raise BlobChanged
            return b""
        async with calling(BLOB, TRANSFER_SECONDS):
            try:
                download = await self._container.get_blob_client(name).download_blob(
                    start, length, etag=f'"{etag}"', match_condition=MatchConditions.IfNotModified, decompress=False
                )
                return await download.readall()
            except HttpResponseError as error:
                if error.status_code in (412, 416) or _code(error) == "BlobNotFound":
                    raise BlobChanged from None
                raise

    async def delete(self, names: Collection[str]) -> set[str]:
        waiting = list(names)
        if len(waiting) > 1:
            batches = [waiting[start : start + _BATCH] for start in range(0, len(waiting), _BATCH)]
            waiting = [name for batch in batches for name in await self._delete_batch(batch)]
        return {name for name in waiting if not await self._delete_one(name)}

    async def list(self) -> AsyncIterator[BlobInfo]:
        blobs = aiter(self._container.list_blobs())
        while True:
            async with calling(BLOB, TRANSFER_SECONDS):
                blob = await anext(blobs, None)
            if blob is None:
                return
            yield _info(blob.name, blob)

    async def staged_blocks(self, name: str) -> dict[bytes, int]:
        async with calling(BLOB):
            try:
                _, blocks = await self._container.get_blob_client(name).get_block_list("uncommitted")
            except ResourceNotFoundError as error:
                if _code(error) != "BlobNotFound":
                    raise
                return {}
        return {block.id.encode(): block.size for block in blocks}

    async def staged_bytes(self, name: str) -> int:
        return sum((await self.staged_blocks(name)).values())

    async def copy_source(self, name: str, expires_at: int) -> str:
        # Put Block From URL needs a signature for its source even within one account.
        return await self._account.sign(self._name, name, BlobSasPermissions(read=True), expires_at)

    async def copy_block(self, name: str, block_id: bytes, source: str, start: int, length: int) -> None:
        async with calling(BLOB, TRANSFER_SECONDS):
            try:
                blob = self._container.get_blob_client(name)
                await blob.stage_block_from_url(block_id.decode(), source, start, length)
            except HttpResponseError as error:
                if error.status_code in (404, 416) and _code(error) != "ContainerNotFound":
                    raise BlobChanged from None
                raise

    async def join_blocks(
        self, name: str, block_ids: Sequence[bytes], content_type: str, metadata: Mapping[str, str]
    ) -> None:
        async with calling(BLOB, TRANSFER_SECONDS):
            with suppress(ResourceExistsError, ResourceModifiedError):
                await self._container.get_blob_client(name).commit_block_list(
                    [BlobBlock(block_id.decode()) for block_id in block_ids],
                    ContentSettings(content_type),
                    dict(metadata),
                    match_condition=MatchConditions.IfMissing,
                )

    async def download_url(self, name: str, content_type: str, disposition: str, expires_at: int) -> SignedUrl:
        # An uploader's Content-Encoding is stored with the blob, and would make a browser alter the bytes.
        headers = {"content_type": content_type, "content_disposition": disposition, "content_encoding": "identity"}
        permission = BlobSasPermissions(read=True)
        return SignedUrl(await self._account.sign(self._name, name, permission, expires_at, **headers))

    async def upload_url(self, name: str, content_type: str, metadata: Mapping[str, str], expires_at: int) -> SignedUrl:
        # `create` cannot overwrite, so a committed blob is out of the URL's reach. Azure has taken blocks under it
        # since version 2026-04-06; Azurite still wants `write` for them.
        permission = BlobSasPermissions(create=True, write=is_emulator(self._container.url))
        url = await self._account.sign(self._name, name, permission, expires_at)
        headers = {"x-ms-blob-type": "BlockBlob", "x-ms-blob-content-type": content_type}
        return SignedUrl(url, headers | {f"x-ms-meta-{field}": value for field, value in metadata.items()})

    async def _delete_batch(self, names: Collection[str]) -> Collection[str]:
        """Returns those that the batch did not delete."""
        async with calling(BLOB):
            answers = await self._container.delete_blobs(*names, delete_snapshots="include", raise_on_any_failure=False)
            gone = [
                answer.status_code == 202 or answer.headers.get("x-ms-error-code") == "BlobNotFound"
                async for answer in answers
            ]
        if len(gone) != len(names):
            return names
        return [name for name, deleted in zip(names, gone, strict=True) if not deleted]

    async def _delete_one(self, name: str) -> bool:
        blob = self._container.get_blob_client(name)
        async with calling(BLOB):
            try:
                try:
                    await blob.delete_blob(delete_snapshots="include")
                except HttpResponseError as error:
                    if _code(error) != "LeaseIdMissing":  # someone holds a lease on it
                        raise
                    await BlobLeaseClient(blob).break_lease(lease_break_period=0)
                    await blob.delete_blob(delete_snapshots="include")
            except HttpResponseError as error:
                if error.status_code in (409, 412):  # this blob's own trouble, such as a legal hold
                    return False
                if _code(error) != "BlobNotFound":
                    raise
        return True


def _code(error: HttpResponseError) -> str | None:
    return getattr(error, "error_code", None)


def _info(name: str, properties: BlobProperties) -> BlobInfo:
    # A listing leaves the quotes off an ETag, and other calls put them on.
    return BlobInfo(name, properties.size, properties.etag.strip('"'), properties.content_settings.content_type)
