"""Whose write it is: a `job` is its attempt, and so is all that its process writes to the task inside the block."""

import asyncio
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from taskstate import AsyncStateClient, InvalidRequest, StateClient, Superseded, TaskCanceled
from tests.support.processes import eventually


@pytest.fixture
def retry_elsewhere(server, token):
    """Takes the task over and saves its result, as a worker in another process would."""

    def retry(result="new"):
        with httpx.Client(base_url=f"{server.url}/api/v1", headers={"authorization": f"Bearer {token}"}) as http:
            attempt = http.post("/tasks/job/attempts", json={}).raise_for_status().json()["attempt"]
            path, body = "/stores/DefaultStateStore/tasks/job/state/result", {"value": result, "keepAfterTask": True}
            http.put(path, json=body, headers={"x-attempt": str(attempt)}).raise_for_status()

    return retry


def on_a_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def under_asyncio(work):
    async def main():
        return work()

    return asyncio.run(main())


everywhere = pytest.mark.parametrize(
    "run", [lambda work: work(), on_a_thread, lambda work: on_a_thread(lambda: under_asyncio(work))]
)


@contextmanager
def failing(task):
    with pytest.raises(KeyError), task.running() as job:
        yield job
        raise KeyError


@everywhere
def test_a_job_and_the_handle_that_began_it_stay_that_attempt(store, run):
    with failing(task := store.task("job")) as job:
        pass
    with store.task("job").running() as retry:
        retry.save("result", "new")
    for old in (job, task, pickle.loads(pickle.dumps(task))):
        with pytest.raises(Superseded):
            run(lambda old=old: old.save("result", "old"))
    assert store.task("job").value("result") == "new"


def test_a_job_stays_its_attempt_inside_a_block_that_it_began(store):
    with failing(store.task("job")) as job:
        pass
    with job.running() as retry:
        retry.save("result", "new")
        with pytest.raises(Superseded):
            job.save("result", "old")


@everywhere
def test_a_handle_with_no_as_writes_as_its_newest_block(store, run):
    with (task := store.task("job")).running():
        pass
    with task.running(reopen=True) as retry:
        assert run(lambda: task.attempt) == retry.attempt
        run(lambda: task.save("result", "new"))
    assert task.value("result") == "new"


@everywhere
def test_every_write_to_the_task_inside_a_block_is_the_attempts(server, token, client, store, retry_elsewhere, run):
    earlier = store.task("job")
    with StateClient(server.url, token) as other, pytest.raises(Superseded), store.task("job").running():
        store.save("draft", "old")
        retry_elsewhere()
        for write in (
            lambda: earlier.save("result", "old"),
            lambda: store.task("job").upload("result", b"old"),
            lambda: other.store().task("JOB").delete("result"),
            lambda: store.task("job").transaction().save("result", "old").commit(),
            lambda: store.copy("draft", "result", to=store.task("job")),
            lambda: client.complete_task("job"),
        ):
            with pytest.raises(Superseded):
                run(write)
        assert run(lambda: store.task("job").value("result")) == "new"
        run(lambda: store.task("another").save("a", 1))
    assert (store.task("job").value("result"), client.get_task("job").status) == ("new", "running")


async def test_an_asyncio_task_keeps_the_block_that_made_it(server, token):
    async def helper():
        await retried.wait()
        await store.task("job").save("result", "old")

    async with AsyncStateClient(server.url, token) as client:
        store, retried = client.store(), asyncio.Event()
        with pytest.raises(KeyError):
            async with store.task("job").running():
                left_running = asyncio.create_task(helper())
                raise KeyError
        async with store.task("job").running():
            await store.task("job").save("result", "new")
            retried.set()
            with pytest.raises(Superseded):
                await left_running
        assert await store.task("job").value("result") == "new"


def test_a_write_that_could_be_a_failed_blocks_leftover_is_refused_and_names_job(store):
    with ThreadPoolExecutor(1) as pool:
        with failing(task := store.task("job")):
            pool.submit(threading.get_ident).result()
        with task.running() as retry:
            task.save("result", "new")
            for handle in (task, store.task("job")):
                with pytest.raises(InvalidRequest, match="`job`"):
                    pool.submit(handle.save, "result", "old").result()
            assert pool.submit(store.task("job").value, "result").result() == "new"
            pool.submit(retry.save, "part", 1).result()
        with pytest.raises(Superseded, match="attempt=0"):
            pool.submit(store.task("job").save, "result", "old").result()
        with pytest.raises(Superseded):
            pool.submit(on_a_thread, lambda: store.task("job").save("result", "old")).result()
        pool.submit(store.task("job", attempt=0).save, "order", 1).result()


def test_a_thread_from_before_a_failed_block_is_an_orchestrator_outside_any_block(store, retry_elsewhere):
    def deliver():
        with failing(store.task("job")):
            pass

    with ThreadPoolExecutor(1) as pool:
        pool.submit(deliver).result()
        retry_elsewhere()
        pool.submit(store.task("job").save, "input", 1).result()
        on_a_thread(lambda: store.task("job").save("input", 2))


async def test_a_queues_consumer_cannot_write_a_failed_blocks_work_as_the_retry(server, token):
    async def consume():
        await store.task("job").save("result", await queue.get())

    async with AsyncStateClient(server.url, token) as client:
        store, queue = client.store(), asyncio.Queue()
        consumer = asyncio.create_task(consume())
        with pytest.raises(KeyError):
            async with store.task("job").running():
                raise KeyError
        async with store.task("job").running():
            queue.put_nowait("old")
            with pytest.raises(InvalidRequest, match="`job`"):
                await consumer


def test_a_lock_a_transaction_and_a_file_from_before_the_block_write_as_its_attempt(store, retry_elsewhere):
    task = store.task("job")
    with task.lock("a") as held:
        transaction, file = task.transaction().save("result", "old"), task.open("result", "w")
        with pytest.raises(Superseded), task.running():
            retry_elsewhere()
            for write in (lambda: held.save("result", "old"), transaction.commit, file.close):
                with pytest.raises(Superseded):
                    write()
    assert (store.task("job").value("result"), list(task.locks())) == ("new", [])


def test_a_write_that_could_be_either_open_blocks_is_refused(store):
    def take_over():
        with store.task("job").running(), pytest.raises(InvalidRequest, match="`job`"):
            on_a_thread(lambda: store.task("job").save("result", "whose"))

    with pytest.raises(Superseded), store.task("job").running():
        on_a_thread(take_over)
    assert store.task("job").find("result") is None


@pytest.mark.parametrize("ending", [Superseded, TaskCanceled])
def test_an_ended_attempt_writes_to_no_other_target(client, store, retry_elsewhere, ending):
    def refused(write):
        try:
            write()
        except ending:
            return True
        return False

    with pytest.raises(ending), store.task("job").running() as job, job.guard(store).lock("publishing", lease=600):
        job.save("draft", "old")
        job.copy("draft", "published", to=store)
        retry_elsewhere() if ending is Superseded else client.cancel_task("job")
        eventually(lambda: refused(lambda: job.guard(store).save("probe", 1)), "the app to know")
        store.save("published", "new")
        assert refused(lambda: job.copy("draft", "published", to=store))
        assert refused(lambda: job.copy("draft", "a", to=store.task("another")))
        assert refused(lambda: job.guard(store).upload("published", b"old"))
        assert refused(lambda: job.guard(store).task("another").save("a", 1))
        assert job.guard(store).value("published") == "new"
    assert list(store.locks()) == [] and list(store.task("another").list()) == []


def test_a_copy_under_a_jobs_lock_is_guarded_too(store, retry_elsewhere):
    with pytest.raises(Superseded), store.task("job").running() as job, job.lock("a", lease=600) as held:
        held.save("draft", "old")
        retry_elsewhere()
        with pytest.raises(Superseded):
            held.copy("draft", "published", to=store)
    assert store.find("published") is None


def test_an_attempt_that_succeeded_can_publish_its_result(store):
    with store.task("job").running() as job:
        job.save("result", 1)
    assert store.get(job.copy("result", "published", to=store)).value == 1
