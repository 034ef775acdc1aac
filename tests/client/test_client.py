import asyncio
import dataclasses
import inspect
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel

import taskstate as package
from taskstate import (
    AsyncStateClient,
    CrossPartition,
    Forbidden,
    IdempotencyKeyReused,
    InvalidKey,
    InvalidRequest,
    NotFound,
    PreconditionFailed,
    Reference,
    StateClient,
    StoreNotFound,
    TaskClosed,
    Unauthorized,
)
from taskstate.protocol.errors import BY_CODE
from tests.support.processes import ROOT, eventually


class Progress(BaseModel):
    page: int
    at: datetime | None = None
    source: Reference | None = None


def test_the_story_from_the_environment(server, token, tmp_path, monkeypatch):
    monkeypatch.setenv("TASKSTATE_URL", f"{server.url}/")
    monkeypatch.setenv("TASKSTATE_TOKEN", f"{token}\r\n")
    (tmp_path / "report.csv").write_text("a,b")
    with StateClient() as client:
        job = client.store().task("export-7")
        saved = job.save("progress", {"page": 3}, ttl=3600, tags={"k": "v"})
        updated = job.update("progress", lambda p: {"page": p["page"] + 1})
        assert (updated.value, updated.expires_at, updated.tags) == ({"page": 4}, saved.expires_at, {"k": "v"})
        report = job.upload("report", tmp_path / "report.csv", keep_after_task=True)
        client.complete_task("export-7", "succeeded", cleanup_after=0)
        eventually(lambda: client.get_task("export-7").cleanup.status == "done", "the cleanup")
        client.download(json.dumps(report.reference), tmp_path / "copy")
        assert [(entry.state_id, entry.content_type) for entry in job.list()] == [("report", "text/csv")]
        assert (tmp_path / "copy").read_text() == "a,b"
        with pytest.raises(TaskClosed):
            job.save("late", 1)


def test_values_and_models_come_back_as_they_went(client, store):
    value = [None, "", 636341866924868914 * 10**9, Decimal("0.10000000000000000001"), 0.1, 1e22, {"é": "😀"}]
    entry = store.save("é+a@b", value)
    assert store.value("É+A@B") == client.get(entry.reference).value == value
    progress = Progress(page=1, at=datetime.now(UTC), source=entry.reference)
    store.save("model", progress)
    assert store.get("model").parse(Progress) == store.value("model", model=Progress) == progress
    store.save("nested", {"all": [progress], "plain": dataclasses.make_dataclass("Point", ["x"])(1)})
    assert store.value("nested")["plain"] == {"x": 1}
    store.save("none", None)
    assert (store.value("none", "default"), store.value("absent", "default"), store.find("absent")) == (
        None,
        "default",
        None,
    )


@pytest.mark.parametrize("value", [float("nan"), {"a": [float("inf")]}, object(), "\ud800"])
def test_what_json_cannot_hold_is_refused_not_changed(store, value):
    with pytest.raises(InvalidRequest):
        store.save("a", value)
    assert store.find("a") is None


def test_each_error_has_its_class(server, client, store):
    assert all(getattr(package, kind.__name__) is kind for kind in BY_CODE.values())
    store.save("a", 1)
    cases = [
        (NotFound, lambda: store.get("b")),
        (StoreNotFound, lambda: client.store("nope").find("a")),
        (InvalidKey, lambda: store.get("a:::b")),
        (InvalidKey, lambda: store.task("a::b")),
        (InvalidRequest, lambda: store.save("a", 2, etag="")),
        (InvalidRequest, lambda: store.delete("a", etag="")),
        (InvalidRequest, lambda: store.delete_many("abc")),
        (InvalidRequest, lambda: store.update("a", lambda value: None)),
        (PreconditionFailed, lambda: store.save("a", 2, create_only=True)),
        (PreconditionFailed, lambda: store.save_many({"a": 2, "b": 2}, etags={"a": "old"})),
        (CrossPartition, lambda: store.transaction().delete("a").delete("b").commit()),
        (Forbidden, lambda: client.store(isolation_key="other").get("a")),
        (Unauthorized, lambda: StateClient(server.url, "nonsense").stores()),
    ]
    for kind, call in cases:
        with pytest.raises(kind):
            call()
    assert store.value("a") == 1


def test_updates_from_many_threads_all_apply(store):
    def turn_page(progress):
        progress.page += 1
        return progress

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda _: store.update("p", turn_page, default=Progress(page=0), model=Progress), range(24)))
    assert store.value("p")["page"] == 24
    assert (store.increment("n"), store.increment("n", Decimal("0.5"))) == (1, 1.5)


def test_64_threads_that_update_one_key_all_succeed(store):
    with ThreadPoolExecutor(64) as threads:
        counts = threads.map(lambda _: store.update("n", lambda n: n + 1, default=0).value, range(64))
    assert sorted(counts) == list(range(1, 65))


def test_update_takes_options_and_gives_up_at_its_timeout(store):
    job = store.task("t")
    made = job.update("n", lambda n: n + 1, default=0, ttl=60, tags={"k": "v"}, keep_after_task=True)
    changed = job.update("n", lambda n: n + 1, ttl=timedelta(hours=1))
    assert (made.ttl, changed.ttl, changed.tags, changed.keep_after_task) == (60, 3600, {"k": "v"}, True)
    with pytest.raises(PreconditionFailed, match="came first"):
        job.update("n", lambda n: job.increment("n"), timeout=0)
    assert job.update("n", lambda n: [job.delete("n"), n], default=0).value == [False, 0]


def test_update_refuses_a_key_that_it_would_never_find_again(store):
    with pytest.raises(InvalidRequest, match="would come back as text"):
        store.update("c", lambda c: {**c, 7: c.get(7, 0) + 1}, default={})
    for _ in range(3):
        store.update("c", lambda c: {**c, 7: c.get(7, 0) + 1}, default={}, model=dict[int, int])
    assert store.value("c") == {"7": 3}


def test_a_sum_of_floats_works_as_a_float_and_is_saved_again_exactly(store):
    store.increment("n", 1000.1)
    total = store.increment("n", 1 / 3)
    assert total * 1.5 == pytest.approx(1500.65)
    assert bytes(store.save("copy", [store.value("n")]).json) == b"[1000.4333333333333333]"


def test_what_a_write_returns_has_its_value(store):
    job = store.task("t")
    assert job.save("a", {"n": 1}).value == {"n": 1}
    assert [result.entry.value for result in job.save_many({"b": 2, "c": None})] == [2, None]
    results = job.transaction().get("a").save("a", 5).patch("a", max=7).get("a").get("absent").commit()
    assert [result.entry and result.entry.value for result in results] == [{"n": 1}, 5, 7, 7, None]


def test_min_max_a_ttl_on_creation_and_etags_in_a_bulk_delete(store):
    assert [store.patch("low", min=n).value for n in (5, 7, 3)] == [5, 5, 3]
    store.increment("rate", ttl_on_create=60)
    first = store.get("rate")
    assert store.increment("rate", ttl_on_create=600) == 2
    assert (first.ttl, store.get("rate").expires_at) == (60, first.expires_at)
    etags = {"rate": first.etag, "low": store.get("low").etag}
    assert [result.status for result in store.delete_many(etags, etags=etags, raise_on_error=False)] == [412, 204]


def test_flags_stay_until_a_write_sets_them_to_false(store):
    job = store.task("t")
    writes = [
        lambda **flags: job.save("a", 1, **flags),
        lambda **flags: job.save_many({"a": 1}, **flags)[0].entry,
        lambda **flags: job.transaction().save("a", 1, **flags).commit()[0].entry,
    ]
    for write in writes:
        for flag, expected in [(True, True), (None, True), (False, False)]:
            entry = write(sensitive=flag, keep_after_task=flag)
            assert (entry.sensitive, entry.keep_after_task) == (expected, expected)


def test_a_call_repeated_with_the_callers_key_changes_nothing(store):
    job = store.task("t")
    for _ in range(2):
        assert job.increment("n", idempotency_key="commande n° 7") == 1
        assert job.transaction(idempotency_key=7).patch("n", increment=10).commit()[0].entry.value == 11
        job.save("a", 1, create_only=True, idempotency_key="save")
        assert job.delete("a", idempotency_key="delete") is True
    assert (job.value("n"), job.find("a")) == (11, None)
    with pytest.raises(IdempotencyKeyReused):
        job.increment("n", 2, idempotency_key="commande n° 7")


def test_a_transaction_commits_at_the_end_of_its_block_unless_that_raises(store):
    job = store.task("t")
    with job.transaction() as transaction:
        transaction.save("a", 1).patch("n", increment=2).check("b", exists=False).delete("c")
    assert [result.status for result in transaction.results] == [201, 200, 200, 204]
    with pytest.raises(KeyError), job.transaction() as transaction:
        transaction.delete("a")
        raise KeyError
    with pytest.raises(PreconditionFailed) as raised:
        job.transaction().delete("a").check("n", etag="old").commit()
    assert (raised.value.operation_index, job.value("a")) == (1, 1)


def test_bulk_calls_and_listings_take_any_length(store):
    job, values = store.task("t"), {f"k::{n:04}": n for n in range(1100)}
    for _ in range(2):
        saved = job.save_many(values, tags={"k": "v"}, idempotency_key="load")
        assert [result.status for result in saved] == [201] * 1100
    assert [result.entry and result.entry.value for result in job.get_many([*values, "absent"])] == [*range(1100), None]
    since = datetime.now() - timedelta(hours=1)  # noqa: DTZ005 - a naive time is local
    assert {
        entry.state_id: entry.value for entry in job.list("k::", tags={"k": "v"}, values=True, modified_after=since)
    } == values
    assert [result.deleted for result in job.delete_many(["k::0000", "absent"])] == [True, False]
    assert (job.count_prefix("k").deleted, job.delete_prefix("k"), list(job.list())) == (1099, 1099, [])


def test_bulk_calls_take_more_than_one_body_holds(store):
    values = {name: name * 12_000_000 for name in "abc"}
    store.save_many(values)
    assert [result.entry.value for result in store.get_many(values)] == list(values.values())


def test_running_marks_the_task_failed_or_succeeded(client, store):
    with pytest.raises(KeyError), store.task("t").running(cleanup_after=timedelta(hours=1)) as job:
        assert client.get_task("t").status == "running"
        job.save("checkpoint", 1)
        raise KeyError
    assert [task.task_id for task in client.tasks(status="failed")] == ["t"]
    with store.task("t").running() as job:
        assert job.value("checkpoint") == 1
    task = client.get_task("t")
    assert (task.status, task.cleanup.deadline - task.completed_at) == ("succeeded", timedelta(hours=1))
    assert client.reopen_task("t").status == "running"
    assert [(row.task_id, row.never_expiring.entries) for row in store.usage()] == [("t", 2)]
    assert [entry.state_id for entry in store.task("t").list()] == ["checkpoint", "taskstate::error::1"]


def test_tokens_stores_and_health(server, client):
    minted = client.create_token(task_id="t", scopes=["state:read"])
    with StateClient(server.url, minted.token) as worker:
        assert [store.name for store in worker.stores()] == ["DefaultStateStore"]
        assert client.revoke_token(minted.token) == minted.id
        with pytest.raises(Unauthorized):
            worker.stores()
    assert client.health().status == "ok"
    assert len(client.version().code) == 16


async def test_the_async_client_does_the_same(server, token):
    async with AsyncStateClient(server.url, token) as client:
        async with client.store().task("t").running() as job:
            await asyncio.gather(*(job.update("n", lambda n: n + 1, default=0) for _ in range(5)))
            await job.update("n", lambda n: asyncio.sleep(0, n + 4))
            async with job.transaction() as transaction:
                transaction.patch("n", increment=6)
            await job.upload("file", b"x" * 20_000_000)
        assert [entry.state_id async for entry in job.list()] == ["file", "n"]
        assert (await job.value("n"), await job.download_bytes("file")) == (15, b"x" * 20_000_000)
        assert (await client.get_task("t")).status == "succeeded"


async def test_the_blocking_client_works_inside_an_event_loop(store):
    store.save("a", 1)
    assert [entry.state_id for entry in store.list()] == ["a"]


@pytest.mark.parametrize("name", ["StateClient", "Store", "Task", "Transaction"])
def test_both_clients_have_the_same_methods(name):
    def methods(kind):
        return {
            name: list(inspect.signature(getattr(member, "fget", member)).parameters)
            for name, member in inspect.getmembers(kind)
            if name[0] != "_"
        }

    # This one turns the blocking client into the other, which needs no such method.
    only_blocking = {"as_coroutines": ["self"]} if name == "StateClient" else {}
    assert methods(getattr(package, name)) == methods(getattr(package, f"Async{name}")) | only_blocking


def test_importing_the_client_loads_no_server_and_no_http_library():
    code = "import sys; from taskstate import *; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True
    ).stdout.split()
    heavy = {"state", "azure", "starlette", "sqlite3", "jwt", "aiohttp", "urllib3", "httpx", "pydantic"}
    assert "taskstate.client" in loaded and not heavy & set(loaded)


def test_the_protocol_loads_without_the_client():
    code = "import sys, taskstate.protocol.views; assert 'taskstate.client' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
    assert set(package.client.__all__) < set(package.__all__)
