import asyncio

import pytest

from state.service.commit.record_table import RecordTable
from taskstate.protocol.errors import Unavailable
from tests.support.app import ABSENT, LARGE, STATE, STORE, TASK, ok, problem

KEY = {"idempotency-key": "k"}
REUSED, UNKNOWN = (422, "idempotency_key_reused"), (503, "outcome_unknown")

WRITES = {
    "create": ("PUT", "state/p::1::new", {"value": 1, "concurrency": "firstWrite", "tags": {"k": "v"}}),
    "large": ("PUT", "state/p::1::n", {"value": LARGE}),
    "blob": ("PUT", "state/p::1::n/blob", "bytes"),
    "increment": ("PATCH", "state/p::1::n", {"increment": 0.5}),
    "replace": ("PATCH", "state/p::1::n", {"replace": [2], "tags": {"k": "v"}}),
    "delete": ("DELETE", "state/p::1::n", None),
    "refused": ("PUT", "state/p::1::n", {"value": 2, "concurrency": "firstWrite"}),
    "transaction": (
        "POST",
        "transaction",
        {
            "operations": [
                {"op": "patch", "id": "p::1::n", "increment": 1},
                {"op": "save", "id": "p::1::new", "value": 1},
            ]
        },
    ),
    "refused transaction": (
        "POST",
        "transaction",
        {"operations": [{"op": "delete", "id": "p::1::new"}, {"op": "check", "id": "p::1::n", "exists": False}]},
    ),
    "bulk": (
        "POST",
        "bulk/save",
        {"items": [{"id": f"p::{n % 2}::{n}", "value": n} for n in range(120)] + [{"id": ""}]},
    ),
    "bulk delete": ("POST", "bulk/delete", {"ids": ["p::1::n", "p::1::new"]}),
}


async def rows(app):
    return await (await app.store()).records.table.scan("", limit=1000, values=True)


@pytest.mark.parametrize("write", WRITES)
async def test_a_repeat_gets_the_first_outcome_and_changes_nothing(app, api, write):
    method, path, body = WRITES[write]
    await api.save("p::1::n", 1, tags={"old": "tag"})
    first = await api.request(method, f"{STORE}/{path}", json=body, headers=KEY)
    await api.delete(f"{STATE}/p::1::n")
    await api.save("p::1::new", "another's")
    await app.sweep(after=86399)

    before = await rows(app)
    again = await app.another().api.request(method, f"{STORE}/{path}", json=body, headers={"idempotency-key": '"k"'})
    assert (again.status_code, again.text, again.headers.get("x-deleted")) == (
        first.status_code,
        first.text,
        first.headers.get("x-deleted"),
    )
    assert await rows(app) == before


async def test_a_key_is_one_callers_for_one_request_in_one_partition_for_a_day(app, api):
    async def add(caller, state_id="n", by=1):
        return await caller.patch(f"{STATE}/{state_id}", json={"increment": by}, headers=KEY)

    assert [ok(response)["value"] for response in await asyncio.gather(add(api), add(app.another().api), add(api))] == [
        1
    ] * 3
    assert problem(await add(api, by=2)) == REUSED
    assert problem(await api.delete(f"{STATE}/n", headers=KEY)) == REUSED
    assert ok(await add(app.caller(name="another")))["value"] == 2
    assert ok(await add(api, "elsewhere", 5))["value"] == 5
    await app.sweep(after=86400)
    assert await app.row_keys() == ["state::elsewhere", "state::n"]
    assert ok(await add(api))["value"] == 3


async def test_a_reused_key_applies_no_item_of_a_longer_bulk_save(api):
    items = [{"id": str(n), "value": n} for n in range(130)]
    ok(await api.post(f"{TASK}/bulk/save", json={"items": items[:1]}, headers=KEY))
    assert problem(await api.post(f"{TASK}/bulk/save", json={"items": items}, headers=KEY)) == REUSED
    assert await api.ids(TASK) == ["0"]


async def test_a_receipt_holds_no_content_and_goes_with_its_task(app, api):
    await api.save("a", {"old": "secret"}, TASK)
    operations = [{"op": "get", "id": "a"}, {"op": "patch", "id": "a", "merge": {"new": "secret"}}]

    async def send():
        return ok(await api.post(f"{TASK}/transaction", json={"operations": operations}, headers=KEY))["results"]

    first, again = await send(), await send()
    assert (again[1], "value" in again[0]["entry"]) == (first[1], False)
    (receipt,) = [found.row for found in await rows(app) if "receipt" in found.row.key]
    assert b"secret" not in receipt.body and receipt.value is None and await api.ids(TASK) == ["a"]
    ok(await api.report("succeeded", 0))
    for _ in "12":
        await app.sweep(after=200)
    assert await app.row_keys() == []


async def test_a_kept_entrys_receipt_outlasts_the_close(app, api):
    async def add():
        return ok(await api.patch(f"{TASK}/state/n", json={"increment": 1, "keepAfterTask": True}, headers=KEY))[
            "value"
        ]

    assert await add() == 1
    ok(await api.report("succeeded", 0))
    await app.feed()
    assert await add() == 1


async def test_a_retry_may_repeat_its_predecessors_write(app, api):
    for _ in "12":
        attempt = {"x-attempt": str(ok(await api.post("/tasks/job/attempts"))["attempt"])}
        assert ok(await api.patch(f"{TASK}/state/n", json={"increment": 1}, headers=KEY | attempt))["value"] == 1


@pytest.mark.parametrize("moves", [True, False])
async def test_a_full_transaction_has_a_receipt_too(app, api, monkeypatch, moves):
    update = RecordTable.update

    async def failing_to_move(self, partition, keys, *arguments, **options):
        if len(keys) == 2:
            raise Unavailable("refused")
        return await update(self, partition, keys, *arguments, **options)

    if not moves:
        monkeypatch.setattr(RecordTable, "update", failing_to_move)
    body = {"operations": [{"op": "patch", "id": str(n), "increment": 1} for n in range(100)]}
    first = ok(await api.post(f"{TASK}/transaction", json=body, headers=KEY))
    assert sum("::receipt::" in key for key in await app.row_keys()) == moves
    await api.delete(f"{TASK}/state/0")
    await app.sweep(after=3600)
    assert ok(await app.another().api.post(f"{TASK}/transaction", json=body, headers=KEY)) == first
    assert (await api.value("0", TASK), await api.value("99", TASK)) == (ABSENT, 1)


def write_id(number, age=None, writer="writer-1"):
    return {"x-write-id": f"{writer}.{number}"} | ({} if age is None else {"x-write-age": str(age)})


async def put(api, value, *name, **options):
    return await api.put(f"{STATE}/a", json={"value": value}, headers=write_id(*name, **options))


@pytest.mark.parametrize("meanwhile", ["nothing", "a save", "a delete"])
async def test_a_resent_save_is_not_applied_again_and_costs_no_row(app, api, meanwhile):
    first = await put(api, 1, 1)
    if meanwhile != "nothing":
        await (api.save("a", 2) if meanwhile == "a save" else api.delete(f"{STATE}/a"))
    await app.sweep(after=240)
    before = await rows(app)
    again = await put(app.another().api, 1, 1, age=240)
    assert (again.status_code, again.text, await rows(app)) == (201, first.text, before)
    assert await app.row_keys() == ["state::a"]


async def test_a_resend_applies_if_the_first_send_had_not_and_the_first_then_does_not(app, api):
    ok(await put(api, "earlier", 1))
    ok(await put(api, "resent", 2, age=1))
    assert await api.value("a") == "resent"
    for other in range(20):
        ok(await put(api, "later", 1, writer=f"another-{other}"))
    ok(await put(api, "resent", 2))
    assert problem(await put(api, "earlier", 1)) == UNKNOWN
    assert await api.value("a") == "later"


async def test_a_resend_that_the_record_cannot_judge_is_not_applied(app, api):
    ok(await put(api, "mine", 1))
    await app.sweep(after=600)
    ok(await put(api, "later", 1, writer="another-1"))
    assert problem(await put(api, "mine", 1, age=600)) == UNKNOWN
    assert problem(await api.put(f"{STATE}/b", json={"value": 1}, headers=write_id(2, age=600))) == UNKNOWN
    assert (await api.value("a"), await api.value("b")) == ("later", ABSENT)


async def test_a_bulk_save_under_a_write_id_is_resent_item_by_item(api):
    items = [{"id": "a", "value": 1}, {"id": "b", "value": 1}]
    ok(await api.post(f"{STORE}/bulk/save", json={"items": items[:1]}, headers=write_id(1)))
    await api.save("a", 2)
    ok(await api.post(f"{STORE}/bulk/save", json={"items": items}, headers=write_id(1, age=1)))
    assert (await api.value("a"), await api.value("b")) == (2, 1)
    assert problem(await api.post(f"{STORE}/bulk/save", json={"items": items * 2}, headers=write_id(2))) == (
        400,
        "invalid_request",
    )


async def test_a_header_that_would_be_ignored_or_misread_is_refused(api):
    for method, path, body, headers in [
        ("POST", f"{STORE}/bulk/delete-prefix", {"prefix": "a"}, write_id(1)),
        ("PUT", f"{STORE}/locks/a", {"holder": "me"}, KEY),
        ("POST", f"{STORE}/transaction", {"operations": [{"op": "save", "id": "a", "value": 1}]}, write_id(1)),
        ("PUT", f"{STATE}/a", {"value": 1}, KEY | write_id(1)),
        ("PUT", f"{STATE}/a", {"value": 1}, {"idempotency-key": ""}),
        ("PUT", f"{STATE}/a", {"value": 1}, {"x-write-age": "1"}),
        ("PUT", f"{STATE}/a", {"value": 1}, write_id(1, age="soon")),
        ("PUT", f"{STATE}/a", {"value": 1}, {"x-fence": "1"}),
        ("PUT", f"{STATE}/a", {"value": 1}, {"x-lock": "a"}),
    ]:
        assert problem(await api.request(method, path, json=body, headers=headers)) == (400, "invalid_request"), headers
    assert await api.ids() == []


async def test_the_receipt_for_deleting_a_kept_entry_outlasts_its_task(app, api):
    keyed = app.caller(headers={"idempotency-key": "k"})
    await api.save("result", "draft", TASK, keepAfterTask=True)
    ok(await keyed.delete(f"{TASK}/state/result"))
    await api.save("result", "final", TASK, keepAfterTask=True)
    ok(await api.report("succeeded", 0))
    await app.sweep(after=10)
    ok(await keyed.delete(f"{TASK}/state/result"))
    assert await api.value("result", TASK) == "final"
