"""token revoke."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from taskstate.cli import options, output
from taskstate.cli.connection import connect


@click.command()
@click.argument("token", help="The token, its id, or - for standard input.")
@options.as_json
@options.data
def revoke(token: str, as_json: bool, data: Path) -> None:
    """Revoke a token and those minted from it. They stop working everywhere within 30 seconds."""
    with connect(data, None) as client:
        token_id = client.revoke_token(
            sys.stdin.buffer.read().decode("utf-8-sig", "replace") if token == "-" else token
        )
    if as_json:
        output.print_json({"id": token_id})
    else:
        print(f"Revoked {token_id}." if output.for_people() else token_id)
