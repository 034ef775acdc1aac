"""tenants."""

from __future__ import annotations

from pathlib import Path

import click

from taskstate.cli import options, output
from taskstate.cli.connection import connect
from taskstate.protocol.keys import as_typed


@click.command("tenants")
@click.option("--release", metavar="KEY", help="Drop this key's claim. Its data goes to the next spelling that writes.")
@options.as_json
@options.data
def list_tenants(release: str | None, as_json: bool, data: Path) -> None:
    """List tenants. When piped, a line is: the key as --isolation takes it, when it was listed, notes."""
    with connect(data, None, all_tenants=True) as client:
        if release is not None:
            tenant = client.get_tenant(release)
            client.release_tenant(release)
            if as_json:
                output.print_json(tenant)
            else:
                output.say(f"Released the claim of {tenant.spelling}.")
        elif as_json:
            output.print_json_array(client.tenants())
        else:
            rows = (
                [
                    as_typed(tenant.isolation_key, [tenant.spelling]),
                    tenant.created,
                    None if tenant.claimed else "unclaimed",
                ]
                for tenant in client.tenants()
            )
            output.print_rows(["TENANT", "SINCE", "NOTES"], rows, "No tenants.")
