"""The options and the condition of a save. They are stored, because a direct upload keeps them until it commits."""

from __future__ import annotations

from state.model.stored import Stored


class Condition(Stored, frozen=True):
    etag: str | None = None
    exists: bool | None = None


class SaveOptions(Stored, frozen=True):
    ttl: int | None = None
    """None takes the store's default."""
    tags: dict[str, str] = {}
    sensitive: bool | None = None
    """None keeps the existing entry's setting. The same goes for `keep_after_task`."""
    keep_after_task: bool | None = None
    expires_at: int | None = None
    """An exact end, in place of the one that `ttl` would give."""
    ttl_is_task_default: bool = False
