"""What is published, and the real build of it."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

import pytest

from state.deploy import package
from state.deploy.errors import DeployFailed
from taskstate.protocol.app_code import app_files, code_digest
from tests.deploy.rig import ROOT

LOADS_THE_APP = """
import importlib.machinery, sys

def refuse(loader, data, path, **options):
    if "/lib/python3.13/" not in str(path):
        sys.exit(f"{path} had no usable bytecode")
    return compile(data, path, "exec")

importlib.machinery.SourceFileLoader.source_to_code = refuse
sys.path[:0] = sys.argv[1:]
import azure.functions, azure.monitor.opentelemetry, function_app, state.adapters.azure.blob, state.api.app
print(azure.functions.__version__[0])
"""


def tool(name: str) -> str:
    return subprocess.check_output([sys.executable, ROOT / "scripts/tools", name], text=True).strip()


@pytest.fixture
def staged(tmp_path, monkeypatch) -> Path:
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("PATH", os.pathsep.join([tool("uv"), tool("python313")]))
    package.stage(ROOT, tmp_path / "R&D app")
    return tmp_path / "R&D app"


def test_every_file_of_the_packages_is_published():
    listing = ["git", "ls-files", "state", "taskstate", "packages/js/client"]
    tracked = subprocess.check_output(listing, cwd=ROOT, text=True).splitlines()
    assert tracked and set(tracked) - set(app_files(ROOT)) == set()


def test_nothing_else_in_a_checkout_is_published_or_changes_its_digest(staged, tmp_path):
    strays = ["host.json.bak", "local.settings.json", "state/.taskstate/server.json", "state/wiring.py.orig"]
    for name in [*strays, "state/__pycache__/wiring.cpython-311.pyc", "taskstate/.DS_Store", "state-stores.yaml"]:
        (staged / name).parent.mkdir(exist_ok=True)
        (staged / name).touch()
    again = tmp_path / "again"
    package.stage(staged, again)
    assert sorted(path.relative_to(again).as_posix() for path in again.rglob("*") if path.is_file()) == app_files(ROOT)
    assert code_digest(staged) == code_digest(again) == code_digest(ROOT)


def test_azures_python_loads_the_build_from_bytecode_whatever_the_files_times(staged):
    package.add_packages(staged)
    for path in staged.rglob("*.py"):
        os.utime(path, (0, 0))
    python = [Path(os.environ["PATH"].split(os.pathsep)[1], "python"), "-I", "-S", "-B"]
    done = subprocess.run([*python, "-c", LOADS_THE_APP, staged, staged / package.PACKAGES], capture_output=True)
    assert (done.stdout, done.stderr) == (b"2\n", b"")
    assert code_digest(staged) == code_digest(ROOT)


def test_a_build_that_fails_says_what_it_needs(staged):
    (staged / "requirements.txt").write_text("not a requirement")
    with pytest.raises(DeployFailed, match=r"`uv pip install` failed.* Python 3\.13.* --remote-build"):
        package.add_packages(staged)
