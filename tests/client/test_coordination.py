import asyncio
import multiprocessing
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from taskstate import (
    AsyncStateClient,
    AttemptRunning,
    CrossPartition,
    InvalidRequest,
    LockLost,
    LockTimeout,
    StateClient,
    Superseded,
    TaskCanceled,
    TaskFailed,
)
from taskstate.client.tasks import locks
from tests.support.processes import eventually


def test_a_late_failure_wipes_nothing_and_ends_in_superseded(client, store):
    first = store.task("job")
    with pytest.raises(Superseded) as raised, first.running(cleanup_after=0):
        first.save("page", 4)
        retry = store.task("job").running(cleanup_after=0)
        second = retry.__enter__()
        second.save("page", second.value("page") + 1)
        raise ValueError("late")
    assert isinstance(raised.value.__cause__, ValueError)
    assert (client.get_task("job").status, second.value("page")) == ("running", 5)
    second.save("result", "B", keep_after_task=True)
    retry.__exit__(None, None, None)

    for late in (first, store.task("job", attempt=first.attempt), pickle.loads(pickle.dumps(first))):
        with pytest.raises(Superseded):
            late.save("result", "A", keep_after_task=True)
    assert [entry.value for entry in store.task("job").list(values=True)] == ["B"]


def test_two_blocks_on_one_handle_are_two_attempts(store):
    task = store.task("job")
    with pytest.raises(Superseded), task.running() as first, task.running() as second:
        second.save("a", 1)
        with pytest.raises(Superseded):
            first.save("a", 2)
        assert first.superseded and not second.superseded


def test_a_failure_is_the_exceptions_type_or_the_reason_given(client, store):
    with pytest.raises(KeyError), store.task("job").running():
        raise KeyError("a secret")
    assert client.get_task("job").failure == "KeyError"
    with pytest.raises(TaskFailed), store.task("job").running():
        raise TaskFailed("no input")
    assert client.get_task("job").failure == "no input"


def test_a_canceled_attempt_hears_of_it_and_cannot_succeed(client, store):
    with pytest.raises(TaskCanceled), store.task("job").running() as job:
        assert not job.canceled
        client.cancel_task("job")
        eventually(lambda: job.canceled, "the loop to hear of it")
    assert client.get_task("job").status == "canceled"
    for refused in (lambda: job.save("a", 1), lambda: job.progress(1), job.running().__enter__):
        with pytest.raises(TaskCanceled):
            refused()
    with job.running(reopen=True) as again:
        again.save("a", 1)


def test_heartbeats_go_on_in_the_background_and_carry_the_latest_progress(client, store):
    with store.task("job").running(lease=3, worker="host-1") as job:
        began = client.get_task("job")
        eventually(lambda: client.get_task("job").last_heartbeat > began.last_heartbeat, "a heartbeat")
        for page in range(1, 1001):
            job.progress(page / 1000, f"page {page}")
        with pytest.raises(InvalidRequest, match="0 to 1"):
            job.progress(40)
    task = client.get_task("job")
    assert (task.attempt, task.worker, task.progress.fraction, task.progress.message) == (
        job.attempt,
        "host-1",
        1,
        "page 1000",
    )


def test_an_attempt_that_must_not_take_over_is_refused(store):
    with store.task("job").running(), pytest.raises(AttemptRunning), store.task("job").running(take_over=False):
        pass


def test_progress_that_was_summed_past_1_is_1(client, store):
    with store.task("job").running() as job:
        job.progress(1.0000000000000002)
    assert client.get_task("job").progress.fraction == 1


def test_another_process_can_write_and_report_progress_as_the_attempt(server, client, store):
    with pytest.raises(TaskCanceled), store.task("job").running() as job:
        token = client.create_token(task_id="job", attempt=job.attempt, scopes=["*"]).token
        with StateClient(server.url, token) as other:
            child = other.store().task("job")
            child.progress(0.5)
            assert client.get_task("job").progress.fraction == 0.5
            client.cancel_task("job")
            eventually(lambda: child.canceled, "the child to hear of it")


def fork_inside_both_blocks(url, token):
    client = StateClient(url, token)
    with client.store().task("job").running() as job, job.lock("a") as held:
        if (child := os.fork()) == 0:
            held.save("from-child", 1)
            sys.exit()
        os.waitpid(child, 0)
        held.save("after-child", client.get_task("job").status)


def test_a_forked_child_that_leaves_the_blocks_ends_neither(server, token, store):
    process = multiprocessing.get_context("spawn").Process(target=fork_inside_both_blocks, args=(server.url, token))
    process.start()
    process.join()
    assert (process.exitcode, [entry.value for entry in store.task("job").list(values=True)]) == (0, ["running", 1])


def test_a_lock_admits_one_holder_at_a_time(store):
    def add(_):
        with store.lock("n", timeout=120) as held:
            held.save("n", (count := held.value("n", 0)) + 1)
            return count, held.fence

    with ThreadPoolExecutor(6) as pool:
        counts, fences = zip(*sorted(pool.map(add, range(18))), strict=True)
    assert (counts, fences, list(store.locks())) == (tuple(range(18)), tuple(sorted(set(fences))), [])


def test_a_lock_renews_itself_and_a_timeout_names_its_holder(store):
    task = store.task("job")
    with task.lock("Part 3/4", lease=6, worker="host-1") as held:
        (first,) = task.locks()
        with pytest.raises(LockTimeout, match="host-1") as raised, task.lock("part 3/4", timeout=0.1):
            pass
        assert isinstance(raised.value, TimeoutError)
        eventually(lambda: next(task.locks()).expires_at > first.expires_at, "a renewal")
        held.upload("file", b"x" * 9 * 2**20)
        assert (held.fence, held.lost) == (first.fence, False)
    with pytest.raises(LockLost):
        held.save("a", 1)


def test_a_block_whose_lock_was_broken_ends_in_lock_lost(store):
    with pytest.raises(LockLost), store.lock("order::7") as held:
        with pytest.raises(CrossPartition, match="A lock guards"):
            held.save("order::8", 1)
        assert store.break_lock("order::7")
        with pytest.raises(LockLost):
            held.save("order::7", 1)
        assert held.lost


async def test_the_async_client_runs_attempts_and_holds_locks(server, token):
    async with AsyncStateClient(server.url, token) as client:
        task = client.store().task("job")

        async def add():
            async with task.lock("n") as held:
                await held.save("n", await held.value("n", 0) + 1)

        with pytest.raises(TaskCanceled):
            async with task.running(lease=3) as job:
                await asyncio.gather(*(add() for _ in range(5)))
                await job.progress(0.5)
                await client.cancel_task("job")
                async with asyncio.timeout(120):
                    while not job.canceled:
                        await asyncio.sleep(0.02)
        assert (await task.value("n"), (await client.get_task("job")).progress.fraction) == (5, 0.5)


async def test_a_thread_can_ask_an_async_handle_whether_it_is_canceled(server, token):
    async with AsyncStateClient(server.url, token) as client:
        with pytest.raises(TaskCanceled):
            async with client.store().task("job").running() as job:
                other = client.store().task("job", attempt=job.attempt)
                await client.cancel_task("job")
                await asyncio.to_thread(eventually, lambda: other.canceled, "the thread to hear of it")


async def test_cancelling_the_coroutine_fails_its_attempt_and_frees_its_lock(server, token):
    async with AsyncStateClient(server.url, token) as client:
        task, inside = client.store().task("job"), asyncio.Event()

        async def work():
            async with task.running(), task.lock("a"):
                inside.set()
                await asyncio.Event().wait()

        working = asyncio.create_task(work())
        await inside.wait()
        working.cancel()
        await asyncio.wait([working])
        assert working.cancelled() and (await client.get_task("job")).failure == "CancelledError"
        assert [lock async for lock in task.locks()] == []


@pytest.mark.parametrize("waits_for", ["an entry", "a count", "a lock"])
def test_a_wait_ends_with_its_attempt(client, store, waits_for):
    with ThreadPoolExecutor(1) as pool, store.task("job").lock("a"):
        with pytest.raises(TaskCanceled) as raised, store.task("job").running() as job:
            waits = {
                "an entry": lambda: job.wait_for("never", timeout=120),
                "a count": lambda: job.wait_for_count("part::", 3, timeout=120),
                "a lock": job.lock("a", timeout=120).__enter__,
            }
            waiting = pool.submit(waits[waits_for])
            client.cancel_task("job")
            waiting.result()
        assert raised.value is waiting.exception()


def test_a_lock_around_a_task_that_cleans_up_at_once_is_not_lost(client, store):
    with store.task("job").lock("only-one"), store.task("job").running(cleanup_after=0):
        pass
    assert client.get_task("job").status == "succeeded"


async def test_giving_up_while_acquiring_leaves_the_lock_free(server, token, monkeypatch):
    acquire = locks.LockBlock._acquire

    async def cancelled_before_the_reply(*arguments):
        await acquire(*arguments)
        raise asyncio.CancelledError

    monkeypatch.setattr(locks.LockBlock, "_acquire", cancelled_before_the_reply)
    async with AsyncStateClient(server.url, token) as client:
        with pytest.raises(asyncio.CancelledError):
            await client.store().lock("a").__aenter__()
        assert [lock async for lock in client.store().locks()] == []


def test_a_count_to_wait_for_is_a_whole_number(store):
    with pytest.raises(InvalidRequest, match="whole number"):
        store.wait_for_count("part::", "3")
