"""Descriptors, pipes and folders, where a command takes a file."""

import subprocess

import pytest

from tests.support.commands import failure, out
from tests.support.processes import TASKSTATE, environment
from tests.support.server import serve


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("paths")) as server, server.client() as server.api:
        server.api.store().upload("f", b"new\n")
        yield server


@pytest.fixture
def shell(server, tmp_path):
    """Runs a line in a folder that holds the file `log`. In the line, "$@" is the command."""
    (tmp_path / "log").write_bytes(b"old\n")
    env = environment(TASKSTATE_URL=server.url, TASKSTATE_TOKEN=server.token())
    return lambda line: subprocess.run(["sh", "-c", line, "sh", *TASKSTATE], cwd=tmp_path, env=env, capture_output=True)


@pytest.mark.parametrize(
    "target",
    ["/dev/stdout >> log", "/dev/stderr 2>> log", "/dev/fd/3 3>> log", "/dev/stdout | cat >> log", "/proc/$$/fd/4"],
)
def test_a_download_to_a_descriptor_appends(shell, tmp_path, target):
    assert out(shell(f'exec 4>> log; "$@" download f {target}; echo end >&4')) == ""
    assert (tmp_path / "log").read_bytes() == b"old\nnew\nend\n"


@pytest.mark.parametrize(
    ("line", "code", "said"),
    [
        ('"$@" download f newdir/', 1, "newdir/: This names a folder"),
        ('"$@" download f /dev/fd/3 3>&-', 1, "/dev/fd/3: Bad file descriptor"),
        ('"$@" download f /dev/stdin < log', 1, "Bad file descriptor"),
        ('"$@" download f /dev/stdout --json', 2, "cannot both go to standard output"),
        ('"$@" export newdir/', 2, "'newdir/' names a folder"),
        ('"$@" export /dev/stdout', 2, "cannot go to /dev/stdout"),
        ('"$@" export /dev/stdout >> log', 2, "cannot go to /dev/stdout"),
        ('echo PK | "$@" import /dev/stdin', 2, "cannot come through a pipe"),
        ('"$@" upload f /dev/stdin <&-', 1, "Bad file descriptor"),
    ],
)
def test_what_cannot_work_says_why_and_changes_nothing(server, shell, tmp_path, line, code, said):
    refusal = failure(shell(line))
    assert refusal[0] == code and said in refusal[1]
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"log": b"old\n"}
    assert server.api.store().download_bytes("f") == b"new\n"


def test_standard_input_is_read_from_where_it_stands(server, shell):
    out(shell('echo rest >> log; { read first; "$@" upload rest /dev/stdin; } < log'))
    out(shell('echo piped | "$@" upload piped /dev/stdin'))
    assert [server.api.store().download_bytes(name) for name in ("rest", "piped")] == [b"rest\n", b"piped\n"]
    assert "Skipped 3 entries" in out(shell('"$@" export all.zip && "$@" import /dev/stdin < all.zip'))
