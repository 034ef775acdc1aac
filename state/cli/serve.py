"""serve."""

from __future__ import annotations

import ipaddress
import os
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from state.config import stores
from state.config.settings import Settings
from state.config.variables import MANAGED_IDENTITY, PUBLIC_URL
from state.local.data_folder import DataFolder
from state.local.listening import listen, local_url
from taskstate.cli import options
from taskstate.cli.posix import require_posix
from taskstate.loading import loading
from taskstate.protocol.deployment import CONSOLE_PATH

_SERVE_NOTES = """
SIGINT or SIGTERM stops it. Waiting requests are answered at once, and others get ten seconds, or until a second signal.

Without --public-url, signed URLs are made of http:// and the request's Host header. Behind a TLS proxy, the Python
client and the console correct that, and other programs do not. X-Forwarded headers are ignored.

With --processes, all stop if one ends. One that is paused in a write holds up the others' writes, which get 503 after
ten seconds or more. A process may learn of a revoked token or a released tenant 30 seconds late. Linux spreads the
connections among the processes, but other systems may give all to one.

It speaks HTTP/1.1. It closes a connection that is idle for 75 seconds, that moves less than 32 KiB in 30 seconds while
the server waits for it, or whose caller closes its sending side. A request's line and headers may have 256 KiB, and its
URL must be under 64 KiB. A body must arrive within five minutes, unless it is a direct upload. It raises its limit of
open files up to 65,536, and allows about a third as many connections. Past that, it closes the oldest idle one.

The file `reserve` in the data folder keeps room for deletes on a full disk, and a backup may leave it out. A limit on
file size counts as a full disk. A state.db that was created in stored format 1 gives no room back to the disk. To
change that, stop the server and run: sqlite3 state.db "PRAGMA auto_vacuum = FULL; VACUUM"
"""


@click.command(epilog=_SERVE_NOTES)
@options.data
@click.option(
    "--host", default="127.0.0.1", help="The address to listen on. 0.0.0.0 is every IPv4 one, and :: every IPv6 one."
)
@click.option("--port", type=click.IntRange(0, 65535), default=7071, help="With 0, any that is free.")
@click.option("--public-url", help="Where callers reach it through a proxy. Signed URLs then begin with this.")
@options.config_file
@click.option(
    "--processes",
    type=click.IntRange(1, 64),
    default=1,
    help="How many processes answer requests. Each can use a core.",
)
@click.option("--managed-identity", is_flag=True, help="Reach Azure with this machine's identity, not your az login.")
@click.option("--verbose", "-v", is_flag=True, help="Log every request and cleanup.")
def serve(
    data: Path,
    host: str,
    port: int,
    public_url: str | None,
    config: Path | None,
    processes: int,
    managed_identity: bool,
    verbose: bool,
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
        return shlex.join([*_program(), *words, "--data", str(data.resolve())])

    backend = "Cosmos DB and Blob Storage" if settings.names_azure else f"SQLite and files in {data}"
    print(f"taskstate is serving {url} on {backend}. Try:\n")
    print(f'  curl -H "Authorization: Bearer $({command("token", "create", "--name", "me")})" {url}/api/v1/stores\n')
    print(f"The console is at {settings.public_url or url}{CONSOLE_PATH}. To open it signed in:\n")
    print(f"  {command('console')}\n")
    if exposed:
        print("Other machines can reach this server. It speaks plain HTTP, so put a TLS proxy in front of it.\n")
    sys.stdout.flush()


def _program() -> list[str]:
    """The words that run this installation's command line, also in a terminal whose PATH does not lead to it."""
    script = shutil.which("taskstate", path=sysconfig.get_path("scripts"))
    return [script] if script else [sys.executable, "-m", "state"]
