"""`url(id)` leads to any entry, and a listing leads back to its id."""

import asyncio

import fsspec
import pytest

from taskstate import AsyncStateClient, Superseded, exact

TASKS = "DefaultStateStore/tasks"
IDS = [
    "Report.pdf",
    "In/Report.csv",
    f"out::{exact('Part-1')}",
    exact("a::b"),
    "..::.::up",
    "r[1].csv",
    "what?#*",
    "/::x",
    "a::/::b::c",
    "100%2F~2F",
    "long::" + "x" * 380 + "::y",
]


@pytest.fixture(params=["store", "task", "task with a slash", "sub-task"])
def handle(request, taskstate_client):
    store = taskstate_client.store()
    if request.param == "sub-task":
        taskstate_client.report_task("P", "running")
        return store.task("P").subtask("In/A").subtask("..")
    return {"store": store, "task": store.task("Export-7"), "task with a slash": store.task("a/[b]")}[request.param]


def test_a_url_reads_and_writes_any_entry_and_a_listing_gives_its_id(fs, handle):
    entries = [handle.upload(state_id, state_id.encode()) for state_id in IDS]
    for state_id, entry in zip(IDS, entries, strict=True):
        assert handle.url(entry) == handle.url(state_id)
        with fsspec.open(handle.url(state_id)) as file:
            assert file.read() == state_id.encode()
        with fsspec.open(handle.url(state_id), "wb") as file:
            file.write(entry.state_id.encode())
    assert len(list(handle.list())) == len(IDS)

    listed = fs.find(handle.url(), detail=True)
    assert list(listed) == fs.find(handle.url(), maxdepth=9)
    assert {info["id"] for info in listed.values()} == {entry.id for entry in entries}
    for path, info in listed.items():
        assert fs.cat_file(path) == handle.download_bytes(info["id"]) == info["state_id"].encode()


def test_tasks_are_listed_by_names_that_work_in_a_url(fs, taskstate_client):
    store = taskstate_client.store()
    for task_id in ("p", "a/b", "..", exact("A::b")):
        taskstate_client.report_task(task_id, "running")
    store.task("p").subtask("In/A").subtask("b")
    task_ids = sorted(task.task_id for task in taskstate_client.tasks())
    assert len(task_ids) == 6
    for task_id in task_ids:
        store.task(task_id).upload("who", task_id.encode())
    files = fsspec.open_files([f"taskstate://{path}" for path in fs.glob(f"{TASKS}/*/who")], "rt")
    with files as opened:
        assert sorted(file.read() for file in opened) == task_ids


def test_a_sub_tasks_url_writes_as_its_attempt(taskstate_client, job):
    taskstate_client.report_task(job.id, "running")
    part = taskstate_client.store().task(job.subtask("In/A").id)
    with pytest.raises(ZeroDivisionError), part.running() as first:
        options = first.storage_options
        raise ZeroDivisionError
    with part.running(), pytest.raises(Superseded):
        fsspec.filesystem("taskstate", **options).pipe(part.url("a"), b"late")


@pytest.mark.parametrize("name", ["a%2Fb", "a~2Fb", "p%3A%3Asubtask%3A%3Ax", "~00000000~a~2Fb"])
def test_a_name_that_only_looks_escaped_is_plain(fs, taskstate_client, name):
    fs.pipe(f"{TASKS}/{name}/{name}", b"1")
    assert taskstate_client.store().task(name).download_bytes(exact(name)) == b"1"


def test_an_id_that_is_an_escaped_name_has_a_url_of_its_own(fs, job):
    name = job.url("a/b").rsplit("/", 1)[1]
    job.upload("a/b", b"slash")
    job.upload(exact(name), b"name")
    assert (fs.cat(job.url("a/b")), fs.cat(job.url(exact(name)))) == (b"slash", b"name")


def test_the_spelling_stays_since_programs_store_urls(job):
    async def from_async_client():
        async with AsyncStateClient() as client:
            return client.store().task("p::subtask::x").url("In/a.csv")

    assert job.url("Out::Part-1") == f"taskstate://{TASKS}/export-7/out/part-1"
    assert (
        asyncio.run(from_async_client()) == f"taskstate://{TASKS}/~6f8e6dd7~p~3A~3Asubtask~3A~3Ax/~94afe917~in~2Fa.csv"
    )
