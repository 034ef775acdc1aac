"""What the routes that write do about values which are too large for a body."""

from __future__ import annotations

import re
from collections.abc import Sequence

from msgspec.structs import replace

from state.api import inputs
from state.api.call import Call
from state.api.requests.entries import ValueUpload
from state.model.writes.operations import Get, Operation, Outcome, Patch, Prepared, uploaded_by
from state.model.writes.rules import Actor
from state.service.blobs.repeats import by_content
from state.service.entries import reads
from taskstate.protocol import limits
from taskstate.protocol.bodies import PREPARED
from taskstate.protocol.errors import InvalidRequest, StateError, TooLarge, quoted

_PREPARED = re.compile(r"(\d{1,3}):(\w{0,128})(?::([0-9a-fA-F]{24}):(\d{1,15}):([0-9a-fA-F]{64}))?", re.ASCII)


def with_prepared(call: Call, operations: Sequence[Operation]) -> list[Operation]:
    """Returns the operations with what the X-Prepared header has for each."""
    result, header = list(operations), call.headers.get(PREPARED.lower())
    for text in header.split(",") if header else ():
        if (match := _PREPARED.fullmatch(text.strip())) is None or (index := int(match[1])) >= len(result):
            raise InvalidRequest(
                f"{PREPARED} takes <operation index>:<etag>, and for a merge also :<upload id>:<size>:<sha256>, "
                f"not {quoted(text)}."
            )
        operation, merged = result[index], None
        is_merge = isinstance(operation, Patch) and operation.is_merge
        if not isinstance(operation, Get | Patch) or is_merge != bool(match[3]):
            raise InvalidRequest(f"{PREPARED} is for gets and patches, and names an upload exactly for the merges.")
        if is_merge:
            merged = inputs.uploaded(ValueUpload(upload_id=match[3], size=int(match[4]), sha256=match[5]))
        result[index] = replace(operation, prepared=Prepared(match[2], merged))
    return result


def writer(call: Call, operations: Sequence[Operation | StateError]) -> Actor:
    """Returns the actor who writes the operations. It refuses more uploaded values than one request may check."""
    uploads = [uploaded for one in operations if not isinstance(one, StateError) and (uploaded := uploaded_by(one))]
    if not uploads:
        return call.caller.actor
    if (size := sum(uploaded.size for uploaded in uploads)) > limits.UPLOADED_VALUES_BYTES:
        raise TooLarge(f"One request names uploads of up to {limits.UPLOADED_VALUES_BYTES:,} bytes, not {size:,}.")
    return by_content(call.caller.actor, operations)


async def with_url(call: Call, operation: Operation, outcome: Outcome) -> Outcome:
    """Adds a URL to the outcome of a get or a patch whose value is not in it."""
    if outcome.found is None or not isinstance(operation, Get | Patch):
        return outcome
    return replace(outcome, found=await reads.with_url_if_left_out(call.store, call.caller.actor, outcome.found))
