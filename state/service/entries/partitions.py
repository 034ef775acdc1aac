"""What must be in one partition, and the errors that say so."""

from __future__ import annotations

from collections.abc import Sequence
from os.path import commonprefix

from state.model.writes.callers import LockGuard
from state.service.stores.store import Store
from taskstate.protocol.errors import CrossPartition, quoted
from taskstate.protocol.keys import PARTITION_RULE, SEPARATOR, Key, stored_key


def require_one_partition(store: Store, keys: Sequence[Key]) -> None:
    partition = store.partition(keys[0])
    for index, key in enumerate(keys):
        if store.partition(key) != partition:
            detail = f"A transaction stays in one partition, but {_apart(store, keys[0], key, keys)}"
            raise CrossPartition(detail, operation_index=index)


def require_guardable(store: Store, guard: LockGuard, key: Key) -> None:
    lock = stored_key(key.namespace.prefix + guard.name)
    if store.partition(lock) != store.partition(key):
        raise CrossPartition(
            f"A lock guards the keys in the partition of its name, but {_apart(store, lock, key, (lock, key))} "
            "A task's lock guards all of that task's keys."
        )


def _apart(store: Store, one: Key, other: Key, keys: Sequence[Key]) -> str:
    """Returns the part of an error that explains why two keys are in different partitions."""
    depth = store.config.partition_depth
    rule = PARTITION_RULE if depth is None else f"a key's partition in this store is its first {depth} segments"
    shared = len(commonprefix([key.state_id.split(SEPARATOR) for key in keys]))  # noqa: RUF071 - these are not paths
    hint = f" In a store with partitionDepth: {shared}, they would share one." if shared else ""
    return (
        f"{quoted(one.state_id)} is in {quoted(one.group(depth))} and "
        f"{quoted(other.state_id)} is in {quoted(other.group(depth))}: {rule}.{hint}"
    )
