"""The headers by which a write names its attempt, its guards, and the key or id that tells a repeat."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from urllib.parse import unquote

import msgspec
from msgspec.structs import replace

from state.api.call import Call
from state.api.endpoints import Endpoint
from state.api.guard import require_guard
from state.model import times
from state.model.writes.callers import AttemptGuard, IdempotencyKey, LockGuard, WriteId
from state.model.writes.rules import Actor
from taskstate.protocol.coordination import (
    ATTEMPT,
    FENCE,
    GUARD,
    IDEMPOTENCY_KEY,
    IDEMPOTENCY_KEY_LENGTH,
    LOCK,
    RESTORING,
    WRITE_AGE,
    WRITE_ID,
)
from taskstate.protocol.errors import Forbidden, InvalidRequest, OutcomeUnknown, quoted
from taskstate.protocol.keys import from_path, task_namespace

_ALL = {name.lower(): name for name in (ATTEMPT, GUARD, LOCK, FENCE, RESTORING, IDEMPOTENCY_KEY, WRITE_ID, WRITE_AGE)}
WRITE_HEADERS = frozenset(_ALL)
_WRITE_ID = re.compile(r"([\w-]{8,32})\.(\d{1,15})", re.ASCII)
_NUMBER = re.compile(r"[1-9]\d{0,14}", re.ASCII)
_SECONDS = re.compile(r"\d{1,9}(\.\d*)?", re.ASCII)


async def actor_of(call: Call, endpoint: Endpoint, query_string: bytes, body: bytes) -> Actor:
    """Returns the caller's actor with the attempt, the guards and the idempotency key or write id from the headers."""
    actor = call.caller.actor
    given = {name: call.headers[lower].strip() for lower, name in _ALL.items() if lower in call.headers}
    if endpoint.method == "GET":  # a read takes only the attempt, because a wait ends when its attempt does
        given = {name: text for name, text in given.items() if name == ATTEMPT and name in endpoint.headers}
    if not given:
        return actor
    # A header that the route does not take is refused, or the caller would rely on a guard that is not there.
    for name in given:
        if name not in endpoint.headers:
            hint = f" For a write outside the attempt's own task, send {GUARD}." if name == ATTEMPT else ""
            raise InvalidRequest(f"This route takes no {name}.{hint}")
    if ATTEMPT in given:
        attempt = _number(given, ATTEMPT)
        if actor.attempt not in (0, attempt):
            raise Forbidden(f"The token is bound to the attempt {actor.attempt}.")
        actor = replace(actor, attempt=attempt)
    if RESTORING in given:
        if given[RESTORING].lower() != "true":
            raise InvalidRequest(f"{RESTORING} takes only true, not {quoted(given[RESTORING])}.")
        actor = replace(actor, restoring=True)
    if GUARD in given:
        guard = _guard(call, given[GUARD])
        # A guard that only repeats the write's own attempt is dropped, so that the attempt can repeat its last report.
        own = (call.namespace.task_id, actor.attempt) if ATTEMPT in endpoint.headers else None
        if (guard.task_id, guard.attempt) != own:
            if actor.guard not in (None, guard):  # a request has room for one guard, and the token's must hold too
                await require_guard(call)
            actor = replace(actor, guard=guard)
    if LOCK in given or FENCE in given:
        if LOCK not in given:
            raise InvalidRequest(f"{FENCE} goes with {LOCK}, which names the lock.")
        name = call.namespace.key(from_path(unquote(given[LOCK]))).state_id
        actor = replace(actor, lock=LockGuard(name, _number(given, FENCE)))
    if IDEMPOTENCY_KEY in given:
        if WRITE_ID in given:
            raise InvalidRequest(f"Send {IDEMPOTENCY_KEY} or {WRITE_ID}, not both.")
        owned_by = _idempotency_key(call, endpoint, given[IDEMPOTENCY_KEY], query_string, body)
        # A key belongs to the token that the caller's was minted from, since a redelivery may go to another worker.
        key = owned_by(actor.name.partition("/")[0])
        if (age := _age(given)) is not None:
            key = _made_up(key, age)
        elif "store" in call.path:
            names = await call.store.former_keys.names(call.namespace, actor.name)
            key = replace(key, formers=tuple(map(owned_by, names)))
        return replace(actor, write_name=key)
    if WRITE_AGE in given and WRITE_ID not in given:
        raise InvalidRequest(f"{WRITE_AGE} goes with {IDEMPOTENCY_KEY} or {WRITE_ID}.")
    return replace(actor, write_name=_write_id(given)) if WRITE_ID in given else actor


def step_name(call: Call, *, shows_sizes: bool = False) -> IdempotencyKey | None:
    """Returns the request's Idempotency-Key as the name of a step receipt.

    All those receipts are in one table, so the name also covers the tenant and whatever the path names. If the
    step's answer `shows_sizes`, a caller who may read other sizes than the first caller makes another request.
    """
    if not isinstance(name := call.caller.actor.write_name, IdempotencyKey):
        return None
    if shows_sizes:
        rights = f"{call.caller.actor.reads_values:d}{call.caller.actor.reads_sensitive:d}"
        name = replace(name, fingerprint=name.fingerprint + rights)
    place = [name.key, call.caller.picked_isolation(call.isolation_header), call.path]
    return replace(name, key=hashlib.sha256(msgspec.json.encode(place)).hexdigest()[:32])


def _guard(call: Call, text: str) -> AttemptGuard:
    number, _, typed = text.partition("@")
    if not _NUMBER.fullmatch(number) or not typed:
        raise InvalidRequest(f"{GUARD} is <attempt>@<task id>, such as 1798705456459@export-7, not {quoted(text)}.")
    task_id = task_namespace(call.caller.isolation(call.isolation_header), from_path(unquote(typed))).task_id
    assert task_id is not None
    if not (grant := call.caller.grant).reads_task(task_id):
        raise call.caller.out_of_reach()
    bound = task_id == grant.task and bool(grant.attempt)
    if bound and int(number) != grant.attempt:
        raise Forbidden(f"The token is bound to the attempt {grant.attempt}.")
    return AttemptGuard(task_id, int(number), bound)


def _idempotency_key(
    call: Call, endpoint: Endpoint, text: str, query_string: bytes, body: bytes
) -> Callable[[str], IdempotencyKey]:
    """Returns a function from a token's name to the request's key as that token's."""
    text = text.removeprefix('"').removesuffix('"')  # the IETF draft has it in quotes, and many leave them out
    if not 0 < len(text) <= IDEMPOTENCY_KEY_LENGTH:
        raise InvalidRequest(f"An {IDEMPOTENCY_KEY} has 1 to {IDEMPOTENCY_KEY_LENGTH} characters.")
    # The fingerprint leaves out the attempt and the guards, so that a later attempt can repeat an earlier one's write.
    # It includes the key's text, so that a stored fingerprint reveals nothing about a value.
    headers = [call.headers.get(name) for name in ("if-match", "if-none-match")]
    headers += [call.headers.get("content-type")] if endpoint.body is bytes else []
    target = call.key.full if "id" in call.path else None
    request = hashlib.sha256(msgspec.json.encode([text, endpoint.method, endpoint.path, target, headers, query_string]))
    request.update(body)

    def owned_by(name: str) -> IdempotencyKey:
        key = hashlib.sha256(msgspec.json.encode([name, text]))
        return IdempotencyKey(key.hexdigest()[:32], request.hexdigest()[:32])

    return owned_by


def _made_up(key: IdempotencyKey, age: int) -> IdempotencyKey:
    if age >= times.OLDEST_RESEND:
        raise OutcomeUnknown(
            "Too much time has passed to tell whether this write was applied before. It was not applied now."
        )
    return replace(key, made_up=True)


def _write_id(given: dict[str, str]) -> WriteId:
    if (match := _WRITE_ID.fullmatch(given.get(WRITE_ID, ""))) is None:
        raise InvalidRequest(f"{WRITE_ID} is <writer>.<number>, and a writer is 8 to 32 letters, digits, - or _.")
    return WriteId(match[1], int(match[2]), _age(given))


def _age(given: dict[str, str]) -> int | None:
    if (age := given.get(WRITE_AGE)) is not None and not _SECONDS.fullmatch(age):
        raise InvalidRequest(f"{WRITE_AGE} takes seconds, not {quoted(age)}.")
    return None if age is None else round(float(age) * times.SECOND)


def _number(given: dict[str, str], name: str) -> int:
    if not _NUMBER.fullmatch(text := given.get(name, "")):
        raise InvalidRequest(f"{name} takes the number that the app gave, not {quoted(text)}.")
    return int(text)
