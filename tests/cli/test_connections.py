"""What `serve` does about connections that stall, and callers that go."""

import resource
import socket
from contextlib import ExitStack, suppress

import httpx
import pytest

from taskstate.protocol.deployment import CONSOLE_PATH
from tests.support.processes import eventually
from tests.support.server import serve

STATE = "/api/v1/stores/DefaultStateStore/state"


def connect(server, sending=""):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(60)
    connection.connect(("127.0.0.1", httpx.URL(server.url).port))
    connection.sendall(sending.encode())
    return connection


def request(server, line, *headers):
    return "\r\n".join([f"{line} HTTP/1.1", "Host: x", f"Authorization: Bearer {server.token()}", *headers, "", ""])


def read_to_end(connection):
    received = bytearray()
    with connection, suppress(ConnectionResetError):
        while chunk := connection.recv(1 << 20):
            received += chunk
    return received


def test_a_stalled_connection_is_cut_and_a_waiting_one_is_not(tmp_path):
    settings = {"TASKSTATE_STALL_SECONDS": "1"}
    with serve(tmp_path, "--verbose", settings=settings) as server, server.client() as client:
        client.store().save("large", "x" * 20_000_000)
        waiter = connect(server, request(server, f"GET {STATE}/later?wait=60", "Connection: close"))
        not_reading = connect(server, request(server, f"GET {STATE}/large"))
        stalled = [
            connect(server),
            connect(server, "GET /api/v1/hea"),
            connect(server, request(server, f"PUT {STATE}/a", "Content-Length: 30000000") + '{"value": '),
        ]
        assert [read_to_end(connection) for connection in stalled] == [b""] * 3
        eventually(lambda: '"status": 200' in server.process.log.read_text(), "the unread response to be given up")
        assert len(read_to_end(not_reading)) < 20_000_000
        client.store().save("later", 1)
        assert read_to_end(waiter).startswith(b"HTTP/1.1 200")


def few_files():
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))


def test_every_connection_that_is_allowed_has_the_files_for_a_download(tmp_path):
    settings = {"TASKSTATE_STALL_SECONDS": "3600"}
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))}
    with serve(tmp_path, settings=settings, **limit) as server, server.client() as client, ExitStack() as readers:
        client.store().upload("file", bytes(16_000_000))
        target = client.store().download_url("file").url.removeprefix(server.url)
        statuses = []
        for _ in range(100):
            with suppress(ConnectionError):
                statuses.append(readers.enter_context(connect(server, request(server, f"GET {target}"))).recv(12))
        assert [status for status in statuses if status] == [b"HTTP/1.1 200"] * 64
        assert "Too many open files" not in server.process.log.read_text()


def test_silent_connections_make_way_for_callers(tmp_path):
    settings = {"TASKSTATE_STALL_SECONDS": "3600"}
    with serve(tmp_path, settings=settings, preexec_fn=few_files) as server, ExitStack() as silent:
        for _ in range(200):
            silent.enter_context(connect(server))
        with server.client() as client:
            client.store().upload("file", b"x")
        endless = connect(server)
        with suppress(ConnectionError):
            endless.sendall(b"GET / HTTP/1.1\r\nX: " + b"x" * 1_000_000)
        assert read_to_end(endless)[:12] in (b"HTTP/1.1 400", b"")


def test_a_waiter_ends_when_its_caller_goes_and_does_not_hold_up_a_stop(tmp_path):
    with serve(tmp_path, "--verbose") as server:
        staying, going = (connect(server, request(server, f"GET {STATE}/k?wait=60")) for _ in range(2))
        assert httpx.get(f"{server.url}/api/v1/health").is_success
        going.close()
        eventually(lambda: "request_timeout" in server.process.log.read_text(), "the wait to end", seconds=50)
    answer = read_to_end(staying)
    assert answer.startswith(b"HTTP/1.1 404") and b"retry-after: 1" in answer


@pytest.mark.parametrize("public_url", ["https://state.example.com", "https://example.com:8443/state/"])
def test_signed_urls_begin_with_the_public_url(tmp_path, public_url):
    with serve(tmp_path, "--host", "localhost", "--public-url", public_url) as server:
        headers = {"authorization": f"Bearer {server.token()}"}
        url = httpx.post(f"{server.url}{STATE}/file/uploads", headers=headers).json()["url"]
        assert url.startswith(f"{public_url.rstrip('/')}/storage/")
        as_proxied = url.replace(public_url.rstrip("/"), server.url)
        assert httpx.put(as_proxied, content=b"x", headers={"x-ms-blob-type": "BlockBlob"}).status_code == 201
        assert f"The console is at {public_url.rstrip('/')}{CONSOLE_PATH}" in server.process.log.read_text()
