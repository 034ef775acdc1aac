import json
import logging
from concurrent.futures import ThreadPoolExecutor

from state.local.audit_file import SharedRotatingFile
from tests.support.server import serve


def write_lines(path, name, count):
    handler = SharedRotatingFile(path, 1000, 100)
    for number in range(count):
        handler.emit(logging.makeLogRecord({"msg": f"{name}-{number}"}))


def test_serve_keeps_the_lines_of_all_its_processes_in_its_folder_and_prints_none(tmp_path):
    with serve(tmp_path, "--processes", "2") as server:
        for number in range(8):
            with server.client() as client:
                client.cancel_task(number)
        file = server.data / "audit.log"
        lines = [json.loads(line) for line in file.read_text().splitlines()]
        assert [(line["action"], line["task"]) for line in lines] == [("cancel_task", str(n)) for n in range(8)]
        assert file.stat().st_mode & 0o077 == 0 and "cancel_task" not in server.process.log.read_text()


def test_no_line_is_lost_when_writers_rotate_the_file(tmp_path):
    with ThreadPoolExecutor(3) as pool:  # each has a handler of its own, and so shares only the folder's lock
        list(pool.map(lambda name: write_lines(tmp_path / "audit.log", name, 1000), "abc"))
    lines = [line for file in tmp_path.iterdir() for line in file.read_text().splitlines()]
    assert sorted(lines) == sorted(f"{name}-{number}" for name in "abc" for number in range(1000))
    assert max(file.stat().st_size for file in tmp_path.iterdir()) < 1010


def test_the_oldest_file_goes_and_a_line_that_cannot_be_written_is_logged(tmp_path, caplog):
    handler = SharedRotatingFile(tmp_path / "audit.log", 1, 2)
    for text in "abc":
        handler.emit(logging.makeLogRecord({"msg": text}))
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"audit.log.1": "c\n", "audit.log.2": "b\n"}
    (tmp_path / "audit.log").symlink_to("/dev/full")
    handler.emit(logging.makeLogRecord({"msg": "d"}))
    assert json.loads(caplog.messages[-1]).items() >= {"event": "audit_not_written", "line": "d"}.items()
