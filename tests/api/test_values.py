import json

import pytest

from taskstate.protocol import limits
from tests.support.app import ABSENT, LARGE, STATE, STORE, TASK, ok, problem

EXACT = [
    "null",
    '""',
    "false",
    "636341866924868914",
    "0.10000000000000000001",
    "1e400",
    "-0.0",
    '"2020-01-01T00:00:00.000Z"',
]
EXACT += ["[" * 70 + "]" * 70, '{"b": 1,  "a": "\\u00e9😀"}', '"\\u0000"']


async def test_a_save_returns_the_entry_and_a_get_adds_its_value(app):
    api = app.caller(name="ada", isolation="Acme")
    created = await api.put(f"{STORE}/tasks/Job/state/Step::1", json={"value": {"a": 1}, "tags": {"k": "v"}, "ttl": 60})
    entry = ok(created)
    full = "isolation::acme::task::job::state::step::1"
    assert created.status_code == 201
    assert entry == {
        "id": full,
        "stateId": "step::1",
        "segments": ["Step", "1"],
        "taskId": "job",
        "isolationKey": "acme",
        "partitionKey": "task::job",
        "stateStoreName": "DefaultStateStore",
        "etag": created.headers["etag"].strip('"'),
        "created": entry["modified"],
        "createdBy": "ada",
        "modified": entry["created"],
        "modifiedBy": "ada",
        "ttl": 60,
        "expiresAt": entry["expiresAt"],
        "tags": {"k": "v"},
        "sensitive": False,
        "keepAfterTask": False,
        "hasBlob": False,
        "contentType": "application/json",
        "size": 7,
        "sha256": None,
        "stateReference": {"stateStoreName": "DefaultStateStore", "id": full},
    }
    assert ok(await api.get("/stores/defaultSTATEstore/tasks/JOB/state/STEP::1")) == entry | {"value": {"a": 1}}
    assert ok(await api.get(f"{STORE}/references/{full}")) == entry | {"value": {"a": 1}}


async def test_a_save_replaces_the_whole_entry_but_not_who_created_it_or_its_flags(app):
    first = await app.caller(name="ada").save("a", 1, tags={"k": "v"}, ttl=60, sensitive=True)
    app.clock.advance(1)
    response = await app.caller(name="bo").put(f"{STATE}/a", json={"value": 2})
    entry = ok(response)
    assert (response.status_code, entry["tags"], entry["expiresAt"], entry["sensitive"]) == (200, {}, None, True)
    assert (entry["created"], entry["createdBy"], entry["modifiedBy"]) == (first["created"], "ada", "bo")


async def test_any_json_comes_back_exactly_from_get_list_and_bulk_get_and_stalls_no_cleanup(app, api):
    for n, text in enumerate(EXACT):
        ok(await api.put(f"{TASK}/state/k{n}", content=f'{{"value": {text} }}'))
        for response in (
            await api.get(f"{TASK}/state/k{n}"),
            await api.get(f"{TASK}/state", params={"prefix": f"k{n}", "values": "true", "limit": 1}),
            await api.post(f"{TASK}/bulk/get", json={"ids": [f"k{n}"]}),
        ):
            assert f'"value":{text}}}' in response.text
    await api.report("succeeded", 0)
    await app.feed()
    assert await app.row_keys() == []


async def test_delete_says_whether_there_was_an_entry(api):
    await api.save("a", 1)
    for existed in ("true", "false"):
        response = await api.delete(f"{STATE}/a")
        assert (response.status_code, response.headers["x-deleted"]) == (204, existed)
    assert problem(await api.get(f"{STATE}/a")) == (404, "not_found")


async def test_the_four_forms_of_key_are_apart(app):
    places = [(api, scope) for api in (app.api, app.caller(isolation="acme")) for scope in (STORE, TASK)]
    saved = [(await api.save("a", n, scope))["id"] for n, (api, scope) in enumerate(places)]
    assert saved == [
        "state::a",
        "task::job::state::a",
        "isolation::acme::state::a",
        "isolation::acme::task::job::state::a",
    ]
    assert [await api.value("a", scope) for api, scope in places] == [0, 1, 2, 3]


async def test_an_id_is_never_taken_for_a_full_key(api):
    await api.save("a", 1, TASK)
    miss = await api.get(f"{STATE}/task::job::state::a")
    assert problem(miss) == (404, "not_found") and "references" in miss.json()["detail"]
    assert (await api.save("task::job::state::a", 2))["id"] == "state::task::job::state::a"
    assert await api.value("a", TASK) == 1


async def test_spellings_of_one_key_meet(api):
    await api.save("Cafe\u0301::ΣΟΦΟΣ::हिन्दी", 1)
    assert await api.value("caf\u00e9::σοφος::हिन्दी") == 1


@pytest.mark.parametrize(
    ("state_id", "named"),
    [("a/b", "::b64:"), ("a%FF", "UTF-8"), ("a%00", "U+0000"), ("a%0A", "U+000A"), ("a::", "empty"), ("", "empty")]
    + [("a:::b", "exact("), ("::b64:_w", "UTF-8"), ("::b64:a!", "Base64"), ("::b64:", "empty"), ("a" * 506, "512")],
)
async def test_a_bad_key_is_named_and_reaches_no_other(api, state_id, named):
    await api.save("a", 1)
    for response in (await api.put(f"{STATE}/{state_id}", json={"value": 2}), await api.delete(f"{STATE}/{state_id}")):
        assert problem(response) == (400, "invalid_key") and named in response.json()["detail"]
    assert await api.value("a") == 1


async def test_an_entry_is_absent_to_every_operation_from_its_expiry(app, api):
    entry = await api.save("a", 1, ttl=10)
    app.clock.advance(9.999)
    assert await api.value("a") == 1
    app.clock.advance(0.001)
    assert (await api.value("a"), await api.ids()) == (ABSENT, [])
    assert problem(await api.patch(f"{STATE}/a", json={"ttl": 5})) == (404, "not_found")
    assert problem(await api.put(f"{STATE}/a", json={"value": 2, "etag": entry["etag"]})) == (
        412,
        "precondition_failed",
    )
    again = await api.put(f"{STATE}/a", json={"value": 2, "concurrency": "firstWrite"})
    assert again.status_code == 201 and again.json()["created"] != entry["created"]


async def test_a_store_gives_its_default_ttls(make_app):
    api = make_app("stateStores: {DefaultStateStore: {defaultTtl: 100, defaultTaskStateTtl: 10}}").api
    saves = [(STORE, {}), (STORE, {"ttl": -1}), (TASK, {}), (TASK, {"keepAfterTask": True}), (TASK, {"ttl": 5.0})]
    assert [(await api.save("a", 1, scope, **fields))["ttl"] for scope, fields in saves] == [100, -1, 10, 100, 5]
    await api.save("result", 1, TASK)
    assert ok(await api.patch(f"{TASK}/state/result", json={"keepAfterTask": True}))["ttl"] == 100


async def test_a_large_value_is_a_value_to_the_caller(app, api):
    value = "é" * 400_000
    entry = await api.save("big", value)
    assert (entry["hasBlob"], entry["size"], entry["sha256"]) == (False, 800_002, None)
    assert await app.blob_keys() == ["state::big"]
    assert await api.value("big") == value
    assert ok(await api.get(STATE, params={"values": "true"}))["items"][0]["value"] == value
    assert ok(await api.post(f"{STORE}/bulk/get", json={"ids": ["big"]}))["results"][0]["entry"]["value"] == value
    assert ok(await api.patch(f"{STATE}/big", json={"ttl": 60}))["value"] == value
    assert await api.ids(hasBlob="true") == []
    assert (
        problem(await api.get(f"{STATE}/big/blob"))
        == problem(await api.get(f"{STATE}/big/blob-url"))
        == (404, "not_found")
    )
    await api.save("big", LARGE)
    assert len(await app.blob_names()) == 1
    await api.save("big", "x" * (limits.INLINE_VALUE_BYTES - 2))
    assert await app.blob_names() == []


@pytest.mark.parametrize(
    "content_type", ["application/x-www-form-urlencoded", "text/plain", "application/json; charset=utf-8"]
)
async def test_a_body_is_json_whatever_its_type_and_however_it_was_saved(api, content_type):
    body = b'\xef\xbb\xbf{\r\n "value": "\xc3\xa9",\r\n "concurrency": "FIRSTWRITE"\r\n}\r\n'
    ok(await api.put(f"{STATE}/a", content=body, headers={"content-type": content_type}))
    assert await api.value("a") == "é"


BAD_BODIES = [
    (b"", '{"value"'),
    (b'{"page": 3}', "page"),
    (b"{}", '{"value"'),
    (b"[1]", '{"value"'),
    (b'{"value": 1', "not JSON"),
    (b'{"value": NaN}', "not JSON: JSON has no NaN"),
    (b'{"value": "\\ud800"}', "pair"),
    (b'{"value": "\xff"}', "UTF-8"),
    ('{"value": 1}'.encode("utf-16"), "UTF-8"),
    (b'{"value": 1, "ttl": 0}', "ttl"),
    (b'{"value": 1, "ttl": -2}', "ttl"),
    (b'{"value": 1, "ttl": 1.5}', "ttl"),
    (b'{"value": 1, "ttl": true}', "ttl"),
    (b'{"value": 1, "ttl": 1e99}', "ttl"),
    (b'{"value": 1, "concurrency": "first"}', "known: lastWrite, firstWrite"),
    (b'{"value": 1, "TTL": 5}', "TTL"),
    (b'{"value": 1, "etag": ""}', "empty"),
    (b'{"value": 1, "tags": {"a": 1}}', "tags"),
    (b'{"value": 1, "tags": {"a:b": "c"}}', "colon"),
    (json.dumps({"value": 1, "tags": {f"t{n}": "" for n in range(33)}}).encode(), "32 tags"),
    (json.dumps({"value": 1, "tags": {"t": "x" * 4096}}).encode(), "4096 bytes"),
    (b'{"value": ' + b"[" * 129 + b"]" * 129 + b"}", "128"),
    (b'{"value": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "128"),
    (b'{"value": ' + b"9" * 1001 + b"}", "digits"),
    (b'{"value": 1e999999999}', "exponent"),
]


async def test_a_bad_body_is_refused_with_its_cause_and_changes_nothing(api):
    await api.save("a", 1)
    for body, cause in BAD_BODIES:
        response = await api.put(f"{STATE}/a", content=body)
        assert problem(response) == (400, "invalid_request") and cause in response.json()["detail"], body[:50]
    assert await api.value("a") == 1


async def test_what_is_just_within_the_limits_is_stored(api):
    ok(await api.put(f"{STATE}/{'a' * 505}", content=b'{"value": ' + b"[" * 128 + b"]" * 128 + b"}"))
    await api.save("tags", 1, tags={f"{n:02}": "é" * 63 for n in range(32)}, ttl=limits.SECONDS)
    await api.save("text", "[" * 200 + "9" * 2000 + '\\"1e99999')
    largest = "x" * (limits.VALUE_BYTES - 2)
    await api.save("largest", largest)
    assert await api.value("largest") == largest
    assert problem(await api.put(f"{STATE}/b", json={"value": largest + "x"})) == (413, "too_large")


@pytest.mark.parametrize("path", ["a", "a/blob"])
async def test_a_chunked_truncated_or_oversize_request_stores_nothing(app, api, path):
    async def chunks():
        yield b'{"value": 2}'

    url = f"{STATE}/{path}"
    chunked = await api.put(url, content=chunks())
    assert problem(chunked) == (411, "length_required") and "StringContent" in chunked.text
    assert problem(await api.put(url, content=b'{"value": 2}', headers={"content-length": "99"})) == (
        400,
        "invalid_request",
    )
    assert problem(await api.put(url, content=b"", headers={"content-length": "33554433"})) == (413, "too_large")
    assert problem(await api.put(url, content=b"\x1f\x8b", headers={"content-encoding": "gzip"})) == (
        400,
        "invalid_request",
    )
    assert await app.row_keys() == await app.blob_names() == []


async def test_nothing_in_a_request_is_ignored(api):
    await api.save("a", 1)
    for response in (
        await api.put(f"{STATE}/a?ttl=5", json={"value": 2}),
        await api.delete(f"{STATE}/a?etag=x"),
        await api.request("DELETE", f"{STATE}/a", json={"etag": "x"}),
        await api.get(f"{STATE}/a?consistency=sometimes"),
        await api.get(f"{STATE}?limit=1&limit=2"),
        await api.get(f"{TASK}/state?kind=generic"),
        await api.post(f"{STORE}/bulk/delete", json={"ids": ["a"]}, headers={"if-match": "x"}),
    ):
        assert problem(response) == (400, "invalid_request")
    assert ok(await api.get(f"{STATE}/a?consistency=Eventual"))["value"] == 1


async def test_unknown_places_get_problem_documents(api):
    assert problem(await api.get("/stores/nope/state/a")) == (404, "store_not_found")
    assert problem(await api.get("/nope")) == (404, "route_not_found")
    wrong = await api.post(f"{STATE}/a")
    assert problem(wrong) == (405, "method_not_allowed") and "PATCH" in wrong.headers["allow"]
