"""Bulk calls of any length: split to the server's limits, with the items that it put off sent again."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import Raw

from taskstate.client.arguments import given
from taskstate.client.encoding import to_json
from taskstate.client.entries import value_urls
from taskstate.client.entries.handle import EntryId, Handle
from taskstate.client.entries.value_writes import Operation, Write
from taskstate.client.files.uploading import require_stored
from taskstate.client.http.retrying import NOTHING_WRITTEN, Retries
from taskstate.client.http.session import PastBodyLimit, Session, after_doubt
from taskstate.client.http.write_names import NamedWrite, WriteName
from taskstate.client.results import Entry, Result, Results
from taskstate.client.runtime.runtimes import Window
from taskstate.protocol import limits, views
from taskstate.protocol.errors import InvalidRequest, OutcomeUnknown, StateError, Throttled, TooLarge, quoted
from taskstate.protocol.keys import refuse_two_spellings

_LARGEST_PART = limits.MIB
"""Where the body limit is higher, a call is still split at this size, so that its parts do not depend on that limit."""
_AROUND_ITEMS = 2 * limits.BULK_ITEMS
"""Room in a body for the commas between its items, and for what stands around them."""
_UNSETTLED = (*NOTHING_WRITTEN, OutcomeUnknown)


def id_list(handle: Handle, state_ids: Iterable[EntryId]) -> list[str]:
    """The ids of one call. The server could not see two spellings of a key if they went in different parts."""
    if isinstance(state_ids, str | bytes | Entry) or not isinstance(state_ids, Iterable):
        raise InvalidRequest("Pass a list of ids, not one id.")
    texts = [handle._id(state_id) for state_id in state_ids]
    refuse_two_spellings(texts)
    return texts


def by_id(handle: Handle, items: Mapping[Any, Any] | None, what: str) -> dict[str, Any]:
    """A mapping from ids, with the ids as text."""
    if not isinstance(items, Mapping | None):
        raise InvalidRequest(f"The {what} are a dictionary by id, not a {type(items).__name__}.")
    items = items or {}
    named = dict(zip(id_list(handle, items), items.values(), strict=True))
    if len(named) < len(items):
        raise InvalidRequest(f"Two ids of the {what} are the same text, as 7 and '7' are.")
    return named


def with_etags(handle: Handle, state_ids: Collection[str], etags: Mapping[Any, str] | None) -> list[dict[str, Any]]:
    wanted = by_id(handle, etags, "etags")
    if stray := wanted.keys() - set(state_ids):  # the write that the etag was meant for would go unguarded
        refuse_two_spellings([*state_ids, *stray])
        raise InvalidRequest(f"`etags` has {quoted(min(stray))}, which is not one of the ids that this call writes.")
    return [given(id=state_id, etag=wanted.get(state_id)) for state_id in state_ids]


def checked(results: list[Result]) -> list[Result]:
    bad = [result for result in results if not result.ok]
    if bad and (error := bad[0].error):
        raise type(error)(f"{len(bad)} of {len(results)} items failed. The first is {bad[0].id}: {error.detail}")
    return results


async def read_in_parts(session: Session, path: str, ids: Sequence[Raw], query: Mapping[str, Any]) -> list[Result]:
    async def send(indexes: Sequence[int]) -> list[Result]:
        async def read() -> Results:
            body = {"ids": [ids[index] for index in indexes]}
            response = await session.call("POST", path, json=body, query=query, reads=True)
            return await value_urls.with_values(session, Results, response)

        return (await value_urls.until_whole(read)).results

    async def keep(settled: dict[int, Result]) -> None:
        results.update(settled)

    results: dict[int, Result] = {}
    waiting, sizes = list(range(len(ids))), [len(text) for text in ids]
    while waiting:
        # A thousand ids of a usual length fit the lowest limit, so it is not worth a request to learn of a higher one.
        *earlier, last = _parts(waiting, sizes, limits.LOWEST_BODY_LIMIT)
        async with Window(session.runtime, keep) as window:
            for part in earlier:
                await window.add(_settle(session, send, part, None))
            await keep(await _settle(session, send, last, None))  # here, so that a call of one part needs no thread
        # These did not fit into their response. Each response has room for at least one.
        waiting = [index for index in waiting if isinstance(results[index].error, TooLarge)]
    return [results[index] for index in range(len(ids))]


async def write_in_parts(
    handle: Handle, session: Session, op: str, items: Sequence[dict[str, Any]], write_name: WriteName
) -> list[Result]:
    """`op` is save or delete. Saved `items` name distinct keys, so sending one again reorders nothing."""
    path, texts = f"{handle._path}/bulk/{op}", [to_json(item) for item in items]
    sizes, results = [len(text) for text in texts], list[Result]()
    body_bytes = sum(sizes) + _AROUND_ITEMS

    async def send(write: NamedWrite, indexes: Sequence[int]) -> list[Result]:
        if len(indexes) == 1:  # only an item that is alone in its part can be too large for a body
            item = items[indexes[0]]
            operations = [Operation(op, item.get("id", ""), item)]
            alone = Write(session, "POST", path, operations, handle._entry, write, lambda sent: {"items": sent})
            return (await alone.send(Results)).results
        body = {"items": [texts[index] for index in indexes]}
        return (await session.fetch(Results, "POST", path, json=body, write_name=write)).results

    async def next_part(end: int) -> list[int]:
        limit = min(_LARGEST_PART, await session.body_limit(body_bytes))
        return next(_parts(range(len(results), end), sizes, limit))

    number = 0
    while len(results) < len(items):
        with NamedWrite(write_name, number) as write:
            part = await next_part(len(items))
            end = part[-1] + 1
            while True:
                # A part is refused if the limit has just been lowered. An earlier send may have applied it, so its
                # items keep its name. A receipt can name only their first part, but that one tells if it was applied.
                with suppress(PastBodyLimit):
                    results += (await _settle(session, partial(send, write), part, write)).values()
                    if write.has_receipt or len(results) == end:
                        break
                part = await next_part(end)
        number += 1
    for item, result in zip(items, results, strict=True):
        if result.entry is not None and "file" in item:
            data = base64.b64decode(item["file"]["base64"])
            require_stored(result.entry, len(data), hashlib.sha256(data).hexdigest())
        elif result.entry is not None:
            result.entry.json = item["value"]
    return results


async def _settle(
    session: Session, send: Callable[[list[int]], Awaitable[list[Result]]], part: list[int], write: NamedWrite | None
) -> dict[int, Result]:
    """Sends one part until every item has a final result, or the retries run out."""
    results: dict[int, Result] = {}
    waiting, retries = set(part), Retries(session.retries, session.timeout)
    while True:
        # A receipt answers only the very same request.
        sent = [index for index in part if index in waiting or (write and write.has_receipt)]
        results |= {index: result for index, result in zip(sent, await send(sent), strict=True) if index in waiting}
        errors = {index: error for index in waiting if isinstance(error := results[index].error, _UNSETTLED)}
        if not errors:
            return results
        if write and any(isinstance(error, OutcomeUnknown) for error in errors.values()):
            write.in_doubt = True
        worst = min(errors.values(), key=lambda error: isinstance(error, Throttled))
        if (pause := retries.pause_after(worst, at_least=1)) is None:
            if write and write.in_doubt:
                results |= {index: failed(results[index].id, after_doubt(error)) for index, error in errors.items()}
            return results
        await session.runtime.sleep(pause)
        waiting = set(errors)


def failed(state_id: str, error: StateError) -> Result:
    problem = views.Problem("about:blank", error.code, error.status, error.code, error.detail)
    return Result(state_id, error.status, problem=problem)


def _parts(indexes: Iterable[int], sizes: Sequence[int], body_limit: int) -> Iterator[list[int]]:
    part: list[int] = []
    size = _AROUND_ITEMS
    for index in indexes:
        if part and (len(part) == limits.BULK_ITEMS or size + sizes[index] > body_limit):
            yield part
            part, size = [], _AROUND_ITEMS
        part.append(index)
        size += sizes[index]
    if part:
        yield part
