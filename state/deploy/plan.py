"""What a deployment is to be: the store file and the options, laid over what exists.

An option that is left out keeps what the deployment has. What Azure cannot change is refused here, before any change.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path

from state import telemetry
from state.config import containers, settings, variables
from state.config.containers import Container
from state.config.store_file import StorageTier
from state.config.stores import DEFAULT_FILE, Config, StoreConfig, as_setting, load_config, parse_setting
from state.deploy.names import Names
from state.deploy.scale import AUTOSCALE_MAX_INSTANCES, SERVERLESS_MAX_INSTANCES, Scale
from state.deploy.sizing import DEFAULT_MEMORY_MB, Sizing
from state.deploy.survey import CosmosAccount, Existing
from state.deploy.tags import merge_tags
from taskstate.protocol.errors import Misconfigured, quoted
from taskstate.protocol.limits import MIB

LOWEST_AUTOSCALE = 1000
DEFAULT_TELEMETRY_GB_PER_DAY = 1
_DEFAULT_SAMPLING = {"OTEL_TRACES_SAMPLER": "microsoft.rate_limited", "OTEL_TRACES_SAMPLER_ARG": "0.2"}
"""Traces a second, for each instance. Both the host's exporter and the worker's read these."""


@dataclass(frozen=True)
class StoreFile:
    path: Path | None
    config: Config
    setting: str

    @classmethod
    def read(cls, path: Path | None) -> StoreFile:
        return cls(path, load_config(path), as_setting(path))


@dataclass(frozen=True)
class Options:
    """None keeps what the deployment has, which at first is serverless Cosmos, no Entra and no events."""

    autoscale: int | None = None
    entra: settings.Entra | None = None
    no_entra: bool = False
    lifecycle_events: bool | None = None
    instance_memory_mb: int | None = None
    body_limit: int | None = None
    max_instances: int | None = None
    always_ready: int | None = None
    tags: dict[str, str] = field(default_factory=dict)
    purge_protection: bool = False
    secret_days: int | None = None
    telemetry_gb_per_day: int | None = None
    task_reporters: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.autoscale is not None and (self.autoscale < LOWEST_AUTOSCALE or self.autoscale % 1000):
            raise Misconfigured(f"--cosmos-autoscale takes RU/s in whole thousands from 1000; it is {self.autoscale}.")
        if self.entra and self.no_entra:
            raise Misconfigured("--no-entra contradicts --entra-tenant-id and --entra-audience.")
        for reporter in self.task_reporters:
            if not re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", reporter):
                raise Misconfigured(f"--task-reporter takes a principal's object id, a GUID; it is {quoted(reporter)}.")


@dataclass(frozen=True)
class Account:
    """A Cosmos account and a storage account of one name."""

    name: str
    label: str | None
    """Its accountName in the store file; None for the hub."""
    tier: StorageTier
    stores: list[StoreConfig]
    serverless: bool
    containers: dict[Container, int | None]
    """Each with the autoscale ceiling to give it, or None to leave its throughput alone."""


@dataclass(frozen=True)
class Plan:
    names: Names
    location: str
    operator_id: str
    config: Config
    accounts: list[Account]
    sizing: Sizing
    scale: Scale
    tags: dict[str, str]
    purge_protection: bool
    secret_days: int | None
    """The life of the signing keys' secret, if this run has to make it."""
    telemetry_gb_per_day: int
    task_reporters: tuple[str, ...]
    """The principals to let into the hub's `tasks` container, besides those that earlier runs did."""
    settings: dict[str, str]
    """Laid over the app's current ones. A blank one turns its feature off."""
    lifecycle_topic: bool
    """Whether to make one and point the app at it. Otherwise the app keeps the endpoint it has, whosever that is."""
    existing: Existing
    deployed_config: Config | None

    @property
    def failed_accounts(self) -> list[str]:
        """The Cosmos accounts to delete, so that they can be made again."""
        return [account.name for account in self.accounts if account.name in self.existing.failed_cosmos]


def make_plan(
    names: Names, location: str, operator_id: str, file: StoreFile, options: Options, existing: Existing
) -> Plan:
    if existing.location not in (None, location):
        raise Misconfigured(
            f"The deployment in {names.group} is in {existing.location}, and cannot move to {location}. "
            "Deploy into another resource group, or remove this deployment first."
        )
    deployed = _deployed_config(existing.app_settings)
    # Run from the wrong folder, a deployment would drop every store and open the default one to every token.
    if file.path is None and deployed not in (None, file.config):
        raise Misconfigured(f"The app was deployed with a store file, and there is no {DEFAULT_FILE}. Pass --config.")
    sizing = _sizing(options, existing)
    accounts = [_account(names, label, file.config, options, existing) for label in file.config.accounts]
    return Plan(
        names=names,
        location=location,
        operator_id=operator_id,
        config=file.config,
        accounts=accounts,
        sizing=sizing,
        scale=_scale(options, existing, accounts),
        tags=merge_tags(existing.app.tags if existing.app else {}, options.tags),
        purge_protection=options.purge_protection or existing.purge_protection,
        secret_days=options.secret_days,
        telemetry_gb_per_day=options.telemetry_gb_per_day
        or existing.telemetry_gb_per_day
        or DEFAULT_TELEMETRY_GB_PER_DAY,
        task_reporters=options.task_reporters,
        settings=_settings(file, options, existing) | sizing.settings,
        lifecycle_topic=bool(options.lifecycle_events),
        existing=existing,
        deployed_config=deployed,
    )


def _deployed_config(app_settings: dict[str, str]) -> Config | None:
    """None when there is none to compare with. One that was spoilt by hand is no reason to refuse its repair."""
    try:
        return parse_setting(app_settings.get(variables.STORES, ""))
    except Misconfigured:
        return None


def _sizing(options: Options, existing: Existing) -> Sizing:
    """The body limit and the slots are kept while the memory is. Another size of instance starts from its default."""
    app, limit, memory = existing.app, options.body_limit, options.instance_memory_mb
    if memory is None and app:
        memory = app.memory_mb
    if memory is None:  # the smallest instance holds too few bodies of a MiB to be of use
        memory = 2048 if limit and limit >= MIB else DEFAULT_MEMORY_MB
    kept_limit = existing.app_settings.get(variables.BODY_LIMIT, "")
    if app and memory == app.memory_mb and kept_limit.isdecimal() and limit in (None, int(kept_limit)):
        kept = Sizing(memory, int(kept_limit), app.concurrency)
        # To name the same limit again asks for the slots that fit it, if enough do.
        if limit is None or not kept.can_be_safe:
            return kept
    return Sizing.default(memory) if limit is None else Sizing(memory, limit)


def _scale(options: Options, existing: Existing, accounts: list[Account]) -> Scale:
    serverless = all(account.serverless for account in accounts)
    default = Scale(SERVERLESS_MAX_INSTANCES if serverless else AUTOSCALE_MAX_INSTANCES, always_ready=0)
    kept = existing.app.scale if existing.app else default
    always_ready = kept.always_ready if options.always_ready is None else options.always_ready
    return Scale(options.max_instances or kept.max_instances, always_ready)


def _account(names: Names, label: str | None, config: Config, options: Options, existing: Existing) -> Account:
    name, tier = names.account(label), config.accounts[label]
    old_tier = existing.storage_tiers.get(name, tier)
    if any((word in old_tier) != (word in tier) for word in ("Premium", "ZRS")):
        raise Misconfigured(
            f"The storage account {name} is {old_tier}, and a template cannot make it {tier}. "
            f"Set storageTier to {old_tier}, or put new stores under another accountName."
        )
    hub = existing.cosmos.get(names.account(None))
    like_the_rest = CosmosAccount(serverless=options.autoscale is None and (hub is None or hub.serverless))
    cosmos = existing.cosmos.get(name, like_the_rest)
    if cosmos.serverless and options.autoscale:
        raise Misconfigured(
            f"The Cosmos account {name} is serverless, which a template cannot change. Leave out --cosmos-autoscale, "
            "or first move the account to provisioned throughput, and its containers to autoscale, in the portal."
        )

    def ceiling(container: Container) -> int | None:
        lacks_throughput = not cosmos.serverless and container.name not in cosmos.provisioned
        return options.autoscale or (LOWEST_AUTOSCALE if lacks_throughput else None)

    stores = [store for store in config.stores.values() if store.account == label]
    held = [*(containers.HUB if label is None else ()), *(containers.table(store.container) for store in stores)]
    return Account(name, label, tier, stores, cosmos.serverless, {container: ceiling(container) for container in held})


def _settings(file: StoreFile, options: Options, existing: Existing) -> dict[str, str]:
    wanted = {
        variables.STORES: file.setting,
        # The platform polls the change feed for an app that has no instance, and must be told how to sign in.
        f"{variables.COSMOS}__credential": "managedidentity",
        # Only the app's own logger is exported: the Azure SDKs log the URL of every request.
        "PYTHON_APPLICATIONINSIGHTS_LOGGER_NAME": telemetry.logger.name,
    }
    if not existing.app_settings.get("OTEL_TRACES_SAMPLER"):
        wanted |= _DEFAULT_SAMPLING
    if options.entra:
        wanted |= {variables.ENTRA_TENANT: options.entra.tenant_id, variables.ENTRA_AUDIENCE: options.entra.audience}
    if options.no_entra:
        wanted |= {variables.ENTRA_TENANT: "", variables.ENTRA_AUDIENCE: ""}
    if options.lifecycle_events is False:
        wanted[variables.EVENTS_ENDPOINT] = ""
    return wanted
