from datetime import timedelta, timezone

import pytest

from state.model import times
from state.service.entries import listing
from state.service.paging import to_cursor
from taskstate.protocol import limits
from tests.support.app import LARGE, STATE, STORE, TASK, ok, problem


async def test_five_keys_at_page_size_two_appear_once_from_new_instances_with_writes_between(app):
    for name in "bdfhj":
        await app.api.save(name, 1)
    seen, cursor = [], ""
    while cursor is not None:
        page = ok(await app.another().api.get(STATE, params={"limit": 2, "cursor": cursor}))
        seen, cursor = seen + [item["stateId"] for item in page["items"]], page["cursor"]
        await app.api.save(f"a{len(seen)}", "before the cursor")
        await app.api.save("b", "rewritten")
        await app.api.save("j", "rewritten")
    assert seen == list("bdfhj")


async def test_a_full_last_page_has_no_cursor_and_no_values_unless_asked(api):
    for name in "ab":
        await api.save(name, 1)
    page = ok(await api.get(STATE, params={"limit": 2}))
    assert (len(page["items"]), page["cursor"], "value" in page["items"][0]) == (2, None, False)


async def test_a_prefix_is_plain_text_and_the_order_is_bytewise(api):
    ordered = ["a", "a-b", "a0", "a::b", "a_b", "aé", "aｚ", "a𐐨", "οδος", "οδοσα"]
    for name in reversed(ordered):
        await api.save(name, 1)
    assert await api.ids(limit=3) == ordered
    for prefix, expected in [
        ("A", ordered[:8]),
        ("a:", ["a::b"]),
        ("a::", ["a::b"]),
        ("a_", ["a_b"]),
        ("ΟΔΟΣ", ordered[8:]),
    ]:
        assert await api.ids(prefix=prefix) == expected
    assert problem(await api.get(STATE, params={"prefix": "a:::"})) == (400, "invalid_key")


async def test_filters_all_have_to_match(app, api):
    injection = "x' OR 1=1 --\"]"
    await api.save("a", 1, tags={"k": "v", injection: injection})
    app.clock.advance(10)
    between = times.to_datetime(app.clock.now())
    app.clock.advance(10)
    await api.save("b", 1, tags={"k": "v"})
    await api.save_blob("c", tag="k:w")
    assert await api.ids(tag="k:v") == ["a", "b"]
    assert await api.ids(tag=["k:v", f"{injection}:{injection}"]) == ["a"]
    assert await api.ids(tag=["k:v", "k:w"]) == []
    assert (await api.ids(hasBlob="true"), await api.ids(hasBlob="False")) == (["c"], ["a", "b"])
    east = between.astimezone(timezone(timedelta(hours=2))).isoformat()
    for spelling in (
        between.isoformat(),
        east,
        east.replace("+", " "),
        f"{between:%Y-%m-%d %H:%M:%S}",
        f"{between:%Y%m%dt%H%M%Sz}",
    ):
        assert (await api.ids(modifiedBefore=spelling), await api.ids(modifiedAfter=spelling)) == (["a"], ["b", "c"])
    for spelling in ("01/02/2026", "1799010100000", "1799010100", "2030-01-01+02:00"):
        assert problem(await api.get(STATE, params={"modifiedAfter": spelling})) == (400, "invalid_request")
    for query in ({"tag": "k"}, {"limit": 0}, {"limit": 1001}, {"cursor": "nonsense"}):
        assert problem(await api.get(STATE, params=query)) == (400, "invalid_request")


async def test_kind_chooses_between_generic_and_task_state(app, api):
    for scope in (STORE, TASK, f"{STORE}/tasks/closed"):
        await api.save("a", 1, scope)
        await api.save("b", 1, scope)
    await api.report("succeeded", 0, task="closed")
    assert await api.ids(field="id", prefix="a") == ["state::a"]
    assert await api.ids(field="id", prefix="a", kind="task") == ["task::job::state::a"]
    assert await api.ids(field="id", prefix="b", kind="all", limit=1) == ["state::b", "task::job::state::b"]


async def test_a_page_examines_a_bounded_number_of_records(api, monkeypatch):
    await api.post(f"{TASK}/bulk/save", json={"items": [{"id": f"k{n:03}", "value": 1} for n in range(600)]})
    await api.save("last", 1, TASK, tags={"k": "v"})
    monkeypatch.setattr(limits, "PAGE_EXAMINED", 200)
    page = ok(await api.get(f"{TASK}/state", params={"tag": "k:v"}))
    assert page["items"] == [] and page["cursor"] is not None
    assert await api.ids(TASK, tag="k:v") == ["last"]


async def test_a_cursor_grants_nothing(app):
    for tenant in ("a", "b", "c"):
        await app.caller(isolation=tenant).save(f"of-{tenant}", 1)
    for cursor, expected in [("isolation::a::state::", ["of-b"]), ("isolation::c::", [])]:
        page = ok(await app.caller(isolation="b").get(STATE, params={"cursor": to_cursor(cursor), "kind": "all"}))
        assert [item["stateId"] for item in page["items"]] == expected


async def save_all(api, ids, scope=STORE, **fields):
    ok(await api.post(f"{scope}/bulk/save", json={"items": [{"id": name, "value": 1, **fields} for name in ids]}))


async def children(api, scope=STORE, **query):
    found, cursor = [], ""
    while cursor is not None:
        page = ok(await api.get(f"{scope}/children", params={**query, "cursor": cursor}))
        names = [item["stateId"] for item in page["items"]] + page["prefixes"]
        found, cursor = found + sorted(names, reverse=query.get("reverse", False)), page["cursor"]
    return found


async def scans(app, monkeypatch):
    """Fills with the number of rows that each scan returns."""
    table, sizes = (await app.store()).records.table, []
    scan = table.scan

    async def counted(*args, **options):
        sizes.append(len(rows := await scan(*args, **options)))
        return rows

    monkeypatch.setattr(table, "scan", counted)
    return sizes


TREE = [
    "a",
    "a0",
    "a::1",
    "a::1::x",
    "a::1::y::z",
    "a::2::\U0010ffff",
    "a::2::\U0010ffffz",
    "a::3",
    "a;",
    "b::1",
    "\ue000",
]


@pytest.mark.parametrize("reverse", [False, True])
async def test_ranges_and_levels_agree_with_a_sorted_list(api, reverse):
    def ordered(ids):
        return sorted(set(ids), reverse=reverse)

    await save_all(api, TREE)
    await save_all(api, TREE, TASK)
    for start, end in [("", ""), ("a::1", "a::3"), ("A::", "a;"), ("\ue000", ""), ("", "a0"), ("a0", "a0")]:
        expected = ordered(name for name in TREE if start.lower() <= name and (not end or name < end))
        assert await api.ids(start=start, end=end, reverse=reverse, limit=3) == expected
    both = await api.ids(field="id", kind="all", start="a;", end="c", reverse=reverse, limit=1)
    assert both == ordered(f"{task}state::{name}" for task in ("", "task::job::") for name in ("a;", "b::1"))
    for prefix, expected in [
        ("", ["a", "a0", "a::", "a;", "b::", "\ue000"]),
        ("A", ["a::1", "a::1::", "a::2::", "a::3"]),
        ("a::1::", ["a::1::x", "a::1::y::"]),
        ("a::3", []),
    ]:
        for scope, limit in ((STORE, 1), (TASK, 100)):
            assert await children(api, scope, prefix=prefix, reverse=reverse, limit=limit) == ordered(expected)
    assert problem(await api.get(STATE, params={"start": "b", "end": "a", "reverse": reverse}))[0] == 400


async def test_the_newest_entry_and_a_level_cost_what_they_return(app, api, monkeypatch):
    await save_all(api, [f"run::{run}::{step:03}" for run in "abc" for step in range(100)], TASK)
    sizes = await scans(app, monkeypatch)
    page = ok(await api.get(f"{TASK}/state", params={"prefix": "run::b::", "reverse": True, "limit": 1}))
    assert ([item["stateId"] for item in page["items"]], sizes) == (["run::b::099"], [2])
    sizes.clear()
    assert (await api.ids(TASK, start="run::b::050", end="run::b::053"))[0] == "run::b::050" and sizes == [3]
    sizes.clear()
    assert await children(api, TASK, prefix="run") == ["run::a::", "run::b::", "run::c::"] and sizes == [8, 8, 8, 0]


async def test_a_prefix_is_a_child_only_while_a_matching_entry_is_under_it(app, api, monkeypatch):
    await save_all(api, [f"{name}::p::{n:02}" for name in "ab" for n in range(40)], ttl=5)
    await api.save("b::z", {"n": 1})
    await api.save("c::z", {"n": 2})
    app.clock.advance(5)
    monkeypatch.setattr(limits, "PAGE_EXAMINED", 30)
    assert await children(api) == ["b::", "c::"]
    assert await children(api, where='{"n": 1}', reverse=True) == ["b::"]


async def test_where_treats_large_values_like_small_ones_and_tells_nothing_of_hidden_ones(app, api):
    for name, padding in (("small", ""), ("large", LARGE)):
        await api.save(f"{name}-open", {"pad": padding, "status": "open"})
        await api.save(f"{name}-done", {"pad": padding, "status": "done"})
        await api.save(f"{name}-secret", {"pad": padding, "status": "open"}, sensitive=True)
    await api.save_blob("file", b'{"status": "open"}')
    is_open, reader = '{"status": "open"}', app.caller("state:read")
    assert await api.ids(where=is_open, limit=1) == ["large-open", "large-secret", "small-open", "small-secret"]
    assert await reader.ids(where=is_open) == ["large-open", "small-open"]
    assert await reader.ids(where='{"status": {"exists": false}}') == []
    for values in (True, False):
        items = ok(await reader.get(STATE, params={"where": is_open, "values": values}))["items"]
        assert [item.get("value", {}).get("pad") for item in items] == ([LARGE, ""] if values else [None, None])


async def test_a_filter_reads_a_bounded_number_of_bytes_and_a_hidden_value_adds_none(app, api, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_FILTERED_BYTES", 100_000)
    for name in "abc":
        await api.save(name, LARGE, sensitive=True)
    await api.save("d", 1)
    query = {"where": '{"": 1}'}
    page = ok(await api.get(STATE, params=query))
    assert (page["items"], page["cursor"]) == ([], to_cursor("state::b")) and await api.ids(**query) == ["d"]
    page = ok(await app.caller("state:read").get(STATE, params=query))
    assert (len(page["items"]), page["cursor"]) == (1, None)
