import pytest

from taskstate.protocol import limits
from tests.support.app import ABSENT, LARGE, STATE, STORE, TASK, ok, problem
from tests.support.interference import before_next_commit


def save(state_id, value, **fields):
    return {"op": "save", "id": state_id, "value": value, **fields}


async def test_every_kind_of_operation_applies_together(app, api):
    checked = await api.save("order::7", "head")
    await api.save("order::7::n", 1)
    await api.save_blob("order::7::file")
    results = ok(
        await api.transact(
            {"op": "check", "id": "order::7", "etag": checked["etag"]},
            save("order::7::big", LARGE),
            {"op": "PATCH", "id": "order::7::n", "increment": 2},
            {"op": "delete", "id": "order::7::file"},
            {"op": "delete", "id": "order::7::absent"},
            {"op": "check", "id": "order::7::free", "exists": False},
        )
    )["results"]
    assert [result["status"] for result in results] == [200, 201, 200, 204, 204, 200]
    assert (results[2]["entry"]["value"], results[3]["deleted"], results[4]["deleted"]) == (3, True, False)
    assert ok(await api.get(f"{STATE}/order::7")) == checked | {"value": "head"}
    assert await api.ids() == ["order::7", "order::7::big", "order::7::n"]
    assert (await api.value("order::7::big"), await app.blob_keys()) == (LARGE, ["state::order::7::big"])


@pytest.mark.parametrize(
    "stale", [save("c", 9), {"op": "check", "id": "c"}, {"op": "delete", "id": "c"}], ids=lambda op: op["op"]
)
@pytest.mark.parametrize("goes_stale", ["before", "between the read and the commit"])
async def test_one_stale_etag_changes_nothing(app, api, stale, goes_stale):
    await api.save_blob("file", scope=TASK)
    etag = (await api.save("c", 1, TASK))["etag"]
    other = app.another().api
    if goes_stale == "before":
        await other.save("c", 2, TASK)
    else:
        before_next_commit(await app.store(), lambda: other.save("c", 2, TASK), of_at_least=4)
    operations = [save("a", 1), save("big", LARGE), {"op": "delete", "id": "file"}, stale | {"etag": etag}]
    response = await api.transact(*operations, scope=TASK)
    assert (problem(response), response.json()["operationIndex"]) == ((412, "precondition_failed"), 3)
    assert (await api.ids(TASK), await api.value("c", TASK)) == (["c", "file"], 2)
    assert await app.blob_keys() == ["task::job::state::file"]


async def test_a_check_for_absence_holds_at_the_commit(app, api):
    other = app.another().api
    before_next_commit(await app.store(), lambda: other.save("lock", "theirs", TASK))
    response = await api.transact(save("a", 1), {"op": "check", "id": "lock", "exists": False}, scope=TASK)
    assert problem(response) == (412, "precondition_failed")
    assert await api.value("a", TASK) == ABSENT


async def test_a_transaction_stays_in_one_partition(make_app):
    api = make_app("stateStores: {Deep: {partitionDepth: 1}}").api
    response = await api.transact(save("order::7::lines", 1), save("order::8", 1))
    assert (problem(response), response.json()["operationIndex"]) == ((400, "cross_partition"), 1)
    assert all(words in response.json()["detail"] for words in ("in 'order::7'", "in 'order::8'", "last segment"))
    ok(await api.transact(save("order::7::lines", 1), save("order::8", 1), scope="/stores/Deep"))


async def test_a_malformed_operation_is_named(api):
    for second, code in [
        (save("a:::b", 2), "invalid_key"),
        ({"op": "save", "id": "b"}, "invalid_request"),
        ({"op": "delete", "id": "b", "value": 1}, "invalid_request"),
        ({"op": "swap", "id": "b"}, "invalid_request"),
        ({"op": "patch", "id": "b", "ttl": 5}, "not_found"),
        (None, "invalid_request"),
    ]:
        response = await api.transact(save("a", 1), second, scope=TASK)
        assert (problem(response)[1], response.json()["operationIndex"]) == (code, 1)
    assert problem(await api.transact()) == (400, "invalid_request")
    assert await api.ids(TASK) == []


async def test_the_limits_are_the_same_on_every_backend(api):
    ok(await api.transact(*(save(f"k{n}", n) for n in range(100)), scope=TASK))
    assert problem(await api.transact(*(save(f"k{n}", 0) for n in range(101)), scope=TASK)) == (413, "too_large")
    # Each quote is escaped once in the value, and both characters again in the stored string.
    for value, fitting in (("é" * 30_000, 16), ('"' * 15_000, 16)):
        assert problem(await api.transact(*(save(f"k{n}", value) for n in range(fitting + 1)), scope=TASK)) == (
            413,
            "too_large",
        )
        assert await api.value(f"k{fitting}", TASK) == fitting
        ok(await api.transact(*(save(f"k{n}", value) for n in range(fitting)), scope=TASK))
    ok(await api.transact(*(save(f"k{n}", LARGE) for n in range(20)), scope=TASK))


async def test_patches_whose_values_would_not_fit_in_the_response_change_nothing(app, api, monkeypatch):
    monkeypatch.setattr(limits, "VALUE_BYTES", 100_000)
    await api.transact(save("a", {}), save("b", {}), scope=TASK)
    response = await api.transact(*({"op": "patch", "id": name, "merge": {"big": LARGE}} for name in "ab"), scope=TASK)
    assert (problem(response), await api.value("a", TASK), await app.blob_names()) == ((422, "value_too_large"), {}, [])


async def test_a_transaction_on_generic_state_needs_no_task(api):
    ok(await api.transact(save("a", 1), scope=STORE))
    assert await api.value("a") == 1


async def test_operations_on_one_id_apply_in_order_and_a_get_sees_those_before_it(app, api):
    get = {"op": "get", "id": "a"}
    operations = [get, save("a", {"large": LARGE}), {"op": "patch", "id": "a", "merge": {"n": 1}}, get]
    operations += [save("a", 1), {"op": "patch", "id": "a", "increment": 2}, get, {"op": "delete", "id": "a"}, get]
    results = ok(await api.transact(*operations, scope=TASK))["results"]
    assert [result["status"] for result in results] == [404, 201, 200, 200, 200, 200, 200, 204, 404]
    assert [results[index]["entry"]["value"] for index in (3, 6)] == [{"large": LARGE, "n": 1}, 3]
    assert (await api.ids(TASK), await app.blob_keys()) == ([], [])


async def test_gets_alone_write_nothing_and_reveal_nothing_sensitive(app, api):
    await api.save("a", 1, TASK)
    await api.save("b", "secret", TASK, sensitive=True)
    table = (await app.store()).records.table
    before = await table.scan("", limit=9)
    response = await app.caller("state:read").transact(*({"op": "get", "id": name} for name in "abc"), scope=TASK)
    assert [result.get("entry", {}).get("value") for result in ok(response)["results"]] == [1, None, None]
    assert await table.scan("", limit=9) == before
