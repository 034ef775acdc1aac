"""Who is logged in, and what an earlier deployment left. Nothing here changes anything."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import jwt

from state.config import containers
from state.deploy.errors import DeployFailed
from state.deploy.names import PYTHON_VERSION, Names
from state.deploy.scale import Scale
from state.deploy.tools import Az
from taskstate.protocol.errors import Misconfigured, quoted


@dataclass(frozen=True)
class Login:
    subscription: str
    subscription_name: str
    object_id: str


@dataclass(frozen=True)
class CosmosAccount:
    serverless: bool
    provisioned: frozenset[str] = frozenset()
    """The containers that have throughput of their own already."""


@dataclass(frozen=True)
class App:
    settings: dict[str, str] = field(repr=False)
    tags: dict[str, str]
    memory_mb: int
    concurrency: int | None
    scale: Scale


@dataclass(frozen=True)
class Existing:
    """The resource group as it is. Accounts are by name."""

    group: bool = False
    location: str | None = None
    cosmos: dict[str, CosmosAccount] = field(default_factory=dict)
    failed_cosmos: tuple[str, ...] = ()
    """The accounts that Azure failed to create, which are not in `cosmos`. Each blocks its name until it is deleted."""
    storage_tiers: dict[str, str] = field(default_factory=dict)
    app: App | None = None
    purge_protection: bool = False
    telemetry_gb_per_day: int | None = None
    system_topics: dict[str, str] = field(default_factory=dict)
    """By storage account."""

    @property
    def app_settings(self) -> dict[str, str]:
        return self.app.settings if self.app else {}


def current_login() -> Login:
    try:
        account = Az()("account show")
        # Asking for a token shows that the login is still good, and the token names its owner, be that a user or a
        # service principal, with no right to read the directory.
        token = Az(account["id"])("account get-access-token")["accessToken"]
    except DeployFailed as error:
        raise DeployFailed(f"Log in with `az login` first. {error.detail}") from None
    return Login(account["id"], account["name"], jwt.decode(token, options={"verify_signature": False})["oid"])


def flex_region(az: Az, location: str) -> str:
    """The region's short name, if the app can run there. Azure would say no only after making the accounts."""
    regions = sorted(place["name"] for place in az("functionapp list-flexconsumption-locations"))
    if _region(location) not in regions:
        raise Misconfigured(
            f"{quoted(location)} is not a region with Flex Consumption. These are: {', '.join(regions)}."
        )
    # A template is accepted with any version, and the app then never starts.
    runtimes = az("functionapp list-flexconsumption-runtimes", location=_region(location), runtime="python")
    if all(runtime["version"] != PYTHON_VERSION for runtime in runtimes):
        raise Misconfigured(f"Flex Consumption in {_region(location)} does not offer Python {PYTHON_VERSION}.")
    return _region(location)


def survey(az: Az, names: Names) -> Existing:
    if not az("group exists", name=names.group):
        return Existing()
    cosmos, storage, apps, vaults, workspaces = (
        {resource["name"]: resource for resource in az(f"{kind} list", resource_group=names.group)}
        for kind in ("cosmosdb", "storage account", "functionapp", "keyvault", "monitor log-analytics workspace")
    )
    app = _app(az, names, apps[names.app]) if names.app in apps else None
    ours = {name: account for name, account in cosmos.items() if names.is_account(name)}
    failed = tuple(name for name, account in ours.items() if _was_never_made(account, app, storage))
    ours = {name: account for name, account in ours.items() if name not in failed}
    first_made = storage.get(names.host_storage) or next(iter(ours.values()), None)
    vault = az("keyvault show", resource_group=names.group, name=names.app) if names.app in vaults else None
    daily_cap = (workspaces.get(names.app, {}).get("workspaceCapping") or {}).get("dailyQuotaGb") or -1
    return Existing(
        group=True,
        location=first_made and _region(first_made["location"]),
        cosmos={name: _cosmos_account(az, names, account) for name, account in ours.items()},
        failed_cosmos=failed,
        storage_tiers={name: account["sku"]["name"] for name, account in storage.items()},
        app=app,
        purge_protection=bool(vault and vault["properties"].get("enablePurgeProtection")),
        telemetry_gb_per_day=math.ceil(daily_cap) if daily_cap > 0 else None,
        system_topics=system_topics(az, names),
    )


def system_topics(az: Az, names: Names) -> dict[str, str]:
    """By storage account. Azure allows each only one, keeps it in the account's group, and may have made it itself."""
    listed = az("eventgrid system-topic list", resource_group=names.group)
    sources = {topic["name"]: topic["source"].lower().rpartition("/") for topic in listed}
    return {account: name for name, (kind, _, account) in sources.items() if kind.endswith("/storageaccounts")}


def _cosmos_account(az: Az, names: Names, account: dict[str, Any]) -> CosmosAccount:
    if any(capability["name"] == "EnableServerless" for capability in account["capabilities"] or []):
        return CosmosAccount(serverless=True)
    where = {"resource_group": names.group, "account_name": account["name"]}
    if not az("cosmosdb sql database exists", **where, name=containers.DATABASE):
        return CosmosAccount(serverless=False)
    listed = az("cosmosdb sql container list", **where, database_name=containers.DATABASE)
    return CosmosAccount(serverless=False, provisioned=frozenset(container["name"] for container in listed))


def _was_never_made(account: dict[str, Any], app: App | None, storage_accounts: Collection[str]) -> bool:
    """Whether a Cosmos account failed before it could get any data. A failed update may leave the same state.

    The app learns of an account only once it works, and never forgets it. If the app is gone, the storage account of
    the same name shows as much, since that is made after the Cosmos account.
    """
    name = account["name"]
    was_in_use = any(name in value for value in app.settings.values()) if app else name in storage_accounts
    return account.get("provisioningState") == "Failed" and not was_in_use


def _app(az: Az, names: Names, listed: dict[str, Any]) -> App:
    where = {"resource_group": names.group, "name": names.app}
    settings = az("functionapp config appsettings list", **where)
    scale = az("functionapp scale config show", **where)
    always_ready = {group["name"].lower(): group["instanceCount"] for group in scale.get("alwaysReady") or []}
    return App(
        settings={setting["name"].upper(): setting["value"] or "" for setting in settings},
        tags=listed.get("tags") or {},
        memory_mb=scale["instanceMemoryMB"],
        concurrency=((scale.get("triggers") or {}).get("http") or {}).get("perInstanceConcurrency"),
        scale=Scale(scale["maximumInstanceCount"], always_ready.get("http", 0)),
    )


def _region(location: str) -> str:
    """Azure writes both `West Europe` and `westeurope`."""
    return location.lower().replace(" ", "")
