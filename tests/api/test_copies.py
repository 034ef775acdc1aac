import pytest

from state.model import times
from state.service.blobs import copies
from taskstate.protocol import limits
from tests.support.app import ABSENT, LARGE, STATE, STORE, TASK, ok, problem

FILE = b"0123456789"


@pytest.fixture(params=["in memory", "by blocks"])
def either_way(request, monkeypatch):
    if request.param == "by blocks":
        by_blocks(monkeypatch)


def by_blocks(monkeypatch):
    monkeypatch.setattr(limits, "COPY_IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(copies, "BLOCK_BYTES", 4)


@pytest.fixture
async def slow(app, monkeypatch):
    """Each request has time for one block."""
    by_blocks(monkeypatch)
    monkeypatch.setattr(copies, "_BLOCKS_AT_ONCE", 1)
    kind = type((await app.store()).blobs)
    copy_block = kind.copy_block

    async def copy_slowly(*arguments):
        await copy_block(*arguments)
        app.clock.advance(times.COPY_STEP / times.SECOND + 1)

    monkeypatch.setattr(kind, "copy_block", copy_slowly)


async def copy(api, source, target="b", scope=STORE, **fields):
    return await api.post(f"{scope}/state/{target}/copy", json={"source": source, **fields})


@pytest.mark.parametrize("value", [None, LARGE])
async def test_a_value_is_copied_with_its_tags_and_sensitive(api, value):
    await api.save("a", value, sensitive=True, tags={"k": "v"}, ttl=60)
    entry = ok(await copy(api, "a"))
    assert (await api.value("b"), entry["sensitive"], entry["tags"], entry["ttl"]) == (value, True, {"k": "v"}, -1)
    entry = ok(await copy(api, "a", sensitive=False, tags={}, ttl=5))
    assert (entry["sensitive"], entry["tags"], entry["ttl"]) == (False, {}, 5)


async def test_a_file_copied_out_of_a_task_has_a_blob_of_its_own(app, api, either_way):
    before = ok(await api.put(f"{TASK}/state/a/blob", content=FILE, headers={"content-type": "text/csv"}))
    await api.save("b", 1, sensitive=True)
    for source in ({"taskId": "job", "stateId": "a"}, before["stateReference"]):
        entry = ok(await copy(api, source))
        assert (entry["sha256"], entry["contentType"], entry["sensitive"]) == (before["sha256"], "text/csv", True)
    await api.report("succeeded", 0)
    await app.sweep(after=900)
    assert ((await api.get(f"{STATE}/b/blob")).content, await app.blob_keys()) == (FILE, ["state::b"])


async def test_a_copy_needs_the_right_to_read_its_source(make_app, either_way):
    app = make_app("stateStores: {Vault: {scopes: [tester]}}")
    await app.api.save_blob("secret", FILE, sensitive=True)
    await app.api.save_blob("a", FILE, "/stores/Vault")
    in_vault = {"stateStoreName": "Vault", "stateId": "a"}
    for caller, source, scope in [
        (app.caller("state:read", "state:write"), "secret", STORE),
        (app.caller(task="job"), {"stateId": "secret"}, TASK),
        (app.caller(isolation="acme"), {"id": "state::secret"}, STORE),
        (app.caller(name="stranger"), in_vault, STORE),
    ]:
        assert problem(await copy(caller, source, scope=scope)) == (403, "forbidden")
    assert (await copy(app.api, in_vault)).status_code == 201
    assert (await app.api.get(f"{STATE}/b/blob")).content == FILE


async def test_a_refused_copy_leaves_nothing(app, api, either_way):
    await api.save_blob("a", FILE)
    await api.save("b", 1)
    for fields in ({"sourceEtag": "old"}, {"etag": "old"}, {"concurrency": "firstWrite"}):
        assert problem(await copy(api, "a", **fields)) == (412, "precondition_failed")
    assert problem(await copy(api, "B")) == (400, "invalid_key")
    assert problem(await copy(api, "absent")) == (404, "not_found")
    assert problem(await copy(api, {"taskId": "job"})) == (400, "invalid_request")
    await (await app.store()).blobs.put(*await app.blob_names(), b"cut", "application/octet-stream", {})
    assert problem(await copy(api, "a")) == (409, "blob_damaged")
    assert (await api.value("b"), await app.blob_keys()) == (1, ["state::a"])


async def test_a_long_copy_goes_on_at_any_instance_and_stays_on_one_version(app, api, slow):
    await api.save_blob("a", FILE)
    step = ok(await copy(api, "a"))
    await api.save_blob("a", b"replaced meanwhile")
    other = app.another().api
    assert ok(await copy(other, "a", uploadId=step["uploadId"])) == step | {"copied": 8}
    assert (step["copied"], step["size"], await api.value("b")) == (4, 10, ABSENT)
    assert problem(await api.complete("b", step)) == (404, "not_found")
    assert ok(await copy(api, "a", uploadId=step["uploadId"])) == ok(await copy(api, "a", uploadId=step["uploadId"]))
    assert (await api.get(f"{STATE}/b/blob")).content == FILE


@pytest.mark.parametrize("ending", ["the source is deleted", "aborted", "abandoned"])
async def test_an_unfinished_copy_leaves_nothing(app, api, slow, ending):
    await api.save_blob("a", FILE)
    upload_id = ok(await copy(api, "a"))["uploadId"]
    await api.delete(f"{STATE}/a")
    if ending == "aborted":
        ok(await api.delete(f"{STATE}/b/uploads/{upload_id}"))
    elif ending == "abandoned":
        await app.sweep(after=600)
    assert (await copy(api, "a", uploadId=upload_id)).status_code == (412 if "source" in ending else 404)
    await app.sweep(after=1200)
    assert await app.blob_names() == await app.row_keys() == list(app.data.glob("staging/*")) == []


async def test_a_repeated_copy_with_one_idempotency_key_is_saved_once(app, api, either_way):
    await api.save_blob("a", FILE)
    keyed = app.caller(headers={"idempotency-key": "k"})
    assert ok(await copy(keyed, "a", concurrency="firstWrite")) == ok(await copy(keyed, "a", concurrency="firstWrite"))
    assert await app.blob_keys() == ["state::a", "state::b"]


async def test_a_repeated_copy_needs_no_source(app, api, either_way):
    etag = (await api.save_blob("a", FILE, tag="k:v"))["etag"]
    keyed = app.caller(headers={"idempotency-key": "k"})
    first = ok(await copy(keyed, "a", sourceEtag=etag))
    await api.save("a", "changed")
    assert ok(await copy(keyed, "a", sourceEtag=etag)) == first
    ok(await api.delete(f"{STATE}/a"))
    assert ok(await copy(keyed, "a", sourceEtag=etag)) == first
    assert problem(await copy(app.caller(headers={"idempotency-key": "new"}), "a")) == (404, "not_found")
