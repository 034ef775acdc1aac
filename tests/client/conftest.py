import secrets

import pytest

from taskstate import StateClient
from tests.support import emulators as emulation
from tests.support.rehearsal import rehearsing
from tests.support.server import serve

REHEARSED = "client coordination examples large_values listing steps subtasks transfers waiting".split()
"""The main tests, which also run through `scripts/rehearse`."""


def pytest_generate_tests(metafunc):
    """A test runs on each kind of server, unless it chooses its own."""
    chosen = [mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")]
    if "server" in metafunc.fixturenames and "server" not in chosen:
        more = ["rehearsal"] if metafunc.definition.path.stem.removeprefix("test_") in REHEARSED else []
        metafunc.parametrize("server", ["embedded", "azure", *more], indirect=True, scope="session")


@pytest.fixture(scope="session")
def server(request, tmp_path_factory):
    """Shared, so it has emulators of its own, and each test is a tenant of its own."""
    folder = tmp_path_factory.mktemp("server")
    if request.param == "embedded":
        with serve(folder) as server:
            yield server
    elif request.param == "azure":
        with emulation.running(folder) as emulators, serve(folder, settings=emulators.settings) as server:
            yield server
    else:
        with rehearsing(folder) as server:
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
