"""Sub-tasks, limits and kept errors, through the clients."""

import asyncio
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from taskstate import (
    AsyncStateClient,
    Forbidden,
    InvalidRequest,
    NoMoreAttempts,
    NotFound,
    StateClient,
    SubtaskFailed,
    Superseded,
    TaskCanceled,
    TaskCompleted,
    TaskFailed,
)
from tests.client.tap import Tap
from tests.support.processes import eventually


def test_a_parent_waits_with_one_request_through_a_retried_failure(server, token):
    def work(task_id):
        with StateClient(server.url, token) as client:
            with suppress(OSError), client.store().task(task_id).running():
                raise OSError
            with client.store().task(task_id).running() as part:
                part.save("result", task_id)

    tap = Tap()
    with tap.on(StateClient(server.url, token)) as client, client.store().task("Job").running() as job:
        parts = [job.subtask(name) for name in ("a", "A", "b::c", 7)]
        assert [part.id for part in parts] == [job.subtask(name).id for name in ("a", "A", "b::c", "7")]
        with pytest.raises(TimeoutError):
            job.wait_subtasks(timeout=0)
        tap.requests.clear()
        with ThreadPoolExecutor(4) as threads:
            done = threads.map(work, [part.id for part in parts])
            job.wait_subtasks()
            assert (len(tap.requests), list(done)) == (1, [None] * 4)
        assert [part.value("result") for part in parts] == [part.id for part in parts]
        assert [task.status for task in job.subtasks()] == ["succeeded"] * 4
    with pytest.raises(NotFound):
        client.store().task("absent").wait_subtasks()


@pytest.mark.parametrize(
    ("end", "text"), [({"status": "failed", "retry": False}, "for good"), ({"status": "canceled"}, "canceled")]
)
def test_a_subtask_that_cannot_succeed_fails_its_parent_for_good(client, store, end, text):
    with pytest.raises(SubtaskFailed, match=text) as raised, store.task("job").running() as job:
        client.complete_task(job.subtask("retried").id, "failed")
        client.complete_task(job.subtask("z").id, **end)
        job.wait_subtasks()
    assert pickle.loads(pickle.dumps(raised.value)).subtask.task_id == "job::subtask::z"
    with pytest.raises(NoMoreAttempts), store.task("job").running():
        pass


def test_a_superseded_parent_cannot_touch_a_subtask_by_any_handle(client, store, server, token):
    with pytest.raises(Superseded) as raised, store.task("job").running() as job:
        part = job.subtask("a")
        httpx.post(f"{server.url}/api/v1/tasks/job/attempts", headers={"authorization": f"Bearer {token}"})
        for touch in (
            lambda: part.save("x", 1),
            lambda: store.task(part.id).save("x", 1),
            lambda: store.task(part.id).running().__enter__(),
            lambda: part.running().__enter__(),
            lambda: client.cancel_task(part.id),
            lambda: client.complete_task(part.id),
            lambda: client.remove_task(part.id),
            lambda: job.subtask("b"),
            job.wait_subtasks,
        ):
            with pytest.raises(Superseded):
                touch()
            with ThreadPoolExecutor(1) as thread, pytest.raises(Superseded):
                thread.submit(touch).result()
        store.task(part.id, attempt=0).save("x", "an orchestrator's")
    assert raised.value.newer_attempt == client.get_task("job").attempt
    assert (client.get_task(part.id).status, store.task(part.id).value("x")) == ("created", "an orchestrator's")


def test_a_subtasks_attempt_goes_on_in_the_process_of_a_superseded_parent(client, store, server, token):
    def serve_its_message(task_id):
        with store.task(task_id).running() as worker:
            worker.save("x", 1)

    with pytest.raises(Superseded), store.task("Jo b").running() as job:
        begun, delivered, by_hand = job.subtask("begun"), job.subtask("delivered"), job.subtask("by hand")
        with begun.running() as part:
            httpx.post(f"{server.url}/api/v1/tasks/Jo b/attempts", headers={"authorization": f"Bearer {token}"})
            part.save("x", 1)
            store.task(part.id).save("y", 1)
            part.progress(1)
        with ThreadPoolExecutor(1) as thread:
            thread.submit(client.begin_attempt, as_in_a_message(by_hand.id)).result()
            thread.submit(serve_its_message, as_in_a_message(delivered.id)).result()
    assert [client.get_task(one.id).status for one in (begun, delivered)] == ["succeeded"] * 2
    assert client.get_task(by_hand.id).status == "running"


def as_in_a_message(task_id):
    return json.loads(json.dumps(task_id))


def test_the_threads_that_a_failed_parent_left_are_refused_and_its_retrys_are_not(client, store):
    def run(task_id):
        with store.task(task_id).running(reopen=True):
            pass

    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(TaskFailed), store.task("job").running() as job:
            left = job.subtask("a").id
            pool.submit(run, left).result()
            raise TaskFailed("later")
        with store.task("job").running() as job:
            hung = client.begin_attempt(as_in_a_message(left), reopen=True).attempt
            with pytest.raises(Superseded) as refused:
                pool.submit(run, left).result()
            assert (refused.value.newer_attempt, client.get_task(left).attempt) == (None, hung)
            pool.submit(run, job.subtask("a").id).result()
            pool.submit(run, as_in_a_message(left)).result()
            assert [one.outcome for one in client.get_task(left).attempts][1:] == ["superseded", *["succeeded"] * 2]


def test_a_consumer_of_a_queue_in_memory_serves_a_failed_parents_message(client, store):
    def run(task_id):
        with store.task(task_id).running():
            pass

    with ThreadPoolExecutor(1) as consumer:
        consumer.submit(int).result()
        with pytest.raises(TaskFailed), store.task("job").running() as job:
            message = job.subtask("a").id
            raise TaskFailed("later")
        with store.task("job").running() as job:
            consumer.submit(run, message).result()
            job.wait_subtasks(timeout=0)


def test_a_subtasks_own_token_works_inside_its_parents_block(client, store, server):
    with store.task("job").running() as job:
        part = job.subtask("a")
        token = client.create_token(task_id=part.id, scopes=["state:write", "tasks:write"]).token
        with StateClient(server.url, token) as worker:
            worker.store().task(part.id).save("x", 1)
            with worker.store().task(part.id).running():
                pass
        job.wait_subtasks(timeout=0)


def test_a_final_failure_counts_inside_an_exception_group(client, store):
    group = ExceptionGroup("all", [OSError(), ExceptionGroup("some", [TaskFailed("a"), TaskFailed("b", retry=False)])])
    with pytest.raises(ExceptionGroup), store.task("job").running():
        raise group
    assert (client.get_task("job").final, client.get_task("job").failure) == (True, "b")


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("token_eyJhb.c-d.e_f!", "***!"),
        ("https://app/api/f?code=K3y==&name=a b", "https://app/api/f?code=***&name=*** b"),
        ("amqp://me:pa/ss@word@host/queue", "amqp://***@host/queue"),
        ("Server=db;Pwd=p!a$s;User=me", "Server=db;Pwd=***;User=me"),
        ("https://host/@scope/a.b.c and Bearer abc", "https://host/@scope/a.b.c and Bearer ***"),
    ],
)
def test_secrets_are_masked_however_they_are_spelt(store, text, kept):
    with pytest.raises(ValueError), store.task("job").running():
        raise ValueError(text)
    assert store.task("job").errors()[0].message == kept


def test_another_tasks_final_failure_does_not_dead_letter_the_blocks_message(client, store):
    client.complete_task("other", "failed", retry=False)
    with pytest.raises(TaskFailed), store.task("job").running(), store.task("other").running():
        pass
    assert not client.get_task("job").final


def test_another_tasks_refusal_does_not_pass_for_the_blocks_own(client, store):
    client.complete_task("done")
    with pytest.raises(TaskFailed) as raised, store.task("job").running(), store.task("done").running():
        pass
    assert isinstance(raised.value.__cause__, TaskCompleted) and client.get_task("job").status == "failed"


async def test_the_async_client_runs_subtasks_beside_their_parent_and_a_cancel_ends_them(server, token):
    async def work(part, started):
        async with part.running() as own:
            started.set_result(None)
            await own.wait_for("never")

    async with AsyncStateClient(server.url, token) as client:
        with pytest.raises(TaskCanceled):
            async with client.store().task("job").running() as job:
                started = asyncio.get_running_loop().create_future()
                worker = asyncio.create_task(work(await job.subtask("a"), started))
                await started
                await client.cancel_task("job")
                await job.wait_subtasks()
        with pytest.raises(TaskCanceled):
            await worker
        assert [task.status async for task in job.subtasks()] == ["canceled"]


def test_a_hung_worker_is_failed_by_its_limit_and_the_retry_is_the_last(client, store):
    for limit in ({"time_limit": 0.3}, {"stall_after": 0.3}):
        with pytest.raises(Superseded) as raised, store.task("job").running(max_attempts=2, **limit) as job:
            eventually(lambda job=job: job.superseded, "the limit")
        assert raised.value.newer_attempt is None
    (task,) = client.tasks(status="failed", newest_first=True, limit=1)
    assert task.final and [attempt.failure[:15] for attempt in task.attempts] == ["The attempt ran", "The attempt mad"]


def test_an_error_is_kept_as_sensitive_state_with_its_secrets_masked(client, store, server, token):
    url = store.download_url(store.upload("file", b"1")).url
    secrets = (token, token.rpartition(".")[2], url.partition("sig=")[2].partition("&")[0], "hunter2", "c2VjcmV0+/==")
    message = f"{url} as {token} at postgres://me:hunter2@db with AccountKey=c2VjcmV0+/==;"
    for failure in (ValueError(message + "x" * 20_000 + message), TaskFailed(message, retry=False)):
        with pytest.raises(type(failure)), store.task("job").running():
            raise failure
    first, second = store.task("job").errors()
    assert (first.number, first.type, len(first.message), len(first.traceback)) == (1, "ValueError", 2000, 8000)
    assert "raise failure" in second.traceback and "postgres://***@db" in second.message
    task = client.get_task("job")
    assert task.attempts[0].failure == "ValueError" and task.final
    assert not [secret for secret in secrets if secret in f"{first}{second}{task}"]

    with StateClient(server.url, client.create_token().token) as reader, pytest.raises(Forbidden):
        reader.store().task("job").errors()


def test_only_the_last_twenty_errors_are_kept_and_a_worker_can_keep_none(store):
    for number in range(1, 24):
        with suppress(OSError), store.task("job").running(keep_error=number != 23):
            raise OSError(number)
    assert [error.number for error in store.task("job").errors()] == list(range(3, 23))


def test_a_tasks_token_reads_what_it_was_given_by_reference(client, store, server):
    store.save("config::limits", 7)
    model = store.task("training").upload("model", b"line\n")
    with pytest.raises(InvalidRequest, match="read is a list"):
        client.create_token(task_id="job", read="config::")
    with StateClient(server.url, client.create_token(task_id="job", read=["config::", model]).token) as worker:
        job = worker.store().task("job")
        assert worker.store().value("config::limits") == 7
        for reader in (worker, job):
            with reader.open(model.reference) as text, reader.open(model.reference, "rb") as binary:
                assert (text.read(), binary.read(), reader.download_bytes(model.reference)) == (
                    "line\n",
                    b"line\n",
                    b"line\n",
                )
        with pytest.raises(InvalidRequest, match="only be read"):
            job.open(model.reference, "wb")
        with pytest.raises(Forbidden):
            worker.store().save("config::limits", 8)
