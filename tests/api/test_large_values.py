"""Values past the body limit, and the byte before a body, as an HTTP caller meets them."""

import asyncio
import hashlib
import json
import logging

import pytest

from state.model import times
from state.service.runtime import memory
from taskstate.protocol import limits
from taskstate.protocol.limits import MIB
from tests.support.app import ABSENT, STATE, STORE, TASK, ok, problem

TEXT = b'{"n": 0.10000000000000000001, "text": "%b", "last": true}' % (b"x" * 2 * MIB)
URLS = {"prefer": "value-url"}
TOO_LARGE, INCOMPLETE = (422, "value_too_large"), (409, "upload_incomplete")


@pytest.fixture
def app(make_app):
    return make_app(TASKSTATE_BODY_LIMIT_BYTES=str(limits.LOWEST_BODY_LIMIT))


async def upload(app, state_id, text=TEXT, scope=STORE):
    ticket = ok(await app.api.post(f"{scope}/state/{state_id}/value-uploads"))
    await app.send(ticket, text)
    return {"uploadId": ticket["uploadId"], "size": len(text), "sha256": hashlib.sha256(text).hexdigest()}


async def save(app, state_id, text=TEXT, headers=None, **fields):
    body = {"valueUpload": await upload(app, state_id, text), **fields}
    return await app.api.put(f"{STATE}/{state_id}", json=body, headers=headers)


async def text_of(app, entry):
    text = (await app.anonymous.get(entry["valueUrl"])).content
    assert "value" not in entry and hashlib.sha256(text).hexdigest() == entry["valueSha256"]
    return text


async def test_each_refusal_names_the_way_and_the_way_keeps_the_text(app, api):
    refused = await api.put(f"{STATE}/a", content=b'{"value":%b}' % TEXT)
    assert problem(refused) == (413, "too_large") and "/value-uploads" in refused.text
    saved = ok(await save(app, "a", ttl=60, tags={"k": "v"}))
    assert (saved["size"], saved["ttl"], saved["hasBlob"], saved["sha256"]) == (len(TEXT), 60, False, None)
    for path in (f"{STATE}/a", f"{STATE}?values=true", f"{STORE}/children?values=true", f"{STORE}/references/state::a"):
        refused = await api.get(path)
        assert problem(refused) == TOO_LARGE and "Prefer: value-url" in refused.text
        answer = ok(await api.get(path, headers=URLS))
        assert await text_of(app, answer["items"][0] if "items" in answer else answer) == TEXT
    (refused,) = ok(await api.post(f"{STORE}/bulk/get", json={"ids": ["a"]}))["results"]
    assert (refused["status"], refused["error"]["code"]) == TOO_LARGE
    assert await text_of(app, ok(await api.patch(f"{STATE}/a", json={"ttl": 90}))) == TEXT
    refused = await api.patch(f"{STATE}/a", json={"merge": {"n": 1}})
    assert problem(refused) == TOO_LARGE and "replaceUpload" in refused.text
    refused = await api.transact({"op": "check", "id": "a"}, {"op": "get", "id": "a"}, {"op": "delete", "id": "a"})
    assert problem(refused) == TOO_LARGE and refused.json()["operationIndex"] == 1
    assert await api.ids() == ["a"]


async def test_a_small_upload_is_stored_in_its_row(app, api):
    uploaded = await upload(app, "a", b"41")
    ok(await api.put(f"{STATE}/a", json={"valueUpload": uploaded}))
    assert ok(await api.patch(f"{STATE}/a", json={"increment": 1}))["value"] == 42 and await app.blob_names() == []
    assert ok(await api.get(f"{STATE}/a/uploads/{uploaded['uploadId']}"))["status"] == "committed"


@pytest.mark.parametrize(
    ("text", "declared", "refusal"),
    [
        (TEXT[:-1], {}, (400, "invalid_request")),
        (TEXT + b",", {}, (400, "invalid_request")),
        (b"[" * 129 + b"]" * 129, {}, (400, "invalid_request")),
        (TEXT, {"size": 1}, INCOMPLETE),
        (TEXT, {"sha256": "0" * 64}, INCOMPLETE),
    ],
    ids=["cut", "comma", "deep", "size", "hash"],
)
async def test_a_bad_upload_saves_nothing_and_is_deleted(app, api, text, declared, refusal):
    body, key = {"valueUpload": await upload(app, "a", text) | declared}, {"idempotency-key": "k"}
    assert problem(await api.put(f"{STATE}/a", json=body, headers=key)) == refusal
    assert (await api.value("a"), await app.blob_names()) == (ABSENT, [])
    ok(await save(app, "a", headers=key))


@pytest.mark.parametrize("size", [1, MIB // 2, 2 * MIB])
@pytest.mark.parametrize("before", [b"\xef\xbb\xbf", b"\r\n" * 200_000], ids=["BOM", "empty lines"])
async def test_a_file_as_an_editor_saves_it_is_the_same_value(app, api, size, before):
    value = {"text": "x" * size, "n": 1}
    ok(await save(app, "a", before + json.dumps(value).encode() + b"\r\n"))
    for n, found in ((1, ["a"]), (2, [])):
        assert await api.ids(where=json.dumps({"n": n})) == found
    entry = ok(await api.get(f"{STATE}/a", headers=URLS))
    if "valueUrl" in entry:
        assert json.loads(await text_of(app, entry)) == value
    else:
        assert entry["value"] == value
        assert ok(await api.patch(f"{STATE}/a", json={"merge": {"n": 2}}))["value"] == value | {"n": 2}


async def test_an_upload_serves_one_write_of_its_own_entry_as_a_value(app, api):
    uploaded, file = await upload(app, "a"), await api.begin("a")
    await app.send(file, b"1")
    unsent = ok(await api.post(f"{STATE}/a/value-uploads"))
    assert problem(await api.put(f"{STATE}/b", json={"valueUpload": uploaded})) == INCOMPLETE
    for other in (file, unsent):
        named = {"uploadId": other["uploadId"], "size": 1}
        assert problem(await api.put(f"{STATE}/a", json={"valueUpload": named})) == INCOMPLETE
    assert problem(await api.complete("a", uploaded)) == (400, "invalid_request")
    assert problem(await api.put(f"{STATE}/a", json={"valueUpload": uploaded, "value": 1})) == (400, "invalid_request")
    too_long = uploaded | {"size": limits.VALUE_BYTES + 1}
    assert problem(await api.put(f"{STATE}/a", json={"valueUpload": too_long})) == (413, "too_large")
    largest = [{"op": "save", "id": "a", "valueUpload": uploaded | {"size": limits.VALUE_BYTES}}] * 3
    assert problem(await api.transact(*largest)) == (413, "too_large")
    ok(await api.complete("a", file))
    ok(await api.put(f"{STATE}/a", json={"valueUpload": uploaded}))
    assert problem(await api.put(f"{STATE}/a", json={"valueUpload": uploaded})) == INCOMPLETE


async def test_an_upload_does_not_outlive_its_task_into_the_next_run(app, api):
    uploaded = await upload(app, "a", scope=TASK)
    ok(await api.report("succeeded", 0))
    await app.feed()
    await app.sweep(after=130)
    ok(await api.report("running", reopen=True))
    assert problem(await api.put(f"{TASK}/state/a", json={"valueUpload": uploaded})) == (409, "task_closed")
    assert await app.blob_names() == []


async def test_a_url_outlasts_an_overwrite_and_nothing_outlasts_the_sweep(app, api):
    ok(await save(app, "a"))
    entry = ok(await api.get(f"{STATE}/a", headers=URLS))
    await api.save("a", 1)
    await upload(app, "abandoned")
    assert await text_of(app, entry) == TEXT
    await app.sweep(after=2 * times.HOUR / times.SECOND)
    assert await app.blob_names() == []


async def test_a_sensitive_value_has_no_url_without_the_scope_and_its_url_is_audited(make_app, caplog):
    app = make_app("stateStores: {DefaultStateStore: {audit: true}}", TASKSTATE_BODY_LIMIT_BYTES=str(MIB))
    ok(await save(app, "a", sensitive=True))
    plain = app.caller("state:read", "state:write", headers=URLS)
    with caplog.at_level(logging.INFO):
        for response in (await plain.get(f"{STATE}/a"), await plain.patch(f"{STATE}/a", json={"ttl": 60})):
            assert ok(response)["redacted"] and "valueUrl" not in response.text and "valueSha256" not in response.text
        assert "read_sensitive" not in caplog.text
        ok(await app.api.get(f"{STATE}/a", headers=URLS))
    assert "read_sensitive" in caplog.text and "sig=" not in str(
        [r.msg for r in caplog.records if "taskstate" in r.name]
    )


@pytest.mark.parametrize("prepared", ["x", "1:etag", "0:etag", f"0:etag:{'0' * 24}:1"])
async def test_a_malformed_preparation_is_refused(api, prepared):
    await api.save("a", {})
    response = await api.patch(f"{STATE}/a", json={"merge": {"n": 1}}, headers={"x-prepared": prepared})
    assert problem(response) == (400, "invalid_request") and await api.value("a") == {}


async def test_no_request_reads_more_than_a_part_of_a_large_value(app, api, monkeypatch):
    blobs, lengths = (await app.store()).blobs, []
    get = blobs.get

    async def noting(name, etag, start, length):
        lengths.append(length)
        return await get(name, etag, start, length)

    monkeypatch.setattr(blobs, "get", noting)
    ok(await save(app, "a"))
    ok(await api.post(f"{STATE}/b/copy", json={"source": "a"}))
    assert await text_of(app, ok(await api.get(f"{STATE}/b", headers=URLS))) == TEXT
    assert await api.ids(where='{"last": true, "n": {"gt": 0.1}}') == ["a", "b"]
    assert await api.ids(where='{"last": false}') == []
    assert problem(await api.patch(f"{STATE}/a", json={"increment": 1})) == (400, "invalid_request")
    assert max(lengths) == MIB


async def test_a_filter_does_not_judge_a_large_value_by_damaged_bytes(app, api, monkeypatch):
    ok(await save(app, "a"))
    blobs = (await app.store()).blobs
    get = blobs.get

    async def damaged(*arguments):
        return (await get(*arguments)).replace(b"true", b"null")

    monkeypatch.setattr(blobs, "get", damaged)
    assert await api.ids(where='{"last": null}') == [] and ok(await api.get(STATE))["items"][0]["blobMissing"]


async def test_many_requests_together_read_only_so_many_rows(app, api, monkeypatch):
    ids = [f"p::{n % 4}::{n}" for n in range(400)]
    for start in range(0, len(ids), 100):
        ok(await api.post(f"{STORE}/bulk/save", json={"items": [{"id": n, "value": 1} for n in ids[start:][:100]]}))
    table, under_way = (await app.store()).records.table, [0]

    def counted(read, count):
        async def counting(*arguments, **options):
            under_way.append(under_way[-1] + count(*arguments, **options))
            await asyncio.sleep(0.01)
            try:
                return await read(*arguments, **options)
            finally:
                under_way.append(under_way[-1] - count(*arguments, **options))

        return counting

    monkeypatch.setattr(table, "read", counted(table.read, lambda partition, keys, **_: len(keys)))
    monkeypatch.setattr(table, "scan", counted(table.scan, lambda prefix, limit, **_: limit))
    gets = [{"op": "get", "id": state_id} for state_id in ids[::4]]
    requests = [api.post(f"{STORE}/bulk/get", json={"ids": ids}) for _ in range(4)]
    requests += [api.get(STATE, params={"values": True, "limit": 1000}) for _ in range(4)]
    requests += [api.transact(*gets) for _ in range(4)]
    assert all(response.is_success for response in await asyncio.gather(*requests))
    assert max(under_way) * limits.INLINE_VALUE_BYTES <= 20 * MIB and app.services.memory.reads.used == 0


async def test_a_bulk_get_and_a_page_hold_a_responses_worth_and_say_how_to_go_on(app, api):
    ids = [f"k{n:02}" for n in range(40)]
    for state_id in ids:
        await api.save(state_id, "x" * 60_000)
    response = await api.post(f"{STORE}/bulk/get", json={"ids": ids})
    assert {result["status"] for result in ok(response)["results"]} == {200, 413} and len(response.content) <= MIB
    assert len((await api.get(STATE, params={"values": True})).content) <= MIB and await api.ids(values=True) == ids


async def test_a_page_of_the_longest_entries_fits_its_response(app):
    api, task = app.caller(isolation="i" * 60, name="n" * 60), f"{STORE}/tasks/{'t' * 60}"
    for start in range(0, 300, 10):
        items = [{"id": f"{n:03}" + '"' * 300, "value": 1, "tags": {"k": "v" * 4000}} for n in range(start, start + 10)]
        assert {
            result["status"] for result in ok(await api.post(f"{task}/bulk/save", json={"items": items}))["results"]
        } == {201}
    assert (
        len((await api.get(f"{task}/state?limit=1000")).content) <= MIB and len(await api.ids(task, limit=1000)) == 300
    )


async def test_checking_an_upload_waits_for_room(app, api, monkeypatch):
    body = {"valueUpload": await upload(app, "a")}
    monkeypatch.setattr(memory, "WAIT_SECONDS", 0)
    app.services.memory.reads.resize("others", 1000 * MIB, ("name", "tester"))
    assert problem(await api.put(f"{STATE}/a", json=body)) == (429, "throttled")
    app.services.memory.reads.release("others")
    ok(await api.put(f"{STATE}/a", json=body))


async def test_a_prefixed_body_is_the_same_request(api):
    key, body = {"idempotency-key": "k"}, json.dumps({"increment": 1}).encode()
    for content in (body, b"\x1e" + body):
        assert ok(await api.patch(f"{STATE}/n", content=content, headers=key))["value"] == 1
    assert ok(await api.patch(f"{STATE}/n", content=b"\x1e%b\n" % body))["value"] == 2

    data = b"\x1e{}"
    plain = ok(await api.put(f"{STATE}/f/blob?ttl=60", content=data, headers=key))
    assert ok(await api.put(f"{STATE}/f/blob?ttl=60&prefixed=true", content=b"\x1e" + data, headers=key)) == plain
    assert (await api.get(f"{STATE}/f/blob")).content == data
    assert problem(await api.put(f"{STATE}/f/blob?prefixed=true", content=b"{}")) == (400, "invalid_request")


@pytest.mark.parametrize(
    "path", ["/tasks?prefix=job::", "/tasks?newestFirst=true", "/tasks/job/subtasks?status=failed"]
)
async def test_a_page_of_tasks_with_long_histories_fits_a_response(app, api, path, monkeypatch):
    monkeypatch.setattr(app.services.memory, "response_limit", room := 64 * limits.KIB)
    wanted = [ok(await api.put(f"/tasks/job/subtasks/{number}"))["taskId"] for number in range(10)]
    for task_id in wanted:
        for _ in range(3):
            ok(await api.post(f"/tasks/{task_id}/attempts", json={"worker": "\U0001f600" * 200}))
            ok(await api.report("failed", task=task_id, failure="\U0001f600" * 1000))
    listed, cursor = [], ""
    while cursor is not None:
        response = await api.get(f"{path}&limit=1000&cursor={cursor}")
        assert len(response.content) < room
        listed, cursor = listed + [task["taskId"] for task in ok(response)["items"]], response.json()["cursor"]
    assert sorted(listed) == wanted
