import asyncio
from dataclasses import dataclass

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from state.adapters.azure.account import AzureAccount
from state.config.settings import Settings
from tests.support.app import App
from tests.support.clock import ManualClock
from tests.support.cosmos_gateway import gateway  # noqa: F401 - a fixture
from tests.support.emulators import Emulators
from tests.support.loopback import serving


@dataclass
class Sent:
    method: str
    path: str
    headers: dict
    body: bytes

    @property
    def writes(self):
        return self.method not in ("GET", "HEAD") and "x-ms-documentdb-isquery" not in self.headers


class Proxy:
    """Stands in front of an emulator, records each request, and does to it what `fault` says."""

    def __init__(self, upstream, session):
        self._upstream, self._session = upstream, session
        self.sent = []
        self.fault = lambda request: None
        self.after_applying = None

    def once(self, fault, when=lambda request: request.writes):
        faults = [fault]
        self.fault = lambda request: faults.pop() if faults and when(request) else None

    async def handle(self, request):
        sent = Sent(
            request.method,
            request.raw_path,
            {k.lower(): v for k, v in request.headers.items()},
            await request.content.read(),
        )
        self.sent.append(sent)
        fault = self.fault(sent)
        if fault in ("429", "503"):
            return web.json_response({}, status=int(fault), headers={"x-ms-retry-after-ms": "1"})
        if fault == "hang":
            await asyncio.Event().wait()
        if fault != "cut":
            url = URL(self._upstream + request.raw_path, encoded=True)
            options = {"headers": request.headers, "data": sent.body or None, "skip_auto_headers": ["content-type"]}
            async with self._session.request(request.method, url, **options) as answer:
                headers = {
                    k: v for k, v in answer.headers.items() if k.lower() not in ("transfer-encoding", "connection")
                }
                response = web.Response(status=answer.status, headers=headers, body=await answer.read() or None)
            if fault is None:
                return response
            if self.after_applying:
                await self.after_applying()
            if fault == "applied, then 503":
                return web.json_response({}, status=503)
        request.transport.abort()
        return web.Response()


@pytest.fixture
async def proxies(emulators):
    async with aiohttp.ClientSession(auto_decompress=False) as session:
        cosmos, blob = Proxy(emulators.cosmos_url, session), Proxy(emulators.blob_url, session)
        async with serving(cosmos.handle) as cosmos.url, serving(blob.handle) as blob.url:
            yield cosmos, blob


@pytest.fixture
def cosmos(proxies):
    return proxies[0]


@pytest.fixture
def blob(proxies):
    return proxies[1]


@pytest.fixture
async def app(cosmos, blob, tmp_path):
    """Warm, and behind the proxies."""
    app = App(tmp_path, Emulators(cosmos.url, blob.url))
    await app.api.ids()
    yield app
    await app.aclose()


@pytest.fixture
def direct(app, emulators):
    """Another instance, which the proxies do not see."""
    return app.another(settings=emulators.settings)


class SkippingClock(ManualClock):
    """A sleep is over at once, and the time has passed."""

    async def sleep(self, duration):
        self.advance(duration / 1000)
        await asyncio.sleep(0)


@pytest.fixture
def clock(gateway):  # noqa: F811
    gateway.clock = SkippingClock()
    return gateway.clock


@pytest.fixture
async def account(gateway, clock):  # noqa: F811
    """Its Cosmos is the gateway."""
    account = AzureAccount(Settings.read(gateway.settings).cosmos(None), None, None, clock)
    yield account
    await account.close()


@pytest.fixture
async def gateway_app(gateway, clock, emulators, tmp_path):  # noqa: F811
    app = App(tmp_path, Emulators(gateway.url, emulators.blob_url), clock=clock)
    yield app
    await app.aclose()
