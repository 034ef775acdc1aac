"""Azurite and the Cosmos emulator, on loopback. Both keep their data in memory.

The Cosmos emulator has no real request charges, throttling, indexes or TTL, and a batch is atomic only by the patch in
cosmos.js. An upload URL cannot overwrite only by the patch in azurite.js, so that check of `taskstate verify` says
nothing about Azure.
"""

from __future__ import annotations

import base64
import os
import re
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import urllib3
from azure.storage.blob import BlobServiceClient, CorsRule

from rehearsal.processes import ROOT, Failed, Listener, dependent
from state.config import variables
from state.config.containers import DATABASE

ACCOUNT = "devstoreaccount1"
KEY = base64.b64encode(b"a key that only the emulators know").decode()

_FOLDER = Path(__file__).parent


def cosmos(folder: Path, consistency: str = "Strong", scheme: str = "http") -> AbstractContextManager[Listener]:
    return dependent(["node", _FOLDER / "cosmos.js", consistency, scheme], folder / f"cosmos-{consistency}.log")


def azurite(folder: Path, *more: str, changes: Path | None = None) -> AbstractContextManager[Listener]:
    """With a file for its `changes`, it has the two mends that azurite.js describes."""
    options = ["--blobHost", "127.0.0.1", "--blobPort", "0", "--blobKeepAliveTimeout", "600", "--inMemoryPersistence"]
    options += ["--disableTelemetry", "--silent", "--skipApiVersionCheck", *more]
    settings = {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}", "BLOB_CHANGES": str(changes or "")}
    command: list[str | Path] = ["node", _FOLDER / "azurite.js", *options]
    return dependent(command, folder / "azurite.log", env=os.environ | settings, cwd=folder)


def cosmos_string(url: str) -> str:
    return f"AccountEndpoint={url}/;AccountKey={KEY};"


def blob_string(url: str) -> str:
    return f"DefaultEndpointsProtocol=http;AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint={url}/{ACCOUNT};"


def deployed_cors_rule(origin: str) -> CorsRule:
    """The rule by which `taskstate deploy` lets the console at `origin` reach storage."""
    template = (ROOT / "state/deploy/bicep/storage.bicep").read_text()
    lists = {name: re.findall(r"'(.+?)'", items) for name, items in re.findall(r"(\w+): \[([^][]+)\]", template)}
    headers = {"allowed_headers": lists["allowedHeaders"], "exposed_headers": lists.get("exposedHeaders", [])}
    return CorsRule([origin], lists["allowedMethods"], **headers)


@dataclass
class Storage:
    cosmos_url: str
    blob_url: str

    @property
    def settings(self) -> dict[str, str]:
        return {variables.COSMOS: cosmos_string(self.cosmos_url), variables.BLOB: blob_string(self.blob_url)}

    def blob_service(self) -> BlobServiceClient:
        # A proxy that the environment names could not reach this machine's loopback.
        return BlobServiceClient.from_connection_string(blob_string(self.blob_url), use_env_settings=False)

    def items(self, container: str, database: str = DATABASE) -> list[dict[str, Any]]:
        """Returns all of a Cosmos container's items, in the order of their last writes."""
        url = f"{self.cosmos_url}/dbs/{database}/colls/{container}/docs"
        with urllib3.PoolManager() as http:
            response = http.request("GET", url, headers={"x-ms-max-item-count": "1000000"})
        if response.status != 200:
            raise Failed(f"The Cosmos emulator answered {response.status} for the container {container}.")
        return list(response.json()["Documents"])
