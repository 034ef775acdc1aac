"""Gives the commands a local server's address, and tokens for it, from its data folder. This is a `LocalServer`."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from msgspec.structs import replace

from state.api.auth.tokens import DEFAULT_MINUTES, Keyring, new_grant
from state.config.settings import Settings
from state.config.stores import Config, parse_setting
from state.local.data_folder import DataFolder
from state.ports import Clock
from taskstate.cli.posix import is_posix
from taskstate.protocol.errors import Misconfigured, Unauthorized, Unavailable

_TOKEN_NAME = "cli"


def url(data: Path) -> str:
    if not is_posix():
        raise Misconfigured("Set TASKSTATE_URL and TASKSTATE_TOKEN. No server can run on a folder of this system.")
    folder = DataFolder(data)
    if running := folder.server_urls():
        return running[0]
    if folder.last_server():
        raise Unavailable(f"No server is running on {data}. Start `taskstate serve --data {shlex.quote(str(data))}`.")
    raise Misconfigured(
        f"No server has run on {data}. Start `taskstate serve`, or set TASKSTATE_URL and TASKSTATE_TOKEN."
    )


def serves(data: Path, url: str) -> bool:
    origin = url.strip().rstrip("/").removesuffix("/api/v1")
    running = DataFolder(data).server_urls() if is_posix() else []
    return origin in running or origin.replace("//localhost:", "//127.0.0.1:") in running


def token(
    data: Path, url: str, isolation: str | None, store: str | None, valid_minutes: int | None, also_store: str | None
) -> str:
    settings = Settings.read(os.environ)
    # A token made with the folder's key goes to the folder's own server alone.
    keys = DataFolder(data).signing_keys(settings, create=False) if serves(data, url) else settings.signing_keys
    if not keys:
        raise Unauthorized("There is no token. Set TASKSTATE_TOKEN; `taskstate token create` makes one.")
    # By default the token lasts long, because `run`, `lock` and `watch` can go on for days.
    grant = new_grant(Clock().now(), _TOKEN_NAME, ["*"], isolation, None, valid_minutes or DEFAULT_MINUTES)
    config = served_config(data)
    # Whoever holds the key may take any name that a store lists.
    if config and store and (listed := config.stores.get(store.lower())) and listed.allowed:
        grant = replace(grant, name=f"{min(listed.allowed)}/{_TOKEN_NAME}")
    return Keyring(keys).sign(replace(grant, also_store=also_store and also_store.lower()))


def restricted_stores(data: Path) -> list[str]:
    config = served_config(data)
    return [store.name for store in config.stores.values() if store.allowed] if config else []


def served_config(data: Path) -> Config | None:
    """The configuration of the last server that ran on the folder."""
    stores = DataFolder(data).last_server().get("stores")
    return None if stores is None else parse_setting(stores)
