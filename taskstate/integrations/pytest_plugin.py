"""Fixtures for testing worker code against a real server. Each test is a tenant of its own."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from taskstate import StateClient

_NO_SERVER = (
    "The taskstate fixtures need a server. Install the full taskstate distribution, which lets them start one, "
    "or set TASKSTATE_URL and TASKSTATE_TOKEN."
)
_NARROW_TOKEN = (
    "Each test gets a tenant of its own, so TASKSTATE_TOKEN must reach every tenant. "
    "Make it with: taskstate token create --name tests --scopes '*' --isolation '*'"
)


@dataclass(frozen=True)
class Server:
    url: str
    token: str = field(repr=False)
    """Has every scope, and reaches every tenant."""
    temporary: bool = False


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(
        "taskstate_token_name", "The name of the tests' token, for stores with a `scopes` list.", default="pytest"
    )


@pytest.fixture(scope="session")
def taskstate_server(tmp_path_factory: pytest.TempPathFactory, pytestconfig: pytest.Config) -> Iterator[Server]:
    """A server for the whole session: a new one, or with only the client installed, the one at TASKSTATE_URL.

    A new one uses none of your TASKSTATE_ variables. Its `token` reaches every tenant, so tests that use it are not
    isolated from each other. For a store that admits only some tokens' names, set `taskstate_token_name` in pytest's
    configuration.
    """
    # A new server comes first, because a developer's shell may well point at production.
    if entry_points(group="console_scripts", name="taskstate", module="state.cli"):
        with _serving(
            tmp_path_factory.mktemp("taskstate"), pytestconfig.rootpath, pytestconfig.getini("taskstate_token_name")
        ) as server:
            yield server
    elif (url := os.environ.get("TASKSTATE_URL")) and (token := os.environ.get("TASKSTATE_TOKEN")):
        yield Server(url, token)
    else:
        pytest.fail(_NO_SERVER, pytrace=False)


@pytest.fixture
def taskstate_client(taskstate_server: Server, monkeypatch: pytest.MonkeyPatch) -> Iterator[StateClient]:
    """A client that sees only this test's state and tasks. TASKSTATE_URL and TASKSTATE_TOKEN are set to match."""
    from taskstate import Forbidden, StateClient  # here, because pytest loads this plugin in every session

    tenant = f"pytest-{uuid.uuid4().hex}"
    with StateClient(taskstate_server.url, taskstate_server.token) as owner:
        try:
            token = owner.create_token(scopes=["*"], isolation_key=tenant).token
        except Forbidden:
            raise pytest.fail.Exception(_NARROW_TOKEN, pytrace=False) from None
        monkeypatch.setenv("TASKSTATE_URL", taskstate_server.url)
        monkeypatch.setenv("TASKSTATE_TOKEN", token)
        with StateClient() as client:
            yield client
        if not taskstate_server.temporary:
            owner.purge_tenant(tenant)
            owner.release_tenant(tenant)


@contextmanager
def _serving(folder: Path, project: Path, token_name: str) -> Iterator[Server]:
    """Runs in the project's folder, to find its state-stores.yaml, and without any setting that could name Azure."""
    environment = {name: value for name, value in os.environ.items() if not name.upper().startswith("TASKSTATE_")}
    # -P keeps a module of the project's that is named `state` from being run in place of ours.
    command = [sys.executable, "-P", "-m", "state"]
    data, log = ["--data", str(folder / "data")], folder / "serve.log"
    with (
        log.open("wb") as errors,
        subprocess.Popen(
            [*command, "serve", "--port", "0", *data],
            cwd=project,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
        ) as process,
    ):
        try:
            assert process.stdout is not None
            if not (url := re.search(rb"http://\S+", process.stdout.readline())):
                pytest.fail(f"taskstate serve did not start:\n{log.read_text()}", pytrace=False)
            create = [*command, "token", "create", "--name", token_name, "--scopes", "*", "--isolation", "*", *data]
            token = subprocess.check_output(create, env=environment, text=True).strip()
            yield Server(url[0].decode(), token, temporary=True)
        finally:
            process.terminate()
