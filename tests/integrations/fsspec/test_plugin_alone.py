"""The pytest plugin with only the client distribution, which this environment has."""

import os
import subprocess
import sys

from taskstate import StateClient
from tests.support.manual import example


def run_manual(folder, **settings):
    (folder / "test_manual.py").write_text(example("guides/testing.md"))
    command = [sys.executable, "-m", "pytest"]
    return subprocess.run(command, cwd=folder, env=os.environ | settings, capture_output=True, text=True).stdout


def test_it_uses_the_server_in_the_environment_and_leaves_nothing_there(tmp_path):
    with StateClient() as owner:
        earlier = {task.id for task in owner.tasks(all_tenants=True)}
        assert "1 passed" in run_manual(tmp_path)
        assert {task.id for task in owner.tasks(all_tenants=True)} - earlier == set()


def test_it_says_what_is_missing(tmp_path, taskstate_client):
    assert "Install the full taskstate distribution" in run_manual(tmp_path, TASKSTATE_URL="")
    assert "must reach every tenant" in run_manual(tmp_path)  # this test's own token is bound to one
