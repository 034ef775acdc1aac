"""token create."""

from __future__ import annotations

import os
from pathlib import Path

import click

from state.api.auth.tokens import DEFAULT_MINUTES, Keyring, new_grant
from state.config.settings import Settings
from state.local.data_folder import DataFolder
from state.model import times
from state.ports import Clock
from taskstate.cli import options, output
from taskstate.protocol.errors import InvalidRequest


@click.command()
@click.option("--name", required=True, help="Who it is for. It becomes createdBy, and stores list it.")
@click.option("--scopes", default="state:read,state:write,state:delete", help="Separated by commas, or * for all.")
@click.option("--isolation", help="Bind it to a tenant, or * to let it pick one.")
@click.option("--task", help="Bind it to one task.")
@options.duration("--valid-for", help="How long it lasts; 30d unless given.")
@click.option("--valid-minutes", type=float, metavar="NUMBER", help="The same, in minutes.")
@options.as_json
@options.data
def create(
    name: str,
    scopes: str,
    isolation: str | None,
    task: str | None,
    valid_for: int | None,
    valid_minutes: float | None,
    as_json: bool,
    data: Path,
) -> None:
    """Print a new token, signed with TASKSTATE_SIGNING_KEYS or else with the data folder's key."""
    if valid_for is not None and valid_minutes is not None:
        raise InvalidRequest("Give --valid-for or --valid-minutes, not both.")
    if valid_minutes is None:
        valid_minutes = DEFAULT_MINUTES if valid_for is None else valid_for / 60
    grant = new_grant(Clock().now(), name, scopes.replace(",", " ").split() or [""], isolation, task, valid_minutes)
    folder, settings = DataFolder(data), Settings.read(os.environ)
    if not (keys := folder.signing_keys(settings, create=False)):
        keys = folder.signing_keys(settings, create=True)
        output.say(f"Made a new signing key in {data}. Only a server on that folder will take this token.")
    token = Keyring(keys).sign(grant)
    expires_at = times.to_datetime(grant.expires * times.SECOND)
    if as_json:
        output.print_json({"token": token, "id": grant.id, "expiresAt": expires_at})
        return
    print(token)
    if output.for_people():
        output.say(f"Its id, by which it can be revoked, is {grant.id}. It expires {expires_at:%Y-%m-%d %H:%M} UTC.")
