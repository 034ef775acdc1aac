"""`taskstate deploy`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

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
from taskstate.cli.posix import is_posix
from taskstate.protocol.deployment import CONSOLE_PATH
from taskstate.protocol.errors import Misconfigured

app = typer.Typer()

_KEPT = "Kept from the last deployment when left out"


@app.command()
def deploy(
    resource_group: Annotated[str, Option("--resource-group", "-g", help="Created if it does not exist.")],
    location: Annotated[str, Option("--location", "-l", help="A region that has Flex Consumption.")],
    config: Annotated[Path | None, Option(help="The store file.", show_default="./state-stores.yaml")] = None,
    source: Annotated[Path, Option(help="The checkout of taskstate to publish.")] = Path(),
    remote_build: Annotated[
        bool, Option("--remote-build", help="Have Azure install the dependencies, and build none here.")
    ] = False,
    no_build: Annotated[
        bool, Option("--no-build", help="Publish the dependencies in the checkout's .python_packages as they are.")
    ] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
    what_if: Annotated[bool, Option("--what-if", help="Show what would change, and change nothing.")] = False,
    export: Annotated[
        Path | None, Option(help="Write the templates and their parameters to this folder, and deploy nothing.")
    ] = None,
    wait_minutes: Annotated[
        int, Option(min=0, help="How long to keep trying a step while new roles take effect and the app starts.")
    ] = 10,
    secret_days: Annotated[
        int | None,
        Option(min=1, max=36500, help="If this run makes the signing key's secret, have it expire in so many days."),
    ] = None,
    instance_memory: Annotated[
        int | None, Option(metavar="MB", help="512, 2048 or 4096.", show_default="512", rich_help_panel=_KEPT)
    ] = None,
    body_limit: Annotated[
        str | None,
        Option(
            metavar="SIZE",
            help="The largest request, as 256KiB or a number of MiB. A lower one lets an instance take more at once.",
            show_default="64KiB on 512 MB",
            rich_help_panel=_KEPT,
        ),
    ] = None,
    max_instances: Annotated[
        int | None,
        Option(
            min=1,
            max=1000,
            help="The most instances that Azure adds for requests, which caps their cost.",
            show_default="20, or 100 with autoscale",
            rich_help_panel=_KEPT,
        ),
    ] = None,
    always_ready: Annotated[
        int | None,
        Option(min=0, max=1000, help="Instances that never scale to zero.", show_default="0", rich_help_panel=_KEPT),
    ] = None,
    tag: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="Tag every resource. Repeats.", rich_help_panel=_KEPT)
    ] = None,
    purge_protection: Annotated[
        bool,
        Option(
            "--purge-protection", help="Protect the vault from purging. It cannot be undone.", rich_help_panel=_KEPT
        ),
    ] = False,
    telemetry_cap: Annotated[
        int | None,
        Option(metavar="GB", min=1, help="The most telemetry in a day.", show_default="1", rich_help_panel=_KEPT),
    ] = None,
    task_reporter: Annotated[
        list[str] | None,
        Option(metavar="OBJECT_ID", help="Let this principal write task documents. Repeats.", rich_help_panel=_KEPT),
    ] = None,
    cosmos_autoscale: Annotated[
        int | None,
        Option(metavar="RU/S", help="Autoscale each container up to this, not serverless.", rich_help_panel=_KEPT),
    ] = None,
    entra_tenant_id: Annotated[
        str | None, Option(help="Also accept Microsoft Entra ID tokens of this tenant.", rich_help_panel=_KEPT)
    ] = None,
    entra_audience: Annotated[str | None, Option(help="The audience of those tokens.", rich_help_panel=_KEPT)] = None,
    no_entra: Annotated[bool, Option("--no-entra", help="Stop accepting them.", rich_help_panel=_KEPT)] = False,
    lifecycle_events: Annotated[
        bool | None, Option(help="Publish lifecycle events to an Event Grid topic.", rich_help_panel=_KEPT)
    ] = None,
) -> None:
    """Create or update everything in Azure, in the Azure CLI's current subscription. Safe to run again."""
    say = partial(typer.echo, err=True)

    entra = {variables.ENTRA_TENANT: entra_tenant_id or "", variables.ENTRA_AUDIENCE: entra_audience or ""}
    if (entra_tenant_id, entra_audience) != (None, None) and not all(map(str.strip, entra.values())):
        raise Misconfigured("Give both --entra-tenant-id and --entra-audience, or neither.")
    options = Options(
        autoscale=cosmos_autoscale,
        entra=settings.Settings.read(entra).entra,
        no_entra=no_entra,
        lifecycle_events=lifecycle_events,
        instance_memory_mb=instance_memory,
        body_limit=None if body_limit is None else parse_body_limit(body_limit),
        max_instances=max_instances,
        always_ready=always_ready,
        tags=parse_tags(tag or ()),
        purge_protection=purge_protection,
        secret_days=secret_days,
        telemetry_gb_per_day=telemetry_cap,
        task_reporters=tuple(dict.fromkeys(reporter.strip().lower() for reporter in task_reporter or ())),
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
    plan = make_plan(names, survey.flex_region(az, location), login.object_id, file, options, survey.survey(az, names))
    say(summarize(plan, login))

    if export:
        templates.export(plan, export)
        say(f"Wrote the templates and their parameters to {export}.")
    if what_if:
        typer.echo(steps.what_if(az, plan))
    if export or what_if:
        return
    if not yes:
        typer.confirm("Deploy?", abort=True, err=True)

    url = steps.apply(az, plan, code, Retry(wait_minutes * 60, say), say)
    read_keys = f"az keyvault secret show --vault-name {names.app} --name {SIGNING_KEYS_SECRET} --query value -o tsv"
    keys = variables.SIGNING_KEYS
    with_keys = f'{keys}="$({read_keys})"' if is_posix() else f"$env:{keys} = ({read_keys});"  # PowerShell
    say(f"\nDeployed. To make a token:\n  {with_keys} taskstate token create --name NAME")
    say(f"The console is at {url}{CONSOLE_PATH}\n")
    typer.echo(f"TASKSTATE_URL={url}")
