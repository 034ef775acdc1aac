"""Carries out a plan. Every step can be repeated and none deletes, so the cure for any failure is to run them again."""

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
from state.deploy.plan import Plan
from state.deploy.retry import Retry
from state.deploy.signingkeys import ensure_signing_key
from state.deploy.survey import system_topics
from state.deploy.tools import Az, Source
from taskstate.verify.running import Result, verify_stores


def apply(az: Az, plan: Plan, source: Source, retrying: Retry, say: Callable[[str], None]) -> str:
    """Returns the app's URL."""
    names = plan.names
    if not plan.existing.group:
        say("Creating the resource group")
        az("group create", name=names.group, location=plan.location)

    say("Deploying the infrastructure, which takes several minutes")
    with _deployment(plan, "main") as options:
        url: str = az("deployment group create", **options)["properties"]["outputs"]["url"]["value"]

    say("Finding or creating the signing key")
    signing_key = retrying(lambda: ensure_signing_key(az, names.app))

    say("Publishing the code")
    retrying(lambda: source.publish(names.app, names.subscription))

    # The platform reads a Key Vault reference again once a day, or when any setting changes.
    say("Restarting the app with the signing key")
    stamp = f"SIGNING_KEYS_READ_AT={datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    app = {"resource_group": names.group, "name": names.app}
    retrying(lambda: az.text("functionapp config appsettings set", **app, settings=stamp, output="none"))

    say("Subscribing to blob events")
    retrying(lambda: _subscribe(az, plan))

    say("Verifying")
    _verify(plan, url, signing_key, retrying, say)
    return url


def _subscribe(az: Az, plan: Plan) -> None:
    # Looked up again, since Defender for Storage gives a new storage account a system topic within minutes.
    existing = replace(plan.existing, system_topics=system_topics(az, plan.names))
    with _deployment(replace(plan, existing=existing), "subscriptions") as options:
        az("deployment group create", **options)


def _verify(plan: Plan, url: str, signing_key: str, retrying: Retry, say: Callable[[str], None]) -> None:
    stores = [store for store in plan.config.stores.values() if store.allowed != frozenset()]
    for store in plan.config.stores.values():
        if store not in stores:
            say(f"Not trying {store.name}, which admits no token")
    earlier: list[Result] = []

    def attempt() -> None:
        names = {store.name: min(store.allowed or ["taskstate-deploy"]) for store in stores}
        servers = {
            store: (url, issue_token(signing_key, name=name, scopes=["*"], valid_minutes=120))
            for store, name in names.items()
        }
        results = asyncio.run(verify_stores(servers, lambda result: say("\n".join(result.lines())), earlier=earlier))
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
