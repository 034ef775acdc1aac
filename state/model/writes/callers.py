"""What a request says about itself beside its operations: its guards, and how to recognise a repeat."""

from __future__ import annotations

from msgspec import Struct

from state.model.stored import Stored


class LockGuard(Stored, frozen=True):
    """The write is to commit only while this acquisition of a lock lasts."""

    name: str
    """The lock's name, as a state id in the write's own namespace."""
    fence: int


class AttemptGuard(Stored, frozen=True):
    """The write, whatever its target, is to be accepted only while this attempt is its task's current one."""

    task_id: str
    """The task's stored id, in the write's own tenant."""
    attempt: int
    bound: bool = False
    """The guard is that of a token which is bound to the attempt, so it also ends when the task completes."""


class IdempotencyKey(Struct, frozen=True, gc=False):
    key: str
    """A hash of the caller's service and the Idempotency-Key that it sent."""
    fingerprint: str
    """A hash of the request."""
    target: str = ""
    """For an upload or a copy, a hash of the key that it saves."""
    made_up: bool = False
    """A client made the key up for one call, so it need be remembered only while that call may send it again."""
    formers: tuple[IdempotencyKey, ...] = ()
    """The same key as format 2 hashed it, under the name of each minted token that may have sent it."""


class WriteId(Struct, frozen=True, gc=False):
    """Identifies a write, so that a repeat is recognised. A writer numbers its writes, and sends one at a time."""

    writer: str
    number: int
    age: int | None = None
    """On a resend, the time since the first send."""
