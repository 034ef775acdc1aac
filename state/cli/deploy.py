"""`taskstate deploy`."""

from functools import partial
from pathlib import Path

import click

from state.config import settings, variables
from state.config.stores import find_config
from state.deploy import steps, survey, templates, tools
from state.deploy.names import SIGNING_KEYS_SECRET, Names
from state.deploy.package import Build, Source
from state.deploy.plan import Options, StoreFile, make_plan
from state.deploy.retry import Retry
from state.deploy.sizing import parse_body_limit
from state.deploy.summary import summarize
from state.deploy.tags import parse_tags
from taskstate.cli import options
from taskstate.cli.posix import is_posix
from taskstate.protocol.deployment import CONSOLE_PATH
from taskstate.protocol.errors import Misconfigured

_DEPLOY_NOTES = """
It prints TASKSTATE_URL=... on standard output, and all else on standard error.

The package is built with uv, before any change in Azure. The build takes wheels only, from PyPI or the index in
UV_DEFAULT_INDEX. It has been run only on Linux. A remote build has 60 seconds, and has been reported to use the wrong
Python.

With a --body-limit of 1 MiB or more, a new deployment defaults to 2048 MB. Another --instance-memory starts from its
own default body limit. A size with room for fewer than four requests at once is refused.

A later run keeps what --instance-memory and the options below it have set, unless you give them again. In an autoscale
deployment, a new container then gets 1,000 RU/s. To drop a tag, take it off the function app first. To drop a task
reporter, run `az cosmosdb sql role assignment delete`.

No run replaces the signing keys. A store that is out of the file is no longer served, and its resources stay. App
settings that you added stay, except for the body limit and the number of waiters. Other changes made by hand may be set
back: tags on other resources, network rules, CORS, Cosmos regions and user-assigned identities. --what-if lists them.

Before any change, it refuses a region without Python 3.13, another region once a Cosmos account has been made, and
autoscale for a serverless account. It also refuses a storageTier that changes between standard and premium, or to or
from zone redundancy, and a run with no store file when the app was deployed with one. To move to another region, use
another resource group.

If Cosmos refused a new account, the next run deletes the failed one first. It never deletes one that the app has used.
"""


@click.command(epilog=_DEPLOY_NOTES)
@click.option("--resource-group", "-g", required=True, help="Created if it does not exist.")
@click.option("--location", "-l", required=True, help="A region that has Flex Consumption.")
@click.option("--config", type=options.PATH, show_default="./state-stores.yaml", help="The store file.")
@click.option("--source", type=options.PATH, default=".", help="The checkout of taskstate to publish.")
@click.option("--remote-build", is_flag=True, help="Have Azure install the dependencies, and build none here.")
@click.option(
    "--no-build", is_flag=True, help="Publish the dependencies in the checkout's .python_packages as they are."
)
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@click.option("--what-if", is_flag=True, help="Show what would change, and change nothing.")
@click.option(
    "--export", type=options.PATH, help="Write the templates and their parameters to this folder, and deploy nothing."
)
@click.option(
    "--wait-minutes",
    type=click.IntRange(0),
    default=10,
    help="How long to keep trying a step while new roles take effect and the app starts.",
)
@click.option(
    "--secret-days",
    type=click.IntRange(1, 36500),
    help="If this run makes the signing key's secret, have it expire in so many days.",
)
@click.option("--instance-memory", type=int, metavar="MB", show_default="512", help="512, 2048 or 4096.")
@click.option(
    "--body-limit",
    metavar="SIZE",
    show_default="64KiB on 512 MB",
    help="The largest request, as 256KiB or a number of MiB. A lower one lets an instance take more at once.",
)
@click.option(
    "--max-instances",
    type=click.IntRange(1, 1000),
    show_default="20, or 100 with autoscale",
    help="The most instances that Azure adds for requests, which caps their cost.",
)
@click.option(
    "--always-ready",
    type=click.IntRange(0, 1000),
    show_default="0",
    help="Further instances that never scale to zero, so that callers meet no cold start.",
)
@click.option(
    "--tag",
    multiple=True,
    metavar="NAME=VALUE",
    help="Tag every resource, and the resource group if it is new. Repeats.",
)
@click.option(
    "--purge-protection",
    is_flag=True,
    help="Keep a deleted vault for 90 days, in which it can only be recovered. It cannot be undone.",
)
@click.option(
    "--telemetry-cap",
    type=click.IntRange(1),
    metavar="GB",
    show_default="1",
    help="The most telemetry in a day. Past it, errors are dropped too.",
)
@click.option(
    "--task-reporter",
    multiple=True,
    metavar="OBJECT_ID",
    help="Let this principal write task documents into Cosmos, for every tenant. Repeats.",
)
@click.option(
    "--cosmos-autoscale",
    type=int,
    metavar="RU/S",
    help="Autoscale each container up to this, in whole thousands, in place of serverless. An idle container "
    "costs a tenth of it, and there are four besides the stores' own.",
)
@click.option(
    "--entra-tenant-id",
    help="Also accept Microsoft Entra ID tokens of this tenant. The app registration is yours to make.",
)
@click.option("--entra-audience", help="The audience of those tokens.")
@click.option("--no-entra", is_flag=True, help="Stop accepting them.")
@click.option(
    "--lifecycle-events/--no-lifecycle-events",
    default=None,
    help="Publish lifecycle events to an Event Grid topic with the app's name, in the CloudEvents schema. "
    "Its subscriptions are yours to make.",
)
def deploy(
    resource_group: str,
    location: str,
    config: Path | None,
    source: Path,
    remote_build: bool,
    no_build: bool,
    yes: bool,
    what_if: bool,
    export: Path | None,
    wait_minutes: int,
    secret_days: int | None,
    instance_memory: int | None,
    body_limit: str | None,
    max_instances: int | None,
    always_ready: int | None,
    tag: tuple[str, ...],
    purge_protection: bool,
    telemetry_cap: int | None,
    task_reporter: tuple[str, ...],
    cosmos_autoscale: int | None,
    entra_tenant_id: str | None,
    entra_audience: str | None,
    no_entra: bool,
    lifecycle_events: bool | None,
) -> None:
    """Create or update everything in Azure, in the Azure CLI's current subscription. Safe to run again."""
    say = partial(click.echo, err=True)

    entra = {variables.ENTRA_TENANT: entra_tenant_id or "", variables.ENTRA_AUDIENCE: entra_audience or ""}
    if (entra_tenant_id, entra_audience) != (None, None) and not all(map(str.strip, entra.values())):
        raise Misconfigured("Give both --entra-tenant-id and --entra-audience, or neither.")
    wanted = Options(
        autoscale=cosmos_autoscale,
        entra=settings.Settings.read(entra).entra,
        no_entra=no_entra,
        lifecycle_events=lifecycle_events,
        instance_memory_mb=instance_memory,
        body_limit=None if body_limit is None else parse_body_limit(body_limit),
        max_instances=max_instances,
        always_ready=always_ready,
        tags=parse_tags(tag),
        purge_protection=purge_protection,
        secret_days=secret_days,
        telemetry_gb_per_day=telemetry_cap,
        task_reporters=tuple(dict.fromkeys(reporter.strip().lower() for reporter in task_reporter)),
    )
    if remote_build and no_build:
        raise Misconfigured("--remote-build contradicts --no-build.")
    build = Build.IN_AZURE if remote_build else Build.IN_THE_CHECKOUT if no_build else Build.HERE
    code = Source(source.absolute(), build)
    file = StoreFile.read(config or find_config(Path.cwd()))
    if not what_if and not export:  # those publish nothing, so they need no checkout
        code.check()

    login = survey.current_login()
    az, names = tools.Az(login.subscription), Names(login.subscription, resource_group)
    plan = make_plan(names, survey.flex_region(az, location), login.object_id, file, wanted, survey.survey(az, names))
    say(summarize(plan, login))

    if export:
        templates.export(plan, export)
        say(f"Wrote the templates and their parameters to {export}.")
    if what_if:
        click.echo(steps.what_if(az, plan))
    if export or what_if:
        return
    if not yes:
        click.confirm("Deploy?", abort=True, err=True)

    url = steps.apply(az, plan, code, Retry(wait_minutes * 60, say), say)
    read_keys = f"az keyvault secret show --vault-name {names.app} --name {SIGNING_KEYS_SECRET} --query value -o tsv"
    keys = variables.SIGNING_KEYS
    with_keys = f'{keys}="$({read_keys})"' if is_posix() else f"$env:{keys} = ({read_keys});"  # PowerShell
    scopes = "'state:read,state:write,state:delete,tasks:read,tasks:write'"
    say(f"\nDeployed. To make a worker's token:\n  {with_keys} taskstate token create --name NAME --scopes {scopes}")
    say(f"The console is at {url}{CONSOLE_PATH}\n")
    click.echo(f"TASKSTATE_URL={url}")
