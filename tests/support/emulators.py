"""Azurite and the Cosmos emulator, on loopback."""

import base64
import json
from contextlib import contextmanager
from dataclasses import dataclass

import httpx
from azure.storage.blob import BlobServiceClient

from state.config.containers import DATABASE
from tests.support.processes import ROOT, environment, listening

FOLDER = ROOT / "tests" / "emulators"
ACCOUNT = "devstoreaccount1"
KEY = base64.b64encode(b"a key that only the emulators know").decode()


def cosmos(folder, consistency="Strong", scheme="http"):
    return listening(["node", FOLDER / "cosmos.js", consistency, scheme], folder / f"cosmos-{consistency}.log")


def azurite(folder, *more):
    program = FOLDER / "node_modules/azurite/dist/src/blob/main.js"
    options = "--blobHost 127.0.0.1 --blobPort 0 --disableTelemetry --silent --skipApiVersionCheck".split()
    options += ["--blobKeepAliveTimeout", "600", "--inMemoryPersistence", *more]
    env = environment(AZURITE_ACCOUNTS=f"{ACCOUNT}:{KEY}")
    return listening(["node", program, *options], folder / "azurite.log", env=env, cwd=folder)


def cosmos_string(url):
    return f"AccountEndpoint={url}/;AccountKey={KEY};"


def blob_string(url):
    return f"DefaultEndpointsProtocol=http;AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint={url}/{ACCOUNT};"


@dataclass
class Emulators:
    cosmos_url: str
    blob_url: str

    @property
    def settings(self):
        """The dedicated account `media` is the same emulators under another name."""
        strings = {"TASKSTATE_COSMOS": cosmos_string(self.cosmos_url), "TASKSTATE_BLOB": blob_string(self.blob_url)}
        return strings | {f"{name}_MEDIA": value for name, value in strings.items()}

    def blob_service(self):
        return BlobServiceClient.from_connection_string(blob_string(self.blob_url))

    def items(self, container):
        url = f"{self.cosmos_url}/dbs/{DATABASE}/colls/{container}/docs"
        return (
            httpx.get(url, headers={"x-ms-max-item-count": "100000"}, verify=False)
            .raise_for_status()
            .json()["Documents"]
        )

    def upsert(self, container, item):
        url = f"{self.cosmos_url}/dbs/{DATABASE}/colls/{container}/docs"
        headers = {
            "x-ms-documentdb-is-upsert": "true",
            "x-ms-documentdb-partitionkey": json.dumps([item.get("pk", item["id"])]),
        }
        httpx.post(url, json=item, headers=headers, verify=False).raise_for_status()

    def delete_container(self, container):
        httpx.delete(f"{self.cosmos_url}/dbs/{DATABASE}/colls/{container}", verify=False).raise_for_status()

    def empty(self):
        httpx.delete(f"{self.cosmos_url}/dbs/{DATABASE}", verify=False)
        with self.blob_service() as service:
            for container in service.list_containers():
                service.delete_container(container.name)


@contextmanager
def running(folder):
    with cosmos(folder) as database, azurite(folder) as storage:
        yield Emulators(database.url, storage.url)
