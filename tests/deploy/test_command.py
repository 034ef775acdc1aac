"""`taskstate deploy` against stand-ins for az and func, and the real app on loopback."""

from __future__ import annotations

import io
import os
import re
import secrets
import subprocess
import sys
import sysconfig
from types import SimpleNamespace

import click
import httpx
import pytest

from state.api.auth.tokens import issue_token
from state.deploy import package, retry, signingkeys
from state.deploy.errors import DeployFailed
from state.deploy.signingkeys import ensure_signing_key
from state.deploy.tools import Az
from taskstate.protocol.errors import Misconfigured
from taskstate.verify import running
from taskstate.verify.probe import Check, expect
from tests.deploy.rig import KEY, NAMES, ROOT, SAMPLE
from tests.deploy.standin import SUBSCRIPTION, Cloud

APP = ["function_app.py", "host.json", "packages", "requirements.txt", "state", "taskstate"]
LOOKING = [
    "az account show",
    "az account get-access-token",
    "az functionapp list-flexconsumption-locations",
    "az functionapp list-flexconsumption-runtimes",
]
FIRST_RUN = [
    *LOOKING,
    "az group exists",
    "uv pip install",
    "uv run",
    "az group create",
    "az deployment group create",
    "az keyvault secret list",
    "az deployment group create",
    "az keyvault secret show",
    f"func azure functionapp publish {NAMES.app}",
    "az functionapp config appsettings set",
    "az eventgrid system-topic list",
    "az deployment group create",
]


def commands(cloud: Cloud) -> list[str]:
    return [" ".join(call).partition(" --")[0] for call in cloud.calls]


def test_a_first_run_goes_from_nothing_to_a_working_url(live_terminal, app_url, capfd):
    cloud = live_terminal.deploy("--config", SAMPLE)
    out, err = capfd.readouterr()
    assert commands(cloud) == FIRST_RUN
    assert cloud.published == [".python_packages", *APP]
    assert re.search(r"^ok +the published code ", err, re.MULTILINE)
    assert out == f"TASKSTATE_URL={app_url}\n"
    assert re.search(r"^ok +etags .* VideoState$", err, re.MULTILINE)
    assert f"--vault-name {NAMES.app} --name signing-keys" in err
    token = issue_token(KEY, name="reader")
    left = httpx.get(f"{app_url}/api/v1/stores/Carts/state", headers={"Authorization": f"Bearer {token}"})
    assert left.json()["items"] == []


def test_no_secret_is_shown_or_put_on_a_command_line(live_terminal, capfd):
    live_terminal.deploy()
    with live_terminal.changing() as cloud:
        cloud.app_settings["THEIR_PASSWORD"] = "hunter2"
    cloud = live_terminal.deploy()
    visible = "".join(capfd.readouterr()) + repr(cloud.calls) + repr(cloud.history)
    for secret in (KEY, "hunter2", cloud.access_token, "eyJ"):
        assert secret not in visible


@pytest.mark.parametrize(
    ("call", "after_effect"),
    [(call, False) for call in range(len(FIRST_RUN))]
    + [(call, True) for call, command in enumerate(FIRST_RUN) if command.endswith(("create", "set", NAMES.app))],
)
def test_a_failure_at_any_call_stops_there_and_a_second_run_finishes(live_terminal, call, after_effect, capfd):
    with live_terminal.changing() as cloud:
        cloud.fail_call, cloud.fail_after_effect = call, after_effect
    with pytest.raises(DeployFailed, match=FIRST_RUN[call].removesuffix(f" {NAMES.app}")) as failure:
        live_terminal.deploy()
    assert "\n" not in failure.value.detail
    assert commands(live_terminal.cloud) == FIRST_RUN[: call + 1]
    assert "TASKSTATE_URL" not in capfd.readouterr().out

    cloud = live_terminal.deploy()
    assert cloud.secret_versions == {"signing-keys": [KEY]}
    assert len(cloud.all("EventGrid/systemTopics/eventSubscriptions")) == 1


def test_an_app_that_refuses_the_write_fails_the_deployment(live_terminal, capfd):
    with live_terminal.changing() as cloud:
        cloud.secret_versions["signing-keys"] = ["unknown-to-the-app" * 2]
    with pytest.raises(DeployFailed, match=r"first was the published code, in DefaultStateStore. unauthorized: \w"):
        live_terminal.deploy()
    assert capfd.readouterr().out == ""


def test_only_the_checks_that_failed_are_tried_again(live_terminal, monkeypatch):
    tries = []

    async def fails_once(_probe):
        tries.append("flaky")
        expect("The number of tries", tries.count("flaky"), 2)

    async def passes(_probe):
        tries.append("sound")

    monkeypatch.setattr(running, "CHECKS", [Check("sound", "", passes), Check("flaky", "", fails_once)])
    monkeypatch.setattr(retry, "PAUSE_SECONDS", 0)
    live_terminal.deploy("--wait-minutes", 5)
    assert tries == ["sound", "flaky", "flaky"]


def test_a_store_that_admits_no_token_is_not_tried(live_terminal, tmp_path, capfd):
    (tmp_path / "state-stores.yaml").write_text("stateStores: {Shut: {scopes: []}}")
    live_terminal.deploy()
    assert "Not trying Shut" in capfd.readouterr().err


def test_the_keys_of_a_rotation_stay_and_the_first_signs(live_terminal):
    with live_terminal.changing() as cloud:
        cloud.secret_versions["signing-keys"] = [f"{KEY},{'older' * 8}"]
    assert live_terminal.deploy().secret_versions == cloud.secret_versions


@pytest.mark.parametrize("other_run", ["has made its key", "is making its key"])
def test_two_first_runs_that_both_find_no_key_end_with_the_same(terminal, monkeypatch, other_run):
    def first_key():
        return ensure_signing_key(Az(SUBSCRIPTION), NAMES, None)

    def overtaken(_bytes):
        monkeypatch.setattr(signingkeys, "secrets", secrets)
        if other_run == "has made its key":
            keys.append(first_key())
        else:
            with terminal.changing() as cloud:
                cloud.active_deployments = ["taskstate-signing-key"]
        return KEY

    def let_the_other_finish(_seconds):
        with terminal.changing() as cloud:
            cloud.active_deployments = []
        keys.append(first_key())

    keys = []
    terminal.deploy()
    with terminal.changing() as cloud:
        cloud.secret_versions = {}
    monkeypatch.setattr(signingkeys, "secrets", SimpleNamespace(token_hex=overtaken))
    key = retry.Retry(60, print, sleep=let_the_other_finish)(first_key)
    assert terminal.cloud.secret_versions == {"signing-keys": keys} == {"signing-keys": [key]}


@pytest.mark.parametrize("value", ["too-short", " "])
def test_an_unusable_key_is_reported_and_not_replaced(terminal, value):
    with terminal.changing() as cloud:
        cloud.secret_versions["signing-keys"] = [value]
    with pytest.raises(Misconfigured, match="the secret signing-keys of the vault") as failure:
        terminal.deploy()
    assert "too-short" not in failure.value.detail
    assert terminal.cloud.secret_versions == cloud.secret_versions


@pytest.mark.parametrize("answer", ["n\n", "\n", ""])
def test_it_shows_what_is_billed_and_changes_nothing_without_a_yes(terminal, answer, monkeypatch, capfd):
    monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
    with pytest.raises(click.Abort):
        terminal.run("--config", SAMPLE)
    assert commands(terminal.cloud) == [*LOOKING, "az group exists"]
    shown = " ".join(capfd.readouterr().err.split())
    assert f"Cosmos DB account {NAMES.account('media')} serverless" in shown
    assert f"Storage account {NAMES.account('media')} Premium_ZRS" in shown


def test_a_yes_at_the_prompt_deploys(terminal, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))
    terminal.run()
    assert commands(terminal.cloud) == FIRST_RUN


def test_what_if_makes_not_even_the_resource_group(terminal, capfd):
    (terminal.bin / "func").unlink()
    assert commands(terminal.deploy("--what-if")) == [*LOOKING, "az group exists"]
    assert "would be new" in capfd.readouterr().out


def test_what_if_passes_on_azures_account_of_the_changes(terminal, capfd):
    before = terminal.deploy()
    after = terminal.deploy("--what-if", "--config", SAMPLE)
    assert (after.resources, after.secret_versions) == (before.resources, before.secret_versions)
    assert commands(after)[-1] == "az deployment group what-if"
    assert f"+ Microsoft.Storage/storageAccounts/{NAMES.account('media')}" in capfd.readouterr().out


@pytest.mark.parametrize("tool", ["az", "func", "uv"])
def test_a_missing_tool_is_named_before_anything_is_done(terminal, tool, monkeypatch):
    monkeypatch.setattr(sysconfig, "get_path", lambda _name: str(terminal.bin))
    (terminal.bin / tool).unlink()
    with pytest.raises(Misconfigured, match=f"`{tool}` is not on PATH. Install"):
        terminal.deploy()
    assert terminal.cloud.calls == []


def test_the_command_says_in_one_line_that_nobody_is_logged_in(terminal):
    with terminal.changing() as cloud:
        cloud.access_token = None
    command = [sys.executable, "-m", "state", "deploy", *terminal.arguments("--yes")]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "Log in with `az login` first" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-g", "@secrets.txt"], "cannot name a resource group"),
        (["-g", "a; b"], "cannot name a resource group"),
        (["-g", "dot."], "cannot name a resource group"),
        (
            ["-l", "atlantis"],
            "'atlantis' is not a region with Flex Consumption. These are: eastus, oldland, westeurope",
        ),
        (["-l", "oldland"], "in oldland does not offer Python 3.13"),
        (["--instance-memory", "1024"], "takes 512, 2048 or 4096"),
        (["--instance-memory", "0"], "takes 512, 2048 or 4096"),
        (["--body-limit", "0"], "takes 64 KiB to 32 MiB"),
        (["--body-limit", "33"], "takes 64 KiB to 32 MiB"),
        (["--body-limit", "63KiB"], "takes 64 KiB to 32 MiB"),
        (["--body-limit", "1GB"], "a size such as 256KiB or 1MiB; it is '1GB'"),
        (["--body-limit", "32"], "2048 MB cannot hold 4 bodies of 32 MiB"),
        (["--tag", "owner"], "takes NAME=VALUE; it is 'owner'"),
        (["--tag", "=me"], "takes NAME=VALUE"),
        (["--tag", "a/b=c"], "takes NAME=VALUE"),
        (["--tag", "owner=@secrets.txt"], "takes NAME=VALUE"),
        (["--tag", "--subscription=other"], "takes NAME=VALUE"),
        (["--tag", "owner=a\rb"], "takes NAME=VALUE"),
        ([f"--tag=t{number}=" for number in range(51)], "takes 50 tags"),
        (["--remote-build", "--no-build"], "contradicts"),
        (["--instance-memory", "512", "--body-limit", "32"], "512 MB cannot hold 4 bodies of 32 MiB"),
        (["--task-reporter", "my-orchestrator"], "object id, a GUID"),
        (["--config", "absent.yaml"], "absent.yaml: No such file"),
        (["--source", "."], "lacks function_app.py"),
        (["--export", "cloud.json"], "Cannot write the templates to cloud.json"),
        (["--cosmos-autoscale", "0"], "whole thousands"),
        (["--cosmos-autoscale", "1500"], "whole thousands"),
        (["--entra-audience", "api://x"], "Give both"),
        (["--entra-tenant-id", "", "--entra-audience", ""], "Give both"),
        (["--entra-tenant-id", "contoso.com", "--entra-audience", "api://x"], "a GUID"),
        (["--entra-tenant-id", SUBSCRIPTION, "--entra-audience", "api://x", "--no-entra"], "contradicts"),
    ],
)
def test_bad_input_is_refused_before_any_change(terminal, arguments, cause):
    with pytest.raises(Misconfigured, match=cause):
        terminal.deploy(*arguments)
    assert terminal.cloud.groups == []


def test_a_group_may_start_with_a_dash_and_a_region_be_written_out(terminal):
    cloud = terminal.deploy("--resource-group=--größe(1)", "-l", "West Europe")
    assert cloud.groups == ["--größe(1)"]
    assert {app["location"] for app in cloud.all("Web/sites").values()} == {"westeurope"}


def test_no_build_publishes_only_dependencies_that_were_installed_for_azures_python(terminal, tmp_path):
    package.stage(ROOT, tmp_path)
    msgspec = tmp_path / package.PACKAGES / "msgspec"
    msgspec.mkdir(parents=True)
    (msgspec / "_core.cpython-311-x86_64-linux-gnu.so").touch()
    with pytest.raises(Misconfigured, match=r"run: uv pip install .* --python-version 3\.13"):
        terminal.deploy("--source", tmp_path, "--no-build")
    (msgspec / "_core.cpython-313-x86_64-linux-gnu.so").touch()
    cloud = terminal.deploy("--source", tmp_path, "--no-build")
    (publish,) = (call for call in cloud.calls if call[0] != "az")
    assert (publish[-1], cloud.published) == ("--no-build", [".python_packages", *APP])


@pytest.mark.parametrize(("options", "last_word"), [((), "--no-build"), (("--remote-build",), SUBSCRIPTION)])
def test_azure_installs_the_dependencies_only_when_told_to(terminal, options, last_word):
    cloud = terminal.deploy(*options)
    (publish,) = (call for call in cloud.calls if call[0] == "func")
    assert (publish[-1], ".python_packages" in cloud.published) == (last_word, not options)


def test_a_publication_that_leaves_the_old_code_answering_fails_the_deployment(live_terminal, tmp_path, capfd):
    package.stage(ROOT, tmp_path / "newer")
    (tmp_path / "newer/state/feature.py").touch()
    with pytest.raises(DeployFailed, match=r"first was the published code, .* digest of the code that answers was"):
        live_terminal.deploy("--source", tmp_path / "newer")
    out, err = capfd.readouterr()
    assert "TASKSTATE_URL" not in out and not re.search("^ok +values", err, re.MULTILINE)
