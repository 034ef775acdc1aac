from taskstate.protocol import limits
from tests.support.app import LARGE, STATE, STORE, TASK, ok, problem
from tests.support.interference import unreachable


async def bulk(api, verb, scope=STORE, **body):
    answer = ok(await api.post(f"{scope}/bulk/{verb}", json=body))
    return answer.get("results", answer)


def outline(results):
    return [(result["id"], result["status"], result.get("error", {}).get("code")) for result in results]


async def test_each_item_has_its_own_result_in_request_order(api):
    await api.save("p::1::taken", 0)
    items = [
        {"id": "p::1::a", "value": 1},
        {"id": "Q", "value": LARGE},
        {"id": "p::1::taken", "value": 1, "concurrency": "firstWrite"},
        {"id": "a:::b", "value": 1},
        {"id": "p::1::b", "ttl": 5},
        {"id": "p::1::a", "value": 2},
    ]
    assert outline(await bulk(api, "save", items=items)) == [
        ("p::1::a", 201, None),
        ("Q", 201, None),
        ("p::1::taken", 412, "precondition_failed"),
        ("a:::b", 400, "invalid_key"),
        ("p::1::b", 400, "invalid_request"),
        ("p::1::a", 200, None),
    ]
    results = await bulk(api, "get", ids=["q", "nope", "p::1::a", "::", "p::1::taken", "p::1::a"])
    assert [result["status"] for result in results] == [200, 404, 200, 400, 200, 200]
    assert [result["entry"]["value"] for result in results if "entry" in result] == [LARGE, 2, 0, 2]
    results = await bulk(api, "delete", ids=["q", "nope", "p::1::a", "p::1::a"])
    assert [(result["status"], result["deleted"]) for result in results] == [
        (204, True),
        (204, False),
        (204, True),
        (204, False),
    ]
    assert await api.ids() == ["p::1::taken"]


async def test_a_thousand_items_fit_and_one_more_does_not(api):
    ids = [f"k{n:04}" for n in range(1000)]
    await bulk(api, "save", TASK, items=[{"id": name, "value": name} for name in ids])
    assert [result["entry"]["value"] for result in await bulk(api, "get", TASK, ids=ids)] == ids
    assert problem(await api.post(f"{TASK}/bulk/delete", json={"ids": [*ids, "more"]})) == (413, "too_large")
    assert await bulk(api, "get", ids=[]) == []


async def test_a_bulk_save_is_not_held_to_a_transactions_size(api):
    results = await bulk(api, "save", TASK, items=[{"id": f"k{n}", "value": "x" * 60_000} for n in range(40)])
    assert {result["status"] for result in results} == {201}


async def test_a_blob_store_that_is_down_fails_only_the_large_item(app, api):
    with unreachable((await app.store()).blobs, "put_all"):
        results = await bulk(
            api,
            "save",
            TASK,
            items=[{"id": name, "value": value} for name, value in zip("abc", (1, LARGE, 3), strict=True)],
        )
    assert [result["status"] for result in results] == [201, 503, 201]


async def test_what_does_not_fit_in_a_response_is_marked_or_left_for_the_next_page(api, monkeypatch):
    for name in "abc":
        await api.save(name, LARGE)
    monkeypatch.setattr(limits, "VALUE_BYTES", 150_000)
    assert [result["status"] for result in await bulk(api, "get", ids=list("abc"))] == [200, 200, 413]
    assert len(ok(await api.get(STATE, params={"values": "true"}))["items"]) == 2
    assert await api.ids(values="true") == list("abc")


async def test_a_prefix_deletes_by_whole_segments_within_its_scope(app, api):
    for name in ("order", "order::7", "order::7::lines::1", "order::70", "order-x"):
        await api.save(name, 1)
    await api.save("order::7", 1, TASK)
    await app.caller(isolation="acme").save("order::7", 1)
    assert await bulk(api, "delete-prefix", prefix="Order::7", dryRun=True) == {"deleted": 2, "done": True}
    assert await bulk(api, "delete-prefix", prefix="order::7::", dryRun=True) == {"deleted": 1, "done": True}
    assert await bulk(api, "delete-prefix", prefix="order::7::") == {"deleted": 1, "done": True}
    assert await api.value("order::7") == 1
    assert await bulk(api, "delete-prefix", prefix="order::7") == {"deleted": 1, "done": True}
    assert await api.ids(kind="all") == ["order", "order-x", "order::70", "order::7"]
    assert await app.caller(isolation="acme").ids() == ["order::7"]
    for empty in ("", "::"):
        assert problem(await api.post(f"{STORE}/bulk/delete-prefix", json={"prefix": empty})) == (
            400,
            "invalid_request",
        )


async def test_deleting_by_prefix_gets_to_the_end_past_expired_entries(app, api, monkeypatch):
    await bulk(api, "save", items=[{"id": f"p::{n:02}", "value": 1, "ttl": 1 if n < 12 else -1} for n in range(23)])
    app.clock.advance(1)
    monkeypatch.setattr(limits, "BULK_ITEMS", 5)
    steps = [await bulk(api, "delete-prefix", prefix="p") for _ in range(5)]
    assert [(step["deleted"], step["done"]) for step in steps] == [
        (0, False),
        (0, False),
        (3, False),
        (5, False),
        (3, True),
    ]


async def test_a_bulk_delete_takes_etags(api):
    etags = [(await api.save(name, 1))["etag"] for name in "abc"]
    items = [{"id": "a", "etag": etags[0]}, {"id": "b", "etag": etags[0]}, {"id": "c"}]
    results = ok(await api.post(f"{STORE}/bulk/delete", json={"items": items}))["results"]
    assert ([result["status"] for result in results], await api.ids()) == ([204, 412, 204], ["b"])
    for body in ({}, {"ids": ["b"], "items": []}):
        assert problem(await api.post(f"{STORE}/bulk/delete", json=body)) == (400, "invalid_request")


async def test_one_request_may_not_spell_a_key_in_two_ways(api):
    items = [{"id": "Qx7", "value": 1}, {"id": "qX7", "value": 2}]
    for path, body in [
        ("bulk/save", {"items": items}),
        ("bulk/get", {"ids": ["Qx7", "qX7"]}),
        ("bulk/delete", {"ids": ["Qx7", "qX7"]}),
        ("transaction", {"operations": [{"op": "save", **item} for item in items]}),
    ]:
        response = await api.post(f"{STORE}/{path}", json=body)
        assert problem(response) == (400, "invalid_key") and "exact" in response.text
    assert await api.ids() == []
