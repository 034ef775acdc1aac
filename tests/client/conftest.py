import secrets

import pytest

from taskstate import StateClient
from tests.support import emulators as emulation
from tests.support.server import serve


@pytest.fixture(scope="session", params=["embedded", "azure"])
def server(request, tmp_path_factory):
    """Shared, so it has emulators of its own, and each test is a tenant of its own."""
    folder = tmp_path_factory.mktemp("server")
    if request.param == "embedded":
        with serve(folder) as server:
            yield server
    else:
        with emulation.running(folder) as emulators, serve(folder, settings=emulators.settings) as server:
            yield server


@pytest.fixture
def token(server):
    return server.token(isolation=secrets.token_hex(4))


@pytest.fixture
def client(server, token):
    with StateClient(server.url, token) as client:
        yield client


@pytest.fixture
def store(client):
    return client.store()
