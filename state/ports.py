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
"""The version of everything stored. See docs/internals/stored-format.md."""


class Conflict(Exception):
    """A write's condition did not hold, and nothing was written."""


class Uncertain(Exception):
    """A write was sent and no answer came. It may have applied, or may still apply."""


class BlobChanged(Exception):
    """The blob is absent, or does not have the ETag that the reader expects."""


class Row(Struct, frozen=True, gc=False):
    """A record as a database holds it."""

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
    """When the sweep should next attend to the row, or None for never."""
    disposable: bool = False
    """Nothing is due but the row's removal. A database that removes such rows by itself need not report them as due."""
    failures: int = 0
    """How many consecutive times the sweep has failed on the row."""


class Versioned(Struct, frozen=True, gc=False):
    row: Row
    revision: str
    """The revision changes with every write of the row, and no value is ever used twice."""


class Write(Struct, frozen=True, gc=False):
    """A conditional change of a row: a create (no revision), a replacement (row and revision) or a removal (no row).

    A removal with no revision asks only that the row exists.
    """

    key: str
    row: Row | None
    revision: str | None


class Table(Protocol):
    """Rows by key. Unless `eventual` is set, a read sees every acknowledged commit."""

    async def open(self) -> None:
        """Makes the table ready. Raises `Misconfigured` if a setting of the database would break a promise."""

    async def exists(self) -> bool:
        """Whether the table is there. Unlike `open`, this never creates it."""

    async def read(self, partition: str, keys: Sequence[str], *, eventual: bool = False) -> dict[str, Versioned]:
        """Reads up to 100 keys in one call, and returns the rows that exist. The result is not a snapshot."""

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
        """Returns the rows whose key starts with `prefix` and lies strictly between `after` and `before`.

        They come in UTF-8 order, or with `reverse` from the highest down. Fewer than `limit` rows means that there are
        no more.
        """

    async def due(self, now: int, *, limit: int, partition: str | None = None) -> list[Versioned]:
        """Returns the rows with `due_at <= now`, with their values, in any order.

        Fewer than `limit` rows means that there are no more.
        """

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
        """Creates the document, or replaces it if it is still at its revision. Raises `Conflict` or `Uncertain`."""

    async def remove(self, document: Document) -> None:
        """Removes the document if it is still at its revision. Raises `Conflict` or `Uncertain`."""

    def unseen_or_recent(self, since: int) -> AsyncIterator[tuple[Document, int]]:
        """Yields the documents with no field `seen`, and those written from the position `since` on, oldest first.

        Each document comes with a position. A later call with that position finds the documents that follow it, and any
        that were not yet visible to this call. The first position is 0.
        """


class BlobInfo(Struct, frozen=True):
    name: str
    size: int
    etag: str
    """The blob store's ETag, without quotes."""
    content_type: str | None = None
    """None if the blob store keeps no content types."""


class NewBlob(Struct, frozen=True, gc=False):
    name: str
    data: bytes
    content_type: str
    metadata: Mapping[str, str]


class SignedUrl(Struct, frozen=True):
    url: str
    """Absolute, or a path on the app's own origin."""
    headers: dict[str, str] = {}


class Blobs(Protocol):
    """One container of a blob store."""

    async def open(self) -> None: ...

    async def put(self, name: str, data: bytes, content_type: str, metadata: Mapping[str, str]) -> BlobInfo:
        """Writes a blob durably, whole or not at all. After an error the blob may exist, or may still appear."""

    async def put_all(self, blobs: Sequence[NewBlob]) -> list[BlobInfo]:
        """Does a `put` of each of a few blobs, all at once. After an error any of them may exist, or still appear."""

    async def stat(self, name: str) -> BlobInfo | None: ...

    async def get(self, name: str, etag: str, start: int, length: int) -> bytes:
        """Reads a range, which must lie within the blob. Raises `BlobChanged`."""

    async def delete(self, names: Collection[str]) -> set[str]:
        """Deletes the blobs that exist, and their staged blocks. Returns the names that could not be deleted."""

    def list(self) -> AsyncIterator[BlobInfo]: ...

    async def staged_blocks(self, name: str) -> dict[bytes, int]:
        """Returns the size of each block that has been staged for the blob and not yet joined, by block id."""

    async def staged_bytes(self, name: str) -> int:
        """Returns how many bytes are stored for a blob that does not exist yet."""

    async def copy_source(self, name: str, expires_at: int) -> str:
        """Returns the `source` by which `copy_block` finds this blob, also from another container or account.

        The result may be a credential.
        """

    async def copy_block(self, name: str, block_id: bytes, source: str, start: int, length: int) -> None:
        """Stages a range of the source as a block. Raises `BlobChanged` if the source does not have that range."""

    async def join_blocks(
        self, name: str, block_ids: Sequence[bytes], content_type: str, metadata: Mapping[str, str]
    ) -> None:
        """Makes the blob from its staged blocks, unless it exists."""

    async def download_url(self, name: str, content_type: str, disposition: str, expires_at: int) -> SignedUrl:
        """Returns a URL that serves the blob's bytes as stored, with this Content-Type and Content-Disposition."""

    async def upload_url(self, name: str, content_type: str, metadata: Mapping[str, str], expires_at: int) -> SignedUrl:
        """Returns a URL that accepts Put Blob, Put Block and Put Block List, for this name alone."""


class Account(Protocol):
    """A database and a blob store that belong together. Nothing connects until a container is opened."""

    def table(self, container: str) -> Table: ...

    def documents(self, container: str) -> Documents: ...

    def blobs(self, container: str) -> Blobs: ...

    async def close(self) -> None: ...


class Event(Struct, frozen=True):
    """A lifecycle event that the app publishes, such as the end of a task's cleanup."""

    id: str
    """The id is the same each time that the event is delivered."""
    type: str
    subject: str
    time: int
    data: dict[str, Any]


class EventSink(Protocol):
    async def publish(self, events: Sequence[Event]) -> None: ...

    async def close(self) -> None: ...


class Clock:
    """The system's clock, in milliseconds. Tests put another in its place."""

    def now(self) -> int:
        return time.time_ns() // 1_000_000

    def monotonic(self) -> int:
        """Returns a time for measuring durations, which never steps back."""
        return time.monotonic_ns() // 1_000_000

    async def sleep(self, duration: float) -> None:
        await asyncio.sleep(duration / 1000)
