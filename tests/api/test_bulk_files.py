"""Small files as the items of a bulk save."""

import base64
import hashlib

import pytest

from state.model import times
from taskstate.protocol import limits
from taskstate.protocol.errors import Unavailable
from tests.support.app import LARGE, STORE, TASK, ok, problem
from tests.support.interference import before_next_commit


def file(state_id, data=b"bytes", **fields):
    return {"id": state_id, "file": {"base64": base64.b64encode(data).decode()}, **fields}


async def save(api, items, **options):
    return ok(await api.post(f"{TASK}/bulk/save", json={"items": items}, **options))["results"]


async def statuses(api, items, **options):
    return [result["status"] for result in await save(api, items, **options)]


async def content(api, state_id):
    return (await api.get(f"{TASK}/state/{state_id}/blob")).content


async def test_each_file_has_its_own_options_condition_and_result(app, api):
    old = await api.save_blob("taken", scope=TASK)
    items = [
        {"id": "page", "file": {"base64": "AP8=", "contentType": "text/html"}, "ttl": 60, "tags": {"a": "b"}},
        file("empty", b""),
        file("taken", concurrency="firstWrite"),
        {"id": "value", "value": 1},
        file("taken", b"second", etag=old["etag"]),
        file("taken", b"third"),
    ]
    results = await save(api, items)
    assert [result["status"] for result in results] == [201, 201, 412, 201, 200, 200]
    page, empty = results[0]["entry"], results[1]["entry"]
    assert (page["contentType"], page["ttl"], page["tags"], page["hasBlob"]) == ("text/html", 60, {"a": "b"}, True)
    assert (page["sha256"], empty["contentType"]) == (hashlib.sha256(b"\0\xff").hexdigest(), "application/octet-stream")
    assert [await content(api, name) for name in ("page", "empty", "taken")] == [b"\0\xff", b"", b"third"]
    await app.sweep(after=24 * 3600)
    assert len(await app.blob_names()) == 2


async def test_a_malformed_file_is_refused_alone_and_a_transaction_takes_none(api):
    items = [
        {"id": "a", "file": {"base64": "not Base64"}},
        {"id": "b", "file": {"base64": "", "contentType": "text\n"}},
        {"id": "c", "file": {"base64": "", "contentType": "text"}},
        {"id": "d", "file": "aGk="},
        file("e", value=None),
        file("good"),
    ]
    assert await statuses(api, items) == [400] * 5 + [201]
    assert await api.ids(TASK) == ["good"]
    assert problem(await api.transact({"op": "save", **file("a")})) == (400, "invalid_request")


@pytest.mark.parametrize("headers", [{"idempotency-key": "k"}, {"x-write-id": "writer-1.1"}], ids=["key", "write id"])
async def test_a_repeat_writes_no_blob_again(app, api, headers):
    items = [file(f"k{n}", concurrency="firstWrite") for n in range(120)]
    first = await save(api, items, headers=headers)
    assert await save(app.another().api, items, headers=headers) == first
    assert {result["status"] for result in first} == {201} and len(await app.blob_names()) == 120


async def test_after_a_failure_of_the_blob_store_a_repeat_saves_the_rest(app, api, monkeypatch):
    blobs, calls = (await app.store()).blobs, []
    await api.save_blob("first")  # which opens the container
    put_all = blobs.put_all

    async def failing_once(new):
        calls.append(await put_all(new))
        if len(calls) == 2:
            raise Unavailable("The reply was lost.")
        return calls[-1]

    monkeypatch.setattr(blobs, "put_all", failing_once)
    items, headers = [file(f"k{n}") for n in range(60)], {"x-write-id": "writer-1.1"}
    assert await statuses(api, items, headers=headers) == [201] * 25 + [503] * 35
    assert len(await app.blob_names()) == 1 + 25
    assert await statuses(api, items, headers=headers) == [201] * 60
    assert len(await app.blob_names()) == 1 + 60


async def test_no_blob_is_written_later_than_its_note_allows(app, api, monkeypatch):
    store = await app.store()
    await api.save_blob("first")
    put_all = store.blobs.put_all

    async def slowly(new):
        for blob in new:
            (pending,) = [
                pending
                for pending in (await store.records.get("task::job", blob.metadata["key"])).pending
                if blob.name.endswith(pending.id)
            ]
            assert pending.expires_at - app.clock.now() >= times.STAGING - times.COMMIT_WINDOW
        app.clock.advance(30)
        return await put_all(new)

    monkeypatch.setattr(store.blobs, "put_all", slowly)
    assert await statuses(api, [file(f"k{n}") for n in range(60)]) == [201] * 60
    assert len(await app.blob_names()) == 1 + 60


async def test_a_key_with_too_many_blobs_is_refused_alone(api, monkeypatch):
    await save(api, [file("crowded")] * 2)
    monkeypatch.setattr(limits, "BLOB_NAMES", 1)
    assert await statuses(api, [file("a"), file("crowded"), file("b")]) == [201, 429, 201]


async def test_a_condition_that_fails_after_the_blobs_were_written_leaves_none_behind(app, api):
    other = app.another().api
    before_next_commit(await app.store(), lambda: other.save("b", "theirs", TASK), of_at_least=3)
    assert await statuses(api, [file(name, concurrency="firstWrite") for name in "abc"]) == [201, 412, 201]
    assert (await api.value("b", TASK), len(await app.blob_names())) == ("theirs", 2)


async def test_blobs_replace_more_values_than_one_commit_could_hold(api):
    ids = [f"p::1::{n}" for n in range(20)]
    ok(await api.post(f"{STORE}/bulk/save", json={"items": [{"id": one, "value": "x" * 60_000} for one in ids]}))
    ok(await api.transact(*({"op": "save", "id": one, "value": LARGE} for one in ids)))
    assert await api.value(ids[-1]) == LARGE
