"""The file system as libraries use it. pandas, pyarrow, DuckDB and polars are also in the manual's test."""

import gc
import gzip
import os
import zipfile

import dask
import dask.dataframe as dd
import duckdb
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr

from taskstate import Superseded

TABLE = pd.DataFrame({"city": ["Oslo", "Lima", "Oslo", "Pune"], "total": [1, 2, 4, 8]})


@pytest.fixture
def folder(taskstate_client, job):
    """A sub-task's directory, since its name is the oddest that a library has to pass on."""
    taskstate_client.report_task(job.id, "running")
    return job.subtask("In/A").url()


def test_pandas_and_pyarrow(fs, folder):
    TABLE.to_parquet(f"{folder}/sales", partition_cols=["city"])
    assert pd.read_parquet(f"{folder}/sales", filters=[("city", "==", "Oslo")])["total"].sum() == 5
    TABLE.to_json(f"{folder}/a.json.gz")
    assert pd.read_json(f"{folder}/a.json.gz").equals(TABLE)

    path, table = fs._strip_protocol(f"{folder}/a.parquet"), pa.table({"a": [1]})
    pq.write_table(table, path, filesystem=fs)
    with pytest.raises(ValueError, match="schema"), pq.ParquetWriter(path, table.schema, filesystem=fs) as writer:
        writer.write_table(pa.table({"a": [2]}))
        writer.write_table(pa.table({"b": [3]}))
    assert pq.read_table(path, filesystem=fs).equals(table)


@pytest.mark.filterwarnings("ignore:A taskstate file was never closed")
def test_a_duckdb_copy_that_fails_leaves_the_old_file(fs, job):
    job.upload("a.csv", b"whole")
    rows = "SELECT CASE WHEN i < 300000 THEN i ELSE error('late') END FROM range(400000) t(i)"
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
        db.register_filesystem(fs)
        with pytest.raises(duckdb.Error, match="late"):
            db.sql(f"COPY ({rows}) TO '{job.url('a.csv')}'")
    gc.collect()  # DuckDB drops its file, and the warning about that belongs to this test
    assert job.download_bytes("a.csv") == b"whole"


@pytest.mark.parametrize("scheduler", ["threads", "processes"])
def test_dask(folder, scheduler):
    frame, run = dd.from_pandas(TABLE, npartitions=2), {"scheduler": scheduler, "num_workers": 1}
    frame.to_parquet(f"{folder}/parts", compute_kwargs=run)
    assert dd.read_parquet(f"{folder}/parts")["total"].sum().compute(scheduler="sync") == 15


def test_dask_writes_one_file_and_reads_it_in_blocks(folder):
    dd.from_pandas(TABLE, npartitions=2).to_csv(f"{folder}/r[1].csv", single_file=True, index=False)
    assert dd.read_csv(f"{folder}/r[1].csv", blocksize=20)["total"].sum().compute() == 15


@pytest.mark.parametrize(
    ("name", "encoding", "scheduler"),
    [("a.csv", "utf-8-sig", "processes"), ("a.csv", "utf-16", "threads"), ("a.csv.gz", "utf-8", "threads")],
)
def test_dasks_single_file_has_each_partition_once(job, name, encoding, scheduler):
    frame, run = dd.from_pandas(TABLE, npartitions=4), {"scheduler": scheduler, "num_workers": 1}
    options = {"single_file": True, "encoding": encoding, "compression": "infer"}
    for mode in ("wt", "a"):
        frame.to_csv(job.url(name), mode=mode, compute_kwargs=run, storage_options={"ttl": 500}, **options)
    unpack = gzip.decompress if name.endswith(".gz") else bytes
    assert unpack(job.download_bytes(name)) == (TABLE.to_csv() * 2).encode(encoding)
    assert [(entry.state_id, entry.ttl) for entry in job.list()] == [(name, 500)]


@pytest.mark.parametrize("cache", ["", "simplecache::"])
@pytest.mark.parametrize("mode", ["wt", "a"])
@pytest.mark.parametrize("failing", [1, 3])
def test_dasks_single_file_that_fails_leaves_the_old_one(job, cache, mode, failing):
    class Unprintable:
        def __str__(self):
            if not repaired:
                raise ZeroDivisionError
            return "late"

    repaired, cells = False, pd.DataFrame({"a": [Unprintable() if row == failing else row for row in range(4)]})
    job.upload("a.csv", b"old\n")
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_delayed([dask.delayed(cells[row : row + 1]) for row in range(4)], meta={"a": object})
        writing = frame.to_csv(cache + job.url("a.csv"), single_file=True, mode=mode, index=False, compute=False)
        with pytest.raises(ZeroDivisionError):
            dask.compute(writing)
        assert job.download_bytes("a.csv") == b"old\n"
        assert [entry.expires_at is not None for entry in job.list("taskstate::")] == [True] * failing
        repaired = True
        dask.compute(writing)
    rows = [b"late" if row == failing else b"%d" % row for row in range(4)]
    assert job.download_bytes("a.csv").split() == [b"old"] * (mode == "a") + [b"a", *rows]
    assert [entry.state_id for entry in job.list()] == ["a.csv"]


def test_zarr(folder):
    numbers = np.arange(64).reshape(8, 8)
    for _ in range(2):
        array = zarr.create_array(f"{folder}/a", shape=(8, 8), chunks=(2, 2), shards=(4, 8), dtype="i8", overwrite=True)
        assert not array[:].any()
        array[:] = numbers
    assert (zarr.open_array(f"{folder}/a", mode="r")[1:3, 5] == numbers[1:3, 5]).all()


def test_libraries_take_a_jobs_storage_options_and_write_as_its_attempt(job):
    with pytest.raises(ZeroDivisionError), job.running() as first:
        options = first.storage_options
        TABLE.to_parquet(job.url("b"), storage_options=options)
        assert len(dd.read_parquet(job.url("b"), storage_options=options)) == len(TABLE)
        array = zarr.create_array(job.url("a"), shape=(2,), dtype="i8", storage_options=options)
        raise ZeroDivisionError
    with job.running(), pytest.raises(Superseded):
        array[:] = 1


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_xarray(fs, folder):
    data = xr.Dataset({"heat": (("day", "place"), np.arange(8.0).reshape(4, 2))}, coords={"day": range(4)})
    data.isel(day=slice(2)).chunk(day=1).to_zarr(f"{folder}/heat.zarr")
    data.isel(day=slice(2, 4)).to_zarr(f"{folder}/heat.zarr", append_dim="day")
    xr.testing.assert_identical(xr.open_zarr(f"{folder}/heat.zarr").load(), data)
    xr.testing.assert_identical(xr.open_zarr(fs.get_mapper(f"{folder}/heat.zarr"), consolidated=False).load(), data)


# fsspec's block cache never closes the local file that it maps.
@pytest.mark.filterwarnings("ignore:unclosed file:ResourceWarning:fsspec.caching")
@pytest.mark.parametrize("cache", ["simplecache", "filecache", "blockcache"])
def test_fsspecs_caches(fs, folder, cache, tmp_path):
    url, options = f"{cache}::{folder}/a", {cache: {"cache_storage": str(tmp_path)}}
    content = os.urandom(300_000)
    with fsspec.open(url, "wb", **options) as file:
        file.write(content)
    assert fs.cat(f"{folder}/a") == content
    for _ in range(2):
        with fsspec.open(url, **options) as file:
            file.seek(200_000)
            assert file.read(9) == content[200_000:200_009]
    cached, path = fsspec.url_to_fs(url, **options)
    assert cached.cat(path) == content
    assert cached.ls(path.removesuffix("/a"), detail=False) == [path]


def test_fsspecs_archives_and_directory_views(fs, folder):
    with fs.open(f"{folder}/a.zip", "wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("in/a.txt", "one")
    with fsspec.open(f"zip://in/a.txt::{folder}/a.zip") as file:
        assert file.read() == b"one"
    view = fsspec.filesystem("dir", path=folder, fs=fs)
    view.pipe({"b": b"two"})
    assert view.cat(["b"]) == {"b": b"two"}
