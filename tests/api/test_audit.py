import json
import logging

import pytest
from opentelemetry import trace

from tests.support.app import LARGE, STATE, STORE, TASK, ok

AUDITED = "stateStores: {DefaultStateStore: {audit: true}, Plain: }"
SECRET = "a value that is never logged"


@pytest.fixture
def lines(caplog):
    """Gives the lines since it was last called, as the values of the named fields."""

    def lines(*fields):
        found = [record.getMessage() for record in caplog.records if record.name == "taskstate.audit"]
        caplog.clear()
        assert not any(SECRET in text or "eyJ" in text or "\n" in text for text in found)
        return [tuple(map(line.get, fields)) if fields else line for line in map(json.loads, found)]

    return lines


async def test_a_line_says_who_did_what_where_and_when(app, lines):
    api = app.caller("*", name="billing", isolation="Acme")
    await api.save("Session::9::cart", SECRET, TASK)
    response = await api.post(f"{TASK}/bulk/delete-prefix", json={"prefix": "session::9"})
    (line,) = lines()
    assert line.pop("time").endswith("Z") and line == {
        "event": "audit",
        "action": "delete_prefix",
        "outcome": "ok",
        "caller": "billing",
        "tokenId": ok(await api.get("/tokens/self"))["id"],
        "tenant": "acme",
        "task": "job",
        "store": "DefaultStateStore",
        "prefix": "session::9",
        "deleted": 1,
        "requestId": response.headers["x-request-id"],
    }


async def test_what_is_always_logged_and_what_is_not(app, lines):
    api = app.caller("*", isolation="*", headers={"x-isolation-key": "acme"})
    await api.save("a", SECRET, TASK, sensitive=True)
    await api.save("b", SECRET)
    await api.value("a", TASK)
    await api.delete(f"{STATE}/absent")
    await api.post(f"{STORE}/bulk/delete-prefix", json={"prefix": "b", "dryRun": True})
    await api.delete("/tasks/job?dryRun=true")
    ok(await api.put(f"{STORE}/locks/l", json={"holder": "h" * 16}))
    assert lines() == []

    minted = ok(await api.post("/tokens", json={"name": "w1", "taskId": "job"}))
    ok(await api.post("/tokens/revoke", json={"token": minted["token"]}))
    assert [(action, token["id"]) for action, token in lines("action", "token")] == [
        ("mint_token", minted["id"]),
        ("revoke_token", minted["id"]),
    ]
    ok(await api.delete(f"{STORE}/locks/l"))
    ok(await api.delete("/tasks/job"))
    ok(await api.post("/purge"))
    ok(await api.delete("/tenants/acme"))
    assert lines("action", "tenant", "task", "deleted") == [
        ("break_lock", "acme", None, 1),
        ("remove_task", "acme", "job", 1),
        ("purge_tenant", "acme", None, 1),
        ("release_tenant", "acme", None, None),
    ]


async def test_cancels_and_reopenings_however_they_are_asked_for(app, api, lines):
    for status in ("running", "failed", "running"):
        ok(await api.report(status))
    assert lines() == []
    for status in ("failed", "running", "canceled", "failed"):
        ok(await api.report(status, reopen=True))
    assert lines("action") == [("reopen_task",), ("cancel_task",), ("reopen_task",)]
    ok(await api.report("canceled"))
    ok(await api.report("running"))
    ok(await api.report("succeeded"))
    await api.report("canceled")
    ok(await api.post("/tasks/job/attempts", json={"reopen": True}))
    assert lines("action", "outcome") == [
        ("cancel_task", "ok"),
        ("reopen_task", "ok"),
        ("cancel_task", "task_completed"),
        ("reopen_task", "ok"),
    ]
    for status in ("canceled", "running"):
        await app.orchestrate("task::job", status=status)
        await app.feed()
    assert lines("action", "caller", "task") == [("cancel_task", None, "job"), ("reopen_task", None, "job")]


async def test_a_task_that_is_only_remembered_as_ended_is_not_logged_as_reopened(app, api, lines):
    ok(await api.report("succeeded"))
    ok(await app.another().api.report("running", reopen=True))
    assert lines("action") == [("reopen_task",)]
    ok(await api.report("running", reopen=True))
    assert lines() == []


async def test_an_audited_store_logs_every_delete_with_its_own_outcome(make_app, lines):
    api = make_app(AUDITED).api
    for state_id in ("p::1::a", "p::1::b", "p::1::c", 'p::1::"d'):
        await api.save(state_id, SECRET)
    await api.delete(f"{STATE}/p::1::a")
    await api.delete("/stores/Plain/state/a")
    await api.post(f"{STORE}/bulk/delete", json={"items": [{"id": "p::1::a"}, {"id": "p::1::b", "etag": "old"}]})
    await api.transact({"op": "delete", "id": "p::1::c"}, {"op": "check", "id": "p::1::absent"})
    await api.transact({"op": "save", "id": "p::1::e", "value": SECRET}, {"op": "delete", "id": 'p::1::"d'})
    assert lines("key", "outcome", "deleted") == [
        ("p::1::a", "ok", 1),
        ("p::1::a", "ok", 0),
        ("p::1::b", "precondition_failed", None),
        ("p::1::c", "precondition_failed", None),
        ('p::1::"d', "ok", 1),
    ]


async def test_an_audited_store_logs_every_way_to_sensitive_content(make_app, lines):
    app = make_app(AUDITED)
    api = app.api
    etag = (await api.save("value", {"secret": SECRET}, sensitive=True))["etag"]
    await api.save("large", LARGE, sensitive=True)
    await api.save_blob("file", SECRET.encode(), sensitive=True)
    await api.save("open", 1)
    await api.value("open")
    await api.ids()
    await api.get(f"{STATE}/file")
    await api.get(f"{STATE}/value", headers={"if-none-match": etag})
    await api.get(f"{STATE}/file/blob", headers={"range": "bytes=999-"})
    await app.caller("state:read").get(f"{STATE}/value")
    assert lines() == []

    for keys, request in (
        (["value"], api.get(f"{STATE}/value")),
        (["large"], api.get(f"{STORE}/references/state::large")),
        (["large", "value"], api.ids(values=True)),
        (["value"], api.post(f"{STORE}/bulk/get", json={"ids": ["value", "open"]})),
        (["value"], api.transact({"op": "get", "id": "value"})),
        (["value"], api.patch(f"{STATE}/value", json={"merge": {}})),
        (["file"], api.get(f"{STATE}/file/blob")),
        (["file"], api.get(f"{STATE}/file/blob-url")),
        (["file"], api.get(f"{STATE}/file/download")),
    ):
        await request
        assert lines("action", "key") == [("read_sensitive", key) for key in keys]
    for route in ("state", "children"):
        ok(await api.get(f"{STORE}/{route}", params={"prefix": "p", "where": json.dumps({"secret": SECRET})}))
        assert lines("action", "prefix") == [("search", "p")]
    source = {"stateStoreName": "DefaultStateStore", "stateId": "value"}
    ok(await api.post("/stores/Plain/state/leak/copy", json={"source": source, "sensitive": False}))
    ((action, key, target),) = lines("action", "key", "to")
    assert (action, key, target["store"], target["key"]) == ("copy", "value", "Plain", "leak")


async def test_a_line_is_outside_the_trace_so_that_no_sampler_drops_it(api):
    class Noting(logging.Handler):
        def emit(self, record):
            in_a_trace.append(trace.get_current_span().get_span_context().is_valid)

    in_a_trace, logger, handler = [], logging.getLogger("taskstate"), Noting()
    logger.addHandler(handler)  # as the Functions worker attaches its exporter
    try:
        with trace.use_span(trace.NonRecordingSpan(trace.SpanContext(1, 1, is_remote=True))):
            await api.report("canceled")
    finally:
        logger.removeHandler(handler)
    assert in_a_trace[:1] == [False]
