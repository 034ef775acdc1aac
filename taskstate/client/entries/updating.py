"""The compare-and-swap loop of `update`."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable
from typing import Any, TypedDict

from msgspec import Raw

from taskstate.client.arguments import Seconds, Tags, exact_seconds, patch_fields, refuse_unknown
from taskstate.client.encoding import from_json, parse, to_json, to_json_for
from taskstate.client.entries import value_urls
from taskstate.client.entries.handle import EntryId, Handle
from taskstate.client.entries.undeclared import Undeclared
from taskstate.client.entries.value_writes import write_entry
from taskstate.client.http.retrying import jitter
from taskstate.client.results import Entry
from taskstate.protocol.errors import InvalidRequest, NotFound, PreconditionFailed, quoted

REQUIRED: Any = object()
"""The `default` of a call that gives none, and so needs the entry to exist."""
_DEFAULT_SECONDS = 120
_MOST_TRIES_TO_SKIP = 100


class UpdateOptions(TypedDict, total=False):
    ttl: Seconds | None
    tags: Tags | None
    keep_after_task: bool | None
    timeout: Seconds
    """How long to go on trying while other writers come first. Left out, it is two minutes."""


async def update(
    handle: Handle, state_id: EntryId, change: Callable[[Any], Any], default: Any, model: Any, options: UpdateOptions
) -> Entry:
    refuse_unknown(options, UpdateOptions)
    fields = patch_fields(
        {"ttl": options.get("ttl"), "tags": options.get("tags"), "keep_after_task": options.get("keep_after_task")}
    )
    session, path = handle._session, handle._entry(state_id)
    timeout = exact_seconds(options.get("timeout", _DEFAULT_SECONDS))
    deadline, longest_pause = time.monotonic() + timeout, 0.0
    while True:
        began, entry = time.monotonic(), None
        try:
            entry = await value_urls.read(session, Entry, path)
        except NotFound:
            if default is REQUIRED:
                raise
        text = await _changed(entry, change, default, model)
        if entry is None:
            method, body = "PUT", fields | {"value": text, "concurrency": "firstWrite"}
        else:
            method, body = "PATCH", fields | {"replace": text, "etag": entry.etag}
        try:
            return await write_entry(handle, session, method, handle._id(state_id), body, None)
        except (PreconditionFailed, NotFound):
            if (now := time.monotonic()) >= deadline:
                name = quoted(handle._id(state_id))
                raise PreconditionFailed(f"Other writers of {name} came first for {timeout:g} s.") from None
            # The pause is in units of a try, which takes longer the more writers there are and the further the app is.
            took = now - began
            longest_pause = min(2 * max(longest_pause, took), _MOST_TRIES_TO_SKIP * took, (deadline - now) / 8 + took)
            await session.runtime.sleep(jitter.uniform(0, longest_pause))


async def _changed(entry: Entry | None, change: Callable[[Any], Any], default: Any, model: Any) -> Raw:
    # The default is copied through JSON too, since `change` may alter what it is given, and may be called again.
    text = to_json(default, text_keys=model is None) if entry is None else entry._required_json()
    plain = model is None or (entry is None and default is None)
    before = from_json(text) if plain else parse(text, model)
    undeclared = None if plain else Undeclared(before, text)
    if inspect.isawaitable(after := change(before)):
        after = await after
    if after is None and before is not None:
        raise InvalidRequest("The function returned None. It must return the new value, also if it changed the old.")
    changed = to_json_for(after, model)
    return changed if undeclared is None else undeclared.restore(after, changed, model)
