"""What a new process loads. A short-lived one spends most of its time on that."""

import subprocess
import sys

import pytest

from tests.support.commands import out
from tests.support.processes import ROOT, environment
from tests.support.server import serve

FULL = "import state.cli; state.cli.main()"
CLIENT_ONLY = "import taskstate.cli; taskstate.cli.main()"
NOT_FOR_BLOCKING = {
    "aiohttp",
    "asyncio",
    "azure",
    "jwt",
    "opentelemetry",
    "pydantic",
    "rich",
    "taskstate.archive",
    "yaml",
}


@pytest.fixture(scope="module")
def loaded_by(tmp_path_factory):
    def loaded_by(program, *arguments):
        report = "import atexit, sys; atexit.register(lambda: print('\\n', *sys.modules))\n"
        command = [sys.executable, "-c", report + program, *arguments]
        return set(out(subprocess.run(command, cwd=ROOT, env=settings, capture_output=True)).splitlines()[-1].split())

    with serve(tmp_path_factory.mktemp("imports")) as server, server.client() as client:
        client.store().save("a", 1)
        settings = environment(TASKSTATE_URL=server.url, TASKSTATE_TOKEN=server.token())
        yield loaded_by


@pytest.mark.parametrize(
    ("words", "module"),
    [
        ("get a", "entries"),
        ("set a 1", "entries"),
        ("ls", "listing"),
        ("task ls", "tasks"),
        ("run --task job --reopen -- true", "running"),
        ("lock a -- true", "locks"),
    ],
)
@pytest.mark.parametrize(
    ("program", "of_the_app"), [(FULL, {"state.cli"}), (CLIENT_ONLY, set())], ids=["all", "client"]
)
def test_a_command_imports_only_what_it_uses(loaded_by, program, of_the_app, words, module):
    loaded = loaded_by(program, *words.split())
    ours = {name for name in loaded if name.startswith(("state.", "taskstate.cli.commands."))}
    assert ours == {f"taskstate.cli.commands.{module}", *of_the_app}
    assert loaded & NOT_FOR_BLOCKING == set()


def test_the_blocking_client_loads_nothing_of_the_async_one_even_when_an_attempt_fails(loaded_by):
    program = """
import contextlib, taskstate
store = taskstate.StateClient().store()
with contextlib.suppress(ZeroDivisionError), store.task("failing").running() as job:
    job.save("a", store.value("a"))
    1 / 0
"""
    assert loaded_by(program) & {*NOT_FOR_BLOCKING, "click"} == set()


@pytest.mark.parametrize("module", ["taskstate", "taskstate.integrations.pytest_plugin"])
def test_the_package_and_the_pytest_plugin_load_no_client_until_it_is_used(loaded_by, module):
    assert loaded_by(f"import {module}") & {"msgspec", "taskstate.client"} == set()
