"""Decides the one commit that applies a batch of operations on one partition, given the records that they name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from state.model.records import EMPTY, Receipt, Record
from state.model.writes import locks, receipts, rules, write_ids
from state.model.writes.callers import IdempotencyKey, WriteId
from state.model.writes.operations import Get, Operation, Outcome, Patch
from state.model.writes.rules import Fetched, NeedsIO, WriteContext
from taskstate.protocol import limits
from taskstate.protocol.errors import IdempotencyKeyReused, StateError, detached

Result = Outcome | StateError


class Group(Struct, frozen=True, gc=False):
    """Operations that apply all together or not at all: a transaction's, or a single one."""

    indexes: range
    receipt_key: str | None = None
    receipt_home: str | None = None
    """The key of the row that stores the receipt: `receipt_key`, or the first entry's if the commit is full."""
    former: tuple[str, IdempotencyKey] | None = None
    """Where format 2 would have put the receipt and under which key, while such a receipt may still be valid."""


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


class NeedsRows(Exception):
    """The batch can be decided only together with these further rows of its partition."""

    def __init__(self, keys: list[str]) -> None:
        super().__init__()
        self.keys = keys


class Decision:
    """What a batch does to the given records.

    `changes` is what to commit, and `results` what to answer once that has succeeded. The constructor raises
    `NeedsRows` or `NeedsIOs`.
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
        self._previous = Fetched(room=min(limits.VALUE_BYTES, context.defaults.response_limit))
        if isinstance(context.actor.write_name, WriteId):
            self._require_writers_rows(context.actor.write_name)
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
        if isinstance(write_name, WriteId):
            return self._with_write_id(group, write_name)
        return self._apply(group) if write_name is None else self._with_receipt(group, write_name)

    def _require_writers_rows(self, write_id: WriteId) -> None:
        rows = [
            write_ids.row_key(operation.key, write_id)
            for operation in self._batch.operations
            if write_ids.needs_row(self._record(operation.key.full), write_id, self._context.now)
        ]
        if missing := [row for row in rows if row not in self._records]:
            raise NeedsRows(missing)

    def _with_write_id(self, group: Group, write_id: WriteId) -> list[Outcome]:
        (index,), context = group.indexes, self._context
        operation = self._batch.operations[index]
        key, before = operation.key.full, self._record(operation.key.full)
        row_key = (
            write_ids.row_key(operation.key, write_id) if write_ids.needs_row(before, write_id, context.now) else None
        )
        row = EMPTY if row_key is None else self._record(row_key)
        try:
            earlier = write_ids.earlier_outcome(operation, write_id, before, row, context, self._fetched(index))
        except NeedsIO as need:
            self._needs.append((index, detached(need)))
            return []
        if earlier is not None:
            return [earlier]
        result: Result
        try:
            if not (outcomes := self._apply(group)):  # the operation is waiting for I/O
                return []
            (result,) = outcomes
        except receipts.RECORDED_REFUSALS as refusal:
            result = detached(refusal)
        # The row may have been read just before a duplicate's commit, and the record just after. Writing it tells.
        if row_key is not None:
            self.changes[row_key] = rules.touched(row, context)
        if isinstance(result, StateError) and write_ids.can_never_apply(operation, before):
            raise result
        # A write that changed nothing is remembered too, or its late duplicate could change what came after it.
        after = self.changes.get(key) or rules.touched(before, context)
        writer = write_ids.latest(operation, write_id, result, context.now)
        if context.actor.attempt:
            writer = replace(writer, of_attempt=True)
        if row_key is None or write_ids.has_room(before, write_id, context.now):
            self.changes[key] = write_ids.with_writer(after, write_id, writer)
        else:
            self.changes[key], self.changes[row_key] = write_ids.crowded(after, writer, context)
        if isinstance(result, StateError):
            raise result
        return outcomes

    def _with_receipt(self, group: Group, write_name: IdempotencyKey) -> list[Outcome]:
        assert group.receipt_key is not None and group.receipt_home is not None
        operations = [self._batch.operations[index] for index in group.indexes]
        before = [self._record(operation.key.full) for operation in operations]
        for key, name in filter(None, ((group.receipt_key, write_name), group.former)):
            homes = (self._record(key), self._record(group.receipt_home))
            if (receipt := receipts.find(homes, key, name, before, self._context)) is not None:
                return self._replay(group, receipt)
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
        batch, context = self._batch, self._context
        changes: dict[str, Record] = {}
        outcomes: list[Outcome] = []
        changes_state = False
        for index in group.indexes:
            operation = batch.operations[index]
            key = operation.key.full
            if key in self._blocked:  # an earlier operation on this key is waiting for I/O
                continue
            before = changes.get(key) or self._record(key)
            # The lock is checked only here, so that a repeat gets its answer even if the lock has ended.
            if index == group.indexes.start and batch.lock_key is not None and context.actor.lock is not None:
                locks.require_held(self._record(batch.lock_key), context.actor.lock, context)
            try:
                after, outcome = rules.apply(
                    operation, before, f"{self._unique}{index:02x}", context, self._fetched(index)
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
            outcomes.append(outcome)
            changes_state |= after is not None
            # Cosmos may ignore the condition on a batch's read, so a transaction writes even the keys it only reads.
            if after is not None or batch.atomic:
                changes[key] = after or rules.touched(before, context)
        self.changes |= changes
        self.changes_state |= changes_state
        return outcomes

    def _replay(self, group: Group, receipt: Receipt) -> list[Outcome]:
        receipts.raise_if_refused(receipt.refusal)
        outcomes = []
        for index, answer in zip(group.indexes, receipt.answers, strict=True):
            operation, fetched = self._batch.operations[index], self._fetched(index)
            try:
                record = self._record(operation.key.full)
                outcomes.append(receipts.replayed(answer, operation, record, self._context, fetched))
            except NeedsIO as need:
                self._needs.append((index, detached(need)))
        return outcomes

    def _fetched(self, index: int) -> Fetched:
        """Returns the operation's I/O, with the room for values that the operations before it have left."""
        operation, fetched = self._batch.operations[index], self._batch.fetched[index]
        fetched.room, self._previous = self._previous.room, fetched
        if isinstance(operation, Get | Patch) and (prepared := operation.prepared) is not None:
            entry = self._record(operation.key.full).visible(self._context.now, self._context.task)
            fetched.prepared = prepared if prepared.etag == (entry.etag if entry else "") else None
        return fetched

    def _record(self, key: str) -> Record:
        return self.changes.get(key) or self._records[key] or EMPTY
