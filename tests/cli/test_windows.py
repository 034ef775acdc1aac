"""The command line and the client with Windows's gaps imitated. This is all the testing that Windows gets."""

import json
import os

import pytest

from tests.support.commands import failure, out
from tests.support.server import serve
from tests.support.windows import windows


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("server")) as server:
        yield server


def test_the_commands_that_talk_to_a_url_work(server, tmp_path):
    def run(*arguments, token=server.token(isolation="*"), **options):  # noqa: B008
        return out(windows(tmp_path, *arguments, TASKSTATE_URL=server.url, TASKSTATE_TOKEN=token, **options))

    where = ("--isolation", "Łódź", "--task", "東京")
    (tmp_path / "in.bin").write_bytes(b"a\nb\r\n\x1a")
    run("set", "ключ", "-", *where, stdin='\ufeff"значение"\r\n'.encode())
    run("upload", "file", "in.bin", *where)
    assert run("get", "ключ", "--raw", *where) == "значение\n"
    assert [line.split("\t")[0] for line in run("ls", *where).split("\n")] == ["file", "ключ", ""]
    assert run("download", "file", "-", *where) == "a\nb\r\n\x1a"
    run("download", "file", "out.bin", *where)
    assert (tmp_path / "out.bin").read_bytes() == b"a\nb\r\n\x1a"
    assert run("watch", "ключ", "--count", "1", *where) == 'saved\tключ\t"значение"\n'
    assert "東京" in run("task", "ls", "--all-tenants") and "Łódź" in run("usage") and "Łódź" in run("tenants")
    run("export", "all.zip")
    assert run("purge", "--isolation", "Łódź", "--dry-run") == "1\t2\n"
    assert json.loads(run("import", "all.zip", "--json"))["existingEntries"] == 2
    assert run("console", "--print-url").startswith(server.url)
    assert "FAILED" not in run("verify")
    doomed = server.token()
    run("token", "revoke", "-", stdin=f"\ufeff{doomed}\r\n".encode())
    assert failure(windows(tmp_path, "stores", TASKSTATE_URL=server.url, TASKSTATE_TOKEN=doomed))[0] == 5


def test_the_clients_work(server, tmp_path):
    program = """
import taskstate

async def count():
    async with taskstate.AsyncStateClient() as client:
        return await client.store().increment("windows")

with taskstate.StateClient() as client, client.store().task("windows").running() as job, job.lock("l") as held:
    held.upload("file", bytes(9 << 20))
    job.download("file", "file")
    print(os.path.getsize("file"), asyncio.run(count()), end="")
"""
    done = windows(tmp_path, program=program, TASKSTATE_URL=server.url, TASKSTATE_TOKEN=server.token())
    assert out(done) == f"{9 << 20} 1"


def test_help_and_a_token_need_no_server(tmp_path):
    assert out(windows(tmp_path, "--version")).startswith("taskstate ")
    assert {"serve", "check", "deploy", "export"} <= set(out(windows(tmp_path, "--help")).split())
    made = windows(tmp_path, "token", "create", "--name", "me", "--scopes", "*")
    assert made.returncode == 0 and made.stdout.count(b".") == 2 and b"\r" not in made.stdout
    assert os.listdir(tmp_path / ".taskstate") == ["signing.key"]
    assert "TASKSTATE_URL" in failure(windows(tmp_path, "get", "a"))[1]


@pytest.mark.parametrize("command", ["serve", "run --task t -- true", "lock name -- true", "check"])
def test_what_needs_posix_says_so_in_one_line(tmp_path, command):
    code, message = failure(windows(tmp_path, *command.split()))
    assert code == 2 and message.endswith("needs Linux, macOS or WSL.\n")
