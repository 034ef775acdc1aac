import shutil

import pytest

from state.adapters.embedded import sqlite_database
from state.adapters.embedded.reserve import Reserve
from taskstate.protocol.errors import Misconfigured, Unavailable
from tests.support.app import STATE, TASK, App, ok, problem
from tests.support.server import serve


def test_a_command_acts_on_the_folder_that_it_was_given_or_refuses(tmp_path):
    remove = ("rm", "--prefix", "order", "--yes", "--data")
    with serve(tmp_path) as live, live.client() as client:
        client.store().save("order::1", 1)
        shutil.copytree(live.data, tmp_path / "backup")
        copy = live.run(*remove, "backup")
        assert (copy.returncode, b"No server is running on backup" in copy.stderr) == (6, True)
        elsewhere = live.run(*remove, "backup", TASKSTATE_URL=live.url, TASKSTATE_TOKEN=live.token())
        assert (elsewhere.returncode, b"Leave one out" in elsewhere.stderr) == (2, True)
        assert client.store().value("order::1") == 1
        assert live.run(*remove, live.data, TASKSTATE_URL=live.url).returncode == 0
        assert client.store().find("order::1") is None


@pytest.mark.parametrize("lose", [lambda path: path.unlink(), lambda path: path.write_bytes(b"")])
async def test_a_folder_that_lost_its_database_does_not_start_empty(tmp_path, lose):
    app = App(tmp_path)
    await app.api.save_blob("file")
    await app.aclose()
    lose(tmp_path / "state.db")
    app = App(tmp_path)
    with pytest.raises(Misconfigured, match=r"state\.db is missing or empty.*blobs"):
        await app.instance.open()
    await app.aclose()


@pytest.mark.parametrize("name", ["state.db", "state.db-wal"])
async def test_a_database_that_is_deleted_while_serving_takes_no_more_writes(tmp_path, name):
    app = App(tmp_path)
    await app.api.save("before", 1)
    assert ok(await app.anonymous.get("/health")) == {"status": "ok"}
    (tmp_path / name).unlink()
    refused = await app.api.put(f"{STATE}/after", json={"value": 1})
    assert problem(refused) == (503, "misconfigured") and f"{name} was deleted" in refused.text
    app.clock.advance(2)
    assert problem(await app.anonymous.get("/health")) == (503, "misconfigured")
    assert await app.api.ids() == ["before"]
    await app.aclose()


async def test_health_fails_when_blobs_cannot_be_written_and_leaves_none(app, monkeypatch):
    assert ok(await app.anonymous.get("/health")) == {"status": "ok"}
    assert await app.blob_names() == []

    async def refuse(*_):
        raise Unavailable("The account is read-only.")

    monkeypatch.setattr((await app.store()).blobs, "put", refuse)
    app.clock.advance(60)
    assert problem(await app.anonymous.get("/health")) == (503, "unavailable")


async def test_a_full_disk_refuses_new_data_but_can_be_freed(tmp_path, monkeypatch):
    app = App(tmp_path)
    api = app.api
    await api.save("value", "x" * 50_000)
    await api.save_blob("file")
    await api.save_blob("expires", ttl=1)
    await api.save_blob("part", scope=TASK)
    monkeypatch.setattr(Reserve, "free", lambda _: 0)
    monkeypatch.setattr(sqlite_database, "_PLENTY_BYTES", float("inf"))
    assert problem(await api.put(f"{STATE}/new", json={"value": 1})) == (507, "storage_full")
    assert problem(await api.put(f"{STATE}/new/blob", content=b"x")) == (507, "storage_full")
    assert ok(await app.anonymous.get("/health")) == {"status": "degraded", "problems": ["storage_full"]}
    ok(await api.delete(f"{STATE}/file", headers={"idempotency-key": "once"}))
    ok(await api.delete(f"{STATE}/value"))
    ok(await api.report("succeeded", 0))
    await app.sweep(after=2)
    assert (await api.ids(kind="all"), await app.blob_names()) == ([], [])
    await app.aclose()


async def test_a_half_spent_reserve_refuses_a_new_task_but_not_an_unseen_one(tmp_path, monkeypatch):
    app = App(tmp_path)
    ok(await app.another().api.report("running"))
    await app.api.ids()
    monkeypatch.setattr(Reserve, "free", lambda _: 0)
    monkeypatch.setattr(sqlite_database, "_PLENTY_BYTES", float("inf"))
    monkeypatch.setattr(sqlite_database.Database, "reserve_half_spent", True)
    assert problem(await app.api.report("running", task="new")) == (507, "storage_full")
    assert ok(await app.api.report("succeeded"))["status"] == "succeeded"
    await app.aclose()


def test_the_reserve_is_spent_in_portions_and_filled_again(tmp_path):
    reserve = Reserve.for_server(tmp_path, 3 * 2**20)
    assert (tmp_path / "reserve").stat().st_blocks * 512 >= 3 * 2**20
    assert [reserve.spend() for _ in range(4)] == [True, True, True, False]
    reserve.refill(leaving=2**62)
    assert reserve.missing() == 3 * 2**20
    reserve.refill(leaving=0)
    assert reserve.missing() == 0
