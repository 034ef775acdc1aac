"""The Bicep templates, with the parameters that a plan gives them. None of those is a secret."""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import Any

from state.config import containers, variables
from state.deploy.names import BLOB_EVENT_FUNCTION, PYTHON_VERSION, SIGNING_KEYS_SECRET
from state.deploy.plan import Account, Plan
from taskstate.protocol.errors import Misconfigured

BICEP = Path(__file__).parent / "bicep"

_SCHEMA = "https://schema.management.azure.com/schemas/2019-04-01/deploymentParameters.json#"


def export(plan: Plan, folder: Path) -> None:
    """Writes NAME.bicep and NAME.parameters.json for `main` and `subscriptions`, and the modules beside them."""
    try:
        _write(plan, folder)
    except OSError as error:
        raise Misconfigured(f"Cannot write the templates to {folder}: {error.strerror or error}.") from None


def _write(plan: Plan, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for template in BICEP.glob("*.bicep"):
        shutil.copyfile(template, folder / template.name)
    for name, values in (("main", _main(plan)), ("subscriptions", _subscriptions(plan))):
        write_parameters(folder / f"{name}.parameters.json", values)


def write_parameters(file: Path, values: dict[str, Any]) -> None:
    parameters = {key: {"value": value} for key, value in values.items()}
    document = {"$schema": _SCHEMA, "contentVersion": "1.0.0.0", "parameters": parameters}
    file.write_text(json.dumps(document, indent=2) + "\n")


def _main(plan: Plan) -> dict[str, Any]:
    values = {
        "location": plan.location,
        "tags": plan.tags,
        "name": plan.names.app,
        "hostStorageName": plan.names.host_storage,
        "accounts": [_account(account, plan) for account in plan.accounts],
        "databaseName": containers.DATABASE,
        "pythonVersion": PYTHON_VERSION,
        "instance": {"memoryMB": plan.sizing.memory_mb, "concurrency": plan.sizing.concurrency},
        "scale": {"maxInstances": plan.scale.max_instances, "alwaysReady": plan.scale.always_ready},
        "telemetryGbPerDay": plan.telemetry_gb_per_day,
        "signingKeys": {"secret": SIGNING_KEYS_SECRET, "setting": variables.SIGNING_KEYS},
        "purgeProtection": plan.purge_protection,
        "settings": plan.settings,
        "operatorId": plan.operator_id,
    }
    return values | ({"lifecycleEvents": {"setting": variables.EVENTS_ENDPOINT}} if plan.lifecycle_topic else {})


def _account(account: Account, plan: Plan) -> dict[str, Any]:
    reporters = plan.task_reporters if account.label is None else ()
    _, cosmos_endpoint = variables.cosmos_setting(account.label)
    _, blob_endpoint = variables.blob_setting(account.label)
    return {
        "name": account.name,
        "serverless": account.serverless,
        "cosmosContainers": [
            {"definition": container.definition()} | ({"maxThroughput": ceiling} if ceiling else {})
            for container, ceiling in account.containers.items()
        ],
        "writers": [{"principalId": reporter, "container": containers.TASKS} for reporter in reporters],
        "cosmosSetting": cosmos_endpoint,
        "storageSku": account.tier.value,
        "blobContainers": [store.container for store in account.stores],
        "blobSetting": blob_endpoint,
    }


def _subscriptions(plan: Plan) -> dict[str, Any]:
    topics = plan.existing.system_topics
    return {
        "location": plan.location,
        "tags": plan.tags,
        "accountsWithoutTopic": [account.name for account in plan.accounts if account.name not in topics],
        "stores": [
            {"topic": topics.get(account.name, account.name), "container": store.container}
            for account in plan.accounts
            for store in account.stores
        ],
        "appName": plan.names.app,
        "functionName": BLOB_EVENT_FUNCTION,
    }
