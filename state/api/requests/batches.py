"""Transactions and bulk calls."""

from __future__ import annotations

from typing import Annotated, ClassVar

from msgspec import Meta, Raw, field

from state.api.requests.base import (
    Shape,
    array_of,
    described,
)
from state.api.requests.entries import PatchBody, SaveBody
from taskstate.protocol import limits
from taskstate.protocol.enums import Concurrency, Op

Ids = Annotated[Raw, described("State ids.", type="array", maxItems=limits.BULK_ITEMS, items={"type": "string"})]


class InlineFile(Shape, kw_only=True):
    """A small file, whose bytes are in the request."""

    base64: bytes
    content_type: str | None = None


class SaveItem(SaveBody, kw_only=True):
    """It has one of `value`, `file`, and `valueUpload` for a value that is past the body limit."""

    example: ClassVar[str] = '{"id": "a", "value": <any JSON>} or {"id": "a", "file": {"base64": "aGk="}}'

    id: str
    file: InlineFile | None = None


class SaveOperation(SaveBody, kw_only=True):
    example: ClassVar[str] = '{"op": "save", "id": "a", "value": <any JSON>}'

    op: Annotated[Op, Meta(extra_json_schema={"const": "save"})]
    id: str


class PatchOperation(PatchBody, kw_only=True):
    example: ClassVar[str] = '{"op": "patch", "id": "a", "increment": 1}'

    op: Annotated[Op, Meta(extra_json_schema={"const": "patch"})]
    id: str


class DeleteOperation(Shape, kw_only=True):
    example: ClassVar[str] = '{"op": "delete", "id": "a"}'

    op: Annotated[Op, Meta(extra_json_schema={"const": "delete"})]
    id: str
    etag: str | None = None


class CheckOperation(Shape, kw_only=True):
    """Holds if the entry has the etag. Without one: if it exists, or with `exists: false`, if it does not."""

    example: ClassVar[str] = '{"op": "check", "id": "a", "etag": "..."}'

    op: Annotated[Op, Meta(extra_json_schema={"const": "check"})]
    id: str
    etag: str | None = None
    exists: bool | None = None
    concurrency: Concurrency | None = None


class GetOperation(Shape, kw_only=True):
    """Reads the entry as the operations before it left it. An absent one is a 404 in this operation's result."""

    example: ClassVar[str] = '{"op": "get", "id": "a"}'

    op: Annotated[Op, Meta(extra_json_schema={"const": "get"})]
    id: str


class AnyOperation(Shape, kw_only=True, forbid_unknown_fields=False):
    example: ClassVar[str] = '{"op": "save" or "patch" or "delete" or "check" or "get", "id": "a", ...}'

    op: Op


class AnyItem(Shape, kw_only=True, forbid_unknown_fields=False):
    id: str = ""


OPERATIONS: dict[Op, type[SaveOperation | PatchOperation | DeleteOperation | CheckOperation | GetOperation]] = {
    Op.SAVE: SaveOperation,
    Op.PATCH: PatchOperation,
    Op.DELETE: DeleteOperation,
    Op.CHECK: CheckOperation,
    Op.GET: GetOperation,
}


class TransactionBody(Shape, kw_only=True):
    example: ClassVar[str] = '{"operations": [{"op": "save", "id": "a", "value": 1}]}'
    most_bytes: ClassVar[int] = limits.BODY_BYTES

    operations: Annotated[Raw, array_of(limits.TRANSACTION_OPERATIONS, *(op.__name__ for op in OPERATIONS.values()))]


class BulkSaveBody(Shape, kw_only=True):
    example: ClassVar[str] = '{"items": [{"id": "a", "value": 1}]}'
    most_bytes: ClassVar[int] = limits.BODY_BYTES

    items: Annotated[Raw, array_of(limits.BULK_ITEMS, SaveItem.__name__)]


class IdsBody(Shape, kw_only=True):
    example: ClassVar[str] = '{"ids": ["a", "b"]}'

    ids: Ids


class DeleteItem(Shape, kw_only=True):
    example: ClassVar[str] = '{"id": "a", "etag": "..."}'

    id: str
    etag: str | None = None


class BulkDeleteBody(Shape, kw_only=True):
    """Either `ids`, or `items` to give etags."""

    example: ClassVar[str] = '{"ids": ["a", "b"]} or {"items": [{"id": "a", "etag": "..."}]}'

    ids: Ids = field(default_factory=Raw)
    items: Annotated[Raw, array_of(limits.BULK_ITEMS, DeleteItem.__name__)] = field(default_factory=Raw)


class DeletePrefixBody(Shape, kw_only=True):
    example: ClassVar[str] = '{"prefix": "order::7", "dryRun": true}'

    prefix: str
    dry_run: bool = False
    """Only counts, up to 100,000 entries."""
