import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from taskstate import AsyncStateClient, StateClient
from taskstate.client.entries import waiting
from taskstate.client.http import session
from taskstate.protocol import limits
from taskstate.protocol.errors import OutcomeUnknown, StoreNotFound
from tests.support.server import serve

LONG = 120


@pytest.fixture
def client(server, token):
    with StateClient(server.url, token) as client:
        yield client


def test_a_watch_gives_each_latest_state(client):
    store = client.store()
    states = store.watch("k", timeout=LONG)
    assert next(states) is None
    store.save("k", 1)
    store.save("k", 2)
    assert next(states).value == 2
    store.patch("k", ttl=1)
    assert None in (next(states) for _ in range(2))


def test_a_prefix_is_watched_on_all_its_pages(client, monkeypatch):
    monkeypatch.setattr(limits, "PAGE_ENTRIES", 2)
    job = client.store().task("job")
    job.save_many({f"part::{n}": n for n in range(5)} | {"other": 0})
    listings = job.watch_prefix("part::", values=True, timeout=LONG)
    assert [entry.value for entry in next(listings)] == [0, 1, 2, 3, 4]
    job.delete("part::0")
    assert [entry.value for entry in next(listings)] == [1, 2, 3, 4]
    client.complete_task("job", cleanup_after=0)
    assert [] in listings


def test_an_orchestrator_waits_for_its_workers(client):
    job = client.store().task("job")
    with ThreadPoolExecutor() as threads:
        parts = threads.submit(job.wait_for_count, "part::", 3, timeout=LONG)
        total = threads.submit(job.wait_for, "n", until=lambda entry: entry.value == 3, timeout=LONG)
        ended = threads.submit(client.wait_task, "job", timeout=LONG)
        for n in range(3):
            assert not (parts.done() or total.done() or ended.done())
            job.save(f"part::{n}", n)
            job.increment("n")
        assert (len(parts.result()), total.result().value) == (3, 3)
        client.complete_task("job", "failed")
        assert ended.result().status == "failed"


async def test_a_timeout_raises_and_names_what_was_awaited(server, token):
    async with AsyncStateClient(server.url, token) as client:
        store = client.store()
        await store.save("a", 1)
        assert (await store.wait_for("a", timeout=0)).value == 1
        for wait, named in [
            (store.wait_for("b", timeout=0.1), "the entry 'b'"),
            (store.wait_for_count("a", 2, timeout=0.1), "2 entries under 'a'"),
            (client.wait_task("job", timeout=0), "the task 'job'"),
        ]:
            with pytest.raises(TimeoutError, match=named):
                await wait
        with pytest.raises(StoreNotFound):
            await client.store("Typo").wait_for("a")


def test_the_client_polls_where_no_request_may_wait_and_outlasts_an_outage(tmp_path, monkeypatch):
    monkeypatch.setattr(waiting, "_SHORT_POLL_SECONDS", 0.2)
    monkeypatch.setattr(limits, "PAGE_ENTRIES", 1)
    settings = {"TASKSTATE_MAX_WAITERS": "0"}
    with ThreadPoolExecutor() as threads:
        with serve(tmp_path, "--verbose", settings=settings) as server:
            client = server.client(retries=0)
            with pytest.raises(TimeoutError):
                client.store().wait_for("k", timeout=1)
            assert server.process.log.read_text().count("not_found") <= 10
            states = client.store().watch("k", timeout=LONG)
            assert next(states) is None
            client.store().save_many({"p::1": 1, "p::2": 2})
            listings = client.store().watch_prefix("p::", timeout=LONG)
            assert len(next(listings)) == 2
        found, listed = threads.submit(next, states), threads.submit(next, listings)
        with serve(tmp_path, "--port", server.url.rpartition(":")[2], settings=settings) as server:
            with server.client() as writer:
                writer.store().save_many({"k": 1, "p::0": 0})
            assert (found.result().value, len(listed.result())) == (1, 3)
            watched = server.run("watch", "k", "--prefix", "--count", 1, "--json")
            assert json.loads(watched.stdout)["entry"]["value"] == 1
    client.close()


def test_a_time_limit_also_holds_for_a_server_that_is_silent_from_the_start(monkeypatch):
    monkeypatch.setattr(session, "ANSWER_SECONDS", 0)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        store = StateClient(f"http://127.0.0.1:{silent.getsockname()[1]}", "token", timeout=86400).store()
        for wait in (lambda: store.wait_for("a", timeout=0.1), lambda: store.wait_for_count("", 1, timeout=0.1)):
            with pytest.raises(TimeoutError, match="did not answer"):
                wait()
        with pytest.raises(OutcomeUnknown, match="did not answer"), store.lock("a", timeout=0.1):
            pass
