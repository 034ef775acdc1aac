"""What the client returns can be passed back to it, and on to FastAPI and pydantic."""

import json
import pickle

import httpx
import msgspec
import pytest
import yaml
from fastapi import FastAPI
from pydantic import BaseModel

from taskstate import Entry, InvalidKey, InvalidRequest, Result, RouteNotFound, StateClient, TaskInfo


@pytest.fixture
def job(client):
    return client.store().task("job")


@pytest.mark.parametrize(
    "name", [lambda entry: entry, lambda entry: entry.id, lambda e: pickle.loads(pickle.dumps(e.id))]
)
def test_an_entry_and_its_id_name_that_entry(client, job, name):
    entry = job.save("Page::1", 1)
    job.save(name(entry), 2)
    job.transaction().patch(name(entry), increment=1).commit()
    job.update(name(entry), lambda count: count + 1)
    job.save_many({entry.id: job.value(name(entry)) + 1})
    assert [(each.id, each.value) for each in job.list(values=True)] == [(entry.id, 5)]
    assert client.get(name(entry)).value == job.get_many([name(entry)])[0].entry.value == 5
    assert client.store().copy(name(entry), "copy").size == 1
    assert job.delete(name(entry)) and list(job.list()) == []


def test_an_entry_of_another_place_is_refused_and_plain_text_is_only_text(client, job):
    entry = job.save("a", 1)
    for elsewhere in (client.store(), client.store().task("another")):
        for name in (entry, entry.id):
            with pytest.raises(InvalidKey, match="another store, task or tenant"):
                elsewhere.delete(name)
    with pytest.raises(InvalidKey, match="entry's `id`"):
        client.store().task(entry.id)
    assert job.save(str(entry.id), 2).id != entry.id and job.value("a") == 1


def test_a_task_and_its_id_name_that_task(client, job):
    job.save("a", 1)
    task = client.get_task("job")
    assert isinstance(task, TaskInfo)
    assert client.store().task(task).value("a") == client.store().task(task.id).value("a") == 1
    assert client.cancel_task(task.id).id == client.wait_task(task).id == task.id
    with pytest.raises(InvalidKey, match="task's `id`"):
        job.save(task.id, 1)
    planned = client.remove_task(task, dry_run=True)
    removed = client.remove_task(task.id, if_version=planned.version)
    assert dict(removed) == dict(planned) | {"version": None} and [
        amount.bytes for amount in removed.stores.values()
    ] == [1]


async def test_results_go_through_fastapi_and_pydantic(client, job):
    class Report(BaseModel):
        entry: Entry
        task: TaskInfo
        results: list[Result]

    def report():
        return Report(entry=job.get("a"), task=client.get_task("job"), results=job.get_many(["a", "absent"]))

    entry, app = job.save("a", {"page": 900}), FastAPI()
    app.get("/untyped")(lambda: job.get("a"))
    app.get("/typed", response_model=Entry)(lambda: job.get("a"))
    app.get("/list")(lambda: list(job.list()))
    app.get("/report", response_model=Report)(report)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app.test") as http:
        paths = ("/untyped", "/typed", "/list", "/report", "/openapi.json")
        untyped, typed, listed, nested, document = [(await http.get(path)).json() for path in paths]
    assert "etag" in json.dumps(document)
    for body in (untyped, typed, nested["entry"], nested["results"][0]["entry"]):
        assert (body["id"], body["etag"], body["value"]) == (entry.id, entry.etag, {"page": 900})
    assert listed[0]["stateId"] == "a" and "value" not in listed[0]
    assert (nested["task"]["taskId"], nested["results"][1]["error"]["code"]) == ("job", "not_found")
    assert Report.model_validate_json(report().model_dump_json()).entry.value == {"page": 900}


def test_a_url_that_ends_in_api_gives_no_default(server, token):
    with StateClient(f"{server.url}/api", token) as client, pytest.raises(RouteNotFound, match="no /api after it"):
        client.store().value("page", default=0)


def test_an_etag_for_an_id_that_is_not_written_is_refused(job):
    etag = job.save("page", 1).etag
    with pytest.raises(InvalidRequest, match="'pgae', which is not one of the ids"):
        job.save_many({"page": 2}, etags={"pgae": etag})
    with pytest.raises(InvalidRequest, match="'pgae', which is not one of the ids"):
        job.delete_many(["page"], etags={"pgae": etag})
    assert job.value("page") == 1


def test_results_can_be_written_by_other_encoders(client, job):
    entry, task = job.save("a", 1), client.get_task("job")
    for result in (entry, task):
        assert msgspec.json.decode(msgspec.json.encode(result))["id"] == result.id
    assert yaml.safe_load(yaml.safe_dump(dict(entry)["id"])) == entry.id
