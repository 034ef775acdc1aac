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

    @property
    def due_at(self) -> int | None:
        """For a purged tenant, the time by which every write under a remembered claim has landed."""
        return None if self.purged_at is None else self.purged_at + CLAIM_MEMORY + times.IN_FLIGHT


_NO_CLAIM = Claim(created=0)
"""What an instance remembers of an isolation key for which it found no claim."""


class _ClaimCodec(Codec[Claim]):
    def encode(self, key: str, partition: str, record: Claim, stamp: str) -> Row:
        return replace(super().encode(key, partition, record, stamp), due_at=record.due_at)


class Tenants:
    def __init__(self, control: Table, clock: Clock, has_state: Callable[[str], Awaitable[bool]]) -> None:
        self._has_state = has_state
        self._claims = RecordTable(control, _ClaimCodec(Claim), clock)
        self._clock = clock
        self._recent: ExpiringCache[str, Claim] = ExpiringCache(clock, CLAIM_MEMORY)

    async def check(self, isolation: str, spelling: str, *, trust_absence: bool = False) -> bool:
        """Refuses a spelling other than the claimed one. Returns whether any spelling has claimed the key.

        A remembered absence of a claim is used only with `trust_absence`, because another instance may have made the
        claim a moment ago.
        """
        claim = self._recent.get(isolation)
        if claim is not None and (_is_held_by(claim, spelling) or (trust_absence and not _is_held(claim))):
            return _is_held(claim)
        began = self._clock.monotonic()
        claim = await self._in_force(isolation, await self._claims.get(_PARTITION, _PREFIX + isolation), spelling)
        self._recent.put(isolation, claim or _NO_CLAIM, read_at=began)
        _refuse_other(claim, spelling)
        return _is_held(claim)

    async def claim(self, isolation: str, spelling: str | None) -> None:
        """Claims the isolation key for the spelling, ahead of a write. Without a spelling, it only lists the tenant."""
        remembered = self._recent.get(isolation) or _NO_CLAIM
        in_force = remembered is not _NO_CLAIM and remembered.purged_at is None
        if in_force and (spelling is None or _is_held_by(remembered, spelling)):
            return
        key, began = _PREFIX + isolation, self._clock.monotonic()

        async def decide(records: dict[str, Claim | None]) -> tuple[Changes[Claim], Claim]:
            before = records[key]
            claim = await self._in_force(isolation, before, spelling)
            if claim is None and before is not None:
                self._refuse_if_remembered(before, spelling)
            claim = replace(claim or Claim(self._clock.now()), purged_at=None)
            if spelling is not None:
                _refuse_other(claim, spelling)
                claim = replace(claim, spelling=claim.spelling or spelling)
            return ({} if claim == before else {key: claim}), claim

        claim, _ = await self._claims.update(_PARTITION, (key,), decide, repeatable=True)
        self._recent.put(isolation, claim, read_at=began)

    async def get(self, isolation: str) -> Claim | None:
        return await self._in_force(isolation, await self._claims.get(_PARTITION, _PREFIX + isolation))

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
        await self._amend(isolation, lambda claim: replace(claim, purged_at=self._clock.now()))

    async def settle_purge(self, key: str) -> None:
        """Removes a purged tenant's claim that is due. If the tenant has state again, only the purge's mark goes."""

        async def decide(records: dict[str, Claim | None]) -> tuple[Changes[Claim], None]:
            claim = records[key]
            if claim is None or claim.due_at is None or self._clock.now() < claim.due_at:
                return {}, None
            kept = await self._in_force(key.removeprefix(_PREFIX), claim)
            return {key: kept and replace(kept, purged_at=None)}, None

        await self._claims.update(_PARTITION, (key,), decide, repeatable=True)

    async def page(self, after: str, limit: int) -> tuple[list[tuple[str, Claim]], str | None]:
        """Isolation keys with their claims, and the key to go on after, unless it is the last page."""
        rows = await self._claims.table.scan(_PREFIX, after=after, limit=limit + 1, partition=_PARTITION)
        claims = {found.row.key.removeprefix(_PREFIX): self._claims.record(found) for found in rows[:limit]}
        page = [(isolation, claim) for isolation, claim in claims.items() if await self._in_force(isolation, claim)]
        return page, rows[limit - 1].row.key if len(rows) > limit else None

    async def _in_force(self, isolation: str, claim: Claim | None, asked_by: str | None = None) -> Claim | None:
        """Returns the claim, or None if its tenant was purged and has no state.

        A purged tenant's own spelling gets None without the search for state, since finding no claim does it no harm.
        """
        if claim is None or claim.purged_at is None:
            return claim
        is_own = asked_by is not None and _is_held_by(claim, asked_by)
        return claim if not is_own and await self._has_state(isolation) else None

    def _refuse_if_remembered(self, purged: Claim, spelling: str | None) -> None:
        """Refuses another spelling while an instance may still remember the purged tenant's claim.

        That instance would let the purged tenant read what the next tenant writes.
        """
        assert purged.purged_at is not None
        wait = purged.purged_at + CLAIM_MEMORY + times.CLOCK_SKEW - self._clock.now()
        if wait > 0 and spelling is not None and _is_held(purged) and not _is_held_by(purged, spelling):
            raise CleanupInProgress(
                "Another spelling of this isolation key has just been purged. The key is free in a moment.",
                retry_after=wait / times.SECOND,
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
        way_out = "move the other to its exact() form. This one is in lower case, which exact() leaves the same key"
    return IsolationKeyConflict(
        f"The isolation key {quoted(spelling)} differs only in letter case from {other}. "
        f"If they are one tenant, use that spelling. If they are two, {way_out}."
    )


def _is_held(claim: Claim | None) -> bool:
    return claim is not None and claim.spelling is not None


def _is_held_by(claim: Claim | None, spelling: str) -> bool:
    return claim is not None and claim.spelling is not None and same_spelling(claim.spelling, spelling)


def _refuse_other(claim: Claim | None, spelling: str) -> None:
    if _is_held(claim) and not _is_held_by(claim, spelling):
        raise conflict(spelling, "the one that first wrote under it, which `taskstate tenants` shows")
