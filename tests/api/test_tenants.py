"""Two tenants whose keys differ only in case never share data."""

import asyncio
import contextvars
from unittest.mock import patch

import pytest
from msgspec.structs import replace

from state.api.auth.tokens import Keyring, new_grant
from taskstate.protocol.errors import StorageFull
from taskstate.protocol.keys import NO_ISOLATION, exact, in_path
from tests.support.app import SIGNING_KEY, STATE, STORE, TASK, ok, problem
from tests.support.interference import held_back
from tests.support.paging import listed_tenants

CONFLICT, NOT_FREE = (409, "isolation_key_conflict"), (409, "cleanup_in_progress")
FREE_AFTER = 150


def picking(app, tenant, *scopes):
    return app.caller(*scopes, isolation="*", headers={"x-isolation-key": tenant})


def format_1_caller(app, isolation):
    grant = replace(new_grant(app.clock.now(), "old", ["*"], isolation, None, 600), spelling=None)
    return app.with_token(Keyring([SIGNING_KEY]).sign(grant))


async def test_the_first_spelling_to_write_keeps_the_others_out_and_exact_lets_them_in(app):
    other = app.another()
    assert await other.caller(isolation="org_aBc1").ids() == []  # a read claims nothing, and is remembered
    await app.caller(isolation="org_AbC1").save("a", "first")
    for api in (other.caller(isolation="org_aBc1"), picking(app, "org_abc1"), picking(app, exact("org_abc1"))):
        for response in (
            await api.get(f"{STATE}/a"),
            await api.delete(f"{STATE}/a"),
            await api.put(f"{STATE}/a", json={"value": 2}),
            await api.post(f"{STORE}/bulk/get", json={"ids": ["a"]}),
            await api.get("/tasks"),
            await api.post("/tokens", json={}),
        ):
            assert problem(response) == CONFLICT and "exact()" in response.text and "AbC" not in response.text
    await app.caller(isolation=exact("org_aBc1")).save("a", "second")
    assert await picking(app, "org_AbC1").value("a") == "first"
    assert await listed_tenants(app, limit=1) == [(exact("org_aBc1"), True), ("org_AbC1", True)]


async def test_of_two_spellings_that_race_one_wins(app):
    callers = [app.another().caller(isolation=name) for name in ("Acme", "ACME", "acme")]
    await app.store()
    answers = await asyncio.gather(*(api.put(f"{STATE}/a", json={"value": 1}) for api in callers))
    assert sorted(answer.status_code for answer in answers) == [201, 409, 409]


async def test_a_token_cannot_reach_or_mint_another_spelling(app):
    api = app.caller(isolation="org_aBc1")
    assert problem(await api.post("/tokens", json={"isolationKey": "org_AbC1"})) == CONFLICT
    assert problem(await api.get(STATE, headers={"x-isolation-key": "org_AbC1"})) == CONFLICT
    child = app.with_token(ok(await api.post("/tokens", json={}))["token"])
    entry = await app.caller(isolation="org_AbC1").save("a", 1)
    for caller in (api, child):
        copied = {"x-isolation-key": entry["isolationKey"]}
        assert problem(await caller.get(f"{STORE}/references/{entry['id']}", headers=copied)) == CONFLICT
    assert ok(await picking(app, entry["isolationKey"]).get(f"{STORE}/references/{entry['id']}"))["value"] == 1


async def test_tokens_without_a_spelling_keep_working_and_their_tenants_are_listed(app):
    await format_1_caller(app, "c").save("a", 1)
    assert await listed_tenants(app) == [("c", False)]
    assert await app.caller(isolation="c").value("a") == await app.caller(isolation="C").value("a") == 1
    await app.caller(isolation="C").save("a", 2)
    await format_1_caller(app, "c").save("b", 3)
    assert await format_1_caller(app, "c").value("a") == 2
    assert problem(await app.caller(isolation="c").get(f"{STATE}/a")) == CONFLICT


async def test_tenants_are_listed_when_storage_takes_no_more_writes(app):
    for name in "AB":
        await app.caller(isolation=name).save("a", 1)
    with patch.object(app.services.stores.control, "commit", side_effect=StorageFull("It is full.")):
        assert await listed_tenants(app) == [("A", True), ("B", True)]


async def purge(api):
    cursor = ""
    while cursor is not None:
        cursor = ok(await api.post("/purge", params={"cursor": cursor}))["cursor"]


async def test_a_purged_tenant_is_not_listed_and_its_key_goes_to_the_next_writer(app):
    api, unaware = app.caller(isolation="Acme"), app.another().caller(isolation="Acme")
    await unaware.save("a", 1, TASK)
    await purge(api)
    assert await listed_tenants(app) == await api.ids() == []
    assert problem(await app.caller(isolation="ACME").get(STATE)) == NOT_FREE
    assert problem(await app.caller(isolation="*").get("/tenants/acme")) == (404, "not_found")
    early = await app.caller(isolation="ACME").put(f"{STATE}/a", json={"value": 2})
    assert (problem(early), early.headers["retry-after"]) == ((409, "cleanup_in_progress"), "60")
    app.clock.advance(FREE_AFTER)
    assert await app.caller(isolation="ACME").ids() == []
    await app.caller(isolation="ACME").save("a", 2)
    assert problem(await unaware.get(f"{STATE}/a")) == CONFLICT
    await app.sweep(after=600)
    assert await listed_tenants(app) == [("ACME", True)] and problem(await api.get(f"{STATE}/a")) == CONFLICT


@pytest.mark.parametrize("writes", ["an entry", "a task"])
async def test_a_tenant_that_comes_back_on_an_instance_that_missed_its_purge_keeps_its_claim(app, writes):
    unaware, stranger = app.another().caller(isolation="Acme"), app.caller(isolation="ACME")
    await unaware.save("a", 1)
    await purge(app.caller(isolation="Acme"))
    await app.sweep(after=10)
    await (unaware.save("a", 2) if writes == "an entry" else unaware.report("running"))
    for after in (0, 600):
        await app.sweep(after)
        assert problem(await stranger.get(f"{STATE}/a")) == CONFLICT
        assert problem(await stranger.put(f"{STATE}/a", json={"value": 3})) == CONFLICT
        assert await listed_tenants(app) == [("Acme", True)]
    assert await app.services.stores.control.due(app.clock.now(), limit=1) == []


async def test_a_purged_tenants_late_write_never_becomes_the_next_tenants(app):
    slow, stranger = app.another(), app.caller(isolation="ACME")
    await slow.caller(isolation="Acme").save("a", 1)
    land = await held_back(await slow.store(), slow.caller(isolation="Acme").save("late", "Acme's"))
    await purge(app.caller(isolation="Acme"))
    await app.sweep(after=90)
    assert problem(await stranger.put(f"{STATE}/a", json={"value": 2})) == NOT_FREE
    await land()
    await app.sweep(after=FREE_AFTER)
    assert problem(await stranger.get(f"{STATE}/late")) == CONFLICT


async def test_a_write_without_a_spelling_frees_no_purged_key_early(app):
    await app.caller(isolation="Acme").save("a", 1)
    await purge(app.caller(isolation="Acme"))
    await format_1_caller(app, "acme").save("a", 1)
    assert problem(await app.caller(isolation="ACME").put(f"{STATE}/a", json={"value": 2})) == CONFLICT


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE"])
async def test_a_request_that_outlasts_its_tenant_neither_reads_nor_changes_the_next_tenants_state(app, method):
    slow, successor = app.another(), app.caller(isolation="ACME")
    api, table = slow.caller(isolation="Acme"), (await slow.store()).records.table
    await api.save("other", 1)

    async def replace_tenant():
        await purge(app.caller(isolation="Acme"))
        app.clock.advance(FREE_AFTER)
        await successor.save("a", "ACME's")

    def outlast():
        return asyncio.create_task(replace_tenant(), context=contextvars.Context())  # outside the slow request

    async def slow_read(*arguments, **options):
        del table.read
        await outlast()
        return await table.read(*arguments, **options)

    async def slow_turn(_, work):
        await outlast()
        return await work()

    if method == "GET":
        table.read = slow_read
    with patch.object((await slow.store()).writers, "run", slow_turn):
        answer = await api.request(method, f"{STATE}/a", json={"value": "Acme's"} if method == "PUT" else None)
    assert (problem(answer), await successor.value("a")) == (CONFLICT, "ACME's")


@pytest.mark.parametrize("swept", [False, True])
async def test_an_open_upload_alone_keeps_a_purged_tenants_claim(app, swept):
    unaware = app.another().caller(isolation="Acme")
    await unaware.save("a", 1)
    await purge(app.caller(isolation="Acme"))
    await unaware.begin("film", autoComplete=True)
    app.clock.advance(FREE_AFTER)
    if swept:
        await app.sweep()
    assert problem(await app.caller(isolation="ACME").put(f"{STATE}/a", json={"value": 2})) == CONFLICT


async def test_a_released_key_goes_to_the_next_writer_on_every_instance(app):
    other, admin = app.another(), app.caller(isolation="*")
    await other.caller(isolation="ACme").save("a", 1)
    assert ok(await admin.get("/tenants/acme"))["spelling"] == "ACme"
    ok(await admin.delete("/tenants/acme"))
    assert await listed_tenants(app) == [("acme", False)]
    assert problem(await admin.get("/tenants/other")) == (404, "not_found")
    await app.caller(isolation="Acme").save("b", 2)
    app.clock.advance(30)
    assert problem(await other.caller(isolation="ACme").get(f"{STATE}/b")) == CONFLICT
    assert await other.caller(isolation="Acme").value("a") == 1
    for api in (app.api, app.caller(isolation="Acme"), app.caller(isolation="*", task="job")):
        assert problem(await api.get("/tenants")) == problem(await api.delete("/tenants/acme")) == (403, "forbidden")


async def test_a_claim_and_a_token_are_each_read_twice_a_minute(app, monkeypatch):
    api, control, reads = app.caller(isolation="Acme"), app.services.stores.control, []
    await api.save("a", 1)
    read = control.read
    monkeypatch.setattr(control, "read", lambda *args, **options: reads.append(args) or read(*args, **options))
    for seconds, expected in ((29, 0), (1, 2)):
        app.clock.advance(seconds)
        for _ in range(3):
            await api.save("a", await api.value("a"))
        assert len(reads) == expected


async def test_only_a_token_for_everything_reaches_what_has_no_tenant(app):
    await app.api.save("a", 1)
    admin = picking(app, NO_ISOLATION)
    assert await admin.value("a") == 1
    assert ok(await admin.post("/tokens", json={}))["isolationKey"] is None
    for api in (picking(app, NO_ISOLATION, "state:read"), app.caller(isolation="a", headers={"x-isolation-key": "::"})):
        assert problem(await api.get(f"{STATE}/a")) == (403, "forbidden")
    minter = app.caller("tokens:create", "state:read", isolation="*")
    assert problem(await minter.post("/tokens", json={"isolationKey": NO_ISOLATION})) == (403, "forbidden")


async def test_the_tenant_called_star_is_one_tenant(app):
    api = app.caller(isolation=exact("*"))
    await api.save("a", 1)
    assert problem(await api.get(STATE, headers={"x-isolation-key": "acme"})) == (403, "forbidden")
    assert await picking(app, in_path(exact("*"))).value("a") == 1


@pytest.mark.parametrize("headers", [[b"a", b"b"], [b"\xff"], [b"%FF"], [b"a::b"], [b"*"], [b""]])
async def test_a_header_that_names_no_one_key_is_refused(app, headers):
    response = await app.caller(isolation="*").get(STATE, headers=[(b"x-isolation-key", value) for value in headers])
    assert problem(response) == (400, "invalid_key")
