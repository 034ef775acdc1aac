"""Revoked tokens. An instance looks up each token that it meets twice a minute, however many have been revoked."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from state.model import times
from state.model.stored import Stored
from state.ports import Conflict, Uncertain, Write
from state.service.commit.codecs import Codec
from state.service.commit.record_table import Changes, RecordTable
from state.service.runtime.concurrency import SharedResult
from state.service.runtime.expiring_cache import ExpiringCache
from state.service.stores.registry import Stores
from taskstate.protocol.errors import StateError

_PARTITION = "revoked"
_PREFIX = "revoked::"
_SAMPLE = 20
_KEPT_PAST_EXPIRY = 6 * times.DAY
"""How long a revocation is kept after its token expires.

An upload's commit checks the token that began the upload, which may have expired five days earlier.
"""


class Revocation(Stored, frozen=True):
    """The stored record that a token has been revoked."""

    at: int
    by: str
    until: int | None = None
    """The token's expiry, where it is known. The tokens minted from it expire no later."""


class Revocations:
    def __init__(self, stores: Stores) -> None:
        self._stores = stores
        self._clock = stores.clock
        self._table = RecordTable(stores.control, Codec(Revocation), stores.clock)
        self._lookups: ExpiringCache[tuple[str, ...], SharedResult[bool]] = ExpiringCache(
            stores.clock, times.REVOCATION_MEMORY
        )
        self._revoked_here: ExpiringCache[str, bool] = ExpiringCache(stores.clock, times.REVOCATION_MEMORY)
        """The tokens that this instance has just revoked. A remembered lookup may be older than their revocation."""

    async def covers(self, token_ids: Iterable[str]) -> bool:
        """Whether any token of a chain is revoked. If storage fails, this raises rather than give an old answer."""
        chain = tuple(token_ids)
        lookup = self._lookups.get(chain) or self._lookups.put(chain, SharedResult(partial(self._look_up, chain)))
        return await lookup.get() or any(map(self._revoked_here.get, chain))

    async def revoke(self, token_id: str, by: str, until: int | None) -> None:
        key = _PREFIX + token_id

        async def decide(records: dict[str, Revocation | None]) -> tuple[Changes[Revocation], None]:
            return ({} if records[key] else {key: Revocation(self._clock.now(), by, until)}), None

        await self._table.update(_PARTITION, (key,), decide, repeatable=True)
        self._revoked_here.put(token_id, True)
        with suppress(StateError, Conflict, Uncertain):  # the next revocation will try
            await self._remove_expired_near(key)

    async def _look_up(self, chain: tuple[str, ...]) -> bool:
        await self._stores.ready()
        return bool(await self._stores.control.read(_PARTITION, [_PREFIX + name for name in dict.fromkeys(chain)]))

    async def _remove_expired_near(self, key: str) -> None:
        """Removes the revocations of long-expired tokens among the rows next to `key`.

        Ids are random, so those rows are a fair sample, which keeps the needless rows to about one in twenty.
        """
        table = self._stores.control
        rows = await table.scan(_PREFIX, after=key, limit=_SAMPLE, partition=_PARTITION)
        if len(rows) < _SAMPLE:
            rows += await table.scan(_PREFIX, before=key, limit=_SAMPLE - len(rows), partition=_PARTITION)
        long_ago = self._clock.now() - _KEPT_PAST_EXPIRY
        expired = [found for found in rows if (self._table.record(found).until or long_ago) < long_ago]
        if expired:
            await table.commit(_PARTITION, [Write(found.row.key, None, found.revision) for found in expired])
