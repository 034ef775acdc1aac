"""Minting and revoking tokens."""

from __future__ import annotations

import re
from typing import Annotated, ClassVar

from msgspec import Meta

from state.api.auth.tokens import LONGEST_MINUTES, NAME_LENGTH
from state.api.requests.base import (
    Shape,
)
from taskstate.protocol import limits
from taskstate.protocol.enums import Permission
from taskstate.protocol.views import StateReference

_TOKEN_ID = re.compile(r"[A-Za-z0-9_-]{16,64}")
_TOKEN_START = "eyJhbGci"
"""How every token begins. A double click selects a token only up to its first dot, and that part looks like an id."""


class MintBody(Shape, kw_only=True):
    """A field that is left out is taken from the caller's token.

    The default scopes are those of state:read, state:write and state:delete that the caller has, and the default
    validity is 30 days, or until the caller's token expires.
    """

    example: ClassVar[str] = '{"taskId": "export-7", "validMinutes": 60}'
    optional: ClassVar[bool] = True

    name: Annotated[str, Meta(min_length=1, max_length=NAME_LENGTH)] | None = None
    """The token is named `<the caller's name>/<name>`. A store admits it by the first part."""
    scopes: Annotated[list[Permission], Meta(min_length=1, max_length=20)] | None = None
    isolation_key: str | None = None
    """Binds the token to this tenant."""
    task_id: str | None = None
    """Binds the token to this task and its sub-tasks. It can also read the tasks above it."""
    attempt: Annotated[int, Meta(ge=1, le=2**53)] | None = None
    """Binds the token to this attempt of its task, so that its writes end with the attempt."""
    read: (
        Annotated[
            list[str | StateReference],
            Meta(max_length=limits.TOKEN_READS, description="Prefixes of generic state, or references, to read too."),
        ]
        | None
    ) = None
    valid_minutes: Annotated[float, Meta(gt=0, le=LONGEST_MINUTES)] | None = None


class RevokeBody(Shape, kw_only=True):
    example: ClassVar[str] = '{"token": "<the token>"} or {"id": "<its id>"}'

    token: Annotated[str, Meta(max_length=16 * limits.KIB)] | None = None
    id: Annotated[str, Meta(extra_json_schema={"pattern": f"^{_TOKEN_ID.pattern}$"})] | None = None

    def __post_init__(self) -> None:
        if self.id is not None and not _TOKEN_ID.fullmatch(self.id.strip()):
            raise ValueError("That is neither a token nor a token's id, which has 16 to 64 letters, digits, - or _")
        if self.id is not None and self.id.strip().startswith(_TOKEN_START):
            raise ValueError("That is only the first of a token's three parts")
