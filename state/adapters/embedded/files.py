"""Blobs as plain files: one file per blob, holding its bytes and nothing else."""

from __future__ import annotations

import asyncio
import errno
import hashlib
import os
import secrets
import shutil
import time
from collections.abc import AsyncIterable, AsyncIterator, Collection, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from state.adapters.embedded import durable_files
from state.adapters.embedded.blob_writers import BlobWriters
from state.adapters.embedded.signed_urls import READ, WRITE, UrlSigner
from state.adapters.embedded.staged_blocks import StagedBlocks, copy_range
from state.ports import BlobChanged, BlobInfo, NewBlob, SignedUrl
from taskstate.protocol import limits
from taskstate.protocol.errors import InvalidRequest, StorageFull, Unavailable, detached

_WRITE_BYTES = limits.MIB
_REMEMBERED_UPLOADS = 64
_SECOND_NS = 10**9


class FileBlobs:
    """Drafts and blocks wait under a name of the blob's own, which deleting the blob removes: a crash leaks none."""

    def __init__(self, data: Path, folder: str, signer: UrlSigner) -> None:
        self._folder = folder
        self._root = data / "blobs" / folder
        self._staging = data / "staging"
        self._signer = signer
        self._writers = BlobWriters(self._write_all)
        # Remembered only to spare reading an upload's journal from its start for each block.
        self._blocks = lru_cache(_REMEMBERED_UPLOADS)(lambda name: StagedBlocks(self._staging_for(name)))

    def path(self, name: str) -> Path:
        return self._root / name

    async def open(self) -> None:
        with _translated():
            await asyncio.to_thread(durable_files.make_folder, self._root)

    async def put(self, name: str, data: bytes, content_type: str, metadata: Mapping[str, str]) -> BlobInfo:
        return (await self.put_all([NewBlob(name, data, content_type, metadata)]))[0]

    async def put_all(self, blobs: Sequence[NewBlob]) -> list[BlobInfo]:
        return await self._writers.write(blobs)

    def _write_all(self, blobs: Sequence[NewBlob]) -> list[BlobInfo]:
        drafts = [self._whole_draft(blob.name) for blob in blobs]
        with _translated():
            try:
                self._staging.mkdir(parents=True, exist_ok=True)
                infos = [_write(draft, blob) for draft, blob in zip(drafts, blobs, strict=True)]
                targets = {draft: self.path(blob.name) for draft, blob in zip(drafts, blobs, strict=True)}
                durable_files.publish(targets, overwrite=True)
            except OSError:
                for draft in drafts:
                    draft.unlink(missing_ok=True)
                raise
        return infos

    async def put_stream(self, name: str, chunks: AsyncIterable[bytes]) -> BlobInfo:
        with self._draft(name) as draft:
            with draft.open("wb") as file:
                await _fill(file, chunks)
            return await self._publish(draft, name)

    async def put_block(
        self, name: str, block_id: bytes, chunks: AsyncIterable[bytes], size: int, offset: int | None
    ) -> None:
        """`chunks` gives exactly `size` bytes, or raises. `offset` is the sender's hint of its place in the blob."""
        async with self._block(name, block_id, size, offset) as file:
            await _fill(file, chunks)

    async def put_block_list(self, name: str, block_ids: Sequence[bytes]) -> BlobInfo:
        with self._draft(name) as draft:
            await asyncio.to_thread(self._blocks(name).join, block_ids, draft)
            now = time.time_ns()
            os.utime(draft, ns=(now, now - now % _SECOND_NS + _list_mark(block_ids)))
            return await self._publish(draft, name)

    async def joined_from(self, name: str, block_ids: Sequence[bytes]) -> BlobInfo | None:
        """Returns the blob if this very block list made it."""
        with _translated(), suppress(FileNotFoundError):
            if (status := self.path(name).stat()).st_mtime_ns % _SECOND_NS == _list_mark(block_ids):
                return _info(name, status)
        return None

    async def staged_blocks(self, name: str) -> dict[bytes, int]:
        with _translated(), suppress(FileNotFoundError):
            return await asyncio.to_thread(self._blocks(name).sizes)
        return {}

    async def staged_bytes(self, name: str) -> int:
        size = 0
        with _translated(), suppress(FileNotFoundError):
            size += await asyncio.to_thread(self._blocks(name).stored_bytes)
            # A draft is a Put Blob that is under way, or that a crash cut short.
            size += sum(draft.stat().st_size for draft in self._staging_for(name).glob("*.draft"))
        return size

    async def copy_source(self, name: str, expires_at: int) -> str:
        return str(self.path(name))

    async def copy_block(self, name: str, block_id: bytes, source: str, start: int, length: int) -> None:
        # Not a hard link: damage to one file must not reach the other.
        def copy(target: BinaryIO) -> None:
            try:
                with open(source, "rb") as file:
                    copy_range(file, range(start, start + length), target)
            except (FileNotFoundError, EOFError):
                raise BlobChanged from None

        async with self._block(name, block_id, length, start) as file:
            await asyncio.to_thread(copy, file)

    async def join_blocks(
        self, name: str, block_ids: Sequence[bytes], content_type: str, metadata: Mapping[str, str]
    ) -> None:
        with suppress(InvalidRequest):  # another request has joined or deleted them, and the caller looks which
            if await self.stat(name) is None:
                await self.put_block_list(name, block_ids)

    async def discard_blocks(self, name: str) -> None:
        await asyncio.to_thread(self._clear_staging, name)

    async def open_blob(self, name: str) -> tuple[BinaryIO, BlobInfo] | None:
        """An open file stays whole even if the blob is deleted."""
        with _translated(), suppress(FileNotFoundError):
            file = self.path(name).open("rb")
            return file, _info(name, os.fstat(file.fileno()))
        return None

    async def stat(self, name: str) -> BlobInfo | None:
        with _translated(), suppress(FileNotFoundError):
            return _info(name, self.path(name).stat())
        return None

    async def get(self, name: str, etag: str, start: int, length: int) -> bytes:
        def read() -> bytes:
            with suppress(FileNotFoundError), self.path(name).open("rb") as file:
                file.seek(start)
                data = file.read(length)
                if _info(name, os.fstat(file.fileno())).etag == etag:
                    return data
            raise BlobChanged

        with _translated():
            return await asyncio.to_thread(read)

    async def delete(self, names: Collection[str]) -> set[str]:
        def remove() -> set[str]:
            left = set(durable_files.remove([self.path(name) for name in names], self._root))
            return {name for name in names if not self._clear_staging(name) or self.path(name) in left}

        with _translated():
            return await asyncio.to_thread(remove)

    async def list(self) -> AsyncIterator[BlobInfo]:
        for folder, _, files in os.walk(self._root):
            for file in files:
                if info := await self.stat(Path(folder, file).relative_to(self._root).as_posix()):
                    yield info

    async def download_url(self, name: str, content_type: str, disposition: str, expires_at: int) -> SignedUrl:
        return SignedUrl(self._signer.sign(READ, self._folder, name, expires_at, content_type, disposition))

    async def upload_url(self, name: str, content_type: str, metadata: Mapping[str, str], expires_at: int) -> SignedUrl:
        headers = {"x-ms-blob-type": "BlockBlob", "x-ms-blob-content-type": content_type}
        return SignedUrl(self._signer.sign(WRITE, self._folder, name, expires_at), headers)

    def _staging_for(self, name: str) -> Path:
        return self._staging / hashlib.sha256(os.fsencode(name)).hexdigest()[:32]

    def _whole_draft(self, name: str) -> Path:
        """The draft of a blob that the app writes itself. It has one writer, so it needs no folder."""
        return self._staging_for(name).with_suffix(".draft")

    @asynccontextmanager
    async def _block(self, name: str, block_id: bytes, size: int, offset: int | None) -> AsyncIterator[BinaryIO]:
        try:
            with _translated(), closing(await asyncio.to_thread(self._blocks(name).claim, size, offset)) as claim:
                yield claim.file
                # It is synced now, while other blocks are on the wire, and not all at the end.
                await asyncio.to_thread(claim.keep, block_id)
        except StorageFull:  # a blob that does not fit must not keep the disk full until its upload expires
            self._clear_staging(name)
            raise StorageFull("The data folder's disk is full. All of this blob's blocks were discarded.") from None

    def _new_draft(self, name: str) -> Path:
        draft = self._staging_for(name) / f"{secrets.token_hex(8)}.draft"
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
        return draft

    def _clear_staging(self, name: str) -> bool:
        shutil.rmtree(self._staging_for(name), ignore_errors=True)
        with suppress(OSError):
            self._whole_draft(name).unlink()
        return not (self._staging_for(name).exists() or self._whole_draft(name).exists())

    @contextmanager
    def _draft(self, name: str) -> Iterator[Path]:
        with _translated():
            draft = self._new_draft(name)
            try:
                yield draft
            finally:
                draft.unlink(missing_ok=True)

    async def _publish(self, draft: Path, name: str) -> BlobInfo:
        def publish() -> BlobInfo:
            info = _info(name, draft.stat())
            try:
                durable_files.publish({draft: self.path(name)}, overwrite=False)
            except FileExistsError:
                raise InvalidRequest("Another request has made the blob.") from None
            self._clear_staging(name)
            return info

        return await asyncio.to_thread(publish)


def _write(draft: Path, blob: NewBlob) -> BlobInfo:
    draft.write_bytes(blob.data)
    return _info(blob.name, draft.stat())


async def _fill(file: BinaryIO, chunks: AsyncIterable[bytes]) -> None:
    held: list[bytes] = []
    size = 0
    async for chunk in chunks:
        held.append(chunk)
        size += len(chunk)
        if size >= _WRITE_BYTES:
            await asyncio.to_thread(file.writelines, held)
            held, size = [], 0
    await asyncio.to_thread(file.writelines, held)


def _list_mark(block_ids: Sequence[bytes]) -> int:
    """A hash of a block list, as the fraction of a second in the modification time of the blob that it makes.

    There it appears together with the blob, outlasts a restart, and needs no second file. It is a multiple of 100 ns,
    as NTFS keeps nothing finer. On a coarser file system no list matches.
    """
    digest = hashlib.sha256(b" ".join(block_id.hex().encode() for block_id in block_ids)).digest()
    return 100 * (int.from_bytes(digest) % (_SECOND_NS // 100))


def _info(name: str, status: os.stat_result) -> BlobInfo:
    return BlobInfo(name, status.st_size, f"{status.st_mtime_ns:x}-{status.st_size:x}")


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        detached(error)
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise StorageFull(f"The data folder's disk is full ({error.strerror}). Nothing was written.") from None
        raise Unavailable(f"The data folder failed: {error.strerror}.", retry_after=1) from None
