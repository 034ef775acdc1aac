"""Carries out a plan. Every step can be repeated and none deletes data, so after any failure they can be run again."""

from __future__ import annotations

import asyncio
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from state.api.auth.tokens import issue_token
from state.deploy import templates
from state.deploy.errors import DeployFailed
from state.deploy.package import Source
from state.deploy.plan import Plan
from state.deploy.retry import Retry
from state.deploy.signingkeys import ensure_signing_key
from state.deploy.survey import system_topics
from state.deploy.tools import Az
from taskstate.protocol.app_code import code_digest
from taskstate.verify.running import Result, verify_stores


def apply(az: Az, plan: Plan, source: Source, retrying: Retry, say: Callable[[str], None]) -> str:
    """Returns the app's URL."""
    say("Building the package")
    with source.staged() as folder:
        names, code = plan.names, code_digest(folder)
        url = _deploy_infrastructure(az, plan, say)

        say("Finding or creating the signing key")
        signing_key = retrying(lambda: ensure_signing_key(az, names, plan.secret_days))

        say("Publishing the code")
        retrying(lambda: source.publish(folder, names.app, names.subscription))

    # The platform reads a Key Vault reference again once a day, or when any setting changes.
    say("Restarting the app with the signing key")
    stamp = f"SIGNING_KEYS_READ_AT={datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    app = {"resource_group": names.group, "name": names.app}
    retrying(lambda: az.text("functionapp config appsettings set", **app, settings=stamp, output="none"))

    say("Subscribing to blob events")
    retrying(lambda: _subscribe(az, plan))

    say("Verifying")
    _verify(plan, url, signing_key, code, retrying, say)
    return url


def _deploy_infrastructure(az: Az, plan: Plan, say: Callable[[str], None]) -> str:
    """Returns the app's URL."""
    if not plan.existing.group:
        say("Creating the resource group")
        tags = [f"{name}={value}" for name, value in plan.tags.items()]
        az("group create", name=plan.names.group, location=plan.location, tags=tags)

    for name in plan.failed_accounts:
        say(f"Deleting the Cosmos account {name}, which Azure failed to create")
        az("cosmosdb delete --yes", resource_group=plan.names.group, name=name)

    say("Deploying the infrastructure, which takes several minutes")
    with _deployment(plan, "main") as options:
        url: str = az("deployment group create", **options)["properties"]["outputs"]["url"]["value"]
    return url


def _subscribe(az: Az, plan: Plan) -> None:
    # Looked up again, since Defender for Storage gives a new storage account a system topic within minutes.
    existing = replace(plan.existing, system_topics=system_topics(az, plan.names))
    with _deployment(replace(plan, existing=existing), "subscriptions") as options:
        az("deployment group create", **options)


def _verify(plan: Plan, url: str, signing_key: str, code: str, retrying: Retry, say: Callable[[str], None]) -> None:
    stores = [store for store in plan.config.stores.values() if store.allowed != frozenset()]
    for store in plan.config.stores.values():
        if store not in stores:
            say(f"Not trying {store.name}, which admits no token")
    earlier: list[Result] = []

    def report(result: Result) -> None:
        say("\n".join(result.lines()))

    def attempt() -> None:
        names = {store.name: min(store.allowed or ["taskstate-deploy"]) for store in stores}
        servers = {
            store: (url, issue_token(signing_key, name=name, scopes=["*"], valid_minutes=120))
            for store, name in names.items()
        }
        results = asyncio.run(verify_stores(servers, report, earlier=earlier, code=code))
        earlier.extend(results)
        if failed := [result for result in results if not result.ok]:
            raise DeployFailed(
                f"The app is at {url}, but {len(failed)} of its checks failed. "
                f"The first was {failed[0].check}, in {failed[0].store}. {failed[0].problem}"
            )

    retrying(attempt)


def what_if(az: Az, plan: Plan) -> str:
    """Azure's own account of what the infrastructure step would change."""
    if not plan.existing.group:
        return "The resource group does not exist, so all of this would be new."
    with _deployment(plan, "main") as options:
        return az.text("deployment group what-if", **options)


@contextmanager
def _deployment(plan: Plan, template: str) -> Iterator[dict[str, str | Path]]:
    with tempfile.TemporaryDirectory() as folder:
        templates.export(plan, Path(folder))
        yield {
            "resource_group": plan.names.group,
            "name": f"taskstate-{template}",
            "mode": "Incremental",  # leaves alone what the template does not name
            "template_file": Path(folder, f"{template}.bicep"),
            "parameters": Path(folder, f"{template}.parameters.json"),
        }
