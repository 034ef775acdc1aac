"""Tenants' claims. Isolation keys ignore case, so the first spelling to write under one keeps the others out."""

from __future__ import annotations

import unicodedata
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from state.model import times
from state.model.stored import Stored
from state.ports import Clock, Row, Table
from state.service.commit.codecs import Codec
from state.service.commit.record_table import Changes, RecordTable
from state.service.runtime.expiring_cache import ExpiringCache
from taskstate.protocol.errors import CleanupInProgress, IsolationKeyConflict, quoted
from taskstate.protocol.keys import exact, normal_id

CLAIM_MEMORY = 30 * times.SECOND
"""How long an instance may admit a spelling without reading its claim again, and so how long a release takes."""
PURGE_WAIT = CLAIM_MEMORY + times.IN_FLIGHT
"""By this long after a purge's mark has landed, so has every write that was made under a remembered claim."""
_LONGEST_RETRY = times.MINUTE
"""The clients give up on a longer Retry-After."""
_PARTITION = "tenants"
_PREFIX = "tenant::"


class Claim(Stored, frozen=True):
    """A tenant's stored record, which reserves its isolation key for one spelling."""

    created: int
    spelling: str | None = None
    """None after a release, and while only tokens without a spelling have written."""
    purged_at: int | None = None
    """When the tenant was purged.

    From then on the claim holds only if the tenant has state, which it may get from instances that remember the claim
    and still write under it.
    """
    free_at: int | None = None
    """When a purged tenant's key can go to another spelling.

    It is set by a second commit and does not count from `purged_at`, because the first commit may have landed late.
    """

    @property
    def due_at(self) -> int | None:
        return self.free_at or self.purged_at

    def is_free(self, now: int) -> bool:
        return self.free_at is not None and self.free_at <= now


_NO_CLAIM = Claim(created=0)
"""What an instance remembers of an isolation key for which it found no claim."""


class _ClaimCodec(Codec[Claim]):
    def encode(self, key: str, partition: str, record: Claim, stamp: str) -> Row:
        return replace(super().encode(key, partition, record, stamp), due_at=record.due_at)


class Tenants:
    def __init__(self, control: Table, clock: Clock, has_state: Callable[[str, bool], Awaitable[bool]]) -> None:
        """`has_state` takes an isolation key, and whether to search the rows that hold no entry too."""
        self._has_state = has_state
        self._claims = RecordTable(control, _ClaimCodec(Claim), clock)
        self._clock = clock
        self._recent: ExpiringCache[str, Claim] = ExpiringCache(clock, CLAIM_MEMORY)

    async def check(self, isolation: str, spelling: str, *, trust_absence: bool = False) -> Claim | None:
        """Refuses a spelling other than the claimed one. Returns the spelling's claim, if it has one in force.

        A remembered absence of a claim is used only with `trust_absence`, because another instance may have made the
        claim a moment ago.
        """
        claim = self._recent.get(isolation)
        if claim is None or not (_admits(claim, spelling) or (trust_absence and not _is_held(claim))):
            began = self._clock.monotonic()
            claim = await self._claims.get(_PARTITION, _PREFIX + isolation) or _NO_CLAIM
            self._recent.put(isolation, claim, read_at=began)
            await self._refuse_other(isolation, claim, spelling)
        return claim if _admits(claim, spelling) else None

    async def claim(self, isolation: str, spelling: str | None) -> Claim:
        """Claims the isolation key for the spelling, ahead of a write. Without a spelling, it only lists the tenant."""
        remembered = self._recent.get(isolation) or _NO_CLAIM
        if remembered is not _NO_CLAIM and _admits(remembered, spelling):
            return remembered
        key, began = _PREFIX + isolation, self._clock.monotonic()

        async def decide(records: dict[str, Claim | None]) -> tuple[Changes[Claim], Claim]:
            before, now = records[key], self._clock.now()
            claim = before or Claim(now)
            if spelling is not None:
                await self._refuse_other(isolation, claim, spelling)
                claim = claim if _is_held_by(claim, spelling) else replace(claim, spelling=spelling)
            elif claim.is_free(now) and not await self._in_force(isolation, claim, now):
                claim = replace(claim, spelling=None)
            if claim.purged_at is not None:
                claim = Claim(now, claim.spelling)
            return ({} if claim == before else {key: claim}), claim

        claim, _ = await self._claims.update(_PARTITION, (key,), decide, repeatable=True)
        return self._recent.put(isolation, claim, read_at=began)

    async def get(self, isolation: str) -> Claim | None:
        stored = await self._claims.get(_PARTITION, _PREFIX + isolation)
        return await self._in_force(isolation, stored, self._clock.now())

    async def stored_spelling(self, isolation: str) -> str | None:
        """The spelling in the key's claim, whether or not that is in force."""
        claim = await self._claims.get(_PARTITION, _PREFIX + isolation)
        return claim.spelling if claim else None

    async def release(self, isolation: str, spelling: str | None = None) -> None:
        """Leaves the key to the next spelling that writes. The tenant stays in the list.

        With `spelling`, only that spelling's claim is released.
        """
        await self._amend(
            isolation, lambda claim: replace(claim, spelling=None) if spelling in (None, claim.spelling) else claim
        )

    async def note_purge(self, isolation: str) -> None:
        await self._amend(isolation, lambda claim: replace(claim, purged_at=self._clock.now(), free_at=None))
        await self.settle_purge(_PREFIX + isolation)

    async def settle_purge(self, key: str) -> None:
        """Takes the next step for a purged tenant's claim: it sets `free_at`, and at that time removes the claim.

        If the tenant has state again by then, only the purge's mark goes.
        """

        async def decide(records: dict[str, Claim | None]) -> tuple[Changes[Claim], None]:
            claim, now = records[key], self._clock.now()
            if claim is not None and claim.purged_at is not None and claim.free_at is None:
                return {key: replace(claim, free_at=now + PURGE_WAIT)}, None
            if claim is None or not claim.is_free(now):
                return {}, None
            kept = await self._in_force(key.removeprefix(_PREFIX), claim, now)
            return {key: kept and replace(kept, purged_at=None, free_at=None)}, None

        await self._claims.update(_PARTITION, (key,), decide, repeatable=True)

    async def page(self, after: str, limit: int) -> tuple[list[tuple[str, Claim]], str | None]:
        """Isolation keys with their claims, and the key to go on after, unless it is the last page."""
        rows = await self._claims.table.scan(_PREFIX, after=after, limit=limit + 1, partition=_PARTITION)
        claims = {found.row.key.removeprefix(_PREFIX): self._claims.record(found) for found in rows[:limit]}
        now = self._clock.now()
        page = [(name, claim) for name, claim in claims.items() if await self._in_force(name, claim, now)]
        return page, rows[limit - 1].row.key if len(rows) > limit else None

    async def _in_force(self, isolation: str, claim: Claim | None, now: int) -> Claim | None:
        """Returns the claim, or None if its tenant was purged and has no state.

        Rows without an entry are searched only once the key could change hands, as a purge leaves many tombstones.
        """
        if claim is None or claim.purged_at is None:
            return claim
        return claim if await self._has_state(isolation, claim.is_free(now)) else None

    async def _refuse_other(self, isolation: str, claim: Claim, spelling: str) -> None:
        """Refuses the spelling if the claim is another's, until that tenant is purged and its last write has landed."""
        if not _is_held(claim) or _is_held_by(claim, spelling):
            return
        now = self._clock.now()  # before the search for state, or a write could land between the two
        if await self._in_force(isolation, claim, now):
            raise conflict(spelling, "the one that first wrote under it, which `taskstate tenants` shows")
        if not claim.is_free(now):
            wait = PURGE_WAIT if claim.free_at is None else claim.free_at - now
            raise CleanupInProgress(
                "Another spelling of this isolation key has just been purged. The key is free within three minutes.",
                retry_after=min(wait, _LONGEST_RETRY) / times.SECOND,
            )

    async def _amend(self, isolation: str, change: Callable[[Claim], Claim]) -> None:
        key = _PREFIX + isolation

        async def decide(records: dict[str, Claim | None]) -> tuple[Changes[Claim], None]:
            claim = records[key]
            return ({} if claim is None else {key: change(claim)}), None

        try:
            await self._claims.update(_PARTITION, (key,), decide, repeatable=True)
        finally:
            self._recent.forget(isolation)


def is_claim(row: Row) -> bool:
    return row.partition == _PARTITION


def same_spelling(one: str, other: str) -> bool:
    """Whether two spellings are equal, ignoring whether an accented letter was typed as one character or two."""
    return unicodedata.normalize("NFC", one) == unicodedata.normalize("NFC", other)


def conflict(spelling: str, other: str) -> IsolationKeyConflict:
    """Returns the error for a spelling that differs from the one in force.

    `other` describes that spelling without showing it, because it may be another tenant's name.
    """
    if normal_id(exact(spelling)) == exact(spelling):
        way_out = f"name this one with exact(), which gives {quoted(exact(spelling))}"
    else:
        way_out = "move the other to its exact() form, since exact() does not change a key in lower case"
    return IsolationKeyConflict(
        f"The isolation key {quoted(spelling)} differs only in letter case from {other}. "
        f"If they are one tenant, use that spelling. If they are two, {way_out}."
    )


def _is_held(claim: Claim | None) -> bool:
    return claim is not None and claim.spelling is not None


def _is_held_by(claim: Claim | None, spelling: str) -> bool:
    return claim is not None and claim.spelling is not None and same_spelling(claim.spelling, spelling)


def _admits(remembered: Claim, spelling: str | None) -> bool:
    """Whether a remembered claim admits the spelling. A marked claim does not, as it can end at any moment."""
    return remembered.purged_at is None and (spelling is None or _is_held_by(remembered, spelling))
