"""Both HTTP libraries, on real sockets."""

import asyncio
import gzip
import logging
import socket

import pytest
from aiohttp import web
from opentelemetry.instrumentation.urllib3 import URLLib3Instrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from taskstate import AsyncStateClient, OutcomeUnknown, PreconditionFailed, StateClient, Unavailable
from taskstate.client.http.transport import NoAnswer, Request, is_loopback
from taskstate.client.runtime.runtimes import AsyncRuntime, BlockingRuntime, run_now
from tests.client.proxy import open_store, proxy_to, self_signed
from tests.support.loopback import serving

both_clients = pytest.mark.parametrize("kind", ["blocking", "async"])
embedded_only = pytest.mark.parametrize("server", ["embedded"], indirect=True)


async def send(kind, request):
    if kind == "blocking":
        return await asyncio.to_thread(run_now, BlockingRuntime().send(request))
    runtime = AsyncRuntime()
    try:
        return await runtime.send(request)
    finally:
        await runtime.close()


@both_clients
async def test_with_one_reply_in_five_cut_every_write_applies_exactly_once(server, token, kind):
    count = 1000 if kind == "async" and "TASKSTATE_COSMOS" not in server.settings else 40
    async with proxy_to(server.url, cut_every=5) as proxy, open_store(kind, proxy.url, token) as store:
        assert [await store.increment("n") for _ in range(count)] == list(range(1, count + 1))
        assert proxy.cuts >= count // 5
        for n in range(4):  # each step makes an odd number of calls, so every kind of call is cut once
            created = await store.save(f"new::{n}", n, create_only=True)
            assert (await store.save(f"new::{n}", n + 1, etag=created.etag)).value == n + 1
            assert await store.delete(f"new::{n}") is True
            assert (await store.update("list", lambda items: [*items, len(items)], default=[])).value == [*range(n + 1)]
            statuses = [result.status for result in await store.save_many({f"a{n}": 1, f"b{n}": 2})]
            assert statuses == [201, 201]
            assert [result.deleted for result in await store.delete_many([f"a{n}", f"b{n}"])] == [True, True]
            assert (await store.save("plain", n)).etag == (await store.get("plain")).etag
        with pytest.raises(PreconditionFailed):
            await store.save("n", 0, create_only=True)


@embedded_only
@both_clients
async def test_no_library_sends_a_write_again_by_itself(server, token, kind):
    async with proxy_to(server.url, cut_every=2) as proxy, open_store(kind, proxy.url, token, retries=0) as store:
        for write in (lambda: store.save("a", 1), lambda: store.delete("a")):
            await store.find("a")  # so that the write goes out on a connection that was kept
            with pytest.raises(OutcomeUnknown):
                await write()
        assert len(proxy.requests) == 4


@embedded_only
@both_clients
async def test_loopback_is_reached_directly_and_other_hosts_through_the_proxy(server, token, kind, monkeypatch):
    async with proxy_to(server.url) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//me:p%40ss@"))
        monkeypatch.setenv("no_proxy", "")
        async with open_store(kind, server.url, token) as store:
            await store.save("a", 1)
        assert proxy.requests == []
        async with open_store(kind, "http://app.invalid", token) as store:
            assert await store.value("a") == 1
        (request,) = proxy.requests
        assert (request.host, request.headers["proxy-authorization"]) == ("app.invalid", "Basic bWU6cEBzcw==")


def test_every_spelling_of_loopback_is_known():
    assert all(map(is_loopback, ["localhost", "localhost.", "a.localhost", "127.0.0.2", "::1", "::ffff:127.0.0.1"]))
    assert not any(map(is_loopback, ["notlocalhost", "localhost.example", "127.0.0.1.example", "10.0.0.1"]))


@embedded_only
@both_clients
async def test_large_files_pass_a_tls_proxy_and_no_secret_is_logged(server, token, kind, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    data = b"x" * 9_000_000
    async with proxy_to(server.url, tls=self_signed(tmp_path / "cert.pem")) as proxy:
        async with open_store(kind, proxy.url, token, retries=0) as store:
            with pytest.raises(Unavailable, match="certificate"):
                await store.save("a", 1)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
        async with open_store(kind, proxy.url, token, retries=0) as store:
            await store.upload("file", data)
            assert await store.download_bytes("file") == data
    assert any("sig" in request.query for request in proxy.requests)
    assert "sig=" not in caplog.text and token not in caplog.text


@embedded_only
def test_a_program_that_traces_urllib3_records_no_signed_url(server, token):
    spans, provider, instrumentor = InMemorySpanExporter(), TracerProvider(), URLLib3Instrumentor()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    instrumentor.instrument(tracer_provider=provider)
    try:
        StateClient(server.url, token).store().upload("file", b"x" * 9_000_000)
    finally:
        instrumentor.uninstrument()
    recorded = "".join(span.to_json() for span in spans.get_finished_spans())
    assert "/uploads" in recorded and "sig=" not in recorded


@both_clients
async def test_a_reply_comes_as_it_was_sent_and_no_redirect_is_followed(kind):
    packed = gzip.compress(b"text")

    async def answer(request):
        assert request.raw_path == "/a%2Fb?x=%2B" and "gzip" not in request.headers.get("accept-encoding", "")
        return web.Response(status=307, body=packed, headers={"Content-Encoding": "gzip", "Location": "/other"})

    async with serving(answer) as url:
        response = await send(kind, Request("GET", f"{url}/a%2Fb?x=%2B", {}, None, 60))
    assert (response.status, response.content, response.headers["content-encoding"]) == (307, packed, "gzip")


@both_clients
async def test_a_failure_says_whether_the_request_was_sent_and_holds_no_signature(kind):
    async def half_a_reply(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhalf")
        writer.close()

    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as silent:
        closed.bind(("127.0.0.1", 0))
        async with await asyncio.start_server(half_a_reply, "127.0.0.1", 0) as cutting:
            for listener, timeout, sent in [(closed, 60, False), (silent, 0.05, True), (cutting.sockets[0], 60, True)]:
                url = f"http://127.0.0.1:{listener.getsockname()[1]}/blob?sp=r&sig=secret"
                with pytest.raises(NoAnswer) as raised:
                    await send(kind, Request("PUT", url, {}, b"", timeout))
                assert raised.value.sent is sent and "secret" not in str(raised.value)


@embedded_only
@pytest.mark.filterwarnings("error")
def test_an_async_client_serves_one_event_loop_after_another(server, token, caplog):
    client = AsyncStateClient(server.url, token)
    assert [asyncio.run(client.store().increment("n")) for _ in range(3)] == [1, 2, 3]
    (pool,) = client._session.runtime._transport._pools.values()
    assert pool.http.closed and "Unclosed" not in caplog.text
