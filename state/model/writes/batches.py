"""Decides the one commit that applies a batch of operations on one partition, given the records that they name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from state.model.records import EMPTY, Receipt, Record
from state.model.writes import locks, receipts, rules, write_ids
from state.model.writes.callers import IdempotencyKey, WriteId
from state.model.writes.operations import Operation, Outcome, Save
from state.model.writes.rules import Fetched, NeedsIO, WriteContext
from taskstate.protocol.errors import IdempotencyKeyReused, StateError, detached

Result = Outcome | StateError


class Group(Struct, frozen=True, gc=False):
    """Operations that apply all together or not at all: a transaction's, or a single one."""

    indexes: range
    receipt_key: str | None = None
    receipt_home: str | None = None
    """The key of the row that stores the receipt: `receipt_key`, or the first entry's if the commit is full."""


class Batch(Struct, frozen=True, gc=False):
    """The operations that go into one commit."""

    operations: Sequence[Operation]
    groups: Sequence[Group]
    fetched: Sequence[Fetched]
    """The I/O done so far for each operation, in the order of `operations`."""
    atomic: bool
    lock_key: str | None = None


class NeedsIOs(NeedsIO):
    """All the I/O that a batch needs before it can be decided, with the index of the operation that needs each."""

    def __init__(self, by_index: list[tuple[int, NeedsIO]]) -> None:
        super().__init__()
        self.by_index = by_index


class Decision:
    """What a batch does to the given records.

    `changes` is what to commit, and `results` what to answer once that has succeeded. The constructor raises
    `NeedsIOs`.
    """

    def __init__(self, batch: Batch, records: Mapping[str, Record | None], context: WriteContext, unique: str) -> None:
        self.changes: dict[str, Record | None] = {}
        self.results: list[Result] = []
        self.changes_state = False
        """Whether an operation changes its key. Writing only a receipt, or a key that was only read, does not count."""
        self._batch = batch
        self._records = records
        self._context = context
        self._unique = unique
        self._needs: list[tuple[int, NeedsIO]] = []
        self._blocked: set[str] = set()
        for group in batch.groups:
            try:
                self.results += self._decide(group)
            except IdempotencyKeyReused as refusal:
                self.changes, self.changes_state = {}, False
                self.results = [detached(refusal)] * len(batch.operations)
                return
            except StateError as refusal:
                self.results += [detached(refusal)] * len(group.indexes)
        if self._needs:
            raise NeedsIOs(self._needs)
        # Writing the lock's row too makes the commit fail if the lock has changed since it was read.
        if batch.lock_key is not None and self.changes:
            self.changes[batch.lock_key] = replace(self._record(batch.lock_key), written=context.now)

    def _decide(self, group: Group) -> list[Outcome]:
        write_name = self._context.actor.write_name
        if group.receipt_key is None or group.receipt_home is None or not isinstance(write_name, IdempotencyKey):
            return self._apply(group)
        homes = (self._record(group.receipt_key), self._record(group.receipt_home))
        if (receipt := receipts.find(homes, group.receipt_key, write_name, self._context)) is not None:
            return self._replay(group, receipt)
        operations = [self._batch.operations[index] for index in group.indexes]
        before = [self._record(operation.key.full) for operation in operations]
        result: list[Outcome] | StateError
        try:
            result = self._apply(group)
        except receipts.RECORDED_REFUSALS as refusal:
            result = detached(refusal)
        if not self._needs:
            receipt = receipts.issued(group.receipt_key, write_name, operations, result, self._context, before)
            home = self._record(group.receipt_home)
            self.changes[group.receipt_home] = receipts.with_receipt(home, receipt, self._context)
        if isinstance(result, StateError):
            raise result
        return result

    def _apply(self, group: Group) -> list[Outcome]:
        batch, context, write_name = self._batch, self._context, self._context.actor.write_name
        changes: dict[str, Record] = {}
        outcomes: list[Outcome] = []
        changes_state = False
        for index in group.indexes:
            operation = batch.operations[index]
            key = operation.key.full
            if key in self._blocked:  # an earlier operation on this key is waiting for I/O
                continue
            before = changes.get(key) or self._record(key)
            save = operation if isinstance(write_name, WriteId) and isinstance(operation, Save) else None
            if (
                save
                and isinstance(write_name, WriteId)
                and (earlier := write_ids.earlier_outcome(save, write_name, before, context))
            ):
                return [earlier]
            # The lock is checked after the write id, so that a repeat gets its answer even if the lock has ended.
            if index == group.indexes.start and batch.lock_key is not None and context.actor.lock is not None:
                locks.require_held(self._record(batch.lock_key), context.actor.lock, context)
            try:
                after, outcome = rules.apply(
                    operation, before, f"{self._unique}{index:02x}", context, batch.fetched[index]
                )
            except NeedsIO as need:
                self._needs.append((index, detached(need)))
                self._blocked.add(key)
                continue
            except StateError as refusal:
                if batch.atomic:
                    refusal.operation_index = index
                    self._needs.clear()
                raise
            if save and after and isinstance(write_name, WriteId):
                after = write_ids.with_writer(after, save, write_name, outcome, context.now)
            outcomes.append(outcome)
            changes_state |= after is not None
            # Cosmos may ignore the condition on a batch's read, so a transaction writes even the keys it only reads.
            if after is not None or batch.atomic:
                changes[key] = after or rules.touched(before, context)
        self.changes |= changes
        self.changes_state |= changes_state
        return outcomes

    def _replay(self, group: Group, receipt: Receipt) -> list[Outcome]:
        if (refusal := receipts.refusal(receipt)) is not None:
            raise refusal
        outcomes = []
        for index, answer in zip(group.indexes, receipt.answers, strict=True):
            operation, fetched = self._batch.operations[index], self._batch.fetched[index]
            try:
                record = self._record(operation.key.full)
                outcomes.append(receipts.replayed(answer, operation, record, self._context, fetched))
            except NeedsIO as need:
                self._needs.append((index, detached(need)))
        return outcomes

    def _record(self, key: str) -> Record:
        return self.changes.get(key) or self._records[key] or EMPTY
