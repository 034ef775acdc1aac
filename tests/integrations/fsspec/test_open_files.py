"""What `open` gives: a write is saved whole or not at all, and an append loses nothing."""

import asyncio
import gc
import gzip
import io
import itertools
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pandas as pd
import pytest
from fsspec.spec import AbstractBufferedFile

from taskstate import InvalidRequest, PreconditionFailed, Superseded


class Unprintable:
    def __str__(self):
        raise ZeroDivisionError


@pytest.mark.parametrize(("name", "mode"), [("a.csv", "w"), ("a.csv", "a"), ("a.csv.gz", "w"), ("a.csv.zip", "w")])
def test_a_to_csv_that_raises_leaves_the_old_file(fs, job, name, mode):
    job.upload(name, b"whole")
    with pytest.raises(ZeroDivisionError):
        pd.DataFrame({"a": [1, 2, Unprintable()]}).to_csv(job.url(name), mode=mode, chunksize=1)
    assert job.download_bytes(name) == b"whole"


@pytest.mark.parametrize("compression", [None, "gzip", "bz2", "zip"])
@pytest.mark.parametrize(("mode", "content"), [("wb", "né".encode()), ("w", "né")])
@pytest.mark.parametrize("through", ["fs.open", "fsspec.open"])
def test_a_block_saves_its_file_only_if_it_does_not_raise(fs, job, through, mode, content, compression):
    open_file = fs.open if through == "fs.open" else fsspec.open
    with open_file(job.url("a"), mode, compression=compression) as file:
        file.write(content)
    with pytest.raises(ZeroDivisionError), open_file(job.url("a"), mode, compression=compression) as file:
        file.write(content * 2)
        raise ZeroDivisionError
    with fs.open(job.url("a"), compression=compression) as file:
        assert file.read() == "né".encode()


def test_a_handler_cannot_take_a_discarded_file_for_saved(fs, job):
    file = fs.open(job.url("a"), "wb")
    with pytest.raises(KeyError, match="was not saved"):
        try:
            raise KeyError
        except KeyError:
            file.close()
    assert job.find("a") is None


def test_a_handler_can_write_a_file_of_its_own(fs, job):
    try:
        raise KeyError
    except KeyError:
        pd.DataFrame({"a": [1]}).to_csv(job.url("report.csv"), index=False)
    assert job.download_bytes("report.csv") == b"a\n1\n"


@pytest.mark.parametrize(("mode", "content"), [("wb", b"half"), ("w", "half"), ("ab", b"half")])
def test_a_dropped_file_is_not_saved(fs, job, mode, content):
    with pytest.warns(RuntimeWarning, match="never closed"):
        fs.open(job.url("a"), mode).write(content)
        gc.collect()
    assert job.find("a") is None


def test_a_dropped_text_wrapper_neither_saves_nor_closes_its_file(fs, job):
    file = fs.open(job.url("a"), "wb")
    io.TextIOWrapper(file).write("half")
    assert job.find("a") is None
    file.write(b" and half")
    file.close()
    assert job.download_bytes("a") == b"half and half"


@pytest.mark.parametrize(
    ("through", "mode"),
    [*itertools.product(["fs.open", "fsspec.open"], ["w", "wb", "ab"]), ("simplecache", "w"), ("simplecache", "wb")],
)
def test_a_generator_that_is_closed_inside_the_block_raises(fs, job, through, mode):
    def rows():
        url = f"simplecache::{job.url('a')}" if through == "simplecache" else job.url("a")
        with (fs.open if through == "fs.open" else fsspec.open)(url, mode) as file:
            yield file.write("half" if mode == "w" else b"half")

    job.upload("a", b"whole")
    next(generator := rows())
    with pytest.raises(InvalidRequest, match="was not saved"):
        generator.close()
    assert job.download_bytes("a") == b"whole"


@pytest.fixture(params=["simplecache", "filecache"])
def cached(request, job, tmp_path):
    """A URL through a cache, and its options."""
    return f"{request.param}::{job.url('a')}", {request.param: {"cache_storage": str(tmp_path)}}


@pytest.mark.parametrize("through", ["to_csv", "to_parquet", "open", "open_files"])
def test_a_write_through_a_cache_that_raises_leaves_the_old_file(job, cached, through):
    (url, options), table = cached, pd.DataFrame({"a": [1, 2, Unprintable()]})
    job.upload("a", b"whole")
    with pytest.raises((ZeroDivisionError, ValueError), match="was not saved"):
        if through == "to_csv":
            table.to_csv(url, chunksize=1, storage_options=options)
        elif through == "to_parquet":
            pd.DataFrame({"a": [pd.Timestamp(1)]}).to_parquet(url, storage_options=options, coerce_timestamps="ms")
        else:
            with fsspec.open(url, "wb", **options) if through == "open" else fsspec.open_files([url], "wb", **options):
                raise ZeroDivisionError
    assert job.download_bytes("a") == b"whole"
    with fsspec.open(url, **options) as file:
        assert file.read() == b"whole"


@pytest.mark.parametrize("compression", [None, "gzip", "bz2", "xz"])
@pytest.mark.parametrize(("mode", "content"), [("wb", b"half"), ("w", "half")])
def test_a_file_that_is_dropped_in_a_cache_is_neither_saved_nor_read(job, cached, mode, content, compression, tmp_path):
    fs, path = fsspec.url_to_fs(cached[0], **cached[1])
    job.upload("a", b"whole")
    file = fsspec.core.OpenFile(fs, path, mode, compression=compression).open()
    file.write(content)
    with pytest.warns(RuntimeWarning, match="never closed"):
        del file
        gc.collect()
    assert not list(tmp_path.iterdir())
    assert job.download_bytes("a") == fs.cat(path) == b"whole"


def test_a_cache_reads_the_old_file_until_a_write_is_saved(job, cached):
    fs, path = fsspec.url_to_fs(cached[0], **cached[1])
    job.upload("a", b"old")
    first, second = fs.open(path, "wb"), fs.open(path, "wb")
    first.write(b"first")
    second.write(b"the second")
    second.flush()
    assert fs.cat(path) == b"old"
    first.close()
    assert job.download_bytes("a") == fs.cat(path) == b"first"
    second.close()
    assert job.download_bytes("a") == fs.cat(path) == b"the second"


def test_a_cache_does_not_keep_a_write_that_was_refused(job, cached):
    url, options = cached
    with pytest.raises(ZeroDivisionError), job.running() as first:
        stale = first.storage_options
        raise ZeroDivisionError
    with job.running():
        job.upload("a", b"the retry's")
        with pytest.raises(Superseded), fsspec.open(url, "wb", taskstate=stale, **options) as file:
            file.write(b"stale")
        with fsspec.open(url, **options) as file:
            assert file.read() == b"the retry's"


def test_an_append_through_a_cache_keeps_the_bytes_that_the_cache_lacks(job, cached):
    fs, path = fsspec.url_to_fs(cached[0], **cached[1])
    job.upload("a", b"one")
    assert fs.cat(path) == b"one"
    job.upload("a", b"one two")
    with fsspec.open(cached[0], "a", **cached[1]) as file:
        file.write(" three")
    with pytest.raises(FileExistsError):
        fs.open(path, "xb")
    assert job.download_bytes("a") == fs.cat(path) == b"one two three"


@pytest.mark.parametrize(("mode", "content"), [("wb", b"whole"), ("wt", "whole")])
def test_a_cache_saves_a_file_that_its_own_open_compresses(job, cached, mode, content):
    fs, path = fsspec.url_to_fs(cached[0], **cached[1])
    with fs.open(path, mode, compression="gzip") as file:
        file.write(content)
    assert gzip.decompress(job.download_bytes("a")) == b"whole"


def test_a_caches_transaction_is_refused(job, cached):
    fs, path = fsspec.url_to_fs(cached[0], **cached[1])
    with pytest.raises(NotImplementedError, match="transaction"), fs.transaction:
        fs.open(path, "wb").write(b"half")
    assert job.find("a") is None


@pytest.mark.parametrize("mode", ["ab", "xb"])
def test_a_caches_open_files_may_append_to_other_file_systems_but_only_replaces_ours(job, cached, mode):
    url, options = cached
    job.upload("a", b"whole")
    with pytest.raises(InvalidRequest, match="without the cache"), fsspec.open_files([url], mode, **options):
        pass
    assert job.download_bytes("a") == b"whole"

    (memory := fsspec.filesystem("memory")).pipe("appended", b"a")
    with fsspec.open(url.partition("::")[0] + "::memory://appended", "ab", **options) as file:
        file.write(b"b")
    assert memory.cat("appended") == b"ab"


def test_a_handler_can_write_through_a_cache_and_put_a_file(fs, job, cached, tmp_path):
    url, options = cached
    (tmp_path / "log").write_text("absent")
    try:
        pd.read_csv(url, storage_options=options)
    except FileNotFoundError:
        pd.DataFrame({"a": [1]}).to_csv(url, index=False, storage_options=options)
        fs.put([str(tmp_path / "log")], [job.url("log")])
    assert (job.download_bytes("a"), job.download_bytes("log")) == (b"a\n1\n", b"absent")


def test_asynchronous_files(fs, job):
    async def use():
        async with await fs.open_async(job.url("a"), "wb", ttl=500) as file:
            await asyncio.gather(*(file.write(b"%d" % digit) for digit in range(8)))
        file = await fs.open_async(job.url("a"), "ab")
        await file.write(b"89")
        await file.close()
        assert (file.tell(), file.entry.ttl) == (10, 500)
        async with await fs.open_async(job.url("a")) as file:
            file.seek(2)
            return file.size, await file.read(3), await file.read()

    assert asyncio.run(use()) == (10, b"234", b"56789")


@pytest.mark.parametrize("ending", ["block", "finally", "cancelled write"])
def test_an_asynchronous_write_that_is_interrupted_leaves_the_old_file(fs, job, ending):
    async def write():
        file = await fs.open_async(job.url("a"), "wb")
        await file.write(b"half")
        if ending == "block":
            async with file:
                raise ZeroDivisionError
        try:
            if ending == "finally":
                raise ZeroDivisionError
            writing = asyncio.create_task(file.write(b"more"))
            await asyncio.sleep(0)
            writing.cancel()
        finally:
            await file.close()

    job.upload("a", b"whole")
    with pytest.raises(InvalidRequest if ending == "cancelled write" else ZeroDivisionError):
        asyncio.run(write())
    assert job.download_bytes("a") == b"whole"


def test_of_two_exclusive_writers_the_second_is_refused(fs, job):
    with pytest.raises(FileExistsError), fs.open(job.url("a"), "xb") as file:
        file.write(b"second")
        job.upload("a", b"first")
    assert job.download_bytes("a") == b"first"


@pytest.mark.parametrize("cache_type", ["none", "readahead"])
def test_a_reader_is_one_of_fsspecs_and_is_pickled_with_its_place_and_version(fs, job, cache_type):
    job.upload("a", b"one\ntwo\nthree")
    with fs.open(job.url("a"), cache_type=cache_type) as file:
        assert isinstance(file, AbstractBufferedFile)
        assert (file.size, file.full_name, file.info()) == (13, job.url("a"), fs.info(job.url("a")))
        assert file.readline(2) + file.readline() == b"one\n"
        pickled = pickle.dumps(file)
    with pickle.loads(pickled) as file:
        assert list(file) == [b"two\n", b"three"]
    job.upload("a", b"other")
    with pytest.raises(PreconditionFailed):
        pickle.loads(pickled)


def test_a_reader_stays_on_its_version(fs, job):
    content = os.urandom(1 << 20)
    job.upload("a", content)
    with fs.open(job.url("a")) as file:
        start = file.read(10)
        job.upload("a", os.urandom(1 << 20))
        assert start + file.read() == content


def test_appending_makes_the_file_and_then_keeps_its_options(fs, job):
    with fs.open(job.url("log"), "a", ttl=500, keep_after_task=True, sensitive=True, tags={"a": "b"}) as file:
        file.write("one\n")
    with fs.open(job.url("log"), "ab") as file:
        assert file.tell() == 4
        file.write(b"two\n")
    entry = job.get("log")
    assert job.download_bytes(entry) == b"one\ntwo\n"
    assert (entry.ttl, entry.keep_after_task, entry.sensitive, entry.tags) == (500, True, True, {"a": "b"})
    assert entry.content_type == "text/plain; charset=utf-8"


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_text_has_one_byte_order_mark(fs, job, encoding):
    for mode in ("w", "a"):
        with fs.open(job.url("a"), mode, encoding=encoding, newline="\r\n") as file:
            file.write("é\n")
    assert job.download_bytes("a") == "é\r\né\r\n".encode(encoding)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_text_that_a_library_encodes_has_one_byte_order_mark(job, encoding):
    for mode in ("w", "a"):
        pd.DataFrame({"a": ["é"]}).to_csv(job.url("a"), mode=mode, encoding=encoding, header=False, index=False)
    with fsspec.open(job.url("a"), "at", encoding=encoding) as file:
        file.write("é\n")
    assert job.download_bytes("a") == "é\né\né\n".encode(encoding)


def test_appending_compressed_rows(fs, job):
    for row in (1, 2):
        pd.DataFrame({"a": [row]}).to_csv(job.url("a.csv.gz"), mode="a", header=False, index=False)
    assert gzip.decompress(job.download_bytes("a.csv.gz")) == b"1\n2\n"


@pytest.mark.parametrize("start", [None, b"-" * 300_000 + b"\n"], ids=["new", "past the body limit"])
@pytest.mark.parametrize("store", ["DefaultStateStore", "Strict"])
def test_writers_that_append_at_once_lose_nothing(fs, taskstate_client, store, start):
    path = taskstate_client.store(store).url("log")
    if start:
        fs.pipe(path, start, ttl=-1)
    files = [fs.open(path, "ab", ttl=-1) for _ in range(6)]
    for number, file in enumerate(files):
        file.write(b"%d\n" % number)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda file: file.close(), files))
    assert sorted(fs.cat(path).removeprefix(start or b"").split()) == [b"%d" % number for number in range(6)]
