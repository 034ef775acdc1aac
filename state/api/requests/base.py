"""What the shapes of all requests are built from."""

from __future__ import annotations

from typing import Annotated, ClassVar

from msgspec import Meta, Raw, Struct

from taskstate.protocol import limits
from taskstate.protocol.enums import Consistency


def described(description: str, **schema: object) -> Meta:
    """Describes a field that is kept as text until its size has been checked."""
    return Meta(description=description, extra_json_schema=schema)


def array_of(most: int, *shapes: str) -> Meta:
    items = {"anyOf": [{"$ref": f"#/components/schemas/{shape}"} for shape in shapes]}
    return Meta(extra_json_schema={"type": "array", "maxItems": most, "items": items})


Value = Annotated[Raw, described("Any JSON value. It comes back exactly as it was sent.")]
Tags = Annotated[Raw, described("Text by name.", type=["object", "null"], additionalProperties={"type": "string"})]
Number = Annotated[Raw, described("Added exactly. An absent entry counts as 0.", type="number")]
Ttl = Annotated[float, Meta(ge=-1, le=limits.SECONDS, description="Whole seconds from this write; -1 is never.")]
Sha256 = Annotated[str, Meta(pattern="^[0-9a-fA-F]{64}$", max_length=64)]
Limit = Annotated[int, Meta(ge=1, le=limits.PAGE_ENTRIES, description="The most items in one page.")]
Moment = Annotated[str, Meta(description="ISO 8601; UTC unless it says otherwise.", examples=["2026-01-31T12:00:00Z"])]
TagTexts = Annotated[list[str], Meta(description="name:value. Repeat it for each tag.")]
ExpiresAt = Annotated[str, Meta(description="An exact end, in ISO 8601. Beside it, `ttl` is only recorded.")]
TtlIsTaskDefault = Annotated[bool, Meta(description="For imports: treat `ttl` as the store's defaultTaskStateTtl.")]


class Shape(Struct, kw_only=True, rename="camel", forbid_unknown_fields=True):
    """The base of request bodies and queries. A `Raw` field that the request leaves out is empty, unlike `null`."""

    example: ClassVar[str] = "{}"
    most_bytes: ClassVar[int] = limits.OPTIONS_BODY_BYTES
    optional: ClassVar[bool] = False
    """Whether the request may have no body at all."""


class NoQuery(Shape, kw_only=True):
    pass


class ReadQuery(Shape, kw_only=True):
    consistency: Consistency | None = None
    """By default the store's. An eventual read costs half as much on Cosmos, and may be behind."""


class PageQuery(Shape, kw_only=True):
    cursor: str = ""
    """The `cursor` of the last answer. Leave it out at first, and keep the rest of the request the same."""
