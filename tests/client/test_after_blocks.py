"""What is left when a block has ended, in whatever way: its handles, the work that it started, and its leases."""

import asyncio
import json
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import anyio
import pytest
from msgspec.structs import replace

from taskstate import AsyncStateClient, LockTimeout, OutcomeUnknown, StateClient, Superseded, TaskFailed
from taskstate.client.files.uploading import BLOCK_BYTES
from taskstate.client.http.transport import Response
from taskstate.client.runtime import stopwatch
from tests.client.tap import Tap
from tests.support.processes import eventually


@pytest.fixture
def store(server, token):
    with StateClient(server.url, token) as client:
        yield client.store()


def test_a_thread_that_a_failed_block_left_running_cannot_overwrite_the_retry(store):
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(TimeoutError), store.task("job").running() as old:
            raise TimeoutError
        pool.submit(old.save, "result", "early", keep_after_task=True).result()
        with store.task("job").running() as new:
            new.save("result", "new")
        for late in (old, pickle.loads(pool.submit(pickle.dumps, old).result())):
            with pytest.raises(Superseded):
                pool.submit(late.save, "result", "old").result()
    assert store.task("job").value("result") == "new"


async def test_a_coroutine_that_a_failed_block_left_running_cannot_overwrite_the_retry(server, token):
    async def slow(job):
        await retried.wait()
        await job.save("result", "old")

    async with AsyncStateClient(server.url, token) as client:
        task, retried = client.store().task("job"), asyncio.Event()
        with pytest.raises(KeyError):
            async with task.running() as old:
                left_running = asyncio.create_task(slow(old))
                raise KeyError
        async with task.running() as new:
            await new.save("result", "new")
        retried.set()
        with pytest.raises(Superseded):
            await left_running
        assert await task.value("result") == "new"


def test_a_new_handle_can_keep_a_record_of_a_failed_block_past_the_cleanup(store):
    with pytest.raises(KeyError), store.task("job").running(cleanup_after=0) as job:
        raise KeyError
    with pytest.raises(Superseded, match="cleaned up"):
        job.save("why", "as the attempt", keep_after_task=True)
    store.task("job").save("why", "no input", keep_after_task=True)
    assert store.task("job").value("why") == "no input"


def test_work_that_a_pool_gives_to_the_failed_blocks_own_thread_cannot_overwrite_the_retry(store):
    def fail():
        with suppress(KeyError), store.task("job").running() as job:
            raise KeyError
        return job

    with ThreadPoolExecutor(1) as pool:
        old = pool.submit(fail).result()
        with store.task("job").running(), pytest.raises(Superseded):
            pool.submit(old.save, "result", "old").result()


def test_two_threads_that_run_blocks_on_one_handle_each_write_as_their_own_attempt(store):
    task = store.task("job")

    def take_over():
        with task.running():
            task.save("result", "new")
        task.save("after", 1)

    with pytest.raises(Superseded), task.running(), ThreadPoolExecutor(1) as pool:
        pool.submit(take_over).result()
        with pytest.raises(Superseded):
            task.save("result", "old")
    assert task.value("result") == "new"


@pytest.mark.parametrize("fails", [False, True])
def test_a_block_that_could_not_report_its_end_stays_its_attempt(server, token, store, fails):
    tap = Tap()
    task = tap.on(StateClient(server.url, token, retries=0)).store().task("job")
    with pytest.raises(KeyError if fails else OutcomeUnknown), task.running() as old:
        with store.task("job").running() as new:
            new.save("result", "new")
        tap.alter = lambda request, response: Response(502, {})
        if fails:
            raise KeyError
    tap.alter = lambda request, response: response
    for handle in (old, task):
        with pytest.raises(Superseded):
            handle.save("result", "old")


def test_a_thread_that_was_left_running_learns_that_it_is_superseded(store):
    with pytest.raises(KeyError), store.task("job").running() as old:
        raise KeyError
    with store.task("job").running(), ThreadPoolExecutor(1) as pool:
        pool.submit(eventually, lambda: old.superseded, "the thread to hear of it").result()


async def test_a_cancel_scope_still_lets_the_blocks_report_release_and_abort(server, token):
    async def left():
        uploading = sum([part.uploading.entries async for part in client.store().usage()])
        return (await client.get_task("job")).status, [lock async for lock in task.locks()], uploading

    async with AsyncStateClient(server.url, token) as client:
        task = client.store().task("job")
        with anyio.CancelScope() as scope:
            async with task.running() as job, job.lock("a"), job.open("file", "wb") as file:
                await file.write(bytes(BLOCK_BYTES))
                scope.cancel()
                await asyncio.Event().wait()
        assert scope.cancelled_caught
        async with asyncio.timeout(30):  # on a slow machine it ends in the background, and the lock's lease is longer
            while await left() != ("failed", [], 0):
                await asyncio.sleep(0.1)


def test_a_lock_that_ran_out_while_its_grant_was_on_the_way_is_not_entered(server, token, store):
    tap, other, taken = Tap(), store.lock("a", timeout=60), threading.Event()

    def delay_until_another_has_it(request, response):
        if not taken.is_set():
            taken.set()
            other.__enter__()
        return response

    tap.alter = delay_until_another_has_it
    with pytest.raises(LockTimeout), tap.on(StateClient(server.url, token)).store().lock("a", lease=1, timeout=0):
        pass
    other.__exit__(None, None, None)


def test_an_exception_can_be_the_reason_for_a_failure(server, token, store):
    with pytest.raises(TaskFailed), store.task("job").running():
        raise TaskFailed(KeyError("page"))
    with StateClient(server.url, token) as client:
        task = client.get_task("job")
    assert (task.status, task.failure) == ("failed", "KeyError: 'page'")


def test_a_lock_is_lost_after_a_sleep_that_the_monotonic_clock_did_not_count(store, monkeypatch):
    with store.lock("a", lease=600) as held, monkeypatch.context() as asleep:
        assert not held.lost
        woken = SimpleNamespace(monotonic=time.monotonic, time=lambda: time.time() + 2 * 3600)
        asleep.setattr(stopwatch, "time", woken)
        assert held.lost


def test_a_lock_whose_confirming_request_fails_is_released(server, token, store, monkeypatch):
    def refuse_the_second(request, response):
        return Response(502, {}) if request.url.endswith("/renew") else response

    tap = Tap()
    tap.alter = refuse_the_second
    monkeypatch.setattr(stopwatch.Stopwatch, "seconds", 300)  # so the grant looks too slow to rely on
    with tap.on(StateClient(server.url, token, retries=0)) as client, pytest.raises(OutcomeUnknown):
        client.store().lock("a", lease=600).__enter__()
    assert list(store.locks()) == []


def test_a_free_lock_takes_two_requests_and_a_late_duplicate_does_not_get_it(server, token, store):
    tap = Tap()
    with tap.on(StateClient(server.url, token)) as client:
        with client.store().lock("a", lease=600):
            (lock,) = store.locks()
        assert (lock.expires_at - lock.acquired).total_seconds() >= 600
        acquire = tap.requests[0]
        assert [request.method for request in tap.requests] == ["PUT", "POST"]
        assert tap.send(acquire).status == 409  # a late duplicate
    assert list(store.locks()) == []


def test_a_short_grant_is_renewed_to_its_whole_lease(server, token, store):
    def wait_for_it():
        with tap.on(StateClient(server.url, token)) as client, client.store().lock("a", lease=600):
            (lock,) = store.locks()
            return (lock.expires_at - lock.acquired).total_seconds()

    def grant_as_after_a_wait(request, response):
        if request.method == "PUT":
            asked = json.loads(request.content[1:])
            tap._transport.send(replace(request, method="DELETE", url=request.url.partition("?")[0], content=None))
            short = json.dumps(asked | {"lease": asked["leaseAfterWait"]}).encode()
            return tap._transport.send(replace(request, content=short))
        return response

    tap = Tap()
    tap.alter = grant_as_after_a_wait
    assert wait_for_it() >= 600 and tap.requests[1].url.endswith("/renew")
