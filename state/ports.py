"""What the app asks of a database, a blob store, an event sink and a clock. Adapters know no rules.

Every call may raise `Unavailable`, `Throttled` or `StorageFull`. From a commit, those mean that nothing was written.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from typing import Any, Protocol

from msgspec import Struct

FORMAT = 3
"""The version of everything stored. See docs/stored-format.md."""


class Conflict(Exception):
    """A write's condition did not hold, and nothing was written."""


class Uncertain(Exception):
    """A write was sent and no answer came. It may have applied, and may yet."""


class BlobChanged(Exception):
    """The blob is absent, or does not have the ETag that the reader expects."""


class Row(Struct, frozen=True, gc=False):
    key: str
    partition: str
    body: bytes
    """JSON whose numbers all fit a double."""
    value: bytes | None = None
    """UTF-8 text, which comes back exactly."""
    stamp: str = ""
    """Names the write, so that a writer who got no reply can recognise it."""
    listed: bool = True
    """False for a row that holds nothing for callers to find."""
    due_at: int | None = None
    disposable: bool = False
    """All that is due is the row's removal. A database that can do that by itself need not report it as due."""
    failures: int = 0
    """How often in a row the sweep has failed on it."""


class Versioned(Struct, frozen=True, gc=False):
    row: Row
    revision: str
    """Changes with every write, and never comes back."""


class Write(Struct, frozen=True, gc=False):
    """Create (no revision), replace (row and revision) or remove (no row), if the key is at that revision."""

    key: str
    row: Row | None
    revision: str | None


class Table(Protocol):
    """Rows by key. Unless `eventual` is set, a read sees every acknowledged commit."""

    async def open(self) -> None:
        """Makes the table ready. Raises `Misconfigured` if a setting of the database would break a promise."""

    async def read(self, partition: str, keys: Sequence[str], *, eventual: bool = False) -> dict[str, Versioned]:
        """Those of up to 100 keys that exist, in one call. Not a snapshot."""

    async def scan(
        self,
        prefix: str,
        *,
        after: str = "",
        before: str | None = None,
        reverse: bool = False,
        limit: int,
        partition: str | None = None,
        listed_only: bool = False,
        values: bool = False,
        eventual: bool = False,
    ) -> list[Versioned]:
        """Rows whose key starts with `prefix` and lies strictly between `after` and `before`, in UTF-8 order.

        With `reverse`, from the highest down. Fewer than `limit` is the end.
        """

    async def due(self, now: int, *, limit: int, partition: str | None = None) -> list[Versioned]:
        """Rows with `due_at <= now`, with their values, in any order. Fewer than `limit` is all of them."""

    async def commit(self, partition: str, writes: Sequence[Write]) -> list[str | None]:
        """Applies all of up to 100 writes, durably, or none. Returns their new revisions.

        Raises `Conflict` or `Uncertain`.
        """


class Document(Struct, frozen=True):
    id: str
    fields: dict[str, Any]
    revision: str | None = None


class Documents(Protocol):
    """The `tasks` container: free-form documents that orchestrators may write too."""

    async def open(self) -> None: ...

    async def read(self, document_id: str) -> Document | None: ...

    async def write(self, document: Document) -> None:
        """Creates it, or replaces it at its revision. Raises `Conflict` or `Uncertain`."""

    async def remove(self, document: Document) -> None:
        """Raises `Conflict` or `Uncertain`."""

    def unseen_or_recent(self, since: int) -> AsyncIterator[tuple[Document, int]]:
        """The documents with no field `seen`, and those written from `since` on, oldest first.

        Each comes with a position: as `since`, it finds the documents that follow, and whatever this call was too
        early for. The first is 0.
        """


class BlobInfo(Struct, frozen=True):
    name: str
    size: int
    etag: str
    """Without quotes."""
    content_type: str | None = None
    """None where the store keeps none."""


class SignedUrl(Struct, frozen=True):
    url: str
    """Absolute, or a path on the app's own origin."""
    headers: dict[str, str] = {}


class Blobs(Protocol):
    async def open(self) -> None: ...

    async def put(self, name: str, data: bytes, content_type: str, metadata: Mapping[str, str]) -> BlobInfo:
        """Durably, and all or nothing. After an error the blob may exist, or may yet."""

    async def stat(self, name: str) -> BlobInfo | None: ...

    async def get(self, name: str, etag: str, start: int, length: int) -> bytes:
        """A range that lies within the blob. Raises `BlobChanged`."""

    async def delete(self, names: Collection[str]) -> set[str]:
        """Deletes those that exist, with anything staged for them. Returns those that could not be deleted."""

    def list(self) -> AsyncIterator[BlobInfo]: ...

    async def staged_blocks(self, name: str) -> dict[bytes, int]:
        """The size of each block that was put and is in no blob yet, by its id."""

    async def staged_bytes(self, name: str) -> int:
        """All that is stored for a blob that does not exist yet."""

    async def copy_source(self, name: str, expires_at: int) -> str:
        """How `copy_block` finds this blob, also from another container or account. It may be a credential."""

    async def copy_block(self, name: str, block_id: bytes, source: str, start: int, length: int) -> None:
        """Stages a range of the source as a block. Raises `BlobChanged` if the source does not have that range."""

    async def join_blocks(
        self, name: str, block_ids: Sequence[bytes], content_type: str, metadata: Mapping[str, str]
    ) -> None:
        """Makes the blob from its staged blocks, unless it exists."""

    async def download_url(self, name: str, content_type: str, disposition: str, expires_at: int) -> SignedUrl:
        """Its responses have this Content-Type and Content-Disposition, and the bytes as stored."""

    async def upload_url(self, name: str, content_type: str, metadata: Mapping[str, str], expires_at: int) -> SignedUrl:
        """Takes Put Blob, Put Block and Put Block List, for this name alone."""


class Account(Protocol):
    """A database and a blob store that belong together. Nothing connects until a container is opened."""

    def table(self, container: str) -> Table: ...

    def documents(self, container: str) -> Documents: ...

    def blobs(self, container: str) -> Blobs: ...

    async def close(self) -> None: ...


class Event(Struct, frozen=True):
    id: str
    """The same each time that the event is delivered."""
    type: str
    subject: str
    time: int
    data: dict[str, Any]


class EventSink(Protocol):
    async def publish(self, events: Sequence[Event]) -> None: ...

    async def close(self) -> None: ...


class Clock:
    """The system's. Tests put another in its place."""

    def now(self) -> int:
        return time.time_ns() // 1_000_000

    def monotonic(self) -> int:
        """For durations: it never steps back."""
        return time.monotonic_ns() // 1_000_000

    async def sleep(self, duration: float) -> None:
        await asyncio.sleep(duration / 1000)
