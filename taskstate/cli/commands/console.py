"""console."""

from __future__ import annotations

import secrets
import threading
import webbrowser
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlencode

import click

from taskstate import StateClient
from taskstate.cli import options
from taskstate.cli.connection import find_server
from taskstate.client.http.credentials import api_root
from taskstate.protocol.deployment import CONSOLE_PATH
from taskstate.protocol.errors import Unavailable
from taskstate.protocol.keys import ANY_ISOLATION, DEFAULT_STORE

_BROWSER_SECONDS = 60
_TOKEN_MINUTES = 24 * 60


@click.command()
@click.option("--print-url", is_flag=True, help="Print the address, which holds a token, and open nothing.")
@options.isolation
@click.option(
    "--store", "-s", default=DEFAULT_STORE, help="A local store with a `scopes` list, to sign in under a name on it."
)
@options.data
def console(print_url: bool, isolation: str | None, store: str, data: Path) -> None:
    """Open the web console in your browser, signed in."""
    url, token = find_server(data, isolation or ANY_ISOLATION, store, valid_minutes=_TOKEN_MINUTES)
    with StateClient(url, token, retries=3) as client:
        client.stores()  # so that a stopped server or a bad token is reported here, with its exit code
    page = api_root(url).removesuffix("/api/v1") + CONSOLE_PATH
    # A browser sends no server the part after the #.
    address = f"{page}#/?{urlencode({'token': token} | ({'tenant': isolation} if isolation else {}))}"
    if print_url:
        print(address)
    elif _open_privately(address):
        print(f"Opened {page}")
    else:
        raise Unavailable("No browser opened. `taskstate console --print-url` prints an address to open in one.")


def _open_privately(address: str) -> bool:
    """Other users can read a browser's arguments, so it is given a link on loopback that redirects once."""
    secret_path, opened = f"/{secrets.token_urlsafe()}", threading.Event()

    class Redirect(BaseHTTPRequestHandler):
        timeout = 2  # a browser may open a spare connection and send nothing

        def do_GET(self) -> None:
            if self.path != secret_path or opened.is_set():
                self.send_error(404)
                return
            self.send_response(303)
            self.send_header("Location", address)
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            opened.set()

        def log_message(self, format: str, *args: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Redirect) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            link = f"http://127.0.0.1:{server.server_port}{secret_path}"
            return webbrowser.open(link) and opened.wait(_BROWSER_SECONDS)
        finally:
            server.shutdown()
