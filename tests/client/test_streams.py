"""`open`, `copy`, and uploads from iterables."""

import asyncio
import gc
import gzip
import io
import random
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from taskstate import AsyncStateClient, ChecksumMismatch, InvalidRequest, NotFound, PreconditionFailed, StateClient
from taskstate.client.files import async_streams, files
from taskstate.client.files.uploading import BLOCK_BYTES
from taskstate.client.http.transport import Request, Response
from tests.client.tap import Tap
from tests.support.processes import eventually

DATA = random.Random(0).randbytes(BLOCK_BYTES + 5)
TEXT = "é\r\nb\rc\n\r\r\n😀 last\r"


@pytest.fixture
def tap():
    return Tap()


@pytest.fixture
def store(server, token, tap):
    with StateClient(server.url, token) as client:
        yield tap.on(client).store()


@pytest.fixture
async def async_store(server, token):
    async with AsyncStateClient(server.url, token) as client:
        yield client.store()


def ranges(tap):
    asked = [request.headers["range"][6:].split("-") for request in tap.signed if request.method == "GET"]
    return [int(last) - int(first) + 1 for first, last in asked]


def test_a_library_writes_an_archive_and_reads_one_member_without_fetching_the_rest(store, tap):
    with store.open("a.zip", "wb", tags={"k": "v"}) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("wanted", DATA[:300_000])
        archive.writestr("large", DATA)
        eventually(lambda: tap.signed, "another thread to send the first block")
        assert store.find("a.zip") is None
    assert (file.entry.tags, file.entry.etag) == ({"k": "v"}, store.get("a.zip").etag)
    with store.open("a.zip", "rb") as file, zipfile.ZipFile(file) as archive:
        assert archive.read("wanted") == DATA[:300_000]
    assert 300_000 < sum(ranges(tap)) < 500_000


def test_a_reader_behaves_like_a_file_and_stays_on_its_version(store, tap):
    store.upload("a", DATA)
    file, model, choose = store.open("a", "rb"), io.BytesIO(DATA), random.Random(1)
    store.upload("a", b"replaced")
    for _ in range(20):
        position, size = choose.choice([0, choose.randrange(len(DATA)), len(DATA) + 9]), choose.choice([0, 3, 70_000])
        for step in (lambda f: f.seek(position), lambda f: f.read(size), lambda f: f.readline(), lambda f: f.tell()):  # noqa: B023
            assert step(file) == step(model)
    tap.requests.clear()
    file.seek(0)
    assert b"".join(iter(lambda: file.read(1000), b"")) == DATA and len(ranges(tap)) < 10

    expired = Response(403, {"x-ms-request-id": "storage"})
    tap.alter = lambda request, response: expired if "sig=" in request.url else response
    file.seek(0)
    with pytest.raises(PreconditionFailed, match="replaced"):  # once its URL has run out
        file.read(1)
    store.save("a", "a value")
    with pytest.raises(PreconditionFailed, match="replaced"):
        file.read(1)
    store.delete("a")
    with pytest.raises(NotFound):
        file.read(1)


async def test_threads_or_tasks_that_share_a_writer_each_get_their_writes_in_whole(store, async_store):
    lines = [b"%d" % number * 700_001 + b"\n" for number in range(4)] * 7
    with store.open("threads", "wb") as file, ThreadPoolExecutor(4) as pool:
        list(pool.map(file.write, lines))
    async with async_store.open("tasks", "wb") as file:
        await asyncio.gather(*map(file.write, lines))
    for name in ("threads", "tasks"):
        assert Counter(store.download_bytes(name).splitlines(keepends=True)) == Counter(lines)


def test_a_file_can_take_the_log_of_its_own_upload(store, tap):
    def log(request, response):
        with suppress(ValueError):  # the last blocks are sent once it is closed
            file.write(b"sent\n")
        return response

    with store.open("a", "wb") as file:
        tap.alter = log
        file.write(DATA)
    tap.alter = lambda request, response: response
    assert store.download_bytes("a") in [DATA + b"sent\n" * lines for lines in (1, 2)]


def test_a_reader_tells_its_position_while_it_is_fetching(store, tap):
    store.upload("a", DATA[:300_000])
    with store.open("a", "rb") as file, ThreadPoolExecutor(1) as pool:
        told = []
        tap.alter = lambda request, response: told.append(pool.submit(file.tell).result()) or response
        assert (file.read(10), told) == (DATA[:10], [0])


async def test_two_tasks_cannot_read_one_file_at_once(async_store):
    await async_store.upload("a", DATA[:300_000])
    async with async_store.open("a", "rb") as file:
        first, second = await asyncio.gather(file.read(10), file.read(10), return_exceptions=True)
        assert "Another task" in str(second) and first + await file.read(10) == DATA[:20]


def test_a_file_that_is_read_to_its_end_is_verified(store, tap):
    store.upload("a", DATA[:300_000])
    file = store.open("a", "rb")
    tap.alter = lambda request, r: Response(r.status, r.headers, r.content[::-1]) if "sig=" in request.url else r
    with pytest.raises(ChecksumMismatch):
        file.read()


@pytest.mark.parametrize("size", [5, len(DATA)])
def test_an_exception_leaves_nothing_even_if_a_wrapper_closes_the_file(store, size):
    store.save("a", "before")
    with pytest.raises(KeyError), store.open("a", "wb") as file, closing(file):
        file.write(DATA[:size])
        raise KeyError
    assert store.value("a") == "before" and [part.uploading.entries for part in store.usage()] == [0]


def test_a_generator_that_is_closed_inside_the_block_raises_unless_it_aborted(store):
    def rows(abort):
        with store.open("a", "w") as file:
            file.write("half")
            if abort:
                file.abort()
            yield

    next(aborted := rows(True))
    aborted.close()
    next(generator := rows(False))
    with pytest.raises(InvalidRequest, match="not saved"):
        generator.close()
    assert store.find("a") is None


def test_only_a_clean_close_saves(store):
    file = store.open("a", "w")
    file.write("dropped")
    with pytest.warns(RuntimeWarning, match="not saved"):
        del file
        gc.collect()
    file = store.open("a", "x")
    print("kept", file=file)
    file.close()
    file.close()
    assert (store.open("a").read(), file.entry.content_type) == ("kept\n", "text/plain; charset=utf-8")
    file = store.open("a", "xb")
    for step in (lambda: file.write(DATA), file.close):
        with pytest.raises(PreconditionFailed):
            step()


@pytest.mark.parametrize(("encoding", "newline"), [(None, None), ("utf-16", ""), ("utf-8-sig", "\r\n"), (None, "\n")])
async def test_text_is_as_pythons_own_open_has_it(store, async_store, tmp_path, monkeypatch, encoding, newline):
    monkeypatch.setattr(async_streams, "LEAST_FETCH_BYTES", 3)
    options, builtin = {"encoding": encoding, "newline": newline}, {"encoding": encoding or "utf-8", "newline": newline}
    (tmp_path / "a").write_text(TEXT, **builtin)
    with open(tmp_path / "a", **builtin) as file:
        lines = list(file)
    with store.open("a", "w", **options) as file:
        file.writelines(TEXT)
    async with async_store.open("b", "w", **options) as file:
        await file.write(TEXT)
    assert store.download_bytes("a") == store.download_bytes("b") == (tmp_path / "a").read_bytes()
    async with async_store.open("a", **options) as file:
        assert [line async for line in file] == list(store.open("a", **options)) == lines
    file = await async_store.open("a", **options)
    assert [await file.read(5), await file.read()] == ["".join(lines)[:5], "".join(lines)[5:]]


async def test_the_async_client_streams_from_one_file_into_another(async_store, monkeypatch):
    monkeypatch.setattr(files, "_READ_WHOLE_BYTES", 0)
    data = b"short\n" + DATA.replace(b"\n", b"")
    async with async_store.open("a", "wb") as file:
        await file.write(data)
    async with async_store.open("a", "rb") as file:
        assert (await file.seek(-2, io.SEEK_END), await file.read(9)) == (len(data) - 2, data[-2:])
        await file.seek(0)
        entry = await async_store.upload("b", file)
        with pytest.raises(InvalidRequest, match="seek"):
            await async_store.upload("b", file)
        await file.seek(0)
        assert (await async_store.upload("b", (line async for line in file))).sha256 == entry.sha256
    assert entry.sha256 == file.entry.sha256
    with pytest.raises(KeyError):
        async with async_store.open("c", "wb") as file:
            await file.write(DATA)
            raise KeyError
    with pytest.raises(NotFound):
        await async_store.open("c", "rb")
    assert [part.uploading.entries async for part in async_store.usage()] == [0]


def test_upload_takes_any_iterable_and_gives_up_if_it_raises(store):
    reused = bytearray(2)

    def pieces():
        yield from (b"", memoryview(b"a-b-")[::2])
        for reused[:] in (b"cd", b"ef"):
            yield reused

    store.upload("a", pieces())

    def failing():
        yield DATA
        raise KeyError

    with pytest.raises(KeyError):
        store.upload("a", failing())
    assert store.download_bytes("a") == b"abcdef" and [part.uploading.bytes for part in store.usage()] == [0]


def test_mistakes_are_refused_with_their_cause(store, tap):
    at_its_end, closed = io.BytesIO(), io.BytesIO()
    at_its_end.write(b"written and not rewound")
    closed.close()
    for mistake, cause in [
        (lambda: store.upload("a", at_its_end), "seek"),
        (lambda: store.upload("a", closed), "closed"),
        (lambda: store.upload("a", None), "NoneType"),
        (lambda: store.upload("a", ["text"]), "encode"),
        (lambda: store.upload("a", [1, 2]), "int"),
        (lambda: store.upload("a", "a\0b"), "path"),
        (lambda: store.upload("a", b"", content_type="é/\n"), "content-type"),
        (lambda: store.upload("a", b"", tags={"k": "\ud83d"}), "surrogate"),
        (lambda: store.download("a", io.StringIO()), "binary"),
        (lambda: store.download("a", closed), "not open"),
        (lambda: store.open("a", "a"), "mode"),
        (lambda: store.open("a", "rb", ttl=5), "reading"),
        (lambda: store.open("a", "w", encoding="nope"), "nope"),
        (lambda: store.copy("a", "b", to="store"), "`to`"),
    ]:
        with pytest.raises(InvalidRequest, match=cause):
            mistake()
    assert tap.requests == [] and store.upload("a", io.BytesIO()).size == 0


def test_a_direct_upload_with_a_content_encoding_downloads_as_stored(store):
    stored, ticket = gzip.compress(DATA, 0), store.begin_upload("a")
    store._async._session.runtime._transport.send(
        Request("PUT", ticket.url, ticket.headers | {"content-encoding": "gzip"}, stored, 60)
    )
    store.complete_upload("a", ticket.upload_id)
    assert store.download_bytes("a") == stored


def test_copy_between_a_task_and_generic_state_moves_no_bytes(store, tap):
    job = store.task("Run 1/2")
    entry = job.upload("Part/1", DATA, sensitive=True)
    tap.requests.clear()
    copied = job.copy("Part/1", "result", to=store)
    assert (copied.task_id, copied.sha256, copied.sensitive) == (None, entry.sha256, True)
    assert job.copy(copied, "back", sensitive=False).sensitive is False
    assert [request.method for request in tap.requests] == ["POST"] * 2 and not tap.signed
    assert job.download_bytes("back") == DATA


@pytest.mark.parametrize("buffered", [False, True])
def test_a_wrapper_that_is_dropped_does_not_save_half_a_file(store, buffered):
    store.upload("a", b"whole")
    file = store.open("a", "wb")
    wrapper = io.TextIOWrapper(io.BufferedWriter(file) if buffered else file)
    wrapper.write("half")
    del wrapper
    assert not file.closed and store.download_bytes("a") == b"whole"
    file.abort()
