"""Decides which of a closed task's receipts go with it. A receipt stays if an entry that its write named does."""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace

from state.model.records import Record
from state.model.tasks.records import TaskView
from state.model.writes.receipts import outlasts_close
from state.ports import Versioned
from state.service.runtime.concurrency import chunks
from state.service.stores.store import Store
from taskstate.protocol import limits
from taskstate.protocol.keys import Namespace


async def receipts_rule(
    store: Store, namespace: Namespace, rows: list[Versioned], generation: int, *, last_pass: bool
) -> Callable[[Record], Record]:
    """Reads the entries that the rows' receipts name, and returns the change that the close makes to a record."""
    now = store.clock.now()
    closed = [one for found in rows for one in store.records.record(found).receipts if one.outlived(generation)]
    keys = sorted({namespace.prefix + state_id for receipt in closed for state_id in receipt.state_ids})
    targets: dict[str, Record] = {}
    for part in chunks(keys, limits.TRANSACTION_OPERATIONS):
        for key, slot in (await store.records.read(namespace.task_key, part)).items():
            if slot.record is not None:
                targets[key.removeprefix(namespace.prefix)] = replace(slot.record, value=None)

    def change(record: Record) -> Record:
        staying = []
        for receipt in record.receipts:
            named = (targets[state_id] for state_id in receipt.state_ids if state_id in targets)
            if not receipt.outlived(generation):
                staying.append(receipt)
            elif outlasts_close(receipt, named, TaskView(generation), now):
                staying.append(replace(receipt, keep_after_task=True, state_ids=()))
            elif not last_pass:  # a write that keeps one of its entries may still be in flight
                staying.append(receipt)
        return replace(record, receipts=tuple(staying))

    return change
