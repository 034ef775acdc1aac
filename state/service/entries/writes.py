"""Every caller's write: one operation, a transaction, or a batch of independent operations, on one partition."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from operator import attrgetter

from msgspec.structs import replace

from state.model.records import EMPTY, Record
from state.model.writes import locks, receipts
from state.model.writes.batches import Batch, Decision, Group, NeedsIOs, NeedsRows, Result
from state.model.writes.callers import IdempotencyKey
from state.model.writes.operations import Delete, Get, Operation, Outcome, Patch, Save
from state.model.writes.rules import Actor, Fetched, NeedsBlob, NeedsCheck, NeedsIO, NeedsMerge, NeedsValue
from state.ports import BlobChanged
from state.service.blobs import value_uploads
from state.service.blobs.deleting import Slots, try_deleting_retired_blobs
from state.service.blobs.staging import Staging, ToStage
from state.service.commit.record_table import Changes, CommitTooLarge
from state.service.entries.full_partition import delete_by_removing
from state.service.entries.partitions import require_guardable, require_one_partition
from state.service.entries.reads import fetch, refuse_if_lost
from state.service.runtime.concurrency import each
from state.service.runtime.memory import RoomToRead
from state.service.runtime.time_slices import in_time_slices
from state.service.stores.store import Store
from state.service.tasks.removal_notices import Addition
from state.telemetry import log
from taskstate.protocol import limits, merging
from taskstate.protocol.errors import InvalidRequest, StateError, StorageFull, Throttled
from taskstate.protocol.keys import Namespace

_MOST_ROUNDS = 20
_BLOB_WIDTH = 8
_RECEIPT_AND_LOCK_BYTES = 150_000
"""Room on top of a commit's limit, so that adding an Idempotency-Key or a lock never makes a transaction too large."""

_full_key = attrgetter("key.full")


async def write(store: Store, actor: Actor, operation: Operation) -> Outcome:
    (result,) = await write_each(store, actor, (operation,))
    if isinstance(result, StateError):
        raise result
    return result


async def write_each(store: Store, actor: Actor, operations: Sequence[Operation], first_item: int = 0) -> list[Result]:
    """Applies the operations in order and in one commit. The refusal of one operation leaves the others alone.

    `first_item` counts the request's earlier operations on this partition, each of which has a receipt of its own.
    """
    former = await store.former_key(actor, operations[0].key)
    return await _Write(store, actor, operations, first_item, atomic=False, former=former).run()


def batch_size(actor: Actor) -> int:
    """Returns how many operations `write_each` can take. A lock and each receipt use up rows of the same commit."""
    return (limits.TRANSACTION_OPERATIONS - (actor.lock is not None)) // (
        1 + isinstance(actor.write_name, IdempotencyKey)
    )


async def transact(store: Store, actor: Actor, operations: Sequence[Operation]) -> list[Outcome]:
    require_one_partition(store, [operation.key for operation in operations])
    if all(isinstance(operation, Get) for operation in operations):
        results = await _Write(store, replace(actor, lock=None, write_name=None), operations, 0, atomic=True).read()
    else:
        former = await store.former_key(actor, operations[0].key)
        results = await _Write(store, actor, operations, 0, atomic=True, former=former).run()
    if isinstance(results[0], StateError):
        raise results[0]
    return [result for result in results if isinstance(result, Outcome)]


class _Write:
    """One batch of operations on one partition, with the I/O that its rules need and the cleanup after its commit."""

    __slots__ = (
        "_actor",
        "_addition",
        "_batch",
        "_keys",
        "_namespace",
        "_partition",
        "_reads_only",
        "_staging",
        "_store",
    )

    def __init__(
        self,
        store: Store,
        actor: Actor,
        operations: Sequence[Operation],
        first_item: int,
        *,
        atomic: bool,
        former: IdempotencyKey | None = None,
    ) -> None:
        first = operations[0].key
        self._store = store
        self._actor = actor
        self._namespace = first.namespace
        self._partition = store.partition(first)
        self._keys = list(dict.fromkeys(map(_full_key, operations)))
        self._staging: Staging | None = None
        self._addition: Addition | None = None
        self._reads_only = False

        lock_key = None
        if actor.lock is not None:
            require_guardable(store, actor.lock, first)
            lock_key = locks.row_prefix(first.namespace) + actor.lock.name
            self._keys.append(lock_key)
            if len(self._keys) > limits.TRANSACTION_OPERATIONS:
                raise InvalidRequest(
                    f"Under a lock, a transaction names at most {limits.TRANSACTION_OPERATIONS - 1} different ids: "
                    "the lock is one row of its commit."
                )
        count = len(operations)
        groups = [Group(range(count))] if atomic else [Group(range(index, index + 1)) for index in range(count)]
        if isinstance(actor.write_name, IdempotencyKey):
            full = len(self._keys) == limits.TRANSACTION_OPERATIONS
            row_key = partial(receipts.row_key, first.namespace, self._partition)
            for n, group in enumerate(groups):
                key = row_key(actor.write_name, first_item + n)
                earlier = None if former is None else (row_key(former, first_item + n), former)
                groups[n] = Group(group.indexes, key, first.full if full else key, earlier)
                # The receipts' rows are read last. A receipt may be moving out of the first key's record, and reading
                # in the other order could miss it in both places.
                self._keys += [key] if earlier is None else [key, earlier[0]]
        fetched = [Fetched(quick_merge_bytes=limits.INLINE_VALUE_BYTES // count) for _ in operations]
        self._batch = Batch(operations, groups, fetched, atomic, lock_key)

    async def run(self) -> list[Result]:
        try:
            results, slots = await self._store.writers.run(self._keys, self._with_io)
        except StateError:
            if self._staging is not None:
                await self._staging.abandon_unused({})
            raise
        if self._addition is not None:
            await self._store.tasks.notices.confirm(self._addition)
        if self._staging is not None:
            await self._staging.abandon_unused(slots)
        if any(slot.record and slot.record.pending for slot in slots.values()):
            await value_uploads.end_unused(self._store, self._batch.operations, slots)
        if (group := self._batch.groups[0]).receipt_home != group.receipt_key:
            slots |= await self._move_receipt(group)
        if any(slot.record and slot.record.retired for slot in slots.values()):
            await try_deleting_retired_blobs(self._store, self._partition, slots)
        return results

    async def read(self) -> list[Result]:
        """Runs a transaction that has only gets. It writes only if no two consecutive reads of the keys agree."""
        self._reads_only = True
        try:
            return await self.run()
        except CommitTooLarge:
            raise Throttled("The keys kept changing while they were read.", retry_after=1) from None

    async def _with_io(self) -> tuple[list[Result], Slots]:
        """Tries to commit, does the I/O that the rules ask for, and tries again."""
        for _ in range(_MOST_ROUNDS + 3 * len(self._batch.operations)):
            try:
                async with RoomToRead.rows(len(self._batch.operations)):
                    return await self._commit()
            except NeedsRows as raised:
                self._keys = [*self._keys, *raised.keys]
                if len(self._keys) > limits.TRANSACTION_OPERATIONS:
                    raise CommitTooLarge("The entries and their writers' rows do not fit in one commit.") from None
                continue
            except NeedsIOs as raised:
                needs = raised.by_index
            await each([one for one in needs if not isinstance(one[1], NeedsBlob)], self._fetch, _BLOB_WIDTH)
            await self._stage([(index, need) for index, need in needs if isinstance(need, NeedsBlob)])
        raise Throttled("Other writers kept replacing the same large value, and nothing was written.", retry_after=1)

    async def _commit(self) -> tuple[list[Result], Slots]:
        table = self._store.records
        if self._reads_only and (slots := await table.snapshot(self._partition, self._keys)) is not None:
            return (await self._decide({key: slot.record for key, slot in slots.items()}))[1], {}
        try:
            return await table.update(
                self._partition,
                self._keys,
                self._decide,
                repeatable=False,
                # A transaction reads first: that costs it two calls, where a wrong guess would cost three.
                guess=not self._batch.atomic,
                extra_bytes=_RECEIPT_AND_LOCK_BYTES if self._actor.write_name or self._actor.lock else 0,
            )
        except StorageFull:
            if not all(isinstance(operation, Delete) for operation in self._batch.operations):
                raise
        return await delete_by_removing(self._store, self._partition, self._keys, self._decide)

    async def _decide(self, records: dict[str, Record | None]) -> tuple[Changes[Record], list[Result]]:
        looked = self._store.clock.monotonic()
        context = await self._store.write_context(self._namespace, self._actor, records.values())
        decision = Decision(self._batch, records, context, self._store.records.unique(11))
        self._addition = Addition(self._namespace, looked, context.now) if self._adds_to_task(decision) else None
        if self._addition is not None and context.task.near_removal:
            await self._store.tasks.notices.make_way(self._addition)
        if decision.changes_state and self._namespace.task_id is not None:
            creates = not all(isinstance(operation, Delete) for operation in self._batch.operations)
            await self._store.tasks.note_activity(self._namespace, restoring=self._actor.restoring, creates=creates)
        if (guard := self._actor.guard) and context.guard_task.attempt and context.guard_task.attempt.stall_after:
            await self._store.tasks.note_activity(Namespace(self._namespace.isolation, guard.task_id), creates=False)
        return decision.changes, decision.results

    def _adds_to_task(self, decision: Decision) -> bool:
        """Whether a save or a patch of a task's state succeeds. A repeat counts, since it acknowledges the first."""
        if self._namespace.task_id is None:
            return False
        pairs = zip(self._batch.operations, decision.results, strict=True)
        return any(isinstance(operation, Save | Patch) and isinstance(result, Outcome) for operation, result in pairs)

    async def _stage(self, needs: list[tuple[int, NeedsBlob]]) -> None:
        if needs:
            operations, fetched = self._batch.operations, self._batch.fetched
            self._staging = self._staging or Staging(self._store, self._actor)
            await self._staging.stage([ToStage(operations[i].key, need, fetched[i]) for i, need in needs])

    async def _fetch(self, indexed: tuple[int, NeedsIO]) -> None:
        index, need = indexed
        key, fetched = self._batch.operations[index].key, self._batch.fetched[index]
        try:
            if isinstance(need, NeedsCheck):
                fetched.checked = await value_uploads.checked(self._store, key, need.uploaded)
            elif isinstance(need, NeedsMerge):
                # A parsed patch can take ten times its text, so large ones go one at a time.
                async with self._store.large_patches if len(need.patch) > limits.MIB else nullcontext():
                    fetched.merged = need.value, await in_time_slices(merging.merge(need.value, need.patch))
            elif isinstance(need, NeedsValue) and (blob := need.entry.blob):
                fetched.loaded = fetched.merged = fetched.staged = None  # they were for a value that has been replaced
                try:
                    fetched.loaded = blob.id, await fetch(self._store, key, need.entry, 0, need.entry.size)
                except BlobChanged:
                    await refuse_if_lost(self._store, key, need.entry)
        except StateError as error:
            error.operation_index = index if self._batch.atomic else None
            raise

    async def _move_receipt(self, group: Group) -> Slots:
        """Moves a full transaction's receipt from the first key's record to its own row.

        Otherwise a busy key would collect a day's worth of receipts.
        """
        home, key = group.receipt_home, group.receipt_key
        assert home is not None and key is not None

        async def decide(records: dict[str, Record | None]) -> tuple[Changes[Record], None]:
            moved = receipts.moved(records[home] or EMPTY, key)
            return ({} if moved is None else dict(zip((home, key), moved, strict=True))), None

        try:
            return (await self._store.records.update(self._partition, (home, key), decide, repeatable=True))[1]
        except StateError as error:  # a repeat still finds the receipt in the first key's record
            log(logging.WARNING, "receipt_not_moved", store=self._store.config.name, reason=error.detail)
            return {}
