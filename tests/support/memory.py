"""The ports in memory, for the fault sweep and the simulation. They pass the same contract suite as the real ones."""

import itertools
import json

from msgspec.structs import replace

from state.ports import BlobChanged, BlobInfo, Conflict, Document, SignedUrl, Versioned
from taskstate.protocol.errors import Unavailable

_revisions = map(str, itertools.count())


class MemoryTable:
    def __init__(self):
        self.rows, self._opened = {}, False

    async def open(self):
        self._opened = True

    async def exists(self):
        return self._opened

    async def read(self, partition, keys, *, eventual=False):
        return {key: self.rows[key] for key in keys if key in self.rows and self.rows[key].row.partition == partition}

    async def scan(
        self,
        prefix,
        *,
        after="",
        before=None,
        reverse=False,
        limit,
        partition=None,
        listed_only=False,
        values=False,
        eventual=False,
    ):
        found = [
            versioned if values else replace(versioned, row=replace(versioned.row, value=None))
            for key, versioned in sorted(self.rows.items(), reverse=reverse)
            if key.startswith(prefix) and key > after and partition in (None, versioned.row.partition)
            if (versioned.row.listed or not listed_only) and (before is None or key < before)
        ]
        return found[:limit]

    async def due(self, now, *, limit, partition=None):
        timed = [found for found in self.rows.values() if found.row.due_at is not None]
        return [found for found in timed if found.row.due_at <= now and partition in (None, found.row.partition)][
            :limit
        ]

    def holds(self, write):
        if write.row is None and write.revision is None:
            return write.key in self.rows
        return write.revision == (self.rows[write.key].revision if write.key in self.rows else None)

    async def commit(self, partition, writes):
        assert 0 < len(writes) <= 100 and all(write.row is None or write.row.partition == partition for write in writes)
        if not all(map(self.holds, writes)):
            raise Conflict
        for write in writes:
            if write.row is None:
                self.rows.pop(write.key, None)
            else:
                self.rows[write.key] = Versioned(write.row, next(_revisions))
        return [write.row and self.rows[write.key].revision for write in writes]


class MemoryDocuments:
    def __init__(self):
        self.documents = {}
        self.on_change = lambda document_id: None

    async def open(self):
        pass

    async def read(self, document_id):
        return self.documents.get(document_id)

    def upsert(self, document_id, fields):
        self.documents[document_id] = Document(document_id, json.loads(json.dumps(fields)), next(_revisions))
        self.on_change(document_id)

    async def write(self, document):
        self._require_revision(document)
        self.upsert(document.id, document.fields)

    async def remove(self, document):
        self._require_revision(document)
        del self.documents[document.id]

    async def unseen_or_recent(self, since):
        for document in sorted(self.documents.values(), key=lambda document: int(document.revision)):
            if "seen" not in document.fields or int(document.revision) >= since:
                yield document, int(document.revision) + 1

    def _require_revision(self, document):
        if document.revision != (self.documents[document.id].revision if document.id in self.documents else None):
            raise Conflict


class MemoryBlobs:
    def __init__(self):
        self.blobs, self.staged = {}, {}
        self.on_change = lambda name: None

    async def open(self):
        pass

    async def put(self, name, data, content_type, metadata):
        self.blobs[name] = BlobInfo(name, len(data), next(_revisions), content_type), data
        self.on_change(name)
        return self.blobs[name][0]

    async def put_all(self, blobs):
        return [await self.put(blob.name, blob.data, blob.content_type, blob.metadata) for blob in blobs]

    async def stat(self, name):
        return self.blobs[name][0] if name in self.blobs else None

    async def get(self, name, etag, start, length):
        if name not in self.blobs or self.blobs[name][0].etag != etag:
            raise BlobChanged
        return self.blobs[name][1][start : start + length]

    async def delete(self, names):
        for name in names:
            self.staged.pop(name, None)
            if self.blobs.pop(name, None):
                self.on_change(name)
        return set()

    async def list(self):
        for info, _ in [*self.blobs.values()]:
            yield info

    async def staged_blocks(self, name):
        return {block_id: len(data) for block_id, data in self.staged.get(name, {}).items()}

    async def staged_bytes(self, name):
        return sum(map(len, self.staged.get(name, {}).values()))

    async def copy_source(self, name, expires_at):
        return name

    async def copy_block(self, name, block_id, source, start, length):
        if source not in self.blobs or self.blobs[source][0].size < start + length:
            raise BlobChanged
        self.staged.setdefault(name, {})[block_id] = self.blobs[source][1][start : start + length]

    async def join_blocks(self, name, block_ids, content_type, metadata):
        if name not in self.blobs:
            if not set(block_ids) <= set(self.staged.get(name, ())):
                raise Unavailable("The blocks are gone.")
            blocks = self.staged.pop(name)
            await self.put(name, b"".join(blocks[block_id] for block_id in block_ids), content_type, metadata)

    async def download_url(self, name, content_type, disposition, expires_at):
        return SignedUrl(f"memory:{name}")

    async def upload_url(self, name, content_type, metadata, expires_at):
        return SignedUrl(f"memory:{name}")


class MemoryAccount:
    def __init__(self):
        self._tables, self._documents, self._blobs = {}, {}, {}

    def table(self, container):
        return self._tables.setdefault(container, MemoryTable())

    def documents(self, container):
        return self._documents.setdefault(container, MemoryDocuments())

    def blobs(self, container):
        return self._blobs.setdefault(container, MemoryBlobs())

    async def close(self):
        pass
