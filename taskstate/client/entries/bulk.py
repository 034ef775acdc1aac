"""Bulk calls of any length: split to the server's limits, with the items that it put off sent again."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Raw

from taskstate.client.arguments import given
from taskstate.client.entries.handle import EntryId, Handle
from taskstate.client.http.retrying import NOTHING_WRITTEN, Retries
from taskstate.client.http.session import Session, after_doubt
from taskstate.client.http.write_names import NamedWrite, WriteName
from taskstate.client.results import Entry, Result, Results
from taskstate.protocol import limits, views
from taskstate.protocol.errors import InvalidRequest, OutcomeUnknown, StateError, Throttled, TooLarge, quoted
from taskstate.protocol.keys import refuse_two_spellings

_PART_BYTES = limits.LOWEST_BODY_LIMIT - 2 * limits.BULK_ITEMS
"""The most bytes of items in one request. With the commas between them, they fit any deployment's body limit."""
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
    failed = [result for result in results if not result.ok]
    if failed and (error := failed[0].error):
        raise type(error)(f"{len(failed)} of {len(results)} items failed. The first is {failed[0].id}: {error.detail}")
    return results


async def read_in_parts(session: Session, path: str, ids: Sequence[Raw], query: Mapping[str, Any]) -> list[Result]:
    results: dict[int, Result] = {}
    waiting = list(range(len(ids)))
    while waiting:
        for part in _parts(waiting, ids):
            results |= await _settle(session, path, "ids", part, None, query)
        # These did not fit into their response. Each response has room for at least one.
        waiting = [index for index in waiting if isinstance(results[index].error, TooLarge)]
    return [results[index] for index in range(len(ids))]


async def write_in_parts(session: Session, path: str, items: Sequence[Raw], write_name: WriteName) -> list[Result]:
    """`items` name distinct keys unless they are deleted, so sending one again reorders nothing."""
    results: list[Result] = []
    for number, part in enumerate(_parts(range(len(items)), items)):
        with NamedWrite(write_name, number) as write:
            results += (await _settle(session, path, "items", part, write)).values()
    return results


async def _settle(
    session: Session,
    path: str,
    field: str,
    part: dict[int, Raw],
    write: NamedWrite | None,
    query: Mapping[str, Any] | None = None,
) -> dict[int, Result]:
    """Sends one part until every item has a final result, or the retries run out."""
    results: dict[int, Result] = {}
    waiting, retries = set(part), Retries(session.retries, session.timeout)
    while True:
        # A receipt answers only the very same request.
        sent = {index: item for index, item in part.items() if index in waiting or (write and write.has_receipt)}
        body = {field: list(sent.values())}
        answer = await session.fetch(Results, "POST", path, json=body, query=query, reads=not write, write_name=write)
        results |= {index: result for index, result in zip(sent, answer.results, strict=True) if index in waiting}
        errors = {index: error for index in waiting if isinstance(error := results[index].error, _UNSETTLED)}
        if not errors:
            return results
        if write and any(isinstance(error, OutcomeUnknown) for error in errors.values()):
            write.in_doubt = True
        worst = min(errors.values(), key=lambda error: isinstance(error, Throttled))
        if (pause := retries.pause_after(worst, at_least=1)) is None:
            if write and write.in_doubt:
                results |= {index: _failed(results[index].id, after_doubt(error)) for index, error in errors.items()}
            return results
        await session.runtime.sleep(pause)
        waiting = set(errors)


def _failed(state_id: str, error: StateError) -> Result:
    problem = views.Problem("about:blank", error.code, error.status, error.code, error.detail)
    return Result(state_id, error.status, problem=problem)


def _parts(indexes: Iterable[int], items: Sequence[Raw]) -> Iterator[dict[int, Raw]]:
    part: dict[int, Raw] = {}
    size = 0
    for index in indexes:
        if part and (len(part) == limits.BULK_ITEMS or size + len(items[index]) > _PART_BYTES):
            yield part
            part, size = {}, 0
        part[index] = items[index]
        size += len(items[index])
    if part:
        yield part
