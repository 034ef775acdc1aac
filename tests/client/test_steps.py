"""Steps, through both clients."""

import asyncio
import gc
import hashlib
import io
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from datetime import date

import pydantic
import pytest

from taskstate import (
    AsyncStateClient,
    InvalidRequest,
    StateClient,
    Step,
    StepChanged,
    StepRepeated,
    Superseded,
    TaskFailed,
)
from taskstate.protocol import limits
from tests.client.tap import Tap
from tests.support.server import serve


class Order(pydantic.BaseModel):
    placed: date


def never(*_, **__):
    raise AssertionError("a stored step ran again")


def attempt(store, work, **options):
    """Runs `work` as an attempt that then fails, and returns its result."""
    with suppress(TaskFailed), store.task("job").running(keep_error=False, **options) as job:
        result = work(job)
        raise TaskFailed("to be retried")
    return result


@pytest.mark.parametrize(
    ("result", "returned"),
    [
        (None, None),
        ({1: (2, 3.5), "day": date(2026, 1, 2)}, {"1": [2, 3.5], "day": "2026-01-02"}),
        (bytearray(b"\0\xff"), b"\0\xff"),
        (b"", b""),
        (["x" * 100_000], ["x" * 100_000]),
    ],
    ids=["None", "JSON", "bytes", "empty", "large"],
)
def test_the_first_run_and_a_replay_return_the_same(store, result, returned):
    first = attempt(store, lambda job: job.step("a", lambda: result))
    replay = attempt(store, lambda job: job.step("a", never))
    assert first == replay == returned and type(first) is type(replay) is type(returned)


def test_json_past_the_limit_on_values_is_stored_as_a_file(store, monkeypatch):
    monkeypatch.setattr(limits, "VALUE_BYTES", 10)
    for function in (lambda: list(range(100)), never):
        assert attempt(store, lambda job, function=function: job.step("a", function)) == list(range(100))
    assert store.task("job").get("step::a").has_blob


def test_a_model_types_the_result_and_options_never_meet_the_functions_keywords(store):
    step, keywords = Step("a", model=Order), {"name": 1, "function": 2, "model": 3, "self": 4, "keep_after_task": 5}
    with pytest.raises(pydantic.ValidationError):
        attempt(store, lambda job: job.step(step, dict, **keywords))
    for function in (lambda **given: {"placed": f"2026-01-{len(given):02}"}, never):
        order = attempt(store, lambda job, function=function: job.step(step, function, **keywords))
        assert order == Order(placed=date(2026, 1, 5))


def test_a_name_is_any_text_and_keeps_its_case(store):
    names = ["a", "A", "a::b", "a:", "", "x\ny", "é" * 500, "é" * 501, "sha256", "~exact~", "\ud800", "a/../b?"]
    store.task("job").save("step::old::state", "by the convention of earlier releases")
    attempt(store, lambda job: [job.step(name, lambda n=n: n) for n, name in enumerate(names)])
    with ThreadPoolExecutor(4) as threads:
        replayed = attempt(store, lambda job: list(threads.map(lambda name: job.step(name, never), reversed(names))))
    assert replayed == list(range(len(names)))[::-1]
    listed = {step.name: step for step in store.task("job").steps()}
    assert {"a", "A", "a::b", "~exact~"} <= listed.keys() and "state" not in listed
    assert len([name for name in listed if name.startswith("x y [sha256:")]) == 1
    assert listed["A"].size == 1 and listed["A"].started is not None
    assert [store.task("job").forget_step(name) for name in listed] == [True] * len(names)


def test_an_error_is_never_stored_and_a_name_finishes_once_in_an_attempt(store):
    with store.task("job").running() as job:
        with pytest.raises(ZeroDivisionError):
            job.step("a", lambda: 1 / 0)
        assert list(job.steps()) == [] and job.step("a", int) == 0
        for handle in (job, store.task("job"), store.task("job", attempt=job.attempt)):
            with pytest.raises(StepRepeated):
                handle.step("a", never)
        assert job.forget_step("a") and not job.forget_step("a")
        assert job.step("a", str) == ""


def test_changed_arguments_raise_until_the_step_is_forgotten(store):
    first, same, other = (store.upload(name, data) for name, data in (("a", b"1"), ("b", b"1"), ("c", b"2")))
    attempt(store, lambda job: job.step("a", lambda *_, **__: 1, {"x": 1, "y": [b"1", first]}, {"p", "q"}, job, n=1))
    assert attempt(store, lambda job: job.step("a", never, {"y": (b"1", same), "x": 1.0}, {"q", "p"}, job, n=1)) == 1
    with store.task("job").running() as job:
        for argument in ({"x": 2, "y": [b"1", first]}, {"x": 1, "y": [b"2", first]}, {"x": 1, "y": [b"1", other]}):
            with pytest.raises(StepChanged):
                job.step("a", never, argument, {"p", "q"}, job, n=1)
        with pytest.raises(InvalidRequest, match="through a lambda"):
            job.step("b", never, object())
        with pytest.raises(InvalidRequest, match="not a list"):
            job.step("b", [])
        job.forget_step("a")
        assert job.step("a", len, "new") == 3


def test_a_file_is_stored_whole_or_not_at_all(store):
    def fail_inside_a_wrapper(file):
        with io.TextIOWrapper(file) as text:
            text.write("half")
            raise OSError

    data = bytes(range(256)) * 40_000
    with pytest.raises(OSError):
        attempt(store, lambda job: job.step_file("a", fail_inside_a_wrapper))
    assert list(store.task("job").steps()) == []
    written = attempt(
        store, lambda job: job.step_file(Step("a", content_type="a/b"), lambda file, n: file.write(data * n), 1)
    )
    replayed = attempt(store, lambda job: job.step_file("a", never, 1))
    assert (replayed.etag, replayed.content_type, replayed.sha256) == (
        written.etag,
        "a/b",
        hashlib.sha256(data).hexdigest(),
    )
    with pytest.raises(StepChanged, match="step_file"):
        attempt(store, lambda job: job.step("a", never, 1))


def test_of_two_calls_in_flight_one_result_counts(store):
    def overtaken(_file=None):
        store.task("job", attempt=0).step("a", lambda: "first")
        return "second"

    assert attempt(store, lambda job: job.step("a", overtaken)) == "first"

    def taken_over():
        assert attempt(store, lambda retry: retry.step("b", lambda: "the retry's")) == "the retry's"
        return "too late"

    with pytest.raises(Superseded), store.task("job").running() as job:
        with pytest.raises(Superseded):
            job.step("b", taken_over)
        job.step("c", never)
    assert store.task("job", attempt=0).step("b", never) == "the retry's"


def test_a_fresh_run_has_other_keys_and_does_a_kept_step_again(store, client):
    def work(text):
        return lambda job: (
            job.step_key("a"),
            job.step_key("A"),
            job.step(Step("a", keep_after_task=True), lambda: text),
        )

    key, other, result = attempt(store, work("first"))
    assert attempt(store, work("again"), cleanup_after=0) == (key, other, result) and key != other
    client.wait_task("job", until=lambda task: task.cleanup.status == "done")
    assert store.task("job", attempt=0).value("step::a") == "first"
    fresh, _, result = attempt(store, work("fresh"), cleanup_after=-1)
    assert (fresh != key, result, store.task("job", attempt=0).step_key("a")) == (True, "fresh", fresh)


def square(job, number):
    return job.step(f"square-{number}", pow, number, 2), job.step_key("k")


def test_another_process_runs_steps_of_the_same_attempt(store):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        results, key = attempt(store, lambda job: (pool.submit(square, job, 3).result(), job.step_key("k")))
    assert results == (9, key) and attempt(store, lambda job: job.step("square-3", never, 3, 2)) == 9


def test_a_new_step_is_one_request_and_replays_share_two(server, token):
    tap = Tap()
    with tap.on(StateClient(server.url, token)) as client:
        for expected in (1 + 30, 2):

            def work(job):
                tap.requests.clear()
                assert [job.step(f"n{n}", abs, n) for n in range(30)] == list(range(30))
                return len(tap.requests)

            assert attempt(client.store(), work) == expected


def test_a_stores_defaults_do_not_change_a_step(tmp_path):
    (tmp_path / "state-stores.yaml").write_text("stateStores: {DefaultStateStore: {defaultTtl: 60}}")
    with serve(tmp_path) as server, server.client() as client:
        attempt(client.store(), lambda job: job.step("a", int))
        for step in (Step("b", keep_after_task=True), Step("c", keep_after_task=True, ttl=3600)):
            attempt(client.store(), lambda job, step=step: job.step(step, int))
        assert [step.entry.ttl for step in client.store().task("job").steps()] == [-1, -1, 3600]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_a_file_whose_writes_were_not_awaited_is_not_saved(server, token, store):
    async def write(file):
        await file.write(b"text")

    async with AsyncStateClient(server.url, token) as client:
        job = client.store().task("job")
        with pytest.raises(InvalidRequest, match="never awaited"):
            await job.step_file("file", lambda file: pickle.dump([1], file))
        with pytest.raises(InvalidRequest, match="never awaited"):
            async with job.open("text", "w") as file:
                print("a line", file=file)
    with pytest.raises(TypeError, match="Use AsyncStateClient"):
        store.task("job").step_file("file", write)
    assert list(store.task("job").list()) == []
    gc.collect()


async def test_the_async_client_awaits_the_function(server, token):
    calls = []

    async def double(number):
        calls.append(number)
        await asyncio.sleep(0)
        return 2 * number

    async def write(file):
        await file.write(b"text")

    async with AsyncStateClient(server.url, token) as client:
        for order in (range(20), range(19, -1, -1)):
            with suppress(TaskFailed):
                async with client.store().task("job").running() as job:
                    results = await asyncio.gather(*(job.step(f"n{n}", double, n) for n in order))
                    assert results == [2 * n for n in order] and await job.step("plain", len, "ab") == 2
                    assert await job.download_bytes(await job.step_file("file", write)) == b"text"
                    raise TaskFailed("to be retried")
        assert sorted(calls) == list(range(20)) and len([step async for step in job.steps()]) == 22
