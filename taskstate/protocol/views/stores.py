"""Stores, and whether they can serve."""

from __future__ import annotations

from typing import Literal

from msgspec import UNSET, UnsetType

from taskstate.protocol import limits
from taskstate.protocol.enums import Concurrency, Consistency
from taskstate.protocol.views.base import View


class Store(View):
    name: str
    concurrency: Concurrency
    consistency: Consistency
    partition_depth: int | None
    """How many segments of a generic id make its partition, if the store says."""
    default_ttl: int
    """The TTL in seconds of a save that gives none. -1 is never."""
    default_task_state_ttl: int | None
    """The same for task state that is not kept, if the store has its own."""
    body_limit: int = limits.BODY_BYTES
    """The largest request body that this deployment takes, in bytes."""


class StoreList(View):
    items: list[Store]


class Health(View):
    status: Literal["ok", "degraded"]
    problems: list[str] | UnsetType = UNSET
    """The error codes that storage gave, when the status is degraded."""


class Version(View):
    code: str
    """A digest of the files that the app runs from. `taskstate verify --source` compares it with a checkout's."""
