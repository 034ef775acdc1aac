"""Runs a request under its tenant's claim, however long the request takes."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from enum import Enum, auto
from http import HTTPStatus
from typing import TypeVar

from state.service.access.tenants import Tenants
from state.service.commit.before_commit import current_check
from taskstate.protocol.errors import StateError

T = TypeVar("T")


class Intent(Enum):
    """The most that a request may do to a tenant's state."""

    READ = auto()
    DELETE = auto()
    STORE = auto()


async def admit(
    tenants: Tenants, isolation: str, spelling: str | None, intent: Intent, work: Callable[[], Awaitable[T]]
) -> T:
    """Runs `work` if the spelling may use the isolation key. Only a request that may store something claims the key.

    The key can pass to another tenant while a request waits or queues. So the claim is confirmed before each commit,
    and before an answer that no commit has confirmed. The instance's memory of the claim usually makes that free.
    """
    committed = False

    async def confirm(*, trust_absence: bool = False) -> None:
        if intent is Intent.STORE:
            await tenants.claim(isolation, spelling)
        elif spelling is not None:
            await tenants.check(isolation, spelling, trust_absence=trust_absence)

    async def before_commit() -> None:
        nonlocal committed
        await confirm()
        committed = True

    async def before_answer() -> None:
        # A tenant claims its key before its first write. So if no other spelling has a claim by now, `work` read
        # nothing of another tenant's.
        if spelling is not None and (intent is Intent.READ or not committed):
            await tenants.check(isolation, spelling)

    await confirm(trust_absence=intent is Intent.READ)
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
