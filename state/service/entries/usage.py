"""What a store holds and why, by tenant and task. This scans, so it is asked for a page at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from state.model import times
from state.model.records import Record
from state.model.tasks.records import NO_TASK, TaskRecord
from state.model.writes.rules import Actor
from state.service.paging import batches
from state.service.runtime.concurrency import chunks, each
from state.service.stores.markers import MARKER_KEY
from state.service.stores.store import Store
from taskstate.protocol.keys import Namespace, stored_key

HORIZONS = (times.HOUR, times.DAY, 7 * times.DAY, 30 * times.DAY)

_PAGE_RECORDS = 5000
_TASKS_AT_ONCE = 100


@dataclass
class Amount:
    entries: int = 0
    bytes: int = 0


@dataclass
class Usage:
    """The totals of one namespace within one page of the scan."""

    namespace: Namespace
    task: TaskRecord | None
    expiring: Amount = field(default_factory=Amount)
    never_expiring: Amount = field(default_factory=Amount)
    awaiting_deletion: Amount = field(default_factory=Amount)
    uploading: Amount = field(default_factory=Amount)
    expiring_by_horizon: dict[int | None, Amount] = field(default_factory=dict)
    """`expiring`, split by the first of `HORIZONS` within which an entry expires. None stands for later."""
    until_task_ends: Amount = field(default_factory=Amount)
    """The part of `never_expiring` that will go when its task is cleaned up."""
    bookkeeping: Amount = field(default_factory=Amount)
    """The rows that hold no entry, such as tombstones, locks and receipts, and the bytes of their keys and records."""


async def usage_page(store: Store, actor: Actor, prefixes: Sequence[str], after: str) -> tuple[list[Usage], str | None]:
    by_namespace: dict[Namespace, list[tuple[str, Record]]] = {}
    bookkeeping: defaultdict[Namespace, Amount] = defaultdict(Amount)
    examined, last = 0, None
    async for rows in batches(store.records.table, prefixes, after, first=1000):
        prefix = None
        for found in rows:
            if found.row.key != MARKER_KEY:
                key = found.row.key
                if prefix is None or not key.startswith(prefix):  # a namespace's rows come one after another
                    namespace = stored_key(key).namespace
                    prefix, records = namespace.prefix, by_namespace.setdefault(namespace, [])
                records.append((key, store.records.record(found)))
                if not found.row.listed:
                    bookkeeping[namespace].entries += 1
                    bookkeeping[namespace].bytes += len(key.encode()) + len(found.row.body)
        examined += len(rows)
        if examined >= _PAGE_RECORDS:
            last = key
            break
    tasks = await _tasks(store, by_namespace)
    totals = await each(by_namespace, lambda one: _total(store, actor, one, tasks.get(one), by_namespace[one]))
    return [replace(usage, bookkeeping=bookkeeping[usage.namespace]) for usage in totals], last


async def _tasks(store: Store, namespaces: Iterable[Namespace]) -> dict[Namespace, TaskRecord | None]:
    """Reads the namespaces' tasks. Those under one root share a partition, so one call reads many of them."""
    by_root: defaultdict[str, list[Namespace]] = defaultdict(list)
    for namespace in namespaces:
        if namespace.task_id is not None:
            by_root[namespace.root_key].append(namespace)

    async def read(batch: Sequence[Namespace]) -> list[tuple[Namespace, TaskRecord | None]]:
        slots = await store.tasks.records.read(batch[0].root_key, [one.task_key for one in batch])
        return [(one, slots[one.task_key].record) for one in batch]

    parts = [part for family in by_root.values() for part in chunks(family, _TASKS_AT_ONCE)]
    return dict(chain.from_iterable(await each(parts, read)))


async def _total(
    store: Store, actor: Actor, namespace: Namespace, task: TaskRecord | None, records: list[tuple[str, Record]]
) -> Usage:
    usage, view, now = Usage(namespace, task), task.view if task else NO_TASK, store.clock.now()
    task_is_open = namespace.task_id is not None and not (task and task.status.completed and not task.attached)
    for _, record in records:
        entry = record.entry
        if record.retired and (actor.reads_sensitive or (entry is not None and not entry.sensitive)):
            usage.awaiting_deletion.bytes += sum(retired.size for retired in record.retired)
        if entry is None:  # a tombstone, a lock or a receipt, for example
            continue
        expires_at = entry.ends_at(view.deadline)
        if record.visible(now, view) is None or (expires_at is not None and expires_at <= now):
            amounts = [usage.awaiting_deletion]
        elif expires_at is not None:
            horizon = next((horizon for horizon in HORIZONS if expires_at - now <= horizon), None)
            amounts = [usage.expiring, usage.expiring_by_horizon.setdefault(horizon, Amount())]
        elif task_is_open and not entry.keep_after_task:
            amounts = [usage.never_expiring, usage.until_task_ends]
        else:
            amounts = [usage.never_expiring]
        for amount in amounts:
            amount.entries += 1
            amount.bytes += entry.size if actor.may_read(entry) else 0
    usage.uploading = await _uploading(store, actor, records)
    return usage


async def _uploading(store: Store, actor: Actor, records: list[tuple[str, Record]]) -> Amount:
    """Counts the open uploads, and asks storage for their bytes, since no record knows how far an upload has got."""
    count, names = 0, []
    for key, record in records:
        for pending in record.pending:
            if pending.upload is not None:
                count += 1
                sensitive = pending.upload.options.sensitive or (record.entry is not None and record.entry.sensitive)
                if actor.reads_sensitive or not sensitive:
                    names.append(store.blob_name(key, pending.id))

    async def size(name: str) -> int:
        info = await store.blobs.stat(name)
        return info.size if info else await store.blobs.staged_bytes(name)

    return Amount(count, sum(await each(names, size)))
