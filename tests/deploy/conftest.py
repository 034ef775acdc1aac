from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import AsyncMock

import jwt
import pytest

from state.deploy import signingkeys, steps
from state.deploy.templates import BICEP
from taskstate.verify import running
from tests.deploy.rig import KEY, OPERATOR, ROOT, SAMPLE, Terminal
from tests.deploy.standin import Cloud
from tests.support.processes import eventually


@pytest.fixture(scope="session")
def bicep() -> Callable[..., None]:
    """Runs Bicep, and fails on a warning too: a misspelt property is no more than that."""
    folder = subprocess.check_output([sys.executable, ROOT / "scripts/tools", "bicep"], text=True).strip()

    def run(*arguments: object) -> None:
        command = [f"{folder}/bicep", *map(str, arguments), "--no-restore"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, done.stdout + done.stderr) == (0, "")

    return run


@pytest.fixture(scope="session")
def compiled(bicep, tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("compiled")
    for name in ("main", "subscriptions"):
        bicep("build", BICEP / f"{name}.bicep", "--outdir", folder)
    return folder


@pytest.fixture(scope="session")
def app_url(tmp_path_factory) -> Iterator[str]:
    """The real app, with the stores of the sample file."""
    data = tmp_path_factory.mktemp("app")
    environment = {name: value for name, value in os.environ.items() if not name.upper().startswith("TASKSTATE_")}
    command = [sys.executable, "-m", "state", "serve", "--data", data, "--port", "0", "--config", SAMPLE]
    with subprocess.Popen(command, cwd=ROOT, env=environment | {"TASKSTATE_SIGNING_KEYS": KEY}) as server:
        try:
            eventually(lambda: (data / "server.json").exists() or server.poll() is not None, "the app to start")
            assert server.poll() is None, "the app did not start"
            yield json.loads((data / "server.json").read_text())["url"]
        finally:
            server.terminate()


@pytest.fixture
def live_terminal(compiled, app_url, tmp_path, monkeypatch) -> Terminal:
    """Its deployments end at the real app."""
    monkeypatch.setattr(running, "CHECKS", running.CHECKS[:2])  # tests/verify runs them all
    monkeypatch.setattr(signingkeys, "secrets", SimpleNamespace(token_hex=lambda _bytes: KEY))
    return _terminal(compiled, app_url, tmp_path, monkeypatch)


@pytest.fixture
def terminal(compiled, tmp_path, monkeypatch) -> Terminal:
    """Its deployments verify nothing, so they may have any stores."""
    monkeypatch.setattr(steps, "verify_stores", AsyncMock(return_value=[]))
    return _terminal(compiled, "https://app.invalid", tmp_path, monkeypatch)


def _terminal(compiled: Path, url: str, folder: Path, monkeypatch: pytest.MonkeyPatch) -> Terminal:
    terminal = Terminal(folder, Cloud(str(compiled), url, jwt.encode({"oid": OPERATOR}, "unverified" * 4)))
    monkeypatch.setenv("PATH", str(terminal.bin))  # alone, so that a real az is out of reach
    monkeypatch.chdir(folder)
    return terminal
