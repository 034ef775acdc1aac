"""Finds the receipts of format 2, which hashed an idempotency key together with a minted token's whole name.

A redelivery may go to another worker, whose token has another name. So for as long as such receipts can be valid, a key
is also looked up under each name that they show.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from state.model import times
from state.model.records import Record
from state.model.writes import receipts
from state.model.writes.callers import IdempotencyKey
from state.ports import Clock
from state.service.commit.record_table import RecordTable
from state.service.runtime.expiring_cache import ExpiringCache
from taskstate.protocol import limits
from taskstate.protocol.keys import Namespace

_PAGES_FOR_A_REQUEST = 10
"""A request reads no more pages than this, and the next goes on. Receipts sort by a hash, so most names come early."""


@dataclass
class _Scan:
    names: set[str] = field(default_factory=set)
    after: str | None = ""
    """The key to go on after, or None once every receipt has been read."""


class FormerKeys:
    def __init__(self, records: RecordTable[Record], clock: Clock, until: int) -> None:
        """The store may hold a valid receipt of format 2 until the time `until`."""
        self._records = records
        self._clock = clock
        self._until = until
        self._scans: ExpiringCache[Namespace, _Scan] = ExpiringCache(clock, times.HOUR)

    async def names(self, namespace: Namespace, caller: str) -> list[str]:
        """Returns the names of the minted tokens that may have sent the caller's key before, its own name first."""
        if self._clock.now() >= self._until:
            return []
        scan = self._scans.get(namespace) or self._scans.put(namespace, _Scan())
        for _ in range(_PAGES_FOR_A_REQUEST):
            await self._read_page(namespace, scan)
        minted = caller.partition("/")[0] + "/"
        return [name for name in dict.fromkeys((caller, *scan.names)) if name.startswith(minted)]

    async def used(self, name: IdempotencyKey, namespace: Namespace, partition: str) -> IdempotencyKey | None:
        """Returns the former key that has a receipt in the partition, or else the first, if there are any."""
        if len(name.formers) > 1:
            rows = {receipts.row_key(namespace, partition, former, 0): former for former in name.formers}
            for row, slot in (await self._records.read(partition, list(rows))).items():
                if slot.record is not None:
                    return rows[row]
        return next(iter(name.formers), None)

    async def _read_page(self, namespace: Namespace, scan: _Scan) -> None:
        if scan.after is None:
            return
        rows = await self._records.table.scan(
            receipts.row_prefix(namespace),
            after=scan.after,
            limit=limits.PAGE_ENTRIES,
            partition=None if namespace.task_id is None else namespace.task_key,
        )
        for found in rows:
            if found.row.body.startswith(b"[2,"):
                for receipt in self._records.record(found).receipts:
                    scan.names.update(answer.entry.modified_by for answer in receipt.answers if answer.entry)
        scan.after = rows[-1].row.key if len(rows) == limits.PAGE_ENTRIES else None
