"""A plan as its operator reads it before saying yes: what is billed, and what changes for the app's users."""

from __future__ import annotations

from collections.abc import Iterator

from state.config import variables
from state.deploy.plan import Account, Plan
from state.deploy.sizing import Sizing, size_text
from state.deploy.survey import Login
from taskstate.protocol.limits import MIB


def summarize(plan: Plan, login: Login) -> str:
    group = f"{plan.names.group} ({'exists' if plan.existing.group else 'new'})"
    lines = [f"Resource group {group} in {plan.location}, subscription {login.subscription_name}.", "", "Billed:"]
    lines += [f"  {kind:<21}{name:<26}{what}" for kind, name, what in _billed(plan)]
    return "\n".join([*lines, "", *_instances(plan), *_features(plan), *_stores(plan), *_leftovers(plan), ""])


def _billed(plan: Plan) -> Iterator[tuple[str, str, str]]:
    app = plan.names.app
    yield "Function app", app, f"Flex Consumption, {plan.sizing.memory_mb} MB, by execution time"
    yield "Storage account", plan.names.host_storage, "Standard_LRS, for the host"
    for account in plan.accounts:
        yield "Cosmos DB account", account.name, _throughput(account)
        yield "Storage account", account.name, account.tier
        yield "Event Grid topic", account.name, "blob events, by operation"
    if plan.lifecycle_topic:
        yield "Event Grid topic", app, "lifecycle events, by operation"
    yield "Key Vault", app, "by operation" + ", with purge protection, which cannot be undone" * plan.purge_protection
    yield "Application Insights", app, f"by data ingested, up to {plan.telemetry_gb_per_day} GB a day"


def _throughput(account: Account) -> str:
    if account.serverless:
        return "serverless, by request"
    ceilings = [ceiling for ceiling in account.containers.values() if ceiling]
    if not ceilings:
        return "provisioned throughput, left as it is"
    return (
        f"autoscale to {ceilings[0]:,} RU/s on {len(ceilings)} of {len(account.containers)} containers: "
        f"{sum(ceilings) // 10:,} RU/s for those even when idle"
    )


def _instances(plan: Plan) -> Iterator[str]:
    sizing, scale = plan.sizing, plan.scale
    yield (
        f"Each instance: {sizing.concurrency} requests at once, of which {sizing.waiters} may wait, "
        f"with bodies of up to {size_text(sizing.body_limit)}."
    )
    if not sizing.is_safe:
        yield (
            f"Warning: this size is unsafe. Any caller, even one with no token, can make an instance of "
            f"{sizing.memory_mb:,} MB need {sizing.peak_bytes // MIB:,} MB. To mend that, pass --body-limit "
            f"{size_text(Sizing.default(sizing.memory_mb).body_limit).replace(' ', '')}."
        )
    yield (
        f"Instances for requests: up to {scale.max_instances} on demand, and {scale.always_ready} always ready. "
        f"At US list prices they cost from ${scale.monthly_floor(sizing.memory_mb):,.0f} to "
        f"${scale.monthly_ceiling(sizing.memory_mb):,.0f} a month, besides executions and the triggers' instances."
    )


def _features(plan: Plan) -> Iterator[str]:
    in_force = plan.existing.app_settings | plan.settings
    tenant, audience = in_force.get(variables.ENTRA_TENANT), in_force.get(variables.ENTRA_AUDIENCE)
    if plan.tags:
        yield f"Tags: {', '.join(f'{name}={value}' for name, value in plan.tags.items())}."
    if plan.task_reporters:
        yield f"May write any tenant's task documents: {', '.join(plan.task_reporters)}."
    yield f"Entra tokens: {f'from tenant {tenant}, for {audience}' if tenant else 'off'}."
    yield f"Lifecycle events: {'on' if plan.lifecycle_topic or in_force.get(variables.EVENTS_ENDPOINT) else 'off'}."


def _stores(plan: Plan) -> Iterator[str]:
    yield f"Stores: {', '.join(store.name for store in plan.config.stores.values())}."
    for key, old in (plan.deployed_config.stores if plan.deployed_config else {}).items():
        new = plan.config.stores.get(key)
        if new is None:
            yield f"Note: {old.name} is no longer in the file. The app stops serving it; its data stays."
        elif (new.account, new.container, new.partition_depth) != (old.account, old.container, old.partition_depth):
            yield f"Note: {new.name} has a new account, container or partitionDepth. If it holds data, it won't open."


def _leftovers(plan: Plan) -> Iterator[str]:
    for name in plan.failed_accounts:
        yield f"Note: Azure failed to create the Cosmos account {name}. It never held data, and is deleted first."
    for name in sorted(plan.existing.cosmos.keys() - {account.name for account in plan.accounts}):
        yield f"Note: no store uses the accounts named {name}. They stay, and are billed, until you delete them."
    if plan.existing.app:
        yield "Note: your own app settings stay. Other changes made by hand may be set back; --what-if lists them."
