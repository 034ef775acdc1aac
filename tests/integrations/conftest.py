"""One `taskstate serve` from the main environment. The tests reach it through the pytest plugin, as users' would."""

import os
import subprocess

import pytest

from tests.support.guards import (  # noqa: F401 - fixtures and hooks
    collected_garbage,
    frozen_imports,
    pytest_configure,
    pytest_timeout_set_timer,
)
from tests.support.processes import ROOT, environment, eventually, listening

TASKSTATE = ROOT / ".venv" / "bin" / "taskstate"


@pytest.fixture(scope="session", autouse=True)
def data_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    # The default TTL shows that nothing relies on its absence, and the default concurrency likewise.
    stores = "stateStores: {Strict: {defaultTtl: 1, concurrency: firstWrite}}"
    (folder / "state-stores.yaml").write_text(stores)
    # The lowest body limit shows that nothing relies on a higher one.
    options = {"cwd": folder, "env": environment(TASKSTATE_SWEEP_SECONDS="0.5", TASKSTATE_BODY_LIMIT_BYTES="65536")}
    with (
        listening([TASKSTATE, "serve", "--port", "0", "--verbose"], folder / "serve.log", **options) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        create = [TASKSTATE, "token", "create", "--name", "tests", "--scopes", "*", "--isolation", "*"]
        patch.setenv("TASKSTATE_URL", server.url)
        patch.setenv("TASKSTATE_TOKEN", subprocess.check_output(create, text=True, **options).strip())
        yield folder / ".taskstate"


class Blobs:
    """The blobs that have reached the server's disk since the test began."""

    def __init__(self, folder):
        self._folder, self._earlier = folder, set()
        self._earlier = self.files()

    def files(self):
        found = {os.path.join(folder, name) for folder, _, names in os.walk(self._folder) for name in names}
        return found - self._earlier

    def assert_gone(self):
        eventually(lambda: not self.files(), "the blobs to be deleted")


@pytest.fixture
def blobs(data_folder):
    return Blobs(data_folder / "blobs")


@pytest.fixture
def requests_made(data_folder, taskstate_client):
    """Counts the requests that the server has logged."""

    def count():
        taskstate_client.stores()  # once this is answered, the earlier ones are in the log
        lines = (data_folder.parent / "serve.log").read_text().splitlines()
        return sum("/stores/" in line or "/tasks" in line for line in lines)

    return count
