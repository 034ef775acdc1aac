"""Recognises the repeat of a write that names an upload, or of a copy. Its upload or source may be gone by then."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from state.model.records import EMPTY
from state.model.writes import receipts
from state.model.writes.callers import IdempotencyKey
from state.model.writes.operations import Found, Get, Operation, Outcome, Patch, Save, Uploaded
from state.model.writes.rules import Actor
from state.service.stores.store import Store
from state.service.tasks.removal_notices import Addition
from taskstate.protocol.errors import StateError
from taskstate.protocol.keys import Key


def requesting(actor: Actor, key: Key, request: object) -> Actor:
    """Returns the actor with its Idempotency-Key's fingerprint made from `request`, which describes what is saved.

    The HTTP request would not do, since each repeat of an upload or a copy has another upload id.
    """
    if not isinstance(name := actor.write_name, IdempotencyKey):
        return actor
    return replace(actor, write_name=_described(name, key.full, request, target=_hash(key.full)))


def by_content(actor: Actor, operations: Sequence[Operation | StateError]) -> Actor:
    """For a request that has an upload in place of a value, returns the actor with a fingerprint of its operations.

    A repeat of the whole call uploads the value again under another id, so the value counts by its hash instead.
    """
    if not isinstance(name := actor.write_name, IdempotencyKey) or not any(map(_names_upload, operations)):
        return actor
    request = [(type(operation).__name__, _lasting(operation)) for operation in operations]
    return replace(actor, write_name=_described(name, request))


def _names_upload(operation: Operation | StateError) -> bool:
    match operation:
        case Save(content=Uploaded()) | Patch(replacement=Uploaded()):
            return True
    return False


def _lasting(operation: Operation | StateError) -> object:
    """Returns the operation without what differs between two calls that ask for the same."""
    match operation:
        case StateError():
            return operation.code
        case Save(content=Uploaded(sha256=str()) as uploaded):
            return replace(operation, content=replace(uploaded, upload_id=""))
        case Patch(replacement=Uploaded(sha256=str()) as uploaded):
            return replace(operation, replacement=replace(uploaded, upload_id=""))
        case Patch() | Get():
            return replace(operation, prepared=None)
    return operation


async def earlier_outcome(store: Store, actor: Actor, key: Key, *, any_request: bool = False) -> Outcome | None:
    """Returns the outcome in the receipt for the actor's Idempotency-Key, if there is one, or raises its refusal.

    With `any_request`, the receipt of any upload to this key will do. That is for an upload which has ended, because
    what it was to save is then no longer known.
    """
    if not isinstance(name := actor.write_name, IdempotencyKey):
        return None
    names = [name] if (former := await store.former_key(actor, key)) is None else [name, former]
    rows = {receipts.row_key(key.namespace, store.partition(key), one, 0): one for one in names}
    slots = await store.records.read(store.partition(key), (key.full, *rows))
    target = slots[key.full].record or EMPTY
    if (row := next((row for row in rows if slots[row].record), None)) is None:
        return None
    name, home = rows[row], slots[row].record or EMPTY
    if any_request:
        if (stored := next((one for one in home.receipts if one.target == _hash(key.full)), None)) is None:
            return None
        name = replace(name, fingerprint=stored.fingerprint)
    context = await store.write_context(key.namespace, actor, (target, home))
    if (receipt := receipts.find((home,), row, name, (target,), context)) is None:
        return None
    receipts.raise_if_refused(receipt.refusal)
    if context.task.near_removal:  # the first send may have landed after a removal's check
        await store.tasks.notices.make_way(Addition(key.namespace, store.clock.monotonic(), context.now))
    (answer,) = receipt.answers
    assert answer.entry is not None
    # The entry itself is preferred while it is unchanged, because a receipt of format 2 holds no tags.
    unchanged = target.entry if target.entry and target.entry.etag == answer.entry.etag else None
    return Outcome(answer.existed, Found(key, unchanged or answer.entry, context.task.deadline))


def _described(name: IdempotencyKey, *request: object, target: str = "") -> IdempotencyKey:
    formers = tuple(_described(former, *request, target=target) for former in name.formers)
    return replace(name, fingerprint=_hash(name.key, *request), target=target, formers=formers)


def _hash(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:32]
