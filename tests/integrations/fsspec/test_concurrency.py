"""Many files go at once, and each write is still the attempt's that asked for it."""

import asyncio
import itertools
import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest

from taskstate import Superseded, Task
from taskstate.protocol import limits

TASK = "DefaultStateStore/tasks/export-7"
FILES = {f"{TASK}/in/{number}": b"%d" % number for number in range(16)}
TAKE_OVER = """
import taskstate
with taskstate.StateClient().store().task("export-7").running(cleanup_after=-1):
    pass
"""


def test_many_files_are_transferred_at_once(fs, monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "BULK_FILE_BYTES", 0)  # so that each file goes by itself, as a large one does
    together = threading.Barrier(len(FILES), timeout=60)

    def once_all_have_begun(method):
        def waiting(*args, **kwargs):
            together.wait()
            return method(*args, **kwargs)

        return waiting

    for name in ("upload", "download", "download_bytes", "copy"):
        monkeypatch.setattr(Task, name, once_all_have_begun(getattr(Task, name)))
    threads = set(threading.enumerate())
    fs.pipe(FILES)
    assert fs.cat(list(FILES)) == FILES
    fs.get(f"{TASK}/in/*", f"{tmp_path}/")
    fs.put(f"{tmp_path}/*", f"{TASK}/back/")
    fs.mv(f"{TASK}/back", f"{TASK}/moved", recursive=True)
    assert list(fs.cat(f"{TASK}/moved/*").values()) == [FILES[path] for path in sorted(FILES)]
    assert set(threading.enumerate()) <= threads
    assert asyncio.run(fs._cat(list(FILES))) == FILES


def test_a_call_does_not_ask_again_about_the_paths_that_it_has_listed(fs, requests_made, tmp_path):
    def cost(call):
        before = requests_made()
        call()
        return requests_made() - before

    def costs(count):
        top, local = f"{TASK}/{count}", tmp_path / str(count)
        fs.pipe(
            {f"{top}/{kind}/{n}{end}": b"1" for n in range(count) for kind, end in (("flat", ""), ("deep", "/a/b"))}
        )
        return [
            cost(lambda: fs.get(f"{top}/deep", str(local / "deep"), recursive=True)) - count,
            cost(lambda: fs.get(f"{top}/flat/*", f"{local}/flat/")) - count,
            cost(lambda: fs.cat(f"{top}/flat/*", recursive=True)) - count,
            cost(lambda: fs.cp(f"{top}/deep", f"{top}/copy", recursive=True)) - count,
            cost(lambda: fs.du(top)),
        ]

    assert costs(2) == costs(9)
    assert (tmp_path / "9/deep/8/a/b").read_bytes() == (tmp_path / "9/flat/8").read_bytes() == b"1"


def test_a_listing_is_forgotten_when_its_call_ends(fs, job):
    job.upload("in::a", b"1")
    assert fs.du(f"{TASK}/in") == 1
    job.delete("in::a")
    assert not fs.exists(f"{TASK}/in/a")


def test_find_with_a_depth_gives_what_fsspecs_own_does(fs):
    fs.pipe({f"{TASK}/{path}": b"1" for path in ("a", "b/c", "b/d/e", "b/d/f/g", f"b/{'h' * 600}/i/j")})
    fs.mkdir(f"{TASK}/b/empty/below")
    for path, depth, withdirs in itertools.product(("", "/a", "/b", "/b/empty", "/none"), (1, 2, 3, 9), (False, True)):
        arguments = TASK + path, depth, withdirs
        assert fs.find(*arguments) == fsspec.AbstractFileSystem.find(fs, *arguments), arguments


def test_coroutines_and_blocking_calls_both_work_inside_an_event_loop(taskstate_client):
    async def use():
        fs = fsspec.filesystem("taskstate", asynchronous=True, client=taskstate_client)
        await fs._pipe(FILES)
        await fs._copy(f"{TASK}/in", f"{TASK}/out", recursive=True)
        await fs._rm(f"{TASK}/in", recursive=True)
        return await fs._du(TASK), await fs._cat(f"{TASK}/out/7"), fs.cat(f"{TASK}/out/8")

    assert asyncio.run(use()) == (22, b"7", b"8")


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_forked_child_uses_its_parents_file_system(fs):
    fs.pipe({f"{TASK}/parent": b"1"})
    child = multiprocessing.get_context("fork").Process(target=fs.pipe, args=(FILES,))
    child.start()
    child.join()
    assert fs.cat(f"{TASK}/in/*") == FILES


def test_many_files_are_written_as_the_attempt_of_the_thread_that_asks(fs, job, tmp_path):
    (tmp_path / "a").write_text("late")
    writes = [
        lambda: fs.pipe(FILES),
        lambda: fs.put(str(tmp_path / "a"), f"{TASK}/a"),
        lambda: fs.cp([f"{TASK}/early"] * 2, [f"{TASK}/b", f"{TASK}/c"]),
    ]
    with ThreadPoolExecutor(1) as left_behind:
        with pytest.raises(Superseded), job.running():
            left_behind.submit(fs.pipe, {f"{TASK}/early": b"1"}).result()
            subprocess.run([sys.executable, "-c", TAKE_OVER], check=True)
            for write in writes:
                with pytest.raises(Superseded):
                    write()
        for write in writes:
            with pytest.raises(Superseded):
                left_behind.submit(write).result()
        assert fs.find(TASK) == [f"{TASK}/early"]
        for write in writes:  # this thread is no part of the attempt any more
            write()


def test_small_files_share_their_requests(fs, requests_made, tmp_path):
    files = {f"{TASK}/in/{number}.txt": b"%d" % number for number in range(100)}
    before = requests_made()
    fs.pipe(files)
    assert requests_made() - before == 2
    fs.get(f"{TASK}/in/*", f"{tmp_path}/")
    before = requests_made()
    fs.put([str(tmp_path / f"{n}.txt") for n in range(100)], [f"{TASK}/out/{n}.txt" for n in range(100)], ttl=60)
    assert requests_made() - before == 2
    assert fs.cat(f"{TASK}/out/99.txt") == b"99" and fs.info(f"{TASK}/out/99.txt")["expires_at"]


def test_files_that_go_together_keep_their_own_paths_and_outcomes(fs):
    long, state = f"{TASK}/{'x' * 600}/a", "DefaultStateStore/state/a"
    files = {f"{TASK}/a": b"1", f"{TASK}/A": b"2", long: b"3", state: b"4", f"{TASK}/large": b"5" * 40_000}
    fs.pipe(files)
    assert fs.cat(list(files)) == files
    with pytest.raises(FileExistsError, match=f"{TASK}/A"):
        fs.pipe({f"{TASK}/b": b"new", f"{TASK}/A": b"new"}, mode="create")
    assert (fs.cat(f"{TASK}/A"), fs.cat(f"{TASK}/b")) == (b"2", b"new")
    with pytest.raises(FileExistsError):
        fs.pipe({f"{TASK}/twice": b"1", f"{TASK}//twice": b"2"}, mode="create")
    with pytest.raises(TypeError):
        fs.pipe({f"{TASK}/c": b"1", f"{TASK}/d": __file__})
    assert not fs.exists(f"{TASK}/c")


def test_put_tells_its_callback_of_each_file(fs, tmp_path):
    sizes, branches = {"a": 1, "b": 2, "large": 40_000}, {}
    for name, size in sizes.items():
        (tmp_path / name).write_bytes(b"x" * size)

    class Branching(fsspec.Callback):
        def branched(self, source, target, **_):
            return branches.setdefault(target.rpartition("/")[2], fsspec.Callback())

    fs.put(f"{tmp_path}/*", f"{TASK}/", callback=(callback := Branching()))
    assert (callback.size, callback.value) == (3, 3)
    assert {name: (one.size, one.value) for name, one in branches.items()} == {k: (n, n) for k, n in sizes.items()}
