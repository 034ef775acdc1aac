import json
import re
import socket
import subprocess

import pytest

from tests.support.manual import example
from tests.support.processes import environment, eventually
from tests.support.server import serve, taskstate


def test_it_prints_a_curl_line_that_works_and_keeps_its_key_to_itself(tmp_path):
    with serve(tmp_path, "--verbose") as server:
        line = eventually(lambda: re.search(r"curl .*\n", server.process.log.read_text()), "the curl line")[0]
        assert "/taskstate token create" in line
        answer = subprocess.run(["bash", "-c", line], capture_output=True, env=environment(), check=True)
        assert json.loads(answer.stdout)["items"][0]["name"] == "DefaultStateStore"
    assert server.process.returncode == 0
    assert [path.stat().st_mode & 0o077 for path in (server.data, server.data / "signing.key")] == [0, 0]
    assert "GET /api/v1/stores" in server.process.log.read_text() and "eyJ" not in server.process.log.read_text()


def test_a_client_that_offers_http2_is_answered_in_http1_and_keeps_its_body(tmp_path):
    with serve(tmp_path) as server, server.client() as client:
        save = ["-X", "PUT", "-d", '{"value": 1}', f"{server.url}/api/v1/stores/DefaultStateStore/state/a"]
        subprocess.run(["curl", "-sf", "--http2", "-H", f"Authorization: Bearer {server.token()}", *save], check=True)
        assert client.store().value("a") == 1


def test_the_http_pages_story_runs_as_written(backend, tmp_path):
    with serve(tmp_path, settings=backend and backend.settings) as server, server.client() as client:
        env = environment(TASKSTATE_URL=server.url, TASKSTATE_TOKEN=server.token())
        subprocess.run(["bash", "-euc", example("reference/http.md")], env=env, check=True, capture_output=True)
        eventually(lambda: client.get_task("export-1").cleanup.status == "done", "the cleanup")
        cleanup = client.get_task("export-1").cleanup
        assert (cleanup.entries, cleanup.blobs) == (2, 1)
        assert [entry.state_id for entry in client.store().task("export-1").list()] == ["result"]
        assert b"ok: 1 records, 0 blobs" in server.run("check").stdout


def test_cleanup_that_fell_due_while_it_was_stopped_happens_after_a_restart(tmp_path):
    with serve(tmp_path, settings={"TASKSTATE_SWEEP_SECONDS": "3600"}) as server, server.client() as client:
        client.store().task("job").upload("part", b"x")
        client.complete_task("job", cleanup_after=2)
        server.process.kill()
    assert len(server.blob_files()) == 1
    with serve(tmp_path) as server:
        eventually(lambda: not server.blob_files(), "the blob to go")


@pytest.mark.parametrize("path", ["a", "a/blob", "signed"])
def test_a_connection_cut_in_mid_body_stores_nothing(tmp_path, path):
    with serve(tmp_path, "--verbose") as server, server.client() as client:
        target = f"/api/v1/stores/DefaultStateStore/state/{path}"
        if path == "signed":
            target = client.store().begin_upload("a", auto_complete=True).url.removeprefix(server.url)
        with socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2]))) as connection:
            headers = f"Authorization: Bearer {server.token()}\r\nx-ms-blob-type: BlockBlob\r\nContent-Length: 99"
            connection.sendall(f'PUT {target} HTTP/1.1\r\nHost: x\r\n{headers}\r\n\r\n{{"value": 1}}'.encode())
        eventually(lambda: '"status": 400' in server.process.log.read_text(), "the request to end")
        assert (client.store().find("a"), server.blob_files()) == (None, [])


def test_what_keeps_it_from_starting_is_said_in_one_line(tmp_path):
    (tmp_path / "bad.yaml").write_text("stateStores: {Carts: {scope: [a]}}")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, settings, said in [
            (["--port", taken.getsockname()[1]], {}, b"Choose another with --port"),
            (["--port", 0, "--config", "bad.yaml"], {}, b"bad.yaml: stateStores: Carts: unknown key 'scope'"),
            (["--port", 0, "--config", "absent.yaml"], {}, b"absent.yaml: No such file"),
            (["--port", 0], {"TASKSTATE_BLOB": "x"}, b"Set TASKSTATE_COSMOS"),
            (["--port", 0, "--public-url", "state.example.com"], {}, b"such as https://"),
        ]:
            done = taskstate("serve", *arguments, cwd=tmp_path, **settings)
            assert (done.returncode, done.stderr.count(b"\n")) == (1, 1) and said in done.stderr
