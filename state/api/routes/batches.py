"""Many entries in one request: transactions, bulk calls and deleting by prefix."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar, cast

import msgspec
from msgspec import UNSET, Raw
from msgspec.structs import replace
from starlette.responses import Response

from state.api import inputs, large_values
from state.api.audit import of_key
from state.api.call import Call
from state.api.decoding import decode_array, decode_part
from state.api.endpoints import NAMESPACES, REPEATABLE, REPEATABLE_BY_ENTRY, Endpoints
from state.api.rendering import json_response, problem
from state.api.requests.base import ReadQuery
from state.api.requests.batches import (
    OPERATIONS,
    AnyItem,
    AnyOperation,
    BulkDeleteBody,
    BulkSaveBody,
    CheckOperation,
    DeleteItem,
    DeleteOperation,
    DeletePrefixBody,
    GetOperation,
    IdsBody,
    PatchOperation,
    SaveItem,
    SaveOperation,
    TransactionBody,
)
from state.api.routes.entries import audited_deletes
from state.api.write_headers import step_name
from state.model.writes.callers import WriteId
from state.model.writes.operations import Delete, Found, Get, Operation, Outcome, Save
from state.model.writes.rules import absent
from state.service.entries import bulk
from state.service.entries.writes import transact
from taskstate.protocol import limits, views
from taskstate.protocol.bodies import PREFER, PREPARED
from taskstate.protocol.coordination import WRITE_ID
from taskstate.protocol.enums import Op, Permission
from taskstate.protocol.errors import IdempotencyKeyReused, InvalidRequest, StateError, detached
from taskstate.protocol.keys import SEPARATOR, refuse_two_spellings

T = TypeVar("T")
U = TypeVar("U")

_NEEDS = {
    Op.SAVE: Permission.WRITE,
    Op.PATCH: Permission.WRITE,
    Op.DELETE: Permission.DELETE,
    Op.CHECK: Permission.READ,
    Op.GET: Permission.READ,
}

routes = Endpoints()


@routes.add("POST", "/transaction", None, views.Results, under=NAMESPACES, headers=(*REPEATABLE, PREPARED))
async def run_transaction(call: Call, body: TransactionBody) -> Response:
    """Apply every operation, in order, or none, within one partition. Each needs its own route's scope."""
    ids, operations = [], []
    for index, text in enumerate(decode_array(body.operations, limits.TRANSACTION_OPERATIONS, "operations")):
        try:
            state_id, operation = await _operation(call, text)
        except StateError as error:
            error.operation_index = index
            raise
        ids.append(state_id)
        operations.append(operation)
    refuse_two_spellings(ids)
    if not operations:
        raise InvalidRequest(f"A transaction needs an operation. Send {body.example}.")
    operations = large_values.with_prepared(call, operations)
    actor = large_values.writer(call, operations)
    with audited_deletes(call, operations) as audited:
        audited += (outcomes := await transact(call.store, actor, operations))
    results = [
        _result(call, operation.key.state_id, operation, await large_values.with_url(call, operation, outcome))
        for operation, outcome in zip(operations, outcomes, strict=True)
    ]
    return json_response(views.Results(results))


@routes.add("POST", "/bulk/save", Permission.WRITE, views.Results, under=NAMESPACES, headers=REPEATABLE_BY_ENTRY)
async def bulk_save(call: Call, body: BulkSaveBody) -> Response:
    """Save many values and small files, in any partitions. One item's failure leaves the others alone."""
    ids: list[str] = []

    async def parse(text: Raw) -> Operation | StateError:
        item = _or_error(partial(decode_part, shape=SaveItem), text)
        ids.append(_id_of_malformed(text) if isinstance(item, StateError) else item.id)
        if isinstance(item, StateError):
            return item
        try:
            return await inputs.parse_item(call.namespace.key(item.id), item, call.store.config)
        except StateError as error:
            return detached(error)

    operations = [await parse(text) for text in decode_array(body.items, limits.BULK_ITEMS, "items")]
    return await _write_many(call, ids, operations)


@routes.add("POST", "/bulk/get", Permission.READ, views.Results, under=NAMESPACES, headers=(PREFER,), checks_ids=True)
async def bulk_get(call: Call, query: ReadQuery, body: IdsBody) -> Response:
    """Get many entries. Those that do not fit in the response have the status 413: ask for them again."""
    ids, eventual = _ids(body), call.eventual(query.consistency)
    refuse_two_spellings(ids)
    keys = [_or_error(call.namespace.key, state_id) for state_id in ids]
    for key in keys if call.caller.only_reads else ():
        if not isinstance(key, StateError):
            call.caller.require_readable(call.store.config.name, key)
    found = await _for_valid(keys, lambda valid: bulk.get_many(call.store, call.caller.actor, valid, eventual=eventual))
    found = [_or_error(call.as_preferred, result) if isinstance(result, Found) else result for result in found]
    results = [
        views.Result(state_id, 200, call.entry(result)) if isinstance(result, Found) else _failure(state_id, result)
        for state_id, result in zip(ids, found, strict=True)
    ]
    return json_response(views.Results(results))


@routes.add("POST", "/bulk/delete", Permission.DELETE, views.Results, under=NAMESPACES, headers=REPEATABLE_BY_ENTRY)
async def bulk_delete(call: Call, body: BulkDeleteBody) -> Response:
    """Delete many entries, in any partitions, each perhaps only if it has an etag."""
    if bool(body.ids) == bool(body.items):
        raise InvalidRequest(f"Send {body.example}.")
    if body.ids:
        items = [DeleteItem(id=state_id) for state_id in _ids(body)]
    else:
        items = [decode_part(text, DeleteItem) for text in decode_array(body.items, limits.BULK_ITEMS, "items")]

    def parse(item: DeleteItem) -> Operation:
        return Delete(call.namespace.key(item.id), inputs.condition(item.etag))

    return await _write_many(call, [item.id for item in items], [_or_error(parse, item) for item in items])


@routes.add("POST", "/bulk/delete-prefix", Permission.DELETE, views.PrefixDeleted, under=NAMESPACES, headers=REPEATABLE)
async def delete_prefix(call: Call, body: DeletePrefixBody) -> Response:
    """Delete an entry and all under it, by whole segments. Call again until `done`.

    A prefix that ends in `::` spares the entry itself, as it leaves it out of a listing. Give each request an
    Idempotency-Key of its own, so that a late repeat deletes nothing newer.
    """
    state_id = body.prefix.removesuffix(SEPARATOR)
    if not state_id:
        raise InvalidRequest("The prefix is empty, and would delete everything. Name at least one segment.")
    root, itself = call.namespace.key(state_id), state_id == body.prefix
    if body.dry_run:
        return json_response(views.PrefixDeleted(*await bulk.count_prefix(call.store, root, itself=itself)))
    # The key names the whole step. The deletes take no receipts of their own, since a resend finds other entries.
    actor, steps = replace(call.caller.actor, write_name=None), call.services.stores.steps

    line = call.audit.intend("delete_prefix", **of_key(call.store.config.name, root, "prefix"))

    async def step(began: int) -> views.PrefixDeleted:
        line["deleted"], done = await bulk.delete_prefix(call.store, actor, root, itself=itself, began=began)
        return views.PrefixDeleted(line["deleted"], done)

    return json_response(await steps.once(step_name(call), views.PrefixDeleted, call.services.clock.now(), step))


async def _operation(call: Call, text: Raw) -> tuple[str, Operation]:
    """Parses one operation of a transaction, and checks its scope. Returns its id as typed, and the operation."""
    op = decode_part(text, AnyOperation).op
    call.caller.require(_NEEDS[op])
    if len(text) > limits.MIB:  # let other requests run between two passes over a large text
        await asyncio.sleep(0)
    body = decode_part(text, OPERATIONS[op])
    key = call.namespace.key(body.id)
    match body:
        case SaveOperation():
            return body.id, await inputs.parse_save(key, body, call.store.config)
        case PatchOperation():
            return body.id, await inputs.parse_patch(key, body)
        case DeleteOperation():
            return body.id, Delete(key, inputs.condition(body.etag))
        case CheckOperation():
            return body.id, inputs.check(key, body)
        case GetOperation():
            return body.id, Get(key)


async def _write_many(call: Call, ids: list[str], operations: Sequence[Operation | StateError]) -> Response:
    refuse_two_spellings(ids)
    if isinstance(call.caller.actor.write_name, WriteId):
        keys = [operation.key.full for operation in operations if not isinstance(operation, StateError)]
        if len(set(keys)) < len(keys):
            raise InvalidRequest(f"With {WRITE_ID}, a request names each id once.")
    actor = large_values.writer(call, operations)
    with audited_deletes(call, operations) as outcomes:
        outcomes += await _for_valid(operations, lambda valid: bulk.write_many(call.store, actor, valid))
    if outcomes and all(isinstance(outcome, IdempotencyKeyReused) for outcome in outcomes):
        raise cast(IdempotencyKeyReused, outcomes[0])
    results = [
        _result(call, state_id, operation, outcome) if isinstance(outcome, Outcome) else _failure(state_id, outcome)
        for state_id, operation, outcome in zip(ids, operations, outcomes, strict=True)
    ]
    return json_response(views.Results(results))


def _result(call: Call, state_id: str, operation: object, outcome: Outcome) -> views.Result:
    if isinstance(operation, Delete):
        return views.Result(state_id, 204, deleted=outcome.existed)
    if isinstance(operation, Get) and outcome.found is None:
        return _failure(state_id, absent(operation.key))
    status = 201 if isinstance(operation, Save) and not outcome.existed else 200
    return views.Result(state_id, status, UNSET if outcome.found is None else call.entry(outcome.found))


def _failure(state_id: str, error: StateError) -> views.Result:
    return views.Result(state_id[: 4 * limits.KEY_BYTES], error.status, error=problem(error))


def _ids(body: IdsBody | BulkDeleteBody) -> list[str]:
    try:
        return [msgspec.json.decode(text, type=str) for text in decode_array(body.ids, limits.BULK_ITEMS, "ids")]
    except msgspec.ValidationError:
        raise InvalidRequest(f"`ids` takes strings. Send {body.example}.") from None


def _id_of_malformed(text: Raw) -> str:
    with suppress(StateError):
        return decode_part(text, AnyItem).id
    return ""


def _or_error(parse: Callable[[T], U], given: T) -> U | StateError:
    try:
        return parse(given)
    except StateError as error:
        return detached(error)


async def _for_valid(
    items: Sequence[T | StateError], run: Callable[[list[T]], Awaitable[list[U | StateError]]]
) -> list[U | StateError]:
    """Runs the items that parsed, and leaves the others' errors in their places."""
    results = iter(await run([item for item in items if not isinstance(item, StateError)]))
    return [item if isinstance(item, StateError) else next(results) for item in items]
