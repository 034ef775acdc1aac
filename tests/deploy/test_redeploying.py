"""A later run loses nothing unless it is told to."""

from __future__ import annotations

import re

import pytest

from state.config.settings import Settings
from state.config.variables import BODY_LIMIT, STORES
from taskstate.protocol.errors import Misconfigured
from tests.deploy.rig import NAMES, SAMPLE
from tests.deploy.standin import SUBSCRIPTION, Cloud

FEATURES = ("--lifecycle-events", "--entra-tenant-id", SUBSCRIPTION, "--entra-audience", "api://taskstate")


def ceilings_set(cloud: Cloud) -> dict[str, int | None]:
    """By container, as of the last run."""
    deployed = cloud.all("DocumentDB/databaseAccounts/sqlDatabases/containers")
    options = {name.split("/")[-1]: container["properties"]["options"] for name, container in deployed.items()}
    return {name: given.get("autoscaleSettings", {}).get("maxThroughput") for name, given in options.items()}


def serverless(cloud: Cloud) -> list[bool]:
    return [
        bool(account["properties"]["capabilities"]) for account in cloud.all("DocumentDB/databaseAccounts").values()
    ]


def test_features_the_key_and_the_operators_own_settings_stay(terminal, capfd):
    terminal.deploy(*FEATURES)
    with terminal.changing() as before:
        before.app_settings["TASKSTATE_BLOB_GRACE_SECONDS"] = "60"
    capfd.readouterr()
    after = terminal.deploy()
    settings = Settings.read(after.app_settings)
    assert (settings.blob_grace_seconds, settings.entra.audience) == (60, "api://taskstate")
    assert settings.events_endpoint == after.all("EventGrid/topics")[NAMES.app]["properties"]["endpoint"]
    assert (after.secret_versions, after.resources.keys()) == (before.secret_versions, before.resources.keys())
    assert "for api://taskstate.\nLifecycle events: on." in capfd.readouterr().err


def test_size_and_telemetry_stay_until_an_option_changes_them(terminal):
    def deployed(*options):
        cloud = terminal.deploy(*options)
        scale = cloud.az_functionapp_scale_config_show(NAMES.group, NAMES.app)
        (workspace,) = cloud.az_monitor_log_analytics_workspace_list(NAMES.group)
        body_limit = Settings.read(cloud.app_settings).body_limit_bytes / 2**20
        return scale["instanceMemoryMB"], body_limit, workspace["workspaceCapping"]["dailyQuotaGb"]

    assert deployed("--instance-memory", 4096, "--body-limit", 2, "--telemetry-cap", 5) == (4096, 2, 5)
    with terminal.changing() as cloud:
        cloud.app_settings["OTEL_TRACES_SAMPLER_ARG"] = "3"
    assert deployed() == (4096, 2, 5)
    assert deployed("--instance-memory", 512) == (512, 0.0625, 5)
    assert terminal.cloud.app_settings["OTEL_TRACES_SAMPLER_ARG"] == "3"


def size(cloud: Cloud) -> tuple[int, int, int, int]:
    """The memory, the body limit in KiB, the slots and the waiters."""
    scale, settings = cloud.az_functionapp_scale_config_show(NAMES.group, NAMES.app), Settings.read(cloud.app_settings)
    slots = scale["triggers"]["http"]["perInstanceConcurrency"]
    return scale["instanceMemoryMB"], settings.body_limit_bytes // 1024, slots, settings.max_waiters


def deploy_as_released(terminal, body_mib: int, slots: int) -> None:
    terminal.deploy("--instance-memory", 2048)
    with terminal.changing() as cloud:
        scale = cloud.az_functionapp_scale_config_show(NAMES.group, NAMES.app)
        scale["triggers"]["http"]["perInstanceConcurrency"], scale["maximumInstanceCount"] = slots, 100
        del scale["alwaysReady"]
        cloud.app_settings[BODY_LIMIT] = str(body_mib * 2**20)


@pytest.mark.parametrize("options", [(), ("--instance-memory", 2048), ("--body-limit", 32)])
def test_an_unsafe_size_is_kept_and_told_and_the_advice_mends_it(terminal, options, capfd):
    deploy_as_released(terminal, 32, 7)
    assert "unsafe" not in capfd.readouterr().err
    assert size(terminal.deploy(*options)) == (2048, 32 * 1024, 7, 3)
    told = capfd.readouterr().err
    assert "up to 100 on demand" in told
    advice = re.search(r"this size is unsafe.* 2,048 MB need 65,\d{3} MB.* pass (--body-limit \w+)", told)
    assert size(terminal.deploy(*advice[1].split()))[:2] == (2048, 128)
    assert "unsafe" not in capfd.readouterr().err


def test_naming_the_same_body_limit_again_gives_it_the_slots_that_fit(terminal):
    deploy_as_released(terminal, 1, 64)
    assert size(terminal.deploy()) == (2048, 1024, 64, 32)
    assert size(terminal.deploy("--body-limit", 1)) == (2048, 1024, 6, 3)


@pytest.mark.parametrize(("limit", "expected"), [("256KiB", (512, 256)), ("1", (2048, 1024)), ("1.5", (2048, 1536))])
def test_a_first_deployment_gets_an_instance_that_suits_its_body_limit(terminal, limit, expected):
    assert size(terminal.deploy("--body-limit", limit))[:2] == expected


def test_the_instance_counts_stay_until_an_option_changes_them_and_the_plan_prices_them(terminal, capfd):
    def deployed(*options):
        scale = terminal.deploy(*options).az_functionapp_scale_config_show(NAMES.group, NAMES.app)
        (price,) = re.findall(r"from (\S+ to \S+) a month", capfd.readouterr().err)
        return scale["maximumInstanceCount"], scale["alwaysReady"], price

    two = [{"name": "http", "instanceCount": 2}]
    assert deployed() == (20, [], "$0 to $683")
    assert deployed("--max-instances", 1, "--always-ready", 2) == deployed() == (1, two, "$11 to $87")
    assert deployed("--always-ready", 0) == (1, [], "$0 to $34")


def test_tags_stay_and_one_of_the_same_name_is_replaced(terminal):
    cloud = terminal.deploy("--tag", "Owner=a b", "--tag", "query=[x]='$(y)'")
    assert cloud.group_tags == ["Owner=a b", "query=[x]='$(y)'"]
    with terminal.changing() as cloud:
        cloud.all("Web/sites")[NAMES.app]["tags"]["hidden-link: /app-insights-resource-id"] = "theirs"
    vault = terminal.deploy("--tag", "owner=c").all("KeyVault/vaults")[NAMES.app]
    assert vault["tags"] == {"owner": "c", "query": "[x]='$(y)'"}


def test_a_system_topic_that_appears_with_the_storage_account_is_adopted(terminal):
    with terminal.changing() as cloud:
        cloud.has_defender = True
    subscriptions = terminal.deploy().all("EventGrid/systemTopics/eventSubscriptions")
    assert list(subscriptions) == [f"{NAMES.account(None)}-defender/defaultstatestore"]


def test_features_go_when_told_to(terminal):
    terminal.deploy(*FEATURES)
    settings = Settings.read(terminal.deploy("--no-entra", "--no-lifecycle-events").app_settings)
    assert (settings.entra, settings.events_endpoint) == (None, None)


def test_cosmos_is_serverless_by_default(terminal):
    terminal.deploy()
    cloud = terminal.deploy("--config", SAMPLE)
    assert serverless(cloud) == [True, True]
    assert set(ceilings_set(cloud).values()) == {None}


def test_autoscale_stays_and_only_new_containers_are_given_throughput(terminal):
    assert set(ceilings_set(terminal.deploy("--cosmos-autoscale", 4000)).values()) == {4000}
    cloud = terminal.deploy("--config", SAMPLE)
    assert serverless(cloud) == [False, False]
    assert {name: ceiling for name, ceiling in ceilings_set(cloud).items() if ceiling} == {"carts": 1000, "video": 1000}
    assert set(ceilings_set(terminal.deploy("--config", SAMPLE, "--cosmos-autoscale", 2000)).values()) == {2000}


def test_an_autoscale_account_that_a_failed_run_left_empty_is_filled(terminal):
    terminal.deploy("--cosmos-autoscale", 4000)
    with terminal.changing() as cloud:
        cloud.resources = {name: body for name, body in cloud.resources.items() if "sqlDatabases" not in name}
    assert set(ceilings_set(terminal.deploy()).values()) == {1000}


def test_a_store_taken_out_of_the_file_keeps_its_resources(terminal, tmp_path, capfd):
    before = terminal.deploy("--config", SAMPLE)
    (tmp_path / "state-stores.yaml").write_text("stateStores: {Carts: {partitionDepth: 3}}")
    after = terminal.deploy()
    assert after.resources.keys() == before.resources.keys()
    assert "VideoState" not in after.app_settings[STORES]
    notes = capfd.readouterr().err
    assert "VideoState is no longer in the file" in notes
    assert "Carts has a new account, container or partitionDepth" in notes
    assert f"no store uses the accounts named {NAMES.account('media')}" in notes


def test_a_store_setting_spoilt_by_hand_is_repaired(terminal):
    good = terminal.deploy("--config", SAMPLE).app_settings[STORES]
    with terminal.changing() as cloud:
        cloud.app_settings[STORES] = good[:-1]
    assert terminal.deploy("--config", SAMPLE).app_settings[STORES] == good


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "deployed with a store file"),
        (["--config", SAMPLE, "-l", "eastus"], "is in westeurope, and cannot move to eastus"),
        (["--config", SAMPLE, "--cosmos-autoscale", 1000], "is serverless"),
        (["--config", "standard.yaml"], "is Premium_ZRS, and a template cannot make it Standard_ZRS"),
        (["--config", "local.yaml"], "is Premium_ZRS, and a template cannot make it Premium_LRS"),
        (["--config", "zonal.yaml"], "is Standard_LRS, and a template cannot make it Standard_GZRS"),
    ],
)
def test_what_would_harm_or_cannot_be_done_is_refused_before_any_change(terminal, tmp_path, arguments, cause):
    (tmp_path / "standard.yaml").write_text(SAMPLE.read_text().replace("Premium_ZRS", "Standard_ZRS"))
    (tmp_path / "local.yaml").write_text(SAMPLE.read_text().replace("Premium_ZRS", "Premium_LRS"))
    (tmp_path / "zonal.yaml").write_text(
        "stateStores: {Carts: {environment: [{name: storageTier, value: Standard_GZRS}]}}"
    )
    before = terminal.deploy("--config", SAMPLE)
    with pytest.raises(Misconfigured, match=cause):
        terminal.deploy(*arguments)
    assert terminal.cloud.resources == before.resources
