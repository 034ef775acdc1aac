"""A deployment that a busy region or a policy refuses ends well on the next run."""

from __future__ import annotations

import pytest

from state.deploy import retry
from state.deploy.errors import DeniedByPolicy, DeployFailed, az_failure
from taskstate.protocol.errors import Misconfigured
from tests.deploy.rig import NAMES, SAMPLE
from tests.deploy.standin import COSMOS, Cloud

HUB = NAMES.account(None)


def regions(cloud: Cloud) -> set[str]:
    return {body["location"] for body in cloud.resources.values() if "location" in body}


def deletions(cloud: Cloud) -> list[str]:
    return [
        word.removeprefix("--name=") for call in cloud.calls if "delete" in call for word in call if "--name" in word
    ]


def fail_for_capacity(terminal, *options: object) -> None:
    with terminal.changing() as cloud:
        cloud.busy_regions = ["westeurope"]
    with pytest.raises(DeployFailed, match=r"^Cosmos DB has no room .* another --location.* high demand"):
        terminal.deploy(*options)
    with terminal.changing() as cloud:
        cloud.busy_regions = []


@pytest.mark.parametrize("region", ["westeurope", "eastus"])
def test_after_cosmos_had_no_room_the_next_run_recovers_there_or_elsewhere(terminal, region, capfd):
    fail_for_capacity(terminal)
    cloud = terminal.deploy("-l", region, "--cosmos-autoscale", 1000)
    assert (regions(cloud), deletions(cloud)) == ({region}, [HUB])
    assert f"Azure failed to create the Cosmos account {HUB}" in capfd.readouterr().err


def test_looking_deletes_no_failed_account(terminal, tmp_path):
    fail_for_capacity(terminal)
    assert deletions(terminal.deploy("--what-if", "--export", tmp_path / "out")) == []


def test_a_new_account_that_fails_beside_a_working_app_is_made_again_in_the_same_region(terminal):
    terminal.deploy()
    fail_for_capacity(terminal, "--config", SAMPLE)
    with pytest.raises(Misconfigured, match="cannot move to eastus"):
        terminal.deploy("--config", SAMPLE, "-l", "eastus")
    assert deletions(terminal.deploy("--config", SAMPLE)) == [NAMES.account("media")]


@pytest.mark.parametrize("app_is_gone", [False, True])
def test_an_account_that_may_hold_data_is_never_deleted(terminal, app_is_gone):
    terminal.deploy()
    with terminal.changing() as cloud:
        cloud.all(COSMOS)[HUB]["properties"]["provisioningState"] = "Failed"
        if app_is_gone:
            cloud.resources = {name: body for name, body in cloud.resources.items() if "Microsoft.Web" not in name}
    with pytest.raises(DeployFailed, match="failed provisioning state"):
        terminal.deploy()
    assert deletions(terminal.cloud) == []


def test_a_landing_zone_names_each_option_at_once_and_admits_a_run_with_them(terminal, monkeypatch):
    monkeypatch.setattr(retry, "PAUSE_SECONDS", 0)
    with terminal.changing() as cloud:
        cloud.is_landing_zone = True
    with pytest.raises(DeniedByPolicy, match=r"Pass --purge-protection.*--secret-days 90.*Enforce-GR-KeyVault"):
        terminal.deploy()
    with pytest.raises(DeniedByPolicy, match="Pass --secret-days"):
        terminal.deploy("--purge-protection", "--wait-minutes", 1)
    assert sum("--name=taskstate-signing-key" in call for call in terminal.cloud.calls) == 1
    made = terminal.deploy("--secret-days", 90).secret_versions
    assert terminal.deploy().secret_versions == made != {}


def test_the_vault_can_be_purged_by_default(terminal):
    assert terminal.deploy().all("KeyVault/vaults")[NAMES.app]["properties"]["enablePurgeProtection"] is None


@pytest.mark.parametrize(
    ("policy", "advice"),
    [
        ("Require a tag on resource groups", "Pass --tag"),
        ("Allowed locations", "Pass a --location"),
        ("Azure Cosmos DB should disable public network access", "No option satisfies it"),
    ],
)
def test_other_policies_get_their_own_advice(policy, advice):
    error = az_failure("group create", f"(RequestDisallowedByPolicy) {policy}")
    assert isinstance(error, DeniedByPolicy) and advice in error.detail and error.detail.endswith(policy)
