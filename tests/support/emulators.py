"""The rehearsal's emulators, with what tests do to them behind the app's back."""

import json
from contextlib import contextmanager

import httpx

from rehearsal.emulators import ACCOUNT, KEY, Storage, azurite, blob_string, cosmos, cosmos_string
from state.config.containers import DATABASE
from tests.support.processes import ROOT, environment, listening

__all__ = ["ACCOUNT", "KEY", "Emulators", "azurite", "blob_string", "cosmos", "cosmos_string", "running"]


class Emulators(Storage):
    @property
    def settings(self):
        """The dedicated account `media` is the same emulators under another name."""
        strings = super().settings
        return strings | {f"{name}_MEDIA": value for name, value in strings.items()}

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


@contextmanager
def azurite_queue(folder):
    """Gives the connection string."""
    program = ROOT / "rehearsal/emulators/node_modules/azurite/dist/src/queue/main.js"
    options = "--queueHost 127.0.0.1 --queuePort 0 --disableTelemetry --silent --skipApiVersionCheck".split()
    env = environment(AZURITE_ACCOUNTS=f"{ACCOUNT}:{KEY}")
    with listening(
        ["node", program, *options, "--inMemoryPersistence"], folder / "queue.log", env=env, cwd=folder
    ) as queue:
        yield blob_string(queue.url).replace("BlobEndpoint", "QueueEndpoint")
