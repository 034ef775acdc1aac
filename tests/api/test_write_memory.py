"""Whose keys are whose, how long a write is remembered, and how many rows that takes."""

import pytest

from tests.api.test_exactly_once import KEY, UNKNOWN, put, rows, write_id
from tests.support.app import ABSENT, STATE, STORE, TASK, ok, problem

KEPT = {"keepAfterTask": True}


async def minted(app, name, *scopes, parent=None):
    body = {"name": name, "scopes": list(scopes or ["*"])}
    return app.with_token(ok(await (parent or app.api).post("/tokens", json=body))["token"])


def add(api, headers=KEY, scope=STORE, **fields):
    return api.patch(f"{scope}/state/n", json={"increment": 100, **fields}, headers=headers)


def add_in_transaction(api, headers, scope=STORE):
    return api.post(
        f"{scope}/transaction", json={"operations": [{"op": "patch", "id": "n", "increment": 100}]}, headers=headers
    )


def made_up(age=0):
    return KEY | {"x-write-age": str(age)}


async def close(app, passes=2):
    ok(await app.api.report("succeeded", 0))
    await app.feed() if passes else await app.api.get("/tasks/job")
    if passes == 2:
        await app.sweep(after=125)


async def crowd(api, count=9):
    for other in range(count):
        ok(await put(api, "later", 1, writer=f"another-{other}"))


async def test_tokens_minted_from_one_token_share_their_keys_and_other_services_keep_their_own(app, api):
    first, second = await minted(app, "w1"), await minted(app, "w2")
    for worker in (first, second, api, await minted(app, "helper", parent=second)):
        assert ok(await add(worker))["value"] == 100
    assert ok(await add(await minted(app, "w1", parent=app.caller(name="billing"))))["value"] == 200


async def test_they_share_the_keys_of_reports_and_removals_too(app, api):
    first, second = await minted(app, "w1"), await minted(app, "w2")
    for worker in (first, second):
        ok(await worker.put("/tasks/job", json={"status": "failed"}, headers=KEY))
        ok(await worker.post(f"{STORE}/bulk/delete-prefix", json={"prefix": "a"}, headers=KEY))
        if worker is first:
            ok(await api.report("running"))
            await api.save("a", 1)
    assert (ok(await api.get("/tasks/job"))["status"], await api.value("a")) == ("running", 1)


@pytest.mark.parametrize("name", [KEY, write_id(1)])
async def test_a_replay_shows_only_what_its_caller_may_read(app, api, name):
    await api.save("n", 5, sensitive=True)
    assert ok(await add(await minted(app, "w1"), name))["value"] == 105
    for scopes in (["state:write"], ["state:write", "state:read"]):
        entry = ok(await add(await minted(app, "w2", *scopes), name))
        assert "value" not in entry and entry.get("size") is None
        await api.delete(f"{STATE}/n")


async def test_a_removals_replay_shows_no_sensitive_size_to_a_narrower_token(app, api):
    await api.save("secret", "12345", TASK, sensitive=True)
    assert ok(await api.delete("/tasks/job", headers=KEY))["stores"]["DefaultStateStore"]["bytes"] == 7
    narrower = await minted(app, "w2", "state:read", "state:delete", "tasks:write")
    assert problem(await narrower.delete("/tasks/job", headers=KEY)) == (422, "idempotency_key_reused")


@pytest.mark.parametrize("passes", [0, 1, 2])
async def test_a_receipt_outlasts_its_task_with_an_entry_that_became_kept_later(app, api, passes):
    ok(await add(api, scope=TASK))
    ok(await api.patch(f"{TASK}/state/n", json=KEPT))
    await close(app, passes)
    assert ok(await add(api, scope=TASK))["value"] == await api.value("n", TASK) == 100
    await app.sweep(after=200)
    await app.sweep(after=86400)
    assert await app.row_keys() == ["task::job::state::n"]


async def test_a_repeated_delete_spares_the_kept_entry_that_came_after_it(app, api):
    await api.save("result", "draft", TASK)
    ok(await api.delete(f"{TASK}/state/result", headers=KEY))
    await api.save("result", "final", TASK, **KEPT)
    await close(app)
    ok(await api.delete(f"{TASK}/state/result", headers=KEY))
    assert await api.value("result", TASK) == "final"


@pytest.mark.parametrize("passes", [0, 1, 2])
async def test_a_receipt_goes_with_its_entry_although_a_later_run_keeps_one_under_that_id(app, api, passes):
    ok(await add(api, scope=TASK))
    await close(app, passes)
    await api.save("n", 1, TASK, **KEPT)
    assert ok(await add(api, scope=TASK))["value"] == 101


@pytest.mark.parametrize("earlier_writers", [0, 8])
@pytest.mark.parametrize("age", [None, 1])
async def test_a_duplicate_of_a_save_is_recognised_however_many_have_written_since(app, api, earlier_writers, age):
    for other in range(earlier_writers):
        ok(await put(api, "earlier", 1, writer=f"earlier-{other}"))
    await app.sweep(after=400)
    first = await put(api, "mine", 1)
    await app.sweep(after=300)  # the earlier writers are forgotten, which makes room in the record
    await crowd(api, 70)
    again = await put(app.another().api, "mine", 1, age=age and 300)
    assert (again.status_code, again.text, await api.value("a")) == (first.status_code, first.text, "later")
    await app.sweep(after=606)
    assert await app.row_keys() == ["state::a"]


async def test_a_crowded_key_takes_a_row_for_each_further_writer_and_not_for_each_write(app, api):
    for number in range(1, 6):
        for writer in range(10):
            for _ in "12":
                ok(await add(api, write_id(number, writer=f"writer-{writer}")))
    assert (await api.value("n"), len(await app.row_keys())) == (5000, 3)
    assert problem(await add(api, write_id(4, writer="writer-9"))) == UNKNOWN


async def test_a_bulk_save_of_crowded_keys_is_applied_once(app, api):
    async def save(writer):
        body = {"items": [{"id": str(number), "value": writer} for number in range(100)]}
        results = ok(await api.post(f"{TASK}/bulk/save", json=body, headers=write_id(1, writer=f"writer-{writer}")))
        assert all(result["status"] < 300 for result in results["results"])

    for writer in (*range(10), 8):
        await save(writer)
    assert [await api.value(state_id, TASK) for state_id in ("0", "99")] == [9, 9]


LONE_WRITES = {
    "increment": ("PATCH", "a", {"increment": 0.5}),
    "replace": ("PATCH", "a", {"replace": [2], "tags": {"k": "v"}, "ttl": 5000}),
    "patch of an absent key": ("PATCH", "b", {"ttl": 5000}),
    "delete": ("DELETE", "a", None),
    "delete of an absent key": ("DELETE", "b", None),
    "create": ("PUT", "b", {"value": 1, "concurrency": "firstWrite"}),
    "refused create": ("PUT", "a", {"value": 2, "concurrency": "firstWrite"}),
}


@pytest.mark.parametrize("crowded", [False, True])
@pytest.mark.parametrize("write", LONE_WRITES)
async def test_any_lone_write_under_a_write_id_is_replayed(app, api, write, crowded):
    method, state_id, body = LONE_WRITES[write]
    await crowd(api, 8 * crowded)
    await api.save("a", 1)
    first = await api.request(method, f"{STATE}/{state_id}", json=body, headers=write_id(1))
    assert crowded or set(await app.row_keys()) <= {"state::a", "state::b"}
    await api.delete(f"{STATE}/a")
    await api.save("b", "another's")
    await app.sweep(after=240)

    before = await rows(app)
    again = await app.another().api.request(method, f"{STATE}/{state_id}", json=body, headers=write_id(1))
    assert (again.status_code, again.text, again.headers.get("x-deleted"), await rows(app)) == (
        first.status_code,
        first.text,
        first.headers.get("x-deleted"),
        before,
    )
    await app.sweep(after=366)
    assert await app.row_keys() == ["state::b"]


async def test_a_stale_etag_writes_nothing(app, api):
    await api.save("a", 1)
    before = await rows(app)
    response = await api.patch(f"{STATE}/a", json={"replace": 2, "etag": "stale"}, headers=write_id(1))
    assert (response.status_code, await rows(app)) == (412, before)


async def test_a_write_id_that_named_another_kind_of_write_is_refused(api):
    ok(await api.delete(f"{STATE}/n", headers=write_id(1)))
    assert problem(await add(api, write_id(1))) == (400, "invalid_request")
    assert problem(await api.put(f"{STATE}/n", json={"value": 1}, headers=write_id(1))) == (400, "invalid_request")


async def test_a_resend_across_the_cleanup_of_its_entry_is_not_applied(app, api):
    ok(await add(api, write_id(1), TASK))
    await close(app)
    ok(await api.report("running", reopen=True))
    assert problem(await add(api, write_id(1, age=125), TASK)) == UNKNOWN
    assert await api.value("n", TASK) == ABSENT
    ok(await add(api, write_id(2, age=1), TASK))


async def test_a_made_up_key_is_remembered_for_minutes_and_a_later_resend_is_not_applied(app, api):
    first = ok(await add_in_transaction(api, made_up()))
    await app.sweep(after=470)
    assert ok(await add_in_transaction(api, made_up(470))) == first
    await app.sweep(after=131)
    assert await app.row_keys() == ["state::n"]
    assert problem(await add_in_transaction(api, made_up(601))) == UNKNOWN
    assert await api.value("n") == 100
    for method, path, body in [
        ("PUT", "/tasks/job", {"status": "failed"}),
        ("POST", "/tasks/job/attempts", {}),
        ("POST", "/tasks/job/restore", {"status": "running"}),
        ("DELETE", "/tasks/job", None),
        ("POST", f"{STORE}/bulk/delete-prefix", {"prefix": "n"}),
        ("POST", f"{STATE}/m/copy", {"source": {"stateStoreName": "DefaultStateStore", "stateId": "n"}}),
        ("POST", f"{STATE}/m/uploads/{'0' * 24}/complete", {}),
        ("DELETE", f"{STORE}/locks/a", None),
    ]:
        assert problem(await api.request(method, path, json=body, headers=made_up(601))) == UNKNOWN, path


async def test_a_made_up_key_is_remembered_through_a_cleanup(app, api):
    first = ok(await add_in_transaction(api, made_up(), TASK))["results"][0]["entry"]
    await close(app)
    ok(await api.report("running", reopen=True))
    assert ok(await add_in_transaction(api, made_up(125), TASK))["results"][0]["entry"]["etag"] == first["etag"]
    assert await api.value("n", TASK) == ABSENT


@pytest.mark.parametrize(("send", "name"), [(add_in_transaction, made_up), (add, lambda age: write_id(1, age))])
async def test_a_purge_leaves_no_answer_and_a_resend_does_not_undo_it(app, send, name):
    tenant = app.caller(isolation="acme")
    ok(await send(tenant, name(0)))
    ok(await tenant.post("/purge"))
    assert not any(b'"number"' in found.row.body for found in await rows(app))
    assert problem(await send(tenant, name(1))) == UNKNOWN
    assert await tenant.value("n") == ABSENT


async def test_usage_counts_the_rows_that_hold_no_entry(app, api):
    ok(await add(api))
    await api.save("gone", 1)
    await api.delete(f"{STATE}/gone")
    (usage,) = ok(await api.get(f"{STORE}/usage"))["items"]
    hidden = [found.row for found in await rows(app) if not found.row.listed]
    assert usage["bookkeeping"] == {"rows": 2, "bytes": sum(len(row.key) + len(row.body) for row in hidden)}


async def test_an_expired_entry_leaves_the_listed_rows_at_the_next_sweep_and_its_writer_is_still_known(app, api):
    first = ok(await add(api, write_id(1), ttl=5))
    await app.sweep(after=5)
    assert [found.row.listed for found in await rows(app) if found.row.key == "state::n"] == [False]
    assert ok(await add(api, write_id(1, 5), ttl=5))["etag"] == first["etag"]
    assert await api.value("n") == ABSENT
