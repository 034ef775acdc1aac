"""Every reply echoes its request's id, by which a client tells it from a proxy's."""

import azure.functions as func
import pytest

from state.functions import Host
from taskstate.protocol.errors import Misconfigured
from tests.support.app import ORIGIN, STATE, problem


async def test_every_kind_of_reply_echoes_the_id(app, api):
    etag = (await api.save("a", 1))["etag"]
    for status, caller, method, path, headers in [
        (200, api, "HEAD", f"{STATE}/a", {}),
        (304, api, "GET", f"{STATE}/a", {"if-none-match": etag}),
        (307, api, "GET", f"{ORIGIN}/console", {}),
        (400, api, "GET", f"{STATE}/%FF", {}),
        (401, app.anonymous, "GET", f"{STATE}/a", {}),
        (404, api, "GET", "/nowhere", {}),
        (405, api, "POST", f"{STATE}/a", {}),
        (405, api, "POST", f"{ORIGIN}/console", {}),
    ]:
        reply = await caller.request(method, path, headers=headers | {"x-client-request-id": f"id-{status}"})
        assert (reply.status_code, reply.headers["x-client-request-id"]) == (status, f"id-{status}")


@pytest.mark.parametrize("path", ["/nowhere", f"{ORIGIN}/api/api/v1{STATE}/a", f"{ORIGIN}/api/console/nothing.js"])
async def test_an_unknown_path_is_not_a_missing_entry(api, path):
    assert problem(await api.get(path)) == (404, "route_not_found")


async def test_a_signed_url_echoes_blob_storages_request_id(app, api):
    ticket, named = await api.begin("a"), {"x-ms-client-request-id": "0a1b-2c"}
    replies = [await app.anonymous.put(ticket["url"], content=b"bytes", headers=ticket["headers"] | named)]
    await api.complete("a", ticket)
    url = (await api.get(f"{STATE}/a/blob-url")).json()["url"]
    replies.append(await app.anonymous.get(url, headers=named))
    if not app.emulators:  # Azurite leaves the id out of its errors
        replies.append(await app.anonymous.get(url.replace("sig=", "sig=0"), headers=named))
    assert [reply.status_code for reply in replies] == [201, 200, 403][: len(replies)]
    assert {reply.headers["x-ms-client-request-id"] for reply in replies} == {"0a1b-2c"}


@pytest.mark.parametrize(
    ("error", "status", "code"),
    [
        (Misconfigured("No settings."), 503, "misconfigured"),
        (TimeoutError(), 503, "outcome_unknown"),
        (KeyError("secret"), 500, "internal_error"),
    ],
)
async def test_the_functions_bridge_echoes_the_id_when_the_app_cannot_answer(monkeypatch, error, status, code):
    def failing(host):
        raise error

    monkeypatch.setattr(Host, "_app", property(failing))
    monkeypatch.setattr(Host, "__init__", lambda host: setattr(host, "_bytes_moved", 0))
    request = func.HttpRequest("GET", f"{ORIGIN}/api/v1/health", headers={"X-Client-Request-Id": "id-1"}, body=b"")
    reply = await Host().http(request)
    assert (reply.status_code, reply.headers["x-client-request-id"]) == (status, "id-1")
    assert code.encode() in reply.get_body() and b"secret" not in reply.get_body()
