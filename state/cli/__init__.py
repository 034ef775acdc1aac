"""The `taskstate` command of the full distribution: the workers' commands, and those that need the server's code."""

from __future__ import annotations

from typing import TYPE_CHECKING

from taskstate import cli
from taskstate.loading import loading

if TYPE_CHECKING:
    from taskstate.cli.connection import LocalServer

_COMMANDS = {
    "serve": "state.cli.serve",
    "check": "state.cli.check",
    "deploy": "state.cli.deploy",
    "token create": "state.cli.tokens",
}


def main() -> None:
    cli.main(cli.Extension(_COMMANDS, _load_local_server))


@loading()
def _load_local_server() -> LocalServer:
    from state.cli import local_server

    return local_server
