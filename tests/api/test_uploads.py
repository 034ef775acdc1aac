import asyncio
import base64
import hashlib
from urllib.parse import quote

import pytest

from taskstate.protocol import limits
from tests.support.app import ABSENT, STATE, STORE, TASK, ok, problem

BLOB = f"{STATE}/a/blob"
WINDOW = 3600
FILM = hashlib.sha256(b"film").hexdigest()


def path_of(ticket, scope=STORE):
    return f"{scope}/state/a/uploads/{ticket['uploadId']}"


async def status(api, ticket, scope=STORE):
    state = ok(await api.get(path_of(ticket, scope)))
    return state["code"] or state["status"]


async def arrive(app, ticket, data):
    await app.send(ticket, data)
    await app.blob_event((await app.store()).blob_name("state::a", ticket["uploadId"]))


async def put_block(app, ticket, block_id, data):
    return await app.anonymous.put(f"{ticket['url']}&comp=block&blockid={block_id}", content=data)


async def test_a_direct_upload_is_nothing_until_completed_and_a_repeat_writes_nothing(app, api):
    ticket = await api.begin("a", contentType="video/mp4", ttl=60, tags={"k": "v"})
    assert problem(await api.complete("a", ticket)) == (409, "upload_incomplete")
    await app.send(ticket, b"film")
    assert (await app.anonymous.get(ticket["url"])).status_code == 403
    await app.sweep(after=100)
    assert (await api.value("a"), await api.ids()) == (ABSENT, [])
    entry = ok(await api.complete("a", ticket, sha256=FILM.upper()))
    assert (entry["size"], entry["contentType"], entry["sha256"], entry["tags"]) == (
        4,
        "video/mp4",
        FILM,
        {"k": "v"},
    )
    app.clock.advance(59)
    assert ok(await api.post(f"{STATE}/a/uploads/{ticket['uploadId']}/complete")) == entry
    assert (await api.get(BLOB)).content == b"film"
    await api.save("a", "later")
    assert problem(await api.complete("a", ticket)) == problem(await api.complete("b", ticket)) == (404, "not_found")
    assert await api.value("a") == "later"


async def test_blocks_make_a_blob_too_large_for_the_api_which_then_redirects(app, api):
    ticket = await api.begin("a")
    blocks = {b"\xfb\xff1": b"a" * limits.BODY_BYTES, b"\xfb\xff2": b"tail", b"\xfb\xff3": b"unused"}
    ids = [base64.b64encode(name).decode() for name in blocks]
    for block_id, data in reversed(list(zip(ids, blocks.values(), strict=True))):
        response = await app.anonymous.put(
            f"{ticket['url']}&comp=block&blockid={quote(block_id, safe='')}", content=data
        )
        assert response.status_code == 201
    for listed, status in [("bm9uZQ==", 400), (ids[1], 201)]:
        body = f'<?xml version="1.0"?>\n<BlockList><Latest>{ids[0]}</Latest><Latest>{listed}</Latest></BlockList>'
        assert (await app.anonymous.put(f"{ticket['url']}&comp=blocklist", content=body)).status_code == status
    assert ok(await api.complete("a", ticket))["size"] == limits.BODY_BYTES + 4
    redirect = await api.get(BLOB)
    assert redirect.status_code == 307
    resumed = await api.get(BLOB, headers={"range": "bytes=-4", "if-range": redirect.headers["etag"]})
    assert (resumed.status_code, resumed.content) == (206, b"tail")
    assert (
        await app.anonymous.get(redirect.headers["location"], headers={"range": f"bytes={limits.BODY_BYTES - 1}-"})
    ).content == b"atail"


async def test_of_requests_that_race_to_make_a_blob_one_does_and_the_others_are_forbidden(app):
    if app.emulators:
        pytest.skip("an upload URL for Azurite may also overwrite, since it takes blocks under no other")
    for _ in range(20):
        ticket, bodies = await app.api.begin("a"), [b"%d" % number for number in range(4)]
        sends = [app.anonymous.put(ticket["url"], content=body, headers=ticket["headers"]) for body in bodies]
        statuses = [answer.status_code for answer in await asyncio.gather(*sends)]
        assert sorted(statuses) == [201, 403, 403, 403]
        ok(await app.api.complete("a", ticket))
        assert (await app.api.get(BLOB)).content == bodies[statuses.index(201)]


async def test_an_uploads_condition_is_checked_at_both_ends(app, api):
    etag = (await api.save("a", 1))["etag"]
    assert problem(await api.post(f"{STATE}/a/uploads", json={"concurrency": "firstWrite"})) == (
        412,
        "precondition_failed",
    )
    ticket = await api.begin("a", etag=etag)
    await app.send(ticket, b"late")
    await api.save("a", 2)
    assert problem(await api.complete("a", ticket)) == (412, "precondition_failed")
    assert (await api.value("a"), await app.blob_names()) == (2, [])


@pytest.mark.parametrize("noticed_by", ["event", "sweep", "a sweep hours later"])
async def test_an_auto_complete_upload_commits_on_arrival(app, api, noticed_by):
    await api.begin("a", autoComplete=True, contentType="text/plain")
    await app.sweep(after=5)
    store = await app.store()
    (pending,) = (await store.records.get("state::a", "state::a")).pending
    name = store.blob_name("state::a", pending.id)
    await store.blobs.put(name, b"arrived", "text/plain", {})
    await (
        app.blob_event(name) if noticed_by == "event" else app.sweep(after=10 if noticed_by == "sweep" else 10 * WINDOW)
    )
    entry = ok(await api.get(f"{STATE}/a"))
    await app.blob_event(name)
    assert ok(await api.get(f"{STATE}/a")) == entry
    assert (entry["createdBy"], (await api.get(BLOB)).content) == ("tester", b"arrived")


@pytest.mark.parametrize("then_deleted", [False, True])
async def test_an_auto_complete_upload_never_overwrites_a_later_write(app, api, then_deleted):
    ticket = await api.begin("a", autoComplete=True)
    await api.save("a", "later")
    if then_deleted:
        await api.delete(f"{STATE}/a")
    await app.send(ticket, b"late")
    await app.sweep(after=2)
    assert await status(api, ticket) == "superseded"
    assert problem(await api.complete("a", ticket)) == (404, "not_found")
    assert (await api.value("a"), await app.blob_names()) == (ABSENT if then_deleted else "later", [])


async def test_an_abandoned_upload_leaves_nothing_even_if_its_bytes_land_very_late(app, api):
    ticket = await api.begin("a")
    await app.send(ticket, b"abandoned")
    blocks = await api.begin("b")
    await app.anonymous.put(f"{blocks['url']}&comp=block&blockid=YQ%3D%3D", content=b"a block")
    (name,) = await app.blob_names()
    await app.sweep(after=WINDOW + 300)
    assert await app.blob_names() == list(app.data.glob("staging/*")) == []
    assert problem(await api.complete("a", ticket)) == (404, "not_found")
    await (await app.store()).blobs.put(name, b"in flight when the URL ended", "text/plain", {})
    await app.sweep(after=WINDOW)
    assert await app.blob_names() == await app.row_keys() == []


async def test_abandoned_uploads_make_way_for_new_ones(app, api, monkeypatch):
    monkeypatch.setattr(limits, "OPEN_UPLOADS", 2)
    store = await app.store()
    arrived, abandoned = await api.begin("a", autoComplete=True), await api.begin("a")
    await app.send(abandoned, b"never completed")
    await store.blobs.put(store.blob_name("state::a", arrived["uploadId"]), b"film", "a/b", {})  # with no event
    live, superseded = await api.begin("a"), await api.begin("a", autoComplete=True)
    assert [await status(api, ticket) for ticket in (arrived, abandoned)] == ["committed", "expired"]
    assert (await api.get(BLOB)).content == b"film" and len(await app.blob_names()) == 1
    ok(await api.delete(f"{STATE}/a"))
    await api.begin("a")
    assert [await status(api, ticket) for ticket in (live, superseded)] == ["open", "superseded"]

    await asyncio.gather(*(api.begin("a") for _ in range(8)))
    assert len((await store.records.get("state::a", "state::a")).pending) == 2


async def test_the_names_of_a_keys_blobs_are_bounded(api, monkeypatch):
    monkeypatch.setattr(limits, "BLOB_NAMES_FOR_UPLOAD", 1)
    await api.begin("b")
    assert problem(await api.post(f"{STATE}/b/uploads")) == (429, "throttled")
    await api.save_blob("b", b"and so do blobs through the API")


async def test_changing_only_ttl_or_tags_cancels_no_upload_but_deleting_an_absent_entry_does(app, api):
    ticket = await api.begin("a", autoComplete=True)
    await api.delete(f"{STATE}/a")
    assert await status(api, ticket) == "superseded"
    await api.save("a", 1)
    ticket = await api.begin("a", autoComplete=True)
    ok(await api.patch(f"{STATE}/a", json={"ttl": 600, "tags": {"k": "v"}}))
    ok(await api.transact({"op": "check", "id": "a"}))
    await arrive(app, ticket, b"film")
    assert (await status(api, ticket), ok(await api.get(f"{STATE}/a"))["sha256"]) == ("committed", FILM)


@pytest.mark.parametrize("first_to_arrive", [0, 1])
async def test_of_two_uploads_the_one_begun_later_wins(app, api, first_to_arrive):
    tickets = [await api.begin("a", autoComplete=True) for _ in range(2)]
    for index in (first_to_arrive, 1 - first_to_arrive):
        await arrive(app, tickets[index], b"%d" % index)
    assert (await api.get(BLOB)).content == b"1"
    assert [await status(api, ticket) for ticket in tickets] == [
        ["committed", "superseded"][first_to_arrive],
        "committed",
    ]


@pytest.mark.parametrize("auto_complete", [True, False])
async def test_an_upload_begun_with_a_token_that_is_then_revoked_does_not_commit(app, api, auto_complete):
    parent = app.token()
    minted = ok(await app.with_token(parent).post("/tokens", json={}))["token"]
    ticket = await app.with_token(minted).begin("a", autoComplete=auto_complete)
    ok(await api.post("/tokens/revoke", json={"token": parent}))
    await arrive(app, ticket, b"film")
    if not auto_complete:
        assert problem(await api.complete("a", ticket)) == (403, "forbidden")
    assert (await status(api, ticket), await api.value("a"), await app.blob_names()) == ("forbidden", ABSENT, [])


async def test_an_uploader_learns_of_every_ending(app, api):
    expiring, closing = await api.begin("a"), await api.begin("a", TASK)
    stale = await api.begin("a", concurrency="firstWrite")
    await api.save("a", 1)
    await app.send(stale, b"film")
    await api.complete("a", stale)
    await api.report("succeeded", 0)
    assert (await status(api, expiring), await status(api, closing, TASK)) == ("open", "task_closed")
    await app.sweep()
    await app.sweep(after=WINDOW + 300)
    endings = [await status(api, expiring), await status(api, closing, TASK), await status(api, stale)]
    assert endings == ["expired", "task_closed", "precondition_failed"]
    await app.sweep(after=WINDOW)
    assert problem(await api.get(path_of(expiring))) == (404, "not_found")


async def test_usage_counts_staged_bytes_until_the_upload_is_aborted(app, api):
    async def uploading():
        return [item["uploading"] for item in ok(await api.get(f"{STORE}/usage"))["items"]]

    blocks, whole = await api.begin("a"), await api.begin("a")
    await put_block(app, blocks, "YWJj", b"12345")
    await app.send(whole, b"film")
    assert await uploading() == [{"entries": 2, "bytes": 9}]
    for ticket in (blocks, whole, whole):
        assert ok(await api.delete(path_of(ticket)))["status"] == "aborted"
    assert await uploading() == [{"entries": 0, "bytes": 0}]  # the key's record is left, as bookkeeping
    assert await app.blob_names() == list(app.data.glob("staging/*")) == []
    assert problem(await api.complete("a", whole)) == problem(await api.post(f"{path_of(whole)}/renew"))
    committed = await api.begin("a")
    await app.send(committed, b"film")
    ok(await api.complete("a", committed))
    assert (ok(await api.delete(path_of(committed)))["status"], (await api.get(BLOB)).content) == ("committed", b"film")


async def test_a_renewed_upload_keeps_its_blocks_and_goes_on_at_another_instance(app, api):
    ticket = await api.begin("a")
    await put_block(app, ticket, "YWJj", b"fi")
    for _ in range(3):
        await app.sweep(after=WINDOW - 1)
        ticket = ok(await api.post(f"{path_of(ticket)}/renew"))
    other = app.another()
    await put_block(other, ticket, "ZGVm", b"lm")
    listing = "<BlockList><Latest>YWJj</Latest><Latest>ZGVm</Latest></BlockList>"
    assert (await app.anonymous.put(f"{ticket['url']}&comp=blocklist", content=listing)).status_code == 201
    assert ok(await other.api.complete("a", ticket))["sha256"] == FILM


async def test_a_key_takes_uploads_without_end_and_its_record_stays_small(app, api, monkeypatch):
    for name, small in {"BLOBS_IN_GRACE": 2, "DELETED_UPLOADS": 3, "BLOB_NAMES_FOR_UPLOAD": 6}.items():
        monkeypatch.setattr(limits, name, small)
    store, tickets = await app.store(), []
    for _ in range(14):
        app.clock.advance(1)
        tickets.append(await api.begin("a"))
        await app.send(tickets[-1], b"film")
        ok(await api.complete("a", tickets[-1]))
    assert {await status(api, ticket) for ticket in tickets} == {"committed"}
    assert await api.ids() == ["a"] and (await app.check()).records == 1

    # Two of the first URLs, which are still valid, write their blobs again. Only one's event arrives.
    noticed, unnoticed = (store.blob_name("state::a", ticket["uploadId"]) for ticket in tickets[3:5])
    for name in (noticed, unnoticed):
        await store.blobs.put(name, b"again", "text/plain", {})
    await app.blob_event(noticed)
    assert {noticed, unnoticed} & set(await app.blob_names()) == {unnoticed} and (await app.check()).sound
    await app.sweep(after=2 * WINDOW)
    assert await app.blob_keys() == await app.row_keys() == ["state::a"]


async def test_a_repeated_upload_with_one_idempotency_key_is_saved_once(app, api):
    async def upload(data):
        keyed = app.caller(headers={"idempotency-key": "k"})
        ticket = await keyed.begin("a", concurrency="firstWrite")
        await app.send(ticket, data)
        return await keyed.complete("a", ticket)

    assert ok(await upload(b"film")) == ok(await upload(b"film")) == ok(await api.get(f"{STATE}/a"))
    assert problem(await upload(b"other")) == (422, "idempotency_key_reused")
    assert len(await app.blob_names()) == 1


async def test_an_upload_keeps_the_flags_unless_it_clears_them(app, api):
    await api.save("a", 1, TASK, sensitive=True, keepAfterTask=True)
    for fields, expected in [({}, True), ({"sensitive": False, "keepAfterTask": False}, False)]:
        ticket = await api.begin("a", TASK, **fields)
        await app.send(ticket, b"film")
        for entry in (ok(await api.complete("a", ticket, TASK)), await api.save_blob("a", scope=TASK)):
            assert entry["sensitive"] == entry["keepAfterTask"] == expected


@pytest.mark.parametrize("declared", [{"sha256": FILM}, {"size": 4}])
async def test_bytes_that_are_not_the_declared_ones_replace_nothing(app, api, declared):
    await api.save("a", "before")
    ticket = await api.begin("a")
    await app.send(ticket, b"fil")
    assert problem(await api.complete("a", ticket, **declared)) == (400, "invalid_request")
    assert (await api.value("a"), await app.blob_names()) == ("before", [])


async def test_an_upload_of_a_superseded_attempt_is_refused_with_that_code(app, api):
    worker = app.caller(headers={"x-attempt": str(ok(await api.post("/tasks/job/attempts"))["attempt"])})
    ticket = await worker.begin("a", TASK)
    await app.send(ticket, b"late")
    ok(await api.post("/tasks/job/attempts"))
    assert problem(await api.complete("a", ticket, TASK)) == (409, "superseded")
    state = ok(await api.get(path_of(ticket, TASK)))
    assert (state["status"], state["code"]) == ("refused", "superseded")


@pytest.mark.parametrize("by_itself", [False, True])
async def test_a_block_list_that_is_sent_again_gets_its_first_answer(app, api, by_itself):
    if app.emulators:
        pytest.skip("Blob Storage answers for itself")
    ticket = await api.begin("a", autoComplete=by_itself)
    await put_block(app, ticket, "YWJj", b"film")

    def send(instance, blocks):
        listing = f"<BlockList>{'<Latest>YWJj</Latest>' * blocks}</BlockList>"
        return instance.anonymous.put(f"{ticket['url']}&comp=blocklist", content=listing)

    first, again = await send(app, 1), await send(app.another(), 1)
    assert (again.status_code, again.headers.get("etag")) == (201, first.headers["etag"])
    assert problem(await send(app, 2)) == (403, "forbidden")
    assert ok(await api.complete("a", ticket))["sha256"] == FILM
    ok(await api.delete(f"{STATE}/a"))
    assert problem(await send(app, 1)) == (403, "forbidden")


async def test_a_key_keeps_its_record_while_the_commit_that_began_an_upload_may_land_again(app, api):
    for _ in range(limits.DELETED_UPLOADS):  # so that their names move to a row of their own
        ok(await api.delete(path_of(await api.begin("a"))))
    await app.sweep(after=100)
    assert "state::a" in await app.row_keys()
