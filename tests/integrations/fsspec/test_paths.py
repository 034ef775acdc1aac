"""Names that look like patterns, empty directories, and moves that meet another writer."""

import fsspec
import pytest
import zarr
from upath import UPath

from taskstate import Task

TASK = "DefaultStateStore/tasks/export-7"


@pytest.fixture
def alike(fs):
    files = {f"{TASK}/{name}": name.encode() for name in ("r[1].csv", "r1.csv", "d[1]/a.csv", "d1/a.csv")}
    fs.pipe(files)
    return files


def test_a_name_is_read_and_deleted_before_it_is_a_pattern(fs, alike):
    assert fs.cat(f"{TASK}/r[1].csv") == b"r[1].csv"
    assert fs.glob(f"{TASK}/d[1]/*.csv") == [f"{TASK}/d[1]/a.csv"]
    assert fs.glob(f"{TASK}/r[12].csv") == fs.glob("DefaultStateStore/t*/*/r[12].csv") == [f"{TASK}/r1.csv"]
    UPath(f"taskstate://{TASK}/r[1].csv").unlink()
    fs.rm(f"{TASK}/d[1]", recursive=True)
    assert fs.find(TASK) == [f"{TASK}/d1/a.csv", f"{TASK}/r1.csv"]


def test_an_absent_name_is_no_pattern_for_what_deletes(fs, alike):
    for name in ("r[0-9].csv", "r?.csv", "d[12]"):
        with pytest.raises(FileNotFoundError):
            fs.rm(f"{TASK}/{name}", recursive=True)
        with pytest.raises(FileNotFoundError):
            fs.mv(f"{TASK}/{name}", f"{TASK}/out/", recursive=True)
    fs.rm([f"{TASK}/r[0-9].csv", f"{TASK}/r[1].csv"])
    zarr.open_group(f"taskstate://{TASK}/d[01]", mode="w")
    assert [fs.exists(path) for path in alike] == [False, True, True, True]
    fs.rm(f"{TASK}/r[0-9]*")
    assert not fs.exists(f"{TASK}/r1.csv")


def test_a_name_is_copied_and_moved_before_it_is_a_pattern(fs, alike):
    fs.cp(f"{TASK}/r[1].csv", f"{TASK}/out/copy.csv")
    fs.mv(f"{TASK}/r[1].csv", f"{TASK}/out")
    fs.mv(f"{TASK}/d[1]", f"{TASK}/out/e", recursive=True)
    assert {path.removeprefix(TASK): content for path, content in fs.cat(fs.find(TASK)).items()} == {
        "/out/copy.csv": b"r[1].csv",
        "/out/r[1].csv": b"r[1].csv",
        "/out/e/a.csv": b"d[1]/a.csv",
        "/r1.csv": b"r1.csv",
        "/d1/a.csv": b"d1/a.csv",
    }


def test_a_name_is_downloaded_and_uploaded_before_it_is_a_pattern(fs, alike, tmp_path):
    fs.get(f"{TASK}/r[1].csv", str(tmp_path / "one.csv"))
    assert (tmp_path / "one.csv").read_bytes() == b"r[1].csv"
    fs.get(f"{TASK}/", str(tmp_path), recursive=True)
    fs.put(str(tmp_path / "r[1].csv"), f"{TASK}/back.csv")
    fs.put([str(tmp_path / "r[1].csv")], f"{TASK}/list/")
    assert fs.cat(f"{TASK}/back.csv") == fs.cat_file(f"{TASK}/list/r[1].csv") == b"r[1].csv"


def test_a_new_directory_is_empty_and_stores_nothing(fs, job):
    folder = UPath(job.url()) / "a" / "b"
    folder.mkdir(parents=True)
    assert list(folder.iterdir()) == []
    assert list(folder.parent.iterdir()) == [folder]
    assert list(job.list()) == []
    fs.mv(f"{TASK}/a", f"{TASK}/c", recursive=True)
    assert fs.find(TASK, withdirs=True) == [TASK, f"{TASK}/c", f"{TASK}/c/b"]
    fs.rm(f"{TASK}/c", recursive=True)
    assert not fs.exists(TASK)


def test_only_a_directory_from_mkdir_outlasts_the_deletion_of_its_last_file(fs):
    fs.mkdir(f"{TASK}/made")
    for name in ("made", "implied"):
        with fsspec.open(f"taskstate://{TASK}/{name}/a", "wb"):
            pass
        fs.rm(f"{TASK}/{name}/a")
    assert fs.find(TASK, withdirs=True) == [TASK, f"{TASK}/made"]


def test_a_directory_goes_with_its_tasks_files(fs, taskstate_client):
    fs.mkdir(f"{TASK}/d")
    fs.pipe(f"{TASK}/d/a", b"1")
    taskstate_client.complete_task("export-7", cleanup_after=0)
    assert not fs.exists(f"{TASK}/d")


@pytest.mark.parametrize(
    ("moment", "left"), [("before", {"b": b"new"}), ("after", {"a": b"new", "b": b"old"})], ids=["before", "after"]
)
def test_a_write_that_meets_a_move_is_kept(fs, job, monkeypatch, moment, left):
    job.upload("a", b"old")
    copy = Task.copy

    def copy_beside_a_write(*args, **kwargs):
        monkeypatch.setattr(Task, "copy", copy)
        if moment == "after":
            copy(*args, **kwargs)
        job.upload("a", b"new")
        if moment == "before":
            copy(*args, **kwargs)

    monkeypatch.setattr(Task, "copy", copy_beside_a_write)
    fs.mv(job.url("a"), job.url("b"))
    assert {entry.state_id: job.download_bytes(entry) for entry in job.list()} == left


@pytest.mark.parametrize("method", ["cp", "mv"])
def test_a_file_that_goes_while_it_is_copied_is_skipped_in_a_directory_and_else_not_found(fs, monkeypatch, method):
    copy = Task.copy

    def copy_after_a_delete(task, source, *args, **kwargs):
        if source.segments[-1] == "gone":
            task.delete(source.state_id)
        return copy(task, source, *args, **kwargs)

    monkeypatch.setattr(Task, "copy", copy_after_a_delete)
    fs.pipe({f"{TASK}/{name}": b"1" for name in ("in/a", "in/gone", "in/z", "gone")})
    getattr(fs, method)(f"{TASK}/in", f"{TASK}/out", recursive=True)
    assert fs.find(f"{TASK}/out") == [f"{TASK}/out/a", f"{TASK}/out/z"]
    with pytest.raises(FileNotFoundError, match=f"{TASK}/gone"):
        getattr(fs, method)(f"{TASK}/gone", f"{TASK}/copy")


def test_a_move_to_a_long_path_keeps_the_tags(fs, job):
    fs.pipe(f"{TASK}/a", b"1", tags={"a": "b"})
    fs.mv(f"{TASK}/a", f"{TASK}/{'x' * 500}")
    assert job.get(fs.info(f"{TASK}/{'x' * 500}")["id"]).tags["a"] == "b"
