"""A reverse proxy on loopback, which can cut replies and speak TLS."""

import asyncio
import io
import ssl
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from types import SimpleNamespace

import aiohttp
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from yarl import URL

from taskstate import AsyncStateClient, StateClient


@asynccontextmanager
async def proxy_to(upstream, *, cut_every=0, tls=None):
    """Gives its `url` and the `requests` that it got. A cut comes after the upstream server has answered."""
    proxy = SimpleNamespace(requests=[], cuts=0)

    async def forward(request):
        proxy.requests.append(request)
        cut = cut_every and len(proxy.requests) % cut_every == 0
        url, body = URL(upstream + request.rel_url.raw_path_qs, encoded=True), await request.content.read()
        async with http.request(request.method, url, headers=request.headers, data=io.BytesIO(body)) as answer:
            response = web.Response(status=answer.status, headers=answer.headers, body=await answer.read())
        if cut:
            proxy.cuts += 1
            request.transport.abort()
        return response

    runner = web.ServerRunner(web.Server(forward, access_log=None, auto_decompress=False), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    proxy.url = f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
    try:
        async with aiohttp.ClientSession(auto_decompress=False, skip_auto_headers=["content-type"]) as http:
            yield proxy
    finally:
        # A polite close of a TLS connection waits for the peer's answer, which may come after the loop has ended.
        for connection in runner.server.connections:
            if connection.transport:
                connection.transport.abort()
        await runner.cleanup()


def self_signed(file):
    """Writes a key and a certificate for 127.0.0.1, and returns a server's context."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(secret + certificate.public_bytes(pem))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file)
    return context


class OffLoop:
    """A blocking store behind `await`, so that one test serves both clients while the loop runs the proxy."""

    def __init__(self, store):
        self._store = store

    def __getattr__(self, name):
        return lambda *arguments, **options: asyncio.to_thread(getattr(self._store, name), *arguments, **options)


@asynccontextmanager
async def open_store(kind, url, token, **options):
    if kind == "async":
        async with AsyncStateClient(url, token, **options) as client:
            yield client.store()
    else:
        with StateClient(url, token, **options) as client:
            yield OffLoop(client.store())
