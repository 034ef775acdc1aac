"""One `taskstate serve` from the main environment. The tests reach it through the pytest plugin, as users' would."""

# ruff: noqa: E402

import importlib.machinery
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import urllib3

from taskstate import StateClient

# The checkout is not on the path, so that the installed client is what is tested. The support code needs one package.
_rehearsal = importlib.machinery.PathFinder.find_spec("rehearsal", [str(Path(__file__).parents[2])])
sys.modules["rehearsal"] = importlib.util.module_from_spec(_rehearsal)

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
    stores = "stateStores: {Strict: {defaultTtl: 1, concurrency: firstWrite}, Split: {partitionDepth: 3}}"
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


@pytest.fixture
def rehearsal(tmp_path_factory, monkeypatch):
    """A client of a new rehearsal, with a first deployment's settings. TASKSTATE_URL and TASKSTATE_TOKEN lead to it.

    Use it in place of `taskstate_client`, which sets the same variables.
    """
    folder, python = tmp_path_factory.mktemp("rehearsal"), TASKSTATE.with_name("python")
    options = {"cwd": ROOT, "env": environment(TMPDIR=str(folder))}
    # The first installation may take longer than a server has to start.
    install = "from rehearsal.installing import front_command, worker_python; worker_python(); front_command()"
    subprocess.run([python, "-c", install], check=True, **options)
    with listening([python, "-m", "rehearsal", "--port", "0"], folder / "rehearse.log", **options) as process:
        printed = eventually(lambda: re.search(r"TASKSTATE_TOKEN=(\S+)\n", process.log.read_text()), "the token")
        monkeypatch.setenv("TASKSTATE_URL", process.url)
        monkeypatch.setenv("TASKSTATE_TOKEN", printed[1])
        with StateClient() as client:
            yield client


@pytest.fixture(scope="module")
def on_cosmos(tmp_path_factory):
    """A client of the app on the emulators, and a function that gives the Cosmos calls of some work."""

    def calls(work):
        sent()
        work()
        return sent()

    def sent():
        with urllib3.PoolManager() as http:
            return http.request("GET", f"{app.url}/sent").json()

    folder = tmp_path_factory.mktemp("counted")
    command = [TASKSTATE.with_name("python"), "-m", "tests.integrations.counted_app", folder]
    with (
        listening(command, folder / "app.log", cwd=ROOT, env=environment(), stdin=subprocess.PIPE) as app,
        StateClient(app.url, "unused") as client,
    ):
        yield client, calls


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
