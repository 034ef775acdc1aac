"""Stands in for `az`, `func` and `uv`: records each call, and keeps a pretend Azure in a JSON file.

It takes only the flags that the real tools take, and refuses what Azure would refuse for coming too early.
"""

from __future__ import annotations

import json
import sys
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tests.deploy import arm

SUBSCRIPTION = "11111111-2222-3333-4444-555555555555"
COSMOS = "DocumentDB/databaseAccounts"


class Refused(Exception):
    pass


@dataclass
class Cloud:
    compiled: str
    """The folder of the compiled templates."""
    app_url: str
    access_token: str | None
    """None when nobody is logged in."""
    groups: list[str] = field(default_factory=list)
    resources: arm.Resources = field(default_factory=dict)
    secret_versions: dict[str, list[str]] = field(default_factory=dict)
    group_tags: list[str] = field(default_factory=list)
    published: list[str] | None = None
    """The names at the top of the folder that was last published."""
    busy_regions: list[str] = field(default_factory=list)
    """Where Cosmos has no room for a new account."""
    is_landing_zone: bool = False
    """Under the Key Vault policies of Microsoft's landing zones."""
    has_defender: bool = False
    """Defender for Storage, which makes a system topic for each new storage account."""
    active_deployments: list[str] = field(default_factory=list)
    """The names of those that someone else is running."""
    history: list[Any] = field(default_factory=list)
    """The parameters of the secret's deployments that a reader of the resource group can see."""
    calls: list[list[str]] = field(default_factory=list)
    fail_call: int | None = None
    fail_after_effect: bool = False

    @classmethod
    def load(cls, path: Path) -> Cloud:
        return cls(**json.loads(path.read_text()))

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)))

    def all(self, kind: str) -> dict[str, dict[str, Any]]:
        return {body["name"]: body for body in self.resources.values() if body["type"] == f"Microsoft.{kind}"}

    @property
    def app_settings(self) -> dict[str, str]:
        return next((body["properties"] for body in self.all("Web/sites/config").values()), {})

    def az_account_show(self):
        if self.access_token is None:
            raise Refused("Please run 'az login' to setup account.")
        return {"id": SUBSCRIPTION, "name": "Production"}

    def az_account_get_access_token(self):
        return {"accessToken": self.access_token}

    def az_functionapp_list_flexconsumption_locations(self):
        return [{"name": "westeurope"}, {"name": "eastus"}, {"name": "oldland"}]

    def az_functionapp_list_flexconsumption_runtimes(self, location, runtime):
        return [{"name": runtime, "version": version} for version in ["3.12", *["3.13"] * (location != "oldland")]]

    def az_functionapp_scale_config_show(self, resource_group, name):
        return self.all("Web/sites")[name]["properties"]["functionAppConfig"]["scaleAndConcurrency"]

    def az_monitor_log_analytics_workspace_list(self, resource_group):
        return [body | body["properties"] for body in self.all("OperationalInsights/workspaces").values()]

    def az_eventgrid_system_topic_list(self, resource_group):
        topics = self.all("EventGrid/systemTopics").items()
        return [{"name": name, "source": f"/providers/{body['properties']['source']}"} for name, body in topics]

    def az_group_exists(self, name):
        return name in self.groups

    def az_group_create(self, name, location, tags=()):
        self.groups.append(name)
        self.group_tags = list(tags)
        return {"name": name, "location": location}

    def az_cosmosdb_list(self, resource_group):
        return [body | body["properties"] for body in self.all(COSMOS).values()]

    def az_cosmosdb_delete(self, yes, resource_group, name):
        del self.resources[f"Microsoft.{COSMOS}/{name}"]

    def az_cosmosdb_sql_database_exists(self, resource_group, account_name, name):
        return f"{account_name}/{name}" in self.all("DocumentDB/databaseAccounts/sqlDatabases")

    def az_cosmosdb_sql_container_list(self, resource_group, account_name, database_name):
        if not self.az_cosmosdb_sql_database_exists(resource_group, account_name, database_name):
            raise Refused("(NotFound) The database does not exist.")
        paths = (name.split("/") for name in self.all("DocumentDB/databaseAccounts/sqlDatabases/containers"))
        return [{"name": container} for account, _, container in paths if account == account_name]

    def az_storage_account_list(self, resource_group):
        return list(self.all("Storage/storageAccounts").values())

    def az_functionapp_list(self, resource_group):
        return list(self.all("Web/sites").values())

    def az_functionapp_config_appsettings_list(self, resource_group, name):
        return [{"name": name, "value": value} for name, value in self.app_settings.items()]

    def az_functionapp_config_appsettings_set(self, resource_group, name, settings):
        self._need("Web/sites", name)
        self.app_settings.update([settings.split("=", 1)])
        return self.az_functionapp_config_appsettings_list(resource_group, name)

    def az_deployment_group_create(self, resource_group, name, mode, template_file, parameters):
        if name in self.active_deployments:
            raise Refused(f"(DeploymentActive) The previous deployment '{name}' is still active.")
        if Path(template_file).suffix == ".json":
            return self._deploy_secret(mode, json.loads(Path(template_file).read_text()), parameters)
        if Path(template_file).stem == "subscriptions" and self.published is None:
            raise Refused("Destination endpoint not found.")
        planned = dict(self.resources)
        self._deploy(mode, template_file, parameters, planned)
        self._check_policy(planned)
        self._check_cosmos(planned)
        outputs = self._deploy(mode, template_file, parameters, self.resources)
        for account in self.all("Storage/storageAccounts") if self.has_defender else ():
            kind, source = "Microsoft.EventGrid/systemTopics", f"Microsoft.Storage/StorageAccounts/{account}"
            name = f"{account}-defender"
            self.resources[f"{kind}/{name}"] = {"type": kind, "name": name, "properties": {"source": source}}
        sources = [topic["properties"]["source"].lower() for topic in self.all("EventGrid/systemTopics").values()]
        if len(set(sources)) < len(sources):
            raise Refused("Only one system topic is allowed per source.")
        if "url" in outputs:
            assert outputs["url"]["value"] == "https://app.invalid"
            outputs["url"]["value"] = self.app_url
        return {"properties": {"outputs": outputs}}

    def az_deployment_group_what_if(self, resource_group, name, mode, template_file, parameters):
        after = dict(self.resources)
        self._deploy(mode, template_file, parameters, after)
        return [f"+ {resource_id}" for resource_id in after.keys() - self.resources.keys()]

    def az_keyvault_list(self, resource_group):
        return [{"name": name} for name in self.all("KeyVault/vaults")]

    def az_keyvault_show(self, resource_group, name):
        return self.all("KeyVault/vaults")[name]

    def az_keyvault_secret_list(self, vault_name):
        self._need("KeyVault/vaults", vault_name)
        return [{"name": name} for name in self.secret_versions]

    def az_keyvault_secret_show(self, vault_name, name):
        self._need("KeyVault/vaults", vault_name)
        return {"value": self.secret_versions[name][-1]}

    def func(self, *arguments):
        assert arguments[:3] == ("azure", "functionapp", "publish")
        assert arguments[4:7] == ("--python", "--subscription", SUBSCRIPTION) and arguments[7:] in ((), ("--no-build",))
        self._need("Web/sites", arguments[3])
        self.published = sorted(path.name for path in Path.cwd().iterdir())
        return "The deployment was successful!"

    def uv(self, *arguments):
        if "--target" in arguments:
            Path(arguments[arguments.index("--target") + 1]).mkdir(parents=True)
        return ""

    def az(self, *arguments):
        options = {}
        following = words = []
        for word in arguments:
            if word.startswith("--"):
                name, has_value, value = word[2:].partition("=")
                following = options[name.replace("-", "_")] = value if has_value else []
            else:
                following.append(word)
        command = "_".join(words).replace("-", "_")
        if command != "account_show":
            assert options.pop("subscription") == SUBSCRIPTION
        del options["only_show_errors"]
        silent = options.pop("output", None) == "none"
        if "resource_group" in options and options["resource_group"] not in self.groups:
            raise Refused("(ResourceGroupNotFound)")
        result = getattr(self, f"az_{command}")(**options)
        return "" if silent else json.dumps(result)

    def _deploy(self, mode, template_file, parameters, resources):
        assert mode == "Incremental" and Path(template_file).is_file()
        template = json.loads(Path(self.compiled, Path(template_file).stem + ".json").read_text())
        return arm.deploy(template, _values(parameters), resources)

    def _deploy_secret(self, mode, template, parameters):
        assert mode == "Incremental"
        planned, values = {}, _values(parameters)
        arm.deploy(template, values, planned)
        self.history += [
            value for name, value in values.items() if template["parameters"][name]["type"] != "securestring"
        ]
        (secret,) = planned.values()
        (vault, name), properties = secret["name"].split("/"), secret["properties"]
        self._need("KeyVault/vaults", vault)
        if name in self.secret_versions and "onlyIfNotExists" in secret.get("@options", {}):
            return {}
        if self.is_landing_zone and not properties.get("contentType"):
            raise Refused(_secret_denial(name, "Secrets should have content type set"))
        if self.is_landing_zone and not 0 < properties["attributes"].get("exp", 0) - time.time() <= 90 * 24 * 3600:
            raise Refused(_secret_denial(name, "Secrets should have the specified maximum validity period"))
        self.secret_versions.setdefault(name, []).append(properties["value"])
        return {}

    def _check_policy(self, planned):
        """Resource Manager does this for a whole template before it makes anything."""
        for body in planned.values():
            is_vault = body["type"] == "Microsoft.KeyVault/vaults"
            if self.is_landing_zone and is_vault and not body["properties"]["enablePurgeProtection"]:
                raise Refused(
                    f"(RequestDisallowedByPolicy) Resource '{body['name']}' was disallowed by policy. Policy "
                    "identifiers: Enforce-GR-KeyVault, Key vaults should have deletion protection enabled."
                )

    def _check_cosmos(self, planned):
        """test_templates.py shows that nothing else is made when an account fails."""
        for resource_id, body in planned.items():
            if body["type"] != f"Microsoft.{COSMOS}":
                continue
            old = self.resources.get(resource_id)
            if old and old["properties"]["provisioningState"] == "Failed":
                raise Refused(f"(BadRequest) DatabaseAccount {body['name']} is in a failed provisioning state.")
            if old is None and body["location"] in self.busy_regions:
                body["properties"]["provisioningState"] = "Failed"
                self.resources[resource_id] = body
                raise Refused("(ServiceUnavailable) Sorry, we are currently experiencing high demand in this region.")

    def _need(self, kind, name):
        if name not in self.all(kind):
            raise Refused(f"(ResourceNotFound) {kind}/{name}")


def _secret_denial(name: str, policy: str) -> str:
    return f"(Forbidden) Secret '{name}' was disallowed by policy: {policy}. ForbiddenByGovernancePolicy"


def _values(parameters: str) -> dict[str, Any]:
    return {name: given["value"] for name, given in json.loads(Path(parameters).read_text())["parameters"].items()}


def main(path: str, tool: str) -> None:
    cloud = Cloud.load(Path(path))
    failing = len(cloud.calls) == cloud.fail_call
    cloud.calls.append([tool, *sys.argv[1:]])
    try:
        if not failing or cloud.fail_after_effect:
            output = getattr(cloud, tool)(*sys.argv[1:])
        if failing:
            raise Refused("(InternalServerError) It broke,\nover two lines.")
        print(output)
    except Refused as error:
        sys.exit(f"ERROR: {error}")
    finally:
        cloud.save(Path(path))
