"""Many files go at once, and each write is still the attempt's that asked for it."""

import asyncio
import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest

from taskstate import Superseded, Task

TASK = "DefaultStateStore/tasks/export-7"
FILES = {f"{TASK}/in/{number}": b"%d" % number for number in range(16)}
TAKE_OVER = """
import taskstate
with taskstate.StateClient().store().task("export-7").running(cleanup_after=-1):
    pass
"""


def test_many_files_are_transferred_at_once(fs, monkeypatch, tmp_path):
    together = threading.Barrier(len(FILES), timeout=60)

    def once_all_have_begun(method):
        def waiting(*args, **kwargs):
            together.wait()
            return method(*args, **kwargs)

        return waiting

    for name in ("upload", "download", "open"):
        monkeypatch.setattr(Task, name, once_all_have_begun(getattr(Task, name)))
    threads = set(threading.enumerate())
    fs.pipe(FILES)
    assert fs.cat(list(FILES)) == FILES
    fs.get(f"{TASK}/in/*", f"{tmp_path}/")
    fs.put(f"{tmp_path}/*", f"{TASK}/back/")
    assert list(fs.cat(f"{TASK}/back/*").values()) == [FILES[path] for path in sorted(FILES)]
    assert set(threading.enumerate()) <= threads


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
    writes = [lambda: fs.pipe(FILES), lambda: fs.put(str(tmp_path / "a"), f"{TASK}/a")]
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
