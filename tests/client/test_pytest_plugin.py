"""The pytest plugin, in a project of a user's. tests/integrations runs it with the client distribution alone."""

import subprocess
import sys

from tests.support.manual import example
from tests.support.processes import environment

MORE = """
import os, subprocess, sys
import pytest

urls = set()

@pytest.mark.parametrize("again", range(2))
def test_ids_repeat(taskstate_client, again):
    urls.add(os.environ["TASKSTATE_URL"])
    assert len(urls) == 1
    assert list(taskstate_client.tasks()) == []
    child = "import taskstate; print(taskstate.StateClient().store('Orders').increment('n'))"
    assert subprocess.check_output([sys.executable, "-c", child]).strip() == b"1"
    with taskstate_client.store().task("export-7").running(cleanup_after=0) as job:
        job.save("page", 1, create_only=True)
"""


def run_pytest(project, **settings):
    command = [sys.executable, "-m", "pytest", "-p", "taskstate.integrations.pytest_plugin", "--basetemp=temp"]
    env = environment(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", **settings)
    return subprocess.run(command, cwd=project, env=env, capture_output=True, text=True)


def test_tests_share_one_new_server_and_no_state(tmp_path):
    (tmp_path / "test_manual.py").write_text(example("guides/testing.md"))
    (tmp_path / "test_more.py").write_text(MORE)
    (tmp_path / "state.py").write_text("raise SystemExit('the project has a module of this name')")
    (tmp_path / "state-stores.yaml").write_text("stateStores: {Orders: {scopes: [shop]}}")
    (tmp_path / "pytest.ini").write_text("[pytest]\ntaskstate_token_name = shop")
    result = run_pytest(tmp_path, TASKSTATE_URL="not ours", TASKSTATE_TOKEN="not ours", TASKSTATE_COSMOS="not ours")
    assert "3 passed" in result.stdout, result.stdout


def test_a_server_that_does_not_start_says_why(tmp_path):
    (tmp_path / "test_manual.py").write_text(example("guides/testing.md"))
    (tmp_path / "state-stores.yaml").write_text("stateStores: {Orders: {defaultTll: 5}}")
    assert "defaultTll" in run_pytest(tmp_path).stdout
