"""A real server on a real disk: killed, out of room, doubled, and fed the worst that its limits allow."""

import hashlib
import itertools
import os
import random
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from taskstate import OutcomeUnknown, StorageFull, Unavailable
from taskstate.client.files.uploading import BLOCK_BYTES
from taskstate.protocol import limits
from tests.proofs.scale import SCALE
from tests.support.processes import environment, eventually
from tests.support.server import peak_megabytes, serve

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit and /proc")


class Writer:
    """Writes one key again and again. It must then hold the last acknowledged write, or one sent after that."""

    def __init__(self, key, size):
        self.key, self.size = key, size
        self.acknowledged = self.sent = 0

    def content(self, n):
        return (b"%08d" % n) * (self.size // 8)

    def write(self, store):
        self.sent += 1
        if self.key.startswith("file"):
            store.upload(self.key, self.content(self.sent))
        elif self.key == "counter":
            store.increment(self.key)
        elif self.key == "pair":
            store.transaction().save("p::1::a", self.sent).save("p::1::b", self.sent).commit()
        else:
            store.save(self.key, self.content(self.sent).decode())
        self.acknowledged = self.sent

    def verify(self, store):
        if self.key == "pair":
            held = store.value("p::1::a", 0)
            assert store.value("p::1::b", 0) == held
        elif self.key == "counter" or not store.find(self.key):
            held = store.value(self.key, 0)
        else:
            data = store.download_bytes(self.key) if self.key.startswith("file") else store.value(self.key).encode()
            held = int(data[:8])
            assert hashlib.sha256(data).digest() == hashlib.sha256(self.content(held)).digest()
        assert self.acknowledged <= held <= self.sent, self.key
        self.acknowledged = self.sent = held


@pytest.mark.parametrize("processes", ["1", "2"])
def test_kill_9_under_load_loses_nothing_acknowledged(tmp_path, processes):
    chance = random.Random(0)
    sizes = {"value": 1000, "large": 100_000, "counter": 0, "pair": 0, "file": 300_000, "file-direct": BLOCK_BYTES + 8}
    writers = [Writer(key, size) for key, size in sizes.items()]
    settings = {"TASKSTATE_BLOB_GRACE_SECONDS": "0"}

    def load(writer, store):
        with suppress(OutcomeUnknown, Unavailable):
            while True:
                writer.write(store)

    kills = 3 if SCALE == 1 else 5 * SCALE
    for _ in range(kills):
        with (
            serve(tmp_path, "--processes", processes, settings=settings, start_new_session=True) as server,
            server.client(retries=0) as client,
            ThreadPoolExecutor(6) as threads,
        ):
            for writer in writers:
                writer.verify(client.store())
            victim = chance.choice(writers)
            until = victim.acknowledged + chance.randint(1, 3 if victim is writers[-1] else 20)
            loads = [threads.submit(load, writer, client.store()) for writer in writers]
            try:
                eventually(lambda: victim.acknowledged >= until or any(load.done() for load in loads), "writes")  # noqa: B023
                assert not any(load.done() for load in loads)
            finally:
                os.killpg(server.process.pid, signal.SIGKILL)  # nothing else ends the writers
            for finished in loads:
                finished.result()
        check = server.run("check")
        assert check.returncode == 0, check.stdout
    with serve(tmp_path, settings=settings) as server, server.client() as client:
        for writer in writers:
            writer.verify(client.store())
    print(f"{kills} kills; writes held: { {writer.key: writer.acknowledged for writer in writers} }")


@linux
@pytest.mark.parametrize("most", [1_000_000, 6_000_000])
def test_under_a_limit_on_file_size_health_says_so_and_deletes_still_work(tmp_path, most):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))

    with serve(tmp_path, preexec_fn=limit) as server, server.client() as client:
        store, saved = client.store(), []
        for size in (50_000, 500):
            with pytest.raises(StorageFull):
                while True:
                    saved.append(store.save(f"k::{len(saved)}", "x" * size))
        assert sum(entry.size for entry in saved) > most / 3
        health = httpx.get(f"{server.url}/api/v1/health").json()
        assert health == {"status": "degraded", "problems": ["storage_full"]}
        for entry in reversed(saved):
            store.delete(entry)
        store.save("after", "x" * 50_000)


@linux
def test_a_full_disk_gives_a_clear_error_and_loses_nothing(tmp_path):
    # A limit on file size, because filling a real file system takes a privilege.
    with serve(tmp_path) as server, server.client() as client:
        store = client.store()
        store.upload("file", b"before")
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (2_000_000, resource.RLIM_INFINITY))
        for size in (3_000_000, 2 * BLOCK_BYTES):
            with pytest.raises(StorageFull, match="disk is full"):
                store.upload("file", b"x" * size)
        eventually(lambda: not list(server.data.glob("staging/*/*")), "the room to be given back")
        with pytest.raises(StorageFull, match="disk is full"):
            for saved in range(1000):
                store.save(f"k::{saved:04}", "x" * 50_000)
        assert (len(list(store.list("k::"))), store.download_bytes("file")) == (saved, b"before")
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        store.save("after", 1)
        server.process.kill()
    with serve(tmp_path) as server, server.client() as client:
        assert len(list(client.store().list())) == saved + 2 and saved > 0
        assert server.run("check").returncode == 0


def test_two_servers_share_one_data_folder(tmp_path):
    with serve(tmp_path) as one, serve(tmp_path, log="other.log") as other, one.client() as a, other.client() as b:
        jobs = [client.store().task("job") for client in (a, b)]
        with ThreadPoolExecutor(8) as threads:
            assert sorted(threads.map(lambda job: job.increment("n"), jobs * 50)) == list(range(1, 101))
        jobs[0].upload("file", b"x")
        assert jobs[1].download_bytes("file") == b"x"
        b.complete_task("job", cleanup_after=0)
        eventually(lambda: not one.blob_files(), "the cleanup")
        assert one.run("check").returncode == 0


@linux
def test_the_worst_bodies_are_refused_within_a_memory_cap(tmp_path):
    most = limits.BODY_BYTES - 100
    keys = b",".join(b'"%x":""' % n for n in range(2_000_000))
    bodies = [
        ("state/a", b'{"value":' + b"[" * most, 400),
        ("state/a", b'{"value":' + b"9" * (limits.VALUE_BYTES - 1) + b"}", 400),
        ("state/a", b'{"value":[' + b'"[",' * 7_000_000 + b"[" * 128 + b"]" * 128 + b"]}", 400),
        ("state/a", b'{"value":1,"tags":{' + keys + b"}}", 400),
        ("state/a", b'{"' + b"x" * most + b'":1}', 400),
        ("state/a", b'{"value":"' + b"x" * most + b'"}', 413),
        ("state/a", b"x" * (limits.BODY_BYTES + 1), 413),
        ("bulk/save", b'{"items":[' + b"0," * (most // 2) + b"0]}", 413),
        ("transaction", b'{"operations":[' + b"{}," * (most // 3) + b"{}]}", 413),
        ("transaction", b'{"operations":[{"op":"delete","id":"' + "é".encode() * (most // 2 - 50) + b'"}]}', 400),
        ("bulk/get", b'{"ids":[' + b'"a",' * 1_000_000 + b'"a"]}', 413),
    ]
    with (
        serve(tmp_path) as server,
        httpx.Client(headers={"authorization": f"Bearer {server.token()}"}, timeout=120) as http,
    ):
        for path, body, status in bodies:
            response = http.request(
                "PUT" if "state" in path else "POST",
                f"{server.url}/api/v1/stores/DefaultStateStore/{path}",
                content=body,
            )
            assert (response.status_code, len(response.content) < 1000) == (status, True), body[:40]
        assert server.peak_megabytes() < 350


def peak_megabytes_of(command, folder):
    program = (
        "import atexit, state.cli; atexit.register(lambda: print(open('/proc/self/status').read())); state.cli.main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, *command], cwd=folder, env=environment(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return peak_megabytes(done.stdout)


@linux
def test_a_large_file_moves_in_under_200_mb_on_each_side(tmp_path):
    size = 400_000_000 if SCALE == 1 else 2_000_000_000
    with (tmp_path / "in").open("wb") as file:
        file.truncate(size)
    with serve(tmp_path) as server:
        peaks = [peak_megabytes_of(command, tmp_path) for command in (("upload", "a", "in"), ("download", "a", "out"))]
        print(f"{size:,} bytes; peak MB of upload, download and server: {[*peaks, server.peak_megabytes()]}")
        assert max(*peaks, server.peak_megabytes()) < 200 and (tmp_path / "out").stat().st_size == size
    for path in itertools.chain(server.blob_files(), [tmp_path / "out"]):
        path.unlink()
