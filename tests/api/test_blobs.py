import hashlib
import json

import pytest

from taskstate.protocol import limits
from taskstate.protocol.keys import in_path
from tests.support.app import ABSENT, STATE, STORE, TASK, App, ok, problem

BLOB = f"{STATE}/a/blob"


async def test_a_blob_comes_back_with_its_type_and_options(api):
    query = "ttl=60&tag=kind:report&tag=url:http://x&sensitive=True&keepAfterTask=true"
    entry = ok(await api.put(f"{TASK}/state/a/blob?{query}", content=b"\xff<p>", headers={"content-type": "text/html"}))
    assert (entry["hasBlob"], entry["size"], entry["sha256"]) == (True, 4, hashlib.sha256(b"\xff<p>").hexdigest())
    assert (entry["ttl"], entry["sensitive"], entry["keepAfterTask"]) == (60, True, True)
    assert entry["tags"] == {"kind": "report", "url": "http://x"}
    assert ok(await api.get(f"{TASK}/state/a")) == entry
    for path in (f"{TASK}/state/a/blob", f"{STORE}/references/{entry['id']}/blob"):
        response = await api.get(path)
        assert (response.content, response.headers["content-type"]) == (b"\xff<p>", "text/html")
        assert response.headers["content-security-policy"] == "sandbox"
        assert (await api.get(path, headers={"if-none-match": response.headers["etag"]})).status_code == 304


@pytest.mark.parametrize("data", [b"", b"\n\xff\n"])
async def test_a_download_has_the_entry_and_then_the_bytes_or_a_url(app, api, data):
    entry = ok(await api.put(f"{TASK}/state/a/blob", params={"tag": "lines:a\nb"}, content=data))
    for path in (f"{TASK}/state/a/download", f"{STORE}/references/{entry['id']}/download?upTo={len(data)}"):
        line, _, rest = (await api.get(path)).content.partition(b"\n")
        assert (json.loads(line), rest) == ({"entry": entry, "url": None}, data)
    if data:
        found = ok(await api.get(f"{TASK}/state/a/download?upTo={len(data) - 1}"))
        assert (found["entry"], (await app.anonymous.get(found["url"])).content) == (entry, data)
    await api.save("value", 1)
    for name in ("value", "absent"):
        assert problem(await api.get(f"{STATE}/{name}/download")) == (404, "not_found")


async def test_an_empty_untyped_blob_is_a_blob(api):
    assert (await api.save_blob("a", b""))["contentType"] == "application/octet-stream"
    response = await api.get(BLOB)
    assert (response.status_code, response.content) == (200, b"")


async def test_ranges(api):
    await api.save_blob("a", b"0123456789")
    for asked, status, data, described in [
        ("bytes=2-4", 206, b"234", "bytes 2-4/10"),
        ("bytes=7-", 206, b"789", "bytes 7-9/10"),
        ("bytes=-2", 206, b"89", "bytes 8-9/10"),
        ("bytes=8-99", 206, b"89", "bytes 8-9/10"),
        ("bytes=-99", 206, b"0123456789", "bytes 0-9/10"),
        ("bytes=0-1,4-5", 200, b"0123456789", None),
        ("bytes=5-2", 200, b"0123456789", None),
    ]:
        response = await api.get(BLOB, headers={"range": asked})
        assert (response.status_code, response.content, response.headers.get("content-range")) == (
            status,
            data,
            described,
        )
    for asked in ("bytes=10-", "bytes=-0"):
        response = await api.get(BLOB, headers={"range": asked})
        assert (problem(response), response.headers["content-range"]) == ((416, "range_not_satisfiable"), "bytes */10")
    assert (await api.get(BLOB, headers={"range": "bytes=2-4", "if-range": '"old"'})).status_code == 200


REMOVALS = {
    "delete": lambda app: app.api.delete(f"{STATE}/a"),
    "bulk": lambda app: app.api.post(f"{STORE}/bulk/delete", json={"ids": ["a"]}),
    "transaction": lambda app: app.api.transact({"op": "delete", "id": "a"}),
    "prefix": lambda app: app.api.post(f"{STORE}/bulk/delete-prefix", json={"prefix": "a"}),
    "ttl": lambda app: app.sweep(after=60),
}


@pytest.mark.parametrize("removal", REMOVALS)
async def test_removing_a_blob_entry_leaves_no_blob_not_even_a_replaced_one(app, api, removal):
    await api.save_blob("a", b"old")
    await api.save_blob("a", b"new", ttl=60)
    await REMOVALS[removal](app)
    assert (await api.value("a"), await app.blob_names()) == (ABSENT, [])


@pytest.mark.parametrize("successor", ["value", "blob"])
async def test_a_replaced_blob_stays_for_its_readers_and_then_goes(app, api, successor):
    await api.save_blob("a", b"old")
    url = ok(await api.get(f"{STATE}/a/blob-url"))["url"]
    entry = await (api.save("a", 1) if successor == "value" else api.save_blob("a", b"new"))
    await app.sweep(after=899)
    assert (await app.anonymous.get(url)).content == b"old"
    await app.sweep(after=1)
    assert len(await app.blob_names()) == (successor == "blob")
    assert ok(await api.get(f"{STATE}/a"))["etag"] == entry["etag"]


async def test_a_busy_key_keeps_a_bounded_number_of_replaced_blobs(app, api, monkeypatch):
    monkeypatch.setattr(limits, "BLOBS_IN_GRACE", 3)
    for n in range(8):
        await api.save_blob("a", b"%d" % n)
    assert len(await app.blob_names()) == 4
    assert (await api.get(BLOB)).content == b"7"


@pytest.mark.parametrize("header", ["range", "x-ms-range"])
async def test_a_signed_url_refuses_a_bad_range_with_a_problem_document(app, api, header):
    if app.emulators:
        pytest.skip("Blob Storage answers for itself")
    await api.put(BLOB, content=b"0123")
    url = ok(await api.get(f"{STATE}/a/blob-url"))["url"]
    outside = await app.anonymous.get(url, headers={header: "bytes=4-"})
    assert (problem(outside), outside.headers["content-range"]) == ((416, "range_not_satisfiable"), "bytes */4")
    for malformed in ("bytes=x", "bytes", "bytes=3-1"):
        assert problem(await app.anonymous.get(url, headers={header: malformed})) == (400, "invalid_request")


async def test_a_download_url_reads_one_blob_and_nothing_else(app, api):
    await api.put(BLOB, content=b"0123", headers={"content-type": "text/csv; x=+&"})
    (name,) = await app.blob_names()
    await api.save_blob("b", b"secret")
    (other,) = set(await app.blob_names()) - {name}
    url = ok(await api.get(f"{STATE}/a/blob-url"))["url"]
    response = await app.anonymous.get(url, headers={"range": "bytes=1-2"})
    assert (response.status_code, response.content, response.headers["content-type"]) == (206, b"12", "text/csv; x=+&")
    assert (await app.anonymous.get(url.replace(name, other))).status_code == 403
    assert (await app.anonymous.get(url.replace("sp=r", "sp=rw"))).status_code == 403
    assert (await app.anonymous.put(url, content=b"x", headers={"x-ms-blob-type": "BlockBlob"})).status_code == 403


@pytest.mark.parametrize("content_type", ["text/plain\r\nx-evil: 1", "plain", "é/é", "a/" + "b" * 300])
async def test_a_content_type_cannot_become_a_header_of_its_own(api, content_type):
    assert problem(await api.post(f"{STATE}/a/uploads", json={"contentType": content_type})) == (400, "invalid_request")


@pytest.mark.parametrize(
    ("state_id", "expected"),
    [
        ("reports::Q1 Report.PDF", 'filename="Q1 Report.PDF"'),
        ("reports/2026/q1.csv", 'filename="q1.csv"'),
        ("a::..", 'filename="download"'),
        ('é"; x=%0A.txt', "filename=\"e__ x=_0A.txt\"; filename*=UTF-8''%C3%A9%22%3B%20x%3D%250A.txt"),
    ],
)
async def test_a_download_is_an_attachment_named_after_the_ids_last_segment(app, api, state_id, expected):
    await api.save_blob(in_path(state_id))
    path = f"{STATE}/{in_path(state_id.lower())}"
    url = ok(await api.get(f"{path}/blob-url"))["url"]
    for response in (await api.get(f"{path}/blob"), await app.anonymous.get(url)):
        assert response.headers["content-disposition"] == f"attachment; {expected}"
    assert (await app.anonymous.get(url.replace("attachment", "inline"))).status_code == 403


async def test_a_signed_get_that_races_a_delete_is_whole_or_a_404(tmp_path):
    app = App(tmp_path)
    await app.api.save_blob("a", b"whole")
    url, blobs = ok(await app.api.get(f"{STATE}/a/blob-url"))["url"], (await app.store()).blobs
    open_blob = blobs.open_blob

    async def open_and_delete(name):
        opened = await open_blob(name)
        await app.api.delete(f"{STATE}/a")
        return opened

    blobs.open_blob = open_and_delete
    assert (await app.anonymous.get(url)).content == b"whole"
    assert problem(await app.anonymous.get(url)) == (404, "not_found")
    await app.aclose()


async def test_a_part_of_a_file_is_not_saved_as_the_whole(api):
    refused = await api.put(f"{STATE}/a/blob", content=b"def", headers={"content-range": "bytes 3-5/6"})
    assert (problem(refused), await api.ids()) == ((400, "invalid_request"), [])
