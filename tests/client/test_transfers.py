import hashlib
import io
import json
import logging
import os
import random
import threading
import time
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest

from taskstate import (
    AsyncStateClient,
    ChecksumMismatch,
    Forbidden,
    InvalidRequest,
    NotFound,
    PreconditionFailed,
    StateClient,
)
from taskstate.client.files import uploading
from taskstate.client.files.uploading import BLOCK_BYTES
from taskstate.client.http.transport import NoAnswer, Response
from tests.client.tap import Tap
from tests.support.processes import eventually
from tests.support.server import serve

LARGE = random.Random(0).randbytes(2 * BLOCK_BYTES + 5)


class Trickle(io.RawIOBase):
    """Like a pipe: no size, and short reads."""

    def __init__(self, data):
        self._data = io.BytesIO(data)

    def read(self, size):
        return self._data.read(min(size, 1_000_003))


@pytest.fixture
def tap():
    return Tap()


@pytest.fixture
def store(server, token, tap):
    with tap.on(StateClient(server.url, token)) as client:
        yield client.store()


@pytest.mark.parametrize("size", [0, 5, BLOCK_BYTES, len(LARGE)])
@pytest.mark.parametrize("source", ["path", "bytes", "stream"])
def test_any_source_of_any_size_comes_back(store, tap, tmp_path, size, source):
    data, steps = LARGE[:size], []
    (tmp_path / "in").write_bytes(data)
    given = {"path": str(tmp_path / "in"), "bytes": data, "stream": Trickle(data)}[source]
    entry = store.upload(
        "a", given, tags={"k": "a:b&c"}, ttl=60, sensitive=True, progress=lambda done, _: steps.append(done)
    )
    assert (entry.size, entry.sha256) == (size, hashlib.sha256(data).hexdigest())
    assert (entry.tags, entry.ttl, entry.sensitive) == ({"k": "a:b&c"}, 60, True)
    assert steps == sorted(steps) and steps[-1] == size
    store.download("a", tmp_path / "out", progress=lambda *step: steps.append(step))
    assert ((tmp_path / "out").read_bytes(), steps[-1]) == (data, (size, size))
    assert bool(tap.signed) == (size >= BLOCK_BYTES)


@pytest.mark.parametrize("size", [0, 256 * 1024])
def test_a_small_file_is_read_in_one_request(store, tap, tmp_path, size):
    entry = store.upload("a", LARGE[:size], tags={"k": "v"})
    tap.requests.clear()
    assert store.download_bytes("a") == LARGE[:size]
    assert (store.download("a", tmp_path / "out"), (tmp_path / "out").read_bytes()) == (entry, LARGE[:size])
    with store.open("a", "rb") as file:
        assert (file.entry, file.read()) == (entry, LARGE[:size])
    assert len(tap.requests) == 3


def test_the_token_never_goes_to_a_signed_url_and_neither_reaches_a_log(server, store, tap, token, caplog):
    caplog.set_level(logging.DEBUG)
    store.upload("a", LARGE)
    assert store.download_bytes("a") == LARGE
    assert len(tap.signed) == 7 and not any("authorization" in request.headers for request in tap.signed)
    logs = caplog.text + server.process.log.read_text()
    assert '"PUT /' in logs and "sig=" not in logs and token not in logs


@pytest.mark.parametrize("size", [5, len(LARGE)])
def test_a_corrupt_download_leaves_the_target_as_it_was(store, tap, tmp_path, size):
    store.upload("a", LARGE[:size])
    (tmp_path / "out").write_bytes(b"precious")

    def corrupt(request, response):
        if response.headers["content-type"] != "application/octet-stream":
            return response
        start = 0 if "sig=" in request.url else response.content.index(b"\n") + 1
        return Response(response.status, response.headers, response.content[:start] + response.content[start:][::-1])

    tap.alter = corrupt
    with pytest.raises(ChecksumMismatch):
        store.download("a", tmp_path / "out")
    with pytest.raises(NotFound):
        store.download("absent", tmp_path / "new")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"out": b"precious"}


def test_transfers_survive_lost_replies_and_an_expired_url(store, tap):
    seen = set()

    def fail_each_once(request, response):
        url = httpx.URL(request.url)
        kind = (request.method, url.params.get("comp"), url.path.endswith("complete"))
        if kind not in seen and ("sig" in url.params or kind[2]):
            seen.add(kind)
            if request.method == "GET":
                return Response(403, {"x-ms-request-id": "storage"})
            raise NoAnswer("cut", sent=True)
        return response

    tap.alter = fail_each_once
    store.upload("a", LARGE)
    assert store.download_bytes("a") == LARGE and len(seen) == 4


def test_conditions_hold_on_both_paths_and_mistakes_are_named(server, store, tmp_path):
    store.save("a", 1)
    for data in (b"small", LARGE):
        for condition in ({"etag": "old"}, {"create_only": True}):
            with pytest.raises(PreconditionFailed):
                store.upload("a", data, **condition)
    with pytest.raises(NotFound, match="holds a value"):
        store.download_bytes("a")
    with pytest.raises(InvalidRequest, match="binary"):
        store.upload("a", io.StringIO("text"))
    entry = store.upload("secret", LARGE, sensitive=True)
    token = server.token(["state:read"], isolation=entry.isolation_key)
    with StateClient(server.url, token) as reader, pytest.raises(Forbidden):
        reader.download(entry.reference, tmp_path / "out")


def test_a_download_goes_through_a_link_and_into_a_device(store, tmp_path):
    store.upload("a", b"new")
    (tmp_path / "file").touch(mode=0o600)
    (tmp_path / "link").symlink_to("file")
    store.download("a", tmp_path / "link")
    assert ((tmp_path / "file").read_bytes(), (tmp_path / "file").stat().st_mode & 0o777) == (b"new", 0o600)
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    store.download("a", tmp_path / "pipe")
    assert os.read(reader, 9) == b"new"
    os.close(reader)


@pytest.mark.parametrize("spelling", ["/dev/fd/{}", "/proc/self/fd/{}", "/proc/thread-self/fd/{}"])
def test_a_download_to_a_descriptor_goes_on_from_its_position(store, tmp_path, spelling):
    store.upload("a", b"new ")
    with open(tmp_path / "log", "wb", buffering=0) as log:
        path = spelling.format(log.fileno())
        (tmp_path / "link").symlink_to(path)
        log.write(b"before ")
        store.download("a", path)
        store.download("a", tmp_path / "link")
        log.write(b"after")
    assert (tmp_path / "log").read_bytes() == b"before new new after"


@pytest.mark.parametrize("ending", ["new/", "new/.", "new/..", "file/", "folder", "folder/"])
def test_a_download_to_a_folder_is_refused(store, tmp_path, ending):
    store.upload("a", b"new")
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").write_bytes(b"old")
    with pytest.raises(IsADirectoryError, match="Add the file's name"):
        store.download("a", f"{tmp_path}/{ending}")
    assert sorted(os.listdir(tmp_path)) == ["file", "folder"] and (tmp_path / "file").read_bytes() == b"old"


def test_someone_with_no_token_can_upload_and_download(store):
    ticket = store.begin_upload("a", content_type="text/plain", auto_complete=True)
    httpx.put(ticket.url, content=b"from a browser", headers=ticket.headers).raise_for_status()
    entry = eventually(lambda: store.find("a"), "the upload to complete itself")
    assert store.complete_upload("a", ticket.upload_id).etag == entry.etag
    assert httpx.get(store.download_url("a").url).text == "from a browser"


def test_an_upload_carries_on_across_a_restart_of_the_server(tmp_path):
    with ExitStack() as running:
        server = running.enter_context(serve(tmp_path))
        store = StateClient(server.url, server.token()).store()

        def pieces():
            yield LARGE
            eventually(lambda: sum(part.uploading.bytes for part in store.usage()) == 2 * BLOCK_BYTES, "two blocks")
            running.close()
            running.enter_context(serve(tmp_path, "--port", server.url.rpartition(":")[2]))
            yield LARGE

        store.upload("a", pieces())
        assert store.download_bytes("a") == LARGE * 2 and list(server.data.glob("staging/*")) == []


def test_under_a_lower_body_limit_smaller_files_go_straight_to_storage(tmp_path, tap):
    with serve(tmp_path, settings={"TASKSTATE_BODY_LIMIT_BYTES": str(2**20)}) as server, server.client() as client:
        store = tap.on(client).store()
        for size, signed in [(2**20 - 1, 0), (2**20 + 1, 2)]:
            store.upload("a", LARGE[:size])
            assert (store.download_bytes("a"), len(tap.signed)) == (LARGE[:size], signed)
        assert max(len(request.content or b"") for request in tap.requests if request not in tap.signed) == 2**20


def test_the_app_relays_no_file_past_its_response_limit(tmp_path, tap):
    with serve(tmp_path, settings={"TASKSTATE_BODY_LIMIT_BYTES": "65536"}) as server, tap.on(server.client()) as client:
        for size, from_storage in ((2**20, 0), (2**20 + 1, 1)):
            client.store().upload("a", LARGE[:size])
            tap.requests.clear()
            assert client.store().download_bytes("a") == LARGE[:size]
            assert (len(tap.requests), len(tap.signed)) == (1 + from_storage, from_storage)


def test_a_long_upload_renews_its_url(store, tap, monkeypatch):
    with store.open("a", "wb") as file:
        file.write(LARGE[:BLOCK_BYTES])
        monkeypatch.setattr(uploading, "time", SimpleNamespace(time=lambda: 2**40))
    assert any(request.url.endswith("/renew") for request in tap.requests) and file.entry.size == BLOCK_BYTES


def test_a_used_up_iterator_never_empties_a_file(store):
    for pieces in ((piece for piece in [b"a", b"b"]), iter([b"a", b"b"]), map(str.encode, "ab")):
        store.upload("a", pieces)
        with pytest.raises(InvalidRequest, match="used up"):
            store.upload("a", pieces)
        assert store.download_bytes("a") == b"ab"
    reading, writing = os.pipe()
    os.close(writing)
    with open(reading, "rb") as pipe:
        for source in (pipe, (piece for piece in pieces)):
            with pytest.raises(InvalidRequest, match="may be used up"):
                store.upload("a", source)
        assert store.upload("new", pipe).size == 0
    for empty in (b"", [], (piece for piece in [])):
        assert store.upload("a", empty).size == 0


async def test_a_used_up_async_generator_never_empties_a_file(server, token):
    async def pieces():
        yield b"ab"

    async with AsyncStateClient(server.url, token) as client:
        await client.store().upload("a", once := pieces())
        with pytest.raises(InvalidRequest, match="used up"):
            await client.store().upload("a", once)
        assert await client.store().download_bytes("a") == b"ab"


@pytest.mark.parametrize("dropped", [False, True])
@pytest.mark.parametrize("source", [bytes, io.BytesIO])
def test_an_upload_outlasts_a_sleep_in_which_its_url_ran_out(store, tap, monkeypatch, source, dropped):
    """After a long sleep the app has dropped the upload. After a short one it can still be renewed."""
    begun, slept = [], threading.Lock()

    def sleep_in_the_first_block(request, response):
        if request.url.endswith("/uploads"):
            begun.append(json.loads(response.content)["uploadId"])
            clock.time = time.time
        if "comp=block&" in request.url and slept.acquire(blocking=False):
            clock.time = lambda: time.time() + 2 * 3600
            if dropped:
                store.abort_upload("a", begun[0])
            return Response(403, {"x-ms-request-id": "storage"})
        return response

    monkeypatch.setattr(uploading, "time", clock := SimpleNamespace(time=time.time))
    tap.alter = sleep_in_the_first_block
    store.upload("a", source(LARGE))
    assert store.download_bytes("a") == LARGE and len(begun) == 1 + dropped
