"""Which managed identity the app asks for, seen at a token endpoint on loopback."""

import asyncio

import pytest
from aiohttp import web

from state.adapters.azure.credentials import Identity, managed_identity
from state.config.settings import Settings
from state.ports import Clock, Event
from state.wiring import azure_accounts, event_sink
from taskstate.protocol.errors import Misconfigured
from tests.support.loopback import serving
from tests.support.server import taskstate


@pytest.fixture
async def endpoints():
    """The SDKs ask for a token before they connect, and get none. So nothing ever reaches this server."""
    async with serving(web.HTTPBadRequest) as plain:
        url = plain.replace("http", "https")
        yield {
            "TASKSTATE_COSMOS__accountEndpoint": url,
            "TASKSTATE_BLOB__serviceUri": f"{url}/account",
            "TASKSTATE_COSMOS_MEDIA__accountEndpoint": url,
            "TASKSTATE_BLOB_MEDIA__serviceUri": f"{url}/media",
            "TASKSTATE_EVENTS_ENDPOINT": f"{url}/api/events",
        }


@pytest.fixture
async def asked(monkeypatch):
    """The client id of each request for a token. With these variables set, the SDK tries no other endpoint."""
    client_ids = []

    async def refuse(request):
        client_ids.append(request.query.get("client_id"))
        return web.json_response({"message": "No such identity."}, status=400)

    async with serving(refuse) as url:
        monkeypatch.setenv("IDENTITY_ENDPOINT", url)
        monkeypatch.setenv("IDENTITY_HEADER", "made-up")
        yield client_ids


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, [None] * 5),
        ({"AZURE_CLIENT_ID": " "}, [None] * 5),
        ({"AZURE_CLIENT_ID": "all"}, ["all"] * 5),
        ({"TASKSTATE_COSMOS__clientId": "hub", "TASKSTATE_BLOB__CLIENTID": "files"}, ["hub", "files", *[None] * 3]),
        ({"AZURE_CLIENT_ID": "all", "TASKSTATE_BLOB_MEDIA__clientId": "own"}, ["all", "all", "all", "own", "all"]),
    ],
)
async def test_each_connection_signs_in_as_the_identity_that_is_named_for_it(asked, endpoints, given, expected):
    settings, identity = Settings.read(endpoints | given), Identity(managed_identity)
    accounts = list(map(azure_accounts(settings, identity, Clock()), (None, "media")))
    sink, found = event_sink(settings, identity), []
    uses = [use for one in accounts for use in (one.table("a").open(), one.blobs("a").stat("b"))]
    for use in [*uses, sink.publish([Event("1", "type", "subject", 0, {})])]:
        with pytest.raises(Misconfigured, match="Check the app's key or roles"):
            await use
        found += set(asked)
        asked.clear()
    for opened in (*accounts, sink, identity):
        await opened.close()
    assert found == expected


async def test_serve_uses_a_managed_identity_when_told_to_and_only_then(asked, endpoints, tmp_path):
    def serve(*options, **more):
        settings = endpoints | {"AZURE_CLIENT_ID": "mine", "PATH": str(tmp_path)} | more  # no az is on that PATH
        done = taskstate("serve", "--port", "0", *options, cwd=tmp_path, **settings)
        assert done.returncode == 1 and b"Check the app's key or roles" in done.stderr, done.stderr
        found = set(asked)
        asked.clear()
        return found

    assert await asyncio.to_thread(serve) == set()
    assert await asyncio.to_thread(serve, "--managed-identity") == {"mine"}
    assert await asyncio.to_thread(serve, TASKSTATE_MANAGED_IDENTITY="true") == {"mine"}
