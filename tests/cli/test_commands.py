"""The daily commands, as subprocesses beside a local server."""

import json
import os
import pty
import re
import subprocess
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import metadata

import click
import pytest
from msgspec import convert, to_builtins

from taskstate import StateClient
from taskstate.cli import values
from taskstate.cli.task_output import print_task
from tests.support.commands import failure, in_process, out
from tests.support.processes import TASKSTATE, environment, eventually
from tests.support.server import serve, taskstate


@pytest.fixture
def server(tmp_path):
    (tmp_path / "state-stores.yaml").write_text("stateStores: {Video: {scopes: [EncodeWorker]}}")
    with serve(tmp_path) as server:
        yield server


def on_a_terminal(server, *arguments):
    ours, theirs = pty.openpty()
    env = environment(COLUMNS="140", TERM="xterm")
    with subprocess.Popen([*TASKSTATE, *arguments], cwd=server.folder, stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        shown = b""
        try:
            while chunk := os.read(ours, 4096):
                shown += chunk
        except OSError:  # how a terminal ends
            pass
    os.close(ours)
    return shown.decode()


def test_set_get_and_ls_need_no_configuration(server):
    etag = out(server.run("set", "n", "-0.10000000000000000001", "--tag", "k:a\tb", "--ttl", "-1")).strip()
    out(server.run("set", "word", "hello", "--task", "t", "--store", "video"))
    out(server.run("set", "piped", "-", stdin=b'\xef\xbb\xbf{"a": 1}\r\n'))
    assert out(server.run("get", "n")) == "-0.10000000000000000001\n"
    assert out(server.run("get", "word", "-t", "t", "-s", "Video", "--raw")) == "hello\n"
    assert json.loads(out(server.run("get", "n", "--json")))["etag"] == etag
    rows = [line.split("\t") for line in out(server.run("ls")).splitlines()]
    assert [(row[0], row[2], row[4], row[5]) for row in rows] == [
        ("n", "23", "never", "k:a\\tb"),
        ("piped", "8", "never", "-"),
    ]
    assert out(server.run("ls", "--all", "-s", "Video")).startswith("t\tword\t")
    assert [entry["value"] for entry in json.loads(out(server.run("ls", "p", "--values", "--json")))] == [{"a": 1}]
    assert [store["name"] for store in json.loads(out(server.run("stores", "--json")))] == [
        "DefaultStateStore",
        "Video",
    ]


def test_errors_are_one_line_with_an_exit_code_for_each_kind(server, tmp_path_factory):
    with server.client() as client:
        client.store().save("a", 1)
    reader = {"TASKSTATE_TOKEN": server.token(["state:read"])}
    for done, code, said in [
        (server.run("get", "absent"), 3, "no entry 'absent'"),
        (server.run("set", "a", "2", "--create-only"), 4, "exists"),
        (server.run("set", "a", "2", "--create-only", "--etag", "1"), 2, "Leave one out"),
        (server.run("set", "a", "{'quotes': 1}"), 2, "not JSON"),
        (server.run("set", "a", "--tlt"), 2, "No such option"),
        (server.run("set", "--text", "--sensitve", "x"), 2, "No such option"),
        (server.run("get"), 2, "Missing argument"),
        (server.run("rm", "a", **reader), 5, "state:delete"),
        (server.run("upload", "a", "no-such-file"), 1, "no-such-file: No such file"),
        (taskstate("ls", cwd=tmp_path_factory.mktemp("elsewhere")), 1, "taskstate serve"),
    ]:
        assert failure(done)[0] == code and said in failure(done)[1]
    server.process.terminate()
    server.process.wait()
    assert failure(server.run("ls"))[0] == 6


def test_deleting_by_prefix_shows_the_count_and_asks_first(server):
    with server.client() as client:
        client.store().save_many({"p::1": 1, "p::2": 2, "q": 3})
        for answer in (b"n\n", b""):
            declined = server.run("rm", "--prefix", "p", stdin=answer)
            assert declined.returncode == 1 and b"Delete 2 entries" in declined.stderr
        assert server.run("rm", "--prefix", "p", stdin=b"y\n").stdout.strip() == b"2"
        assert json.loads(out(server.run("rm", "q", "absent", "--json"))) == {"deleted": 1}
        assert list(client.store().list()) == []


def test_files_and_tasks(server):
    data = os.urandom(9_000_000)
    out(server.run("upload", "part", "-", "-t", "job", stdin=data))
    assert server.run("download", "part", "-", "-t", "job").stdout == data
    assert out(server.run("task", "complete", "job", "--status", "failed")).startswith("status\tfailed")
    assert json.loads(out(server.run("task", "reopen", "job", "--json")))["status"] == "running"
    out(server.run("task", "complete", "job", "--cleanup-after", "0"))
    eventually(lambda: "removed entries: 1, blobs: 1" in out(server.run("task", "show", "job")), "the cleanup")
    assert out(server.run("task", "ls", "--cleanup", "done")).startswith("job\tsucceeded\t")
    assert server.blob_files() == []


def test_a_task_shows_people_its_attempts_number_and_no_counts_before_its_cleanup_has_any(server, capsys):
    with server.client() as client:
        client.begin_attempt("job")
        task = client.complete_task("job", cleanup_after=0)
    assert re.search(r"attempt +1\s", on_a_terminal(server, "task", "show", "job"))
    for status, entries, said in [
        ("running", 0, []),
        ("running", 2, ["2, blobs: 0 so far"]),
        ("done", 0, ["0, blobs: 0"]),
    ]:
        fields = to_builtins(task)
        fields["cleanup"] |= {
            "status": status,
            "stores": {"Video": {"entries": entries, "blobs": 0, "done": False, "error": None}},
        }
        print_task(convert(fields, type(task)), as_json=False)
        printed = capsys.readouterr().out
        assert re.findall("removed entries: (.*)", printed) == said
        assert f"attempt\t{task.attempt}\n" in printed


@pytest.mark.parametrize("line", ["get a", "task progress 0.5 -t job"])
def test_a_missing_token_exits_5(server, tmp_path_factory, line):
    done = taskstate(*line.split(), cwd=tmp_path_factory.mktemp("elsewhere"), TASKSTATE_URL=server.url)
    code, message = failure(done)
    assert code == 5 and "Set TASKSTATE_TOKEN" in message


def test_usage_covers_every_store_and_tenant_and_names_tasks_that_never_completed(server):
    out(server.run("set", "a", '"1234"', "-s", "Video", "-t", "stuck", "--isolation", "acme"))
    out(server.run("set", "a", "1", "--ttl", "600"))
    assert out(server.run("usage")).splitlines() == [
        "Video\tacme\tstuck\tcreated\t0\t0\t1\t6\t0\t0\t0\t0",
        "DefaultStateStore\t-\t-\t-\t1\t1\t0\t0\t0\t0\t0\t0",
    ]
    assert [row["neverCompleted"] for row in json.loads(out(server.run("usage", "--json")))] == [True, False]
    assert "never completed: 1, with 6 bytes in 1" in on_a_terminal(server, "usage")


def test_a_terminal_gets_tables_and_progress_and_stored_text_stays_text(server):
    (server.folder / "file.txt").write_text("x" * 2000)
    assert "2.0/2.0 kB" in on_a_terminal(server, "upload", "a", "file.txt", "--tag", "k:[red]\x1b[2J")
    shown = on_a_terminal(server, "ls")
    assert all(text in shown for text in ("MODIFIED", "text/plain", "2.0 kB", "k:[red]\\x1b[2J"))


def test_a_long_table_has_every_row_in_columns_and_stored_text_stays_text(server):
    ids = [*(f"n{number:03}" for number in range(600)), "名前"]
    with server.client() as client:
        client.store().save_many(dict.fromkeys(ids, 1), tags={"k": "[red]\x1b[2J"})
    heading, *rows = on_a_terminal(server, "ls").splitlines()[-len(ids) - 1 :]
    assert "ID    TYPE   " in heading
    assert [row.partition("application/json")[0] for row in rows] == [f"{one}  " for one in ids]
    assert all(row.endswith("  k:[red]\\x1b[2J") for row in rows)


def test_a_token_is_printed_alone_and_can_be_revoked(server):
    token = out(
        server.run("token", "create", "--name", "w", "--task", "job", "--scopes", "state:read, tasks:read")
    ).strip()
    assert out(server.run("ls", "-t", "job", TASKSTATE_TOKEN=token, TASKSTATE_URL=server.url)) == ""
    assert failure(server.run("ls", TASKSTATE_TOKEN=token))[0] == 5
    out(server.run("token", "revoke", "-", stdin=f"{token}\n".encode()))
    assert "revoked" in failure(server.run("ls", "-t", "job", TASKSTATE_TOKEN=token))[1]
    assert "Known: state:read" in failure(server.run("token", "create", "--name", "w", "--scopes", "read"))[1]


def test_check_exits_1_on_a_missing_or_unaccounted_blob(server):
    out(server.run("upload", "a", "-", "-s", "Video", stdin=b"x"))
    assert "Video: ok: 1 records, 1 blobs" in out(server.run("check"))
    (blob,) = server.blob_files()
    stray = blob.with_suffix("." + "0" * 24)
    stray.write_text("x")
    unaccounted = server.run("check")
    assert unaccounted.returncode == 1 and b"Video\tunaccounted\t" in unaccounted.stdout
    repaired = server.run("check", "--repair")
    assert repaired.returncode == 0 and b"Video\theld\t" in repaired.stdout and stray.exists()
    blob.unlink()
    missing = server.run("check", "--json")
    assert (missing.returncode, json.loads(missing.stdout)[1]["missing"]) == (1, ["state::a"])
    assert "holds no taskstate data" in failure(server.run("check", "--data", "typo"))[1]


def test_version_and_help(tmp_path):
    assert out(taskstate("--version", cwd=tmp_path)) == f"taskstate {metadata.version('taskstate')}\n"
    shown = out(taskstate("set", "-h", cwd=tmp_path))
    assert "bool" not in shown and "--keep-after-task / --no-keep-after-task" in shown
    bare = taskstate(cwd=tmp_path)
    assert bare.returncode == 2 and b"\nDaily work:\n  set " in bare.stderr


def test_durations_as_people_type_them():
    spellings = {"90": 90, "90s": 90, "15M": 900, "1.5h": 5400, " 1h 30m": 5400, "7d": 604_800, "2w": 1_209_600, "0": 0}
    assert {text: values.seconds(text) for text in spellings} == spellings
    assert [values.seconds_or_never(text) for text in ("-1", " -1", "Never", "1m")] == [-1, -1, -1, 60]
    for text in ("", "h", "-1", "-5s", "never", "1h30", "1y", "0.5s", "1e3", "nan", "٣", "9999999d"):
        with pytest.raises(click.BadParameter):
            values.seconds(text)


def test_get_takes_a_reference(server):
    saved = json.loads(out(server.run("set", "a", "7", "-s", "Video", "-t", "job", "--isolation", "Acme", "--json")))
    reference = json.dumps(saved["stateReference"])
    assert out(server.run("get", reference)) == "7\n"
    assert failure(server.run("get", reference, "--isolation", "other"))[0] == 5
    assert out(server.run("get", reference, TASKSTATE_TASK="other")) == "7\n"
    assert "single quotes" in failure(server.run("get", reference.replace('"', "")))[1]


def test_saving_again_keeps_the_flags_unless_told(server):
    def flags(*arguments):
        entry = json.loads(out(in_process(server, *arguments, "-t", "job", "--json", stdin=b"x")))
        return entry["sensitive"], entry["keepAfterTask"]

    assert flags("set", "a", "1", "--sensitive", "--keep-after-task") == (True, True)
    assert flags("set", "a", "2") == flags("upload", "a", "-") == (True, True)
    assert flags("upload", "a", "-", "--no-sensitive") == (False, True)
    assert flags("set", "a", "3", "--no-keep-after-task") == (False, False)


def test_a_negative_number_stays_as_typed_wherever_it_stands(server):
    where = ("--task", "-7", "--isolation", "-100123")
    out(in_process(server, "set", *where, "--", "-5", "-1.5"))
    out(in_process(server, "set", "-6", " -2", "--text", *where, "--ttl", "-1"))
    with StateClient(server.url, server.token(isolation="-100123")) as client:
        saved = {entry.state_id: entry.value for entry in client.store().task("-7").list(values=True)}
    assert "argument (-2)" in failure(in_process(server, "set", "k", "1", "-2"))[1]
    assert saved == {"-5": -1.5, "-6": " -2"}


def test_a_closed_stream_or_a_reader_that_has_gone_never_turns_a_failure_into_a_success(server):
    def run(line, stdout=None):
        env = {name: value for name, value in environment().items() if name != "PYTHONUNBUFFERED"}
        command = ["sh", "-c", f'"$@" {line}', "sh", *TASKSTATE]
        done = subprocess.run(command, cwd=server.folder, env=env, stdout=stdout, stderr=subprocess.PIPE)
        assert b"Traceback" not in done.stderr and b"Exception" not in done.stderr
        return done.returncode

    with server.client() as client:
        client.complete_task("job", "failed")
        client.store().upload("file", bytes(1_000_000))
    reader, unread = os.pipe()
    os.close(reader)
    assert [run(line, unread) for line in ("task wait job", "set a 1", "download file -")] == [1, 0, 141]
    os.close(unread)
    assert [run(line) for line in ("ls >&-", "upload a - <&-", "get a >&-")] == [0, 1, 0]


def test_bad_json_is_refused_with_its_cause(server):
    causes = {'{"a": NaN}': "NaN", "[1] // one": "comments", "```json\n[1]\n```": "code fence"}
    for text, cause in (causes | {"": "empty", "\ufeff\r\n": "empty", "-Infinity": "Infinity"}).items():
        code, said = failure(in_process(server, "set", "a", "-", stdin=text.encode()))
        assert code == 2 and cause in said
    for text, cause in causes.items():
        assert cause in failure(in_process(server, "set", "a", text))[1]
    assert "JSON has no comments" in failure(in_process(server, "get", '{"stateStoreName": "a", /**/ "id": "b"}'))[1]
    assert "JSON has no NaN" in failure(in_process(server, "ls", "--where", '{"a": NaN}'))[1]


def test_a_wrong_address_is_never_taken_for_an_absent_entry(server):
    wrong = {"TASKSTATE_URL": f"{server.url}/api", "TASKSTATE_TOKEN": server.token()}
    for line in ("get a", "download a -", "task show a", "task wait a", "task rm a --yes", "locks break a"):
        assert failure(in_process(server, *line.split(), **wrong))[0] == 1


def test_a_proxys_404_is_never_taken_for_an_absent_entry(server):
    class Missing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Missing) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            through = {"TASKSTATE_URL": f"http://127.0.0.1:{proxy.server_port}", "TASKSTATE_TOKEN": server.token()}
            for line in ("get a", "task wait a"):
                assert failure(in_process(server, *line.split(), **through))[0] == 6
        finally:
            proxy.shutdown()


def test_the_consoles_token_lasts_a_day(server):
    token = out(in_process(server, "console", "--print-url")).strip().partition("token=")[2]
    with StateClient(server.url, token) as client:
        assert timedelta(hours=23) < client.token_info().expires_at - datetime.now(UTC) < timedelta(days=1, seconds=1)


def test_the_first_part_of_a_token_is_not_taken_for_an_id(server):
    code, said = failure(in_process(server, "token", "revoke", server.token().partition(".")[0]))
    assert code == 2 and "first of a token's three parts" in said
