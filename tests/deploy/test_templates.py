"""The compiled templates, given the parameters of a store file, provide what the app uses."""

from __future__ import annotations

import ast
import json
import re
from pathlib import Path

import pytest

from state import telemetry
from state.config import containers
from state.config.settings import Settings
from state.config.stores import Config, config_in_force, load_config
from state.config.variables import SIGNING_KEYS
from state.deploy.names import PYTHON_VERSION, Names
from state.deploy.sizing import Sizing
from state.deploy.templates import BICEP
from tests.deploy.arm import endpoint
from tests.deploy.rig import MANY_STORES, NAMES, OPERATOR, ROOT
from tests.deploy.standin import SUBSCRIPTION, Cloud

REPORTER = "aaaaaaaa-1111-2222-3333-444444444444"
EVERY_OPTION = (
    *("--instance-memory", "2048", "--task-reporter", REPORTER.upper(), "--task-reporter", REPORTER),
    *("--cosmos-autoscale", "4000", "--lifecycle-events", "--purge-protection", "--always-ready", "1"),
    *("--tag", "team=data"),
    *("--entra-tenant-id", SUBSCRIPTION, "--entra-audience", "api://taskstate"),
)


@pytest.fixture(params=["default", "many stores"])
def arguments(request, tmp_path) -> tuple[object, ...]:
    if request.param == "default":
        return ()
    (tmp_path / "many.yaml").write_text(MANY_STORES)
    return ("--config", tmp_path / "many.yaml", *EVERY_OPTION)


@pytest.fixture
def config(arguments) -> Config:
    return load_config(arguments[1] if arguments else None)


@pytest.fixture
def cloud(terminal, arguments) -> Cloud:
    return terminal.deploy(*arguments)


@pytest.mark.parametrize("template", ["main", "subscriptions"])
def test_lint_has_nothing_to_say(bicep, template):
    bicep("lint", BICEP / f"{template}.bicep")


@pytest.mark.parametrize("template", ["main", "subscriptions"])
def test_exported_parameters_fit_the_templates_types(terminal, bicep, arguments, template, tmp_path):
    terminal.run("--export", tmp_path / "out", *arguments)
    parameters = json.loads((tmp_path / f"out/{template}.parameters.json").read_text())["parameters"]
    lines = [f"using '{template}.bicep'"]
    for name, parameter in parameters.items():
        (tmp_path / f"out/{name}.json").write_text(json.dumps(parameter))
        lines.append(f"param {name} = loadJsonContent('{name}.json').value")
    (tmp_path / "out/typed.bicepparam").write_text("\n".join(lines))
    bicep("build-params", tmp_path / "out/typed.bicepparam")


def test_the_apps_settings_lead_every_store_to_its_containers(cloud, config):
    settings = Settings.read(cloud.app_settings)
    assert config_in_force(settings, Path("nowhere")) == config

    def account_at(url: str, kind: str) -> str:
        (name,) = (name for name in cloud.all(kind) if endpoint(f"Microsoft.{kind}/{name}") == url)
        return name

    def assert_holds(account: str | None, container: containers.Container) -> None:
        cosmos = account_at(settings.cosmos(account).endpoint, "DocumentDB/databaseAccounts")
        deployed = cloud.all("DocumentDB/databaseAccounts/sqlDatabases/containers")
        path = f"{cosmos}/{containers.DATABASE}/{container.name}"
        assert deployed[path]["properties"]["resource"] == container.definition()

    for container in containers.HUB:
        assert_holds(None, container)
    for store in config.stores.values():
        assert_holds(store.account, containers.table(store.container))
        storage = account_at(settings.blob(store.account).endpoint, "Storage/storageAccounts")
        assert f"{storage}/default/{store.container}" in cloud.all("Storage/storageAccounts/blobServices/containers")
        assert cloud.all("Storage/storageAccounts")[storage]["sku"]["name"] == config.accounts[store.account]
    assert len(cloud.all("DocumentDB/databaseAccounts")) == len(config.accounts)


def test_the_signing_key_setting_refers_to_the_secret_that_was_made(cloud):
    ((vault,), (secret,)) = cloud.all("KeyVault/vaults"), cloud.secret_versions
    assert cloud.app_settings[SIGNING_KEYS] == f"@Microsoft.KeyVault(VaultName={vault};SecretName={secret})"
    assert len(Settings.read({SIGNING_KEYS: cloud.secret_versions[secret][0]}).signing_keys) == 1


def test_every_stores_blob_events_reach_the_event_grid_function(cloud, config):
    functions = ast.parse((ROOT / "function_app.py").read_text()).body
    (function,) = (node.name for node in functions if "@app.event_grid_trigger" in ast.unparse(node))
    subscriptions = cloud.all("EventGrid/systemTopics/eventSubscriptions")
    watched = set()
    for name, subscription in subscriptions.items():
        topic, properties = cloud.all("EventGrid/systemTopics")[name.split("/")[0]], subscription["properties"]
        watched.add((topic["properties"]["source"], properties["filter"]["subjectBeginsWith"]))
        assert properties["destination"]["properties"]["resourceId"].endswith(f"functions/{NAMES.app}/{function}")
        assert not [name for name in properties if name.startswith("deadLetter")]
    assert watched == {
        (
            f"Microsoft.Storage/storageAccounts/{NAMES.account(store.account)}",
            f"/blobServices/default/containers/{store.container}/blobs/",
        )
        for store in config.stores.values()
    }


def test_the_host_has_standard_storage_whatever_the_hubs_tier(cloud):
    accounts = cloud.all("Storage/storageAccounts")
    assert accounts[cloud.app_settings["AzureWebJobsStorage__accountName"]]["sku"]["name"] == "Standard_LRS"
    for name, account in accounts.items():
        assert re.fullmatch(r"[a-z0-9]{3,24}", name)
        assert (account["kind"] == "BlockBlobStorage") == account["sku"]["name"].startswith("Premium")


def test_reads_are_strong_and_no_account_takes_a_key(cloud):
    for account in cloud.all("DocumentDB/databaseAccounts").values():
        assert account["properties"]["consistencyPolicy"] == {"defaultConsistencyLevel": "Strong"}
        assert account["properties"]["disableLocalAuth"] is True
    for account in cloud.all("Storage/storageAccounts").values():
        assert account["properties"]["allowSharedKeyAccess"] is False


def test_the_host_and_the_app_get_the_limits_that_fit_the_instance(cloud, arguments):
    app = cloud.all("Web/sites")[NAMES.app]["properties"]["functionAppConfig"]
    scale, settings = app["scaleAndConcurrency"], Settings.read(cloud.app_settings)
    limits = scale["instanceMemoryMB"], scale["triggers"]["http"]["perInstanceConcurrency"], settings.max_waiters
    sizing = Sizing.default(2048 if arguments else 512)
    assert limits == (sizing.memory_mb, sizing.concurrency, sizing.waiters)
    assert settings.body_limit_bytes == sizing.body_limit < int(cloud.app_settings["FUNCTIONS_REQUEST_BODY_SIZE_LIMIT"])
    assert scale["maximumInstanceCount"] == (100 if arguments else 20)
    assert app["runtime"] == {"name": "python", "version": PYTHON_VERSION}
    for connection in ("AzureWebJobsStorage", "TASKSTATE_COSMOS"):
        assert cloud.app_settings[f"{connection}__credential"] == "managedidentity"


def test_every_resource_that_takes_tags_gets_them(cloud, arguments):
    located = [body for body in cloud.resources.values() if "location" in body]
    assert len(located) >= 9
    assert [body["name"] for body in located if body.get("tags") != ({"team": "data"} if arguments else {})] == []


def test_nothing_is_made_before_the_cosmos_accounts(compiled):
    resources = json.loads((compiled / "main.json").read_text())["resources"]

    def waits(symbol: str) -> bool:
        return symbol == "cosmosAccounts" or any(map(waits, resources.get(symbol, {}).get("dependsOn", [])))

    assert "dependsOn" not in resources["cosmosAccounts"]
    assert [symbol for symbol in resources if not waits(symbol)] == []


def test_only_the_apps_pages_may_reach_the_stores_blobs_from_a_browser(cloud):
    for name, service in cloud.all("Storage/storageAccounts/blobServices").items():
        origins = [rule["allowedOrigins"] for rule in service["properties"]["cors"]["corsRules"]]
        assert origins == ([] if name == f"{NAMES.host_storage}/default" else [["https://app.invalid"]])


def test_telemetry_is_exported_sampled_and_capped(cloud):
    sampling = [cloud.app_settings[f"OTEL_TRACES_SAMPLER{part}"] for part in ("", "_ARG")]
    assert sampling == ["microsoft.rate_limited", "0.2"]
    assert cloud.all("OperationalInsights/workspaces")[NAMES.app]["properties"]["workspaceCapping"]["dailyQuotaGb"] == 1
    assert json.loads((ROOT / "host.json").read_text())["telemetryMode"] == "OpenTelemetry"
    assert cloud.app_settings["PYTHON_APPLICATIONINSIGHTS_ENABLE_TELEMETRY"] == "true"
    assert cloud.app_settings["PYTHON_APPLICATIONINSIGHTS_LOGGER_NAME"] == telemetry.logger.name


def test_each_identity_has_its_roles_and_no_other(cloud, config, arguments):
    app, storage = f"Microsoft.Web/sites/{NAMES.app}", "Microsoft.Storage/storageAccounts"
    host, vault = f"{storage}/{NAMES.host_storage}", f"Microsoft.KeyVault/vaults/{NAMES.app}"
    blob_contributor = "ba92f5b4-2d11-453d-a403-e96b0029c9fe"
    expected = {
        (app, host, "b7e6dc6d-f1e8-4753-8033-0f276bb0955b"),
        (app, host, "0a9a7e1f-b9d0-4cc4-a60d-0319b160aaa3"),
        (app, f"Microsoft.Insights/components/{NAMES.app}", "3913510d-42f4-4e42-8a64-420c390055eb"),
        (app, vault, "4633458b-17de-408a-b874-0445c86b69e6"),
        (OPERATOR, vault, "b86a8fe4-44ce-4948-aee5-eccb2c155cd7"),
    }
    if "--lifecycle-events" in arguments:
        expected.add((app, f"Microsoft.EventGrid/topics/{NAMES.app}", "d5a91429-5739-47e2-a06b-3470a27159e7"))
    if "--task-reporter" in arguments:
        tasks = f"Microsoft.DocumentDB/databaseAccounts/{NAMES.account(None)}/dbs/taskstate/colls/tasks"
        expected.add((REPORTER, tasks, "00000000-0000-0000-0000-000000000002"))
    for name in map(NAMES.account, config.accounts):
        expected |= {
            (app, f"Microsoft.DocumentDB/databaseAccounts/{name}", "00000000-0000-0000-0000-000000000002"),
            (app, f"{storage}/{name}", blob_contributor),
        }
    assignments = cloud.all("Authorization/roleAssignments") | cloud.all(
        "DocumentDB/databaseAccounts/sqlRoleAssignments"
    )
    granted = (assignment | assignment["properties"] for assignment in assignments.values())
    assert {(one["principalId"], one["scope"], one["roleDefinitionId"].split("/")[-1]) for one in granted} == expected


def test_names_never_change_since_they_are_how_a_deployment_finds_its_data():
    names = Names(SUBSCRIPTION, "Prod")
    assert (names.app, names.host_storage, names.account(None), names.account("media")) == (
        "taskstate-04378aa0c9",
        "taskstatehost04378aa0c9",
        "tshub04378aa0c9",
        "tsmediaa58860d37e",
    )
