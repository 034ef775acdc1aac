"""Runs a request under its tenant's claim, however long the request takes."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from enum import Enum, auto
from http import HTTPStatus
from typing import TypeVar

from state.model import times
from state.service.access.tenants import CLAIM_MEMORY, PURGE_WAIT, Claim
from state.service.commit.before_commit import current_check
from state.service.stores.registry import Stores
from taskstate.protocol.errors import StateError, Unavailable

T = TypeVar("T")

_SHORTEST_TENANCY = PURGE_WAIT - CLAIM_MEMORY - times.CLOCK_SKEW
"""Another spelling's claim cannot come and go within this long of a request's admission."""


class Intent(Enum):
    """The most that a request may do to a tenant's state."""

    READ = auto()
    DELETE = auto()
    STORE = auto()


async def admit(
    stores: Stores, isolation: str, spelling: str | None, intent: Intent, work: Callable[[], Awaitable[T]]
) -> T:
    """Runs `work` if the spelling may use the isolation key. Only a request that may store something claims the key.

    The key can pass to another tenant while a request waits or queues. So the claim is confirmed before each commit,
    and before an answer that no commit has confirmed. The instance's memory of the claim usually makes that free.
    """
    tenants, began, committed = stores.tenants, stores.clock.monotonic(), False

    async def confirm(*, trust_absence: bool = False) -> Claim | None:
        if intent is Intent.STORE:
            return await tenants.claim(isolation, spelling)
        return None if spelling is None else await tenants.check(isolation, spelling, trust_absence=trust_absence)

    async def before_commit() -> None:
        nonlocal committed
        await confirm()
        committed = True

    async def before_answer() -> None:
        if spelling is None or (committed and intent is not Intent.READ):
            return
        # A tenant claims its key before its first write, and the claim outlasts its purge. So if no other spelling has
        # a claim now, `work` read nothing of another tenant's, unless it took so long that one came and went.
        claim = await tenants.check(isolation, spelling)
        if (claim is None or claim != admitted_by) and stores.clock.monotonic() - began > _SHORTEST_TENANCY:
            raise Unavailable("The request took so long that its isolation key may have changed hands.", retry_after=1)

    admitted_by = await confirm(trust_absence=intent is Intent.READ)
    reset = current_check.set(before_commit)
    try:
        result = await work()
    except StateError as error:
        if error.status < HTTPStatus.TOO_MANY_REQUESTS:  # a refusal can tell whether an entry exists
            await before_answer()
        raise
    finally:
        current_check.reset(reset)
    await before_answer()
    return result
