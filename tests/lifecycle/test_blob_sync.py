"""Blobs that are changed behind the app's back, and `check`."""

import hashlib
import os
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from state.model.blobs.names import new_blob_id
from state.ports import BlobChanged, Write
from taskstate.protocol import limits
from taskstate.protocol.keys import stored_key
from tests.support.app import LARGE, STATE, STORE, App, ok, problem

MISSING = (410, "blob_missing")
DAMAGED = (409, "blob_damaged")
WEEK = 7 * 86400


@pytest.fixture
async def blobs(app):
    return (await app.store()).blobs


@pytest.fixture
async def embedded(tmp_path):
    app = App(tmp_path)
    yield app
    await app.aclose()


def blob_files(app):
    return [path for path in (app.data / "blobs").rglob("*") if path.is_file()]


def rewrite_silently(file, data):
    status = file.stat()
    file.write_bytes(data)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


async def touch(app, blobs, data):
    await blobs.put(*await app.blob_names(), data, "application/octet-stream", {})
    for file in blob_files(app):  # the file system's clock may not have moved
        os.utime(file, ns=(0, file.stat().st_mtime_ns + 1000))


async def reads(api):
    paths = [f"{STATE}/a/{route}" for route in ("blob", "blob-url", "download", "download?upTo=0")]
    responses = [await api.get(path) for path in paths] + [await api.get(paths[0], headers={"range": "bytes=0-0"})]
    return {"served" if response.is_success else problem(response) for response in responses}


@pytest.mark.parametrize("other", [b"someone else's", b"OURS"])
@pytest.mark.parametrize("noticed_by", ["event", "read", "check"])
async def test_a_changed_blob_is_followed_and_refused_until_it_is_restored(app, api, blobs, noticed_by, other):
    before = await api.save_blob("a", b"ours")
    (name,) = await app.blob_names()
    await blobs.put(name, other, "text/csv", {})
    if noticed_by == "event":
        await app.blob_event(name)
    elif noticed_by == "check":
        assert (await app.check(repair=True)).damaged == ["state::a"]
    else:
        assert await reads(api) == {DAMAGED}
    entry = ok(await api.get(f"{STATE}/a"))
    assert (entry["size"], entry["writtenSize"], entry["sha256"]) == (len(other), 4, before["sha256"])
    assert entry["blobDamaged"] and entry["etag"] != before["etag"]
    assert entry["contentType"] == ("text/csv" if app.emulators else "application/octet-stream")
    assert await reads(api) == {DAMAGED} and not (await app.check()).sound
    await blobs.put(name, b"ours", "text/csv", {})
    assert await reads(api) == {"served"} and (await app.check()).sound


async def test_a_change_can_be_accepted(app, api, blobs):
    before = await api.save_blob("a", b"ours", ttl=60, tag="k:v")
    assert ok(await api.post(f"{STATE}/a/blob/accept")) == before
    await blobs.put(*await app.blob_names(), b"theirs", "application/octet-stream", {})
    assert (await api.post(f"{STATE}/a/blob/accept", headers={"if-match": before["etag"]})).status_code == 412
    entry = ok(await api.post(f"{STATE}/a/blob/accept"))
    assert entry == before | {"etag": entry["etag"], "size": 6, "sha256": hashlib.sha256(b"theirs").hexdigest()}
    assert (await api.get(f"{STATE}/a/blob")).content == b"theirs" and (await app.check(hashes=True)).sound


@pytest.mark.parametrize("noticed_by", ["download", "verify", "check --hashes"])
async def test_damage_that_keeps_the_etag_is_found_by_the_hash(embedded, noticed_by):
    app, api = embedded, embedded.api
    await api.save_blob("a", b"ours")
    (file,) = blob_files(app)
    rewrite_silently(file, b"0urs")
    assert (await app.check()).sound
    if noticed_by == "download":
        assert problem(await api.get(f"{STATE}/a/blob")) == DAMAGED
    elif noticed_by == "verify":
        assert ok(await api.post(f"{STATE}/a/blob/verify"))["blobDamaged"]
    else:
        assert (await app.check(hashes=True)).damaged == ["state::a"]
    assert await reads(api) == {DAMAGED} and not (await app.check()).sound
    rewrite_silently(file, b"ours")
    assert (await app.check()).sound and await reads(api) == {"served"}


async def test_a_large_value_is_verified_too(embedded):
    await embedded.api.save("a", LARGE)
    (file,) = blob_files(embedded)
    rewrite_silently(file, file.read_bytes().upper())
    assert problem(await embedded.api.get(f"{STATE}/a")) == MISSING
    assert (await embedded.check()).damaged == ["state::a"]


@pytest.mark.parametrize("kind", ["hashed", "too large to hash", "with no hash"])
async def test_the_same_bytes_under_another_etag_are_the_same_entry(app, api, blobs, monkeypatch, kind):
    if kind != "hashed":
        monkeypatch.setattr(limits, "HASHED_BYTES", 3)
    ticket = await api.begin("a")
    await app.send(ticket, b"ours")
    fields = {} if kind == "with no hash" else {"sha256": hashlib.sha256(b"ours").hexdigest()}
    before = ok(await api.complete("a", ticket, **fields))
    await touch(app, blobs, b"ours")
    findings = await app.check()
    assert (findings.sound, findings.changed) == (True, ["state::a"])
    assert await reads(api) == {"served"} and ok(await api.get(f"{STATE}/a")) == before
    await touch(app, blobs, b"cut")
    assert await reads(api) == {DAMAGED}


async def test_check_hashes_a_blob_that_was_too_large_to_hash_when_its_etag_changed(app, api, blobs, monkeypatch):
    monkeypatch.setattr(limits, "HASHED_BYTES", 3)
    await api.save_blob("a", b"ours")
    await touch(app, blobs, b"OURS")
    await app.blob_event(*await app.blob_names())
    assert (await app.check()).damaged == ["state::a"] and await reads(api) == {DAMAGED}


async def test_a_folder_of_format_1_is_unchanged_by_a_plain_copy(tmp_path):
    sample = Path(__file__).parents[1] / "formats" / "1" / "embedded"
    shutil.copytree(sample, tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    app = App(tmp_path)
    store = await app.store()

    async def entries():
        rows = [found for found in await store.records.table.scan("", limit=100) if found.row.listed]
        records = [store.records.record(found) for found in rows if found.row.key != "store"]
        return [(r.entry.etag, r.entry.size, r.blob.sha256, r.blob.damaged) for r in records if r.blob]

    before, findings = await entries(), await app.check(repair=True)
    assert findings.sound and findings.repaired == len(before) > 0 and await entries() == before
    await app.aclose()


async def test_a_deleted_blob_is_a_410_until_it_is_back(app, api, blobs):
    before = await api.save_blob("a", b"ours")
    (name,) = await app.blob_names()
    await blobs.delete([name])
    assert (await app.check()).missing == (await app.check(repair=True)).missing == ["state::a"]
    await app.blob_event(name)
    assert ok(await api.get(f"{STATE}/a")) == before | {"blobMissing": True}
    assert problem(await api.get(f"{STATE}/a/blob")) == problem(await api.get(f"{STATE}/a/blob-url")) == MISSING
    await blobs.put(name, b"ours", "application/octet-stream", {})
    assert (await api.get(f"{STATE}/a/blob")).content == b"ours"
    assert ok(await api.get(f"{STATE}/a")) == before


async def test_a_large_value_with_other_bytes_is_lost_and_spoils_no_other_entry(app, api, blobs):
    await api.save("a", LARGE)
    await api.save("b", 1)
    await blobs.put(*await app.blob_names(), b"not even JSON", "application/json", {})
    assert problem(await api.get(f"{STATE}/a")) == problem(await api.patch(f"{STATE}/a", json={"merge": {}})) == MISSING
    items = ok(await api.get(STATE, params={"values": "true"}))["items"]
    assert [(item.get("blobMissing"), item.get("value")) for item in items] == [(True, None), (None, 1)]
    results = ok(await api.post(f"{STORE}/bulk/get", json={"ids": ["a", "b"]}))["results"]
    assert [result["status"] for result in results] == [410, 200]
    await api.save("a", "anew")
    assert (await app.check()).sound and await app.blob_names() == []


async def test_late_and_repeated_events_change_nothing(app, api):
    await api.save_blob("a", b"first")
    entry = await api.save_blob("a", b"second")
    ticket = await api.begin("b")
    await app.send(ticket, b"pending")
    names = await app.blob_names()
    for name in names * 2:
        await app.blob_event(name)
    assert await app.blob_names() == names
    await app.sweep(after=900)
    for name in names:
        await app.blob_event(name)
    assert ok(await api.get(f"{STATE}/a")) == entry
    assert ok(await api.complete("b", ticket))["size"] == 7


@pytest.mark.parametrize("noticed_by", ["event", "check"])
async def test_a_blob_that_no_record_names_is_deleted_after_a_week_but_a_strangers_never(app, api, blobs, noticed_by):
    entry = await api.save("a", 1)
    store = await app.store()
    strays = sorted(store.blob_name(key, new_blob_id()) for key in ("state::a", "state::none"))
    strangers = ["0" * 16 + strays[0][16:], "notes.txt"]
    for name in strays + strangers:
        await blobs.put(name, b"x", "text/plain", {})
    findings = await app.check()
    assert (sorted(findings.unaccounted), findings.foreign, findings.sound) == (strays, 2, False)
    if noticed_by == "check":
        assert (await app.check(repair=True)).sound
    else:
        for name in strays + strangers:
            await app.blob_event(name)
    await app.sweep(after=WEEK - 1)
    assert sorted(held.name for held in (await app.check(repair=True)).held) == strays
    assert await app.blob_names() == sorted(strays + strangers)
    await app.sweep(after=1)
    assert await app.blob_names() == strangers
    assert ok(await api.get(f"{STATE}/a")) == entry | {"value": 1}
    assert await app.row_keys() == ["state::a"]


async def test_repair_deletes_nothing_that_a_record_names_or_that_it_cannot_read(app, api, blobs):
    store = await app.store()
    await api.save_blob("a")
    await api.save_blob("unreadable")
    table = store.records.table
    rows = {found.row.key: found for found in await table.scan("state::", limit=2)}
    # As another version might have stored it: this one would fold the key, or refuse it.
    odd, found = "state::A:::\U00031350", rows["state::a"]
    partition = store.partition(stored_key(odd))
    blob_id = store.records.record(found).blob.id
    await blobs.put(store.blob_name(odd, blob_id), b"bytes", "application/octet-stream", {})
    await table.commit(partition, [Write(odd, replace(found.row, key=odd, partition=partition), None)])
    found = rows["state::unreadable"]
    garbled = replace(found.row, body=b'{"fromTheFuture":1}')
    await table.commit(garbled.partition, [Write(garbled.key, garbled, found.revision)])
    await blobs.put(f"{store.id}/notes (copy).txt", b"x", "text/plain", {})
    ok(await api.put(f"{STORE}/locks/a", json={"holder": "h"}))

    names, findings = await app.blob_names(), await app.check(repair=True)
    assert (findings.records, findings.unreadable, findings.sound) == (2, ["state::unreadable"], False)
    assert (findings.unrecognized, findings.held, findings.missing) == ([f"{store.id}/notes (copy).txt"], [], [])
    await app.sweep(after=2 * WEEK)
    assert await app.blob_names() == names


async def test_check_takes_no_write_in_progress_for_a_fault(app, api, blobs):
    await api.save_blob("deleted")
    listing = blobs.list

    async def list_after_writes():
        await api.delete(f"{STATE}/deleted")
        await api.save_blob("created")
        async for info in listing():
            yield info

    blobs.list = list_after_writes
    findings = await app.check(repair=True)
    assert (findings.sound, findings.repaired) == (True, 0)
    assert (await api.get(f"{STATE}/created/blob")).status_code == 200


async def test_a_reader_whose_large_value_is_replaced_under_it_gets_the_new_one(app, api, blobs):
    await api.save("a", LARGE)
    get = blobs.get

    async def get_after_a_write(*arguments):
        blobs.get = get
        await api.save("a", LARGE + "new")
        return await get(*arguments)

    blobs.get = get_after_a_write
    assert await api.value("a") == LARGE + "new"


async def test_a_check_ends_although_a_blob_changes_whenever_it_is_read(app, api, blobs, monkeypatch):
    async def changed(*_):
        raise BlobChanged

    await api.save_blob("a")
    monkeypatch.setattr(blobs, "get", changed)
    findings = await app.check(hashes=True)
    assert (findings.damaged, findings.sound) == (["state::a"], False)
