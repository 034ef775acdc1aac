"""Tokens."""

from __future__ import annotations

from datetime import datetime

from taskstate.protocol.enums import Permission
from taskstate.protocol.views.base import View
from taskstate.protocol.views.entries import StateReference


class TokenInfo(View):
    id: str
    name: str
    scopes: list[Permission]
    isolation_key: str | None
    """The tenant that the token is bound to, or `*` if each request picks one."""
    task_id: str | None
    attempt: int | None
    read: list[str | StateReference]
    """The prefixes and the entries that a task's token may read beside its task."""
    expires_at: datetime


class Token(TokenInfo):
    token: str


class Revoked(View):
    id: str
