"""serve."""

from __future__ import annotations

import ipaddress
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from state.config import stores
from state.config.settings import Settings
from state.config.variables import MANAGED_IDENTITY, PUBLIC_URL
from state.local.data_folder import DataFolder
from state.local.listening import listen, local_url
from taskstate.cli import options
from taskstate.cli.options import DEFAULT_DATA
from taskstate.cli.posix import require_posix
from taskstate.loading import loading
from taskstate.protocol.deployment import CONSOLE_PATH

app = typer.Typer()


@app.command()
def serve(
    data: options.Data = DEFAULT_DATA,
    host: Annotated[str, typer.Option(help="The address to listen on. 0.0.0.0 is every IPv4 one.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="With 0, any that is free.")] = 7071,
    public_url: Annotated[
        str | None, typer.Option(help="Where callers reach it through a proxy. Signed URLs then begin with this.")
    ] = None,
    config: options.ConfigFile = None,
    processes: Annotated[
        int, typer.Option(min=1, max=64, help="How many processes answer requests. Each can use a core.")
    ] = 1,
    managed_identity: Annotated[
        bool, typer.Option("--managed-identity", help="Reach Azure with this machine's identity, not your az login.")
    ] = False,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Log every request and cleanup.")] = False,
) -> None:
    """Run the whole app here: on SQLite and files, or on Cosmos and Blob Storage when the settings name them."""
    require_posix("serve")
    with loading():
        from state.local.server import Server

    given = {PUBLIC_URL: public_url, MANAGED_IDENTITY: "true" if managed_identity else None}
    settings = Settings.read({**os.environ, **{name: value for name, value in given.items() if value}})
    folder = DataFolder(data)
    if config is None and (setting := settings.stores):
        loaded = stores.config_in_force(settings, Path())
    else:
        path = config or stores.find_config(Path())
        loaded, setting = stores.load_config(path), stores.as_setting(path)

    with listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        url = local_url(address, port)

        @contextmanager
        def serving() -> Iterator[None]:
            with folder.serving([url, *filter(None, [settings.public_url])], setting or "{}"):
                _print_banner(url, settings, data, exposed=not ipaddress.ip_address(address).is_loopback)
                yield

        Server(loaded, settings, folder, processes, verbose).run(listener, serving)


def _print_banner(url: str, settings: Settings, data: Path, *, exposed: bool) -> None:
    def command(*words: str) -> str:
        return shlex.join([sys.executable, "-m", "state", *words, "--data", str(data.resolve())])

    backend = "Cosmos DB and Blob Storage" if settings.names_azure else f"SQLite and files in {data}"
    print(f"taskstate is serving {url} on {backend}. Try:\n")
    print(f'  curl -H "Authorization: Bearer $({command("token", "create", "--name", "me")})" {url}/api/v1/stores\n')
    print(f"The console is at {settings.public_url or url}{CONSOLE_PATH}. To open it signed in:\n")
    print(f"  {command('console')}\n")
    if exposed:
        print("Other machines can reach this server. It speaks plain HTTP, so put a TLS proxy in front of it.\n")
    sys.stdout.flush()
