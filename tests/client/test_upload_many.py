import asyncio
import hashlib
import io
import os

import pytest

from taskstate import (
    AsyncStateClient,
    ChecksumMismatch,
    InvalidRequest,
    PreconditionFailed,
    StateClient,
)
from taskstate.client.files import many
from taskstate.client.http.transport import NoAnswer
from taskstate.protocol import limits
from tests.client.tap import Tap
from tests.support.server import serve


@pytest.fixture
def tap():
    return Tap()


@pytest.fixture
def job(server, token, tap):
    with tap.on(StateClient(server.url, token)) as client:
        yield client.store().task("job")


def writes(tap):
    return [request.url.partition("?")[0].rpartition("/")[2] for request in tap.requests if request.method != "GET"]


def test_small_files_share_their_requests_and_the_others_go_alone(job, tap, tmp_path):
    (tmp_path / "page.html").write_bytes(b"<p>")
    large = os.urandom(limits.BULK_FILE_BYTES + 1)
    small = {f"k{n}": os.urandom(n) for n in range(99)}
    files = {"large": large, "page": tmp_path / "page.html", "stream": io.BytesIO(b"read"), **small}
    results = job.upload_many(files, ttl=60, tags={"a": "b"})
    assert sorted(writes(tap)) == ["blob", "blob", "save", "save"]
    assert [(result.id, result.status) for result in results] == [(state_id, 201) for state_id in files]
    assert all((result.entry.ttl, result.entry.tags) == (60, {"a": "b"}) for result in results)
    assert [result.entry.content_type for result in results[:2]] == ["application/octet-stream", "text/html"]
    for state_id, data in {"large": large, "page": b"<p>", "stream": b"read", "k0": b"", "k98": small["k98"]}.items():
        assert job.download_bytes(state_id) == data


@pytest.mark.parametrize("size", [1, limits.BULK_FILE_BYTES + 1])
def test_each_file_has_its_own_condition(job, size):
    data = b"x" * size
    etag = job.upload("a", b"old").etag
    with pytest.raises(PreconditionFailed, match=r"1 of 2 items failed\. The first is a"):
        job.upload_many({"a": data, "b": data}, create_only=True)
    results = job.upload_many({"a": data, "b": b"new"}, etags={"a": etag, "b": etag}, raise_on_error=False)
    assert [result.status for result in results] == [200, 412]
    assert job.download_bytes("a") == job.download_bytes("b") == data


def test_a_missing_path_fails_the_call_before_anything_is_written(job, tap, tmp_path):
    with pytest.raises(FileNotFoundError):
        job.upload_many({"a": b"1", "b": tmp_path / "missing"})
    with pytest.raises(InvalidRequest, match="dictionary"):
        job.upload_many([b"1"])
    assert job.upload_many({}) == writes(tap) == []


def test_a_file_that_has_grown_since_its_size_was_read_is_saved_whole(job, tmp_path, monkeypatch):
    monkeypatch.setattr(many, "_is_small", lambda _: True)
    (tmp_path / "log").write_bytes(data := os.urandom(3 * limits.BULK_FILE_BYTES))
    job.upload_many({"log": tmp_path / "log", "a": b"1"})
    assert job.download_bytes("log") == data


def test_a_lost_reply_saves_nothing_twice(job, tap):
    def lose_the_first(request, response):
        if len(tap.requests) == 1:
            raise NoAnswer("lost", sent=True)
        return response

    tap.alter = lose_the_first
    assert [result.status for result in job.upload_many({"a": b"1", "b": b"2"}, create_only=True)] == [201, 201]
    assert writes(tap) == ["save", "save"]


def test_a_file_that_was_stored_as_other_bytes_is_noticed(job, tap):
    def another_hash(request, response):
        response.content = response.content.replace(hashlib.sha256(b"2").hexdigest().encode(), b"0" * 64)
        return response

    tap.alter = another_hash
    with pytest.raises(ChecksumMismatch, match="stored as b "):
        job.upload_many({"a": b"1", "b": b"2"})


def test_the_asynchronous_client_uploads_many(server, token, job):
    async def upload():
        async with AsyncStateClient(server.url, token) as client:
            return await client.store().task("job").upload_many({n: b"%d" % n for n in range(120)})

    assert [result.entry.state_id for result in asyncio.run(upload())] == [str(n) for n in range(120)]
    assert job.download_bytes("119") == b"119"


def test_the_largest_small_files_fit_the_lowest_body_limit(tmp_path, tap):
    settings = {"TASKSTATE_BODY_LIMIT_BYTES": str(limits.LOWEST_BODY_LIMIT)}
    files = {'"' * 400 + str(n): os.urandom(limits.BULK_FILE_BYTES) for n in range(3)}
    with serve(tmp_path, settings=settings) as server, tap.on(server.client()) as client:
        client.store().upload_many(files, tags={"t": "x" * (limits.TAG_BYTES - 1)})
        assert writes(tap) == ["save"] * 3
        assert {state_id: client.store().download_bytes(state_id) for state_id in files} == files


def test_a_stream_under_two_ids_is_refused_before_anything_is_saved(job, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    for stream in (io.BytesIO(b"abc"), iter([b"a", b"b"]), pipe):
        with pytest.raises(InvalidRequest, match="'one' and 'two' have the same stream"):
            job.upload_many({"small": b"1", "one": stream, "two": stream}, raise_on_error=False)
    assert list(job.list()) == []


def test_a_source_that_starts_afresh_may_have_two_ids(job, tmp_path):
    (path := tmp_path / "file").write_bytes(b"ab")
    for source in (b"ab", [b"a", b"b"], path):
        job.upload_many({"one": source, "two": source})
        assert job.download_bytes("one") == job.download_bytes("two") == b"ab"


@pytest.mark.parametrize(("name", "error"), [("missing", FileNotFoundError), (".", IsADirectoryError)])
def test_a_path_that_cannot_be_read_raises_before_anything_is_saved(job, tmp_path, name, error):
    with pytest.raises(error):
        job.upload_many({"a": b"1", "bad": tmp_path / name, "z": b"2"}, raise_on_error=False)
    assert list(job.list()) == []
