"""Turns a request's fields and headers into the model's operations."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Mapping
from datetime import UTC, date, datetime

import msgspec
from msgspec import Raw

from state.api.requests.batches import CheckOperation, SaveItem
from state.api.requests.blobs import SaveBlobQuery
from state.api.requests.entries import PatchBody, SaveBody, Saving, ValueUpload
from state.config.stores import StoreConfig
from state.model import times
from state.model.writes.operations import ALWAYS, Check, Content, Patch, Save, Uploaded
from state.model.writes.options import Condition, SaveOptions
from state.service.runtime.time_slices import in_time_slices
from taskstate.protocol import jsontext, limits
from taskstate.protocol.enums import Concurrency
from taskstate.protocol.errors import InvalidRequest, quoted
from taskstate.protocol.keys import Key
from taskstate.protocol.limits import NEVER

NO_HEADERS: Mapping[str, str] = {}

_QUICK_CHECK_BYTES = 2 * limits.KIB
_DEFAULTS = SaveOptions()
_YEAR_3000 = times.from_datetime(datetime(3000, 1, 1, tzinfo=UTC))
_MEDIA_TYPE = re.compile(r"[\w!#$&^.+-]+/[\w!#$&^.+-]+( *;[ -~]*)?", re.ASCII)
_decode_tags = msgspec.json.Decoder(dict[str, str] | None).decode


async def parse_save(key: Key, body: SaveBody, store: StoreConfig, headers: Mapping[str, str] = NO_HEADERS) -> Save:
    if bool(body.value) == (body.value_upload is not None):
        raise InvalidRequest(f"A save has either `value` or `valueUpload`. The shape is {body.example}.")
    value = Content(await _checked_value(body.value)) if body.value_upload is None else uploaded(body.value_upload)
    return Save(key, value, save_options(body), save_condition(body.etag, body.concurrency, store, headers))


async def parse_item(key: Key, item: SaveItem, store: StoreConfig) -> Save:
    if item.file is None:
        return await parse_save(key, item, store)
    if item.value or item.value_upload is not None:
        raise InvalidRequest(f"An item with a `file` has no value. The shape is {item.example}.")
    content = Content(item.file.base64, content_type(item.file.content_type))
    if len(content.data) > _QUICK_CHECK_BYTES:
        await asyncio.sleep(0)  # let other requests run between the decoding of one file and the next
    return Save(key, content, save_options(item), save_condition(item.etag, item.concurrency, store, NO_HEADERS))


async def parse_patch(key: Key, body: PatchBody, headers: Mapping[str, str] = NO_HEADERS) -> Patch:
    fields = {
        "merge": body.merge,
        "replace": body.replace,
        "increment": body.increment,
        "min": body.min,
        "max": body.max,
    }
    texts = {name: await _checked_value(raw) for name, raw in fields.items() if raw}
    changes = len(texts) + (body.replace_upload is not None) + (body.merge_sha256 is not None)
    if changes > 1:
        raise InvalidRequest("A patch has at most one of `merge`, `replace`, `increment`, `min` and `max`.")
    for name in texts.keys() - {"merge", "replace"}:
        if not jsontext.is_number(texts[name]):
            raise InvalidRequest(f"`{name}` must be a number.")
    patch = Patch(
        key,
        condition(body.etag, headers),
        ttl=_ttl(body.ttl),
        tags=_tags(body.tags),
        keep_after_task=body.keep_after_task,
        merge=texts.get("merge"),
        replacement=texts.get("replace") if body.replace_upload is None else uploaded(body.replace_upload),
        increment=texts.get("increment"),
        minimum=texts.get("min"),
        maximum=texts.get("max"),
        ttl_on_create=_ttl(body.ttl_on_create),
        merge_sha256=body.merge_sha256,
    )
    if patch.ttl_on_create is not None and (patch.ttl is not None or not patch.is_arithmetic):
        raise InvalidRequest(
            "`ttlOnCreate` goes with `increment`, `min` or `max`, which create an entry, and not with `ttl`."
        )
    changes_fields = patch.ttl is not None or patch.tags is not None or patch.keep_after_task is not None
    if patch.merge == b"null" and changes_fields:
        raise InvalidRequest(
            "`merge: null` would make the value null. Leave it out, or if that is meant, use `replace`."
        )
    if not changes and not changes_fields:
        raise InvalidRequest(f"The patch changes nothing. Send {body.example}.")
    return patch


def uploaded(given: ValueUpload) -> Uploaded:
    jsontext.require_size(given.size)
    return Uploaded(given.upload_id.lower(), given.size, given.sha256 and given.sha256.lower())


def check(key: Key, body: CheckOperation) -> Check:
    if body.etag is None:
        exists = body.concurrency is not Concurrency.FIRST_WRITE if body.exists is None else body.exists
        return Check(key, Condition(exists=exists))
    if body.exists is False:
        raise InvalidRequest("A check cannot have both an etag and `exists: false`.")
    return Check(key, condition(body.etag))


def save_options(body: Saving) -> SaveOptions:
    if (body.ttl, body.expires_at, body.sensitive, body.keep_after_task) == (None,) * 4 and not body.tags:
        return _DEFAULTS
    return _options(body, _tags(body.tags) or {})


def blob_options(query: SaveBlobQuery) -> SaveOptions:
    pairs = tag_pairs(query.tag)
    if len(dict(pairs)) < len(set(pairs)):
        raise InvalidRequest("A tag is given twice, with different values.")
    return _options(query, _checked_tags(dict(pairs)))


def _options(given: Saving | SaveBlobQuery, tags: dict[str, str]) -> SaveOptions:
    ttl, expires_at = _ttl(given.ttl), moment(given.expires_at, "expiresAt")
    if expires_at is not None and (ttl == NEVER or not 0 <= expires_at < _YEAR_3000):
        raise InvalidRequest("expiresAt takes a time from 1970 to 2999, and does not go with ttl: -1.")
    task_default = given.ttl_is_task_default and ttl is not None
    return SaveOptions(ttl, tags, given.sensitive, given.keep_after_task, expires_at, task_default)


def save_condition(
    etag: str | None, concurrency: Concurrency | None, store: StoreConfig, headers: Mapping[str, str]
) -> Condition:
    given = condition(etag, headers)
    if given is ALWAYS and (concurrency or store.concurrency) is Concurrency.FIRST_WRITE:
        return Condition(exists=False)
    return given


def condition(etag: str | None, headers: Mapping[str, str] = NO_HEADERS) -> Condition:
    if_match, if_none_match = headers.get("if-match"), headers.get("if-none-match")
    if etag is None and if_match is None and if_none_match is None:
        return ALWAYS
    etags = {_one_etag(text) for text in (etag, if_match) if text is not None}
    if if_none_match is not None:
        if bare_etag(if_none_match) != "*" or etags:
            raise InvalidRequest("On a write, If-None-Match takes only *, and no etag beside it.")
        return Condition(exists=False)
    if len(etags) > 1:
        raise InvalidRequest("If-Match and the `etag` field differ.")
    return Condition(exists=True) if "*" in etags else Condition(etag=etags.pop())


def bare_etag(text: str) -> str:
    return text.strip().removeprefix("W/").strip('"')


def tag_pairs(texts: list[str]) -> tuple[tuple[str, str], ...]:
    for text in texts:
        if ":" not in text[1:]:
            raise InvalidRequest(f"The parameter tag takes name:value, not {quoted(text)}.")
    return tuple((name, value) for name, _, value in (text.partition(":") for text in texts))


def content_type(text: str | None) -> str:
    text = (text or "").strip() or "application/octet-stream"
    if len(text) > limits.CONTENT_TYPE_LENGTH or not _MEDIA_TYPE.fullmatch(text):
        raise InvalidRequest(f"{quoted(text)} is not a content type of up to {limits.CONTENT_TYPE_LENGTH} characters.")
    return text


def moment(text: str | None, name: str) -> int | None:
    if text is None:
        return None
    # In a query string, the + of an offset that was not escaped arrives as a space.
    spelling = re.sub(r"(:\d\d(?:[.,]\d+)?) (\d\d(?::?\d\d)?)$", r"\1+\2", text.strip().upper())
    try:
        # The date is checked alone, because `datetime` takes any character after it for the T, even a digit of an epoch
        # time or the + of an offset.
        date.fromisoformat(re.split("[T ]", spelling)[0])
        parsed = datetime.fromisoformat(spelling)
    except ValueError:
        raise InvalidRequest(f"{name} takes ISO 8601, such as 2026-01-31T12:00:00Z, not {quoted(text)}.") from None
    return times.from_datetime(parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC))


async def _checked_value(raw: Raw) -> bytes:
    if len(raw) <= _QUICK_CHECK_BYTES:
        return jsontext.within_limits(bytes(raw))
    await asyncio.sleep(0)  # let other requests run: a bulk call has up to a thousand values
    return await in_time_slices(jsontext.checking(bytes(raw)))


def _one_etag(text: str) -> str:
    etag = bare_etag(text)
    if not etag.strip():
        raise InvalidRequest("The etag is empty. Leave it out to write whatever is there.")
    if "," in etag or len(etag) > limits.ETAG_LENGTH:
        raise InvalidRequest(f"A write takes one etag, of up to {limits.ETAG_LENGTH} characters.")
    return etag


def _ttl(seconds: float | None) -> int | None:
    if seconds is not None and (seconds == 0 or seconds % 1):
        raise InvalidRequest(f"ttl is a whole number of seconds above 0, or -1 for never; not {seconds:g}.")
    return None if seconds is None else int(seconds)


def _tags(text: Raw) -> dict[str, str] | None:
    if len(text) > 8 * limits.TAG_BYTES:
        raise _too_many_tags()
    try:
        tags: dict[str, str] | None = _decode_tags(text) if text else None
    except msgspec.ValidationError as error:
        raise InvalidRequest(f'`tags` takes text by name, such as {{"kind": "report"}}: {error}.') from None
    return tags and _checked_tags(tags)


def _checked_tags(tags: dict[str, str]) -> dict[str, str]:
    # The size is that of the stored JSON with its escapes, less the braces, quotes, colons and commas.
    if len(tags) > limits.TAG_COUNT or len(msgspec.json.encode(tags)) - 6 * len(tags) - 1 > limits.TAG_BYTES:
        raise _too_many_tags()
    for name in tags:
        if not name or ":" in name:
            raise InvalidRequest(
                f"A tag's name is not empty, and has no colon, which ends it in a filter: {quoted(name)}."
            )
    return tags


def _too_many_tags() -> InvalidRequest:
    return InvalidRequest(f"An entry has at most {limits.TAG_COUNT} tags, of {limits.TAG_BYTES} bytes in all.")
