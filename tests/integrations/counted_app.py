"""The app on the emulators, with a clock that stands still. GET /sent counts the Cosmos calls since the last such GET.

It runs in the main environment, for tests that run in a framework's.
"""

import asyncio
import sys
from pathlib import Path

import aiohttp
from aiohttp import web

from tests.azure.conftest import Proxy
from tests.support import emulators
from tests.support.app import ORIGIN, App
from tests.support.loopback import serving


async def main(folder, storage):
    async def handle(request):
        if request.path == "/sent":
            count, cosmos.sent = len(cosmos.sent), []
            return web.json_response(count)
        headers = {
            name: value for name, value in request.headers.items() if name.lower() not in ("authorization", "host")
        }
        answer = await app.api.request(
            request.method, ORIGIN + request.raw_path, headers=headers, content=await request.read()
        )
        return web.Response(status=answer.status_code, headers=answer.headers, body=answer.content)

    async with aiohttp.ClientSession(auto_decompress=False) as session:
        cosmos = Proxy(storage.cosmos_url, session)
        async with serving(cosmos.handle) as cosmos_url, serving(handle) as url:
            app = App(folder, emulators.Emulators(cosmos_url, storage.blob_url))
            await app.api.ids()
            print(url, flush=True)
            await asyncio.to_thread(sys.stdin.read)
            await app.aclose()


if __name__ == "__main__":
    with emulators.running(Path(sys.argv[1])) as running:
        asyncio.run(main(sys.argv[1], running))
