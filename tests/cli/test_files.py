import json
import os

from taskstate import StateClient
from tests.support.commands import failure, in_process, out
from tests.support.server import serve


def test_copying_a_file_then_finding_and_accepting_its_damage(tmp_path):
    with serve(tmp_path) as server, server.client() as client:
        StateClient(server.url, server.token(isolation="Acme")).store().save("a", 1)
        assert b"\tAcme\t" in server.run("usage").stdout
        store = client.store()
        store.task("job").upload("a", b"written", sensitive=True)
        assert server.run("cp", "a", "b", "--task", "job", "--to-generic", "--no-sensitive").returncode == 0
        store.task("job").delete("a")
        (file,) = server.blob_files()
        status = file.stat()
        file.write_bytes(b"changed")
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))

        checked = server.run("check", "--hashes")
        assert checked.returncode == 1 and b"\tdamaged\tstate::b\n" in checked.stdout
        entry = store.get("b")
        assert (entry.blob_damaged, entry.sensitive) == (True, False)
        assert server.run("accept", "b").returncode == 0
        assert server.run("download", json.dumps(entry.reference), "-").stdout == b"changed"


def test_a_local_copy_goes_between_stores_that_list_different_names(tmp_path):
    (tmp_path / "state-stores.yaml").write_text("stateStores: {Video: {scopes: [a]}, Vault: {scopes: [b]}}")
    with serve(tmp_path) as server:
        out(in_process(server, "set", "film", "1", "-s", "Video"))
        out(in_process(server, "cp", "film", "copy", "-s", "Video", "--to-store", "Vault"))
        assert out(in_process(server, "get", "copy", "-s", "Vault")) == "1\n"
        narrow = {"TASKSTATE_TOKEN": server.token(name="b")}
        assert failure(in_process(server, "cp", "film", "x", "-s", "Video", "--to-store", "Vault", **narrow))[0] == 5
