import os
import pickle
import shutil
import subprocess
import sys

import duckdb
import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from taskstate import InvalidKey, Superseded, Unauthorized, exact
from tests.support.manual import example

TASK = "DefaultStateStore/tasks/export-7"


def run_manual():
    duckdb.sql("SET autoinstall_known_extensions = false")
    names = {}
    exec("".join(example("guides/fsspec.md", index) for index in range(3)), names)
    duckdb.unregister_filesystem("taskstate")
    return names


def test_the_manual(fs, taskstate_client, blobs):
    names = run_manual()
    assert names["totals"].to_dict("list") == {"total": [3, 4]}
    assert names["total"] == [(7,)]
    assert names["cities"]["city"].to_list() == ["Oslo", "Lima"]
    assert names["report"].to_dict("list") == {"city": ["Oslo"]}
    assert taskstate_client.store().get("cache::totals.csv").ttl == 3600

    taskstate_client.complete_task("EXPORT-7", cleanup_after=0)
    assert fs.find(TASK) == [f"{TASK}/totals.csv"]
    fs.rm([f"{TASK}/totals.csv", "DefaultStateStore/state/cache/totals.csv"])
    blobs.assert_gone()


def test_the_manual_on_a_default_deployment(rehearsal):
    names = run_manual()
    assert names["total"] == [(7,)]

    fs, url = fsspec.filesystem("taskstate"), rehearsal.store().task("a/b").url("In/100%2F.bin")
    content = os.urandom(9 << 20)  # past the body limit
    fs.pipe(url, content)
    with fs.open(url, "ab") as file:
        file.write(b"end")
    fs.mv(url, f"{TASK}/moved")
    assert fs.cat(f"{TASK}/moved") == content + b"end"


def test_a_hive_dataset_for_pyarrow_and_duckdb(fs, taskstate_client, blobs):
    cities = ["Oslo", "oslo", "São Paulo/SP", "x" * 250]
    table = pa.table({"city": cities, "street": ["y" * 250] * 4, "total": [1, 2, 4, 8]})
    ds.write_dataset(
        table,
        f"{TASK}/sales",
        format="parquet",
        partitioning=["city", "street"],
        partitioning_flavor="hive",
        filesystem=fs,
    )
    dataset = ds.dataset(f"{TASK}/sales", partitioning="hive", filesystem=fs)
    assert dataset.to_table().sort_by("total").select(table.column_names).equals(table)

    with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
        db.register_filesystem(fs)
        source = f"read_parquet('taskstate://{TASK}/sales/**/*.parquet', hive_partitioning = true)"
        assert db.sql(f"SELECT sum(total) FROM {source} WHERE city <> 'oslo'").fetchall() == [(13,)]
        db.sql(f"COPY (SELECT total FROM {source}) TO 'taskstate://{TASK}/all.parquet'")
        assert db.sql(f"SELECT count(*) FROM 'taskstate://{TASK}/all.parquet'").fetchall() == [(4,)]
        for name, how in (
            ("parts", "PARTITION_BY (a)"),
            ("threads", "PER_THREAD_OUTPUT"),
            ("old", "PARTITION_BY (a), OVERWRITE_OR_IGNORE"),
        ):
            url = f"taskstate://{TASK}/{name}"
            db.sql(f"COPY (SELECT 1 a, 2 b) TO '{url}' (FORMAT parquet, {how})")
            assert db.sql(f"SELECT b FROM '{url}/**/*.parquet'").fetchall() == [(2,)]

    assert len(blobs.files()) == 8
    taskstate_client.complete_task("export-7", cleanup_after=0)
    blobs.assert_gone()


def test_a_large_file_is_streamed_copied_and_read_in_ranges(fs, taskstate_client, blobs):
    content = os.urandom(20 << 20)
    with fs.open(f"{TASK}/big", "wb") as file:
        for start in range(0, len(content), 1 << 20):
            file.write(content[start : start + (1 << 20)])
    fs.cp(f"{TASK}/big", "DefaultStateStore/state/big", ttl=1000)
    assert taskstate_client.store().get("big").ttl == 1000
    for start, end in [(5, 9), (-4, None), (9, 5), (len(content) - 1, len(content) + 9), (None, None)]:
        assert fs.cat_file("DefaultStateStore/state/big", start, end) == content[start:end]
    fs.rm(["DefaultStateStore/state/big", f"{TASK}/big"])
    blobs.assert_gone()


@pytest.mark.parametrize(
    "name", ["Q1 report.PDF", "a::b", ":", "x~exact~", "tab\there", "é" * 900, "directory/" * 45 + "b"], ids=range(7)
)
def test_any_name_comes_back(fs, name):
    path = f"{TASK}/in/{name}"
    fs.pipe_file(path, b"1")
    assert fs.find(TASK) == fs.find(TASK, maxdepth=999) == fs.ls(path.rsplit("/", 1)[0], detail=False) == [path]
    fs.mv(f"{TASK}/in", f"{TASK}/in/deeper", recursive=True)
    assert fs.cat(fs.find(TASK)) == {f"{TASK}/in/deeper/{name}": b"1"}


def test_paths_and_ids_name_the_same_entries(fs, taskstate_client):
    task = taskstate_client.store().task("Export-7")
    fs.pipe({f"{TASK}/out/Part-1": b"upper", f"{TASK}/out/part-1": b"lower"})
    assert task.download_bytes(f"out::{exact('Part-1')}") == b"upper"
    assert task.download_bytes("OUT::PART-1") == b"lower"
    task.save("Progress", {"page": 4})
    assert [(info["name"], info["size"]) for info in fs.ls(TASK)] == [(f"{TASK}/out", 0), (f"{TASK}/progress", 10)]
    assert pickle.loads(pickle.dumps(fs)).read_text(f"taskstate:///{TASK}//progress") == '{"page":4}'
    assert fs.glob("DefaultStateStore/tasks/*/progress") == [f"{TASK}/progress"]
    assert {name.lower() for name in fs.ls("", detail=False)} == {"defaultstatestore", "split", "strict"}


@pytest.mark.parametrize(
    ("source", "target"),
    [("export-7/d/x", "EXPORT-7/d/x"), ("export-7/d/", "export-7/d/d/"), ("export-7/d/", "export-7/")],
)
def test_no_move_or_copy_overwrites_what_it_reads(fs, source, target):
    files = {f"{TASK}/d/x": b"top", f"{TASK}/d/d/x": b"deep"}
    fs.pipe(files)
    for operation in (fs.mv, fs.cp):
        with pytest.raises(shutil.SameFileError):
            operation(f"DefaultStateStore/tasks/{source}", f"DefaultStateStore/tasks/{target}", recursive=True)
    assert fs.cat(fs.find(TASK)) == files


def test_a_renamed_file_keeps_its_options(fs, taskstate_client):
    with fs.open(f"{TASK}/./r.tmp", "wb", keep_after_task=True, ttl=500, sensitive=True, tags={"a": "b"}) as file:
        file.write(b"1")
    fs.mv(f"{TASK}/r.tmp", f"{TASK}/r")
    [entry] = taskstate_client.store().task("export-7").list()
    assert (entry.state_id, entry.keep_after_task, entry.ttl) == ("r", True, 500)
    assert (entry.sensitive, entry.tags) == (True, {"a": "b"})


def test_a_mistyped_store_or_task_is_not_an_empty_directory(fs):
    for path in ("NoSuchStore", "NoSuchStore/state", "DefaultStateStore/tasks/typo"):
        assert not fs.exists(path)
    with pytest.raises(FileNotFoundError):
        pd.read_parquet("taskstate://DefaultStateStore/tasks/typo/")
    assert fs.ls("defaultstatestore/state") == []


def test_a_failure_is_not_taken_for_an_absence(fs):
    refused = fsspec.filesystem("taskstate", token="wrong")
    for look in (refused.exists, refused.isfile, refused.isdir, refused.find, lambda path: refused.glob(f"{path}/*")):
        with pytest.raises(Unauthorized):
            look(f"{TASK}/a")
    with pytest.raises(InvalidKey, match="taskstate://STORE/state/PATH"):
        fs.pipe("DefaultStateStore/a", b"")
    for use in (fs.cat, fs.ls, fs.rm, fs.modified, lambda path: fs.cp(path, f"{TASK}/b")):
        with pytest.raises(FileNotFoundError):
            use(f"{TASK}/a")


def test_what_cannot_be_done_is_refused(fs):
    with pytest.raises(TypeError):
        fs.pipe(f"{TASK}/text", __file__)
    with pytest.raises(NotImplementedError), fs.transaction:
        fs.pipe(f"{TASK}/undone", b"1")
    fs.pipe(f"{TASK}/d/a", b"1")
    with pytest.raises(IsADirectoryError):
        fs.mv(f"{TASK}/d", f"{TASK}/e")
    assert fs.find(TASK) == [f"{TASK}/d/a"]


@pytest.mark.parametrize("_each", range(2))
def test_a_cached_file_system_with_options_follows_each_tests_tenant(taskstate_client, _each):
    fsspec.filesystem("taskstate", retries=2).pipe(f"{TASK}/a", b"1")
    assert taskstate_client.store().task("export-7").download_bytes("a") == b"1"


def test_a_mistyped_option_is_refused_at_once(fs):
    with pytest.raises(TypeError, match="tll"):
        fsspec.filesystem("taskstate", tll=5)


def test_a_superseded_workers_files_are_refused_by_url_and_from_another_process(taskstate_client):
    store, url, table = taskstate_client.store(), f"taskstate://{TASK}/result.csv", pd.DataFrame({"by": ["old"]})
    take_over = f"""
import fsspec, taskstate
with taskstate.StateClient().store().task("export-7").running():
    fsspec.filesystem("taskstate").pipe({url!r}, b"new", keep_after_task=True)
"""
    with pytest.raises(Superseded), store.task("export-7").running() as job:
        table.to_csv(url)
        options = pickle.loads(pickle.dumps(job.storage_options))
        subprocess.run([sys.executable, "-c", take_over], check=True)
        with pytest.raises(Superseded):
            table.to_csv(url)
    # Outside the block, only the options say whose write it is.
    for target in (url, url.replace("export-7", "EXPORT-7"), "taskstate://DefaultStateStore/state/published.csv"):
        with pytest.raises(Superseded):
            table.to_csv(target, storage_options=options)
    assert store.task("export-7").download_bytes("result.csv") == b"new"
