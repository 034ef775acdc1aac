"""Checks of values and listing, which rest on the database."""

from __future__ import annotations

from urllib.parse import quote

import msgspec

from taskstate.protocol.errors import InvalidKey, PreconditionFailed
from taskstate.protocol.keys import exact
from taskstate.verify.probe import LEFTOVER_SECONDS, Checks, Probe, expect, expect_refusal

checks = Checks()

_EXACT_JSON = '[636341866924868914,0.10000000000000000001,"é😀","2020-01-01T00:00:00.000Z"]'.encode()
_ODD_IDS = ("a::é+b@c", "a/b?c#d", "50%;x=1", "a%41", "50%25", 'a b"\\.', "../😀", exact("Case"), exact("CASE"))


@checks.add("values", "The token, the app's settings, and its role on the Cosmos account. A new role takes minutes.")
async def values(probe: Probe) -> None:
    path = probe.entry("value")
    await probe.save(path, msgspec.Raw(_EXACT_JSON))
    read = await probe.session.call("GET", path, query={"consistency": "strong"})
    expect("The value", bytes(msgspec.json.decode(read.content, type=dict[str, msgspec.Raw])["value"]), _EXACT_JSON)
    await probe.json("DELETE", path)
    expect("A deleted entry", await probe.read(path), None)


@checks.add("etags", "Whether a proxy drops If-Match, and whether the database honours a batch's conditions.")
async def etags(probe: Probe) -> None:
    path = probe.entry("etag")
    first = {"if-match": (await probe.save(path, 1))["etag"]}
    await probe.save(path, 2, first)
    await expect_refusal("A save with an old etag", PreconditionFailed, probe.save(path, 3, first))
    expect("The value", await probe.value(path), 2)


@checks.add("a transaction's rollback", "Whether the database applies a batch whole. An emulator may not.")
async def rollback(probe: Probe) -> None:
    _, state = probe.new_task()
    saves = [{"op": "save", "id": name, "value": 1, "ttl": LEFTOVER_SECONDS} for name in "ab"]
    await probe.json("POST", f"{state}/transaction", {"operations": saves})
    failing = {"operations": [saves[0] | {"value": 2}, {"op": "delete", "id": "b"}, {"op": "check", "id": "absent"}]}
    await expect_refusal("A failing check", PreconditionFailed, probe.json("POST", f"{state}/transaction", failing))
    expect("The values", [await probe.value(f"{state}/state/{name}") for name in "ab"], [1, 1])


@checks.add("listing across partitions", "The container's indexing policy. `taskstate deploy` puts it back.")
async def listing(probe: Probe) -> None:
    prefix = f"{probe.prefix}list"
    ids = [f"{prefix}{number:02}::item" for number in range(12)]  # a first segment of its own is a partition of its own
    items = [{"id": state_id, "value": 1, "ttl": LEFTOVER_SECONDS} for state_id in reversed(ids)]
    await probe.json("POST", f"{probe.store}/bulk/save", {"items": items})
    expect("The listing", [item["stateId"] for item in await probe.list(probe.store, prefix=prefix, limit=5)], ids)


@checks.add("reverse and one-level listing", "The container's indexing policy. `taskstate deploy` puts it back.")
async def other_listings(probe: Probe) -> None:
    top = f"{probe.prefix}tree"
    for name in ("a", "b::1", "b::2", "c::1::x"):
        await probe.save(probe.entry(f"tree::{name}"), 1)
    query = {"prefix": f"{top}::", "consistency": "strong"}
    last = await probe.json("GET", f"{probe.store}/state", query=query | {"reverse": "true", "limit": 2})
    expect("The last two", [item["stateId"] for item in last["items"]], [f"{top}::c::1::x", f"{top}::b::2"])
    level = await probe.json("GET", f"{probe.store}/children", query=query)
    found = [item["stateId"] for item in level["items"]] + level["prefixes"]
    expect("One level", found, [f"{top}::a", f"{top}::b::", f"{top}::c::"])


@checks.add("odd characters in ids", "Whatever rewrites a URL's path in front of the app.")
async def odd_ids(probe: Probe) -> None:
    for name in _ODD_IDS:
        await probe.save(probe.entry(f"odd::{name}"), name)
    listed = await probe.list(probe.store, prefix=f"{probe.prefix}odd::", values="true")
    expected = {f"{probe.prefix}odd::{name}": name for name in _ODD_IDS}
    expect("What was listed", {item["stateId"]: item["value"] for item in listed}, expected)


@checks.add("percent signs in a path", "Whatever decodes a URL's path in front of the app, and does not say so.")
async def percent_signs(probe: Probe) -> None:
    """An id that is decoded twice names another entry. The app may refuse such a path, or find the right entry."""
    for name, decoded_again in (("a%41", "aa"), ("50%25", "50%")):
        other = probe.entry(f"percent::{decoded_again}")
        await probe.save(other, "untouched")
        try:
            await probe.save(f"{probe.entry('percent')}::{quote(name)}", name)
        except InvalidKey:
            expected = None
        else:
            expected = name
        expect(f"After a save of {name}, the entry {decoded_again}", await probe.value(other), "untouched")
        expect(f"The entry {name}", await probe.value(probe.entry(f"percent::{name}")), expected)
