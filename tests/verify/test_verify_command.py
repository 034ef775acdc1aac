import asyncio
import json
import signal

import pytest
from click.exceptions import Exit

from state.deploy.package import stage
from taskstate.cli.commands.verify import verify
from taskstate.protocol.errors import Forbidden, Misconfigured, StoreNotFound
from taskstate.verify import running
from taskstate.verify.probe import Check, expect
from tests.support.processes import ROOT
from tests.support.server import serve


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verify")
    (folder / "state-stores.yaml").write_text("stateStores: {Other: {}}")
    with serve(folder) as server:
        yield server


@pytest.fixture
def run_checks(server, monkeypatch):
    """The command in this process, with other checks."""

    def run(*checks, token=None, **options):
        monkeypatch.setattr(running, "CHECKS", [Check("mine", "Look here.", check) for check in checks])
        monkeypatch.setenv("TASKSTATE_URL", server.url)
        monkeypatch.setenv("TASKSTATE_TOKEN", token or server.token(isolation="*"))
        verify.make_context("verify", []).invoke(verify, **options)

    return run


def test_verify_passes_on_a_local_server(server):
    done = server.run("verify", "--store", "other")
    lines = done.stdout.decode().splitlines()
    assert (done.returncode, [line.split()[0] for line in lines]) == (0, ["ok"] * (len(running.CHECKS) + 1)), lines
    assert all(line.endswith(" RU  Other") for line in lines)
    assert server.run("ls", "--store", "other", "--all").stdout == b""


def test_a_failed_check_exits_1_and_says_what_to_look_at(run_checks, capfd):
    async def failing(probe):
        expect("The value", await probe.value(probe.entry("absent")), 1)

    with pytest.raises(Exit) as ended:
        run_checks(failing, store="Other", as_json=True)
    failed, removal = json.loads(capfd.readouterr().out)
    assert (ended.value.exit_code, failed["ok"], removal["ok"]) == (1, False, True)
    assert (failed["problem"], failed["lookAt"]) == ("The value was None, not 1.", "Look here.")


def test_with_a_source_the_app_must_run_that_code(run_checks, tmp_path, capfd):
    async def passing(_probe):
        pass

    def results():
        return [(result["check"], result["ok"]) for result in json.loads(capfd.readouterr().out)[:-1]]

    with pytest.raises(Misconfigured, match=r"lacks function_app\.py"):
        run_checks(passing, source=tmp_path)
    stage(ROOT, tmp_path)
    run_checks(passing, store="Other", as_json=True, source=tmp_path)
    assert results() == [("the published code", True), ("mine", True)]
    (tmp_path / "host.json").write_text("{}")
    with pytest.raises(Exit):
        run_checks(passing, store="Other", as_json=True, source=tmp_path)
    assert results() == [("the published code", False)]


def test_a_narrow_token_or_a_mistyped_store_is_named_before_any_check(server, run_checks):
    with pytest.raises(Forbidden, match="needs a token with the scope"):
        run_checks(token=server.token(["state:read", "state:write"]))
    with pytest.raises(StoreNotFound, match="no store named 'Typo'"):
        run_checks(store="Typo")


def test_after_sigterm_it_still_removes_its_tasks_from_every_store(server, run_checks):
    written = []

    async def interrupted(probe):
        written.append(await probe.save(f"{probe.new_task()[1]}/state/a", 1))
        if len(written) == 2:
            signal.raise_signal(signal.SIGTERM)
        await asyncio.Event().wait()

    with pytest.raises(Exit) as ended:
        run_checks(interrupted)
    with server.client() as client:
        assert (ended.value.exit_code, list(client.tasks())) == (143, [])
