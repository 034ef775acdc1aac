"""The whole app in the test's process, reached over HTTP, with the clock and the triggers in the test's hands."""

import ssl
from pathlib import Path

import httpx
import yaml

from state.api.auth.tokens import Keyring, new_grant
from state.config.settings import Settings
from state.config.stores import parse_config
from state.lifecycle.check import check
from state.local.instance import Instance
from state.model.blobs.names import parse_blob_name
from state.ports import Document
from tests.support.clock import ManualClock

SIGNING_KEY = "a signing key for the tests alone".replace(" ", "-")
ORIGIN = "http://app.test"
STORE = "/stores/DefaultStateStore"
STATE = f"{STORE}/state"
TASK = f"{STORE}/tasks/job"
LARGE = "x" * 70_000

_NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading the system's certificates for each client is slow


def problem(response):
    """The status and code of a problem document."""
    assert response.headers["content-type"] == "application/problem+json", response.text
    assert response.json()["status"] == response.status_code
    return response.status_code, response.json()["code"]


def ok(response):
    assert response.is_success, response.text
    return response.json() if response.content else None


class Api(httpx.AsyncClient):
    async def save(self, state_id, value, scope=STORE, **fields):
        return ok(await self.put(f"{scope}/state/{state_id}", json={"value": value, **fields}))

    async def save_blob(self, state_id, data=b"bytes", scope=STORE, **query):
        return ok(await self.put(f"{scope}/state/{state_id}/blob", content=data, params=query))

    async def value(self, state_id, scope=STORE):
        """The value, or `ABSENT`."""
        response = await self.get(f"{scope}/state/{state_id}")
        return ABSENT if response.status_code == 404 else ok(response)["value"]

    async def ids(self, scope=STORE, field="stateId", **query):
        found, cursor = [], ""
        while cursor is not None:
            page = ok(await self.get(f"{scope}/state", params={**query, "cursor": cursor}))
            found, cursor = found + [item[field] for item in page["items"]], page["cursor"]
        return found

    async def report(self, status, after=None, task="job", **fields):
        return await self.put(f"/tasks/{task}", json={"status": status, "cleanupStateAfterSeconds": after, **fields})

    async def transact(self, *operations, scope=STORE):
        return await self.post(f"{scope}/transaction", json={"operations": operations})

    async def begin(self, state_id, scope=STORE, **fields):
        return ok(await self.post(f"{scope}/state/{state_id}/uploads", json=fields))

    async def complete(self, state_id, ticket, scope=STORE, **fields):
        return await self.post(f"{scope}/state/{state_id}/uploads/{ticket['uploadId']}/complete", json=fields)


ABSENT = "(absent)"


class App:
    def __init__(self, data, emulators=None, stores="", settings=None, clock=None, shared=False):
        self.data, self.emulators, self.clock = Path(data), emulators, clock or ManualClock()
        self._stores = stores
        self._settings = (
            {"TASKSTATE_SIGNING_KEYS": SIGNING_KEY} | (emulators.settings if emulators else {}) | (settings or {})
        )
        loaded = Settings.read(self._settings)
        self._keyring = Keyring(loaded.signing_keys)
        self.instance = Instance(
            parse_config(yaml.safe_load(stores)), loaded, self.data, loaded.signing_keys, self.clock, shared=shared
        )
        self.services, self.asgi = self.instance.services, self.instance.app()
        self._others = []
        self.api = self.caller("*")
        self.anonymous = self.with_token(None)

    def token(self, *scopes, name="tester", isolation=None, task=None, minutes=10**6):
        return self._keyring.sign(new_grant(self.clock.now(), name, scopes or ["*"], isolation, task, minutes))

    def caller(self, *scopes, headers=None, **binding):
        return self.with_token(self.token(*scopes, **binding), headers)

    def with_token(self, token, headers=None):
        headers = ({"authorization": f"Bearer {token}"} if token else {}) | (headers or {})
        mounts = {ORIGIN: httpx.ASGITransport(self.asgi)}
        self._others.append(
            Api(base_url=f"{ORIGIN}/api/v1", headers=headers, mounts=mounts, verify=_NO_TLS, timeout=120)
        )
        return self._others[-1]

    def another(self, stores=None, settings=None):
        """A second instance over the same storage."""
        stores = self._stores if stores is None else stores
        self._others.append(App(self.data, self.emulators, stores, self._settings | (settings or {}), self.clock))
        return self._others[-1]

    async def store(self, name="DefaultStateStore"):
        return await self.services.stores.open(self.services.stores.config(name))

    async def feed(self):
        await self.services.triggers.tasks_changed(self.instance.feed.take())

    async def sweep(self, after=0):
        self.clock.advance(after)
        run = await self.services.triggers.sweep()
        assert run.failures == 0

    async def orchestrate(self, document_id, **fields):
        """Upserts a task document behind the app's back."""
        await self.services.stores.ready()
        documents = self.services.stores.tasks.reports.documents
        before = await documents.read(document_id)
        await documents.write(Document(document_id, fields, before and before.revision))

    async def send(self, ticket, data):
        response = await self.anonymous.put(ticket["url"], content=data, headers=ticket["headers"])
        assert response.status_code == 201, response.text

    async def blob_names(self, store="DefaultStateStore"):
        return sorted([info.name async for info in (await self.store(store)).blobs.list()])

    async def blob_keys(self, store="DefaultStateStore"):
        """The full key behind each blob that is in storage."""
        store_id = (await self.store(store)).id
        return sorted(parse_blob_name(store_id, name)[0].full for name in await self.blob_names(store))

    async def row_keys(self, store="DefaultStateStore"):
        rows = [found.row for found in await (await self.store(store)).records.table.scan("", limit=100_000)]
        if self.emulators:  # which have no TTL, so leave out what Cosmos would have purged
            rows = [row for row in rows if not (row.disposable and row.due_at <= self.clock.now())]
        return [row.key for row in rows if row.key != "store"]

    async def blob_event(self, name):
        await self.services.triggers.blob_changed("defaultstatestore", name)

    async def check(self, **options):
        return await check(await self.store(), **options)

    async def aclose(self):
        for other in self._others:
            await other.aclose()
        await self.instance.close()
